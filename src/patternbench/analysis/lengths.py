"""Accuracy and tokens against a task's length, which is the number of its reference calls."""

import math
from dataclasses import dataclass

import pandas as pd

from patternbench.analysis.breakdown import Slices, sliced
from patternbench.analysis.load import Runs
from patternbench.analysis.summary import mean_tokens
from patternbench.records.episode import LOST

# Each band's name, and its most calls.
BANDS = {"0-1": 1, "2-3": 3, "4-7": 7, "8-12": 12, "13-18": 18, "19+": math.inf}


@dataclass(frozen=True)
class Lengths(Slices):
    """Its columns are the bands that have tasks."""

    # Means per episode, and whether each is only a lower bound.
    tokens: pd.DataFrame
    lower_bound: pd.DataFrame


def bands(episodes: pd.DataFrame) -> pd.Series:
    """Return each episode's band. A task with no reference has none."""
    calls = episodes["reference_calls"].astype(float)
    return pd.cut(calls, [-1, *BANDS.values()], labels=list(BANDS)).astype(object)


def by_length(runs: Runs) -> Lengths:
    keys = bands(runs.episodes)
    order = [band for band in BANDS if (keys == band).any()]
    found = sliced(runs, runs.episodes, keys, order)
    tokens = pd.DataFrame(math.nan, found.accuracy.index, order)
    lower_bound = pd.DataFrame(False, found.accuracy.index, order)
    ran = runs.episodes.assign(band=keys)[~runs.episodes["outcome"].isin(LOST)]
    for (arm, band), episodes in ran.groupby(["arm", "band"]):
        means, bounds = zip(*(mean_tokens(episodes, s) for s in ("input", "output")), strict=True)
        tokens.at[arm, band] = math.nan if None in means else sum(means)
        lower_bound.at[arm, band] = any(bounds)
    return Lengths(found.accuracy, found.accuracy_high, found.tasks, tokens, lower_bound)
