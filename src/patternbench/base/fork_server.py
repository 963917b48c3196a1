"""On Linux, the process that workers are forked from. It has our libraries, and no user's code.

It outlives the harness just long enough to end every worker, with all that each has started.
"""

import ctypes
import gc
import os
import pickle
import shutil
import signal
import socket
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import psutil

from patternbench.base.watchdog import PR_SET_CHILD_SUBREAPER

PR_SET_PDEATHSIG = 1
MESSAGE_BYTES = 2**16


class ForkServer:
    def __init__(self, run_worker: Callable[[], None]) -> None:
        self._run_worker, self._prctl = run_worker, ctypes.CDLL(None).prctl
        # Adopt the processes that a worker leaves behind, even in other sessions.
        self._prctl(PR_SET_CHILD_SUBREAPER, 1)
        # By process id, each worker's temporary folder.
        self._folders: dict[int, str] = {}

    def serve(self, link: socket.socket) -> None:
        """Answer requests until the harness ends. One that comes with pipes is for a new worker."""
        try:
            while (message := socket.recv_fds(link, MESSAGE_BYTES, 3))[0]:
                request, pipes = pickle.loads(message[0]), message[1]
                reply: int | OSError
                try:
                    reply = self._fork(pipes, *request) if pipes else self._end(request)
                except OSError as error:
                    reply = error
                for pipe in pipes:
                    os.close(pipe)
                link.send(pickle.dumps(reply))
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            for pid in list(self._folders):
                self._end(pid)

    def _fork(self, pipes: list[int], place: str, preload: Sequence[Callable[[], object]]) -> int:
        for load in preload:
            with suppress(Exception):  # The worker meets it again, and reports it.
                load()
        gc.freeze()  # Or each worker's collector would touch, and so copy, every page.
        folder = tempfile.mkdtemp(prefix="patternbench-", dir=place)
        if pid := os.fork():
            self._folders[pid] = folder
            return pid
        try:
            os.setsid()
            self._prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            self._prctl(PR_SET_CHILD_SUBREAPER, 1)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            for stream, pipe in enumerate(pipes):
                os.dup2(pipe, stream)
                os.close(pipe)
            _make_temporary_files_in(folder)
            if numpy_random := sys.modules.get("numpy.random"):
                numpy_random.seed()  # Python's own generator does this by itself.
            self._run_worker()
        finally:
            os._exit(1)

    def _end(self, pid: int) -> int:
        """Kill a worker and its descendants, and return its exit code."""
        os.kill(pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        folder = self._folders.pop(pid)
        # Each that dies hands its own children to this process.
        while orphans := self._orphans():
            for orphan in orphans:
                os.kill(orphan, signal.SIGKILL)
                os.waitpid(orphan, 0)
        shutil.rmtree(folder, ignore_errors=True)
        return code

    def _orphans(self) -> set[int]:
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return set()  # The usual case, which needs no search of all processes.
        return {child.pid for child in psutil.Process().children()} - self._folders.keys()


def _make_temporary_files_in(folder: str) -> None:
    """Leave `gettempdir` as it is, since libraries keep their caches there."""
    settle = tempfile._sanitize_params  # type: ignore[attr-defined]

    def settle_here(prefix: Any, suffix: Any, place: Any) -> Any:
        own = os.fsencode(folder) if isinstance(prefix or suffix, bytes) else folder
        return settle(prefix, suffix, own if place is None else place)

    tempfile._sanitize_params = settle_here  # type: ignore[attr-defined]


if __name__ == "__main__":
    gc.disable()  # Nothing that is imported is garbage.
    worker = import_module(sys.argv[1])
    worker.warm_up()
    gc.enable()
    gc.set_threshold(50_000)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with suppress(SystemExit, ConnectionError):
        ForkServer(worker.main).serve(socket.socket(fileno=0))
    os._exit(0)
