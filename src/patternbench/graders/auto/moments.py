"""Dates and times of day."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from patternbench.graders.auto.mention import Mention, Value
from patternbench.graders.auto.numerals import NUMERAL, from_chinese

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:3]: number for number, name in enumerate(_NAMES.split(), 1)}
_MONTH = rf"(?<![a-z])(?P<m>{'|'.join([*_NAMES.split(), 'sept', *_MONTHS])})(?![a-z])\.?"
_DAY = r"(?P<d>[0-3]?\d)(?:st|nd|rd|th)?"
_YEAR = r"(?P<y>\d{4})"
_N = rf"(?:\d{{1,4}}|{NUMERAL}{{1,4}})"
_DATES = (
    rf"{_YEAR}(?P<mark>[-/.])(?P<m>[01]?\d)(?P=mark)(?P<d>[0-3]?\d)(?:t(?=\d))?",
    rf"(?P<first>[0-3]?\d)(?P<mark>[-/.])(?P<second>[0-3]?\d)(?P=mark){_YEAR}",
    rf"{_DAY}(?: of |[ -]){_MONTH}(?:,?[ -]{_YEAR})?",
    rf"{_MONTH} (?:the )?{_DAY}(?:,? {_YEAR})?",
    rf"{_MONTH},? (?:of )?{_YEAR}",
    rf"(?:(?P<roc>民国 ?)?(?P<y>{_N}) ?年 ?)?(?P<m>{_N}) ?月(?: ?(?P<d>{_N}) ?[日号])?",
    r"(?P<y>(?:19|20)\d\d)-(?P<m>0[1-9]|1[0-2])(?!-)",
)
_PERIOD = "(?P<half>[上下中]午|[早晚]上|凌晨|傍晚)"
_TIMES = (
    rf"(?:{_PERIOD} ?)?(?P<h>[0-2]?\d):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d))?(?!\.\d)"
    r"(?: ?(?P<ampm>[ap])\.?m\b\.?)?",
    r"(?P<h>[01]?\d) ?(?P<ampm>[ap])\.?m\b\.?",
    rf"{_PERIOD} ?(?P<h>{_N}) ?[点时](?: ?(?P<m>半|{_N})分?|[整钟])?",
    rf"(?P<h>{_N})[点时](?:(?P<m>半|\d\d|[二三四五]?十{NUMERAL}?)分?|[整钟])",
)


@dataclass(frozen=True)
class Moment:
    kind: str
    # Year, month and day, or hour, minute and second. None is a field left unsaid.
    fields: tuple[int | None, ...]

    def accepts(self, given: Value) -> bool:
        if not isinstance(given, Moment) or given.kind != self.kind:
            return False
        pairs = zip(self.fields, given.fields, strict=True)
        return all(ours in (None, theirs) for ours, theirs in pairs)


def find_dates(text: str) -> Iterator[Mention]:
    for match in _matches(_DATES, text):
        year, month, day, first, second = _fields(match, "y", "m", "d", "first", "second")
        if year and match.groupdict().get("roc"):
            year += 1911
        if first and second:
            month, day = sorted((first, second))
            if month < day <= 12:
                # 03/04/2026 has two readings, so it equals only the same figures in that order.
                month, day = -first, -second
        if month and month <= 12 and (day or 0) <= 31:
            yield Mention(*match.span(), Moment("date", (year, month, day)))


def find_times(text: str) -> Iterator[Mention]:
    for match in _matches(_TIMES, text):
        hour, minute, second = _fields(match, "h", "m", "s")
        if hour is None:
            continue
        half = match.groupdict().get("ampm") or match.groupdict().get("half")
        if half in ("p", "下午", "晚上", "傍晚") or (half == "中午" and hour < 3):
            hour = hour % 12 + 12
        elif half in ("a", "凌晨"):
            hour %= 12
        yield Mention(*match.span(), Moment("time", (hour, minute or 0, second or 0)))


def _matches(patterns: tuple[str, ...], text: str) -> Iterator[re.Match[str]]:
    for pattern in patterns:
        yield from re.finditer(rf"(?<!\d)(?<!\d[-.:])(?:{pattern})(?:(?<!\d)|(?!\d|[-:]\d))", text)


def _fields(match: re.Match[str], *names: str) -> list[int | None]:
    return [_field(match.groupdict().get(name)) for name in names]


def _field(text: str | None) -> int | None:
    if text is None:
        return None
    amount = 30 if text == "半" else _MONTHS.get(text[:3]) or from_chinese(text)
    return None if amount is None else int(amount)
