"""Every pair of arms, compared on the tasks that both have."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from patternbench.analysis.load import Runs
from patternbench.analysis.statistics import (
    ALPHA,
    TASK,
    Pairing,
    cluster_of,
    detectable_gap,
    holm,
    tasks_to_resolve,
)


@dataclass(frozen=True)
class Comparison:
    """An entry of `summary.json`'s `comparisons`. `a` and `b` are labels of arms."""

    a: str
    b: str
    # Tasks on which both have a sure verdict, their groups, and tasks on which only one has.
    tasks: int
    groups: int
    left_out: int
    # Tasks on which a did better, and worse.
    wins: int
    losses: int
    # The accuracy of a less that of b.
    difference: float
    # Its 95% interval, uncorrected. Like `resolved`, it holds however lost and unsure episodes go.
    ci_low: float
    ci_high: float
    # Two-sided, before and after Holm's correction, and whether that shows a difference.
    p_value: float
    p_adjusted: float
    resolved: bool
    # The true gap that these tasks would detect, and how many more would resolve the gap seen.
    detectable_gap: float | None
    more_tasks: int | None

    def lead(self, arm: str) -> tuple[float, float]:
        """Return how far `arm` is ahead of the other, and how far ahead it could be."""
        return (
            (self.difference, self.ci_high) if arm == self.a else (-self.difference, -self.ci_low)
        )


class Scores:
    """Verdicts by task and try, a column an arm: lost and unsure ones left out, wrong, right."""

    def __init__(self, episodes: pd.DataFrame) -> None:
        episodes = episodes.sort_values(["seed", "repeat"], kind="stable")
        task = episodes.groupby(TASK).ngroup()
        tries = episodes.groupby([task, "arm"]).cumcount()
        verdicts = episodes["correct"].astype(float)
        verdicts.index = pd.MultiIndex.from_arrays([task, tries, episodes["arm"]])
        self.known, self.worst, self.best = (
            scores.unstack() for scores in (verdicts, verdicts.fillna(0), verdicts.fillna(1))
        )
        self._tasks = self.known.index.get_level_values(0).to_numpy()
        self._clusters = cluster_of(episodes.groupby(TASK)["group"].first().reset_index())

    def by_task(self, verdicts: pd.Series) -> NDArray[np.float64]:
        values = verdicts.to_numpy()
        counts = np.bincount(self._tasks, ~np.isnan(values))
        return np.bincount(self._tasks, np.nan_to_num(values)) / np.where(counts, counts, np.nan)

    def pair(self, ours: pd.Series, theirs: pd.Series) -> Pairing:
        return Pairing(self.by_task(ours) - self.by_task(theirs), self._clusters)

    def matched(self, ours: pd.Series, theirs: pd.Series) -> Pairing:
        """Pair only the tries that both had, since unequal repeats would bias the test."""
        return Pairing(self.by_task(ours - theirs), self._clusters)


def compare(runs: Runs) -> list[Comparison]:
    if runs.episodes.empty:
        return []
    scores = Scores(runs.episodes)
    known, worst, best = scores.known, scores.worst, scores.best
    labels = [label for label in runs.arms["arm"] if label in known]
    pairs = {
        (a, b): pairing
        for a, b in combinations(labels, 2)
        if (pairing := scores.pair(known[a], known[b])).tasks
    }
    p_values = [scores.matched(known[a], known[b]).p_value() for a, b in pairs]
    # A lead must not depend on which episodes happened to be lost or unsure.
    leads = [(a, b) if pairing.difference > 0 else (b, a) for (a, b), pairing in pairs.items()]
    cautious = holm([2 * scores.matched(worst[a], best[b]).p_values()[1] for a, b in leads])
    alpha = ALPHA / 2 / max(1, len(pairs))
    found = []
    for ((a, b), pairing), p_value, p_adjusted, p_cautious in zip(
        pairs.items(), p_values, holm(p_values), cautious, strict=True
    ):
        alone = np.isnan(scores.by_task(known[a])) != np.isnan(scores.by_task(known[b]))
        found.append(
            Comparison(
                a=a,
                b=b,
                tasks=pairing.tasks,
                groups=pairing.groups,
                left_out=int(alone.sum()),
                wins=int((pairing.differences > 0).sum()),
                losses=int((pairing.differences < 0).sum()),
                difference=pairing.difference,
                ci_low=min(pairing.difference, scores.pair(worst[a], best[b]).interval()[0]),
                ci_high=max(pairing.difference, scores.pair(best[a], worst[b]).interval()[1]),
                p_value=p_value,
                p_adjusted=p_adjusted,
                resolved=max(p_adjusted, p_cautious) <= ALPHA,
                detectable_gap=detectable_gap(pairing, alpha),
                more_tasks=tasks_to_resolve(pairing, alpha) if p_adjusted > ALPHA else None,
            )
        )
    return found
