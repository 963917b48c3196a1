"""Run patterns, tools and graders for real, on the model's replies from a stored run."""

from collections.abc import Collection
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console

from patternbench.base.source import OBJECT
from patternbench.base.threads import run_to_end
from patternbench.errors import IncompleteError, InputError
from patternbench.executors.local import LocalExecutor
from patternbench.job import Job, open_job
from patternbench.job.connect import any_thinks, thinking_token_limit
from patternbench.job.pattern_code import builtin_patterns
from patternbench.job.plan import make_manifest
from patternbench.records.episode import COLD, EXTERNAL, RERUN_ALONE, Arm, EpisodeKey, EpisodeRecord
from patternbench.records.events import Progress
from patternbench.records.manifest import FINISH_TIME_BOX, Manifest, Plan, changes
from patternbench.records.recording import draft_of, recording_hash
from patternbench.records.settings import SELECTION, Settings
from patternbench.records.store import MANIFEST, open_run, read_episodes, read_manifest
from patternbench.runner.judging import Judging, open_judge, replayed_judgements
from patternbench.runner.log import RunLog, shortfall
from patternbench.suite import builtin_suites

MOST_CHANGES = 10


def replay(source: Path, given: Settings, console: Console) -> tuple[Path, str | None]:
    """Return the replay's folder, and what kept it from completing."""
    if not (source / MANIFEST).exists() and draft_of(source).exists():
        raise InputError(f"{source}: `record` has not finished it. Repeat that command.")
    recording = read_manifest(source)
    if any(EXTERNAL in plan.models for plan in recording.plans):
        raise InputError(f"{source}: an agent that runs elsewhere leaves no replies to replay")
    if any(plan.race for plan in recording.plans):
        raise InputError(f"{source}: a raced run cannot be replayed, since it has gaps")
    if any(plan.time_boxed for plan in recording.plans):
        keys = {record.key for record in read_episodes(source)}
        if so_far := recording.time_box_progress(keys):
            raise InputError(
                f"{source}: an unfinished time box cannot be replayed: {so_far}. {FINISH_TIME_BOX}"
            )
    folder = given.out or Path("runs", f"{source.resolve().name}-replay")
    if folder.resolve() == source.resolve():
        raise InputError(f"{folder}: a replay needs a folder of its own. Give another --out.")
    with open_run(folder) as writer:
        if (folder / MANIFEST).exists() and not read_manifest(folder).replay_of:
            raise InputError(f"{folder}: holds a live run. Give the replay another --out.")
        # First of all, so that a replay which cannot start leaves no older one for a gate to pass.
        writer.clear()
        with open_job(_settings(given, recording, source, console)) as job:
            plans = _plans(job, given, recording, source)
            records = {record.key: record for record in read_episodes(source)}
            manifest = make_manifest(job, recording.server, recording.models, plans, [])
            manifest.replay_of = source.resolve().name
            # The model's time was spent on those machines, not on this one.
            manifest.hardware, manifest.remote_hosts = recording.hardware, recording.remote_hosts
            manifest.checkups, manifest.warnings = recording.checkups, recording.warnings
            manifest.judge, manifest.thoughts_shown = recording.judge, recording.thoughts_shown
            replayed = recording.recording if recording.replay_of else None
            manifest.recording = replayed or recording_hash(records.values())
            log = RunLog(writer, manifest, job, console)
            console.print(
                f"Replaying {source} into {folder}, with no model. This checks code; "
                "a changed prompt needs a live run.",
                markup=False,
            )
            with Progress(console, 0, len(manifest.planned())) as progress:
                log.observers.append(progress.finished)
                run_to_end(_run_planned(records, job, log))
            _judge(log, records, recording, given, console)
    problem = shortfall(folder, manifest.planned(), replayed=True)
    if problem and (changed := changes(recording, manifest)):
        problem += f"\nChanged since the recording: {'; '.join(changed[:MOST_CHANGES])}."
    return folder, problem


def _judge(
    log: RunLog,
    records: dict[EpisodeKey, EpisodeRecord],
    recording: Manifest,
    given: Settings,
    console: Console,
) -> None:
    """Give unchanged answers their recorded verdicts. Only other answers need a live judge."""
    same = recording.judge and given.judge in (None, recording.judge.model)
    known = replayed_judgements(records, log.folder) if same else {}
    judged = bool(recording.judge or given.judge)
    run_to_end(Judging(None, console, known).run(log.folder, log.regraded, judged))
    if given.judge and Judging(None, console).unknown(log.folder, judged):
        with open_judge(given, console) as judge:
            log.record_judge(judge.info if judge else None)
            run_to_end(Judging(judge, console).run(log.folder, log.regraded, judged))


async def _run_planned(records: dict[EpisodeKey, EpisodeRecord], job: Job, log: RunLog) -> None:
    # In the order of the recording, for tools that keep state under `reuse_worker`.
    places = {key: place for place, key in enumerate(records)}
    keys = sorted(log.manifest.planned(), key=lambda key: (places.get(key, len(places)), key))
    async with aclosing(LocalExecutor(job, recording=records)) as executor:
        for key in keys:
            log.finished(timed_as(await executor.run(key, log.emit), records.get(key)))


def timed_as(replayed: EpisodeRecord, recorded: EpisodeRecord | None) -> EpisodeRecord:
    """Flag a replayed episode's times as the recording does, since they are the recording's."""
    wanted = {COLD, RERUN_ALONE, *replayed.flags}
    kept = [flag for flag in recorded.flags if flag in wanted] if recorded else []
    return replayed.model_copy(update={"flags": list(dict.fromkeys(kept + replayed.flags))})


