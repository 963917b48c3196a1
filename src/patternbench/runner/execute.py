"""A whole run: load the job, connect to its servers, and run the episodes that its folder lacks."""

import re
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, aclosing
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from patternbench.analysis.costs import TokenBounds
from patternbench.base.redaction import mask_keys, remember_keys
from patternbench.base.source import fingerprint
from patternbench.base.threads import run_to_end
from patternbench.base.workers import prepare_workers
from patternbench.errors import ConditionsChanged, IncompleteError, InputError
from patternbench.executors import Executor
from patternbench.executors.local import LocalExecutor
from patternbench.job import Job, open_job
from patternbench.job.connect import connect
from patternbench.records.episode import JUDGE, EpisodeRecord
from patternbench.records.events import Progress
from patternbench.records.manifest import Manifest, conditions
from patternbench.records.settings import Settings
from patternbench.records.store import (
    MANIFEST,
    latest_episodes,
    open_run,
    read_episodes,
    read_manifest,
)
from patternbench.runner.judging import Judge, Judging, awaits_judge, open_judge
from patternbench.runner.log import RunLog, lost_to_a_tool_twice, shortfall
from patternbench.runner.race import Race, mixed, rounds
from patternbench.runner.replay import replay
from patternbench.runner.scheduler import Scheduler
from patternbench.runner.time_box import TimeBox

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
    renew_report: Callable[[Path], None] | None = None,
) -> Result:
    """`begin` may put episodes into the run's folder, before those that it lacks are run.

    `choose` makes what decides which of them are run at all. A time box calls `renew_report`.
    """
    prepare_workers()
    remember_given_keys(settings)
    if settings.replay:
        return Result(*replay(settings.replay, settings, console))
    if settings.repeats > 1 and not settings.options.temperature:
        console.print("Warning: at temperature 0, repeats mostly give the same answers.")
    with ExitStack() as stack:
        job = stack.enter_context(open_job(settings))
        check_judge(job)
        # Before any episode, so that a mistake in its name costs nothing.
        judge = stack.enter_context(open_judge(settings, console))
        job, manifest, executors = _open_executors(job, console, stack)
        manifest.judge = judge.info if judge else None
        if warning := manifest.judge_warning:
            console.print(f"Warning: {warning}.", markup=False)
        chooser: Chooser | TimeBox | None = choose(job, manifest) if choose else None
        manifest.plans[0].chosen = bool(chooser)
        if manifest.plans[0].time_boxed:
            chooser = TimeBox(job, manifest, console, renew_report)
        folder = settings.out or default_folder(manifest, job)
        manifest.files = job.hashes_now(pinned_modules(folder))
        if begin:
            begin(job, manifest)
        problem = run_missing(folder, manifest, job, executors, judge, chooser, console)
        if isinstance(chooser, TimeBox) and chooser.ran and not chooser.settled and not problem:
            console.print("Time is up. The same command adds more tasks.")
        return Result(folder, problem)


def remember_given_keys(settings: Settings) -> None:
    variants = [f"{one.pattern} {one.settings}" for one in settings.variants.values()]
    for given in (*settings.hosts, *settings.mcp, *settings.patterns, *variants):
        remember_keys(given)


def check_judge(job: Job) -> None:
    """Raise InputError if a task needs a judge, and the job has none."""
    graders = {task.grader: (name, task.id) for name, tasks in job.tasks.items() for task in tasks}
    if JUDGE in graders and not job.settings.judge:
        suite, task = graders[JUDGE]
        raise InputError(f"task {task!r} of {suite} needs a judge: name a model with --judge")


def default_folder(manifest: Manifest, job: Job) -> Path:
    """Return the folder of this command's last run if that can be continued, or else a new one."""
    suites = list(manifest.suites)
    title = re.sub(r"\W+", "-", "-".join(suites))[:40] if len(suites) <= 2 else "bench"
    # With or without a time box, it is the same run. Once the GPU is used, it is another.
    on_cpu = [name for name, model in manifest.models.items() if model.gpu_share == 0]
    plan = manifest.plans[0].model_dump(exclude={"time_boxed"})
    name = f"{title}-{fingerprint([conditions(manifest), plan, *on_cpu])[:8]}"
    endings = (path.name.removeprefix(name) or "-1" for path in Path("runs").glob(f"{name}*"))
    number = max((int(end[1:]) for end in endings if re.fullmatch(r"-\d+", end)), default=1)
    last = Path("runs", f"{name}-{number}" if number > 1 else name)
    finished = (last / MANIFEST).is_file() and read_manifest(last).finished
    pinned = pinned_modules(last)
    if finished or job.hashes_now(pinned) != pinned:
        return Path("runs", f"{name}-{number + 1}")
    return last


