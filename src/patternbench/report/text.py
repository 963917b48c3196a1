"""Format numbers and names, and keep text from acting as control codes or Markdown."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

    from patternbench.analysis.summary import ArmSummary


NOTHING = "-"


# Inline marks, the start of a list, and what GitHub would make a link or an emoji.
_MARKUP = re.compile(r"[\\`*_\[\]<>|$~&#!]|^[-+](?=.)|(?<=^\d)[.)] |(?<=www)\.|:(?=//|[\w+-]+:)")


def plain(text: str) -> str:
    """Escape control characters, so that a name cannot control a terminal or break an SVG."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cf", "Cs", "Cn") else char
        for char in text
    )


def block(text: str) -> str:
    """Apply `plain` to each line, but keep joiners, which are part of a word or an emoji."""
    return re.sub(r"[^\n\t\u200c\u200d]+", lambda run: plain(run[0]), text.replace("\r\n", "\n"))


def encodable(line: str, console: "Console") -> str:
    """Replace what the console cannot encode. A pipe on Windows may have no `≥` or Chinese."""
    if not console.encoding.startswith("utf"):
        line = line.replace("≥", ">=").replace("†", "+")
    return line.encode(console.encoding, "backslashreplace").decode(console.encoding)


def name(arm: "ArmSummary") -> str:
    return (
        plain(arm.short_name or arm.label)
        + ("" if arm.complete else " *")
        + (" †" if arm.dropped else "")
    )


def percent(share: float) -> int:
    """Round to whole points, where 0 and 100 mean exactly that."""
    points = math.floor(100 * share + 0.5)
    return points if share in (0, 1) else min(99, max(1, points))


def accuracy(arm: "ArmSummary") -> str:
    return f"{scored(arm)} ({interval(arm)})" if interval(arm) else NOTHING


def interval(arm: "ArmSummary") -> str:
    if arm.accuracy is None or arm.ci_low is None or arm.ci_high is None:
        return ""
    low, high = (math.floor(100 * end + 0.5) for end in (arm.ci_low, arm.ci_high))
    least, most = percent(arm.accuracy_low or 0), percent(arm.accuracy_high or 0)
    return f"{min(low, least)}-{max(high, most)}"


def scored(arm: "ArmSummary") -> str:
    return share_range(arm.accuracy_low, arm.accuracy_high)


def share_range(low: float | None, high: float | None) -> str:
    if low is None or high is None or percent(low) == percent(high):
        return share(low)
    return f"{percent(low)}-{percent(high)}%"


def share(value: float | None) -> str:
    return NOTHING if value is None else f"{percent(value)}%"


def at_most(bound: float) -> str:
    return f"at most {percent_up(bound)}%"


def points(gap: float) -> str:
    """Format a bound on a gap in accuracy."""
    return counted(percent_up(gap), "point")


def percent_up(bound: float) -> int:
    """Rounding must not shrink an upper bound."""
    return math.ceil(round(100 * bound, 6))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 4) -> str:
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def money(value: float | None, lower_bound: bool) -> str:
    if value is None:
        return "unknown" if lower_bound else NOTHING
    digits = max(2, 2 - math.floor(math.log10(value))) if value else 2
    return f"{'≥' if lower_bound else ''}{value:,.{digits}f}"


def amount(value: float | None) -> str:
    """Format seconds or calls, to two significant digits or more."""
    if value is None:
        return NOTHING
    if 0 < value < 0.995:
        return f"{value:.2f}" if value >= 0.01 else "<0.01"
    return f"{value:.1f}" if value < 99.95 else f"{value:,.0f}"


def tokens(value: float | None, lower_bound: bool) -> str:
    if value is None:
        return "unknown" if lower_bound else NOTHING
    return f"≥{math.floor(value):,}" if lower_bound else f"{value:,.0f}"


def roughly(number: int) -> int:
    """Round up to two significant digits."""
    unit: int = 10 ** max(0, len(str(number)) - 2)
    return -(-number // unit) * unit


def escape(text: str) -> str:
    # A backslash does not stop GitHub from notifying whoever an @ names. A word joiner does.
    return _MARKUP.sub(r"\\\g<0>", plain(text)).replace("@", "@\u2060")
