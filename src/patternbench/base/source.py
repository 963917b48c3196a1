"""Load a trusted Python file by its path, and hash it with the modules that it imports."""

import ast
import hashlib
import importlib
import json
import os
import re
import sys
import sysconfig
import traceback
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import takewhile
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Literal

from dotenv import dotenv_values

from patternbench.errors import InputError, naming

INSTALLED = (Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[1])

# `package.module:name`, or `file.py:name`.
OBJECT = re.compile(r"(?!cmd:|a2a:)(?:[\w.]+|.+\.py):[\w.]+")

# The folders that loaded files have put on the import path, the latest first.
_folders: list[str] = []


def fingerprint(value: object) -> str:
    """Return a short, stable hash of bytes or of JSON data."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:16]


@dataclass(frozen=True)
class Source:
    path: Path
    module: ModuleType
    hash: str


def load_source(path: Path) -> Source:
    """Execute the very bytes that are hashed, so that a stale `.pyc` can never run instead."""
    code = read_code(path)
    path = path.resolve()
    siblings = find_siblings(path, code)
    if root := _package_root(path, code):
        name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        return Source(path, load_module(name, root).module, _hash(code, siblings))
    module = ModuleType(f"patternbench_file_{fingerprint(str(path))}")
    module.__file__ = str(path)
    # Dataclasses, pydantic and LangGraph resolve type hints through sys.modules.
    sys.modules[module.__name__] = module
    with _importing(path, siblings):
        exec(compile(code, path, "exec"), module.__dict__)
    return Source(path, module, _hash(code, siblings))


def _package_root(path: Path, code: bytes) -> Path | None:
    """Return the folder that holds the file's package, if the file imports from that package."""
    folders = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents))
    is_relative = re.search(rb"(?m)^\s*from\s+\.", code)
    if is_relative or (folders and [folders[-1].name] in _imports(code, ())):
        return (folders or [path.parent])[-1].parent
    return None


@cache  # A graph may be both an arm and the source of the others' tools.
def load_object(spec: str, folder: Path) -> tuple[Source, object]:
    """Import `package.module:name` or `file.py:name`, as seen from a folder."""
    place, _, name = spec.rpartition(":")
    load_project_variables(Path())
    if place.endswith(".py"):
        source = load_source(folder / Path(place).expanduser())
    else:
        has_src = (folder / "src" / place.split(".")[0]).is_dir()
        source = load_module(place, folder / "src" if has_src else folder)
    try:
        return source, attrgetter(name)(source.module)
    except AttributeError as error:
        names = [key for key, value in vars(source.module).items() if _may_be_meant(value)]
        raise InputError(
            f"{place} has no {name!r}. It has: {', '.join(names) or 'none'}."
        ) from error


def project_variables(folder: Path) -> Path | dict[str, object]:
    """Return the variables that a LangGraph project's server would set, or the file of them."""
    if not (project := folder / "langgraph.json").is_file():
        return {}
    try:
        given = json.loads(read_code(project)).get("env") or {}
        return folder / given if isinstance(given, str) else dict(given)
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"{project}: its `env` cannot be read: {error}") from error


def load_project_variables(folder: Path) -> None:
    given = project_variables(folder)
    try:
        variables = dotenv_values(given, encoding="utf-8-sig") if isinstance(given, Path) else given
    except UnicodeDecodeError as error:
        raise InputError(f"{given}: not UTF-8. Save the file as UTF-8.") from error
    for name, value in variables.items():
        if value:
            os.environ.setdefault(name, str(value))


def _may_be_meant(value: object) -> bool:
    return isinstance(value, list) or (hasattr(value, "ainvoke") and not isinstance(value, type))


def load_module(name: str, root: Path) -> Source:
    """Import a module from a folder or from the environment, and hash its package."""
    here = root / f"{name.rpartition('.')[2]}.py"
    siblings = find_siblings(here, f"import {name}".encode())
    with _importing(here, siblings):
        importlib.invalidate_caches()
        module = importlib.import_module(name)
    path = Path(module.__file__ or name).resolve()
    if not siblings:
        folders = [
            Path(folder) for folder in getattr(sys.modules[name.split(".")[0]], "__path__", [])
        ]
        found = {str(file.relative_to(one)): file for one in folders for file in one.rglob("*.py")}
        siblings = {key: read_code(file) for key, file in (found or {name: path}).items()}
    return Source(path, module, _hash(b"", siblings))


