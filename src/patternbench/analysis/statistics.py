"""Intervals, paired tests and their power.

The unit is the task, and the tasks of a group are not independent.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import special  # `stats` and `optimize` would take half a second to import.

# The columns that name a task. Other tools or data make another arm, on the same task.
TASK = ["suite", "task", "task_version"]

ALPHA = 0.05
# Scores are fractions, and this is a whole multiple of every count of repeats up to 16.
DENOMINATOR = 720_720
POWER = 0.8
# A detectable gap is found to within one of this many steps.
GAP_STEPS = 10**9


def task_scores(episodes: pd.DataFrame) -> pd.DataFrame:
    """Return one arm's tasks, with verdicts `n`, `right`, their ratio `score`, and `cluster`."""
    graded = episodes[[*TASK, "correct", "group"]].dropna(subset="correct").groupby(TASK)
    n, right = graded.size().to_numpy(int), graded["correct"].sum().to_numpy(int)
    tasks = graded["group"].first().reset_index()
    return tasks.assign(n=n, right=right, score=right / n, cluster=cluster_of(tasks))


def cluster_of(tasks: pd.DataFrame) -> pd.Series:
    """Number the groups. A task with none is grouped only with other versions of itself."""
    template = [tasks["suite"], tasks["group"].isna(), tasks["group"].fillna(tasks["task"])]
    return tasks.groupby(template).ngroup()


def interval(tasks: pd.DataFrame) -> tuple[float, float]:
    """Return the 95% interval: Wilson for independent single episodes, else Korn-Graubard."""
    groups, members = np.unique(tasks["cluster"].to_numpy(), return_inverse=True)
    if len(groups) == len(tasks) and (tasks["n"].to_numpy() == 1).all():
        return _wilson(int(tasks["right"].sum()), len(tasks))
    return _korn_graubard(tasks["score"].to_numpy(float), members)


def _wilson(right: int, n: int) -> tuple[float, float]:
    z = float(special.ndtri(0.975))
    centre = (right + z**2 / 2) / (n + z**2)
    half = z * math.sqrt(right * (n - right) / n + z**2 / 4) / (n + z**2)
    return centre - half if right else 0.0, centre + half if right < n else 1.0


def _korn_graubard(scores: NDArray[np.float64], members: NDArray[np.intp]) -> tuple[float, float]:
    """Apply Clopper-Pearson at the number of independent tasks that gives the same variance."""
    n, groups, share = len(scores), int(members.max(initial=0)) + 1, float(scores.mean())
    if groups < 2:
        return 0.0, 1.0
    if share in (0, 1):
        # Nothing shows how alike a group's tasks are, so take each group as a single trial.
        size = n**2 / float(np.square(np.bincount(members)).sum())
    else:
        residuals = np.bincount(members, scores - share)
        variance = groups / (groups - 1) * float(np.square(residuals).sum()) / n**2
        size = min(n, share * (1 - share) / variance) if variance else n
        size *= float(special.stdtrit(n - 1, 0.975) / special.stdtrit(groups - 1, 0.975)) ** 2
    right, wrong = size * share, size * (1 - share)
    low = special.betaincinv(right, wrong + 1, 0.025) if right else 0
    high = special.betaincinv(right + 1, wrong, 0.975) if wrong else 1
    return float(low), float(high)


class Pairing:
    """`differences` has one entry a task, and NaN for a task that either side lacks."""

    def __init__(self, differences: ArrayLike, clusters: ArrayLike) -> None:
        given = np.asarray(differences, dtype=float)
        shared = ~np.isnan(given)
        self.differences = given[shared]
        _, members = np.unique(np.asarray(clusters)[shared], return_inverse=True)
        self.sums = np.bincount(members, self.differences)
        self.sizes = np.bincount(members)
        self.tasks, self.groups = len(self.differences), len(self.sizes)

    @property
    def difference(self) -> float:
        return float(self.differences.mean())

    @property
    def effective_groups(self) -> float:
        """The number of groups of equal size that would give as much information."""
        return self.tasks**2 / float(np.square(self.sizes).sum())

    def p_values(self) -> tuple[float, float]:
        """Return the one-sided p-values, for a difference below zero and above it.

        The exact sign-flip test over whole groups. On independent tasks that ran once, it is
        McNemar's exact test.
        """
        steps = _whole_numbers(self.sums)
        # The chance of each total of the sizes that come up positive.
        chances = np.ones(1)
        for size, count in zip(*np.unique(np.abs(steps), return_counts=True), strict=True):
            part = np.zeros(size * count + 1)
            part[::size] = _binomial_pmf(int(count))
            chances = np.convolve(chances, part)
        seen = int(steps[steps > 0].sum())
        tails = chances[: seen + 1].sum(), chances[seen:].sum()
        below, above = np.clip(tails, 0.5 ** len(steps), 1)
        return float(below), float(above)

    def p_value(self) -> float:
        return min(1.0, 2 * min(self.p_values()))

    def estimate(self) -> tuple[float, float]:
        """Return Bonett and Price's estimate and its standard error, extended to groups.

        One pseudo-group in each direction keeps its coverage when the two sides seldom disagree.
        """
        typical = self.tasks / self.effective_groups
        sums = np.append(self.sums, [typical, -typical])
        sizes = np.append(self.sizes, [typical, typical])
        centre = sums.sum() / sizes.sum()
        error = np.sqrt(np.square(sums - centre * sizes).sum()) / sizes.sum()
        return float(centre), float(error)

    def interval(self, confidence: float = 0.95) -> tuple[float, float]:
        centre, error = self.estimate()
        half = error * special.stdtrit(self.effective_groups, (1 + confidence) / 2)
        low, high = np.clip([centre - half, centre + half], -1, 1)
        return min(float(low), self.difference), max(float(high), self.difference)


