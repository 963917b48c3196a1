"""A child process for work that may hang or crash, so that it can be killed.

A thread would not do. One left spinning slows every later episode, `re` holds the GIL, and DuckDB
cannot interrupt a long scalar call.
"""

import faulthandler
import io
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from itertools import count
from typing import IO, Any, NamedTuple

import psutil

from patternbench.base.channel import Channel, Handler
from patternbench.base.threads import CallThread
from patternbench.base.watchdog import OWN_GROUP

POLL_S = 0.01


class Child(NamedTuple):
    """A process that has been started, with the harness's ends of its standard streams."""

    pid: int
    stdin: IO[bytes]
    stdout: IO[bytes]
    stderr: IO[bytes] | None
    # Kills it, and returns its exit code.
    end: Callable[[], int]


def python_running(module: str) -> list[str]:
    # -P keeps the working directory off the import path.
    return [sys.executable, "-P", "-c", f"from {module} import main; main()"]


def spawn(command: Sequence[str], quiet: bool = False) -> Child:
    process = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL if quiet else subprocess.PIPE,
        **OWN_GROUP,
    )

    def end() -> int:
        process.kill()
        return process.wait()

    assert process.stdin and process.stdout
    return Child(process.pid, process.stdin, process.stdout, process.stderr, end)


class KillableProcess:
    """The harness's side of a child that uses `connect_to_parent`. `handle` serves its calls."""

    def __init__(self, child: Child, handle: Handler = lambda job, arguments: Future()) -> None:
        self._pid = child.pid
        self.channel = Channel(child.stdout, child.stdin, handle, is_child=False)
        output = threading.Thread(target=_pass_on, args=(child.stderr,), daemon=True)
        output.start()
        # It returns the exit code, the first time.
        self.kill = weakref.finalize(self, _end, child, output, os.getpid())

    @property
    def alive(self) -> bool:
        return self.kill.alive and not self.channel.closed.done()

    def memory(self) -> int:
        """Return the resident size in bytes."""
        try:
            return psutil.Process(self._pid).memory_info().rss
        except psutil.NoSuchProcess:
            return 0

    def call(
        self, job: str, *arguments: object, seconds: float | None = None, memory: int | None = None
    ) -> Any:
        """Return the job's result, or raise its error.

        After ProcessDied, and after TimeoutError or MemoryError for a limit, the process is dead.
        """
        future = self.channel.call(job, *arguments)
        try:
            # Time is counted in polls, so that it stands still while the harness is suspended.
            for polls in count(1):
                if wait([future], POLL_S).done:
                    break
                if memory and self.memory() > memory:
                    raise MemoryError
                if seconds and polls * POLL_S > seconds:
                    raise TimeoutError
        except BaseException:
            self.kill()
            raise
        return future.result()


def _pass_on(output: IO[bytes] | None) -> None:
    """Copy a child's output to stderr. Through a pipe, a lost terminal fails none of its code."""
    if output:
        with io.TextIOWrapper(output, "utf-8", "replace", newline="") as lines:
            while line := lines.readline(io.DEFAULT_BUFFER_SIZE):
                with suppress(OSError, ValueError):
                    print(line, end="", file=sys.stderr, flush=True)


def _end(child: Child, output: threading.Thread, owner: int) -> int | None:
    if os.getpid() != owner:
        return None  # A fork of the harness must not end its parent's children.
    code = child.end()
    with suppress(RuntimeError):  # The collector may run this on that very thread.
        output.join(1)
    return code


def connect_to_parent(handle: Handler) -> Channel:
    """In the child: take over stdin and stdout, and exit when the harness has gone."""
    ends, nowhere = [os.dup(0), os.dup(1)], os.open(os.devnull, os.O_RDWR)
    # Code that prints, reads or forks must not touch the two pipes.
    os.dup2(nowhere, 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr = os.fdopen(2, "w", 1, "utf-8", "backslashreplace", closefd=False)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: [os.dup2(nowhere, end) for end in ends])
    channel = Channel(os.fdopen(ends[0], "rb"), os.fdopen(ends[1], "wb"), handle, is_child=True)
    channel.closed.add_done_callback(lambda _: os._exit(0))
    return channel


def serve(jobs: Mapping[str, Callable[..., object]], most_s: Mapping[str, float]) -> None:
    """In the child: run jobs one at a time. `most_s` has the limits that the harness gives them."""
    thread, nowhere = CallThread(), os.open(os.devnull, os.O_WRONLY)

    def run(job: str, arguments: tuple[Any, ...]) -> object:
        if job in most_s:
            # This needs no GIL, so it ends a runaway job even if the harness was killed.
            faulthandler.dump_traceback_later(2 * most_s[job], exit=True, file=nowhere)
        try:
            return jobs[job](*arguments)
        finally:
            faulthandler.cancel_dump_traceback_later()

    connect_to_parent(lambda job, arguments: thread.call(lambda: run(job, arguments)))
    thread.serve()
