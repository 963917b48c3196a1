"""A whole run: choose the server and models, open the folder, and play what is missing."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rich.console import Console

from patternbench.errors import IncompleteError, InputError
from patternbench.ollama.api import Server
from patternbench.ollama.models import STARTER, default_models, ensure_model
from patternbench.ollama.server import connect
from patternbench.records.episode import EpisodeKey, Outcome
from patternbench.records.manifest import Manifest, Plan
from patternbench.records.store import MANIFEST, open_run, read_episodes, read_manifest
from patternbench.runner.batch import Batch
from patternbench.runner.job import Job, open_job
from patternbench.runner.manifest import continued, default_folder, make_manifest
from patternbench.runner.plan import make_plan, schedule
from patternbench.runner.progress import show_progress
from patternbench.runner.tool_warnings import broken_tools
from patternbench.settings import Settings

# With five arms, this sample takes the starter model about a quarter of an hour on 2 cores.
STARTER_SUITES = ("directory", "tables")
STARTER_TASKS = 3


@dataclass(frozen=True)
class Result:
    folder: Path
    # Why the run is incomplete, if it is.
    problem: str | None


def execute(settings: Settings, console: Console) -> Result:
    host = next(iter(settings.hosts), None)
    with open_job(settings) as job, connect(host, console) as server:
        job = job if settings.models else _with_default_models(job, server, console)
        wire_names = {model: ensure_model(server, model, console) for model in job.settings.models}
        infos = {model: server.describe(name) for model, name in wire_names.items()}
        plan, unsupported = make_plan(job, infos)
        if not plan.arms:
            raise InputError(f"nothing can run: {'; '.join(unsupported)}")
        for reason in unsupported:
            console.print(f"Left out: {reason}.", markup=False)
        if settings.repeats > 1 and not settings.options.temperature:
            console.print("Warning: at temperature 0, repeats mostly give the same answers.")
        manifest = make_manifest(job, server.info(), infos, plan, unsupported)
        folder = settings.out or default_folder(manifest)
        return Result(folder, _fill(folder, job, server, wire_names, manifest, console))


def _with_default_models(job: Job, server: Server, console: Console) -> Job:
    settings, models = job.settings, default_models(server)
    on_cpu = models == [STARTER]
    choice = f"No model was named and {'no' if on_cpu else 'a'} GPU was found, so this runs "
    choice += " and ".join(models)
    if on_cpu and not (settings.suites or settings.limit or settings.tags):
        settings = settings.model_copy(update={"tags": ["easy"], "limit": STARTER_TASKS})
        job = replace(job, suites={name: job.suites[name] for name in STARTER_SUITES})
        choice += f" on {STARTER_TASKS} easy tasks each from {' and '.join(STARTER_SUITES)}"
    console.print(f"{choice}.", markup=False)
    return replace(job, settings=settings.model_copy(update={"models": models}))


def _fill(
    folder: Path,
    job: Job,
    server: Server,
    wire_names: dict[str, str],
    manifest: Manifest,
    console: Console,
) -> str | None:
    """Play the episodes that the folder lacks. Returns what kept the run from completing."""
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
                batch = Batch(job, server, wire_names, manifest, writer, console, advance)
                _complete(batch.run(work))
        except IncompleteError as error:
            return f"{str(error).rstrip('.')}. The same command continues the run."
    for warning in broken_tools(read_episodes(folder)):
        console.print(warning, markup=False)
    outcomes = _outcomes(folder)
    ends = [outcomes[key] for key in plan.episodes()]
    if lost := ends.count("server_error"):
        return f"{lost} episodes were lost to server errors. The same command retries them."
    if ungraded := ends.count("grader_error"):
        cause = next(r.error for r in read_episodes(folder) if r.outcome == "grader_error")
        return (
            f"{ungraded} episodes could not be graded ({cause!r}). Their answers are kept: "
            f"mend the grader, then run `patternbench rescore {folder} -s SUITE`."
        )
    return None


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


def _complete(work: Coroutine[Any, Any, None]) -> None:
    """Run on a thread, since a notebook or an async test already has a loop on this one."""
    with (
        asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner,
        ThreadPoolExecutor(1) as pool,
    ):
        loop = runner.get_loop()
        task = loop.create_task(work)
        try:
            pool.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)
            pool.submit(runner.close).result()
