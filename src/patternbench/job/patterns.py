"""Find a run's patterns: built-in names, files, remote agents and the variants of `bench.toml`."""

import inspect
import json
import re
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import TypeAdapter, ValidationError

from patternbench.base.sheets import decode
from patternbench.base.source import (
    Source,
    builtin,
    fingerprint,
    import_on,
    is_builtin,
    load_module,
    load_source,
)
from patternbench.episode.prompts import INSTRUCTIONS, RolePrompt
from patternbench.errors import InputError, check_size, explain
from patternbench.records.episode import JUDGE, UNGRADED
from patternbench.records.settings import Settings, Variant
from patternbench.records.task import Task
from patternbench.suite.suite import Suite
from patternbench.usercode.files import ProjectFiles
from patternbench.usercode.threads import SharedThread

ORACLE = "reflexion-oracle"
# `package.module:name`, or `file.py:name`.
OBJECT = re.compile(r"(?!cmd:|a2a:)(?:[\w.]+|.+\.py):[\w.]+")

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
    # Whether it repeats its calls, which is unsafe with tools that change state.
    repeats_calls: bool = False
    # With one, it is told of repeated calls, and that role's model gets a last call to answer.
    answering_role: str | None = None
    # Whether it runs elsewhere, with a model and tools of its own.
    remote: bool = False
    # Whether it is a user's own agent, which has its own prompt and tools, and the run's model.
    own: bool = False
    # By role, the template of its system prompt.
    templates: dict[str, str] = field(default_factory=dict)
    # What a variant changes.
    options: dict[str, Any] = field(default_factory=dict)
    prompts: dict[str, RolePrompt] = field(default_factory=dict)
    examples: bool = True
    # What a user's pattern reads for itself, and the working directory that its import left.
    project_files: ProjectFiles | None = field(default=None, compare=False)
    directory: str | None = None
    # The thread that it was imported on, where it runs whenever that is free.
    thread: SharedThread | None = field(default=None, compare=False)

    def cannot_run(self, task: Task, suite: Suite) -> str | None:
        """Describe the kind of task that this is, if the pattern cannot run it."""
        if self.repeats_calls and suite.suite_tools.has_world:
            return "whose tools change state"
        if self.remote and (task.state is not None or task.setup or task.data or task.forbidden):
            return "that have their own state, data or forbidden calls"
        if self.own and (task.state is not None or task.setup or task.data):
            return "that have their own state or data"
        if self.remote and task.calls is not None:
            return "that expect calls"
        if self.upper_bound and task.grader in (JUDGE, UNGRADED):
            return "whose verdicts come later"
        return None


def builtin_patterns() -> dict[str, Path]:
    return {_name(path): path for path in sorted(builtin("patterns").glob("*.py"))}


def load_pattern(pattern: str | Path) -> ModuleType:
    """Load a pattern to build on, at the top of your own file, so that the run hashes it too."""
    caller = Path(inspect.stack(0)[1].filename)
    return _load(_locate(str(pattern), caller.parent))


def _load(path: Path, files: ProjectFiles | None = None) -> ModuleType:
    source = load_source(path, files)
    loaded = _loading.get()
    if loaded is not None:
        loaded.append(source)
    return source.module


def find_pattern(spec: str) -> Pattern:
    if spec.startswith("a2a:"):
        from patternbench.agents.a2a import client

        agent = client.RemoteAgent(spec.removeprefix("a2a:"))
        card = {"agent card": agent.card_hash}
        return Pattern(agent.name, Path(client.__file__), agent.solve, card, remote=True)
    if spec.startswith("cmd:"):
        from patternbench.agents import command

        program = command.CommandAgent(spec.removeprefix("cmd:"))
        return Pattern(
            program.name, Path(command.__file__), program.solve, program.files(), own=True
        )
    if OBJECT.fullmatch(spec):
        return _find_runnable(spec)
    loaded: list[Source] = []
    file = _locate(spec, Path())
    read = None if is_builtin(file) else ProjectFiles(file.resolve().parent)
    thread = SharedThread() if read else None

    def load() -> ModuleType:
        loaded.clear()
        token = _loading.set(loaded)
        try:
            return _load(file, read)
        finally:
            _loading.reset(token)

    module = import_on(thread, file, load) if thread else load()
    path, solve = loaded[-1].path, getattr(module, "solve", None)
    if not inspect.iscoroutinefunction(solve) or not _takes_two_arguments(solve):
        raise InputError(f"{spec}: a pattern must define `async def solve(question, episode)`")
    roles = tuple(getattr(module, "ROLES", ["agent"]))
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
        roles=roles,
        templates={role: _template(role, loaded) for role in roles},
        upper_bound=path == builtin_patterns()[ORACLE].resolve(),
        repeats_calls=bool(getattr(module, "REPEATS_CALLS", False)),
        answering_role=getattr(module, "ANSWERING_ROLE", None),
        project_files=read,
        thread=thread,
        directory=loaded[-1].directory,
    )