def pinned_modules(folder: Path) -> dict[str, dict[str, str]]:
    has_episodes = (folder / MANIFEST).is_file() and any(read_episodes(folder))
    return read_manifest(folder).files if has_episodes else {}


def _open_executors(
    job: Job, console: Console, stack: ExitStack
) -> tuple[Job, Manifest, list[Executor]]:
    """Return the job as its servers have settled it, its manifest, and each host's executor."""
    if not job.settings.ray:
        job, servers, manifest = stack.enter_context(connect(job, console))
        return job, manifest, [LocalExecutor(job, server) for server in servers]
    if not find_spec("ray"):
        raise InputError('--ray needs the ray extra. In a clone, run: pip install ".[ray]"')
    from patternbench.executors.ray import join_cluster

    return stack.enter_context(join_cluster(job.settings.ray, job, console))


def run_missing(
    folder: Path,
    manifest: Manifest,
    job: Job,
    executors: list[Executor],
    judge: Judge | None,
    chooser: "Chooser | TimeBox | None",
    console: Console,
) -> str | None:
    """Run the episodes that the folder lacks. Return what kept the run from completing."""
    [plan] = manifest.plans

    async def judge_answers(scheduler: Scheduler, then: "Chooser | TimeBox | Race | None") -> None:
        def store(record: EpisodeRecord) -> None:
            log.regraded(record)
            if then:
                then.finished(record)

        if judge:
            judging = Judging(judge, console)
            with progress.hidden():
                await judging.run(log.folder, store, has_judge=True, unload=scheduler.unload)

    async def work() -> None:
        async with aclosing(Scheduler(job, executors, log)) as scheduler:
            if chooser:
                await chooser.run(scheduler, log, partial(judge_answers, scheduler, chooser))
            elif plan.race:
                groups = {task: job.task(*task).group for task in mixed(plan.tasks)}
                bounds = TokenBounds(manifest)
                race = Race(plan, job.settings.limits, manifest.upper_bounds, groups, bounds)
                after_round = partial(judge_answers, scheduler, race)
                await _run_race(race, scheduler, log, progress, after_round)
            else:
                log.record_drops(plan, [])
                await scheduler.run(plan)
                await judge_answers(scheduler, None)

    with open_run(folder) as writer:
        log = RunLog(writer, manifest, job, console)
        total, done = sum(1 for _ in plan.episodes()), log.done(plan.episodes())
        size = f"at most {total}" if plan.race or plan.time_boxed else total
        console.print(f"Run {folder}: {size} episodes, {done} of them done before.", markup=False)
        try:
            with Progress(console, done, 0 if plan.chosen else total) as progress:
                log.observers += [] if plan.chosen else [progress.finished]
                if isinstance(chooser, TimeBox):
                    progress.time_left = lambda: chooser.left
                run_to_end(work())
        except ConditionsChanged as error:
            return (
                f"{error}. The episodes before that are kept. Undo the change to continue this "
                "run, or start a new one."
            )
        except (IncompleteError, OSError) as error:
            return f"{mask_keys(str(error)).rstrip('.')}. The same command continues the run."
        if not _owes_work(folder, bool(judge)) and (not chooser or chooser.settled):
            log.record_finished()
    # An episode that still has to run alone is no fault of a command that ran out of time.
    return shortfall(
        folder, chooser.ran - log.queued if chooser else set(log.manifest.expected(plan))
    )


def _owes_work(folder: Path, has_judge: bool) -> bool:
    """Say whether the same command would run an episode again, or ask the judge again."""
    crashing = lost_to_a_tool_twice(folder)
    records = (record for record in latest_episodes(folder) if record.key not in crashing)
    return any(r.outcome == "server_error" or awaits_judge(r, has_judge) for r in records)


async def _run_race(
    race: Race,
    scheduler: Scheduler,
    log: RunLog,
    progress: Progress,
    after_round: Callable[[], Awaitable[None]],
) -> None:
    """Run round by round. A continued race is judged again from its start, on what it stored."""
    for record in read_episodes(log.folder):
        race.finished(record)
    log.observers.append(race.finished)
    all_rounds = list(rounds(race.plan))
    for number, tasks in enumerate(all_rounds):
        await scheduler.run(race.plan.part(race.running, tasks), number)
        await after_round()
        later = all_rounds[number + 1 :]
        for drop in race.judge(tasks) if later else []:
            log.say(f"Dropped {drop}.")
            skipped = [key for rest in later for key in race.plan.part([drop.arm], rest).episodes()]
            progress.skip(len(skipped) - log.done(skipped))
        log.record_drops(race.plan, race.drops)