@lru_cache(maxsize=1024)
def _binomial_pmf(count: int) -> NDArray[np.float64]:
    """Return the chance of each number of heads in `count` tosses of a fair coin."""
    ways = accumulate(range(count), lambda last, k: last * (count - k) // (k + 1), initial=1)
    outcomes = 2**count
    return np.array([number / outcomes for number in ways])


def _whole_numbers(sums: ArrayLike) -> NDArray[np.int64]:
    """Return the non-zero sums as multiples of their largest common unit."""
    steps = np.rint(np.multiply(sums, DENOMINATOR)).astype(np.int64)
    steps //= max(1, int(np.gcd.reduce(steps, initial=0)))
    # Rounding treats both signs alike, so a coarser unit leaves the test valid.
    span, most = int(np.abs(steps).sum()), 20_000 + 20 * len(steps)
    if span > most:
        steps = np.rint(steps * (most / span)).astype(np.int64)
    return np.asarray(steps[steps != 0], dtype=np.int64)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values so that the chance of any false finding is at most the level used."""
    order = np.argsort(p_values)
    scaled = np.take(p_values, order) * np.arange(len(order), 0, -1)
    return np.minimum(1, np.maximum.accumulate(scaled))[np.argsort(order)].tolist()  # type: ignore[no-any-return]


def fewest_groups(alpha: float) -> int:
    """Return the fewest groups on which winning every group is significant."""
    return math.ceil(-math.log2(alpha))


def detectable_gap(pairing: Pairing, alpha: float, *, on_top: bool = False) -> float | None:
    """Return the smallest true gap that is found four times in five, or None if none could be.

    A gap is part of the disagreement seen. With `on_top`, it is a change that would add to it.
    """
    if pairing.groups < fewest_groups(alpha):
        return None
    groups, seen = pairing.effective_groups, _disagreement(pairing)
    noise = max(0.0, seen - abs(pairing.difference)) if on_top else 0.0

    def surplus(step: int) -> float:
        gap = step / GAP_STEPS
        return groups - _groups_needed(gap, min(1, max(seen, noise + gap)), alpha)

    if surplus(GAP_STEPS) <= 0:
        return 1.0
    return bisect_right(range(GAP_STEPS), 0.0, lo=1, key=surplus) / GAP_STEPS


def tasks_to_resolve(pairing: Pairing, alpha: float) -> int | None:
    """Return how many more tasks, grouped alike, would show the gap seen, if it is real."""
    gap = abs(pairing.difference)
    if gap < 1e-6:
        return None
    disagreement = max(gap, _disagreement(pairing))
    groups = _groups_needed(gap, disagreement, alpha)
    needed = max(groups / pairing.effective_groups, fewest_groups(alpha) / pairing.groups)
    return max(1, math.ceil(pairing.tasks * (needed - 1)))


def _disagreement(pairing: Pairing) -> float:
    """Return the share of groups that, flipping whole, would give the variance seen."""
    variance = float(np.square(pairing.sums).sum()) / pairing.tasks**2
    return min(1.0, pairing.effective_groups * variance)


def _groups_needed(gap: float, disagreement: float, alpha: float) -> float:
    """Return the number of groups from which McNemar's test has enough power.

    This is Connor's formula, corrected for continuity.
    """
    bar = special.ndtri(1 - alpha) * math.sqrt(disagreement)
    spread = bar + special.ndtri(POWER) * math.sqrt(max(0, disagreement - gap**2))
    # The root of groups * gap = 1 + spread * sqrt(groups).
    return float((spread + math.sqrt(spread**2 + 4 * gap)) / (2 * gap)) ** 2
