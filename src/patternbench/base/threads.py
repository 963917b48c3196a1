"""The harness's event loop, and the way to it from the threads that patterns run on."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from patternbench.usercode import current_scope
from patternbench.usercode.hangs import Hangs
from patternbench.usercode.threads import SharedThread, UserThread, as_exception

Result = TypeVar("Result")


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
                future.set_exception(as_exception(error))

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(future)


@dataclass(frozen=True)
class EventLoops:
    """Where a run's patterns execute, each on a thread of its own, and what hung there."""

    hangs: Hangs = field(default_factory=Hangs)
    # The loop of the user's own program, if async tools must run there.
    tools: asyncio.AbstractEventLoop | None = None
    _idle: list[UserThread] = field(default_factory=list)
    _closed: threading.Event = field(default_factory=threading.Event)

    @contextmanager
    def for_pattern(self, own: SharedThread | None = None) -> Iterator[UserThread]:
        """Yield a thread for one episode: the pattern's `own`, if that is free."""
        if own and own.lease.acquire(blocking=False):
            try:
                (thread := own.get()).start_loop()
                yield thread
            finally:
                own.lease.release()
            return
        thread = self._idle.pop() if self._idle else UserThread()
        try:
            thread.start_loop()
            yield thread
        finally:
            if thread.stuck or self._closed.is_set():
                thread.close()
            else:
                self._idle.append(thread)

    def close(self) -> None:
        self._closed.set()
        while self._idle:
            self._idle.pop().close()


def start_loop() -> asyncio.AbstractEventLoop:
    """Run a new event loop on a thread. Stopping the loop cancels its tasks and closes it."""
    loop = asyncio.new_event_loop()

    def serve() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.get_loop().run_forever()

    threading.Thread(target=serve, daemon=True).start()
    return loop


class LoopCaller:
    """Carries calls from a pattern's threads to the harness's loop, where all metering is."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._running: set[asyncio.Task[Any]] = set()

    def submit(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> Future[Result]:
        async def tracked() -> Result:
            current_scope.set(None)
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
