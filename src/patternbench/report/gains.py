"""Words for what `tune` gained."""

import math

from patternbench.analysis import Findings
from patternbench.analysis.gains import Gain, tuning_of
from patternbench.report import text


def finding(gain: Gain) -> str:
    if not gain.search.variant:
        return "no gain shown"
    low, high = math.floor(round(100 * gain.low, 6)), text.percent_up(gain.high)
    verdict = "gain shown" if gain.low > 0 else "worse" if gain.high < 0 else "no gain shown"
    return f"{verdict} ({low:+} to {high:+} points)"


def gains_in_short(findings: Findings) -> str:
    if not (tuning := tuning_of(findings.runs)) or not findings.gains:
        return ""
    shown = [gain for gain in findings.gains if gain.low > 0 or gain.high < 0]
    parts = [f"{gain.search.pattern}, {finding(gain)}" for gain in shown]
    if others := [gain.search.pattern for gain in findings.gains if gain not in shown]:
        parts.append(f"no gain shown for {text.listed(others, 5)}")
    again = f" (look {tuning.look} at them)" if tuning.look > 1 else ""
    alike = " They share templates with the tuning tasks." if tuning.shares_groups and shown else ""
    return f"Tuning, on tasks that it never saw{again}: {'; '.join(parts)}.{alike}"


def what_changed(gain: Gain) -> str:
    search = gain.search
    tried = f"{text.counted(search.candidates, 'candidate')} tried"
    tried += f" on {text.counted(search.validation_tasks, 'validation task')}"
    tried += "; out of time" if search.out_of_time else ""
    return text.plain(f"{', '.join(search.changes) or 'nothing'} ({tried})")


def holdout_notes(findings: Findings) -> list[str]:
    if not (tuning := tuning_of(findings.runs)) or not findings.gains:
        return []
    met = max(gain.before.tasks for gain in findings.gains)
    notes = [
        f"Measured on {met:,} of {text.counted(len(tuning.holdout), 'holdout task')}, which "
        "tuning never saw. The intervals hold together, with 95% confidence."
    ]
    if tuning.shares_groups:
        notes.append("They share groups with the tuning tasks, so other kinds may gain less.")
    if tuning.look == 1:
        return [*notes, "This is look 1 at this holdout."]
    return [
        *notes,
        f"This is look {tuning.look} at this holdout, and the intervals are wider for it. What you "
        "change after reading its results is tuned on it: add new questions for a clean figure.",
    ]
