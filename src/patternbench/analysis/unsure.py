"""The ways that unsure answers could fall, and the one figure that ranks an arm which has some."""

from collections.abc import Iterator

import pandas as pd

from patternbench.analysis.statistics import TASK
from patternbench.records.answers import final_answer


def with_unsure_as(episodes: pd.DataFrame, correct: bool) -> pd.DataFrame:
    """Give each unsure answer this verdict. It is never strictly right, whoever decides."""
    unsure = episodes["unsure"]
    return episodes.assign(
        correct=episodes["correct"].mask(unsure, correct),
        strict=episodes["strict"].mask(unsure, False),
    )


def estimate(right: float, unsure: float) -> float:
    """Return the accuracy if unsure answers are right as often as the rest. Both are shares."""
    return min(right / (1 - unsure), right + unsure) if unsure < 1 - 1e-9 else 0.5


def gains_against(episodes: pd.DataFrame, label: str) -> Iterator[pd.Series]:
    """Yield the accuracy that unsure answers add to each arm, in the cases worst for `label`.

    The same answer to a task gets the same verdict in every arm.
    """
    tries = episodes.groupby(["arm", *TASK])["arm"].transform("size")
    weights = 1 / tries / (1 / tries).groupby(episodes["arm"]).transform("sum")
    unsure = episodes.assign(weight=weights)[episodes["unsure"]]
    answers = unsure.assign(answer=unsure["answer"].fillna("").map(final_answer))
    worth = answers.groupby([*TASK, "answer", "arm"])["weight"].sum().unstack(fill_value=0)
    yield 0 * worth.sum()
    yield worth.sum()
    for rival in worth:
        yield worth[worth[rival] > worth.get(label, 0)].sum()
