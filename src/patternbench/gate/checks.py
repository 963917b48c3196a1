"""The gate's checks of one arm: no drop in accuracy, and the rules of `[gate]`."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from patternbench.analysis.statistics import ALPHA, Pairing, detectable_gap, fewest_groups, holm
from patternbench.gate.baseline import ArmResults
from patternbench.gate.verdict import ArmChange, Check, Status
from patternbench.records.settings import Rules
from patternbench.report import text

LARGE_FALL = 0.2


def adjusted_p_values(*ends: Sequence[Pairing]) -> list[float]:
    """Test each arm's scores less the baseline's, one-sided since a rise is no regression.

    Each of `ends` has a pairing for each arm, and a fall in any counts.
    """
    return holm([min(end.p_values()[0] for end in arm) for arm in zip(*ends, strict=True)])


def detectable_drop(pairing: Pairing, arms: int) -> float | None:
    return detectable_gap(pairing, ALPHA / arms, on_top=True)


def check_live(arm: ArmChange, ends: Sequence[Pairing], margin: float | None) -> Iterator[Check]:
    moved = f"accuracy went from {arm.movement} (p = {arm.p_adjusted:.2g})"
    yield Check(arm.label, "accuracy", "failed" if arm.p_adjusted <= ALPHA else "passed", moved)
    if margin is not None:
        # Every arm must pass, so this needs no correction.
        worst = max(0.0, *(-end.interval(1 - 2 * ALPHA)[0] for end in ends))
        message = f"the drop could be {text.points(worst)}, against a margin of {100 * margin:g}"
        if worst > margin:
            yield Check(arm.label, "margin", "open", f"{message}. More tasks would narrow it.")
        else:
            yield Check(arm.label, "margin", "passed", message)


def check_power(
    arms: Sequence[ArmChange], groups: Sequence[int], checks: Sequence[Check], replayed: bool
) -> Iterator[Check]:
    """Say where no fall could have failed. `groups` counts each arm's that were once right."""
    needed = 1 if replayed else fewest_groups(ALPHA / len(arms))
    guarded = {
        check.subject
        for check in checks
        if check.name.startswith(("min_accuracy", "must_pass"))
        or check.status == "failed"
        or (check.name == "margin" and check.status == "passed")
    }
    weak = [
        (a, n) for a, n in zip(arms, groups, strict=True) if n < needed and a.label not in guarded
    ]
    for arm, right in weak:
        unit = "task" if replayed else "independent task or group"
        remedy = "" if replayed else ", set min_accuracy or must_pass in [gate], or gate a replay"
        message = (
            f"no fall in accuracy could have failed: that takes {needed} right in the baseline, "
            f"counting each {unit} once, and it has {right}. Add tasks that it gets right{remedy}"
        )
        # An arm that was seldom right, such as the control, does not hold up a gate on the others.
        undecided = len(weak) == len(arms) or arm.fall >= LARGE_FALL - 1e-9
        yield Check(arm.label, "power", "open" if undecided else "skipped", message)


def check_replay(arm: ArmChange) -> Iterator[Check]:
    message = f"{text.counted(len(arm.broke), 'task')} broke, and a replay has no noise"
    if arm.unsure_before or arm.unsure_after:
        message += f". Unsure answers went from {arm.unsure_before:,} to {arm.unsure_after:,}"
    yield Check(arm.label, "accuracy", "failed" if arm.broke else "passed", message)


def check_scores(arm: ArmChange, results: ArmResults, rules: Rules) -> Iterator[Check]:
    """Check `min_accuracy` and `must_pass`. `results` has all the arm's tasks, new ones too."""
    if floor := rules.min_accuracy:
        message = f"accuracy is {arm.after:.1%}, against a floor of {100 * floor:g}%"
        if arm.unsure_after:
            message += f", without {text.counted(arm.unsure_after, 'unsure answer')}"
        yield Check(arm.label, "min_accuracy", _status(round(arm.after, 9) >= floor), message)
    tasks = results.tasks()
    for name in rules.must_pass:
        named = [(suite, task) for suite, task in tasks if name in (task, f"{suite}/{task}")]
        right, tries = sum(tasks[one][0] for one in named), sum(tasks[one][1] for one in named)
        said = f"was right {right} of {text.counted(tries, 'time')}" if named else "did not run"
        if unsure := sum(results.unsure_on(*one) for one in named):
            said += f", with {unsure:,} unsure"
        status = _status(right == tries) if named else "open"
        yield Check(arm.label, f"must_pass {name}", status, f"{name} must pass, and {said}")


def check_costs(
    label: str, old: ArmResults, new: ArmResults, rules: Rules, replayed: bool
) -> Iterator[Check]:
    """Check the caps on growth in tokens and tool calls."""
    if (cap := rules.max_token_growth) is not None:
        check = _growth(label, "tokens", old.tokens_mean, new.tokens_mean, cap)
        # A replay's unknown counts are the recording's own.
        unsure = old.tokens_lower_bound if check.status == "failed" else new.tokens_lower_bound
        if unsure and not replayed:
            check = check._replace(status="open", message=f"{check.message}, but some are unknown")
        yield check
    if (cap := rules.max_tool_call_growth) is not None:
        if old.tool_calls_mean is None or new.tool_calls_mean is None:
            yield Check(label, "tool calls", "open", "its tool calls are unknown")
        else:
            yield _growth(label, "tool calls", old.tool_calls_mean, new.tool_calls_mean, cap)


def check_latency(
    label: str, before: float | None, seconds: pd.Series, cap: float, replayed: bool, alike: bool
) -> Check:
    """Check the cap on growth in latency. `alike` is whether hardware and concurrency are.

    `seconds` is of the episodes on the baseline's timed tasks, and NaN where one was not timed.
    """
    if replayed:
        return Check(label, "seconds", "skipped", "latency, which a replay does not measure")
    if not alike:
        return Check(label, "seconds", "skipped", "latency, as hardware or concurrency differs")
    if before is not None and len(seconds):
        # A verdict must hold however long the untimed episodes would have taken.
        for unknown, status in ((0, "failed"), (math.inf, "passed")):
            after = float(f"{seconds.fillna(unknown).median():.3g}")
            if (check := _growth(label, "seconds", before, after, cap)).status == status:
                bound = f", with untimed episodes as the {'slowest' if unknown else 'quickest'}"
                return check._replace(message=check.message + (bound if seconds.hasnans else ""))
    message = "latency, as too few of the baseline's timed tasks ran alone and warm"
    return Check(label, "seconds", "open", message)


def _growth(label: str, unit: str, before: float, after: float, cap: float) -> Check:
    message = (
        f"{unit} per episode went from {before:,.10g} to {after:,.10g}, "
        f"against a cap of {100 * cap:g}% more"
    )
    return Check(label, unit, _status(after <= before * (1 + cap) + 1e-9), message)


def _status(holds: bool) -> Status:
    return "passed" if holds else "failed"
