"""What each arm scored, and what it cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb
from statistics import fmean

import pandas as pd

from patternbench.analysis.intervals import interval, task_scores
from patternbench.analysis.load import Runs


@dataclass(frozen=True)
class ArmSummary:
    """An entry of `summary.json`'s `arms`. A figure with nothing to rest on is None."""

    label: str
    pattern: str
    model: str
    protocol: str
    variant: str
    episodes: int
    # Episodes with a verdict, the tasks that they cover, and planned episodes without one.
    graded: int
    tasks: int
    missing: int
    accuracy: float | None
    ci_low: float | None
    ci_high: float | None
    pass_hat_k: dict[int, float]
    latency_p50_s: float | None
    latency_p95_s: float | None
    model_calls_mean: float | None
    tool_calls_mean: float | None
    input_tokens_mean: float | None
    output_tokens_mean: float | None
    input_tokens_lower_bound: bool
    output_tokens_lower_bound: bool
    outcomes: dict[str, int]

    @property
    def complete(self) -> bool:
        return not self.missing and self.graded == self.episodes

    @property
    def tokens_mean(self) -> float | None:
        if self.input_tokens_mean is None or self.output_tokens_mean is None:
            return None
        return self.input_tokens_mean + self.output_tokens_mean

    @property
    def tokens_lower_bound(self) -> bool:
        return self.input_tokens_lower_bound or self.output_tokens_lower_bound


def summarise(runs: Runs) -> list[ArmSummary]:
    rows = runs.episodes.groupby("arm").indices
    return [
        _summarise(arm, runs.episodes.iloc[rows.get(arm["arm"], [])])
        for _, arm in runs.arms.iterrows()
    ]


def _summarise(arm: pd.Series, episodes: pd.DataFrame) -> ArmSummary:
    tasks = task_scores(episodes)
    low, high = interval(tasks) if len(tasks) else (None, None)
    # An episode that the server cut short would pass for a quick and cheap one.
    ran = episodes[episodes["outcome"] != "server_error"]
    return ArmSummary(
        label=arm["arm"],
        pattern=arm["pattern"],
        model=arm["model"],
        protocol=arm["protocol"],
        variant=arm["variant"],
        episodes=len(episodes),
        graded=int(tasks["n"].sum()),
        tasks=len(tasks),
        missing=int(arm["missing"]),
        accuracy=_mean(tasks["score"]),
        ci_low=low,
        ci_high=high,
        pass_hat_k=_pass_hat_k(tasks),
        latency_p50_s=_quantile(ran["latency_s"], 0.5),
        latency_p95_s=_quantile(ran["latency_s"], 0.95),
        model_calls_mean=_mean(ran["model_calls"]),
        tool_calls_mean=_mean(ran["tool_calls"]),
        input_tokens_mean=_mean(ran["input_tokens_known"]),
        output_tokens_mean=_mean(ran["output_tokens_known"]),
        input_tokens_lower_bound=bool(ran["input_tokens"].isna().any()),
        output_tokens_lower_bound=bool(ran["output_tokens"].isna().any()),
        outcomes={str(name): int(n) for name, n in episodes["outcome"].value_counts().items()},
    )


def _mean(values: pd.Series) -> float | None:
    return float(values.mean()) if len(values) else None


def _quantile(values: pd.Series, share: float) -> float | None:
    return float(values.quantile(share)) if len(values) else None


def _pass_hat_k(tasks: pd.DataFrame) -> dict[int, float]:
    """The chance that k tries at a task all succeed, for each k that every task has."""
    counts = list(zip(tasks["right"].tolist(), tasks["n"].tolist(), strict=True))
    most = min((n for _, n in counts), default=0)
    return {k: fmean(comb(c, k) / comb(n, k) for c, n in counts) for k in range(1, most + 1)}


def frontier(points: Sequence[tuple[float, float]]) -> list[int]:
    """Which (cost, accuracy) points no other beats on one count and matches on the other."""
    return [
        index
        for index, point in sorted(enumerate(points), key=lambda entry: entry[1])
        if not any(o[0] <= point[0] and o[1] >= point[1] and o != point for o in points)
    ]
