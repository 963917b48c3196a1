"""A whole run: load the job, connect to its servers, and run the episodes that its folder lacks."""

import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, aclosing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from patternbench.base.source import fingerprint
from patternbench.base.threads import run_to_end
from patternbench.errors import ConditionsChanged, IncompleteError, InputError
from patternbench.job.connect import connect
from patternbench.job.plan import Job, open_job
from patternbench.records.episode import JUDGE, UNGRADED, EpisodeRecord
from patternbench.records.events import Observer, Progress
from patternbench.records.manifest import Manifest, Plan, conditions
from patternbench.records.settings import Settings
from patternbench.records.store import MANIFEST, open_run, read_episodes, read_manifest
from patternbench.runner.judging import Judge, Judging, open_judge
from patternbench.runner.log import RunLog, shortfall
from patternbench.runner.race import Race, mixed, rounds
from patternbench.runner.replay import replay
from patternbench.runner.scheduler import AnyScheduler, Scheduler
from patternbench.usercode import restore_directory

if TYPE_CHECKING:
    from patternbench.runner.choose import Chooser


@dataclass(frozen=True)
class Result:
    folder: Path
    # Why the run is incomplete, if it is.
    problem: str | None


def execute(
    settings: Settings,
    console: Console,
    begin: Callable[[Job, Manifest], None] | None = None,
    choose: Callable[[Job, Manifest], "Chooser"] | None = None,
) -> Result:
    """`begin` may put episodes into the run's folder, before those that it lacks are run.

    `choose` makes what decides which of them are run at all.
    """
    if settings.replay:
        return Result(*replay(settings.replay, settings, console))
    if settings.repeats > 1 and not settings.options.temperature:
        console.print("Warning: at temperature 0, repeats mostly give the same answers.")
    with (
        open_job(settings) as job,
        _open_judge(job, console) as judge,
        _open_scheduler(job, console) as (manifest, make_scheduler),
    ):
        if judge:
            manifest.judge = judge.info
            if warning := judge.warning(manifest):
                console.print(f"Warning: {warning}.", markup=False)
                manifest.warnings.append(warning)
        chooser = choose(job, manifest) if choose else None
        manifest.plans[0].chosen = bool(chooser)
        folder = settings.out or _unedited_folder(default_folder(manifest), job)
        for owner, names in _pinned_files(folder, job).items():
            manifest.files[owner] = job.project_files[owner].current(names)
            job.project_files[owner].pin(names)
        if begin:
            begin(job, manifest)
        return Result(
            folder, _run_missing(folder, manifest, make_scheduler, job, judge, chooser, console)
        )


def check_judge(job: Job) -> bool:
    """Say whether a judge could grade any task. Raises InputError if one needs it, and has none."""
    graders = {task.grader: (name, task.id) for name, tasks in job.tasks.items() for task in tasks}
    if JUDGE in graders and not job.settings.judge:
        suite, task = graders[JUDGE]
        raise InputError(f"task {task!r} of {suite} needs a judge: name a model with --judge")
    return bool(graders.keys() & {JUDGE, UNGRADED})


def _open_judge(job: Job, console: Console) -> AbstractContextManager[Judge | None]:
    """Fetch the judge before any episode, so that a mistake in its name costs nothing."""
    if not check_judge(job) and job.settings.judge:
        console.print("Warning: no task has a rubric or the grader `judge`, so no judge is used.")
        return nullcontext()
    return open_judge(job.settings, console)


def _pinned_files(folder: Path, job: Job) -> dict[str, dict[str, str]]:
    """Return the files that this job's patterns and tools read in a folder's episodes."""
    has_episodes = (folder / MANIFEST).is_file() and any(read_episodes(folder))
    stored = read_manifest(folder).files if has_episodes else {}
    return {owner: files for owner, files in stored.items() if owner in job.project_files}


def _unedited_folder(first: Path, job: Job) -> Path:
    """Pass over the runs that read a file which has been edited since."""
    folder = first
    while True:
        pinned = _pinned_files(folder, job)
        now = {owner: job.project_files[owner].current(pinned[owner]) for owner in pinned}
        if now == pinned:
            return folder
        folder = first.with_name(f"{first.name[:-8]}{fingerprint([folder.name, now])[:8]}")


