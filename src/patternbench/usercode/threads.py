"""The threads that users' code runs on. One that hangs holds up neither the run nor its exit."""

import asyncio
import ctypes
import queue
import sys
import threading
import traceback
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor, wait
from contextlib import ExitStack, nullcontext, suppress
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, finalize

import psutil

from patternbench import clock
from patternbench.errors import OutsideFault
from patternbench.usercode import Scope, current_scope

Result = TypeVar("Result")
BLOCKED = "blocked"
POLL_S = 0.02


class Interrupted(BaseException):
    """Raised inside code that is still running when its episode has ended."""


@dataclass(eq=False)
class Activity:
    """A function or a task that occupies a thread."""

    scope: Scope
    since: float = field(default_factory=clock.now)
    # Whether its episode has ended without it.
    abandoned: bool = False


class UserThread:
    """Runs functions one at a time and, between them, coroutines on an event loop that lasts."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self.loop: asyncio.AbstractEventLoop | None = None
        self._function: Activity | None = None
        self._tasks: WeakKeyDictionary[asyncio.Task[Any], Activity] = WeakKeyDictionary()
        self._pending: dict[Future[Any], Scope] = {}
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    @property
    def activity(self) -> Activity | None:
        """What occupies the thread at this moment."""
        task = asyncio.current_task(self.loop) if self.loop else None
        return self._function or (self._tasks.get(task) if task else None)

    @property
    def idle(self) -> bool:
        return not self._pending and not self.activity

    @property
    def stuck(self) -> bool:
        """Whether code of an episode that has ended still occupies the thread."""
        return bool((activity := self.activity) and activity.abandoned)

    def call(self, function: Callable[[], Result], scope: Scope) -> Future[Result]:
        """Start a function. The wait for another episode's code is off this one's clock."""
        future: Future[Result] = Future()
        waiting = ExitStack()
        if (activity := self.activity) and activity.scope is not scope:
            waiting.enter_context(scope.excluding_time())
        future.add_done_callback(lambda _: waiting.close())

        def job() -> None:
            waiting.close()
            if future.done() or not future.set_running_or_notify_cancel():
                return
            outcome: Callable[[], None]
            try:
                self._function = Activity(scope)
                with scope.entered():
                    outcome = partial(future.set_result, function())
            except BaseException as error:
                outcome = partial(future.set_exception, as_exception(error))
            self._function = None
            outcome()

        self._track(future, scope)
        self._put(lambda: Context().run(job))
        return future

    def run(self, work: Callable[[], Coroutine[Any, Any, Result]], scope: Scope) -> Future[Result]:
        """Start a coroutine."""
        future = run_on(self.start_loop(), work, scope)
        self._track(future, scope)
        return future

    async def share_loop(
        self, work: Callable[[], Coroutine[Any, Any, Result]], scope: Scope
    ) -> Result:
        """Run a coroutine, off the clock for as long as another episode's code blocks the loop."""
        running = asyncio.wrap_future(self.run(work, scope))
        try:
            while not running.done():
                other = (activity := self.activity) and activity.scope is not scope
                with scope.excluding_time() if other else nullcontext():
                    await asyncio.wait([running], timeout=POLL_S)
            return running.result()
        finally:
            running.cancel()

    def start_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if not self.loop:
                loop = asyncio.new_event_loop()
                loop.set_task_factory(self._new_task)
                loop.set_default_executor(_Executor())
                self.loop = loop
                self._jobs.put(lambda: None)
            return self.loop

    def close(self) -> None:
        """End the thread once its work is done."""
        self._put(None)

    def interrupt(self) -> None:
        """Raise Interrupted in the thread. A call into C sees it only when that returns."""
        ident = ctypes.c_ulong(self._thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(Interrupted))

    def fail_all_but(self, scope: Scope) -> None:
        """End the calls of other episodes, which this scope's code has held up."""
        for future, owner in list(self._pending.items()):
            if owner is not scope:
                _settle(future, error=_held_up())

    def stack(self) -> list[tuple[str, int]]:
        """Return the file and the line of each frame, the innermost first."""
        frame = sys._current_frames().get(self._thread.ident or 0)
        frames = traceback.walk_stack(frame) if frame else []
        return [(one.f_code.co_filename, line) for one, line in frames]

    def cpu_s(self) -> float:
        """Return the CPU time that the thread has used, or 0 where the system does not say."""
        with suppress(psutil.Error, OSError):
            for thread in psutil.Process().threads():
                if thread.id == self._thread.native_id:
                    return thread.user_time + thread.system_time
        return 0.0

    def _track(self, future: Future[Any], scope: Scope) -> None:
        scope.threads.add(self)
        self._pending[future] = scope
        future.add_done_callback(self._pending.pop)
        if self.stuck:
            _settle(future, error=_held_up())

    def _put(self, job: Callable[[], None] | None) -> None:
        self._jobs.put(job)
        if self.loop:
            with suppress(RuntimeError):  # It has been closed.
                self.loop.call_soon_threadsafe(self.loop.stop)

    def _new_task(self, loop: Any, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = asyncio.Task(coroutine, loop=loop, **options)
        if scope := current_scope.get():
            self._tasks[task] = Activity(scope)
        return task

    def _serve(self) -> None:
        while True:
            # `sys.exit` in a task ends `run_forever`, though the task's own caller handles it.
            with suppress(SystemExit, KeyboardInterrupt, Interrupted, InvalidStateError):
                self._function = None
                if self.loop and self._jobs.empty():
                    self.loop.run_forever()
                elif job := self._jobs.get():
                    job()
                else:
                    break
        if loop := self.loop:
            # A `stop` that is still scheduled would cut short the cancelling of tasks.
            loop.stop()
            with suppress(BaseException), asyncio.Runner(loop_factory=lambda: loop):
                loop.run_forever()


class _Executor(ThreadPoolExecutor):
    """For `asyncio.to_thread` and a graph's sync nodes. In a pool, hangs would starve the rest."""

    def submit(
        self, function: Callable[..., Result], /, *values: Any, **named: Any
    ) -> Future[Result]:
        work = partial(copy_context().run, function, *values, **named)
        return call_on_new_thread(work, current_scope.get() or Scope())


class SharedThread:
    """The thread that a file is imported on and, whenever it is free, called on.

    So a connection or an async client that a file keeps works as it does in a plain script.
    """

    def __init__(self) -> None:
        self._threads: list[UserThread] = []
        self._lock = threading.Lock()
        # Held by the episode whose World is on this thread.
        self.lease = threading.Lock()
        # Set once a tool has shown that it works on no other thread.
        self.required = False
        finalize(self, _close_all, self._threads).atexit = False

    def get(self) -> UserThread:
        """Return the thread, or a substitute for as long as it is stuck."""
        with self._lock:
            if all(thread.stuck for thread in self._threads):
                self._threads.append(UserThread())
                return self._threads[-1]
            return next((t for t in self._threads if not t.stuck), self._threads[-1])

    def call(self, function: Callable[[], Result], scope: Scope) -> Future[Result]:
        thread = self.get()
        # A function would hold up the coroutines on a thread that has a loop.
        if self.required or (thread.idle and not thread.loop):
            return thread.call(function, scope)
        return call_on_new_thread(function, scope)

    def close(self) -> None:
        with self._lock:
            _close_all(self._threads)


def _close_all(threads: list[UserThread]) -> None:
    while threads:
        threads.pop().close()


def wait_for(future: Future[Result], seconds: float) -> Result:
    """Wait for a result, on the clock that leaves out pauses. Raises TimeoutError."""
    deadline = clock.now() + seconds
    while not future.done() and (left := deadline - clock.now()) > 0:
        wait([future], left)
    return future.result(0)


def call_on_new_thread(function: Callable[[], Result], scope: Scope) -> Future[Result]:
    thread = UserThread()
    future = thread.call(function, scope)
    thread.close()
    return future


def run_on(
    loop: asyncio.AbstractEventLoop, work: Callable[[], Coroutine[Any, Any, Result]], scope: Scope
) -> Future[Result]:
    """Start a coroutine on another thread's loop. Whatever it raises arrives as an Exception."""
    future: Future[Result] = Future()

    async def guarded() -> None:
        try:
            with scope.entered():
                result = await work()
        except BaseException as error:
            _settle(future, error=as_exception(error))
        else:
            _settle(future, result)

    context = copy_context()
    context.run(current_scope.set, scope)
    running = context.run(asyncio.run_coroutine_threadsafe, guarded(), loop)
    future.add_done_callback(lambda _: running.cancel())
    return future


def _settle(future: Future[Any], result: object = None, error: Exception | None = None) -> None:
    with suppress(InvalidStateError):
        if error:
            future.set_exception(error)
        else:
            future.set_result(result)


def _held_up() -> OutsideFault:
    return OutsideFault("code that hung in another episode held up this one", BLOCKED)


def as_exception(error: BaseException) -> Exception:
    """Turn `sys.exit()` and the like in users' code into an ordinary error."""
    if isinstance(error, Interrupted):
        return _held_up()
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    return RuntimeError(repr(error)).with_traceback(error.__traceback__)
