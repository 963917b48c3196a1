"""Which arms to run next, so that time is spent where the pick is still open.

All arms meet the tasks in one order. An arm's depth is how far it has got in that order.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from patternbench.analysis.pick import SEQUENTIAL_ALPHA, confidence, doublings, highest
from patternbench.analysis.statistics import Pairing
from patternbench.records.settings import Limits

BLOCK = 10


class Result(NamedTuple):
    """An arm's means over its episodes of one task."""

    # The score with lost episodes as wrong, and as right.
    worst: float
    best: float
    seconds: float
    tokens: float
    cost: float
    # Whether its tokens, and its cost, are known in full.
    counted: bool = True
    costed: bool = True


class Standing(NamedTuple):
    leader: int
    # The depth at which arms were ranked.
    level: int
    behind_at_most: float
    # The rivals that could beat the leader's score by more than the tolerance, in the order to try.
    open: list[int]
    within_limits: bool


class Allocation:
    """Arms and tasks are numbered. `clusters` has each task's group."""

    def __init__(
        self, arms: int, clusters: Sequence[int], tolerance: float, weight: float, limits: Limits
    ) -> None:
        self._clusters = np.asarray(clusters)
        self._tolerance, self._weight, self._limits = tolerance, weight, limits
        self._results = np.full((len(Result._fields), arms, len(clusters) + 1), np.nan)
        self.tasks = len(clusters)

    def add(self, arm: int, task: int, result: Result) -> None:
        self._results[:, arm, task] = result

    @property
    def depths(self) -> NDArray[np.intp]:
        # The last column is never filled, so that a finished arm has a first gap too.
        return np.asarray(np.isnan(self._results[0]).argmax(axis=1))

    def seconds(self, arm: int) -> float:
        """Return the arm's mean latency so far, or 0 if it has not run."""
        depth = self.depths[arm]
        return self._means([arm], depth)[0].seconds if depth else 0.0

    def standing(self) -> Standing | None:
        """Return None until some arm has run."""
        depths = self.depths
        tried = [int(arm) for arm in np.flatnonzero(depths)]
        if not tried:
            return None
        arms = [arm for arm in tried if not self._breaches(arm, depths[arm], False)] or tried
        able = [arm for arm in arms if not self._breaches(arm, depths[arm], True)] or arms
        # The second greatest, so that an arm does not lead just by having been run first.
        level = int(sorted(depths[able])[-2:][0])
        ranked = [arm for arm in able if depths[arm] >= level]
        means = self._means(ranked, level)
        logs, whole = self._log_costs(means), [one.costed for one in means]
        leader = ranked[highest([one.worst for one in means], logs, whole, self._weight)]

        sure_at = confidence(SEQUENTIAL_ALPHA, len(arms))
        behind, doubts = 0.0, {}
        for rival in (arm for arm in arms if arm != leader):
            shared = min(depths[leader], depths[rival])
            gaps = self._results[0, leader, :shared] - self._results[1, rival, :shared]
            pair = Pairing(gaps, self._clusters[:shared])
            behind = max(behind, -pair.interval(sure_at)[0])
            own, its = self._log_costs(self._means([leader, rival], shared))
            lead, error = pair.estimate()
            z = (lead + self._weight * (its - own) + self._tolerance) / error
            if z < special.stdtrit(pair.effective_groups, (1 + sure_at) / 2):
                # The chance that it is the better, for each second that finding out would take.
                pace = max(self.seconds(rival), 1e-9)
                doubts[rival] = math.log(pace) - special.log_ndtr(-z)
                # More tasks say little of an arm whose episodes mostly get no verdict.
                [so_far] = self._means([rival], depths[rival])
                doubts[rival] += math.inf if so_far.best - so_far.worst > 0.5 else 0
        in_turn = sorted(doubts, key=doubts.__getitem__)
        within = not self._breaches(leader, depths[leader], True)
        return Standing(leader, level, behind, in_turn, within)

    def next(self, standing: Standing | None) -> list[int]:
        """Return the arms that go on from the least of their depths, or none if it is settled."""
        depths = self.depths
        if standing is None or depths.min() < min(BLOCK, self.tasks):
            return [int(arm) for arm in np.flatnonzero(depths == depths.min())]
        pairs = ([standing.leader, rival] for rival in standing.open)
        return next((pair for pair in pairs if depths[pair].min() < self.tasks), [])

    def _means(self, arms: list[int], depth: int) -> list[Result]:
        means = self._results[:, arms, :depth].mean(axis=2).T.tolist()
        return [Result(*row)._replace(counted=row[-2] == 1, costed=row[-1] == 1) for row in means]

    def _log_costs(self, means: list[Result]) -> NDArray[np.float64]:
        return doublings([one.cost for one in means], [one.costed for one in means])

    def _breaches(self, arm: int, depth: int, with_accuracy: bool) -> bool:
        """Apply the limits. Accuracy so far is rough, so an arm under the floor stays a rival."""
        if self._limits == Limits():
            return False
        [means] = self._means([arm], depth)
        latency = float(np.median(self._results[Result._fields.index("seconds"), arm, :depth]))
        accuracy = means.worst if with_accuracy else 1
        return bool(self._limits.breach(accuracy, latency, means.tokens, not means.counted))