def default_folder(manifest: Manifest) -> Path:
    """Return a folder that is the same for a command until something that it depends on changes."""
    suites = list(manifest.suites)
    title = re.sub(r"\W+", "-", "-".join(suites))[:40] if len(suites) <= 2 else "bench"
    identity = [conditions(manifest), manifest.plans[0].model_dump()]
    return Path("runs", f"{title}-{fingerprint(identity)[:8]}")


@contextmanager
def _open_scheduler(
    job: Job, console: Console
) -> Iterator[tuple[Manifest, Callable[[RunLog], AnyScheduler]]]:
    if not job.settings.ray:
        with connect(job, console) as connection:
            yield connection.manifest, partial(Scheduler, connection)
        return
    if not find_spec("ray"):
        raise InputError('--ray needs the ray extra. In a clone, run: pip install ".[ray]"')
    from patternbench.executors.ray import RayScheduler, join_cluster

    with join_cluster(job.settings.ray, job, console) as cluster:
        yield cluster.manifest, partial(RayScheduler, cluster)


def _run_missing(
    folder: Path,
    manifest: Manifest,
    make_scheduler: Callable[[RunLog], AnyScheduler],
    job: Job,
    judge: Judge | None,
    chooser: "Chooser | None",
    console: Console,
) -> str | None:
    """Run the episodes that the folder lacks. Return what kept the run from completing."""
    [plan] = manifest.plans

    async def judge_answers(scheduler: AnyScheduler, then: Observer) -> None:
        def store(record: EpisodeRecord) -> None:
            log.regraded(record)
            then.finished(record)

        if judge:
            judging = Judging(judge, console)
            if judging.unknown(log.folder, with_ungraded=True):
                await scheduler.unload()
            with progress.hidden():
                await judging.run(log.folder, store, with_ungraded=True)

    async def work() -> None:
        async with aclosing(make_scheduler(log)) as scheduler:
            if chooser:
                await chooser.run(scheduler, log, partial(judge_answers, scheduler, chooser))
            elif plan.race:
                groups = {task: job.task(*task).group for task in mixed(plan.tasks)}
                race = Race(plan, job.settings.limits, manifest.upper_bounds, groups)
                after_round = partial(judge_answers, scheduler, race)
                await _run_race(race, scheduler, log, progress, after_round, console)
            else:
                log.record_drops(plan, [])
                await _run_round(plan, scheduler)
                await judge_answers(scheduler, Observer())

    with open_run(folder) as writer:
        log = RunLog(writer, manifest, console)
        total, done = sum(1 for _ in plan.episodes()), log.done(plan.episodes())
        size = f"at most {total}" if plan.race else total
        console.print(f"Run {folder}: {size} episodes, {done} of them done before.", markup=False)
        try:
            with Progress(console, done, 0 if chooser else total) as progress:
                log.observers += [] if chooser else [progress]
                run_to_end(work())
        except ConditionsChanged as error:
            return (
                f"{error}. The episodes before that are kept. Undo the change to continue this "
                "run, or start a new one."
            )
        except (IncompleteError, OSError) as error:
            return f"{str(error).rstrip('.')}. The same command continues the run."
        finally:
            restore_directory()
            with suppress(IncompleteError):  # An episode that was cut short may have written one.
                for owner, files in job.project_files.items():
                    log.read_files(owner, files.hashes())
    return shortfall(folder, chooser.ran if chooser else set(log.manifest.expected(plan)))


async def _run_round(plan: Plan, scheduler: AnyScheduler, number: int = 0) -> None:
    # Each round begins with the model that the last one left loaded.
    for model in plan.models[:: -1 if number % 2 else 1]:
        await scheduler.run(plan, model, number)


async def _run_race(
    race: Race,
    scheduler: AnyScheduler,
    log: RunLog,
    progress: Progress,
    after_round: Callable[[], Awaitable[None]],
    console: Console,
) -> None:
    """Run round by round. A continued race is judged again from its start, on what it stored."""
    for record in read_episodes(log.folder):
        race.finished(record)
    log.observers.append(race)
    all_rounds = list(rounds(race.plan))
    for number, tasks in enumerate(all_rounds):
        await _run_round(race.plan.part(race.running, tasks), scheduler, number)
        await after_round()
        later = all_rounds[number + 1 :]
        for drop in race.judge(tasks) if later else []:
            console.print(f"Dropped {drop}.", markup=False)
            skipped = [key for rest in later for key in race.plan.part([drop.arm], rest).episodes()]
            progress.skip(len(skipped) - log.done(skipped))
        log.record_drops(race.plan, race.drops)
