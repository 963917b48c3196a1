"""The warnings that could change the decision. All others are among the details."""

import math
import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from patternbench.analysis import Findings
from patternbench.analysis.load import graded
from patternbench.analysis.recommendation import limits_latency
from patternbench.analysis.timeouts import doubtful_timeouts
from patternbench.analysis.timing import flagged
from patternbench.report import notes, text
from patternbench.report.task_advice import difficulty_advice


def doubts(findings: Findings) -> list[str]:
    """Return the reasons why the ranking itself may change. Each makes the pick provisional."""
    return [
        *_cut_thinking(findings),
        *_cut_replies(findings),
        *_uneven_timeouts(findings),
        *_unsure(findings),
        *_no_verdicts(findings),
        *notes.absent_shards(findings.runs),
    ]


def other_warnings(findings: Findings) -> list[str]:
    found, runs = findings.recommendation, findings.runs
    time_counts = limits_latency(found.limits) or (found.ship and found.cost != "tokens")
    extreme = sum(one.tasks for one in [*found.too_easy, *found.too_hard])
    return [
        *notes.set_up_faults(findings),
        *notes.tool_notes(findings.breakdown.broken_tools),
        *notes.without_answers(runs),
        *_floor(findings),
        *_direct(findings),
        *(difficulty_advice(findings) if 2 * extreme >= runs.tasks else []),
        *_lacking_tools(findings),
        *_unknown_costs(findings),
        *_other_tasks(findings),
        *(notes.doubtful_times(runs) if time_counts else []),
    ]


def _could_lead(findings: Findings, lost: Counter[str]) -> list[str]:
    """Return the arms that could lead in score or accuracy, but for the episodes in `lost`."""
    found = findings.recommendation
    first = found.ship.arm if found.ship else found.best
    scores = found.ship.scores if found.ship else {}
    leaders = []
    for arm in findings.arms:
        if not first or arm.label == first.label or arm.upper_bound or not lost[arm.label]:
            continue
        behind = (first.accuracy or 0) - (arm.accuracy_at_worst or 0)
        if arm.label in scores:
            behind = min(behind, scores[first.label] - scores[arm.label])
        elif arm.label in found.outside_limits and (floor := found.limits.min_accuracy):
            # Once over the floor, it might win on cost.
            behind = min(behind, floor - (arm.accuracy_at_worst or 0))
        if lost[arm.label] / max(1, arm.episodes) >= behind - 1e-9:
            leaders.append(arm.label)
    return leaders


def _lost_to(findings: Findings, flag: str) -> Counter[str]:
    """Count the wrong episodes with this flag, of each arm that could rank first but for them."""
    episodes = findings.runs.episodes
    lost = Counter(episodes.loc[flagged(episodes, flag) & ~episodes["correct"].fillna(True), "arm"])
    return Counter({label: lost[label] for label in _could_lead(findings, lost)})


def _cut_thinking(findings: Findings) -> Iterator[str]:
    if lost := _lost_to(findings, "thinking_cut_off"):
        yield (
            f"Cut-off thinking may decide this ranking: {text.listed([*lost])} could rank first "
            f"but for {text.counted(lost.total(), 'episode')} in which thinking "
            "reached `num_predict`. Raise it, or use --think off, and run again."
        )


def _cut_replies(findings: Findings) -> Iterator[str]:
    if (lost := _lost_to(findings, "cut_off")) and not _lost_to(findings, "thinking_cut_off"):
        yield (
            f"{text.listed([*lost])} could rank first but for "
            f"{text.counted(lost.total(), 'episode')} with a reply that was cut off. "
            "If the model was not just repeating itself, raise `num_predict`."
        )


def _uneven_timeouts(findings: Findings) -> Iterator[str]:
    found = doubtful_timeouts(findings.runs.episodes)
    if could_lead := _could_lead(findings, Counter(found["arm"])):
        causes = found.loc[found["arm"].isin(could_lead), "cause"]
        yield (
            f"Time-outs may decide this ranking: {text.listed(could_lead)} could rank first but "
            f"for {text.counted(len(causes), 'episode')} that timed out "
            f"{' or '.join(causes.unique())}. Raise --timeout, and run again."
        )


def _unsure(findings: Findings) -> Iterator[str]:
    if (found := findings.recommendation).unsure_could_change_pick:
        episodes = findings.runs.episodes
        runs = [Path(run).as_posix() for run in episodes.loc[episodes["unsure"], "run"].unique()]
        others = f" Do the same for {text.listed(runs[1:], 6)}." if runs[1:] else ""
        yield (
            f"{text.counted(found.unsure, 'unsure answer')} could change the pick. Label them, or "
            f"run `patternbench rescore {shlex.quote(runs[0])} --judge MODEL`.{others}"
        )


def _no_verdicts(findings: Findings) -> Iterator[str]:
    runs = findings.runs.gradable
    lost = Counter(runs.episodes.loc[~graded(runs.episodes), "arm"])
    found = findings.recommendation
    if found.verdict == "no_data" or not runs.missing:
        return
    # A lost episode counts as its arm's costliest, which may be what broke a limit.
    is_unranked = not found.ship or lost.keys() & found.outside_limits
    if runs.missing > lost.total() or is_unranked or _could_lead(findings, lost):
        yield (
            f"There is no verdict on {text.counted(runs.missing, 'planned episode')}, which could "
            "change the pick. Any that were lost to errors count against their arm."
        )


def _floor(findings: Findings) -> Iterator[str]:
    ship, floor = findings.recommendation.ship, findings.limits.min_accuracy
    if ship and floor is not None and (ship.arm.ci_low or 0) < floor:
        yield f"Its true accuracy may be below your floor of {100 * floor:g}%."


def _direct(findings: Findings) -> Iterator[str]:
    if findings.recommendation.ship and findings.recommendation.direct == "as_good":
        yield "direct, with no tools, scored as well as any agent: these tasks may not need one."


def _lacking_tools(findings: Findings) -> Iterator[str]:
    for arm, setups in findings.breakdown.own_setups.items():
        if missing := sorted(set.intersection(*(set(one.missing_tools) for one in setups))):
            yield f"{arm} ran without tools that other arms had: {text.listed(missing, 8)}."


def _unknown_costs(findings: Findings) -> Iterator[str]:
    found = findings.recommendation
    still_open = found.ship.open if found.ship else []
    unknown = [a.label for a in findings.arms if a.cost(found.cost)[1] == math.inf]
    if rivals := [label for label in unknown if label in still_open]:
        yield f"The cost of {text.listed(rivals)} is not known, and was taken to be the highest."


def _other_tasks(findings: Findings) -> Iterator[str]:
    found = findings.recommendation
    if found.tasks_left_out and found.verdict != "no_data":
        left_out = text.counted(found.tasks_left_out, "task")
        yield f"Arms are ranked on shared tasks, which leaves out {left_out}."
