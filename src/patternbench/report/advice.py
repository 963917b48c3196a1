"""The recommendation, in sentences."""

import math
import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from patternbench.analysis import Findings
from patternbench.analysis.costs import CostUnit
from patternbench.analysis.difficulty import CONTROL
from patternbench.analysis.pick import Ship
from patternbench.analysis.recommendation import (
    NO_VERDICTS,
    RACED,
    SET_ASIDE,
    Recommendation,
    limits_latency,
)
from patternbench.analysis.summary import ArmSummary
from patternbench.analysis.timeouts import doubtful_timeouts
from patternbench.analysis.timing import flagged
from patternbench.records.episode import LOST
from patternbench.records.settings import Limits
from patternbench.report import text
from patternbench.report.notes import latency_caveat, time_box_notes, timing_notes
from patternbench.report.task_advice import difficulty_advice, runner_up_advice

MOST_NAMED = 6
# A bound above this decides little.
WIDE = 0.1


def advise(findings: Findings) -> list[str]:
    """Return the recommendation as sentences, of which the first is the headline."""
    found = findings.recommendation
    sentences = [
        *_cut_thinking(findings),
        *_uneven_timeouts(findings),
        *_choice(findings),
        *difficulty_advice(findings),
        *runner_up_advice(findings),
        *(_cost_caveats(findings, found.ship) if found.ship else []),
        *(_direct(findings, found.ship) if found.ship else []),
        *_caveats(found),
        *time_box_notes(findings.runs),
    ]
    if limits_latency(found.limits) or found.cost != "tokens":
        sentences += timing_notes(findings.runs)
    if findings.breakdown.broken_tools:
        sentences.append("A tool failed on every call, by its own fault or the model's.")
    if absent := findings.runs.absent_shards:
        sentences.append(f"This rests on part of a run: {absent}.")
    return list(map(findings.runs.shorten, sentences))


def _could_lead(findings: Findings, lost: Counter[str]) -> list[str]:
    """Return the arms that could rank first, had they been right in the episodes that they lost."""
    best = findings.recommendation.best
    return [
        arm.label
        for arm in findings.arms
        if best and arm.label != best.label and not arm.upper_bound and lost[arm.label]
        if (arm.accuracy or 0) + lost[arm.label] / arm.graded >= (best.accuracy or 0) - 1e-9
    ]


def _cut_thinking(findings: Findings) -> Iterator[str]:
    episodes = findings.runs.episodes
    cut = flagged(episodes, "thinking_cut_off")
    lost = Counter(episodes.loc[cut & ~episodes["correct"].fillna(True), "arm"])
    could_lead = _could_lead(findings, lost)
    if count := sum(lost[label] for label in could_lead):
        yield (
            f"Cut-off thinking may decide this ranking: {text.listed(could_lead)} could rank first "
            f"but for {text.counted(count, 'episode')} in which thinking "
            "reached `num_predict`. Raise it, or use --think off, and run again."
        )


def _uneven_timeouts(findings: Findings) -> Iterator[str]:
    found = doubtful_timeouts(findings.runs.episodes)
    if could_lead := _could_lead(findings, Counter(found["arm"])):
        causes = found.loc[found["arm"].isin(could_lead), "cause"]
        yield (
            f"Time-outs may decide this ranking: {text.listed(could_lead)} "
            "could rank first but for "
            f"{text.counted(len(causes), 'episode')} that timed out "
            f"{' or '.join(causes.unique())}. "
            "Raise --timeout, and run again."
        )


def _choice(findings: Findings) -> Iterator[str]:
    found = findings.recommendation
    limits = _limits(found.limits)
    within = " within your limits" if limits else ""
    if found.ship:
        headline, *reasons = _pick(found, found.ship, within, findings.prices.currency)
        yield from (headline, *_unsure(findings), *reasons)
        yield from _source(findings, found.ship)
    elif findings.runs.episodes.empty and findings.runs.time_boxes:
        yield "Not enough evidence: no task has been run by every arm yet."
    elif found.verdict == "no_data":
        yield "Not enough evidence: no episode has a verdict yet."
    elif found.best and found.unsure:
        yield f"Not enough evidence: no arm{within} is sure to have got a task right."
        yield from _unsure(findings)
    elif found.best:
        yield f"Not enough evidence: no arm{within} got a task right. Read the traces."
    elif found.unresolved:
        candidates = text.listed([rival.arm.label for rival in found.unresolved])
        yield f"Not enough evidence: only {candidates} met your limits, on part of the tasks."
    else:
        yield f"No arm meets your limits: {limits}."