def _hash(code: bytes, siblings: dict[str, bytes]) -> str:
    return fingerprint(
        code + "".join(fingerprint(siblings[name]) for name in sorted(siblings)).encode()
    )


@contextmanager
def _importing(path: Path, siblings: dict[str, bytes]) -> Iterator[None]:
    """Run the import of a user's file, and turn its errors into InputError."""
    if siblings or not is_builtin(path):
        _import_from(path.parent, siblings)
    try:
        yield
    except InputError:
        raise
    except SyntaxError as error:
        raise InputError(f"{error.filename}, line {error.lineno}: {error.msg}") from error
    except (Exception, SystemExit) as error:
        raise InputError(describe_crash(error, path)) from error


def describe_crash(error: BaseException, path: Path) -> str:
    """Name the last line of `path` that ran, and the exception."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [f.lineno for f in frames if f.filename == str(path)]
    own = [f for f in frames if Path(f.filename).is_file() and not is_installed(Path(f.filename))]
    if own and not path.exists():  # It stands for a module.
        path, lines = Path(own[-1].filename), [own[-1].lineno]
    place = f"{path.name}, line {lines[-1]}" if lines else path.name
    return f"{place}: {type(error).__name__}: {error}"


def read_code(path: Path) -> bytes:
    with naming(path):
        # What Windows adds on saving must not count as a change.
        return path.read_bytes().removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")


def find_siblings(path: Path, code: bytes) -> dict[str, bytes]:
    """Return the modules in the file's folder that it imports, directly or not, by dotted name."""
    found: dict[str, bytes] = {}
    waiting = list(_imports(code, ()))
    while waiting:
        parts = waiting.pop()
        name, stem = ".".join(parts), path.parent.joinpath(*parts)
        for file in (stem / "__init__.py", stem.with_suffix(".py")):
            if name not in found and file.is_file():
                found[name] = read_code(file)
                waiting += _imports(found[name], file.parent.relative_to(path.parent).parts)
    return found


@lru_cache(maxsize=64)  # Most patterns load react.py again, and a grader is hashed for each answer.
def _imports(code: bytes, package: tuple[str, ...]) -> list[list[str]]:
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError):
        return []  # Running the file reports this, with its place.
    imported: list[list[str]] = []
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        base: list[str] = []
        if isinstance(node, ast.ImportFrom):
            base = list(package[: len(package) + 1 - node.level]) if node.level else []
            base += node.module.split(".") if node.module else []
        for alias in node.names:
            parts = base + alias.name.removesuffix("*").split(".")
            imported += [parts[:end] for end in range(1, len(parts) + 1) if parts[end - 1]]
    return imported


def _import_from(folder: Path, siblings: dict[str, bytes]) -> None:
    """Let a file import what is beside it: after installed modules, before other files' own."""
    if str(folder) in sys.path and str(folder) not in _folders:
        return
    _folders[:] = [str(folder), *(other for other in _folders if other != str(folder))]
    sys.path[:] = [*(entry for entry in sys.path if entry not in _folders), *_folders]
    for name in siblings.keys() & sys.modules.keys():
        file = Path(getattr(sys.modules[name], "__file__", None) or "")
        depth = name.count(".") + (file.name == "__init__.py")
        if any(str(home) in _folders[1:] for home in file.parents[depth : depth + 1]):
            del sys.modules[name]


def import_path() -> list[str]:
    """Return the import path as it was before any file was loaded."""
    return [entry for entry in sys.path if entry not in _folders]


def is_installed(path: Path) -> bool:
    """Say whether a file belongs to Python, a library or patternbench."""
    in_package = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_package or any(map(path.is_relative_to, INSTALLED))


def is_builtin(path: Path) -> bool:
    path = path.resolve()
    return path.parent == builtin("patterns") or path.parent.parent == builtin("tasks")


def builtin(kind: Literal["patterns", "tasks", "examples"]) -> Path:
    """Return the folder in the installed wheel, or the checkout's own in an editable install."""
    package = Path(__file__).resolve().parents[1]
    packaged = package / "_builtin" / kind
    return packaged if packaged.is_dir() else package.parents[1] / kind
