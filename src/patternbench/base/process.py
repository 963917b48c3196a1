"""A child process for work that may hang, so that it can be killed: SQL, and users' graders.

A thread would not do. One left spinning slows every later episode, `re` holds the GIL, and DuckDB
cannot interrupt a long scalar call. Each request and each response is one line of JSON.
"""

import faulthandler
import json
import os
import queue
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TextIO, cast

import psutil

from patternbench import clock
from patternbench.streams import TolerantStream

POLL_S = 0.01


class JobError(Exception):
    """A job raised one of the errors that its worker reports. The worker is still running."""


class ProcessDied(Exception):
    """The worker ended before it responded."""


class KillableProcess:
    """The harness's side. `module` has a `main()` that calls `serve`. Send one job at a time."""

    def __init__(self, module: str, quiet: bool = False) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {module} import main; main()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if quiet else None,
            start_new_session=True,  # Ctrl-C is for the harness.
        )
        self.kill = weakref.finalize(self, _kill, self._process)
        self._responses: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        pipe = self._process.stdout
        threading.Thread(target=_read_responses, args=(pipe, self._responses), daemon=True).start()
        # It says when it is ready, so that its start-up counts against no job's time limit.
        if self._responses.get() is None:
            self.kill()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def memory(self) -> int:
        """Return the resident size in bytes."""
        try:
            return psutil.Process(self._process.pid).memory_info().rss
        except psutil.NoSuchProcess:
            return 0

    def call(
        self,
        job: str,
        arguments: Sequence[object],
        seconds: float | None = None,
        memory: int | None = None,
    ) -> Any:
        """Return the job's result, or raise JobError.

        TimeoutError and MemoryError mean that a limit was passed. With these, and with ProcessDied,
        the worker is dead.
        """
        assert self._process.stdin
        try:
            if not self.alive:
                raise ProcessDied
            with suppress(OSError, ValueError):  # A dead worker shows in its response.
                self._process.stdin.write(json.dumps([job, arguments, seconds]).encode() + b"\n")
                self._process.stdin.flush()
            response = self._wait(seconds, memory)
        except BaseException:
            self.kill()  # A late response must never be taken for that of the next job.
            raise
        if "error" in response:
            raise JobError(response["error"])
        return response["result"]

    def _wait(self, seconds: float | None, memory: int | None) -> dict[str, Any]:
        started = clock.now()
        while True:
            died = False
            try:
                if response := self._responses.get(timeout=POLL_S):
                    return response
                died = True
            except queue.Empty:
                if memory and self.memory() > memory:
                    raise MemoryError from None
            if seconds and clock.now() - started > seconds:
                raise TimeoutError
            if died:
                raise ProcessDied


def _read_responses(pipe: IO[bytes], responses: queue.SimpleQueue[dict[str, Any] | None]) -> None:
    with pipe, suppress(ValueError):  # A killed worker may leave half a line.
        for line in pipe:
            responses.put(json.loads(line))
    responses.put(None)


def _kill(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
    assert process.stdin
    with suppress(OSError):
        process.stdin.close()


def serve(jobs: Mapping[str, Callable[..., object]], reported: tuple[type[Exception], ...]) -> None:
    """Run jobs in the child until the harness ends. An error not in `reported` ends the child."""
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(os.dup(0), requests), daemon=True).start()
    with os.fdopen(os.dup(1), "w") as responses, Path(os.devnull).open("r+") as nowhere:
        # Code that prints or reads must not touch the two pipes.
        os.dup2(nowhere.fileno(), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr = cast(TextIO, TolerantStream(sys.stderr or nowhere))
        response: dict[str, object] = {"result": "ready"}
        while True:
            print(json.dumps(response), file=responses, flush=True)
            job, arguments, seconds = json.loads(requests.get())
            if seconds:
                # This needs no GIL, so it ends a runaway job even if the harness was killed.
                faulthandler.dump_traceback_later(2 * seconds, exit=True, file=nowhere)
            try:
                response = {"result": jobs[job](*arguments)}
            except reported as error:
                response = {"error": str(error)}
            faulthandler.cancel_dump_traceback_later()


def _read_requests(descriptor: int, requests: queue.SimpleQueue[bytes]) -> None:
    for line in os.fdopen(descriptor, "rb"):
        requests.put(line)
    os._exit(0)  # The pipe closes however the harness ends.
