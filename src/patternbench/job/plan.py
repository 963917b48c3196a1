"""Decide what a run does: load its suites and patterns, list its arms, and pin its conditions."""

import platform
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from itertools import cycle
from typing import TypeVar

from patternbench.base.sheets import decode
from patternbench.base.source import fingerprint
from patternbench.episode import PatternInputs
from patternbench.episode.schemas import ToolSpec, describe_tools
from patternbench.errors import InputError, check_size
from patternbench.job.patterns import Pattern, pattern_specs, resolve
from patternbench.records.answers import final_answer, format_for
from patternbench.records.episode import A2A, EXTERNAL, REVISION, Arm
from patternbench.records.manifest import (
    Budget,
    Manifest,
    ModelCapabilities,
    ModelInfo,
    Options,
    Plan,
    ServerInfo,
)
from patternbench.records.settings import Settings
from patternbench.records.task import Task
from patternbench.servers.checkup import general_faults, protocol_faults
from patternbench.servers.hardware import describe_hardware
from patternbench.suite import builtin_suites, find_suite
from patternbench.suite.suite import Suite, ToolSources
from patternbench.suite.truth import Grading
from patternbench.usercode.files import ProjectFiles

LIBRARIES = ("patternbench", "langgraph", "langchain-core", "langchain-ollama", "duckdb")

Named = TypeVar("Named", Suite, Pattern)


@dataclass(frozen=True)
class Job:
    """The settings, with their suites and patterns loaded and checked. It needs no server."""

    settings: Settings
    suites: dict[str, Suite]
    patterns: dict[str, Pattern]

    @cached_property
    def tasks(self) -> dict[str, list[Task]]:
        """The tasks to run from each suite that has any, in their seeded order."""
        tags, limit, seed = set(self.settings.tags), self.settings.limit, self.settings.seed
        chosen = {
            name: sample((task for task in suite.tasks if tags <= set(task.tags)), limit, seed)
            for name, suite in self.suites.items()
        }
        # Round-robin, so that shards differ in size by one task at most.
        index, shards = self.settings.shard or (1, 1)
        shard_of_next = cycle(range(1, shards + 1))
        chosen = {
            name: [t for t in chosen[name] if next(shard_of_next) == index]
            for name in sorted(chosen)
        }
        return {name: chosen[name] for name in self.suites if chosen[name]}

    @property
    def models(self) -> list[str]:
        """The run's models, and those that variants give to roles."""
        roles = (model for pattern in self.patterns.values() for model in pattern.models.values())
        return list(dict.fromkeys([*self.settings.models, *roles]))

    def models_for(self, model: str, pattern: str) -> list[str]:
        """Return the models that an arm needs in memory together."""
        return list(dict.fromkeys([model, *self.patterns[pattern].models.values()]))

    @cached_property
    def project_files(self) -> dict[str, ProjectFiles]:
        """What the user's patterns and tools read, under each one's name in a manifest."""
        found = {f"pattern {name}": one.project_files for name, one in self.patterns.items()}
        found |= {f"suite {n}": one.suite_tools.project_files for n, one in self.suites.items()}
        return {owner: files for owner, files in found.items() if files}

    def options_for(self, pattern: str) -> Options:
        return self.settings.options.model_copy(update=self.patterns[pattern].options)

    def budget_for(self, suite: str) -> Budget:
        """Return the run's budget, with the suite's values in place of any that is the default."""
        chosen = self.settings.budget.model_dump(exclude_defaults=True)
        return self.settings.budget.model_copy(update=self.suites[suite].budget | chosen)

    def inputs(self, pattern: str, suite: str, question: str) -> PatternInputs:
        """Return what a pattern is told in a conversation that begins with `question`."""
        its, given = self.patterns[pattern], self.suites[suite]
        by_default = self.options_for(pattern).num_predict == Options().num_predict
        return PatternInputs(
            instructions=given.instructions,
            examples=given.examples if its.examples else [],
            tool_groups=given.tool_groups,
            answer_format=format_for(self.settings.format, question),
            policy=given.policy,
            options=its.options,
            prompts=its.prompts,
            needs_approval={*self.settings.needs_approval, *given.needs_approval},
            num_predict=given.num_predict if by_default else None,
            answering_role=its.answering_role,
        )

    def format_of(self, suite: str, task: str) -> str:
        return format_for(self.settings.format, self.task(suite, task).question)

    def shipped(self, reply: str) -> str:
        """Return what a user's program gets: the marked answer, if arms were asked to mark it."""
        return final_answer(reply) if self.settings.format else reply

    def task(self, suite: str, task: str) -> Task:
        return self._by_id[suite][task]

    @cached_property
    def _by_id(self) -> dict[str, dict[str, Task]]:
        return {name: {t.id: t for t in suite.tasks} for name, suite in self.suites.items()}