def _unsure(findings: Findings) -> Iterator[str]:
    if (found := findings.recommendation).unsure_could_change_pick:
        episodes = findings.runs.episodes
        runs = [Path(run).as_posix() for run in episodes.loc[episodes["unsure"], "run"].unique()]
        run = shlex.quote(runs[0])
        others = f" Do the same for {text.listed(runs[1:], 6)}." if runs[1:] else ""
        yield (
            f"This is provisional: {text.counted(found.unsure, 'unsure answer')} could change the "
            f"pick. To settle it, run `patternbench label {run}` or "
            f"`patternbench rescore {run} --judge MODEL`.{others}"
        )


def _pick(found: Recommendation, ship: Ship, within: str, currency: str) -> Iterator[str]:
    rivals = [label for label in ship.open + ship.ruled_out if label != ship.label]
    among = within or (" that has verdicts" if NO_VERDICTS in found.left_out.values() else "")
    if not rivals:
        yield f"Ship {ship.label}: it is the only arm{among or ' to choose from'}."
    elif ship.behind_at_most:
        yield (
            f"Ship {ship.label}: with 95% confidence, it is at most "
            f"{text.points(ship.behind_at_most)} behind the most accurate arm{among}."
        )
    else:
        yield f"Ship {ship.label}: with 95% confidence, it is the most accurate arm{among}."
    yield f"It {_performance(ship.arm, currency)}."
    floor = found.limits.min_accuracy
    if floor is not None and (ship.arm.ci_low or 0) < floor:
        yield f"Its interval reaches below your floor of {100 * floor:g}%."
    if not rivals:
        return
    if ship.ruled_out:
        yield f"Ruled out as the most accurate: {text.listed(ship.ruled_out, MOST_NAMED)}."
    if ship.open:
        yield f"Still open: {text.listed(ship.open, MOST_NAMED)}."
    if found.best and (found.best.accuracy or 0) > (ship.arm.accuracy or 0) + 1e-9:
        yield _more_accurate(found.best, ship.arm, found.cost)
    if ship.behind_at_most > WIDE:
        narrower = text.points(ship.behind_on_more_tasks)
        yield (
            "That bound is wide: the pick may be well behind. With four times as many independent "
            f"tasks, and the same gaps, it would be about {narrower}."
        )
    yield _weight(ship, found.cost)


def _performance(arm: ArmSummary, currency: str) -> str:
    tokens = text.tokens(arm.tokens_mean, arm.tokens_lower_bound)
    money = text.money(arm.money_mean, arm.money_lower_bound)
    price = "" if arm.money_mean is None else f" ({money} {currency})"
    latency = f"a median of {text.amount(arm.latency_p50_s)} s"
    if not arm.timed_episodes:
        latency = "an unknown latency"
    elif arm.timed_episodes < sum(n for name, n in arm.outcomes.items() if name not in LOST):
        latency += f" (timed on {text.counted(arm.timed_tasks, 'task')})"
    return (
        f"scored {text.accuracy(arm).replace('(', '(95% interval ')} on "
        f"{text.counted(arm.tasks, 'task')}, with {latency} "
        f"and {tokens} tokens{price} an episode"
    )


def _more_accurate(best: ArmSummary, picked: ArmSummary, unit: CostUnit) -> str:
    (its, its_most), (own_least, own) = best.cost(unit), picked.cost(unit)
    exact = (its, own) == (its_most, own_least)
    is_sure = (best.accuracy_low or 0) > (picked.accuracy_high or 0)
    scored = f"{best.label} {'scored' if is_sure else 'may have scored'} more, {text.scored(best)}"
    if its > own > 0:
        return f"{scored}, on {'' if exact else 'at least '}{its / own:,.1f} times the {unit}."
    return f"{scored}, but its cost is {'higher' if exact else 'not known in full'}."