def _template(role: str, loaded: list[Source]) -> str:
    """Return the constant named after the role, or else `PROMPT`, from the nearest file."""
    found = (
        getattr(source.module, name, None)
        for name in (str(role).upper(), "PROMPT")
        for source in reversed(loaded)
    )
    return next((text for text in found if isinstance(text, str)), INSTRUCTIONS)


def _find_runnable(spec: str) -> Pattern:
    from patternbench.agents.runnable import RunnableAgent

    place, _, name = spec.rpartition(":")
    is_file, thread = place.endswith(".py"), SharedThread()
    file = Path(place).expanduser()
    read = ProjectFiles(file.resolve().parent if is_file else Path.cwd())
    load = partial(load_source, file, read) if is_file else partial(load_module, place, read)
    source = import_on(thread, file, load)
    try:
        found = attrgetter(name)(source.module)
    except AttributeError as error:
        names = [key for key, value in vars(source.module).items() if hasattr(value, "ainvoke")]
        raise InputError(
            f"{place} has no {name!r}. Its Runnables: {', '.join(names) or 'none'}."
        ) from error
    return Pattern(
        f"{file.name}:{name}",
        source.path,
        RunnableAgent(spec, found).solve,
        {file.name: source.hash},
        own=True,
        project_files=read,
        directory=source.directory,
        thread=thread,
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
        choices = f"a .py file, MODULE:NAME, cmd:COMMAND, a2a:URL, or one of {', '.join(known)}"
        raise InputError(f"unknown pattern {spec!r}: give {choices}")
    return known[spec]


def _name(path: Path) -> str:
    return path.stem.replace("_", "-")


def pattern_specs(settings: Settings) -> list[str]:
    variants = settings.variants
    # A stored `bench.toml` may have a variant named `act`, which then wins.
    if clash := variants.keys() & {"all", *builtin_patterns()} - {"act"}:
        raise InputError(f"variants.{min(clash)}: that is a built-in name. Choose another.")
    # Someone who defines a variant and lists no patterns means to run it.
    named = [*settings.patterns, *(() if "patterns" in settings.model_fields_set else variants)]
    # `all` does not grow: a recording that was made with it has to replay.
    deployable = [name for name in builtin_patterns() if name not in (ORACLE, "act")]
    deployable += [name for name, variant in variants.items() if variant.pattern != ORACLE]
    return list(
        dict.fromkeys(s for spec in named for s in (deployable if spec == "all" else [spec]))
    )


def resolve(spec: str, settings: Settings) -> Pattern:
    if spec not in settings.variants:
        return find_pattern(spec)
    try:
        return _make_variant(spec, settings.variants[spec])
    except InputError as error:
        raise InputError(f"variants.{spec}: {error}") from error


def _make_variant(name: str, variant: Variant) -> Pattern:
    base = find_pattern(variant.pattern)
    _, _, *takes = inspect.signature(base.solve, eval_str=True).parameters.values()
    known = {parameter.name: parameter.annotation for parameter in takes}
    values = {}
    for key, value in variant.settings.items():
        if key not in known:
            names = ", ".join(known) or "none"
            raise InputError(f"{base.name} has no setting {key!r}. It has: {names}.")
        kind = object if known[key] is inspect.Parameter.empty else known[key]
        try:
            values[key] = TypeAdapter(kind).validate_python(value)
        except ValidationError as error:
            raise InputError(f"{key}: {explain(error)}") from error
    # A misspelt role would run the plain pattern under the variant's name.
    if unknown := {*variant.models, *variant.prompts} - set(base.roles):
        roles = ", ".join(base.roles) or "none"
        raise InputError(f"{base.name} has no role {min(unknown)!r}. Its ROLES: {roles}.")
    pinned = json.dumps([variant.settings, variant.models], sort_keys=True, default=str)
    files = base.files | {"its settings": pinned}
    if base.remote and (variant.options or not variant.examples):
        raise InputError("an agent that runs elsewhere has its own options and examples")
    prompts = {role: _read_prompt(base, role, path) for role, path in variant.prompts.items()}
    # Each is left out at its default, so that a variant which uses none keeps its hash.
    files |= {f"the prompt of {role}": fingerprint(one.text) for role, one in prompts.items()}
    files |= {"its options": json.dumps(variant.options, sort_keys=True)} if variant.options else {}
    files |= {} if variant.examples else {"its examples": "none"}
    return replace(
        base,
        name=name,
        solve=partial(base.solve, **values),
        files=files,
        models=variant.models,
        options=variant.options,
        prompts=prompts,
        examples=variant.examples,
    )


def _read_prompt(pattern: Pattern, role: str, path: Path) -> RolePrompt:
    check_size(path)
    prompt = RolePrompt(pattern.templates[role], decode(path).replace("\r\n", "\n").strip())
    try:
        prompt.check()
    except InputError as error:
        start = f"patternbench prompt {pattern.name} {role}"
        raise InputError(f"{path}: {error}. `{start}` prints the pattern's own.") from error
    return prompt
