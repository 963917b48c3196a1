"""Every pair of arms, compared on the tasks that both have."""

from dataclasses import dataclass
from itertools import combinations

import pandas as pd

from patternbench.analysis.intervals import TASK, cluster_of
from patternbench.analysis.load import Runs
from patternbench.analysis.paired import ALPHA, Pairing, holm
from patternbench.analysis.power import detectable_gap, tasks_to_resolve


@dataclass(frozen=True)
class Comparison:
    """An entry of `summary.json`'s `comparisons`. `a` and `b` are labels of arms."""

    a: str
    b: str
    # Tasks on which both have a verdict, their groups, and tasks on which only one has.
    tasks: int
    groups: int
    left_out: int
    wins: int
    losses: int
    # The accuracy of a less that of b.
    difference: float
    ci_low: float
    ci_high: float
    p_value: float
    p_adjusted: float
    resolved: bool
    detectable_gap: float | None
    more_tasks: int | None

    def lead(self, arm: str) -> tuple[float, float]:
        """How far `arm` is ahead of the other, and how far ahead it could be."""
        return (
            (self.difference, self.ci_high) if arm == self.a else (-self.difference, -self.ci_low)
        )


class Scores:
    """A row a task and a column an arm, with lost episodes left out, as wrong, and as right."""

    def __init__(self, episodes: pd.DataFrame) -> None:
        verdicts = episodes["correct"].astype(float)
        keys = [episodes[name] for name in [*TASK, "arm"]]
        self.known, self.worst, self.best = (
            scores.groupby(keys).mean().unstack()
            for scores in (verdicts, verdicts.fillna(0), verdicts.fillna(1))
        )
        self.clusters = cluster_of(episodes.groupby(TASK)["group"].first().reset_index()).to_numpy()

    def pair(self, a: str, b: str) -> Pairing:
        return Pairing(self.known[a] - self.known[b], self.clusters)

    def against(self, a: str, b: str) -> Pairing:
        """As `pair`, had every lost episode gone against `a`."""
        return Pairing(self.worst[a] - self.best[b], self.clusters)


def compare(runs: Runs) -> list[Comparison]:
    if runs.episodes.empty:
        return []
    scores = Scores(runs.episodes)
    labels = [label for label in runs.arms["arm"] if label in scores.known]
    pairs = {pair: found for pair in combinations(labels, 2) if (found := scores.pair(*pair)).tasks}
    p_values = [pairing.p_value() for pairing in pairs.values()]
    # A lead must not rest on which episodes happened to be lost.
    cautious = [
        scores.against(*((a, b) if pairing.difference > 0 else (b, a))).p_values()[1] * 2
        for (a, b), pairing in pairs.items()
    ]
    adjusted = zip(holm(p_values), holm(cautious), strict=True)
    alpha = ALPHA / 2 / max(1, len(pairs))
    return [
        _comparison(scores, a, b, pairing, p_value, p_adjusted, alpha)
        for ((a, b), pairing), p_value, p_adjusted in zip(
            pairs.items(), p_values, adjusted, strict=True
        )
    ]


def _comparison(
    scores: Scores,
    a: str,
    b: str,
    pairing: Pairing,
    p_value: float,
    adjusted: tuple[float, float],
    alpha: float,
) -> Comparison:
    resolved = max(adjusted) <= ALPHA
    return Comparison(
        a=a,
        b=b,
        tasks=pairing.tasks,
        groups=pairing.groups,
        left_out=int((scores.known[a].isna() != scores.known[b].isna()).sum()),
        wins=int((pairing.differences > 0).sum()),
        losses=int((pairing.differences < 0).sum()),
        difference=pairing.difference,
        ci_low=min(pairing.difference, scores.against(a, b).interval()[0]),
        ci_high=max(pairing.difference, -scores.against(b, a).interval()[0]),
        p_value=p_value,
        p_adjusted=adjusted[0],
        resolved=resolved,
        detectable_gap=detectable_gap(pairing, alpha),
        more_tasks=None if resolved else tasks_to_resolve(pairing, alpha),
    )
