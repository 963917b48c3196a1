"""95% intervals for an accuracy. The unit is the task, and tasks of a group are not independent."""

import numpy as np
import pandas as pd
from scipy import stats

# The columns that name a task.
TASK = ["suite", "task", "task_hash"]


def task_scores(episodes: pd.DataFrame) -> pd.DataFrame:
    """One row a task, for one arm: verdicts `n`, `right`, their ratio `score`, and `cluster`."""
    graded = episodes[episodes["correct"].notna()]
    tasks = (
        graded.groupby(TASK)
        .agg(n=("correct", "size"), right=("correct", "sum"), group=("group", "first"))
        .reset_index()
        .astype({"n": int, "right": int})
    )
    return tasks.assign(score=tasks["right"] / tasks["n"], cluster=cluster_of(tasks))


def cluster_of(tasks: pd.DataFrame) -> pd.Series:
    """Number the groups. A task with none stands alone, but for other versions of itself."""
    template = [tasks["suite"], tasks["group"].isna(), tasks["group"].fillna(tasks["task"])]
    return tasks.groupby(template).ngroup()


def interval(tasks: pd.DataFrame) -> tuple[float, float]:
    """Wilson for independent single episodes, and otherwise Korn-Graubard."""
    if tasks["cluster"].is_unique and (tasks["n"] == 1).all():
        wilson = stats.binomtest(int(tasks["right"].sum()), len(tasks)).proportion_ci(
            0.95, "wilson"
        )
        return float(wilson.low), float(wilson.high)
    return _korn_graubard(tasks["score"], tasks["cluster"])


def _korn_graubard(scores: pd.Series, clusters: pd.Series) -> tuple[float, float]:
    """Clopper-Pearson at the number of independent tasks that would give the same variance."""
    n, groups, share = len(scores), clusters.nunique(), float(scores.mean())
    if groups < 2:
        return 0.0, 1.0
    if share in (0, 1):
        # Nothing shows how alike a group's tasks are, so take each group as a single trial.
        size = n**2 / float(np.square(clusters.value_counts()).sum())
    else:
        residuals = (scores - share).groupby(clusters).sum()
        variance = groups / (groups - 1) * float(np.square(residuals).sum()) / n**2
        size = min(n, share * (1 - share) / variance) if variance else n
        size *= float(stats.t.ppf(0.975, n - 1) / stats.t.ppf(0.975, groups - 1)) ** 2
    right, wrong = size * share, size * (1 - share)
    low = stats.beta.ppf(0.025, right, wrong + 1) if right else 0
    high = stats.beta.ppf(0.975, right + 1, wrong) if wrong else 1
    return float(low), float(high)
