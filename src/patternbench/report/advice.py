"""The recommendation, in plain sentences."""

from collections.abc import Iterator

from patternbench.analysis.findings import Findings
from patternbench.analysis.recommendation import RACED, Recommendation, Rival
from patternbench.analysis.summary import ArmSummary
from patternbench.report import text
from patternbench.settings import Limits

MOST_NAMED = 3


def advise(findings: Findings) -> list[str]:
    """The first sentence is the headline."""
    found = findings.recommendation
    sentences = [*_choice(found, findings.prices.currency), *_caveats(found)]
    # An owner that every model shares, such as `hf:HuggingFaceTB/`, only lengthens a sentence.
    owners = {arm.model.rpartition("/")[0] for arm in findings.arms}
    if len(owners) != 1:
        return sentences
    return [sentence.replace(f" · {min(owners)}/", " · ") for sentence in sentences]


def _choice(found: Recommendation, currency: str) -> Iterator[str]:
    best, limits = found.best, _limits(found.limits)
    if found.verdict == "no_data":
        yield "Not enough evidence: no episode has a verdict yet."
    elif best is None and found.unresolved:
        hopes = text.listed([rival.arm.label for rival in found.unresolved])
        yield f"Not enough evidence: only {hopes} met your limits, on part of the tasks."
    elif best is None:
        yield f"No arm meets your limits: {limits}."
    else:
        within = " within your limits" * bool(limits)
        if not best.accuracy:
            yield f"Not enough evidence: no arm{within} got a task right. Read the traces."
            return
        if found.verdict == "clear":
            yield f"Choose {best.label}: it is more accurate than every other arm{within}."
        elif found.verdict == "only_choice" and RACED in found.left_out.values():
            yield f"Choose {best.label}: it is the last arm in the race{within}."
        elif found.verdict == "only_choice":
            yield f"{best.label} is the only arm{within or ' to choose from'}."
        else:
            rivals = text.listed([rival.arm.label for rival in found.unresolved])
            yield (
                f"Not enough evidence to name a winner: {best.label} ranks first{within}, "
                f"but is not shown to be more accurate than {rivals}."
            )
        yield f"{best.label} {_record(best, currency)}."
        floor = found.limits.min_accuracy
        if floor is not None and (best.ci_low or 0) < floor:
            yield f"Its interval reaches below your floor of {100 * floor:g}%."
        for rival in found.cheaper[:MOST_NAMED]:
            yield _cheaper(rival, best, found.cost)
        if more := found.cheaper[MOST_NAMED:]:
            yield f"The same holds for {text.listed([rival.arm.label for rival in more])}."
        yield from _reach(found)
    if found.direct == "as_good":
        yield "direct, with no tools, scored as well as any agent: these tasks may not need one."
    elif found.direct == "unresolved":
        yield "No agent is yet shown to beat direct, which has no tools."


def _record(arm: ArmSummary, currency: str) -> str:
    tokens = text.tokens(arm.tokens_mean, arm.tokens_lower_bound)
    price = f" ({text.money(arm.money_mean, arm.money_lower_bound)} {currency})"
    return (
        f"scored {text.accuracy(arm).replace('(', '(95% interval ')} on "
        f"{text.counted(arm.tasks, 'task')}, with a median of {text.amount(arm.latency_p50_s)} s "
        f"and {tokens} tokens{price * (arm.money_mean is not None)} an episode"
    )


def _cheaper(rival: Rival, best: ArmSummary, cost: str) -> str:
    bounded = best.money_lower_bound if cost == "money" else best.tokens_lower_bound
    return (
        f"{rival.arm.label} is cheaper, at {text.share(rival.cost_ratio)}{' or less' * bounded} of "
        f"the {cost}, and is not shown to be worse: it scored {text.share(rival.arm.accuracy)}, "
        f"and could be up to {text.points(rival.could_be_worse_by)} behind."
    )


def _reach(found: Recommendation) -> Iterator[str]:
    if found.detectable_gap is not None:
        yield f"These tasks can detect a gap of about {text.points(found.detectable_gap)} or more."
    elif found.unresolved:
        yield "There are too few independent tasks for any gap to be resolved."
    if rival := next((rival for rival in found.unresolved if rival.more_tasks), None):
        yield (
            f"If the gap to {rival.arm.label} is real, about "
            f"{text.roughly(rival.more_tasks or 0):,} more tasks like these would show it."
        )


def _caveats(found: Recommendation) -> Iterator[str]:
    for heading, reasons in (
        ("Outside your limits", found.outside_limits),
        ("Left out", found.left_out),
    ):
        if reasons:
            named = [f"{label} ({reason})" for label, reason in reasons.items()]
            yield f"{heading}: {text.listed(named, 6)}."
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
    if limits.max_tokens is not None:
        phrases.append(f"at most {limits.max_tokens:,.10g} tokens an episode")
    return text.listed(phrases)
