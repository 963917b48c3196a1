"""The one arm to ship, and how far it could be behind the most accurate."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from patternbench.analysis.comparisons import Scores
from patternbench.analysis.costs import CostUnit
from patternbench.analysis.summary import ArmSummary

# The level for data that `choose` has looked at as they came. By simulation, it then holds at 5%.
SEQUENTIAL_ALPHA = 0.005


@dataclass(frozen=True)
class Ship:
    """`recommend --json`'s `ship`. Accuracies and gaps run from 0 to 1."""

    label: str
    pattern: str
    model: str
    protocol: str
    # The most that it could be behind the most accurate arm.
    behind_at_most: float
    # What that bound would be on four times the tasks, if the gaps seen held.
    behind_on_more_tasks: float
    # Its figures on the tasks that it was ranked on.
    arm: ArmSummary
    # The accuracy that halving the cost is worth.
    cost_weight: float
    # The weights over which it is the pick among the ranked arms. None means no upper end.
    holds_from: float
    holds_to: float | None
    # Labels of the arms that cannot be the most accurate, and of the others that could.
    ruled_out: list[str]
    open: list[str]
    # By label, the score of each ranked arm, in the order of their ranks.
    scores: dict[str, float]

    @property
    def rivals(self) -> list[str]:
        return [label for label in self.open + self.ruled_out if label != self.label]


def doublings(costs: ArrayLike, whole: ArrayLike) -> NDArray[np.float64]:
    """Return log2 of each cost. One that is not `whole` counts as the highest.

    A free arm counts as half the cheapest other.
    """
    given = np.asarray(costs, dtype=float)
    given = np.where(whole, given, given.max())
    return np.log2(np.where(given > 0, given, given[given > 0].min(initial=given.max() or 1) / 2))


def ranking(
    accuracy: ArrayLike, log_costs: ArrayLike, whole: ArrayLike, weight: float
) -> list[int]:
    """Return the indexes, highest score first. An arm with nothing right never wins by its cost."""
    shares, logs = np.asarray(accuracy, dtype=float), np.asarray(log_costs, dtype=float)
    scores = np.round(shares - weight * logs, 9)
    return list(map(int, np.lexsort((logs, ~np.asarray(whole), -scores, shares == 0))))


def highest(accuracy: ArrayLike, log_costs: ArrayLike, whole: ArrayLike, weight: float) -> int:
    return ranking(accuracy, log_costs, whole, weight)[0]


def log_costs(arms: Sequence[ArmSummary], unit: CostUnit) -> tuple[NDArray[np.float64], ArrayLike]:
    """Return log2 of the most that each arm costs, and whether that has a bound."""
    least, most = np.transpose([arm.cost(unit) for arm in arms])
    whole = np.isfinite(most)
    return doublings(np.where(whole, most, least), whole), whole


def confidence(alpha: float, arms: int) -> float:
    """Return the two-sided level at which the one-sided bounds on all rivals hold together.

    A lone rival counts as two, since the interval's coverage is only approximate.
    """
    return 1 - 2 * alpha / max(2, arms - 1)


def pick(
    ranked: Sequence[ArmSummary],
    others: Sequence[str],
    scores: Scores,
    unit: CostUnit,
    weight: float,
    alpha: float,
) -> Ship:
    """Pick among the `ranked` arms. The `others` ran fewer tasks, and count only as rivals."""
    accuracy = np.array([arm.accuracy or 0 for arm in ranked])
    logs, whole = log_costs(ranked, unit)
    at, *_ = order = ranking(accuracy, logs, whole, weight)
    arm, labels = ranked[at], [*(arm.label for arm in ranked), *others]
    level = confidence(alpha, len(labels))

    bounds, narrower, ruled_out = [0.0], [0.0], set()
    for one, other in permutations(labels, 2):
        # A lost or unsure episode counts against `one`.
        pair = scores.pair(scores.worst[one], scores.best[other])
        least, gap = (pair.interval(level)[0], pair.difference) if pair.tasks else (-1.0, -1.0)
        if least > 0:
            ruled_out.add(other)
        if one == arm.label:
            bounds.append(-least)
            narrower.append(-(least + gap) / 2)

    lead, extra = (accuracy[at] - accuracy)[accuracy > 0], (logs[at] - logs)[accuracy > 0]
    ends = lead[extra > 0] / extra[extra > 0]
    return Ship(
        arm.label,
        arm.pattern,
        arm.model,
        arm.protocol,
        behind_at_most=max(bounds),
        behind_on_more_tasks=max(narrower),
        arm=arm,
        cost_weight=weight,
        # A tie gives -0.0, which would be printed with its sign.
        holds_from=abs(float((lead[extra < 0] / extra[extra < 0]).max(initial=0))),
        holds_to=float(ends.min()) if len(ends) else None,
        ruled_out=[label for label in labels if label in ruled_out],
        open=[label for label in labels if label not in (*ruled_out, arm.label)],
        scores={labels[n]: float(accuracy[n] - weight * logs[n]) for n in order},
    )