def _weight(ship: Ship, cost: str) -> str:
    ends = f"to {ship.holds_to:.2g}" if ship.holds_to is not None else "up"
    every = not ship.holds_from and ship.holds_to is None
    holds = "at any weight" if every else f"for weights from {ship.holds_from:.2g} {ends}"
    return (
        f"The pick takes halving the {cost} to be worth {100 * ship.cost_weight:g} points of "
        f"accuracy (--cost-weight {ship.cost_weight:g}), and holds {holds}."
    )


def _source(findings: Findings, ship: Ship) -> Iterator[str]:
    """Name the pick's runs, since a hash in its label does not say which version it is."""
    if ship.arm.variant:
        episodes = findings.runs.episodes
        runs = episodes.loc[episodes["arm"] == ship.label, "run"].unique()
        yield f"It was measured in {text.listed([Path(run).as_posix() for run in runs], 6)}."


def _cost_caveats(findings: Findings, ship: Ship) -> Iterator[str]:
    unit, rivals = findings.recommendation.cost, {*ship.open, *ship.ruled_out} - {ship.label}
    if not rivals:
        return
    costs = [arm.cost(unit) for arm in findings.arms if arm.label in (ship.label, *rivals)]
    if any(least < most < math.inf for least, most in costs):
        yield "A call with no token counts is charged the most that it could have used."
    if any(most == math.inf for _, most in costs):
        yield "An arm whose cost has no known bound counts as the costliest."
    if unit == "model time" and (caveat := latency_caveat(findings.runs)):
        yield caveat


def _direct(findings: Findings, ship: Ship) -> Iterator[str]:
    controls = {arm.label for arm in findings.arms if arm.pattern == CONTROL}
    unbeaten = controls & {*ship.open, ship.label} - {*ship.ruled_out}
    if findings.recommendation.direct == "as_good":
        yield "direct, with no tools, scored as well as any agent: these tasks may not need one."
    elif findings.recommendation.direct and unbeaten:
        named = CONTROL if unbeaten == controls else text.listed(sorted(unbeaten))
        yield f"No agent is yet shown to beat {named}, which has no tools."


def _caveats(found: Recommendation) -> Iterator[str]:
    for heading, reasons in (
        ("Outside your limits", found.outside_limits),
        (
            "Left out",
            {k: why for k, why in found.left_out.items() if why not in (RACED, SET_ASIDE)},
        ),
    ):
        if reasons:
            named = [f"{label} ({reason})" for label, reason in reasons.items()]
            yield f"{heading}: {text.listed(named, 6)}."
    if stopped := [label for label, why in found.left_out.items() if why in (RACED, SET_ASIDE)]:
        yield (
            f"Stopped early, and compared on the tasks that they ran: {text.listed(stopped, 6)}. "
            "These count in the bound, but no weight makes one the pick until it has run more."
        )
    if found.tasks_left_out and found.verdict != "no_data":
        left_out = text.counted(found.tasks_left_out, "task")
        yield f"Arms are ranked on shared tasks, which leaves out {left_out}."
    if found.episodes_without_verdict and found.verdict != "no_data":
        lacking = text.counted(found.episodes_without_verdict, "planned episode")
        yield (
            f"This is provisional, with no verdict on {lacking}. "
            "Any that were lost to errors count against their arm."
        )


def _limits(limits: Limits) -> str:
    phrases = []
    if limits.min_accuracy is not None:
        phrases.append(f"accuracy of at least {100 * limits.min_accuracy:g}%")
    if limits.max_latency is not None:
        phrases.append(f"median latency of at most {limits.max_latency:g} s")
    if limits.p95_latency is not None:
        phrases.append(f"95% of episodes within {limits.p95_latency:g} s")
    if limits.max_tokens is not None:
        phrases.append(f"at most {limits.max_tokens:,.10g} tokens an episode")
    return text.listed(phrases)
