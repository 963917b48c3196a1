"""A whole run: open the folder, and play what is missing."""

from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from rich.console import Console

from patternbench.errors import IncompleteError, InputError
from patternbench.records.manifest import Manifest, Plan
from patternbench.records.store import open_run, read_episodes
from patternbench.runner.fleet import Fleet, Play
from patternbench.runner.job import Job, open_job
from patternbench.runner.ledger import Ledger
from patternbench.runner.manifest import default_folder
from patternbench.runner.progress import Progress
from patternbench.runner.race import Race, rounds
from patternbench.runner.replay import replay
from patternbench.runner.result import Result, shortfall
from patternbench.runner.stage import open_stage
from patternbench.runner.tool_warnings import broken_tools
from patternbench.settings import Limits, Settings
from patternbench.threads import run_to_end

Crew = Callable[[Ledger], AbstractAsyncContextManager[Play]]


def execute(settings: Settings, console: Console) -> Result:
    if settings.replay:
        return replay(settings.replay, settings, console)
    if settings.repeats > 1 and not settings.options.temperature:
        console.print("Warning: at temperature 0, repeats mostly give the same answers.")
    with open_job(settings) as job, _open_crew(job, console) as (manifest, crew):
        folder = settings.out or default_folder(manifest)
        return Result(folder, _fill(folder, manifest, crew, settings.limits, console))


@contextmanager
def _open_crew(job: Job, console: Console) -> Iterator[tuple[Manifest, Crew]]:
    if not job.settings.ray:
        with open_stage(job, console) as stage:
            yield stage.manifest, partial(Fleet, stage)
        return
    if not find_spec("ray"):
        raise InputError('--ray needs the ray extra. In a clone, run: pip install ".[ray]"')
    from patternbench.runner.cluster import open_cluster

    with open_cluster(job.settings.ray, job, console) as cluster:
        yield cluster.manifest, lambda ledger: nullcontext(partial(cluster.play, ledger))


def _fill(
    folder: Path, manifest: Manifest, crew: Crew, limits: Limits, console: Console
) -> str | None:
    """Play the episodes that the folder lacks. Returns what kept the run from completing."""
    [plan] = manifest.plans

    async def work() -> None:
        async with crew(ledger) as play:
            if plan.race:
                await _race(Race(plan, limits, manifest.upper_bounds), play, ledger, progress)
            else:
                ledger.drop(plan, [])
                await _play_round(plan, play)

    with open_run(folder) as writer:
        ledger = Ledger(writer, manifest, console)
        total, done = sum(1 for _ in plan.episodes()), ledger.done(plan.episodes())
        size = f"{'at most ' * plan.race}{total} episodes"
        ledger.say(f"Run {folder}: {size}, {done} of them done before.")
        try:
            with Progress(console, done, total) as progress:
                ledger.listeners.append(progress.advance)
                run_to_end(work())
        except IncompleteError as error:
            return f"{str(error).rstrip('.')}. The same command continues the run."
    for warning in broken_tools(read_episodes(folder)):
        ledger.say(warning)
    return shortfall(folder, set(ledger.manifest.expected(plan)))


async def _play_round(plan: Plan, play: Play, turn: int = 0) -> None:
    # Each round begins with the model that the last one left loaded.
    for model in plan.models[:: -1 if turn % 2 else 1]:
        await play(plan, model, turn)


async def _race(race: Race, play: Play, ledger: Ledger, progress: Progress) -> None:
    """A race that is continued is judged again from its start, on what it has stored."""
    for record in read_episodes(ledger.folder):
        race.note(record)
    ledger.listeners.append(race.note)
    stages = list(rounds(race.plan))
    for turn, tasks in enumerate(stages):
        await _play_round(race.plan.part(race.running, tasks), play, turn)
        later = stages[turn + 1 :]
        for drop in race.judge(tasks) if later else []:
            ledger.say(f"Dropped {drop}.")
            spared = [key for rest in later for key in race.plan.part([drop.arm], rest).episodes()]
            progress.skip(len(spared) - ledger.done(spared))
        ledger.drop(race.plan, race.drops)
