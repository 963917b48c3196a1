"""Calls in both directions between the harness and a child process, over a pair of pipes."""

import io
import json
import pickle
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from itertools import count
from types import BuiltinFunctionType, FunctionType
from typing import IO, Any

# Starts the job with this name and these arguments. It must not block.
Handler = Callable[[str, tuple[Any, ...]], Future[Any]]
# The packages whose objects a child may send. Reading any other would import users' code.
PLAIN = ("patternbench", "builtins", "inspect", "json", "pathlib")


class ProcessDied(Exception):
    """The other process ended before it responded."""


class Channel:
    """Its methods may be used on any thread. `closed` is done once the other process has gone.

    A child writes at once, so that what it has sent outlasts its crash. The parent writes on a
    thread, so that a child which has stopped reading cannot block it.
    """

    def __init__(self, reader: IO[bytes], writer: IO[bytes], handle: Handler, is_child: bool):
        self._writer, self._handle, self._is_child = writer, handle, is_child
        self._numbers, self._lock = count(1), threading.Lock()
        # By number, the calls that this side waits for, and those that it is serving.
        self._waiting: dict[int, Future[Any]] = {}
        self._serving: dict[int, Future[Any]] = {}
        self._unsent: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.closed: Future[None] = Future()
        threading.Thread(target=self._read, args=(reader,), daemon=True).start()
        if not is_child:
            threading.Thread(target=self._write_unsent, daemon=True).start()

    def call(self, job: str, *arguments: object) -> Future[Any]:
        """Start a job on the other side. Cancelling the future cancels the job."""
        number, future = next(self._numbers), Future[Any]()
        self._waiting[number] = future
        future.add_done_callback(lambda f: self._send("cancel", number) if f.cancelled() else None)
        self._send("call", number, job, arguments)
        if self.closed.done():
            self._finish(number, None, ProcessDied())
        return future

    def notify(self, job: str, *arguments: object) -> None:
        """Start a job that has no result."""
        self._send("notify", job, arguments)

    def _read(self, reader: IO[bytes]) -> None:
        # A process that is killed may leave half a message.
        with reader, suppress(Exception):
            while True:
                match pickle.load(reader):
                    case "notify", job, arguments:
                        self._handle(job, arguments)
                    case "call", number, job, arguments:
                        self._serving[number] = started = self._handle(job, arguments)
                        started.add_done_callback(partial(self._respond, number))
                    case "cancel", number:
                        self._serving.get(number, Future()).cancel()
                    case "result", number, result, error:
                        self._finish(number, result, error)
        self.closed.set_result(None)
        self._unsent.put(b"")
        for number in list(self._waiting):
            self._finish(number, None, ProcessDied())
        for job in list(self._serving.values()):
            job.cancel()

    def _respond(self, number: int, job: Future[Any]) -> None:
        del self._serving[number]
        if not job.cancelled():
            error = job.exception()
            try:
                self._send("result", number, None if error else job.result(), error)
            except Exception as unsent:  # Or the caller would wait for ever.
                self._send("result", number, None, RuntimeError(repr(error or unsent)))

    def _finish(self, number: int, result: object, error: Exception | None) -> None:
        with suppress(KeyError, InvalidStateError):  # It was cancelled.
            future = self._waiting.pop(number)
            future.set_exception(error) if error else future.set_result(result)

    def _send(self, *message: object) -> None:
        data = io.BytesIO()
        (_PlainPickler if self._is_child else pickle.Pickler)(data).dump(message)
        (self._write if self._is_child else self._unsent.put)(data.getvalue())

    def _write(self, data: bytes) -> None:
        with self._lock, suppress(OSError):  # The reader notices that the other side has gone.
            self._writer.write(data)
            self._writer.flush()

    def _write_unsent(self) -> None:
        with suppress(OSError), self._writer:
            while data := self._unsent.get():
                self._write(data)


class _PlainPickler(pickle.Pickler):
    """Sends an object of users' code as a run would store it: as JSON."""

    def reducer_override(self, value: object) -> Any:
        is_name = isinstance(value, type | FunctionType | BuiltinFunctionType)
        package = str((value if is_name else type(value)).__module__).partition(".")[0]
        if package in PLAIN and (is_name or package != "builtins" or isinstance(value, Exception)):
            return NotImplemented
        if isinstance(value, BaseException):
            return RuntimeError, (repr(value),)
        return json.loads, (json.dumps(value, default=str),)
