"""`Trials`: run one pattern on some tasks for a limited time, into a run that keeps them all."""

import sys
import time
from collections import defaultdict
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
from patternbench.records.events import Progress
from patternbench.records.manifest import Manifest
from patternbench.records.store import open_run, read_entries
from patternbench.records.task import Task
from patternbench.runner.execute import pinned_modules
from patternbench.runner.judging import Judge, Judging, awaits_judge
from patternbench.runner.log import RunLog
from patternbench.runner.scheduler import Scheduler, time_limit
from patternbench.servers import ModelServer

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
    manifest.remote_hosts = connected.remote_hosts
    manifest.warnings = list(dict.fromkeys(connected.warnings + manifest.warnings))
    manifest.files = job.hashes_now(pinned_modules(folder))
    manifest.judge = judge.info if judge else None
    return manifest


class Trials:
    def __init__(
        self, connection: Connection, judge: Judge | None, folder: Path, console: Console
    ) -> None:
        self.connection, self._judge = connection, judge
        self._folder, self._console = folder, console
        self.concurrency = connection.job.settings.concurrency
        # By pattern, the last record of each episode among the log's first `_read` entries.
        self._records: defaultdict[str, Records] = defaultdict(dict)
        self._read = 0

    def measure_concurrency(self) -> None:
        """Find once how many episodes at once pay, unless that is given or latency is limited."""
        job, servers, manifest = self.connection
        if not job.settings.measures_concurrency:
            return
        arm = next(arm for arm in manifest.plans[0].arms if arm.model in job.settings.models)

        async def measure(server: ModelServer) -> int:
            async with aclosing(LocalExecutor(job, server)) as executor:
                return await executor.best_concurrency(arm, lambda event: None)

        self.concurrency = min(run_to_end(measure(server)) for server in servers)

    def runnable(self, pattern: Pattern, tasks: Sequence[Task]) -> list[Task]:
        [suite] = self.connection.job.suites.values()
        return [task for task in tasks if not pattern.cannot_run(task, suite)]

    def run(
        self,
        pattern: Pattern,
        tasks: Sequence[Task],
        seconds: float,
        after_episode: Callable[[], None],
        is_decided: Callable[[Records], bool] = lambda records: False,
    ) -> Records:
        """Return the records that these tasks have when time is up, or `is_decided` is true."""
        tasks = self.runnable(pattern, tasks)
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
            ends = time.monotonic() + seconds
            progress.time_left = lambda: ends - time.monotonic()
            log.observers += [progress.finished, finished]
            async with aclosing(Scheduler(job, executors, log)) as scheduler:
                with progress:
                    async with time_limit(seconds) as limit:
                        await scheduler.run(plan)

        with open_run(self._folder) as writer:
            log = RunLog(writer, manifest, job, self._console)
            if not is_over:
                run_to_end(run_episodes(log))
            if self._judge:
                judging = Judging(self._judge, self._console)
                run_to_end(
                    judging.run(log.folder, log.regraded, has_judge=True, unload=self._unload)
                )
        return self._stored(pattern, tasks)

    def _stored(self, pattern: Pattern, tasks: Sequence[Task]) -> Records:
        """Read them from the log, which has hidden their keys, since a teacher may see them."""
        for entry, record in read_entries(self._folder, range(self._read + 1, sys.maxsize)):
            self._read, self._records[record.pattern][record.task] = entry, record
        wanted = {task.id for task in tasks}
        return {task: one for task, one in self._records[pattern.name].items() if task in wanted}

    def unload(self) -> None:
        """Make room for another model."""
        run_to_end(self._unload())

    async def _unload(self) -> None:
        for server in self.connection.servers:
            async with aclosing(server):
                for model in self.connection.job.models:
                    await server.unload(model)
