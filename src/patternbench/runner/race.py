"""Drop an arm once another has clearly beaten it, by a test that stays valid when repeated."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping
from math import inf, log
from statistics import fmean
from typing import NamedTuple

import numpy as np

from patternbench.analysis.costs import TokenBounds
from patternbench.records.episode import Arm, EpisodeRecord
from patternbench.records.manifest import Drop, Plan
from patternbench.records.settings import Limits

ROUND = 25
ALPHA = 0.05
STAKES = np.linspace(0.1, 0.75, 14)

TaskName = tuple[str, str]
GroupScores = dict[tuple[str, ...], float]


class Score(NamedTuple):
    # None if the episode was lost, or is unsure.
    correct: bool | None
    unsure: bool
    latency: float
    tokens: int | None
    # The episode itself, if its tokens are not all known.
    uncounted: EpisodeRecord | None


def group_of(task: TaskName, group: str | None) -> tuple[str, ...]:
    return (task[0], "group", group) if group else task


def mixed(tasks: Mapping[str, list[str]]) -> list[TaskName]:
    """Merge the suites' tasks, in their order, so that any stretch has a share of every suite."""
    placed = sorted(
        ((place + 0.5) / len(own), suite, task)
        for suite, own in tasks.items()
        for place, task in enumerate(own)
    )
    return [(suite, task) for _, suite, task in placed]


def by_suite(tasks: list[TaskName]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for suite, task in tasks:
        found.setdefault(suite, []).append(task)
    return found


def rounds(plan: Plan) -> Iterator[dict[str, list[str]]]:
    placed = mixed(plan.tasks)
    count = max(1, round(len(placed) / ROUND))
    for number in range(count):
        start, end = (len(placed) * edge // count for edge in (number, number + 1))
        yield by_suite(placed[start:end])


def is_beaten(leads: list[float], arms: int) -> bool:
    """Apply a betting test to the rival's `leads`, each from -1 to 1, averaged over `STAKES`."""
    if sum(leads) <= 0:
        return False  # No stake gains on a rival that is not ahead.
    log_wealth = np.log1p(np.outer(STAKES, leads)).sum(axis=1)
    return bool(np.logaddexp.reduce(log_wealth) - log(len(STAKES)) >= log((arms - 1) / ALPHA))


class Race:
    """`upper_bounds` are patterns that cannot be shipped, and so never cause a drop.

    `groups` has the group of every planned task, so that each is weighed by its full size.
    """

    def __init__(
        self,
        plan: Plan,
        limits: Limits,
        upper_bounds: Container[str] = (),
        groups: Mapping[TaskName, str | None] | None = None,
        bounds: TokenBounds | None = None,
    ) -> None:
        self._bounds = bounds
        self.plan, self._limits, self._upper_bounds = plan, limits, upper_bounds
        self.running = list(plan.arms)
        self.drops: list[Drop] = []
        self._scores: defaultdict[tuple[Arm, TaskName], dict[int, Score]] = defaultdict(dict)
        self._groups = {task: group_of(task, group) for task, group in (groups or {}).items()}
        self._judged: list[TaskName] = []

    def finished(self, record: EpisodeRecord) -> None:
        task = record.suite, record.task
        self._groups[task] = group_of(task, record.group)
        if self._bounds:
            self._bounds.add(record)
        if record.repeat < self.plan.repeats:
            uncounted = record if record.tokens is None else None
            score = Score(
                record.correct, record.is_unsure, record.latency_s, record.tokens, uncounted
            )
            self._scores[record.key.arm, task][record.repeat] = score

    def judge(self, tasks_run: dict[str, list[str]]) -> list[Drop]:
        """Return the arms that drop out after this round."""
        self._judged += [(suite, task) for suite, tasks in tasks_run.items() for task in tasks]
        bounds = {arm: self._by_group(arm) for arm in self.running}
        worst = {arm: low for arm, (low, _) in bounds.items()}
        # Accuracy weighs tasks, so a group counts by its size. The largest stakes a whole bet.
        sizes = Counter(self._groups.values())
        largest = max(sizes.values(), default=1)
        rivals = sorted(
            filter(self._qualifies, self.running),
            key=lambda arm: -sum(score * sizes[group] for group, score in worst[arm].items()),
        )
        drops = []
        for arm in self.running:
            # A lost or unsure episode counts for the arm at risk, and against its rival.
            _, best = bounds[arm]
            for rival in rivals:
                # An arm that cannot run all of another's tasks does not replace it.
                if rival == arm or not best.keys() <= worst[rival].keys():
                    continue
                leads = [(worst[rival][g] - best[g]) * sizes[g] / largest for g in best]
                if is_beaten(leads, len(self.plan.arms)):
                    drops.append(Drop(arm=arm, beaten_by=rival, tasks=len(self._judged)))
                    break
        self.drops += drops
        self.running = [arm for arm in self.running if all(arm != drop.arm for drop in drops)]
        return drops

    def _by_group(self, arm: Arm) -> tuple[GroupScores, GroupScores]:
        """Return each group's score with lost and unsure episodes as wrong, and as right."""
        groups = defaultdict(list)
        for task in self._judged:
            for score in self._scores[arm, task].values():
                groups[self._groups[task]].append(score.correct)
        return (
            {group: found.count(True) / len(found) for group, found in groups.items()},
            {
                group: (len(found) - found.count(False)) / len(found)
                for group, found in groups.items()
            },
        )

    def _qualifies(self, arm: Arm) -> bool:
        scores = [s for task in self._judged for s in self._scores[arm, task].values()]
        ran = [score for score in scores if score.correct is not None or score.unsure]
        if not ran or arm.pattern in self._upper_bounds:
            return False
        median, p95 = np.quantile([score.latency for score in ran], [0.5, 0.95])
        return not self._limits.breach(
            accuracy=fmean(bool(score.correct) for score in scores),
            median=median,
            p95=p95,
            tokens=fmean(score.tokens or 0 for score in ran),
            most_tokens=fmean(map(self._most_tokens, ran)),
        )

    def _most_tokens(self, score: Score) -> float:
        if not score.uncounted:
            return score.tokens or 0
        return sum(self._bounds.most(score.uncounted)) if self._bounds else inf
