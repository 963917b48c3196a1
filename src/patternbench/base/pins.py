"""Hash the files that a run pins, so that it never mixes episodes from before and after an edit."""

import hashlib
import os
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from functools import lru_cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType

from patternbench.base.source import fingerprint, is_installed, read_code

ABSENT = "absent"
# Hidden files, bytecode, and what SQLite makes beside a database even to read it.
BY_PRODUCT = re.compile(r"(^|/)(\.|__pycache__/)|-(wal|shm|journal)$")
TEXT_BYTES = 16 * 2**20


def hash_path(path: Path) -> str:
    """Hash a file's content, or that of the files under a folder."""
    if path.is_dir():
        names = (file.relative_to(path) for file in path.rglob("*") if file.is_file())
        shown = (name for name in names if not BY_PRODUCT.search(name.as_posix()))
        return fingerprint({name.as_posix(): hash_path(path / name) for name in shown})
    try:
        hashes = [_hash_content(part.absolute(), _status(part)) for part in with_wal(path)]
    except OSError:
        return ABSENT
    return fingerprint(hashes) if hashes[1:] else hashes[0]


def with_wal(path: Path) -> list[Path]:
    """Return a file, and the write-ahead log if SQLite keeps its latest changes in one."""
    wal = Path(f"{path}-wal")
    return [path, wal] if wal.is_file() and wal.stat().st_size > 0 else [path]


def _status(path: Path) -> tuple[int, ...]:
    found = path.stat()
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns


@lru_cache(maxsize=2**16)  # Pins are checked after every episode.
def _hash_content(path: Path, status: tuple[int, ...]) -> str:
    if status[0] <= TEXT_BYTES and b"\0" not in (data := path.read_bytes()):
        # What Windows adds on saving must not count as a change.
        return fingerprint(data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n"))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def name_from(folder: Path, path: Path) -> str:
    """Name a file as a run stores it. Runs are shared, so they hold no absolute path."""
    return Path(os.path.relpath(path, folder)).as_posix()


def report_imports(report: Callable[[Path, str], None]) -> None:
    """Report the path and the hash of each module of the project, before its code runs."""
    get_code = SourceFileLoader.get_code

    def get_reported_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        path = Path(loader.path).resolve()
        if is_installed(path):
            return get_code(loader, name)
        report(path, fingerprint(code := read_code(path)))
        # From the very bytes that were hashed, so that a stale `.pyc` can never run instead.
        return compile(code, loader.path, "exec", dont_inherit=True)

    SourceFileLoader.get_code = get_reported_code  # type: ignore[method-assign,assignment]
