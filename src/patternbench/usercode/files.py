"""Hash the files that a pattern or a suite's tools read from the user's project."""

import hashlib
import os
import sys
import sysconfig
import time
import traceback
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from importlib.util import source_from_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

# The audit events that show a file being read or written.
LISTS = ("os.listdir", "os.scandir")
WRITES = ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.symlink")
EVENTS = ("open", "sqlite3.connect", *LISTS, *WRITES)
# A model may make a tool try any number of names.
MOST_FOR_ABSENT = 200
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
        self._listed: set[Path] = set()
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

    def notice_writes(self, began: float) -> None:
        """Unpin what has changed since `began`, after a call that started a child process."""
        for path, known in list(self._read.items()):
            now = hash_path(path, known)
            if now.hash != known.hash and (now.hash == ABSENT or now.status[1] / 1e9 >= began - 1):
                self._wrote(path)

    def observe(
        self,
        event: str,
        arguments: tuple[Any, ...],
        began: float,
        excluding_time: Callable[[], AbstractContextManager[None]],
    ) -> None:
        """Handle an audit event of code that has been running since `began`."""
        for path in _paths_in(event, arguments):
            if event in LISTS:
                self._note_listing(path, began)
            elif path in self._written or not self._in_project(path):
                continue
            elif event == "os.mkdir" and path.exists():
                continue  # as with `exist_ok`
            elif event in WRITES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
                self._wrote(path)
            elif path.is_file() or (_could_be_added(path) and len(self._read) < MOST_FOR_ABSENT):
                if event == "sqlite3.connect":
                    self._databases.add(path)
                with excluding_time():
                    self._note(path, began)
                    if path.parent in self._listed and path.suffix:
                        self._note(path.with_name(f"*{path.suffix}"), began)

    def _note_listing(self, folder: Path, began: float) -> None:
        if not folder.is_dir() or _is_importing():
            return
        if folder in self._roots or any(folder.glob("*.py")):
            # Runs and reports land here too, so only names like those that are read count.
            self._listed.add(folder)
        elif self._in_project(folder) and not (folder / ".lock").exists():
            self._note(folder, began)

    def _note(self, path: Path, began: float) -> None:
        if path in self._written:
            return
        known = self._read.get(path)
        version = hash_path(path, known)
        is_new = not known and began <= version.status[1] / 1e9 <= time.time()
        differs = known is not None and version.hash != known.hash
        if is_new or (differs and path in self._databases):
            self._wrote(path)  # by a child process or a C library
        elif differs:
            self.edited = self._name(path)
        else:
            self._read[path] = version

    def _wrote(self, path: Path) -> None:
        for changed in (path, path.parent, path.with_name(f"*{path.suffix}")):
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


def _paths_in(event: str, arguments: tuple[Any, ...]) -> Iterator[Path]:
    if event in ("os.remove", "os.rmdir", "os.mkdir") and arguments[-1] not in (-1, None):
        return  # The name is relative to an open folder, as when a tree is removed.
    for given in arguments[{"os.rename": slice(2), "os.symlink": slice(1, 2)}.get(event, slice(1))]:
        if isinstance(given, int):
            continue
        name = os.fsdecode(given or ".")
        if event == "sqlite3.connect" and name.startswith("file:"):
            name = unquote(urlsplit(name).path)
        if name.endswith(".pyc") and "__pycache__" in name:
            name = source_from_cache(name)
        # Only the folder is resolved, so that a link to a file elsewhere is part of the project.
        path = Path(os.path.abspath(name))  # noqa: PTH100
        yield path.parent.resolve() / path.name


def _could_be_added(path: Path) -> bool:
    """Say whether a file that could not be opened might be an optional input."""
    return path.suffix not in ("", ".py") and not path.exists() and path.parent.is_dir()


def _is_importing() -> bool:
    frames = islice(traceback.walk_stack(sys._getframe()), 12)
    return any(frame.f_code.co_name in ("_fill_cache", "children") for frame, _ in frames)


def hash_path(path: Path, known: Version | None = None) -> Version:
    """Hash a file's content, or the names in a folder or `*.md`. `known` is an earlier result."""
    with suppress(OSError):
        is_pattern = path.name.startswith("*.")
        found = (path.parent if is_pattern else path).stat()
        status = found.st_size, 0 if is_pattern else found.st_mtime_ns
        if known and known.status == status and not is_pattern:
            return known
        if is_pattern or path.is_dir():
            entries = path.parent.glob(path.name) if is_pattern else path.iterdir()
            names = sorted(entry.name for entry in entries if not entry.name.startswith("."))
            digest = hashlib.sha256(os.fsencode("/".join(names)))
        elif found.st_size <= TEXT_BYTES and b"\0" not in (data := path.read_bytes()):
            # What Windows adds on saving must not count as a change.
            digest = hashlib.sha256(data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n"))
        else:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256")
        return Version(status, digest.hexdigest()[:16])
    return Version((0, 0), ABSENT)
