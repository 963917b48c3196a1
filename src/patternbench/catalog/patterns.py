"""Find a pattern by its built-in name or its path. Both kinds load the same way."""

import inspect
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from patternbench.catalog.builtin import builtin
from patternbench.errors import InputError
from patternbench.source import Source, load_source

# The files loaded so far for the pattern that is being found.
_loading: ContextVar[list[Source] | None] = ContextVar("loading", default=None)


@dataclass(frozen=True)
class Pattern:
    name: str
    path: Path
    solve: Callable[..., Coroutine[Any, Any, object]]
    # Name to hash, for its own file and each pattern that it builds on.
    files: dict[str, str]


def builtin_patterns() -> dict[str, Path]:
    return {_name(path): path for path in sorted(builtin("patterns").glob("*.py"))}


def load_pattern(pattern: str | Path) -> ModuleType:
    """Load a pattern to build on, at the top of your own file, so that the run hashes it too."""
    caller = Path(inspect.stack(0)[1].filename)
    return _load(_locate(str(pattern), caller.parent))


def _load(path: Path) -> ModuleType:
    source = load_source(path)
    loaded = _loading.get()
    if loaded is not None:
        loaded.append(source)
    return source.module


def find_pattern(spec: str) -> Pattern:
    loaded: list[Source] = []
    token = _loading.set(loaded)
    try:
        solve = getattr(_load(_locate(spec, Path())), "solve", None)
    finally:
        _loading.reset(token)
    path = loaded[-1].path
    if not inspect.iscoroutinefunction(solve) or not _takes_two_arguments(solve):
        raise InputError(f"{spec}: a pattern must define `async def solve(question, episode)`")
    files = {source.path.name: source.hash for source in loaded[:-1]}
    files[path.name if path.name not in files else f"./{path.name}"] = loaded[-1].hash
    return Pattern(spec if spec in builtin_patterns() else path.stem, path, solve, files)


def _takes_two_arguments(solve: Callable[..., object]) -> bool:
    try:
        inspect.signature(solve).bind("question", "episode")
    except TypeError:
        return False
    return True


def _locate(spec: str, folder: Path) -> Path:
    if spec.endswith(".py"):
        return folder / Path(spec).expanduser()
    known = builtin_patterns()
    if spec not in known:
        raise InputError(f"unknown pattern {spec!r}: give a .py file, or one of {', '.join(known)}")
    return known[spec]


def _name(path: Path) -> str:
    return path.stem.replace("_", "-")
