"""Standard streams that never raise, so that a lost terminal fails neither a tool nor a command."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import IO, Any


class TolerantStream:
    """Passes text on until that fails, and then discards it. `errors_seen` has the cause."""

    def __init__(self, stream: IO[Any], errors_seen: list[OSError] | None = None) -> None:
        self._stream = stream
        self.errors_seen = [] if errors_seen is None else errors_seen

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._stream, name)
        return TolerantStream(found, self.errors_seen) if name == "buffer" else found

    def write(self, text: str | bytes) -> int:
        with self._tolerating():
            self._stream.write(text)
        return len(text)

    def writelines(self, lines: Iterable[str | bytes]) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        with self._tolerating():
            self._stream.flush()

    @contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.errors_seen[:] = self.errors_seen or [error]
            # Or child processes, and Python's own flush at exit, would fail in the same way.
            with suppress(OSError), Path(os.devnull).open("w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def tolerant_streams() -> Iterator[TolerantStream]:
    """Replace stdout and stderr, and yield the new stdout."""
    with Path(os.devnull).open("w") as nowhere:  # For a stream that was closed from the start.
        out: Any = TolerantStream(sys.stdout or nowhere)
        err: Any = TolerantStream(sys.stderr or nowhere)
        with redirect_stdout(out), redirect_stderr(err):
            yield out
