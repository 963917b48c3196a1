"""Choose the episodes that every figure of time rests on."""

import pandas as pd

from patternbench.analysis.statistics import TASK
from patternbench.records.episode import COLD, LOST, RERUN_ALONE


def flagged(episodes: pd.DataFrame, flag: str) -> pd.Series:
    return episodes["flags"].map(lambda flags: flag in flags).astype(bool)


def timed(episodes: pd.DataFrame) -> pd.Series:
    """Mark the episodes of the tasks on which all are `alone_and_warm`, except lost ones.

    If that leaves an arm with none, cold ones are let in, and failing that, all.
    """
    ran = ~episodes["outcome"].isin(LOST)
    alone = (episodes["concurrency"] == 1).astype(bool) & ~flagged(episodes, RERUN_ALONE)
    for fair in (alone & ~flagged(episodes, COLD), alone):
        found = ran & (fair | ~ran).groupby([episodes[name] for name in TASK]).transform("all")
        if episodes.loc[found, "arm"].nunique() == episodes.loc[ran, "arm"].nunique():
            return found.astype(bool)
    return ran
