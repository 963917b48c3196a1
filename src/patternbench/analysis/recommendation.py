"""Which arm to ship, and how sure that is. Arms are ranked on the tasks that they share."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

import pandas as pd

from patternbench.analysis.comparisons import Comparison, Scores
from patternbench.analysis.costs import CostUnit, cost_unit
from patternbench.analysis.difficulty import CONTROL, Extreme, extreme_suites
from patternbench.analysis.load import Runs, graded
from patternbench.analysis.pick import SEQUENTIAL_ALPHA, Ship, highest, log_costs, pick
from patternbench.analysis.runner_up import RunnerUp, describe_runner_up
from patternbench.analysis.statistics import ALPHA, TASK
from patternbench.analysis.summary import ArmSummary, summarise
from patternbench.analysis.unsure import gains_against
from patternbench.records.episode import LOST, OWN_MODEL
from patternbench.records.settings import COST_WEIGHT, Limits, Prices

NO_VERDICTS = "it has no verdicts"
RACED = "it was beaten in the race"
SET_ASIDE = "`choose` ran it on fewer tasks"

Verdict = Literal["clear", "not_enough_evidence", "only_choice", "no_arm_meets_limits", "no_data"]
Standing = Literal["as_good", "unresolved", "beaten"]

TIMES = ["latency_s", "model_s"]
TOKENS = [
    *("input_tokens_known", "output_tokens_known"),
    *("input_tokens_at_most", "output_tokens_at_most"),
]


@dataclass(frozen=True)
class Rival:
    """An arm within the limits that is not shown to be less accurate than the best."""

    arm: ArmSummary
    could_be_worse_by: float
    # The most that its cost can be, as a share of the best arm's; None if that is unknown.
    cost_ratio: float | None
    more_tasks: int | None


@dataclass(frozen=True)
class Recommendation:
    verdict: Verdict
    limits: Limits
    # The most accurate arm within the limits.
    best: ArmSummary | None = None
    # The arms that are not shown to be less accurate, and those of them that cost less.
    unresolved: list[Rival] = field(default_factory=list)
    cheaper: list[Rival] = field(default_factory=list)
    cost: CostUnit = "tokens"
    # How the no-tools control compares with the agents.
    direct: Standing | None = None
    # The largest, among the best arm's unresolved comparisons, or else among all of them.
    detectable_gap: float | None = None
    # Labels, each with its reason.
    outside_limits: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    # Tasks that not all ranked arms ran.
    tasks_left_out: int = 0
    episodes_without_verdict: int = 0
    ship: Ship | None = None
    # The ranked arms' unsure answers, and whether settling them could change the pick.
    unsure: int = 0
    unsure_could_change_pick: bool = False
    runner_up: RunnerUp | None = None
    # The suites that cannot separate the agents.
    too_easy: list[Extreme] = field(default_factory=list)
    too_hard: list[Extreme] = field(default_factory=list)


class Evidence:
    def __init__(self, comparisons: list[Comparison]) -> None:
        self._pairs = {frozenset([found.a, found.b]): found for found in comparisons}

    def between(self, one: ArmSummary, other: ArmSummary) -> Comparison:
        return self._pairs[frozenset([one.label, other.label])]

    def compared(self, one: ArmSummary, other: ArmSummary) -> bool:
        return frozenset([one.label, other.label]) in self._pairs

    def beats(self, one: ArmSummary, other: ArmSummary) -> bool:
        found = self.between(one, other) if self.compared(one, other) else None
        return found is not None and found.resolved and found.lead(one.label)[0] > 0


def recommend(
    runs: Runs,
    comparisons: list[Comparison],
    limits: Limits,
    prices: Prices,
    cost_weight: float = COST_WEIGHT,
) -> Recommendation:
    chosen = any(plan.chosen for manifest in runs.manifests for plan in manifest.plans)
    left_out = _left_out(runs, SET_ASIDE if chosen else RACED)
    stopped = [label for label, why in left_out.items() if why in (RACED, SET_ASIDE)]
    # `choose` holds each arm to the limits on all that it ran, so the same is done here.
    whole = summarise_at_worst(runs, prices) if chosen else []
    outside = _outside([arm for arm in whole if arm.label not in left_out], limits)
    labels = [label for label in runs.arms["arm"] if label not in {*left_out, *outside}]
    shared = shared_tasks(runs, labels)
    apart = [label for label in labels if label not in set(shared.arms["arm"])]
    left_out |= dict.fromkeys(apart, "it ran too few of the same tasks")
    arms, evidence = summarise_at_worst(shared, prices), Evidence(comparisons)
    outside = outside if chosen else _outside(arms, limits)
    found = Recommendation(
        "no_arm_meets_limits" if arms or outside else "no_data",
        limits,
        direct=_direct(arms, evidence, whole=not runs.missing),
        outside_limits=outside,
        left_out=left_out,
        tasks_left_out=runs.tasks - shared.tasks if arms or not outside else 0,
        episodes_without_verdict=runs.missing,
        too_easy=extreme_suites(runs, verdict=True),
        too_hard=extreme_suites(runs, verdict=False),
    )
    within = [arm for arm in arms if arm.label not in outside]
    # An arm that cannot be ranked may still be the better one, whatever it scored on a few tasks.
    whole = whole or (summarise_at_worst(runs, prices) if apart or stopped else [])
    on_cost = limits.model_copy(update={"min_accuracy": None}) if within else limits
    rivals = [a for a in whole if a.label in apart + stopped and not _breach(a, on_cost)]
    # An arm that `choose` left for being over a limit is no rival, and is named as such.
    over = _outside([arm for arm in whole if chosen and arm.label in stopped], on_cost)
    left_out = {label: why for label, why in left_out.items() if label not in over}
    found = replace(found, outside_limits=outside | over, left_out=left_out)
    unranked = [
        arm
        for arm in rivals
        if (arm.label in apart or chosen or not within) and not _breach(arm, limits)
    ]
    if within:
        costed = [arm for arm in whole if arm.graded] if chosen else within
        unit = _unit(runs, costed)
        found = _choose(found, within, unranked, evidence, unit)
        found = replace(found, unsure=sum(arm.unsure for arm in within))
        if not any(arm.accuracy for arm in within):
            return replace(found, unsure_could_change_pick=bool(found.unsure))
        alpha, others = SEQUENTIAL_ALPHA if chosen else ALPHA, [arm.label for arm in rivals]
        ship = pick(within, others, Scores(runs.episodes), unit, cost_weight, alpha)
        is_open = bool(found.unsure) and _could_change(ship, within, shared, limits, unit)
        runner_up = _runner_up(runs, ship, within, rivals, unit)
        return replace(found, ship=ship, runner_up=runner_up, unsure_could_change_pick=is_open)
    candidates = [Rival(arm, 1, None, None) for arm in unranked]
    return (
        replace(found, verdict="not_enough_evidence", unresolved=candidates)
        if candidates
        else found
    )


def _runner_up(
    runs: Runs, ship: Ship, ranked: list[ArmSummary], rivals: list[ArmSummary], unit: CostUnit
) -> RunnerUp | None:
    """Take the next in rank or, if the pick is ranked alone, the rival that ran most tasks."""
    if len(ranked) > 1:
        second = next(arm for arm in ranked if arm.label == [*ship.scores][1])
        logs = dict(zip((arm.label for arm in ranked), log_costs(ranked, unit)[0], strict=True))
        by_cost = _accuracy(ship.arm) <= _accuracy(second) and logs[ship.label] < logs[second.label]
        return describe_runner_up(runs.episodes, ship.label, second.label, bool(by_cost))
    if rival := max(rivals, key=lambda arm: (arm.tasks, _accuracy(arm)), default=None):
        return describe_runner_up(runs.episodes, ship.label, rival.label, decided_by_cost=False)
    return None


def _could_change(
    ship: Ship, arms: list[ArmSummary], runs: Runs, limits: Limits, unit: CostUnit
) -> bool:
    """Say whether some verdicts on the unsure answers would give another pick, or none."""
    logs, whole = log_costs(arms, unit)
    for gains in gains_against(runs.episodes, ship.label):
        shares = [(arm.accuracy_low or 0) + gains.get(arm.label, 0) for arm in arms]
        # An arm under the floor is no more picked than one with nothing right.
        shares = [0 if limits.breach(share, 0, 0, 0, 0) else share for share in shares]
        if not any(shares) or arms[highest(shares, logs, whole, ship.cost_weight)] is not ship.arm:
            return True
    return False


def _unit(runs: Runs, arms: list[ArmSummary]) -> CostUnit:
    models = [model for arm in arms for model in (arm.model, *arm.role_models.values())]
    flags = runs.episodes.loc[runs.episodes["arm"].isin([arm.label for arm in arms]), "flags"]
    models += [flag for own in flags for flag in own if flag.startswith(OWN_MODEL)]
    return cost_unit(all(arm.money_mean is not None for arm in arms), models)


def _left_out(runs: Runs, if_stopped: str) -> dict[str, str]:
    judged = set(runs.episodes.loc[graded(runs.episodes), "arm"])
    labels = runs.arms["arm"]
    return (
        dict.fromkeys(labels[runs.arms["dropped"]], if_stopped)
        | {label: NO_VERDICTS for label in labels if label not in judged}
        | dict.fromkeys(labels[runs.arms["upper_bound"]], "no deployed agent has its verdicts")
    )


def _outside(arms: list[ArmSummary], limits: Limits) -> dict[str, str]:
    return {arm.label: reason for arm in arms if (reason := _breach(arm, limits))}


def _choose(
    found: Recommendation,
    arms: list[ArmSummary],
    unranked: list[ArmSummary],
    evidence: Evidence,
    unit: CostUnit,
) -> Recommendation:
    def cost(arm: ArmSummary) -> tuple[float, float]:
        least, most = arm.cost(unit)
        return most, least

    def rank(arm: ArmSummary) -> tuple[bool, float, tuple[float, float]]:
        return any(evidence.beats(other, arm) for other in arms), -_accuracy(arm), cost(arm)

    def rival(arm: ArmSummary) -> Rival:
        (_, own), (its, _) = arm.cost(unit), best.cost(unit)
        ratio = own / its if its and own < math.inf and arm in arms else None
        if not evidence.compared(best, arm):
            return Rival(arm, 1, ratio, None)
        pair = evidence.between(best, arm)
        return Rival(arm, max(0, pair.lead(best.label)[1]), ratio, pair.more_tasks)

    best, *others = sorted(arms, key=rank)
    unresolved = [rival(arm) for arm in others + unranked if not evidence.beats(best, arm)]
    cheaper = [r for r in unresolved if r.cost_ratio is not None and r.cost_ratio < 1]
    close = [other.arm for other in unresolved] or others
    gaps = [evidence.between(best, a).detectable_gap for a in close if evidence.compared(best, a)]
    return replace(
        found,
        verdict="not_enough_evidence" if unresolved else "clear" if others else "only_choice",
        best=best,
        unresolved=unresolved,
        cheaper=sorted(cheaper, key=lambda other: cost(other.arm)),
        cost=unit,
        detectable_gap=None if None in gaps else max(filter(None, gaps), default=None),
    )


def _direct(arms: list[ArmSummary], evidence: Evidence, whole: bool) -> Standing | None:
    agents = [arm for arm in arms if arm.pattern != CONTROL]
    control = max((arm for arm in arms if arm.pattern == CONTROL), key=_accuracy, default=None)
    if not agents or control is None:
        return None
    if any(evidence.beats(agent, control) for agent in agents):
        return "beaten"
    highest_agent = max(arm.accuracy_high or 0 for arm in agents)
    level = 0 < round(control.accuracy_low or 0, 9) >= round(highest_agent, 9)
    return "as_good" if level and whole else "unresolved"


def _accuracy(arm: ArmSummary) -> float:
    # Equal scores must tie, in whatever order their fractions were added up.
    return round(arm.accuracy or 0, 9)


def limits_latency(limits: Limits) -> bool:
    return limits.max_latency is not None or limits.p95_latency is not None


def _breach(arm: ArmSummary, limits: Limits) -> str | None:
    latencies = arm.latency_p50_s or 0, arm.latency_p95_s or 0
    most = round(arm.accuracy_high or 0, 9)
    if arm.unsure and limits.breach(most, 0, 0, 0, 0):
        return f"its accuracy is at most {most:.1%}"
    if limits_latency(limits) and not arm.timed_episodes:
        return "its latency is not known"
    return limits.breach(most, *latencies, *arm.cost("tokens"))


def shared_tasks(runs: Runs, labels: list[str]) -> Runs:
    """Return these arms, on the tasks that they all ran.

    An arm that ran few of the others' tasks is left out, where keeping it would cost more
    episodes than it brings.
    """
    episodes = runs.episodes[runs.episodes["arm"].isin(labels)]
    if len(episodes):
        ran = episodes.groupby([*TASK, "arm"]).size().unstack().notna()
        choices = [ran.loc[:, ran[ran[arm]].all()] for arm in ran]
        fullest = ran.sum().sort_values(ascending=False, kind="stable").index
        choices += [ran[fullest[:count]] for count in range(1, len(fullest) + 1)]
        chosen = max(choices, key=_coverage)
        tasks = chosen.index[chosen.all(axis="columns")]
        shared = pd.MultiIndex.from_frame(episodes[TASK]).isin(tasks)
        episodes = episodes[shared & episodes["arm"].isin(chosen.columns)]
    arms = runs.arms[runs.arms["arm"].isin(episodes["arm"])]
    return replace(runs, arms=arms, episodes=episodes)


def _coverage(ran: pd.DataFrame) -> tuple[bool, int, int]:
    tasks, arms = int(ran.all(axis="columns").sum()), len(ran.columns)
    return tasks > 0 and arms > 1, tasks * arms, arms


def summarise_at_worst(runs: Runs, prices: Prices) -> list[ArmSummary]:
    """Summarise with lost episodes at their worst, but keep the real counts of outcomes."""
    if graded(runs.episodes).all():
        return summarise(runs, prices)
    episodes = runs.episodes
    short = runs.arms[runs.arms["arm"].isin(episodes.loc[~graded(episodes), "arm"])]
    real = {arm.label: arm for arm in summarise(replace(runs, arms=short))}
    kept = ("outcomes", "graded", "timed_episodes", "timed_tasks")
    return [
        replace(worst, **{name: getattr(real.get(worst.label, worst), name) for name in kept})
        for worst in summarise(with_losses_at_worst(runs), prices)
    ]


def with_losses_at_worst(runs: Runs) -> Runs:
    """Count an episode with no verdict as wrong, and one cut short as its arm's most costly."""
    episodes = runs.episodes.copy()
    lost = episodes["outcome"].isin(LOST)
    episodes.loc[lost, TOKENS] = episodes.groupby("arm")[TOKENS].transform("max")[lost]
    # A lost episode is timed if its task is, and if its arm has a time to put in its place.
    timed = episodes["timed"]
    on_timed_task = episodes.groupby(TASK)["timed"].transform("any") | all(timed | lost)
    has_time = episodes.groupby("arm")["timed"].transform("any")
    episodes["timed"] = timed | (lost & on_timed_task & has_time)
    slowest = episodes[episodes["timed"]].groupby("arm")[TIMES].transform("max")
    episodes.loc[lost, TIMES] = slowest.reindex(episodes.index)[lost]
    for name in ("input_tokens", "output_tokens"):
        episodes.loc[lost, name] = episodes.loc[lost, f"{name}_known"]
    episodes.loc[lost, "outcome"] = "answered"
    episodes.loc[~graded(episodes), "correct"] = False
    return replace(runs, episodes=episodes)
