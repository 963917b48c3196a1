"""The reasons behind the answer, in sentences."""

import math
from collections.abc import Iterator
from pathlib import Path

from patternbench.analysis import Findings
from patternbench.analysis.difficulty import CONTROL
from patternbench.analysis.pick import Ship
from patternbench.analysis.recommendation import RACED, SET_ASIDE, Recommendation
from patternbench.analysis.summary import ArmSummary
from patternbench.records.episode import LOST
from patternbench.report import text
from patternbench.report.answer import NARROW, Answer, answer
from patternbench.report.notes import notes, time_box_notes
from patternbench.report.task_advice import difficulty_advice, runner_up_advice

MOST_NAMED = 6


def advise(findings: Findings) -> list[str]:
    """Return the answer and then its reasons. The first sentence is the headline."""
    return list(dict.fromkeys([*answer(findings).sentences, *_reasons(findings)]))


def details(findings: Findings, given: Answer) -> tuple[list[str], list[str]]:
    """Return the reasons and the notes that `given` leaves out."""
    reasons = [one for one in _reasons(findings) if one not in given.warnings]
    return reasons, [one for one in notes(findings) if one not in given.warnings]


def _reasons(findings: Findings) -> list[str]:
    found = findings.recommendation
    sentences = [
        *(_pick(findings, found.ship) if found.ship else []),
        *difficulty_advice(findings),
        *runner_up_advice(findings),
        *_left_out(found),
        *time_box_notes(findings.runs),
    ]
    return list(map(findings.runs.shorten, sentences))


def _pick(findings: Findings, ship: Ship) -> Iterator[str]:
    yield f"The pick {_performance(ship.arm, findings.prices.currency)}."
    if ship.arm.variant:  # A hash in its label does not say which version it is.
        episodes = findings.runs.episodes
        runs = episodes.loc[episodes["arm"] == ship.label, "run"].unique()
        yield f"It was measured in {text.listed([Path(run).as_posix() for run in runs], 6)}."
    if not ship.rivals:
        return
    if ship.ruled_out:
        yield f"Ruled out as the most accurate: {text.listed(ship.ruled_out, MOST_NAMED)}."
    if ship.open:
        yield f"Still open: {text.listed(ship.open, MOST_NAMED)}."
    if NARROW < ship.behind_at_most < 1:
        yield (
            f"With 95% confidence, no rival leads by more than {text.points(ship.behind_at_most)}. "
            "With four times as many independent tasks, and the same gaps, that would be about "
            f"{text.points(ship.behind_on_more_tasks)}."
        )
    unit = findings.recommendation.cost
    yield _weight(ship, unit)
    costs = [arm.cost(unit) for arm in findings.arms if arm.label in (ship.label, *ship.rivals)]
    if any(least < most < math.inf for least, most in costs):
        yield "A call with no token counts is charged the most that it could have used."
    if any(most == math.inf for _, most in costs):
        yield "An arm whose cost has no known bound counts as the costliest."
    controls = {arm.label for arm in findings.arms if arm.pattern == CONTROL}
    unbeaten = controls & {*ship.open, ship.label} - {*ship.ruled_out}
    if unbeaten and findings.recommendation.direct in ("unresolved", "beaten"):
        named = CONTROL if unbeaten == controls else text.listed(sorted(unbeaten))
        yield f"No agent is yet shown to beat {named}, which has no tools."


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


def _weight(ship: Ship, cost: str) -> str:
    ends = f"to {ship.holds_to:.2g}" if ship.holds_to is not None else "up"
    every = not ship.holds_from and ship.holds_to is None
    holds = "at any weight" if every else f"for weights from {ship.holds_from:.2g} {ends}"
    return (
        f"The pick takes halving the {cost} to be worth {100 * ship.cost_weight:g} points of "
        f"accuracy (--cost-weight {ship.cost_weight:g}), and holds {holds}."
    )


def _left_out(found: Recommendation) -> Iterator[str]:
    stopped = [label for label, why in found.left_out.items() if why in (RACED, SET_ASIDE)]
    unranked = {label: why for label, why in found.left_out.items() if label not in stopped}
    for heading, reasons in (("Outside your limits", found.outside_limits), ("Left out", unranked)):
        if reasons:
            named = [f"{label} ({reason})" for label, reason in reasons.items()]
            yield f"{heading}: {text.listed(named, 6)}."
    if stopped:
        yield (
            f"Stopped early, and compared on the tasks that they ran: {text.listed(stopped, 6)}. "
            "These count in the bound, but no weight makes one the pick until it has run more."
        )
