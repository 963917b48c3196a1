"""Start worker processes, which are where users' code is imported and run."""

import atexit
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from signal import Signals
from typing import Any, TypeVar

import psutil

from patternbench.base.channel import Handler, ProcessDied
from patternbench.base.process import Child, KillableProcess, python_running, spawn
from patternbench.base.source import import_path
from patternbench.base.watchdog import stop_children, watched
from patternbench.errors import IncompleteError, InputError

WORKER = "patternbench.executors.worker"
FORKS = sys.platform == "linux"
IMPORT_LIMIT_S, EXIT_LIMIT_S = 600, 5
# Slow to import, and safe to fork. Once users' code needs one, later workers start with it.
LIBRARIES = (
    *("langchain.agents", "langchain_ollama", "langchain_openai", "numpy", "pandas"),
    *("patternbench.agents.command", "patternbench.agents.runnable", "patternbench.tools.mcp"),
)

Result = TypeVar("Result")
Preload = Sequence[Callable[[], object]]

_lock = threading.Lock()
_libraries: set[str] = set()


def prepare_workers() -> None:
    """Begin to load what workers need, so that it overlaps with the harness's own start."""
    with _lock:
        _starter(os.getpid())


def start_worker(
    handle: Handler = lambda job, arguments: Future(), preload: Preload = ()
) -> KillableProcess:
    """Return a worker with this process's directory, variables and import path.

    `preload` loads the harness's own code, once for all workers where they are forked.
    """
    libraries = [partial(import_module, name) for name in sorted(_libraries.copy())]
    with _lock:
        if not _starter(os.getpid()).alive:
            _starter.cache_clear()
        child = _starter(os.getpid()).start([*libraries, *preload])
    worker = KillableProcess(child, handle)
    try:
        worker.call("enter", Path.cwd(), dict(os.environ), import_path())
    except ProcessDied:
        raise IncompleteError(f"a worker process could not start: {how_it_ended(worker)}") from None
    return worker


def end_worker(worker: KillableProcess) -> None:
    """Let users' code close what it holds, as at the end of a script, and then kill it."""
    with suppress(Exception):
        _libraries.update(worker.call("leave", LIBRARIES, seconds=EXIT_LIMIT_S))
    worker.kill()


def how_it_ended(worker: KillableProcess) -> str:
    code = worker.kill() or 0
    with suppress(ValueError):
        return f"it was killed by {Signals(-code).name}"
    return f"it exited with {code}"


def call_in_worker(subject: str, function: Callable[..., Result], *arguments: object) -> Result:
    """Call a function that imports users' code, in a worker of its own. `subject` names that."""
    worker = start_worker()
    try:
        result: Result = worker.call("call", function, *arguments, seconds=IMPORT_LIMIT_S)
    except TimeoutError:
        raise InputError(f"{subject}: importing it took over {IMPORT_LIMIT_S:g} s") from None
    except ProcessDied:
        cause = how_it_ended(worker)
        raise InputError(f"{subject}: importing it ended the process: {cause}") from None
    finally:
        end_worker(worker)
    return result


@cache
def _starter(process: int) -> "_Forker | _Spawner":
    """Return the starter of this process, since a fork cannot share its parent's."""
    return _Forker() if FORKS else _Spawner()


class _Forker:
    """The harness's side of the fork server."""

    def __init__(self) -> None:
        self._link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._lock, self._owner = threading.Lock(), os.getpid()
        with theirs:
            # Our own module, so that no user's `__main__` is imported again.
            self._server = subprocess.Popen(
                [sys.executable, "-P", "-m", "patternbench.base.fork_server", WORKER],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=None if sys.__stderr__ else subprocess.DEVNULL,
                start_new_session=True,
            )
        atexit.register(self._stop)

    @property
    def alive(self) -> bool:
        return self._server.poll() is None

    def start(self, preload: Preload) -> Child:
        with ExitStack() as theirs, ExitStack() as on_failure:
            streams, ends = [], []
            for mode in ("wb", "rb", "rb"):
                ours, its = os.pipe()[:: -1 if mode == "wb" else 1]
                streams.append(on_failure.enter_context(os.fdopen(ours, mode)))
                theirs.callback(os.close, its)
                ends.append(its)
            pid = self._ask((tempfile.gettempdir(), preload), ends)
            on_failure.pop_all()
        stdin, stdout, stderr = streams
        return Child(pid, stdin, stdout, stderr, partial(self._end, pid))

    def _end(self, pid: int) -> int:
        try:
            return self._ask(pid)
        except IncompleteError:
            return -Signals.SIGKILL  # Workers die with the server.

    def _ask(self, request: object, pipes: Sequence[int] = ()) -> int:
        with self._lock:
            try:
                socket.send_fds(self._link, [pickle.dumps(request)], pipes)
                reply: Any = pickle.loads(self._link.recv(4096))
            except BaseException as error:
                self._stop()  # A late reply must never be taken for that of the next request.
                if isinstance(error, OSError | EOFError):
                    raise IncompleteError("the process that starts workers has ended") from error
                raise
        if isinstance(reply, OSError):
            raise reply
        return int(reply)

    def _stop(self) -> None:
        if os.getpid() == self._owner:
            self._server.terminate()
            self._server.wait()


class _Spawner:
    """Where forking is not safe, the next worker starts up while the last one runs."""

    alive = True

    def __init__(self) -> None:
        self._next = self._spawn()
        atexit.register(lambda: self._next.end())

    def start(self, preload: Preload) -> Child:
        child, self._next = self._next, self._spawn()
        return child

    def _spawn(self) -> Child:
        child = spawn(watched(python_running(WORKER)))

        def end() -> int:
            stop_children(child.pid)
            with suppress(psutil.Error):
                psutil.Process(child.pid).wait(EXIT_LIMIT_S)
            return child.end()

        return child._replace(end=end)
