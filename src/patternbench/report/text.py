"""Numbers and names as the table and the charts both show them."""

import math
import unicodedata

from patternbench.analysis.summary import ArmSummary

NOTHING = "-"


def plain(text: str) -> str:
    """Spell out control characters, so that a name can drive no terminal and break no SVG."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cf", "Cs") else char
        for char in text
    )


def name(arm: ArmSummary) -> str:
    return plain(arm.label) + ("" if arm.complete else " *")


def percent(share: float) -> int:
    """Whole points, where 0 and 100 mean exactly that."""
    points = math.floor(100 * share + 0.5)
    return points if share in (0, 1) else min(99, max(1, points))


def accuracy(arm: ArmSummary) -> str:
    if arm.accuracy is None or arm.ci_low is None or arm.ci_high is None:
        return NOTHING
    low, high = (math.floor(100 * end + 0.5) for end in (arm.ci_low, arm.ci_high))
    shown = percent(arm.accuracy)
    return f"{shown}% ({min(low, shown)}-{max(high, shown)})"


def amount(value: float | None) -> str:
    """Seconds or calls, to two significant digits or more."""
    if value is None:
        return NOTHING
    if 0 < value < 0.995:
        return f"{value:.2f}" if value >= 0.01 else "<0.01"
    return f"{value:.1f}" if value < 99.95 else f"{value:,.0f}"


def tokens(value: float | None, lower_bound: bool) -> str:
    if value is None:
        return NOTHING
    return f"≥{math.floor(value):,}" if lower_bound else f"{value:,.0f}"
