"""The plain answer: what to ship, how sure that is, and what to do next."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from patternbench.analysis import Findings
from patternbench.analysis.costs import CostUnit
from patternbench.analysis.load import ungraded
from patternbench.analysis.pick import Ship
from patternbench.analysis.recommendation import NO_VERDICTS
from patternbench.analysis.summary import ArmSummary
from patternbench.records.settings import Limits
from patternbench.report import text
from patternbench.report.gains import gains_in_short
from patternbench.report.warnings import doubts, other_warnings

# Bounds on how far the pick is behind. Up to the first it is fairly sure, and from the second
# it is a guess.
NARROW, USELESS = 0.1, 0.5


class NextStep(NamedTuple):
    words: str
    command: str = ""


class Confidence(NamedTuple):
    # A word or two, such as `Not sure`.
    level: str
    claim: str

    def __str__(self) -> str:
        return f"{self.level}: {self.claim}."


@dataclass(frozen=True)
class Answer:
    headline: str
    # None if there is no pick.
    confidence: Confidence | None
    # What `tune` gained, if it made these runs.
    tuning: str
    # Only those that could change the decision, the gravest first.
    warnings: list[str]
    next_step: NextStep

    @property
    def sentences(self) -> list[str]:
        parts = [self.headline, self.confidence, self.tuning, *self.warnings]
        return [str(part) for part in parts if part]


def answer(findings: Findings) -> Answer:
    found, shorten = findings.recommendation, findings.runs.shorten
    ship, in_doubt = found.ship, doubts(findings)
    return Answer(
        shorten(f"Ship {ship.label}: {_reason(findings, ship)}." if ship else _no_pick(findings)),
        _confidence(findings, ship, bool(in_doubt)) if ship else None,
        gains_in_short(findings),
        list(map(shorten, [*in_doubt, *other_warnings(findings)])),
        _next_step(findings, bool(in_doubt)),
    )


def _reason(findings: Findings, ship: Ship) -> str:
    found, among = findings.recommendation, _among(findings)
    if not ship.rivals:
        return f"it is the only arm{among or ' to choose from'}"
    arms, second = {arm.label: arm for arm in findings.arms}, found.runner_up
    best = found.best or ship.arm

    def is_level(arm: ArmSummary) -> bool:
        return arm.label in ship.scores and arm.accuracy == ship.arm.accuracy

    if (gap := round((best.accuracy or 0) - (ship.arm.accuracy or 0), 9)) > 0:
        behind = text.counted(text.percent(gap), "point")
        saving = _saving(ship.arm, best, found.cost)
        reason = f"it was {behind} less accurate than {best.label}, but {saving}"
    elif second and (second.decided_by_cost or is_level(arms[second.label])):
        saving = _saving(ship.arm, arms[second.label], found.cost)
        reason = f"it was as accurate as {second.label}, and {saving}"
    elif set(ship.rivals) - ship.scores.keys():
        reason = f"it was the most accurate arm{among} that ran this many tasks"
    else:
        reason = f"it was the most accurate arm{among}"
    # Where the ranking counts otherwise than the table does, the table may seem to disagree.
    is_overlapping = gap > 0 and (best.accuracy_low or 0) <= (ship.arm.accuracy_high or 0)
    bases = {
        "on the tasks that all ran": found.tasks_left_out,
        "counting lost episodes as wrong": any(
            arms[label].graded < arms[label].episodes for label in ship.scores
        ),
        "leaving out the unsure answers": found.unsure_could_change_pick or is_overlapping,
    }
    basis = ", ".join(words for words, applies in bases.items() if applies)
    return f"{reason} ({basis})" if basis else reason


def _saving(picked: ArmSummary, rival: ArmSummary, unit: CostUnit) -> str:
    (its, its_most), (own_least, own) = rival.cost(unit), picked.cost(unit)
    if its == its_most <= own_least == own:
        return "costs about the same"
    if own >= its:
        return f"the cost of {rival.label} is not known in full"
    if not own:
        return "costs nothing"
    as_text = text.share if (its, own) == (its_most, own_least) else text.at_most
    return f"takes {as_text(own / its)} of the {unit}"


def _confidence(findings: Findings, ship: Ship, is_in_doubt: bool) -> Confidence:
    bound = text.points(ship.behind_at_most)
    if not ship.rivals:
        return Confidence("Not compared", "no other arm was ranked against it")
    if ship.label in ship.ruled_out:
        return Confidence(
            "A trade-off",
            f"it is surely not the most accurate arm, and could be up to {bound} behind. "
            "If cost does not matter to you, give --cost-weight 0",
        )
    if ship.behind_at_most >= USELESS:
        return Confidence(
            "A guess", "there are too few independent results to say which arm is best"
        )
    if ship.behind_at_most > NARROW:
        return Confidence("Not sure", f"another arm could really be up to {bound} more accurate")
    if ship.behind_at_most:
        level, claim = "Fairly sure", f"no arm{_among(findings)} is better by more than {bound}"
    else:
        level, claim = "Sure", f"no other arm{_among(findings)} is more accurate"
    if is_in_doubt:
        return Confidence("Provisional", f"as measured, {claim}, but read the warnings")
    return Confidence(level, f"with 95% confidence, {claim}")


def _no_pick(findings: Findings) -> str:
    found = findings.recommendation
    if findings.runs.episodes.empty and findings.runs.time_boxes:
        return "Not enough evidence: no task has been run by every arm yet."
    if found.verdict == "no_data":
        return "Not enough evidence: no episode has a verdict yet."
    if found.best and found.unsure:
        return f"Not enough evidence: no arm{_among(findings)} is sure to have got a task right."
    if found.best:
        return f"Not enough evidence: no arm{_among(findings)} got a task right."
    if found.unresolved:
        candidates = text.listed([rival.arm.label for rival in found.unresolved])
        return f"Not enough evidence: only {candidates} met your limits, on part of the tasks."
    return f"No arm meets your limits: {_limits(found.limits)}."


def _next_step(findings: Findings, is_in_doubt: bool) -> NextStep:
    found, runs = findings.recommendation, findings.runs
    ship, episodes = found.ship, runs.episodes
    is_open = not ship or ship.behind_at_most > NARROW
    widest = max(((a.accuracy_high or 0) - (a.accuracy_low or 0) for a in findings.arms), default=0)
    unsure_matter = ship and is_open and 2 * widest > ship.behind_at_most
    bare = episodes[ungraded(episodes)]
    if len(bare) or found.unsure_could_change_pick or unsure_matter:
        run = _run_of(bare if len(bare) else episodes[episodes["unsure"]])
        return NextStep(
            "Say which of the answers without a verdict are right:", f"patternbench label {run}"
        )
    failed_grader = episodes[episodes["outcome"] == "grader_error"]
    if (is_open or is_in_doubt) and 0 < len(failed_grader) >= runs.missing:
        words = "Mend the grader, and grade again with the run's -s or --judge:"
        return NextStep(words, f"patternbench rescore {_run_of(failed_grader)}")
    is_live = not runs.has_replay
    chosen = [m for m in runs.manifests if m.plans and m.plans[-1].chosen]
    has_more = runs.time_boxes or runs.missing or not all(m.finished for m in chosen)
    if (is_open or (is_in_doubt and runs.missing)) and is_live and has_more and not findings.gains:
        words = "Repeat the command that made this run, and it will run more."
    elif ship and is_open and ship.label not in ship.ruled_out:
        words = f"To be surer, add tasks{' or lower --tolerance' if chosen else ''}."
    else:
        words = ""
    wrong = episodes[~episodes["correct"].fillna(True)]
    wrong = wrong[wrong["arm"] == ship.label] if ship else wrong
    if wrong.empty:
        return NextStep(words)
    only = f" -p {shlex.quote(ship.pattern)}" if ship else ""
    return NextStep(
        f"{words} Read {'its' if ship else 'the'} failures:".strip(),
        f"patternbench show {_run_of(wrong)} --failed{only}",
    )


def _run_of(episodes: pd.DataFrame) -> str:
    return shlex.quote(Path(episodes["run"].iloc[0]).as_posix())


def _among(findings: Findings) -> str:
    """Return the words that leave out the arms which could not be picked."""
    found = findings.recommendation
    if _limits(found.limits):
        return " within your limits"
    if NO_VERDICTS in found.left_out.values():
        return " with verdicts"
    return " fit to ship" if any(arm.upper_bound for arm in findings.arms) else ""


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
