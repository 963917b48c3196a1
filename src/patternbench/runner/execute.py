"""A whole run: open the folder, and play what is missing."""

from pathlib import Path

from rich.console import Console

from patternbench.episode.threads import run_to_end
from patternbench.errors import IncompleteError
from patternbench.records.episode import EpisodeKey, Outcome
from patternbench.records.manifest import Plan
from patternbench.records.store import MANIFEST, open_run, read_episodes, read_manifest
from patternbench.runner.batch import Batch
from patternbench.runner.job import open_job
from patternbench.runner.manifest import continued, default_folder
from patternbench.runner.plan import schedule
from patternbench.runner.progress import show_progress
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
    manifest = stage.manifest
    [plan] = manifest.plans
    with open_run(folder) as writer:
        outcomes = _outcomes(folder)
        if outcomes:
            manifest = continued(read_manifest(folder), manifest, folder)
        elif (folder / MANIFEST).exists():
            read_manifest(folder)  # An empty run starts afresh, but a stranger's file is refused.
        writer.write_manifest(manifest)
        work = _missing(plan, outcomes)
        total = sum(1 for _ in plan.episodes())
        done = total - sum(map(len, work.values()))
        console.print(f"Run {folder}: {total} episodes, {done} of them done before.", markup=False)
        try:
            with show_progress(console, done, total) as advance:
                run_to_end(Batch(stage, manifest, writer, console, advance).run(work))
        except IncompleteError as error:
            return f"{str(error).rstrip('.')}. The same command continues the run."
    for warning in broken_tools(read_episodes(folder)):
        console.print(warning, markup=False)
    return shortfall(folder, set(plan.episodes()))


def _outcomes(folder: Path) -> dict[EpisodeKey, Outcome]:
    return {record.key: record.outcome for record in read_episodes(folder)}


def _missing(plan: Plan, outcomes: dict[EpisodeKey, Outcome]) -> dict[str, list[EpisodeKey]]:
    work: dict[str, list[EpisodeKey]] = {}
    for model in dict.fromkeys(arm.model for arm in plan.arms):
        for key in schedule(plan, model):
            if outcomes.get(key, "server_error") == "server_error":
                work.setdefault(model, []).append(key)
    # Retries go last, so that episodes which always fail cannot hold up the rest.
    return {model: sorted(keys, key=outcomes.__contains__) for model, keys in work.items()}
