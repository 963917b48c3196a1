"""What a paired test could have found.

Each group counts as one trial, and a gap is taken to fall on whole groups, which is the hardest
case. `alpha` is one-sided, and already corrected for the number of comparisons.
"""

import math

import numpy as np
from scipy import optimize, special

from patternbench.analysis.paired import Pairing

POWER = 0.8


def fewest_groups(alpha: float) -> int:
    """With fewer, not even a clean sweep is significant."""
    return math.ceil(-math.log2(alpha))


def detectable_gap(pairing: Pairing, alpha: float, *, on_top: bool = False) -> float | None:
    """The smallest true gap that is found four times in five, or None if none could be.

    A gap is part of the disagreement seen. With `on_top`, it is a change that would add to it.
    """
    if pairing.groups < fewest_groups(alpha):
        return None
    groups, seen = pairing.effective_groups, _disagreement(pairing)
    noise = max(0.0, seen - abs(pairing.difference)) if on_top else 0.0

    def margin(gap: float) -> float:
        return _margin(groups, gap, min(1, max(seen, noise + gap)), alpha)

    return 1.0 if margin(1) <= 0 else float(optimize.brentq(margin, 0, 1))


def tasks_to_resolve(pairing: Pairing, alpha: float) -> int | None:
    """How many more tasks, grouped like these, would show the gap seen, if it is the true one."""
    gap = abs(pairing.difference)
    if gap < 1e-6:
        return None
    disagreement = max(gap, _disagreement(pairing))
    groups = optimize.brentq(_margin, 1e-3, 1e15, args=(gap, disagreement, alpha))
    needed = max(groups / pairing.effective_groups, fewest_groups(alpha) / pairing.groups)
    return max(1, math.ceil(pairing.tasks * (needed - 1)))


def _disagreement(pairing: Pairing) -> float:
    """The share of groups that, flipping whole, would give the variance seen."""
    variance = float(np.square(pairing.sums).sum()) / pairing.tasks**2
    return min(1.0, pairing.effective_groups * variance)


def _margin(groups: float, gap: float, disagreement: float, alpha: float) -> float:
    """Above zero when McNemar's test has the power: Connor's formula, corrected for continuity."""
    bar = 1 + special.ndtri(1 - alpha) * math.sqrt(groups * disagreement)
    spread = math.sqrt(groups * max(0, disagreement - gap**2))
    return float(groups * gap - bar - special.ndtri(POWER) * spread)
