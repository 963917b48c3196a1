"""`run --time`: run tasks in steps, each with every arm, until the time is spent."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from rich.console import Console

from patternbench.errors import IncompleteError, InputError
from patternbench.job import Job
from patternbench.records.episode import EpisodeKey, EpisodeRecord
from patternbench.records.manifest import Manifest
from patternbench.records.store import latest_episodes
from patternbench.runner.log import RunLog
from patternbench.runner.scheduler import BLOCK, Scheduler, time_limit

# What `--time auto` means.
GPU_S, CPU_S = 30 * 60, 15 * 60
# Kept back for the closing report: this share of the time, and at most this long.
CLOSING_SHARE, CLOSING_S = 0.03, 20
# Episodes run alone for this share of the time, so that their latency can be reported.
ALONE_SHARE = 0.15
# A step is planned to take at most this share of the time left, since pace varies with the tasks.
STEP_SHARE = 2 / 3
# A step has at most this many times the tasks that its pace is known from.
GROWTH = 4
REPORT_EVERY_S = 300
# If a step loses this long to warming up, as on a CPU, it takes a few tasks from only one suite.
SLOW_WARM_UP_S, FEW_TASKS = 30, 5


class Step(NamedTuple):
    tasks: int
    side_by_side: bool = False
    one_suite: bool = False


@dataclass
class Pace:
    """What the steps of one kind have taken so far."""

    seconds: float = 0
    # With a part of a task for each episode.
    tasks: float = 0
    steps: int = 0
    # The episodes' latency. One at a time, the rest is mostly warming up.
    latency_s: float = 0

    def time_for(self, tasks: int) -> float:
        return tasks * self.seconds / self.tasks if self.tasks else 0

    def tasks_in(self, seconds: float) -> int:
        return int(min(seconds / self.time_for(1), GROWTH * self.tasks)) if self.time_for(1) else 0


class TimeBox:
    """`renew_report` is called with the run's folder between steps, when no episode is timed."""

    def __init__(
        self,
        job: Job,
        manifest: Manifest,
        console: Console,
        renew_report: Callable[[Path], None] | None = None,
    ) -> None:
        self._job, self._console, self._renew_report = job, console, renew_report
        [self._plan] = manifest.plans
        self._seconds, self._began = math.inf, time.monotonic()
        self._episodes_per_task = len(self._plan.arms) * self._plan.repeats
        self._alone, self._crowded = Pace(), Pace()
        # By suite, the tasks that this command has yet to begin.
        self._pending: dict[str, list[str]] = {}
        # By episode, whether it was right. None if it has no verdict.
        self._verdicts: dict[EpisodeKey, bool | None] = {}
        # Of the episodes of the present step.
        self._latency_s = 0.0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def left(self) -> float:
        return max(0, self._seconds - self.elapsed)

    @property
    def settled(self) -> bool:
        """Whether more time would change nothing."""
        return all(key in self._verdicts for key in self._plan.episodes())

    @property
    def ran(self) -> set[EpisodeKey]:
        """The episodes that count, which are those of the tasks that every arm has met."""
        return set(self._plan.part(self._plan.arms, self._plan.met(self._verdicts)).episodes())

    def finished(self, record: EpisodeRecord) -> None:
        self._verdicts[record.key] = record.correct
        self._latency_s += record.latency_s

    async def run(
        self, scheduler: Scheduler, log: RunLog, judge: Callable[[], Awaitable[None]]
    ) -> None:
        self._verdicts = {record.key: record.correct for record in latest_episodes(log.folder)}
        met = self._plan.met(self._verdicts)
        for suite, tasks in self._plan.tasks.items():
            done = set(met[suite])
            self._pending[suite] = [task for task in tasks if task not in done]
        log.record_drops(self._plan, [])
        log.observers.append(self.finished)
        await scheduler.load(self._plan.arms[0])
        self._start_clock(log.manifest)
        async with time_limit(self.left):
            await self._run_steps(scheduler, log, judge)
        await judge()
        if not self.ran:
            raise IncompleteError("the time was up before every arm had met one task")

    def _start_clock(self, manifest: Manifest) -> None:
        seconds = self._job.settings.time
        if not isinstance(seconds, float):
            seconds = CPU_S if any(m.gpu_share == 0 for m in manifest.models.values()) else GPU_S
        self._console.print(f"Running for {timedelta(seconds=round(seconds))}.")
        self._seconds = seconds - min(CLOSING_S, CLOSING_SHARE * seconds)
        self._began = time.monotonic()

    async def _run_steps(
        self, scheduler: Scheduler, log: RunLog, judge: Callable[[], Awaitable[None]]
    ) -> None:
        number, reported_at = 0, 0.0
        earlier = self._plan.part(self._plan.arms, self._plan.met(self._verdicts))
        has_lost = not all(log.done([key]) for key in earlier.episodes())
        while has_lost or any(self._pending.values()):
            # Retries wait, since failing again would keep every command from adding tasks.
            if has_lost and (self.elapsed > self.left or not any(self._pending.values())):
                await scheduler.run(earlier, number + 1)
                has_lost = False
                continue
            if number and scheduler.may_gain(self._plan):
                # Before the step is sized, since there may be no gain.
                loaded = self._plan.models[-(number % 2)]
                await scheduler.load(next(a for a in self._plan.arms if a.model == loaded), True)
            step = self._next_step(scheduler)
            # Twice the likely time, so that a slow step does not make the report late.
            ends_at = self.elapsed + 2 * self._likely(step.side_by_side).time_for(step.tasks)
            if self._renew_report and number and ends_at >= reported_at + REPORT_EVERY_S:
                try:
                    self._renew_report(log.folder)
                except InputError as error:
                    log.warning(f"the report was not renewed: {error}")
                reported_at = self.elapsed
            part = self._plan.part(self._plan.arms, self._draw(step))
            began, owed = self.elapsed, sum(not log.done([key]) for key in part.episodes())
            self._latency_s = 0
            await scheduler.run(part, number, step.side_by_side)
            await judge()
            pace = self._crowded if step.side_by_side else self._alone
            pace.seconds += self.elapsed - began
            pace.tasks += owed / self._episodes_per_task
            pace.steps += 1
            pace.latency_s += self._latency_s
            self._show_standings()
            number += 1

    def _likely(self, side_by_side: bool) -> Pace:
        return self._crowded if side_by_side and self._crowded.tasks else self._alone

    def _next_step(self, scheduler: Scheduler) -> Step:
        alone, crowded = self._alone, self._crowded
        # A step that is cut short leaves tasks waiting. But each reads the fixed prompts again.
        most_s = min(STEP_SHARE * self.left, max(REPORT_EVERY_S, alone.time_for(BLOCK)))
        # Enough to keep every slot busy. All arms of a task go to one host.
        busy = math.ceil(scheduler.at_once(self._plan.models[0]) / self._episodes_per_task)
        least = max(busy, len(self._job.settings.hosts))
        if not alone.tasks:
            return Step(least)
        if scheduler.may_gain(self._plan) and crowded.time_for(1) <= alone.time_for(1):
            # Latency comes first, up to a block of tasks. It then keeps its share of the time.
            owed_s = ALONE_SHARE * (self._seconds if alone.tasks < BLOCK else self.elapsed)
            if (owed_s := owed_s - alone.seconds) <= alone.time_for(1) / 2:
                return Step(max(least, self._likely(True).tasks_in(most_s)), side_by_side=True)
            return Step(max(least, min(BLOCK, alone.tasks_in(min(most_s, owed_s)))))
        warming_s = (alone.seconds - alone.latency_s) / alone.steps
        if warming_s >= SLOW_WARM_UP_S and alone.latency_s and least == 1:
            fit = (STEP_SHARE * self.left - warming_s) * alone.tasks / alone.latency_s
            return Step(max(1, min(FEW_TASKS, round(fit))), one_suite=True)
        return Step(max(least, alone.tasks_in(most_s)))

    def _draw(self, step: Step) -> dict[str, list[str]]:
        """Take the next tasks, each from the suite that has given the fewest."""
        drawn: defaultdict[str, list[str]] = defaultdict(list)
        for _ in range(step.tasks):
            suites = drawn if step.one_suite and drawn else self._pending
            if not (open_suites := [suite for suite in suites if self._pending[suite]]):
                break
            suite = min(open_suites, key=lambda s: len(self._plan.tasks[s]) - len(self._pending[s]))
            pending, own = self._pending[suite], drawn[suite]
            # Each language has fixed prompts of its own, which a small step reads only once.
            wanted = self._job.format_of(suite, own[0]) if 0 < len(own) < FEW_TASKS else None
            alike = (t for t in pending[:BLOCK] if self._job.format_of(suite, t) == wanted)
            own.append(next(alike, pending[0]))
            pending.remove(own[-1])
        return dict(drawn)

    def _show_standings(self) -> None:
        ran, arms = self.ran, self._plan.arms
        verdicts = Counter((key.arm, self._verdicts[key]) for key in ran)
        varied = [len(set(parts)) > 1 for parts in zip(*arms, strict=True)]
        scores = [
            f"{' · '.join(p for p, v in zip(arm, varied, strict=True) if v) or arm.pattern} "
            f"{verdicts[arm, True]}/{graded}"
            for arm in sorted(arms, key=lambda arm: -verdicts[arm, True])
            if (graded := verdicts[arm, True] + verdicts[arm, False])
        ]
        tasks = len({(key.suite, key.task) for key in ran})
        right = f" Right so far: {', '.join(scores)}." if scores else ""
        left = timedelta(seconds=round(self.left))
        self._console.print(f"{left} left. Tasks met by every arm: {tasks}.{right}", markup=False)
