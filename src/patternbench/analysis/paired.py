"""Two sets of scores on the same tasks: is the difference real, and how large could it be?"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

ALPHA = 0.05
# Scores are fractions, and this is a whole multiple of every count of repeats up to 16.
DENOMINATOR = 720_720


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
        """How many groups of equal size would say as much."""
        return self.tasks**2 / float(np.square(self.sizes).sum())

    def p_values(self) -> tuple[float, float]:
        """One-sided, for a difference below zero and above it.

        The exact sign-flip test over whole groups. On independent tasks that ran once, it is
        McNemar's exact test.
        """
        steps = _whole_numbers(self.sums)
        # The chance of each total of the sizes that come up positive.
        chances = np.ones(1)
        for size, count in zip(*np.unique(np.abs(steps), return_counts=True), strict=True):
            part = np.zeros(size * count + 1)
            part[::size] = _tosses(int(count))
            chances = np.convolve(chances, part)
        seen = int(steps[steps > 0].sum())
        tails = chances[: seen + 1].sum(), chances[seen:].sum()
        below, above = np.clip(tails, 0.5 ** len(steps), 1)
        return float(below), float(above)

    def p_value(self) -> float:
        return min(1.0, 2 * min(self.p_values()))

    def interval(self, confidence: float = 0.95) -> tuple[float, float]:
        """Bonett and Price's interval, carried over to groups.

        One imagined group each way keeps it honest when the two sides seldom disagree.
        """
        typical = self.tasks / self.effective_groups
        sums = np.append(self.sums, [typical, -typical])
        sizes = np.append(self.sizes, [typical, typical])
        centre = sums.sum() / sizes.sum()
        error = np.sqrt(np.square(sums - centre * sizes).sum()) / sizes.sum()
        half = error * stats.t.ppf((1 + confidence) / 2, self.effective_groups)
        low, high = np.clip([centre - half, centre + half], -1, 1)
        return min(float(low), self.difference), max(float(high), self.difference)


@lru_cache(maxsize=1024)
def _tosses(count: int) -> NDArray[np.float64]:
    return stats.binom.pmf(np.arange(count + 1), count, 0.5)


def _whole_numbers(sums: ArrayLike) -> NDArray[np.int64]:
    """The sums that are not zero, in their largest common unit."""
    steps = np.rint(np.multiply(sums, DENOMINATOR)).astype(np.int64)
    steps //= max(1, int(np.gcd.reduce(steps, initial=0)))
    # Rounding treats both signs alike, so a coarser unit leaves the test valid.
    span, most = int(np.abs(steps).sum()), 20_000 + 20 * len(steps)
    if span > most:
        steps = np.rint(steps * (most / span)).astype(np.int64)
    return np.asarray(steps[steps != 0], dtype=np.int64)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding among them is at most the level used."""
    order = np.argsort(p_values)
    scaled = np.take(p_values, order) * np.arange(len(order), 0, -1)
    return np.minimum(1, np.maximum.accumulate(scaled))[np.argsort(order)].tolist()  # type: ignore[no-any-return]
