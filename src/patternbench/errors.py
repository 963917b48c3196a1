"""Errors that the user can fix, and file access that raises them. The CLI prints no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `--help` and the SQL worker start faster without pydantic.
    from pydantic import ValidationError

MAX_BYTES = 256 * 2**20


class InputError(Exception):
    """Wrong usage or bad input. The message names the file, the place and the cause."""


class IncompleteError(Exception):
    """The work could not be finished, through no fault of the input: a dead server, a full disk."""


class ConditionsChanged(IncompleteError):
    """Something that results depend on changed during a run, which cannot go on as it is."""


# The name of a fault in the user's set-up that only running it could show. The run stops.
MISCONFIGURED = "misconfigured"


class OutsideFault(Exception):
    """An episode failed through no doing of its agent. `name` is its record's `failure`."""

    def __init__(self, message: str, name: str = "tool_lost") -> None:
        super().__init__(message)
        self.name = name


def explain(error: "ValidationError") -> str:
    """Say in one line which fields are wrong, and why."""
    problems = []
    for problem in error.errors():
        place = ".".join(str(part) for part in problem["loc"])
        cause = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"]
        cause = cause.removeprefix("Value error, ")
        problems.append(f"{place}: {cause}" if place else cause)
    return "; ".join(problems[:5])


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


@contextmanager
def at_place(place: str) -> Iterator[None]:
    """Put the file and the place in it before the message of an InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


def check_size(path: Path) -> None:
    with naming(path):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MiB")


def read_text(path: Path) -> str:
    """Read a file whose format is always UTF-8, such as TOML."""
    check_size(path)
    try:
        with naming(path):
            return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from error
