"""Users' code runs on threads that can be abandoned, so that no hang outlasts the deadline."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

Result = TypeVar("Result")

# How long a loop may take to answer before it counts as stuck.
STUCK_AFTER_S = 0.5


def run_to_end(work: Coroutine[Any, Any, None]) -> None:
    """Run on a thread, since a notebook or an async test already has a loop on this one."""
    with (
        asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner,
        ThreadPoolExecutor(1) as pool,
    ):
        loop = runner.get_loop()
        task = loop.create_task(work)
        try:
            pool.submit(loop.run_until_complete, task).result()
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
    future: Future[Result] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(_as_exception(error))

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(future)


class LoopThread:
    """An event loop of its own. It lasts, since users' async clients bind to their first loop."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._suspect = False

    async def ready(self) -> asyncio.AbstractEventLoop:
        """Start the loop, or replace it if abandoned code still blocks it."""
        if self._loop and self._suspect:
            self._suspect = False
            ping = asyncio.run_coroutine_threadsafe(asyncio.sleep(0), self._loop)
            answered, _ = await asyncio.wait([asyncio.wrap_future(ping)], timeout=STUCK_AFTER_S)
            if not answered:
                self.close()
        if not self._loop:
            self._loop = start_loop()
        return self._loop

    async def run(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        async def guarded() -> Result:
            try:
                return await work()
            except (SystemExit, KeyboardInterrupt) as error:
                raise _as_exception(error) from error

        loop = await self.ready()
        try:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(guarded(), loop))
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if task and not task.cancelling():
                raise _as_exception(error) from error
            self._suspect = True
            raise

    def close(self) -> None:
        if self._loop:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._loop = None


class ExistingLoop(LoopThread):
    """An event loop that belongs to the user's program, so it is never replaced or closed."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self._existing = loop

    async def ready(self) -> asyncio.AbstractEventLoop:
        return self._existing


@dataclass(frozen=True)
class EventLoops:
    """The loops for users' async code: one for all tools, and one for each running pattern."""

    # Shared, since a user's async client belongs to the first loop that uses it.
    tools: LoopThread = field(default_factory=LoopThread)
    _idle: list[LoopThread] = field(default_factory=list)
    _closed: threading.Event = field(default_factory=threading.Event)

    @contextmanager
    def for_pattern(self) -> Iterator[LoopThread]:
        loop = self._idle.pop() if self._idle else LoopThread()
        try:
            yield loop
        finally:
            self._idle.append(loop)
            if self._closed.is_set():
                loop.close()

    def close(self) -> None:
        self._closed.set()
        for loop in [self.tools, *self._idle]:
            loop.close()


def start_loop() -> asyncio.AbstractEventLoop:
    """Run a new event loop on a thread. Stopping the loop cancels its tasks and closes it."""
    loop = asyncio.new_event_loop()

    def serve() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.get_loop().run_forever()

    threading.Thread(target=serve, daemon=True).start()
    return loop


def _as_exception(error: BaseException) -> Exception:
    """Turn `sys.exit()` and the like in users' code into an ordinary error."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    return RuntimeError(repr(error)).with_traceback(error.__traceback__)


class Bridge:
    """Carries calls from a pattern's threads to the harness's loop, where all metering is."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._running: set[asyncio.Task[Any]] = set()

    def submit(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> Future[Result]:
        async def tracked() -> Result:
            task = asyncio.current_task()
            assert task
            self._running.add(task)
            task.add_done_callback(self._running.discard)
            return await work()

        return asyncio.run_coroutine_threadsafe(tracked(), self._loop)

    async def call(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        return await asyncio.wrap_future(self.submit(work))

    async def close(self) -> None:
        """End the calls that are still under way, so that their steps are final."""
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
