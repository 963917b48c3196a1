"""Put arms on an equal footing before they are ranked."""

from dataclasses import replace

import pandas as pd

from patternbench.analysis.intervals import TASK
from patternbench.analysis.load import Runs
from patternbench.analysis.summary import ArmSummary, summarise
from patternbench.settings import Prices

COSTS = ["latency_s", "input_tokens_known", "output_tokens_known"]


def on_shared_tasks(runs: Runs, labels: list[str]) -> Runs:
    """These arms, on the tasks that they all ran.

    An arm that ran few of the others' tasks is left out, where keeping it would cost more
    episodes than it brings.
    """
    episodes = runs.episodes[runs.episodes["arm"].isin(labels)]
    if len(episodes):
        ran = episodes.groupby([*TASK, "arm"]).size().unstack().notna()
        choices = [ran.loc[:, ran[ran[arm]].all()] for arm in ran]
        fullest = ran.sum().sort_values(ascending=False, kind="stable").index
        choices += [ran[fullest[:count]] for count in range(1, len(fullest) + 1)]
        chosen = max(choices, key=_worth)
        tasks = chosen.index[chosen.all(axis="columns")]
        shared = pd.MultiIndex.from_frame(episodes[TASK]).isin(tasks)
        episodes = episodes[shared & episodes["arm"].isin(chosen.columns)]
    arms = runs.arms[runs.arms["arm"].isin(episodes["arm"])]
    return replace(runs, arms=arms, episodes=episodes)


def _worth(ran: pd.DataFrame) -> tuple[bool, int, int]:
    tasks, arms = int(ran.all(axis="columns").sum()), len(ran.columns)
    return tasks > 0 and arms > 1, tasks * arms, arms


def summarise_at_worst(runs: Runs, prices: Prices) -> list[ArmSummary]:
    """Scores and costs with losses at their worst, beside the counts of what really happened."""
    arms = zip(summarise(with_losses_at_worst(runs), prices), summarise(runs), strict=True)
    return [replace(worst, outcomes=real.outcomes, graded=real.graded) for worst, real in arms]


def with_losses_at_worst(runs: Runs) -> Runs:
    """An episode with no verdict counts as wrong, and one cut short as its arm's dearest."""
    episodes = runs.episodes.copy()
    lost = episodes["outcome"] == "server_error"
    episodes.loc[lost, COSTS] = episodes.groupby("arm")[COSTS].transform("max")[lost]
    for name in ("input_tokens", "output_tokens"):
        episodes.loc[lost, name] = episodes.loc[lost, f"{name}_known"]
    episodes.loc[lost, "outcome"] = "answered"
    return replace(runs, episodes=episodes.fillna({"correct": False}))
