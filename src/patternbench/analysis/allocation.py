"""Which arms to run next, so that time is spent where the pick is still open.

All arms meet the tasks in one order. An arm's depth is how far it has got in that order.
"""

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from patternbench.analysis.pick import SEQUENTIAL_ALPHA, confidence, doublings, highest
from patternbench.analysis.statistics import Pairing
from patternbench.analysis.unsure import estimate
from patternbench.records.settings import Limits

BLOCK = 10


class Result(NamedTuple):
    """An arm's means over its episodes of one task."""

    # The score with lost and unsure episodes as wrong, and as right.
    worst: float
    best: float
    seconds: float
    tokens: float
    cost: float
    # The most that calls without counts add to its tokens, and whether its cost has a bound.
    uncounted: float = 0
    costed: bool = True
    # The share of its episodes that are unsure.
    unsure: float = 0


class Standing(NamedTuple):
    leader: int
    # The depth at which arms were ranked.
    level: int
    # The rivals that could beat the leader's score by more than the tolerance, in the order to try.
    open: list[int]
    within_limits: bool
    # Whether more tasks could still put the leader on the other side of a limit on cost.
    near_limits: bool


class Allocation:
    """Arms and tasks are numbered. `clusters` has each task's group."""

    def __init__(
        self, arms: int, clusters: Sequence[int], tolerance: float, weight: float, limits: Limits
    ) -> None:
        self._clusters = np.asarray(clusters)
        self._tolerance, self._weight, self._limits = tolerance, weight, limits
        self._results = np.full((len(Result._fields), arms, len(clusters) + 1), np.nan)
        self._latencies: dict[tuple[int, int], Sequence[float]] = {}
        self.tasks = len(clusters)

    def add(self, arm: int, task: int, result: Result, latencies: Sequence[float] = ()) -> None:
        """`latencies` has each repeat's, since their mean would hide the slowest."""
        self._results[:, arm, task] = result
        self._latencies[arm, task] = latencies or [result.seconds]

    @property
    def depths(self) -> NDArray[np.intp]:
        # The last column is never filled, so that a finished arm has a first gap too.
        return np.asarray(np.isnan(self._results[0]).argmax(axis=1))

    def seconds(self, arm: int) -> float:
        """Return the arm's mean latency so far, or 0 if it has not run."""
        depth = self.depths[arm]
        return self._means([arm], depth)[0].seconds if depth else 0.0

    def standing(self, last: Container[int] = ()) -> Standing | None:
        """Return None until some arm has run. Arms in `last` do not hold the ranking back."""
        depths = self.depths
        tried = [int(arm) for arm in np.flatnonzero(depths)]
        if not tried:
            return None
        # An arm that is over a limit stays a rival until that is beyond doubt.
        arms = [arm for arm in tried if not self.too_costly(arm, lean=-1)]
        affordable = [arm for arm in arms if not self.too_costly(arm)]
        able = [arm for arm in affordable if self._accurate_enough(arm)]
        within, able = bool(able), able or affordable or arms or tried
        # The second greatest, so that an arm does not lead just by having been run first.
        level = int(sorted(depths[[arm for arm in able if arm not in last] or able])[-2:][0])
        ranked = [arm for arm in able if depths[arm] >= level]
        means = self._means(ranked, level)
        logs, whole = self._log_costs(means), [one.costed for one in means]
        accuracy = [estimate(one.worst, one.unsure) for one in means]
        leader = ranked[highest(accuracy, logs, whole, self._weight)]

        sure_at = confidence(SEQUENTIAL_ALPHA, len(arms))
        doubts = {}
        for rival in (arm for arm in arms if arm != leader):
            shared = min(depths[leader], depths[rival])
            gaps = self._results[0, leader, :shared] - self._results[1, rival, :shared]
            pair = Pairing(gaps, self._clusters[:shared])
            own, its = self._log_costs(self._means([leader, rival], shared))
            lead, error = pair.estimate()
            z = (lead + self._weight * (its - own) + self._tolerance) / error
            if not affordable or z < special.stdtrit(pair.effective_groups, (1 + sure_at) / 2):
                # The chance that it is the better, for each second that finding out would take.
                pace = max(self.seconds(rival), 1e-9)
                doubts[rival] = math.log(pace) - special.log_ndtr(-z)
                # More tasks say little of an arm whose episodes mostly get no verdict.
                [so_far] = self._means([rival], depths[rival])
                lost = so_far.best - so_far.worst - so_far.unsure
                doubts[rival] += math.inf if lost > 0.5 else 0
        in_turn = sorted(doubts, key=doubts.__getitem__)
        near = leader in arms and self.too_costly(leader, lean=1)
        return Standing(leader, level, in_turn, within, near)

    def next(self, standing: Standing | None, last: Container[int] = ()) -> list[int]:
        """Return the arms that go on from the least of their depths, or none if it is settled.

        Those in `last` go on only when no other has anything to settle.
        """
        depths = self.depths
        every = list(range(len(depths)))
        for arms in ([arm for arm in every if arm not in last], every):
            if arms and (least := depths[arms].min()) < min(BLOCK, self.tasks):
                return [arm for arm in arms if depths[arm] == least]
            if standing:
                steps = [[standing.leader, rival] for rival in standing.open if rival in arms]
                steps += [[standing.leader]] if standing.near_limits else []
                if steps := [step for step in steps if depths[step].min() < self.tasks]:
                    return steps[0]
        return []

    def _means(self, arms: list[int], depth: int) -> list[Result]:
        means = self._results[:, arms, :depth].mean(axis=2).T.tolist()
        return [one._replace(costed=one.costed == 1) for one in map(Result._make, means)]

    def _log_costs(self, means: list[Result]) -> NDArray[np.float64]:
        return doublings([one.cost for one in means], [one.costed for one in means])

    def _accurate_enough(self, arm: int) -> bool:
        [means] = self._means([arm], self.depths[arm])
        return not self._limits.breach(means.worst + means.unsure, 0, 0, 0, 0)

    def too_costly(self, arm: int, lean: int = 0) -> bool:
        """Say whether the arm is over a limit on latency or tokens, on the tasks that it has run.

        With a `lean` of -1 or 1, take the least or the most that its figures could come to.
        """
        depth = int(self.depths[arm])
        if self._limits == Limits() or not depth:
            return False
        lean = 0 if depth == self.tasks else lean
        if lean and depth < BLOCK:  # The first episodes meet a cold cache.
            return lean > 0 and bool(self._limits.breach(1, *[math.inf] * 4))
        latencies = [seconds for task in range(depth) for seconds in self._latencies[arm, task]]
        median, p95 = (_quantile(latencies, share, depth, lean) for share in (0.5, 0.95))
        [means], margin = self._means([arm], depth), 0.0
        if lean:
            spread = self._results[Result._fields.index("tokens"), arm, :depth].std(ddof=1)
            margin = special.stdtrit(depth - 1, 1 - SEQUENTIAL_ALPHA) * spread / math.sqrt(depth)
        tokens = means.tokens + lean * margin
        # What has a bound may be thinned out by more tasks.
        uncounted = 0 if lean < 0 and means.uncounted < math.inf else means.uncounted
        return bool(self._limits.breach(1, median, p95, tokens, tokens + uncounted))


def _quantile(values: Sequence[float], share: float, tasks: int, lean: int) -> float:
    """Return a quantile, or with a `lean` its lower or upper bound by the sign test."""
    if not lean:
        return float(np.quantile(values, share))
    tail = SEQUENTIAL_ALPHA if lean < 0 else 1 - SEQUENTIAL_ALPHA
    # The fewest, or the most, tasks that could lie under the true quantile.
    under = int(np.searchsorted(special.bdtr(np.arange(tasks), tasks, share), tail))
    place = under * len(values) // tasks + (lean > 0)
    return [0, *sorted(values), math.inf][place]
