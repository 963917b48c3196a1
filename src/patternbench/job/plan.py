"""Decide which arms a job runs on which tasks, and pin its conditions in a manifest."""

import platform
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version

from patternbench.base.redaction import mask_keys
from patternbench.base.source import fingerprint
from patternbench.job import Job
from patternbench.job.setups import describe_setups
from patternbench.records.episode import A2A, EXTERNAL, REVISION, Arm
from patternbench.records.manifest import (
    Budget,
    Manifest,
    ModelCapabilities,
    ModelInfo,
    Options,
    Plan,
    ServerInfo,
    SuiteInfo,
)
from patternbench.records.setups import hidden_values
from patternbench.servers.checkup import general_faults, protocol_faults
from patternbench.servers.hardware import describe_hardware

LIBRARIES = ("patternbench", "langgraph", "langchain-core", "langchain-ollama", "duckdb")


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
                named: Sequence[str] = job.settings.protocols
                wanted = [] if pattern.own else [pattern.protocol] if pattern.protocol else named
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
    choice["time_boxed"] = bool(job.settings.time) and not job.settings.race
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


def sound_protocols(
    models: dict[str, ModelInfo], checkups: dict[str, ModelCapabilities]
) -> list[str]:
    """Return the protocols in which no check-up of these models found a fault."""
    possible = ["json", "text"] if _no_native(models) else ["native", "json", "text"]
    return [protocol for protocol in possible if not _faults(models, checkups, protocol)]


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


def suite_info(job: Job, name: str) -> SuiteInfo:
    info = job.suites[name].info()
    if gated := sorted({*job.settings.needs_approval, *job.suites[name].needs_approval}):
        info.parts["approvals"] = fingerprint(gated)
    return info


def make_manifest(
    job: Job,
    server: ServerInfo,
    models: dict[str, ModelInfo],
    plans: list[Plan],
    unsupported: list[str],
) -> Manifest:
    suites = {name: suite_info(job, name) for plan in plans for name in plan.tasks}
    # A variant's settings are pinned as text, and may hold a key.
    patterns = {
        name: {part: mask_keys(pinned) for part, pinned in pattern.files.items()}
        for name, pattern in job.patterns.items()
    }
    values = hidden_values(job.settings.configurable, by_variable=False)
    for name, info in suites.items():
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
        patterns=patterns,
        roles={name: pattern.models for name, pattern in job.patterns.items() if pattern.models},
        upper_bounds=[name for name, pattern in job.patterns.items() if pattern.upper_bound],
        suites=suites,
        plans=plans,
        unsupported=unsupported,
        no_answers=job.settings.no_answers,
        reuse_worker=job.settings.reuse_worker,
        mcp=fingerprint(list(map(mask_keys, job.settings.mcp))) if job.settings.mcp else None,
        configurable=fingerprint(values) if values else None,
        from_file=job.settings.from_file,
        setups=describe_setups(job),
    )
