"""The suites that are too easy, or too hard, to separate the agents."""

from dataclasses import dataclass
from itertools import combinations

import pandas as pd

from patternbench.analysis.comparisons import Scores
from patternbench.analysis.load import Runs
from patternbench.analysis.statistics import TASK, cluster_of, interval, task_scores

CONTROL = "direct"
# Each agent's share of right answers, or of wrong ones, and the low end of their joint interval.
NEARLY_ALL = 0.9
MOST = 0.7
# On fewer independent tasks than this, no interval lies above `MOST`.
FEWEST_GROUPS = 11


@dataclass(frozen=True)
class Extreme:
    """An entry of `recommend --json`'s `too_easy` or `too_hard`."""

    # One suite, or all those that are too small to judge alone.
    suites: list[str]
    # The tasks that two agents or more ran, the agents' episodes on them, and the right ones.
    tasks: int
    episodes: int
    right: int
    # Whether some of these tasks are tagged `easy`, and some are not.
    has_easier_tasks: bool


def extreme_suites(runs: Runs, verdict: bool) -> list[Extreme]:
    """Return the suites on which nearly all of the agents' episodes have this verdict."""
    arms = runs.arms[~runs.arms["upper_bound"]]
    episodes = runs.episodes.loc[runs.episodes["arm"].isin(arms["arm"])]
    episodes = episodes[["arm", *TASK, "pattern", "group", "tags", "seed", "repeat", "correct"]]
    is_control = episodes["pattern"].isin(_controls(runs))
    agents, controls = episodes[~is_control], episodes[is_control]
    agents = agents[agents.groupby(TASK)["arm"].transform("nunique") > 1]
    found = [part for part in _parts(agents) if _nearly_all(part, verdict) and not _separates(part)]
    if not verdict:
        # If a model solves them with no tools, the fault is the agents'.
        found = [part for part in found if not _solves_many(controls, part)]
    # Small leads on several suites may add up to a clear one.
    if len(found) > 1 and _separates(pd.concat(found)):
        return []
    return list(map(_count, found))


def _controls(runs: Runs) -> set[str]:
    """Return the names of `direct`, its variants and its levels of thinking."""
    return {CONTROL} | {
        pattern
        for manifest in runs.manifests
        for pattern, files in manifest.patterns.items()
        if [name for name in files if name.endswith(".py")] == [f"{CONTROL}.py"]
    }


def _parts(episodes: pd.DataFrame) -> list[pd.DataFrame]:
    """Split by suite. Small suites go together, by their size and never by their results."""
    groups = cluster_of(episodes).groupby(episodes["suite"]).transform("nunique")
    is_small = groups < FEWEST_GROUPS
    parts = [part for _, part in episodes[~is_small].groupby("suite")]
    return [*parts, episodes[is_small]] if is_small.any() else parts


def _nearly_all(episodes: pd.DataFrame, verdict: bool) -> bool:
    # An episode that is lost or unsure counts against the claim.
    agreeing = episodes.assign(correct=(episodes["correct"] == verdict).fillna(False))
    least = round(_accuracies(agreeing).min(), 9)
    return bool(least >= NEARLY_ALL and interval(task_scores(agreeing))[0] > MOST)


def _solves_many(controls: pd.DataFrame, part: pd.DataFrame) -> bool:
    on_same_tasks = controls.merge(part[TASK].drop_duplicates())
    return bool((_accuracies(on_same_tasks) > 1 - MOST).any())


def _accuracies(episodes: pd.DataFrame) -> pd.Series:
    return episodes.groupby(["arm", *TASK])["correct"].mean().groupby("arm").mean()


def _separates(episodes: pd.DataFrame) -> bool:
    """Say whether some pair's gap has an interval that leaves out zero, before any correction."""
    scores = Scores(episodes)
    pairs = (scores.pair(a, b) for (_, a), (_, b) in combinations(scores.known.items(), 2))
    intervals = (pair.interval() for pair in pairs if pair.tasks)
    return any(low > 0 or high < 0 for low, high in intervals)


def _count(episodes: pd.DataFrame) -> Extreme:
    tasks = episodes.drop_duplicates(TASK)
    return Extreme(
        suites=sorted(set(tasks["suite"])),
        tasks=len(tasks),
        episodes=len(episodes),
        right=int(episodes["correct"].sum()),
        has_easier_tasks=0 < sum("easy" in list(tags) for tags in tasks["tags"]) < len(tasks),
    )
