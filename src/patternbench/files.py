"""Touch a user's file, so that any failure is one message that names it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from patternbench.errors import InputError

MAX_BYTES = 256 * 2**20


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def check_size(path: Path) -> None:
    with naming(path):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MiB")


def read_text(path: Path) -> str:
    """For formats that are always UTF-8, such as TOML."""
    check_size(path)
    try:
        with naming(path):
            return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from error
