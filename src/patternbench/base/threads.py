"""Event loops, the threads that users' code runs on, and calls between them."""

import asyncio
import signal
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

RESPONSE_S = 0.5

Result = TypeVar("Result")
Work = Callable[[], Coroutine[Any, Any, Result]]


def run_to_end(work: Coroutine[Any, Any, Result]) -> Result:
    """Run on a thread, since a notebook or an async test already has a loop on this one."""
    with (
        asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner,
        ThreadPoolExecutor(1) as pool,
    ):
        loop = runner.get_loop()
        task = loop.create_task(work)
        try:
            return pool.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)
            pool.submit(runner.close).result()


async def together(works: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Run concurrently. The first error cancels the rest, and is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            for work in works:
                group.create_task(work)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def in_thread(function: Callable[[], Result]) -> Result:
    """Like `asyncio.to_thread`, but the thread holds up neither later calls nor the exit."""
    return await asyncio.wrap_future(on_new_thread(function))


def on_new_thread(function: Callable[[], Result]) -> Future[Result]:
    future: Future[Result] = Future()
    threading.Thread(target=_complete, args=(future, function), daemon=True).start()
    return future


def run_on(loop: asyncio.AbstractEventLoop, work: Work[Result]) -> Future[Result]:
    """Start a coroutine on another thread's loop. Whatever it raises arrives as an Exception."""
    future: Future[Result] = Future()

    async def guarded() -> None:
        with suppress(InvalidStateError):  # The caller has cancelled it.
            try:
                future.set_result(await work())
            except BaseException as error:
                future.set_exception(_as_exception(error))

    running = asyncio.run_coroutine_threadsafe(guarded(), loop)
    future.add_done_callback(lambda _: future.cancelled() and running.cancel())
    return future


def _complete(future: Future[Result], function: Callable[[], Result]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(_as_exception(error))


def _as_exception(error: BaseException) -> Exception:
    """Turn `sys.exit()` and the like in users' code into an ordinary error."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    return RuntimeError(repr(error)).with_traceback(error.__traceback__)


class CallThread:
    """Runs functions one at a time and, between them, coroutines on an event loop that lasts.

    So a connection or an async client that users' code keeps works as it does in a plain script.
    """

    def __init__(self) -> None:
        self._jobs: deque[Callable[[], None]] = deque()
        self._closed = False
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(_NewThreads())

    def start(self) -> Self:
        self.thread = threading.Thread(target=self.serve, daemon=True)
        self.thread.start()
        return self

    def serve(self) -> None:
        """Do the jobs on the calling thread, until `close`."""
        while not self._closed:
            # `sys.exit` in a task ends `run_forever`, though the task's own caller handles it.
            with suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()
            while self._jobs:
                Context().run(self._jobs.popleft())
        with suppress(BaseException), asyncio.Runner(loop_factory=lambda: self.loop):
            pass  # Leaving cancels the tasks that are left, and closes the loop.

    def call(self, function: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        self._put(partial(_complete, future, function))
        return future

    def run(self, work: Work[Result]) -> Future[Result]:
        return run_on(self.loop, work)

    def responds(self) -> bool:
        """Say whether the thread is free, or soon is. One that is not is held by code that hung."""
        return bool(wait([self.call(lambda: None)], RESPONSE_S).done)

    def load(self, load: Callable[[], Result]) -> Result:
        """Import code on this thread, with a default loop and signal handlers as on the main."""
        self.call(lambda: asyncio.set_event_loop(asyncio.new_event_loop()))
        handlers: dict[int, Any] = {}
        install = signal.signal
        if threading.current_thread() is threading.main_thread():
            signal.signal = handlers.__setitem__  # type: ignore[assignment]
        try:
            return self.call(load).result()
        finally:
            signal.signal = install
            for number, handler in handlers.items():
                install(number, handler or signal.SIG_DFL)

    def close(self) -> None:
        """End the thread once its work is done."""
        self._put(partial(setattr, self, "_closed", True))

    def _put(self, job: Callable[[], None]) -> None:
        def enqueue() -> None:
            self._jobs.append(job)
            self.loop.stop()  # A function may want to run a loop of its own.

        with suppress(RuntimeError):  # It has been closed.
            self.loop.call_soon_threadsafe(enqueue)


class CodeThreads(NamedTuple):
    """The two threads of users' code. Its imports, a World and all calls each stay on one."""

    tools: CallThread
    pattern: CallThread

    @classmethod
    def start(cls) -> Self:
        return cls(CallThread().start(), CallThread().start())

    def respond(self) -> bool:
        return all(thread.responds() for thread in self)

    def close(self) -> None:
        for thread in self:
            thread.close()


class _NewThreads(ThreadPoolExecutor):
    """For `asyncio.to_thread` and a graph's sync nodes. In a pool, hangs would starve the rest."""

    def submit(
        self, function: Callable[..., Result], /, *values: Any, **named: Any
    ) -> Future[Result]:
        return on_new_thread(partial(copy_context().run, function, *values, **named))


class LoopCaller:
    """Carries calls from a pattern's threads to the event loop that meters its episode."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._running: set[asyncio.Task[Any]] = set()

    def submit(self, work: Work[Result]) -> Future[Result]:
        async def tracked() -> Result:
            task = asyncio.current_task()
            assert task
            self._running.add(task)
            task.add_done_callback(self._running.discard)
            return await work()

        return asyncio.run_coroutine_threadsafe(tracked(), self._loop)

    async def call(self, work: Work[Result]) -> Result:
        return await asyncio.wrap_future(self.submit(work))

    async def close(self) -> None:
        """End the calls that are still under way, so that their steps are final."""
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