@contextmanager
def open_job(settings: Settings) -> Iterator[Job]:
    with ExitStack() as stack:
        patterns = load_patterns(settings)
        specs = settings.suites or builtin_suites()
        extra = tool_sources(settings)
        grading = grading_of(settings, any(pattern.own for pattern in patterns.values()))
        if extra and not settings.suites:
            raise InputError("tools and data need questions to serve: name their file with -s")
        suites = []
        for spec in specs:
            suites.append(find_suite(spec, extra, grading))
            stack.callback(suites[-1].close)
            check_schemas(suites[-1])
        check_approvals(settings, suites)
        suites = [with_policy(suite, settings) for suite in suites]
        job = Job(settings, _by_name(suites, specs), patterns)
        if not any(set(settings.tags) <= set(t.tags) for suite in suites for t in suite.tasks):
            raise InputError(f"no task has all of these tags: {', '.join(settings.tags)}")
        yield job


def tool_sources(settings: Settings) -> ToolSources:
    return ToolSources(settings.tools, settings.data, settings.mcp, docs=settings.docs)


def grading_of(settings: Settings, own_tools: bool) -> Grading:
    return Grading(settings.grader, settings.no_answers, bool(settings.judge), own_tools)


def with_policy(suite: Suite, settings: Settings) -> Suite:
    """Add the file of instructions, if there is one, to the suite's own."""
    if not (path := settings.instructions):
        return suite
    check_size(path)
    if not (policy := decode(path).replace("\r\n", "\n").strip()):
        raise InputError(f"{path}: the file is empty")
    return replace(suite, instructions=f"{suite.instructions}\n{policy}".strip(), policy=policy)


def check_approvals(settings: Settings, suites: Sequence[Suite]) -> None:
    known = [name for suite in suites for name in suite.suite_tools.names]
    if unknown := [name for name in settings.needs_approval if name not in known]:
        tools = ", ".join(dict.fromkeys(known)) or "none"
        raise InputError(f"needs_approval: no tool is named {unknown[0]!r}. The tools: {tools}")


def check_schemas(suite: Suite) -> None:
    """Raise InputError for a tool that cannot be shown to a model, before a pattern is blamed."""
    for tool in suite.tools:
        try:
            describe_tools([ToolSpec.of(tool)])
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
            origin = suite.suite_tools.names[tool.name]
            raise InputError(f"{origin}: the tool {tool.name!r} has an invalid schema") from error


def load_patterns(settings: Settings) -> dict[str, Pattern]:
    specs = pattern_specs(settings)
    return _by_name([resolve(spec, settings) for spec in specs], specs)


def _by_name(items: list[Named], specs: Sequence[str]) -> dict[str, Named]:
    given: dict[str, str] = {}
    for item, spec in zip(items, specs, strict=True):
        if given.setdefault(item.name, spec) != spec:
            raise InputError(
                f"{given[item.name]} and {spec} would both be recorded as {item.name!r}: rename one"
            )
    return {item.name: item for item in items}


def sample(tasks: Iterable[Task], limit: int | None, seed: int) -> list[Task]:
    """Take one task of every template, then a second of each, and so on, cut at `limit`.

    Hashes decide the order, so it is the same on every Python and for any order of the file,
    and a larger limit extends a smaller one.
    """
    taken: Counter[tuple[str, str]] = Counter()
    places: dict[str, tuple[int, str]] = {}
    shuffled = sorted(tasks, key=lambda task: fingerprint([seed, task.id]))
    for task in shuffled:
        group = ("group", task.group) if task.group else ("task", task.id)
        places[task.id] = (taken[group], fingerprint([seed, *group]))
        taken[group] += 1
    return sorted(shuffled, key=lambda task: places[task.id])[:limit]


