"""What each arm would have scored, had its episodes been cut off at a cap."""

import math
from typing import Literal

import numpy as np
import pandas as pd

from patternbench.analysis.intervals import TASK
from patternbench.records.episode import EpisodeRecord

Unit = Literal["tokens", "seconds"]
# Caps run 1, 1.2, 1.5, 2... in each power of ten, over at most this many powers.
ROUND_NUMBERS = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
DECADES = 4


class Curves:
    """Collects each moment at which an episode's standing answer turned right or wrong."""

    def __init__(self, episodes: pd.DataFrame) -> None:
        self._episodes = episodes
        self._turns: list[tuple[int, int, float, float]] = []

    def add(self, row: int, record: EpisodeRecord) -> None:
        # An earlier answer's text says nothing of the state, or the calls, behind it.
        text_alone = record.state is None and record.failure != "forbidden_call"
        moments: list[tuple[bool | None, int | None, float | None]] = [
            (attempt.correct, attempt.tokens, attempt.elapsed_s)
            for attempt in record.attempts
            if text_alone and attempt.correct is not None and attempt.elapsed_s is not None
        ]
        moments.append((record.correct, record.tokens, record.latency_s))
        standing = False
        for correct, spent, seconds in moments:
            if bool(correct) != standing:
                standing = not standing
                if spent is None or "undercounted" in record.flags:
                    # What is not known fits under no cap, and spares no right answer.
                    cost = math.inf if standing else self._turns[-1][2]
                else:
                    cost = spent
                self._turns.append((row, 1 if standing else -1, cost, seconds or 0))

    def under(self, unit: Unit) -> pd.DataFrame:
        graded = self._episodes[self._episodes["correct"].notna()]
        repeats = graded.groupby(["arm", *TASK])["correct"].transform("size")
        # Each task weighs the same, however often it ran.
        weights = 1 / repeats / (1 / repeats).groupby(graded["arm"]).transform("sum")
        turns = pd.DataFrame(self._turns, columns=["row", "change", "tokens", "seconds"])
        turns = turns.join(pd.DataFrame({"arm": graded["arm"], "weight": weights}), on="row")
        gain = turns["change"] * turns["weight"]
        scores = {
            cap: gain.where(turns[unit] <= cap, 0).groupby(turns["arm"]).sum()
            for cap in _caps(turns[unit].astype(float))
        }
        table = pd.DataFrame(scores, graded["arm"].unique(), dtype=float)
        return table.fillna(0).round(12).clip(0, 1)


def _caps(costs: pd.Series) -> list[float]:
    """Round numbers from just under the least cost to just over the greatest."""
    costs = costs[np.isfinite(costs) & (costs > 0)]
    if costs.empty:
        return []
    least, most = max(costs.min(), costs.max() / 10**DECADES), costs.max()
    powers = range(math.floor(math.log10(least)) - 1, math.ceil(math.log10(most)) + 1)
    caps = [float(f"{number}e{power}") for power in powers for number in ROUND_NUMBERS]
    return caps[np.searchsorted(caps, least) - 1 : np.searchsorted(caps, most) + 1]
