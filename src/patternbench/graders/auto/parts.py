"""Split an expected answer into the values and phrases that a reply must state."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal

from patternbench.graders.auto import units, values
from patternbench.graders.auto.folding import HAN, cue
from patternbench.graders.auto.mention import Value
from patternbench.graders.auto.numbers import Number

_SEPARATOR = r"[,;|、\n]| and "
_CURRENCY = rf"(?:{units.CURRENCY} ?)?(?:(?:nt|us|hk)?[$€£¥] ?|\+)?"
_COUNTED = rf"(?: [a-z]+|st|nd|rd|th|元? ?(?i:{units.CURRENCY})|(?! ?以) ?[{HAN}]{{1,2}})?[.。]?"
_ROUNDING = cue("round|rounded|nearest", "四舍五入|取整")


@dataclass(frozen=True)
class Part:
    text: str
    # None for a name or another phrase.
    value: Value | None


def split(expected: str, question: str) -> list[Part]:
    """`expected` is folded. The comma in "1,200" or "March 4, 2026" separates nothing."""
    mentions = values.scan(expected.lower())
    cuts = [
        match.span()
        for match in re.finditer(rf"{_SEPARATOR}|(?<=\d)[ T](?=\d\d?:\d\d)", expected)
        if not any(m.start <= match.start() and match.end() < m.end for m in mentions)
    ]
    starts, ends = [0, *(end for _, end in cuts)], [*(start for start, _ in cuts), len(expected)]
    pieces = (expected[start:end].strip() for start, end in zip(starts, ends, strict=True))
    return [read(piece, question) for piece in pieces if piece]


def read(text: str, question: str = "") -> Part:
    """A typed value if the text is one, perhaps with a currency or a unit; else a phrase."""
    mentions = values.scan(text.lower())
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