@dataclass
class Notes:
    """Sentences on a plan: what cannot run, what `auto` chose, and what runs despite a fault."""

    unsupported: list[str] = field(default_factory=list)
    choices: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def make_plan(
    job: Job, models: dict[str, ModelInfo], checkups: dict[str, ModelCapabilities]
) -> tuple[Plan, Notes]:
    arms: list[Arm] = []
    notes = Notes()
    for name, found in checkups.items():
        notes.warnings += [f"{name}: {f}" for f in general_faults(found, job.settings.options)]
    given = dict(job.settings.budget) | dict(job.settings.options)
    default = dict(Budget()) | dict(Options())
    notes.warnings += [
        f"{suite} asks for {name} {needed:,g}, and has only the {given[name]:,g} that you set"
        for suite in job.tasks
        for name, needed in job.suites[suite].defaults.items()
        if default[name] != given[name] < needed
    ]
    for model in job.settings.models:
        for name, pattern in job.patterns.items():
            if not pattern.remote:
                needed = {used: models[used] for used in job.models_for(model, name)}
                # A user's own agent asks for tools in its own way.
                wanted = [] if pattern.own else job.settings.protocols
                protocols = _protocols(needed, checkups, wanted, job.options_for(name), notes)
                arms += [Arm(name, model, protocol) for protocol in protocols]
    arms += [Arm(name, EXTERNAL, A2A) for name, pattern in job.patterns.items() if pattern.remote]

    excluded: dict[str, dict[str, set[str]]] = {}
    for name, pattern in job.patterns.items():
        for suite, chosen in job.tasks.items():
            kinds = {task.id: pattern.cannot_run(task, job.suites[suite]) for task in chosen}
            if refused := {task: kind for task, kind in kinds.items() if kind}:
                excluded.setdefault(name, {})[suite] = set(refused)
                notes.unsupported.append(
                    f"{name} does not run tasks of {suite} {min(refused.values())}"
                )
    tasks = {name: [task.id for task in chosen] for name, chosen in job.tasks.items()}
    choice = job.settings.model_dump(include={"repeats", "limit", "tags", "shard", "race"})
    distinct = Notes(*(list(dict.fromkeys(lines)) for lines in astuple(notes)))
    return Plan(arms=arms, tasks=tasks, excluded=excluded, **choice), distinct


def best_protocol(
    models: dict[str, ModelInfo], checkups: dict[str, ModelCapabilities]
) -> tuple[str, list[str]]:
    """Return the first protocol that works for all these models, and why earlier ones do not."""
    reasons = _no_native(models) or _faults(models, checkups, "native")
    if not reasons:
        return "native", []
    against_json = _faults(models, checkups, "json")
    return ("text" if against_json else "json"), reasons + against_json


def _protocols(
    models: dict[str, ModelInfo],
    checkups: dict[str, ModelCapabilities],
    protocols: Sequence[str],
    options: Options,
    notes: Notes,
) -> list[str]:
    """Return the protocols of an arm that uses these models, and note the reasons."""
    unthinking = [name for name, info in models.items() if "thinking" not in info.capabilities]
    if options.think and unthinking:
        notes.unsupported += [f"{name} does not support thinking" for name in unthinking]
        return []
    if not protocols:
        return ["native"]
    best, reasons = best_protocol(models, checkups)
    if "auto" in protocols and reasons:
        notes.choices.append(f"Protocol auto is {best}. {'; '.join(reasons)}")
    wanted = list(dict.fromkeys(best if p == "auto" else p for p in protocols))
    if "native" in wanted and _no_native(models):
        wanted.remove("native")
        notes.unsupported += _no_native(models)
    notes.warnings += [
        f"{fault}, so protocol {protocol} handicaps the patterns that call tools step by step"
        for protocol in wanted
        for fault in _faults(models, checkups, protocol)
    ]
    return wanted


def _no_native(models: dict[str, ModelInfo]) -> list[str]:
    lacking = (name for name, info in models.items() if "tools" not in info.capabilities)
    return [f"{name} does not support native tool calls" for name in lacking]


def _faults(
    models: Iterable[str], checkups: dict[str, ModelCapabilities], protocol: str
) -> list[str]:
    checked = (name for name in models if name in checkups)
    return [f"{n}: {fault}" for n in checked for fault in protocol_faults(checkups[n], protocol)]


def make_manifest(
    job: Job,
    server: ServerInfo,
    models: dict[str, ModelInfo],
    plans: list[Plan],
    unsupported: list[str],
) -> Manifest:
    suites = {name: job.suites[name].info() for plan in plans for name in plan.tasks}
    for name, info in suites.items():
        if gated := sorted({*job.settings.needs_approval, *job.suites[name].needs_approval}):
            info.parts["approvals"] = fingerprint(gated)
        info.tasks = {task: info.tasks[task] for plan in plans for task in plan.tasks.get(name, [])}
    return Manifest(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        revision=REVISION,
        seed=job.settings.seed,
        options=job.settings.options,
        budget=job.settings.budget,
        answer_format=job.settings.format,
        server=server,
        hardware=describe_hardware(),
        libraries={"python": platform.python_version()} | {n: version(n) for n in LIBRARIES},
        models=models,
        patterns={name: pattern.files for name, pattern in job.patterns.items()},
        roles={name: pattern.models for name, pattern in job.patterns.items() if pattern.models},
        upper_bounds=[name for name, pattern in job.patterns.items() if pattern.upper_bound],
        suites=suites,
        plans=plans,
        unsupported=unsupported,
        no_answers=job.settings.no_answers,
        from_file=job.settings.from_file,
    )