def _settings(given: Settings, recording: Manifest, source: Path, console: Console) -> Settings:
    """Return the project's settings. Without a file of them, what no flag gives is as recorded."""
    for key in recording.from_file:
        if key in SELECTION and given.is_default(key):
            raise IncompleteError(
                f"{source} was recorded with `{key}` set in the settings file, "
                "and it is now at its "
                "default. That needs a live run."
            )
    as_now = given.has_file or bool(recording.from_file)
    then = dict(recording.options) | {"seed": recording.seed}
    stated = given.options.model_dump(exclude_unset=not as_now)
    if as_now or "seed" in given.model_fields_set:
        stated["seed"] = given.seed
    if "num_predict" not in given.options.model_fields_set and _had_default_room(recording, given):
        stated.pop("num_predict", None)
    for name, now in stated.items():
        if (was := then[name]) != now:
            raise IncompleteError(
                f"{source} was recorded with {name} {was}, and it is now {now}. "
                "Other options need a live run."
            )
    budget = recording.budget.model_copy(update=given.budget.model_dump(exclude_unset=not as_now))
    recorded, default = then | dict(budget), dict(given.options) | dict(given.budget) | {"seed": 0}
    if taken := [
        f"{n} {v}"
        for n, v in recorded.items()
        if n not in stated and v != default[n] and dict(budget).get(n, v) == v
    ]:
        console.print(f"Taken from the recording: {', '.join(taken)}.", markup=False)
    if other := [
        f"{n} {now:g} in place of {recorded[n]:g}" for n, now in budget if now != recorded[n]
    ]:
        console.print(f"The budget is not the recorded one: {', '.join(other)}.", markup=False)
    suites = given.suites or [_find(n, builtin_suites(), "", "-s") for n in recording.suites]
    patterns = given.patterns
    if patterns == Settings().patterns and not given.think_levels:
        known = [*builtin_patterns(), *given.variants]
        patterns = [_find(name, known, ".py", "-p") for name in recording.patterns]
    if given.answer_format is not None and given.format != recording.answer_format:
        raise IncompleteError(
            f"{source} was recorded with another answer_format. That needs a live run."
        )
    given = given.model_copy(
        update={
            "answer_format": recording.answer_format,
            "judge": given.judge or (recording.judge and recording.judge.model),
            "no_answers": given.no_answers or recording.no_answers,
        }
    )
    fixed = {"options": recording.options, "seed": recording.seed, "budget": budget}
    return given.model_copy(update=fixed | {"suites": suites, "patterns": patterns})


def _had_default_room(recording: Manifest, given: Settings) -> bool:
    """Say whether `num_predict` is what a run gives a thinking model when nobody sets it."""
    options = recording.options
    thinks = any(variant.options.get("think") for variant in given.variants.values())
    if not (thinks or given.think_levels or any_thinks(options, recording.checkups.values())):
        return False
    sizes = [options.num_ctx, *(model.context_size for model in recording.models.values())]
    rooms = {thinking_token_limit(size) for size in sizes if size}
    return "options.num_predict" not in recording.from_file and options.num_predict in rooms


def _find(name: str, built_in: list[str], suffix: str, flag: str) -> str:
    if name.removesuffix(":dev") in built_in:
        return name
    if flag == "-p" and OBJECT.fullmatch(name):
        return name
    if not Path(name.removesuffix(":dev") + suffix).exists():
        raise InputError(f"a run stores no paths: say where {name!r} is with {flag}")
    return name + suffix


def _plans(job: Job, given: Settings, recording: Manifest, source: Path) -> list[Plan]:
    arms = [arm for plan in recording.plans for arm in plan.arms]
    asked: dict[str, tuple[Collection[str], Collection[str]]] = {
        "suite": (job.suites, recording.suites),
        "pattern": (job.patterns, recording.patterns),
        "model": (given.models, recording.models),
        "protocol": (given.protocols, ["auto", *(arm.protocol for arm in arms)]),
    }
    for kind, (names, recorded) in asked.items():
        if unknown := [name for name in names if name not in recorded]:
            raise IncompleteError(
                f"{source} has no recording of the {kind} {unknown[0]!r}. Record that too, or name "
                f"only what it has, with --{kind} or in your settings: "
                f"{', '.join(dict.fromkeys(recorded))}."
            )

    for name, pattern in job.patterns.items():
        if pattern.models != recording.roles.get(name, {}):
            raise IncompleteError(f"{source} has no recording of {name} with these roles' models")

    def wanted(arm: Arm) -> bool:
        has_protocol = "auto" in given.protocols or arm.protocol in given.protocols
        return (
            has_protocol
            and arm.pattern in job.patterns
            and arm.model in (given.models or [arm.model])
        )

    plans = []
    for plan in recording.plans:
        choice: dict[str, Any] = {
            "limit": given.limit or plan.limit,
            "tags": given.tags or plan.tags,
            "shard": given.shard or plan.shard,
        }
        chosen = replace(job, settings=job.settings.model_copy(update=choice)).tasks
        choice["tasks"] = {
            s: [t.id for t in tasks] for s, tasks in chosen.items() if s in plan.tasks
        }
        repeats = given.repeats if given.repeats > 1 else plan.repeats
        plans.append(
            Plan(
                arms=list(filter(wanted, plan.arms)),
                repeats=repeats,
                excluded=plan.excluded,
                **choice,
            )
        )
    if not (plans := [plan for plan in plans if plan.arms and plan.tasks]):
        raise IncompleteError(f"{source} has no recording of these arms on these tasks")
    return plans
