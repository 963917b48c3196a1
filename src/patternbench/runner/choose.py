"""Run a plan's episodes where the pick is open, until it is sure or the time is spent."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import chain
from statistics import fmean
from typing import NamedTuple

from rich.console import Console

from patternbench.analysis.allocation import BLOCK, Allocation, Result, Standing
from patternbench.analysis.costs import CostUnit, TokenBounds, cost_unit, model_seconds
from patternbench.base.source import fingerprint
from patternbench.episode.failures import QUEUED
from patternbench.errors import IncompleteError, InputError
from patternbench.job import Job
from patternbench.records.episode import Arm, EpisodeKey, EpisodeRecord, ModelStep
from patternbench.records.events import LOG_EVERY_S
from patternbench.records.manifest import Drop, Manifest
from patternbench.records.settings import Price
from patternbench.records.store import latest_episodes
from patternbench.runner.log import RunLog
from patternbench.runner.race import TaskName, by_suite, group_of, mixed
from patternbench.runner.scheduler import Scheduler, time_limit

# The built-in patterns that usually cost least. They go first, in case the time is short.
CHEAPEST = ("direct", "rewoo", "react")
# An arm goes last once this share of the time is lost to its time-outs, to one long episode, or
# to episodes while it is over a limit.
WASTED_SHARE = 0.2
# A step grows until loading a model takes at most this share of it.
LOADING_SHARE = 0.1
# Side by side, a step fills the slots this often, since they idle while its last episodes end.
WAVES = 4


class Times(NamedTuple):
    latency_s: float
    model_s: float


@dataclass(frozen=True)
class Goal:
    seconds: float
    tolerance: float
    started: float = field(default_factory=time.monotonic)

    @property
    def left(self) -> float:
        return self.started + self.seconds - time.monotonic()


class Chooser:
    def __init__(self, goal: Goal, job: Job, manifest: Manifest, console: Console) -> None:
        self._goal, self._console, [self._plan] = goal, console, manifest.plans
        settings, plan = job.settings, self._plan
        self._arms = sorted(
            (arm for arm in plan.arms if arm.pattern not in manifest.upper_bounds),
            key=lambda arm: (*CHEAPEST, arm.pattern).index(arm.pattern),
        )
        # A plain shuffle, since the plan's order gives a small group as much room as a large one.
        self._order = mixed(
            {
                suite: sorted(
                    (t for t in tasks if all(plan.includes(arm, suite, t) for arm in self._arms)),
                    key=lambda task: fingerprint([settings.seed, task]),
                )
                for suite, tasks in plan.tasks.items()
            }
        )
        if not (self._arms and self._order):
            raise InputError("choose needs arms that could be shipped, and tasks that all can run")
        if unused := sum(map(len, plan.tasks.values())) - len(self._order):
            console.print(f"Left out: {unused} tasks that some arm cannot run.")
        self._places = {task: place for place, task in enumerate(self._order)}
        groups = [group_of(task, job.task(*task).group) for task in self._order]
        numbers = {group: number for number, group in enumerate(groups)}
        self._allocation = Allocation(
            len(self._arms),
            [numbers[group] for group in groups],
            goal.tolerance,
            settings.cost_weight,
            settings.limits,
        )
        models = {a: [a.model, *manifest.roles.get(a.pattern, {}).values()] for a in self._arms}
        self._prices = {arm: settings.prices.of_all(used) for arm, used in models.items()}
        self._unit = cost_unit(Price() not in self._prices.values(), chain(*models.values()))
        self._bounds = TokenBounds(manifest)
        self._uncounted: dict[EpisodeKey, EpisodeRecord] = {}
        self._hosts = max(1, len(settings.hosts))
        self._was_crowded = False
        # The latency and model time of each episode that the report will time.
        self._times: defaultdict[Arm, dict[EpisodeKey, Times]] = defaultdict(dict)
        self._results: defaultdict[tuple[Arm, int], dict[int, Result]] = defaultdict(dict)
        # The episodes of this command, and the wall time of all that have finished.
        self.ran: set[EpisodeKey] = set()
        self._spent = 0.0
        self._loaded: str | None = None
        self._loading_s: dict[str, float] = {}
        self._costliest: dict[Arm, Result] = {}
        self._wasted_s: defaultdict[Arm, float] = defaultdict(float)
        self._cut_off: asyncio.Timeout | None = None
        self._has_judge = bool(manifest.judge)
        self._judging_s: list[float] = []
        self._shown = math.inf
        # Whether more time would change nothing.
        self.settled = False

    def _is_planned(self, record: EpisodeRecord) -> bool:
        in_order = (record.suite, record.task) in self._places
        return in_order and record.key.arm in self._arms and record.repeat < self._plan.repeats

    def _score(self, record: EpisodeRecord) -> None:
        arm, place = record.key.arm, self._places[record.suite, record.task]
        tries = self._results[arm, place]
        times = Times(record.latency_s, model_seconds(record))
        self._was_crowded |= record.concurrency > 1
        is_timed = record.alone_and_warm and (place < BLOCK or not self._was_crowded)
        if is_timed and record.outcome != "server_error":
            self._times[arm][record.key] = times
        elif known := self._times[arm].values():
            times = Times._make(map(fmean, zip(*known, strict=True)))
        result = _result(record, times, self._bounds, self._unit, self._prices[arm])
        costliest = self._costliest.get(arm, result)
        if record.outcome == "server_error":
            result = costliest._replace(worst=0, best=1, unsure=0)  # As the pick counts it.
        elif result.cost >= costliest.cost:
            self._costliest[arm] = result
        tries[record.repeat] = result
        if len(tries) == self._plan.repeats:
            means = Result._make(map(fmean, zip(*tries.values(), strict=True)))
            latencies = [one.seconds for one in tries.values()]
            self._allocation.add(self._arms.index(arm), place, means, latencies)

    def finished(self, record: EpisodeRecord) -> None:
        if not self._is_planned(record):
            return
        arm = record.key.arm
        self.ran.add(record.key)
        wall_s = record.latency_s / record.concurrency / self._hosts
        self._spent += wall_s
        self._bounds.add(record)
        self._uncounted.pop(record.key, None)
        if record.tokens is None and record.outcome != "server_error":
            self._uncounted[record.key] = record
        self._score(record)
        if self._cut_off and not self._cut_off.expired():
            timed_out = record.timed_out or record.failure == QUEUED
            if timed_out or self._allocation.too_costly(self._arms.index(arm)):
                self._wasted_s[arm] += wall_s
            if (allowance := self._allowance(arm)) < math.inf:
                self._cut_off.reschedule(asyncio.get_running_loop().time() + allowance)
        # On a CPU, one step can take a quarter of an hour.
        if time.monotonic() - self._shown >= LOG_EVERY_S:
            self._show(f"Episodes so far: {len(self.ran)}.")

    def _goes_last(self, arm: Arm) -> bool:
        return self._wasted_s[arm] >= WASTED_SHARE * self._goal.seconds

    def _allowance(self, arm: Arm) -> float:
        """Return how long the arm's next episode may keep the others waiting."""
        # If most arms are slow, stopping each in turn would leave no result at all.
        most_are_last = 2 * sum(map(self._goes_last, self._arms)) >= len(self._arms)
        if self._goes_last(arm) or most_are_last or len(self._arms) == 1:
            return math.inf
        return WASTED_SHARE * self._goal.seconds - self._wasted_s[arm]

    def _show(self, status: str) -> None:
        self._shown, left = time.monotonic(), timedelta(seconds=max(0, round(self._goal.left)))
        self._console.print(f"{left} left. {status}", markup=False)

    async def run(
        self, scheduler: Scheduler, log: RunLog, judge: Callable[[], Awaitable[None]]
    ) -> None:
        lost: defaultdict[Arm, dict[TaskName, None]] = defaultdict(dict)
        for record in latest_episodes(log.folder):
            if record.outcome != "server_error":
                self.finished(record)
            elif self._is_planned(record):
                lost[record.key.arm][record.suite, record.task] = None
        log.observers.append(self.finished)
        self._shown = time.monotonic()
        in_time = True
        for arm, tasks in lost.items():
            in_time = in_time and await self._run_step(scheduler, [arm], list(tasks))
        await judge()
        while True:
            for record in self._uncounted.values():  # Later calls may bound them better.
                self._score(record)
            last = [number for number, arm in enumerate(self._arms) if self._goes_last(arm)]
            standing = self._allocation.standing(last)
            self._record(standing, log)
            arms = self._allocation.next(standing, last)
            if not (arms and in_time and (step := self._step(scheduler, arms))):
                break
            in_time = await self._run_step(scheduler, *step)
            began = time.monotonic()
            await judge()
            if self._has_judge:  # It has unloaded the model.
                self._judging_s.append(time.monotonic() - began)
                self._loaded = None
        if standing is None:
            raise IncompleteError("no episode ended within --time")
        self.settled = not arms
        self._console.print(self._ending(standing, self.settled), markup=False)

    def _side_by_side(self, scheduler: Scheduler, first: TaskName) -> bool:
        """Say how a step from this task runs. Every arm's first block is timed, and runs alone."""
        return self._places[first] >= BLOCK and scheduler.may_gain(self._plan)

    def _step(
        self, scheduler: Scheduler, arms: list[int]
    ) -> tuple[list[Arm], list[TaskName]] | None:
        """Return the arms to run and their tasks, or None if nothing more fits."""
        depths, tasks = self._allocation.depths, self._allocation.tasks
        start = int(depths[arms].min())
        going = [arm for arm in arms if depths[arm] == start]
        crowded = self._side_by_side(scheduler, self._order[start])
        at_once = min(scheduler.at_once(self._arms[arm].model, crowded) for arm in going)
        pace = sum(map(self._allocation.seconds, going)) * self._plan.repeats / at_once
        models = {self._arms[arm].model for arm in going} - {self._loaded}
        loading = sum(self._loading_s.get(model, 0) for model in models)
        loading += min(self._judging_s, default=0)
        if (left := self._goal.left - loading) <= pace:
            return None
        # Enough to keep every slot busy.
        size = math.ceil(at_once * (WAVES if crowded else 1) / self._plan.repeats)
        if pace:
            usual = BLOCK - start if start < BLOCK else max(BLOCK, loading / LOADING_SHARE / pace)
            # Half of what fits, so that a slow stretch does not leave one arm ahead of the rest.
            size = max(1, min(max(size, math.ceil(usual)), int(left / pace / 2)))
        end = min(start + size, *(int(depths[a]) for a in arms if a not in going), tasks)
        return [self._arms[arm] for arm in going], self._order[start:end]

    async def _run_step(self, scheduler: Scheduler, arms: list[Arm], tasks: list[TaskName]) -> bool:
        """Run one step, the loaded model first. Return whether it ended in time."""
        for model in sorted(dict.fromkeys(a.model for a in arms), key=lambda m: m != self._loaded):
            began, spent = time.monotonic(), self._spent
            async with time_limit(self._goal.left) as limit:
                own = [arm for arm in arms if arm.model == model]
                ended = [await self._run_arm(scheduler, arm, tasks) for arm in own]
            if limit.expired():
                self._console.print("Episodes that were under way when time ran out are not kept.")
                return False
            if model != self._loaded and all(ended):
                worked = self._spent - spent
                self._loading_s[model] = max(0, time.monotonic() - began - worked)
            self._loaded = model
        return True

    async def _run_arm(self, scheduler: Scheduler, arm: Arm, tasks: list[TaskName]) -> bool:
        """Run an arm's part of a step. Return whether it got to the end."""
        crowded = self._side_by_side(scheduler, tasks[0])
        await scheduler.load(arm, crowded)  # First, since that is no waste of the arm's.
        try:
            async with time_limit(self._allowance(arm)) as limit:
                self._cut_off = limit
                await scheduler.run(self._plan.part([arm], by_suite(tasks)), 0, crowded)
        finally:
            self._cut_off = None
        if limit.expired():
            self._wasted_s[arm] = math.inf
            self._console.print(
                f"{arm} is using up the time, so it now goes last. "
                "Its episodes that were under way are not kept.",
                markup=False,
            )
        return not limit.expired()

    def _record(self, standing: Standing | None, log: RunLog) -> None:
        """Store which arms are behind in tasks, so that a report ranks the same ones."""
        if standing is None:
            return
        leader, depths = self._arms[standing.leader], self._allocation.depths.tolist()
        behind = zip(self._arms, depths, strict=True)
        drops = [Drop(arm=a, beaten_by=leader, tasks=n) for a, n in behind if n < standing.level]
        log.record_drops(self._plan, drops)
        rivals = f"Rivals that may outscore it: {len(standing.open)}."
        self._show(f"On {standing.level} tasks, {leader} leads. {rivals}")

    def _ending(self, standing: Standing, settled: bool) -> str:
        points = f"{100 * self._goal.tolerance:g} points"
        if not standing.within_limits:
            return "No arm is within your limits on the tasks that it has run."
        if settled and not standing.open:
            return f"Done: with cost weighed in, no arm scores more than {points} above the leader."
        if settled and any(r.unsure for tries in self._results.values() for r in tries.values()):
            return (
                f"Not sure to within {points}: the open arms have run every task. "
                "Settle the unsure answers, or add tasks."
            )
        if settled:
            return f"Not sure to within {points}: the open arms have run every task. Add tasks."
        untried = [
            str(a) for a, n in zip(self._arms, self._allocation.depths, strict=True) if not n
        ]
        never = f" No result for: {'; '.join(untried)}." if untried else ""
        return f"Time is up before the pick is sure.{never} The same command goes on from here."


def _result(
    record: EpisodeRecord, times: Times, bounds: TokenBounds, unit: CostUnit, price: Price
) -> Result:
    calls = [step for step in record.steps if isinstance(step, ModelStep)]
    inputs = record.input_tokens or sum(step.input_tokens or 0 for step in calls)
    outputs = record.output_tokens or sum(step.output_tokens or 0 for step in calls)

    def cost(inputs: float, outputs: float) -> float:
        if unit == "money":
            return price.charge(inputs, outputs, times.latency_s) or 0
        return inputs + outputs if unit == "tokens" else times.model_s

    most = (inputs, outputs) if record.outcome == "server_error" else bounds.most(record)
    costed = cost(*most) < math.inf
    return Result(
        worst=float(record.correct is True),
        best=float(record.correct is not False),
        seconds=times.latency_s,
        tokens=inputs + outputs,
        cost=cost(*most) if costed else cost(inputs, outputs),
        uncounted=sum(most) - inputs - outputs,
        costed=costed,
        unsure=record.is_unsure,
    )
