"""A whole run: open the folder, and play what is missing."""

from contextlib import aclosing
from pathlib import Path

from rich.console import Console

from patternbench.episode.threads import run_to_end
from patternbench.errors import IncompleteError
from patternbench.records.manifest import Plan
from patternbench.records.store import open_run, read_episodes
from patternbench.runner.fleet import Fleet
from patternbench.runner.job import open_job
from patternbench.runner.ledger import Ledger
from patternbench.runner.manifest import default_folder
from patternbench.runner.plan import schedule
from patternbench.runner.progress import Progress
from patternbench.runner.race import Race, rounds
from patternbench.runner.replay import replay
from patternbench.runner.result import Result, shortfall
from patternbench.runner.stage import Stage, open_stage
from patternbench.runner.tool_warnings import broken_tools
from patternbench.settings import Settings


def execute(settings: Settings, console: Console) -> Result:
    if settings.replay:
        return replay(settings.replay, settings, console)
    with open_job(settings) as job, open_stage(job, console) as stage:
        if settings.repeats > 1 and not settings.options.temperature:
            console.print("Warning: at temperature 0, repeats mostly give the same answers.")
        folder = settings.out or default_folder(stage.manifest)
        return Result(folder, _fill(folder, stage, console))


def _fill(folder: Path, stage: Stage, console: Console) -> str | None:
    """Play the episodes that the folder lacks. Returns what kept the run from completing."""
    [plan] = stage.manifest.plans
    with open_run(folder) as writer:
        ledger = Ledger(writer, stage.manifest, console)
        total, done = sum(1 for _ in plan.episodes()), ledger.done(plan.episodes())
        size = f"{'at most ' * plan.race}{total} episodes"
        ledger.say(f"Run {folder}: {size}, {done} of them done before.")
        try:
            with Progress(console, done, total) as progress:
                ledger.listeners.append(progress.advance)
                run_to_end(_play(folder, stage, ledger, progress))
        except IncompleteError as error:
            return f"{str(error).rstrip('.')}. The same command continues the run."
    for warning in broken_tools(read_episodes(folder)):
        ledger.say(warning)
    return shortfall(folder, set(ledger.manifest.expected(plan)))


async def _play(folder: Path, stage: Stage, ledger: Ledger, progress: Progress) -> None:
    [plan] = stage.manifest.plans
    async with aclosing(Fleet(stage, ledger)) as fleet:

        async def play(part: Plan, turn: int = 0) -> None:
            # Each round begins with the model that the last one left loaded.
            for model in part.models[:: -1 if turn % 2 else 1]:
                blocks = schedule(part, model, len(stage.hosts), turn)
                await fleet.play(model, ledger.lacking(blocks))

        if not plan.race:
            ledger.drop(plan, [])
            return await play(plan)

        # A race that is continued is judged again from its start, on what it has stored.
        race = Race(plan, stage.job.settings.limits)
        for record in read_episodes(folder):
            race.note(record)
        ledger.listeners.append(race.note)
        stages = list(rounds(plan))
        for turn, tasks in enumerate(stages):
            await play(plan.model_copy(update={"arms": race.running, "tasks": tasks}), turn)
            for drop in race.judge(tasks) if turn + 1 < len(stages) else []:
                ledger.say(f"Dropped {drop}.")
                later = [
                    key
                    for rest in stages[turn + 1 :]
                    for key in Plan(arms=[drop.arm], tasks=rest, repeats=plan.repeats).episodes()
                ]
                progress.skip(len(later) - ledger.done(later))
            ledger.drop(plan, race.drops)
