"""Users' expressions and functions run in one reused process, so that a hang can be ended.

A thread would not do: one left spinning slows every later episode, and `re` holds the GIL.
"""

import atexit
import json
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from patternbench.graders.key import GraderError

_TURN = threading.RLock()


def ask(job: str, arguments: Sequence[str], limit_s: float, subject: str) -> bool:
    """The result of one of the worker's jobs. `subject` names it in an error."""
    with _TURN:
        if _worker().poll() is not None:
            stop()
        worker, line, started = _worker(), b"", time.monotonic()
        assert worker.stdin and worker.stdout
        try:
            with suppress(OSError):
                worker.stdin.write(json.dumps([job, arguments, limit_s]).encode() + b"\n")
                worker.stdin.flush()
                line = worker.stdout.readline()
        finally:
            # Also on an interrupt, or the next caller would get this one's verdict.
            if not line:
                stop()
    if not line:
        late = time.monotonic() - started >= limit_s
        cause = f"took over {limit_s:g} s" if late else "ended its process"
        raise GraderError(f"{subject} {cause}")
    result = json.loads(line)
    if not isinstance(result, bool):
        raise GraderError(result)
    return result


@cache
def _worker() -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", "-m", "patternbench.graders.worker"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def stop() -> None:
    """End the worker. The next job starts another."""
    with _TURN:
        _kill()
        if _worker.cache_info().currsize:
            with suppress(OSError), _worker():  # closes its pipes and reaps it
                _worker.cache_clear()


@atexit.register
def _kill() -> None:
    if _worker.cache_info().currsize:
        _worker().kill()
