"""Import a pattern, in the process that will run it or in a worker that only describes it."""

import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from patternbench.base.source import OBJECT, Source, builtin, is_builtin, load_object, load_source
from patternbench.episode.prompts import INSTRUCTIONS
from patternbench.episode.run import Solve
from patternbench.errors import InputError, explain
from patternbench.tools.world import HeldWorld, held_world

ORACLE, CODEACT = "reflexion-oracle", "codeact"

# The files loaded so far for the pattern that is being imported.
_loading: ContextVar[list[Source] | None] = ContextVar("loading", default=None)


@dataclass(frozen=True)
class PatternCode:
    """Where a pattern's code is: as `-p` gives it, with the keyword arguments of its `solve`."""

    spec: str
    settings: dict[str, Any] = field(default_factory=dict, hash=False)
    # What it must hash to, once that is known.
    hashes: tuple[tuple[str, str], ...] = ()

    @property
    def is_builtin(self) -> bool:
        return self.spec in builtin_patterns()


@dataclass(frozen=True)
class PatternDescription:
    """What a pattern's code says of itself."""

    name: str
    path: Path
    # Name to hash, for its own file and each pattern that it builds on.
    files: dict[str, str]
    # What the names of the modules that it imports are relative to. None unless it is a user's.
    folder: Path | None = None
    # By role that it calls the model in, the template of that role's system prompt.
    templates: dict[str, str] = field(default_factory=dict)
    # Whether it gets the grader's verdict.
    upper_bound: bool = False
    # Whether it repeats its calls, which is unsafe with tools that change state.
    repeats_calls: bool = False
    # With one, it is told of repeated calls, and that role's model gets a last call to answer.
    answering_role: str | None = None
    # Whether it runs elsewhere, with a model and tools of its own.
    remote: bool = False
    # Whether it is a user's own agent, which has its own prompt and tools, and the run's model.
    own: bool = False
    # For a graph: the names of its tools, and the file of the World that they work on.
    tools: frozenset[str] = frozenset()
    world: Path | None = None


class LoadedPattern(NamedTuple):
    description: PatternDescription
    solve: Solve
    world: HeldWorld | None = None


@cache
def builtin_patterns() -> dict[str, Path]:
    return {path.stem.replace("_", "-"): path for path in sorted(builtin("patterns").glob("*.py"))}


def missing_extra(name: str) -> str | None:
    """Say what has to be installed before a built-in pattern can load, if anything."""
    if name == CODEACT and find_spec("pydantic_monty") is None:
        return 'codeact needs the codeact extra. In a clone, run: pip install ".[codeact]"'
    return None


def load_pattern(pattern: str | Path) -> ModuleType:
    """Load a pattern to build on, at the top of your own file, so that the run hashes it too."""
    return _load(_locate(str(pattern), Path(sys._getframe(1).f_code.co_filename).parent))


def describe_pattern(code: PatternCode) -> PatternDescription:
    return import_pattern(code).description


def import_pattern(code: PatternCode) -> LoadedPattern:
    loaded = _import(code.spec)
    if not code.settings:
        return loaded
    description, solve, _ = loaded
    _, _, *takes = inspect.signature(solve, eval_str=True).parameters.values()
    known = {parameter.name: parameter.annotation for parameter in takes}
    values = {}
    for key, value in code.settings.items():
        if key not in known:
            names = ", ".join(known) or "none"
            raise InputError(f"{description.name} has no setting {key!r}. It has: {names}.")
        kind = object if known[key] is inspect.Parameter.empty else known[key]
        try:
            values[key] = TypeAdapter(kind).validate_python(value)
        except ValidationError as error:
            raise InputError(f"{key}: {explain(error)}") from error
    return LoadedPattern(description, partial(solve, **values))


def _import(spec: str) -> LoadedPattern:
    if spec.startswith("a2a:"):
        from patternbench.agents.a2a import client

        agent = client.RemoteAgent(spec.removeprefix("a2a:"))
        card, path = {"agent card": agent.card_hash}, Path(client.__file__)
        return LoadedPattern(PatternDescription(agent.name, path, card, remote=True), agent.solve)
    if spec.startswith("cmd:"):
        from patternbench.agents import command

        program, path = command.CommandAgent(spec.removeprefix("cmd:")), Path(command.__file__)
        description = PatternDescription(program.name, path, program.files(), own=True)
        return LoadedPattern(description, program.solve)
    return _import_runnable(spec) if OBJECT.fullmatch(spec) else _import_file(spec)


def _import_file(spec: str) -> LoadedPattern:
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
    description = PatternDescription(
        spec if spec in builtin_patterns() else path.stem,
        path,
        files,
        folder=None if is_builtin(path) else path.parent,
        templates={role: _template(role, loaded) for role in getattr(module, "ROLES", ["agent"])},
        upper_bound=path == builtin_patterns()[ORACLE].resolve(),
        repeats_calls=bool(getattr(module, "REPEATS_CALLS", False)),
        answering_role=getattr(module, "ANSWERING_ROLE", None),
    )
    return LoadedPattern(description, solve)


def _load(path: Path) -> ModuleType:
    source = load_source(path)
    if (loaded := _loading.get()) is not None:
        loaded.append(source)
    return source.module


def _template(role: str, loaded: list[Source]) -> str:
    """Return the constant named after the role, or else `PROMPT`, from the nearest file."""
    found = (
        getattr(source.module, name, None)
        for name in (str(role).upper(), "PROMPT")
        for source in reversed(loaded)
    )
    return next((text for text in found if isinstance(text, str)), INSTRUCTIONS)


def _import_runnable(spec: str) -> LoadedPattern:
    from patternbench.agents.runnable import RunnableAgent
    from patternbench.tools.graphs import graph_tools

    place, _, name = spec.rpartition(":")
    file = Path(place).expanduser()
    folder = file.resolve().parent if place.endswith(".py") else Path.cwd()
    source, found = load_object(f"{file.name}:{name}", folder)
    agent, world = RunnableAgent(spec, found), held_world()
    description = PatternDescription(
        f"{file.name}:{name}",
        source.path,
        {file.name: source.hash},
        folder,
        own=True,
        tools=frozenset(tool.name for tool in graph_tools(found)),
        world=world.path if world else None,
    )
    return LoadedPattern(description, agent.solve, world)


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
        choices = f"a .py file, MODULE:NAME, cmd:COMMAND, a2a:URL, or one of {', '.join(known)}"
        raise InputError(f"unknown pattern {spec!r}: give {choices}")
    if reason := missing_extra(spec):
        raise InputError(reason)
    return known[spec]
