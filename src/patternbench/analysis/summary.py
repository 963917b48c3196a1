"""What each arm scored, and what it cost."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import comb, inf
from statistics import fmean

import pandas as pd

from patternbench.analysis.costs import CostUnit
from patternbench.analysis.load import Runs, ungraded
from patternbench.analysis.statistics import TASK, interval, task_scores
from patternbench.analysis.unsure import estimate, with_unsure_as
from patternbench.records.episode import LOST
from patternbench.records.settings import Price, Prices


@dataclass(frozen=True)
class ArmSummary:
    """An entry of `summary.json`'s `arms`. A figure with no data is None.

    The file adds the figures of the charts (`accuracy_by_*`, `accuracy_under_*`, `tokens_by_*`,
    `seconds_by_phase`), `failures` by cause, and `judge`: attempts by the grader's verdict and the
    pattern's own. In those figures an unsure answer is wrong, and in their `*_high` twins right.
    """

    label: str
    pattern: str
    model: str
    protocol: str
    # The settings in which it differs between runs, and the roles with a model of their own.
    variant: str
    role_models: dict[str, str]
    # Whether it had the grader's verdict, as no deployed agent does.
    upper_bound: bool
    episodes: int
    # Episodes that are right, wrong or unsure, their tasks, and planned episodes that are not.
    graded: int
    tasks: int
    missing: int
    # Answers on which a rule could not tell, and no judge or person has decided.
    unsure: int
    # Whether a race or `choose` stopped it early, and whether it cannot run some of the tasks.
    dropped: bool
    partial: bool
    # With unsure answers right as often as the rest, all wrong, and all right.
    accuracy: float | None
    accuracy_low: float | None
    accuracy_high: float | None
    # Accuracy's 95% interval, however the unsure answers fall.
    ci_low: float | None
    ci_high: float | None
    # The accuracy if every episode that is unsure or has no verdict were wrong.
    accuracy_at_worst: float | None
    # The accuracy with no leniency in grading.
    strict_accuracy: float | None
    # By k, the chance that any, and that all, of k tries succeed. Unsure is right in `*_high`.
    pass_at_k: dict[int, float]
    pass_hat_k: dict[int, float]
    pass_at_k_high: dict[int, float]
    pass_hat_k_high: dict[int, float]
    # The episodes that its figures of time rest on, and their tasks.
    timed_episodes: int
    timed_tasks: int
    # From here on, figures are per episode, without those lost to a server error.
    latency_p50_s: float | None
    latency_p95_s: float | None
    # Seconds in model calls, less the queue. Where no call was seen, the whole latency.
    model_s_mean: float | None
    model_calls_mean: float | None
    tool_calls_mean: float | None
    # The reference's calls, and those beyond them, over the tasks that have a reference.
    reference_calls_mean: float | None
    excess_calls_mean: float | None
    input_tokens_mean: float | None
    output_tokens_mean: float | None
    # All tokens spent, for each right answer.
    input_tokens_per_correct: float | None
    output_tokens_per_correct: float | None
    # Whether some counts are unknown.
    input_tokens_lower_bound: bool
    output_tokens_lower_bound: bool
    money_mean: float | None
    money_per_correct: float | None
    money_lower_bound: bool
    # The means with each unknown count at its greatest. None if nothing bounds one.
    tokens_at_most: float | None
    money_at_most: float | None
    # Episodes by outcome.
    outcomes: dict[str, int]
    # The label as people are shown it. It is not exported.
    short_name: str = ""

    @property
    def complete(self) -> bool:
        return not self.missing and self.graded == self.episodes

    @property
    def contends(self) -> bool:
        """Whether it can be on a frontier."""
        is_all_unsure = 0 < self.unsure == self.graded
        return self.complete and not (
            self.dropped or self.partial or self.upper_bound or is_all_unsure
        )

    @property
    def tokens_mean(self) -> float | None:
        if self.input_tokens_mean is None or self.output_tokens_mean is None:
            return None
        return self.input_tokens_mean + self.output_tokens_mean

    @property
    def tokens_lower_bound(self) -> bool:
        return self.input_tokens_lower_bound or self.output_tokens_lower_bound

    def cost(self, unit: CostUnit) -> tuple[float, float]:
        """Return the least and the most that its mean cost can be."""
        least, most = {
            "tokens": (self.tokens_mean, self.tokens_at_most),
            "model time": (self.model_s_mean, self.model_s_mean),
            "money": (self.money_mean, self.money_at_most),
        }[unit]
        return least or 0, inf if most is None else most


def summarise(runs: Runs, prices: Prices | None = None) -> list[ArmSummary]:
    rows, prices = runs.episodes.groupby("arm").indices, prices or Prices()
    return [
        replace(
            _summarise(
                arm,
                runs.episodes.iloc[rows.get(arm["arm"], [])],
                prices.of_all([arm["model"], *arm["role_models"].values()]),
            ),
            short_name=runs.shorten(arm["arm"]),
        )
        for _, arm in runs.arms.iterrows()
    ]


def _summarise(arm: pd.Series, episodes: pd.DataFrame, price: Price) -> ArmSummary:
    episodes = with_unsure_as(episodes, False)
    tasks = task_scores(episodes)
    at_best = task_scores(with_unsure_as(episodes, True)) if episodes["unsure"].any() else tasks
    low, high = (interval(tasks)[0], interval(at_best)[1]) if len(tasks) else (None, None)
    least, most = _mean(tasks["score"]), _mean(at_best["score"])
    # An episode that the server cut short would look quick and cheap.
    ran = episodes[~episodes["outcome"].isin(LOST)]
    inputs, input_bound = mean_tokens(ran, "input")
    outputs, output_bound = mean_tokens(ran, "output")
    timed = episodes[episodes["timed"]]
    seconds = _mean(timed["latency_s"])
    money = price.charge(inputs or 0, outputs or 0, seconds or 0)
    money_bound = (input_bound and bool(price.input)) or (output_bound and bool(price.output))
    money_bound |= len(ran) > 0 and seconds is None and bool(price.gpu_hour)
    if ran.empty or (money_bound and not money):
        money = None
    most_in, most_out = (_mean(ran[f"{side}_tokens_at_most"]) or 0 for side in ("input", "output"))
    most_money = price.charge(most_in, most_out, inf if seconds is None else seconds)
    gradable = episodes[~ungraded(episodes)]
    graded = episodes[episodes["correct"].notna()]
    right = estimate(_mean(graded["correct"]) or 0, _mean(graded["unsure"]) or 0)

    def per_correct(mean: float | None) -> float | None:
        return mean / right if right and mean is not None else None

    return ArmSummary(
        label=arm["arm"],
        pattern=arm["pattern"],
        model=arm["model"],
        protocol=arm["protocol"],
        variant=arm["variant"],
        role_models=arm["role_models"],
        upper_bound=bool(arm["upper_bound"]),
        episodes=len(episodes),
        graded=len(graded),
        tasks=len(tasks),
        missing=int(arm["missing"]),
        unsure=int(episodes["unsure"].sum()),
        dropped=bool(arm["dropped"]),
        partial=bool(arm["partial"]),
        accuracy=None if least is None or most is None else estimate(least, most - least),
        accuracy_low=least,
        accuracy_high=most,
        ci_low=low,
        ci_high=high,
        accuracy_at_worst=_over_tasks(gradable, gradable["correct"].fillna(False)),
        strict_accuracy=None if graded["strict"].hasnans else _over_tasks(graded, graded["strict"]),
        pass_at_k=_any_of_k(tasks),
        pass_hat_k=_all_of_k(tasks),
        pass_at_k_high=_any_of_k(at_best),
        pass_hat_k_high=_all_of_k(at_best),
        timed_episodes=len(timed),
        timed_tasks=len(timed.drop_duplicates(TASK)),
        latency_p50_s=_quantile(timed["latency_s"], 0.5),
        latency_p95_s=_quantile(timed["latency_s"], 0.95),
        model_s_mean=_mean(timed["model_s"]),
        model_calls_mean=None if ran["model_calls"].hasnans else _mean(ran["model_calls"]),
        tool_calls_mean=None if ran["tool_calls"].hasnans else _mean(ran["tool_calls"]),
        reference_calls_mean=_mean(ran["reference_calls"]),
        excess_calls_mean=_mean((ran["tool_calls"] - ran["reference_calls"]).clip(lower=0)),
        input_tokens_mean=inputs,
        output_tokens_mean=outputs,
        input_tokens_per_correct=per_correct(inputs),
        output_tokens_per_correct=per_correct(outputs),
        input_tokens_lower_bound=input_bound,
        output_tokens_lower_bound=output_bound,
        money_mean=money,
        money_per_correct=per_correct(money),
        money_lower_bound=money_bound,
        tokens_at_most=None if ran.empty or most_in + most_out == inf else most_in + most_out,
        money_at_most=None if ran.empty or most_money == inf else most_money,
        outcomes={str(name): int(n) for name, n in episodes["outcome"].value_counts().items()},
    )


def _all_of_k(tasks: pd.DataFrame) -> dict[int, float]:
    counts = list(zip(tasks["right"].tolist(), tasks["n"].tolist(), strict=True))
    tries = range(1, min((n for _, n in counts), default=0) + 1)
    return {k: fmean(comb(c, k) / comb(n, k) for c, n in counts) for k in tries}


def _any_of_k(tasks: pd.DataFrame) -> dict[int, float]:
    all_wrong = _all_of_k(tasks.assign(right=tasks["n"] - tasks["right"]))
    return {k: 1 - chance for k, chance in all_wrong.items()}


def mean_tokens(episodes: pd.DataFrame, side: str) -> tuple[float | None, bool]:
    """Return the mean of the counts that are known, and whether that is only a lower bound."""
    undercounted = any("undercounted" in flags for flags in episodes["flags"])
    bound = undercounted or episodes[f"{side}_tokens"].hasnans
    mean = _mean(episodes[f"{side}_tokens_known"])
    return None if bound and not mean else mean, bound


def _over_tasks(episodes: pd.DataFrame, verdicts: pd.Series) -> float | None:
    return _mean(verdicts.groupby([episodes[name] for name in TASK]).mean())


def _mean(values: pd.Series) -> float | None:
    return float(values.mean()) if values.count() else None


def _quantile(values: pd.Series, share: float) -> float | None:
    return float(values.quantile(share)) if len(values) else None


def frontier(points: Sequence[tuple[float, float]]) -> list[int]:
    """Return the indices of the (cost, accuracy) points that are on the Pareto frontier."""
    return [
        index
        for index, point in sorted(enumerate(points), key=lambda entry: entry[1])
        if not any(o[0] <= point[0] and o[1] >= point[1] and o != point for o in points)
    ]
