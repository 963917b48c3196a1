"""Find a pattern by its built-in name or its path. Both kinds load the same way."""

import inspect
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from patternbench.errors import InputError
from patternbench.records.task import Task
from patternbench.source import Source, builtin, load_source
from patternbench.suite.suite import Suite

ORACLE = "reflexion-oracle"

# The files loaded so far for the pattern that is being found.
_loading: ContextVar[list[Source] | None] = ContextVar("loading", default=None)


@dataclass(frozen=True)
class Pattern:
    name: str
    path: Path
    solve: Callable[..., Coroutine[Any, Any, object]]
    # Name to hash, for its own file and each pattern that it builds on.
    files: dict[str, str]
    # The roles that it calls the model in, and those that have a model of their own.
    roles: tuple[str, ...] = ()
    models: dict[str, str] = field(default_factory=dict)
    # Whether it gets the grader's verdict.
    upper_bound: bool = False
    # Whether it makes the same calls over again, which tools that change state cannot bear.
    repeats_calls: bool = False
    # Whether it runs elsewhere, with a model and tools of its own.
    remote: bool = False

    def cannot_run(self, task: Task, suite: Suite) -> str | None:
        """What kind of task this is, if it is not one for this pattern."""
        if self.repeats_calls and suite.suite_tools.has_world:
            return "whose tools change state"
        if self.remote and (task.state is not None or task.setup or task.data or task.forbidden):
            return "that have their own state, data or forbidden calls"
        return None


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
    if spec.startswith("a2a:"):
        from patternbench.catalog.a2a.arm import find_agent

        return find_agent(spec.removeprefix("a2a:"))
    loaded: list[Source] = []
    token = _loading.set(loaded)
    try:
        module = _load(_locate(spec, Path()))
    finally:
        _loading.reset(token)
    path, solve = loaded[-1].path, getattr(module, "solve", None)
    if not inspect.iscoroutinefunction(solve) or not _takes_two_arguments(solve):
        raise InputError(f"{spec}: a pattern must define `async def solve(question, episode)`")
    files: dict[str, str] = {}
    for source in loaded:
        name = source.path.name
        while files.setdefault(name, source.hash) != source.hash:
            name = f"./{name}"
    return Pattern(
        spec if spec in builtin_patterns() else path.stem,
        path,
        solve,
        files,
        roles=tuple(getattr(module, "ROLES", ["agent"])),
        upper_bound=path == builtin_patterns()[ORACLE].resolve(),
        repeats_calls=bool(getattr(module, "REPEATS_CALLS", False)),
    )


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
        choices = f"a .py file, a2a:URL, or one of {', '.join(known)}"
        raise InputError(f"unknown pattern {spec!r}: give {choices}")
    return known[spec]


def _name(path: Path) -> str:
    return path.stem.replace("_", "-")
