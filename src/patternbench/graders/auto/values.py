"""The typed values in a text: codes, dates, times and numbers."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import islice

from patternbench.graders.auto import numbers
from patternbench.graders.auto.numbers import NUMERAL, Number, from_chinese
from patternbench.graders.auto.text import HAN, Mention, Value, cue

_CODE = r"""(?<![a-z\d_])(?<!\d[.,])(?:
    (?P<email>[a-z\d][a-z\d._+-]{0,63}@[a-z\d-]{1,63}(?:\.[a-z\d-]{1,63}){1,5})
  | (?P<id>(?!(?:usd|ntd|twd|rmb|eur|x)\d)[a-z]{1,12}(?:[-_][a-z]{1,12})?[-_]?\d[a-z\d]{0,40}
        (?:[-_.]\d[a-z\d]{0,40}){0,8})
  | \+\d{1,3}(?:[ -]?\(?\d{1,4}\)?)(?:[ -]?\d{2,4}){2,4}
  | \(\d{2,4}\)\ ?\d{3,4}[ -]?\d{3,4}
  | (?:0\d{1,3}|1\d\d(?=\ \d{4}\ \d{4}))(?:\ \d{3,4}){2}
  | 0\d{1,3}\ \d{3,4}-\d{3,4}
  | \d{1,12}(?:-\d{1,12}){2,8}
  | \d{1,4}(?:\.\d{1,4}){2,8}
  | \d{3}-\d{4}
  | 0\d{1,40}(?:-\d{1,12})?
)(?![a-z\d]|\.\d)"""


@dataclass(frozen=True)
class Code:
    kind: str
    text: str

    @property
    def shape(self) -> str:
        """What the ids of one series share: K8399 is like D26, and unlike CF-65493."""
        return re.sub(r"\d+", "0", re.sub("[a-z]", "a", self.text))

    def accepts(self, given: Value) -> bool:
        if not isinstance(given, Code):
            return False
        national, international = sorted((self.text, given.text), key=lambda text: "+" in text)
        with_country = rf"\+\d{{0,3}}{re.escape(national.removeprefix('0'))}"
        return self.text == given.text or bool(re.fullmatch(with_country, international))

    def resembles(self, given: Value) -> bool:
        return False


def find_codes(text: str) -> Iterator[Mention]:
    for match in re.finditer(_CODE, text, re.VERBOSE):
        if match["email"]:
            code = Code("email", match[0])
        elif match["id"]:
            code = Code("id", re.sub(r"[-_](?!\d)|(?<!\d)[-_]", "", match[0]))
        else:
            # Dots only group a phone number; in a version or an address their places count.
            marks = r"[^\d+]" if re.fullmatch(r"\d{3,4}(\.\d{3,4}){2}", match[0]) else r"[^\d+.]"
            code = Code("digits", re.sub(marks, "", match[0]))
        yield Mention(*match.span(), code)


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

    def resembles(self, given: Value) -> bool:
        if not isinstance(given, Moment) or given.kind != self.kind or self.accepts(given):
            return False
        first, second, third = given.fields
        readings: list[tuple[int | None, ...]]
        if self.kind == "time":
            readings = [((first or 0) + 12, second, third)]
        elif (second or 0) < 0:
            month, day = -(second or 0), -(third or 0)
            readings = [(first, month, day), (first, day, month)]
        else:
            readings = [(first or self.fields[0], second, third)]
        return any(self.accepts(Moment(self.kind, fields)) for fields in readings)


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


# A reply with this many values is a listing of data, whatever else it says.
MOST_MENTIONS = 2000


def scan(text: str) -> list[Mention]:
    """Return the values in lower-case folded text, in reading order."""
    found: list[Mention] = []
    for find in (find_dates, find_times, find_codes, numbers.find_numbers):
        rest = list(text)
        for mention in islice(find(text), MOST_MENTIONS):
            if "\0" not in rest[mention.start : mention.end]:
                rest[mention.start : mention.end] = "\0" * (mention.end - mention.start)
                found.append(mention)
        text = "".join(rest)
    return sorted(found, key=lambda mention: mention.start)


def like(expected: Value, mentions: Iterable[Mention], text: str) -> list[Mention]:
    """Return the mentions that are, or can be read as, values of the expected kind."""
    read = (
        replace(mention, value=_read_as(expected, mention.value, text[mention.start : mention.end]))
        for mention in mentions
    )
    return [mention for mention in read if mention.value.kind == expected.kind]


def _read_as(expected: Value, given: Value, written: str) -> Value:
    if expected.kind == "digits" and re.fullmatch(r"\d{7,}", written):
        return Code("digits", written)
    if isinstance(expected, numbers.Number):
        if isinstance(given, Code) and re.fullmatch(r"[1-9]\d{8,}", given.text):
            phone = numbers.Number(Decimal(given.text))
            return phone if expected.accepts(phone) else given
        if isinstance(given, Moment) and given.kind == "date":
            year = given.fields[0]
            return expected if year and year == expected.amount else given
    return given


_SEPARATOR = r"[,;|、\n]| and "
_CURRENCY = rf"(?:{numbers.CURRENCY} ?)?(?:(?:nt|us|hk)?[$€£¥] ?|\+)?"
_COUNTED = rf"(?: [a-z]+|st|nd|rd|th|元? ?(?i:{numbers.CURRENCY})|(?! ?以) ?[{HAN}]{{1,2}})?[.。]?"
_ROUNDING = cue("round|rounded|nearest", "四舍五入|取整")


@dataclass(frozen=True)
class Part:
    text: str
    # None for a name or another phrase.
    value: Value | None


def split_parts(expected: str, question: str) -> list[Part]:
    """Split the folded `expected` into parts, but not at the comma in "1,200" or "May 4, 2026"."""
    mentions = scan(expected.lower())
    cuts = [
        match.span()
        for match in re.finditer(rf"{_SEPARATOR}|(?<=\d)[ T](?=\d\d?:\d\d)", expected)
        if not any(m.start <= match.start() and match.end() < m.end for m in mentions)
    ]
    starts, ends = [0, *(end for _, end in cuts)], [*(start for start, _ in cuts), len(expected)]
    pieces = (expected[start:end].strip() for start, end in zip(starts, ends, strict=True))
    return [read_part(piece, question) for piece in pieces if piece]


def read_part(text: str, question: str = "") -> Part:
    """Read the text as a typed value, perhaps with a currency or a unit, or else as a phrase."""
    mentions = scan(text.lower())
    if len(mentions) != 1:
        return Part(text, None)
    (mention,) = mentions
    value, before, after = mention.value, text[: mention.start].lower(), text[mention.end :]
    if not isinstance(value, Number):
        return Part(text, None if before or after.strip(".。") else value)
    # In 三重 and "one way" the numeral is part of a word.
    spelt = not any(map(str.isdigit, text))
    rest = "[个位人名次分元]?" if spelt else _COUNTED
    if not (re.fullmatch(_CURRENCY, before) and re.fullmatch(rest, after)):
        return Part(text, None)
    if re.search(r"\d/\d", text):  # 1/5 is exact, where 0.2 may have been rounded.
        return Part(text, replace(value, tolerance=Decimal(0)))
    return Part(text, replace(value, rounded=bool(re.search(_ROUNDING, question))))
