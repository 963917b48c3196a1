"""Results on parts of the tasks."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from patternbench.analysis.intervals import TASK
from patternbench.analysis.load import Runs

SHAPES = (
    *("no-tool", "single", "chain", "fan-out", "explore"),
    *("recover", "abstain", "multi-turn", "guardrail"),
)
MOST_SLICES = 14


@dataclass(frozen=True)
class Slices:
    """A row for each arm, and a column for each slice."""

    accuracy: pd.DataFrame
    tasks: pd.DataFrame


def by_shape(runs: Runs) -> Slices:
    """Where no task is tagged with a shape, the commonest tags stand in."""
    tagged = runs.episodes[["arm", *TASK, "correct", "tags"]].explode("tags")
    tags = tagged["tags"].value_counts().index.tolist()
    return _sliced(runs, tagged, tagged["tags"], [s for s in SHAPES if s in tags] or tags)


def by_suite(runs: Runs) -> Slices:
    suites = runs.episodes["suite"]
    return _sliced(runs, runs.episodes, suites, suites.value_counts().index.tolist())


def _sliced(runs: Runs, episodes: pd.DataFrame, keys: pd.Series, order: list[str]) -> Slices:
    frame = episodes[["arm", *TASK]].assign(slice=keys, score=episodes["correct"].astype(float))
    scores = frame.groupby(["arm", "slice", *TASK])["score"].mean().groupby(["arm", "slice"])
    place: dict[str, Any] = {"index": runs.arms["arm"].tolist(), "columns": order[:MOST_SLICES]}
    accuracy, tasks = (s.unstack().reindex(**place) for s in (scores.mean(), scores.count()))
    return Slices(accuracy, tasks.fillna(0).astype(int))
