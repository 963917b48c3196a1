"""Numbers in digits, English words and Chinese numerals, with their units."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal

from patternbench.graders.auto import units
from patternbench.graders.auto.mention import Mention, Value
from patternbench.graders.auto.numerals import CHINESE, ENGLISH, SCALES, from_chinese, from_english

_NUMBER = rf"""
    (?P<percent>百分之)?
    (?P<sign>(?<![a-z\d)%-])-(?:[a-z]{{0,2}}[$€£¥])?|(?<![a-z\d]\ )\b(?:minus|negative)[ ]
        |(?<=is\ )(?:minus|negative)\ |负|零下)?
    (?:
        (?P<mixed>(?<![\d.,])(?:\d{{1,8}}(?:\.\d{{1,8}})?[亿万千]){{2,4}}\d{{0,3}}
            |(?<![\d.,])\d{{1,4}}万\d{{1,4}})
      | (?<![\d.^])(?:(?P<whole>\d{{1,9}})\ )?(?P<top>\d{{1,9}})/(?P<bottom>[1-9]\d{{0,8}})
            (?!\d|\.\d|\ ?[=≈])
      | (?<![\d^])(?<!\d\.)
        (?P<digits>(?:\d{{1,3}}(?:,\d{{3}}){{1,20}}|\d{{1,60}}|(?<![\w.])(?=\.\d))
            (?:\.\d{{1,60}})?(?:e[-+]?\d{{1,2}})?)(?!\d|\.\d)
        (?:\ ?(?P<scale>{"|".join(SCALES)})(?![a-z米克]))?
      | (?P<english>{ENGLISH})
      | (?P<chinese>{CHINESE})
    )"""


@dataclass(frozen=True)
class Number:
    amount: Decimal
    unit: str = ""
    # The question asks for a rounded result, so even a whole number may be given more precisely.
    rounded: bool = False
    # How far off an answer may be. With None, it has to round to the amount.
    tolerance: Decimal | None = None
    # A reply that repeats an amount from the question may leave this out.
    currency: str = field(default="", compare=False)
    kind = "number"

    def accepts(self, given: Value) -> bool:
        if not isinstance(given, Number):
            return False
        if self.unit and given.unit and self.unit != given.unit:
            return False
        if self.currency and given.currency and self.currency != given.currency:
            return False
        if given.unit == "%" and not self.unit and abs(self.amount) < 1:
            return self._is_near(given.amount / 100) or self._is_near(given.amount)
        if self.unit == "%" and not given.unit and abs(given.amount) < 1:
            return self._is_near(given.amount * 100) or self._is_near(given.amount)
        return self._is_near(given.amount)

    def _is_near(self, amount: Decimal) -> bool:
        if self.tolerance is not None:
            noise = abs(self.amount) * Decimal("1e-15") if amount != int(amount) else 0
            return abs(amount - self.amount) <= self.tolerance + noise
        places = max(0, -int(self.amount.as_tuple().exponent))
        if places or self.rounded:
            return abs(amount - self.amount) <= Decimal("0.5").scaleb(-places)
        return abs(amount - self.amount) < Decimal("1e-9")  # floating-point noise


def find(text: str) -> Iterator[Mention]:
    suffix = re.compile(f"[ -]?{units.UNIT}")
    for match in re.finditer(_NUMBER, text, re.VERBOSE):
        if (amount := _amount(match)) is None:
            continue
        unit = suffix.match(text, match.end())
        name = "%" if match["percent"] else units.UNITS[unit[1]] if unit else ""
        amount = amount.copy_negate() if match["sign"] else amount
        number = Number(amount, name, currency=units.currency(text, *match.span()))
        yield Mention(match.start(), (unit or match).end(), number)


def _amount(match: re.Match[str]) -> Decimal | None:
    if match["digits"]:
        amount = Decimal(match["digits"].replace(",", ""))
        return (amount * SCALES[match["scale"]]).normalize() if match["scale"] else amount
    if match["top"]:
        return int(match["whole"] or 0) + Decimal(match["top"]) / Decimal(match["bottom"])
    if match["english"]:
        return from_english(match["english"])
    return from_chinese(match["mixed"] or match["chinese"])
