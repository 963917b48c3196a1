"""`Trials`: run one pattern on some tasks for a limited time, into a run that keeps them all."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console

from patternbench.base.threads import run_to_end
from patternbench.executors.local import LocalExecutor
from patternbench.job import Job
from patternbench.job.connect import Connection, Prepared, shared_manifest
from patternbench.job.patterns import Pattern
from patternbench.records.episode import EpisodeRecord
from patternbench.records.events import Observer, Progress
from patternbench.records.manifest import Manifest
from patternbench.records.store import latest_episodes, open_run
from patternbench.records.task import Task
from patternbench.runner.execute import pinned_modules
from patternbench.runner.judging import Judge, Judging, awaits_judge
from patternbench.runner.log import RunLog, mask_variant_settings
from patternbench.runner.scheduler import Scheduler

# By task.
Records = dict[str, EpisodeRecord]


def narrowed(job: Job, patterns: Sequence[Pattern], tasks: Sequence[Task], **settings: Any) -> Job:
    """Return the job with just these patterns, and these tasks of its one suite."""
    [suite] = job.suites.values()
    return Job(
        job.settings.model_copy(update=settings),
        {suite.name: replace(suite, tasks=list(tasks))},
        {pattern.name: pattern for pattern in patterns},
    )


def manifest_for(job: Job, connected: Manifest, judge: Judge | None, folder: Path) -> Manifest:
    """Plan another job on servers that are already connected and checked."""
    found = Prepared(connected.server, connected.models, connected.checkups)
    manifest = shared_manifest(job, {"": found}, Console(quiet=True))
    manifest.remote_hosts, manifest.judge = connected.remote_hosts, judge.info if judge else None
    manifest.warnings = list(dict.fromkeys(connected.warnings + manifest.warnings))
    manifest.files = job.hashes_now(pinned_modules(folder))
    mask_variant_settings(manifest)
    return manifest


class _Watch(Observer):
    def __init__(self, finished: Callable[[EpisodeRecord], None]) -> None:
        self._finished = finished

    def finished(self, record: EpisodeRecord) -> None:
        self._finished(record)


class Trials:
    def __init__(
        self, connection: Connection, judge: Judge | None, folder: Path, console: Console
    ) -> None:
        self.connection, self._judge = connection, judge
        self._folder, self._console = folder, console
        self.concurrency = connection.job.settings.concurrency

    def measure_concurrency(self) -> None:
        """Find once how many episodes at once pay, unless that is given or latency is limited."""
        job, servers, manifest = self.connection
        limits, found = job.settings.limits, []

        async def measure() -> None:
            arm = next(arm for arm in manifest.plans[0].arms if arm.model in job.settings.models)
            for server in servers:
                async with aclosing(LocalExecutor(job, server)) as executor:
                    found.append(await executor.best_concurrency(arm, lambda event: None))

        if job.settings.measures_concurrency and not (limits.max_latency or limits.p95_latency):
            run_to_end(measure())
            self.concurrency = min(found)

    def run(
        self,
        pattern: Pattern,
        tasks: Sequence[Task],
        seconds: float,
        after_episode: Callable[[], None],
        is_decided: Callable[[Records], bool] = lambda records: False,
    ) -> Records:
        """Return the records that these tasks have when time is up, or `is_decided` is true."""
        [suite] = self.connection.job.suites.values()
        tasks = [task for task in tasks if not pattern.cannot_run(task, suite)]
        records = self._stored(pattern, tasks)

        def graded() -> Records:
            return {
                task: r for task, r in records.items() if not awaits_judge(r, bool(self._judge))
            }

        is_over = seconds <= 0 or is_decided(graded()) or len(records) == len(tasks)
        if is_over and len(graded()) == len(records):
            return records
        once = {"repeats": 1, "time": None, "concurrency": self.concurrency}
        job = narrowed(self.connection.job, [pattern], tasks, **once)
        manifest = manifest_for(job, self.connection.manifest, self._judge, self._folder)
        [plan] = manifest.plans
        plan.chosen = True  # It owes no episode that it does not get to.

        async def run_episodes(log: RunLog) -> None:
            def finished(record: EpisodeRecord) -> None:
                records[record.task] = record
                after_episode()
                if is_decided(graded()) and not limit.expired():
                    limit.reschedule(0)

            executors = [LocalExecutor(job, server) for server in self.connection.servers]
            progress = Progress(self._console, len(records), len(tasks))
            log.observers += [progress, _Watch(finished)]
            async with aclosing(Scheduler(job, executors, log)) as scheduler:
                try:
                    with progress:
                        async with asyncio.timeout(seconds) as limit:
                            ends = asyncio.get_running_loop().time() + seconds
                            progress.time_left = lambda: ends - asyncio.get_running_loop().time()
                            await scheduler.run_round(plan)
                except TimeoutError:
                    if not limit.expired():
                        raise

        async def work(log: RunLog) -> None:
            if not is_over:
                await run_episodes(log)
            if self._judge:
                await Judging(self._judge, self._console).run(log.folder, log.regraded, True)

        with open_run(self._folder) as writer:
            run_to_end(work(RunLog(writer, manifest, job, self._console)))
        return self._stored(pattern, tasks)

    def _stored(self, pattern: Pattern, tasks: Sequence[Task]) -> Records:
        wanted = {task.id for task in tasks}
        own = (r for r in latest_episodes(self._folder) if r.pattern == pattern.name)
        return {record.task: record for record in own if record.task in wanted}

    def unload(self) -> None:
        """Make room for another model."""

        async def unload() -> None:
            for server in self.connection.servers:
                async with aclosing(server):
                    for model in self.connection.job.models:
                        await server.unload(model)

        run_to_end(unload())
