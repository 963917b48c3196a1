"""Hash the files that a pattern or a suite's tools read from the user's project."""

import hashlib
import os
import sysconfig
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

# The audit events that show a file being read or written.
EVENTS = ("open", "os.listdir", "os.scandir", "os.rename", "os.remove", "sqlite3.connect")
ABSENT = "absent"
TEXT_BYTES = 16 * 2**20
NOT_PROJECT = {"node_modules", "__pycache__", ".git", ".cache"}
INSTALLED = (Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[1])

# Python files whose hash is already part of a pattern's or a suite's.
hashed_as_code: set[Path] = set()


class Version(NamedTuple):
    # The size and the time of change, which spare hashing a file at every read.
    status: tuple[int, int]
    hash: str


class ProjectFiles:
    """The project is `folder` and the working directory. Files are named relative to `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._roots = {self._folder, Path.cwd()}
        self._read: dict[Path, Version] = {}
        # What the code itself writes is its state or its output, and is not pinned.
        self._written: set[Path] = set()
        self._databases: set[Path] = set()
        # The name of a file that was edited after it had been pinned.
        self.edited: str | None = None

    def add_folder(self, folder: Path) -> None:
        self._roots.add(folder.resolve())

    def versions(self) -> dict[Path, Version]:
        return dict(self._read)

    def hashes(self) -> dict[str, str | None]:
        """Return each file's hash by its name, and None for one that the code has written."""
        for path in list(self._databases):
            # SQLite writes without an audit event.
            if (
                path in self._read
                and hash_path(path, self._read[path]).hash != self._read[path].hash
            ):
                self._wrote(path)
        found = {self._name(path): version.hash for path, version in list(self._read.items())}
        return dict.fromkeys(map(self._name, list(self._written))) | dict(sorted(found.items()))

    def current(self, names: Iterable[str]) -> dict[str, str]:
        """Return the present hashes of files that an earlier process pinned."""
        return {name: hash_path(self._path(name)).hash for name in names}

    def pin(self, paths: Iterable[Path | str]) -> None:
        """Treat these as read. A string is a name."""
        for path in (self._path(one) if isinstance(one, str) else one for one in paths):
            if path not in self._read and path not in self._written:
                self._read[path] = hash_path(path)

    def observe(
        self,
        event: str,
        arguments: tuple[Any, ...],
        began: float,
        off_clock: Callable[[], AbstractContextManager[None]],
    ) -> None:
        """Handle an audit event of code that has been running since `began`."""
        path = _path_in(event, arguments)
        if not path or path in self._written or not self._in_project(path):
            return
        if event in ("os.rename", "os.remove") or (
            event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        ):
            self._wrote(path)
            return
        is_listing = event in ("os.listdir", "os.scandir")
        if not (path.is_dir() and _holds_inputs(path) if is_listing else path.is_file()):
            return
        if event == "sqlite3.connect":
            self._databases.add(path)
        known = self._read.get(path)
        if not known and path.stat().st_mtime >= began:
            self._wrote(path)  # by a child process or a C library
            return
        with off_clock():
            version = hash_path(path, known)
        if not known or version.hash == known.hash:
            self._read[path] = version
        elif path in self._databases:
            self._wrote(path)
        else:
            self.edited = self._name(path)

    def _wrote(self, path: Path) -> None:
        for changed in (path, path.parent):
            self._written.add(changed)
            self._read.pop(changed, None)

    def _in_project(self, path: Path) -> bool:
        # `.env` holds secrets, and a run is shared.
        if path in hashed_as_code or path in self._roots or path.name.startswith(".env"):
            return False
        if is_installed(path) or not str(path).isprintable():
            return False
        if path.name in ("manifest.json", "episodes.jsonl") and path.with_name(".lock").exists():
            return False
        for root in self._roots:
            if root.parent != root and path.is_relative_to(root):
                parts = path.relative_to(root).parts
                private = root == Path.home() and parts[0].startswith(".")
                if not private and NOT_PROJECT.isdisjoint(parts):
                    return True
        return False

    def _name(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._folder)).as_posix()

    def _path(self, name: str) -> Path:
        return Path(os.path.normpath(self._folder / name))


def is_installed(path: Path) -> bool:
    """Say whether a file belongs to Python, a library or patternbench."""
    in_package = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_package or any(map(path.is_relative_to, INSTALLED))


def _path_in(event: str, arguments: tuple[Any, ...]) -> Path | None:
    given = arguments[1 if event == "os.rename" else 0]
    if not isinstance(given, str | bytes | os.PathLike):
        return None
    name = os.fsdecode(given)
    if event == "sqlite3.connect" and name.startswith("file:"):
        name = unquote(urlsplit(name).path)
    if name.endswith(".pyc") and "__pycache__" in name:
        name = source_from_cache(name)
    # Only the folder is resolved, so that a link to a file elsewhere is part of the project.
    path = Path(os.path.abspath(name))  # noqa: PTH100
    return path.parent.resolve() / path.name


def _holds_inputs(folder: Path) -> bool:
    """Say whether a folder's listing matters. Python lists those of code to import from them."""
    return not any(name.endswith(".py") or name == ".lock" for name in _listing(folder))


def _listing(folder: Path) -> list[str]:
    return sorted(entry.name for entry in folder.iterdir() if entry.name != ".DS_Store")


def hash_path(path: Path, known: Version | None = None) -> Version:
    """Hash a file's content, or the names in a folder. `known` is an earlier result."""
    with suppress(OSError):
        found = path.stat()
        status = found.st_size, found.st_mtime_ns
        if known and known.status == status:
            return known
        if path.is_dir():
            digest = hashlib.sha256(os.fsencode("/".join(_listing(path))))
        elif found.st_size <= TEXT_BYTES and b"\0" not in (data := path.read_bytes()):
            # What Windows adds on saving must not count as a change.
            digest = hashlib.sha256(data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n"))
        else:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256")
        return Version(status, digest.hexdigest()[:16])
    return Version((0, 0), ABSENT)
