"""The harness's end of the worker: start it, ask it, and kill it when it passes a limit.

DuckDB's own limits are soft, and it cannot interrupt one long scalar call.
"""

import json
import queue
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from patternbench.errors import IncompleteError, InputError
from patternbench.tools.sql import limits
from patternbench.tools.sql.limits import QueryError

Reply = dict[str, str]


class Worker:
    def __init__(self, files: Sequence[Path]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "patternbench.tools.sql.worker", *map(str, files)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the harness.
        )
        self.kill = weakref.finalize(self, _kill, self._process)
        self._replies: queue.SimpleQueue[Reply | None] = queue.SimpleQueue()
        pipe = self._process.stdout
        threading.Thread(target=_listen, args=(pipe, self._replies), daemon=True).start()
        greeting = self._replies.get()
        if greeting is None:
            self.kill()
            raise IncompleteError("The SQL worker died while loading its tables. Is memory short?")
        if "error" in greeting:
            self.kill()
            raise InputError(greeting["error"])
        self.schema = greeting["result"]
        # What the user should know about how the files were read.
        self.notes = greeting["notes"].splitlines()
        self._memory_limit = self._memory() + limits.MEMORY_MB * 2**20

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, query: str) -> str:
        if len(query) > limits.QUERY_CHARS:
            raise QueryError(f"The query is longer than {limits.QUERY_CHARS} characters.")
        assert self._process.stdin
        try:
            with suppress(OSError, ValueError):  # A dead worker shows in its reply.
                self._process.stdin.write(json.dumps(query).encode() + b"\n")
                self._process.stdin.flush()
            reply = self._wait()
        except BaseException:
            self.kill()  # A late reply must never pass for that of the next query.
            raise
        if "error" in reply:
            if reply["error"] == limits.TOO_BIG:
                self.kill()  # Memory that it kept would count against the next query.
            raise QueryError(reply["error"])
        return reply["result"]

    def _wait(self) -> Reply:
        deadline = time.monotonic() + limits.SECONDS
        while True:
            with suppress(queue.Empty):
                if reply := self._replies.get(timeout=0.01):
                    return reply
                raise QueryError("The database stopped during the query. Write a simpler one.")
            if self._memory() > self._memory_limit:
                raise QueryError(limits.TOO_BIG)
            if time.monotonic() > deadline:
                raise QueryError(limits.TOO_SLOW)

    def _memory(self) -> int:
        try:
            return psutil.Process(self._process.pid).memory_info().rss
        except psutil.NoSuchProcess:
            return 0


def _listen(pipe: IO[bytes], replies: queue.SimpleQueue[Reply | None]) -> None:
    with pipe, suppress(ValueError):  # A killed worker may leave half a line.
        for line in pipe:
            replies.put(json.loads(line))
    replies.put(None)


def _kill(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
    assert process.stdin
    with suppress(OSError):
        process.stdin.close()
