"""Numbers in digits, English words and Chinese numerals, with their units and currencies."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal

from patternbench.graders.auto.text import Mention, Value


def _names(*rows: str) -> dict[str, str]:
    """Map each spelling to the first one in its row."""
    return {spelling: row.split()[0] for row in rows for spelling in row.split()}


def _any(names: dict[str, str]) -> str:
    return "|".join(sorted(names, key=len, reverse=True))


UNITS = _names(
    "% percent",
    "‰",
    "pp 个百分点 百分点",
    "km kilometer kilometre 公里 千米",
    "m meter metre 公尺 米",
    "cm centimeter centimetre 公分 厘米",
    "mile mi 英里",
    "foot feet ft 英尺",
    "kg kilogram 公斤 千克",
    "g gram 公克 克",
    "lb pound 磅",
    "second sec 秒",
    "minute min 分钟",
    "hour hr 小时 个小时",
    "day 天",
    "week 周 星期",
    "month 个月",
    "year 年 岁",
)
_SIZES: tuple[dict[str, float], ...] = (
    {"cm": 0.01, "foot": 0.3048, "m": 1, "km": 1000, "mile": 1609.344},
    {"g": 1, "lb": 453.592, "kg": 1000},
    {"second": 1 / 60, "minute": 1, "hour": 60, "day": 1440, "week": 10080},
    {"month": 1, "year": 12},
)
# Without $, ¥ and 元, which many currencies share.
CURRENCIES = _names(
    "usd 美元 美金",
    "eur euro € 欧元",
    "gbp £ 英镑",
    "jpy yen 日元 日圆 日币",
    "cny rmb 人民币",
    "twd ntd 新台币 台币",
    "hkd 港币 港元",
    "sgd 新加坡币 新加坡元 新币",
    "aud 澳币 澳元",
    "cad 加币 加元",
    "krw 韩元 韩圆",
    "thb baht 泰铢",
    "chf 瑞士法郎",
    *("aed", "brl", "dkk", "idr", "inr", "mxn", "myr", "nok", "nzd", "sek", "vnd", "zar"),
)
UNITS["percentage point"] = "pp"
UNIT = rf"({_any(UNITS)})s?(?![a-z])"
CURRENCY = rf"(?<![a-z])({_any(CURRENCIES)})s?(?![a-z])"
_ASKED = rf"(?:\b(?:in|into|to|many) |(?:多少|几|换成|折合) ?)(?:{UNIT}|{CURRENCY})"


def _currency_at(text: str, start: int, end: int) -> str:
    """Return the currency that is named just after or before this part of the text."""
    after = re.match(f"元? ?{CURRENCY}", text[end : end + 12])
    match = after or re.search(
        rf"(?<!\d)(?<!\d ){CURRENCY} ?\$?$", text[max(0, start - 12) : start]
    )
    return CURRENCIES[match[1]] if match else ""


def asked_unit(question: str) -> str:
    """Return the unit or currency that the last turn asks for, as in "how many hours"."""
    found = re.findall(_ASKED, question.rpartition("\n")[2])
    names = {UNITS.get(unit) or CURRENCIES[money] for unit, money in found}
    return names.pop() if len(names) == 1 else ""


_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: n for n, word in enumerate(_SMALL.split())}
_WORDS |= {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
SCALES = {
    **{"hundred": 100, "dozen": 12, "thousand": 1000, "million": 10**6, "billion": 10**9},
    **{"百万": 10**6, "千万": 10**7, "万亿": 10**12, "千": 1000, "万": 10**4, "亿": 10**8},
}
# These count only when they touch the digits.
_SHORT_SCALES = {"k": 1000, "mn": 10**6, "bn": 10**9}

_DIGIT = "|".join(_SMALL.split()[:10])
_TO_99 = rf"(?:(?:{'|'.join(_TENS.split())})(?:[ -](?:{_DIGIT}))?|{'|'.join(_SMALL.split())})\b"
_SCALE = r"(?:hundred|dozen|thousand|million|billion)\b"
ENGLISH = (
    r"\b(?!one\ (?:of|with|who|that|moment)\b)(?<!the\ )(?<!no\ )(?<!this\ )(?<!that\ )(?<!which\ )"
    rf"(?:(?:{_TO_99}|a(?=\ {_SCALE}))(?:\ {_SCALE}(?:\ (?:and\ )?{_TO_99})?){{0,6}}"
    rf"(?:\ point(?:\ (?:{_DIGIT})\b){{1,9}})?|(?:none|once(?!\ \w)|twice)\b)"
)

NUMERAL = "[零〇一二两三四五六七八九十百千万亿]"
# Numerals also occur inside everyday words and names: 一共, 统一, 十分, 张三, 星期五.
CHINESE = (
    rf"(?:(?<![统唯之同这那每哪期周张李王陈林上下])|(?<=百分之)|(?<=零下))(?<!{NUMERAL})"
    r"(?!一[共些起定样般直下切致旦]|十分[^钟\W]|零[件售食]|四[川舍]|五入|两者|[百千万亿])"
    rf"{NUMERAL}{{1,24}}(?:点[零〇一二三四五六七八九]{{1,12}})?(?!{NUMERAL})"
)


def from_english(words: str) -> Decimal:
    whole, _, decimals = words.partition(" point ")
    total = group = 0
    for word in re.split("[ -]", whole):
        if word in ("hundred", "dozen"):
            group *= SCALES[word]
        elif word in SCALES:
            total, group = total + group * SCALES[word], 0
        else:
            group += _WORDS.get(word) or {"a": 1, "once": 1, "twice": 2}.get(word, 0)
    return Decimal(f"{total + group}.{''.join(str(_WORDS[word]) for word in decimals.split())}")


def from_chinese(numeral: str) -> Decimal | None:
    """Parse a Chinese numeral, or return None if the characters make no number."""
    if numeral.isdecimal():
        return Decimal(numeral)

    import cn2an  # type: ignore[import-untyped]  # slow to load, and most replies never need it

    try:
        amount = Decimal(str(cn2an.cn2an(numeral, "smart")))
    except (ValueError, LookupError):
        return None
    return Decimal(format(amount.normalize(), "f"))


_NUMBER = rf"""
    (?P<percent>百分之)?
    (?P<sign>(?<![a-z\d)%-])-(?:[a-z]{{0,2}}[$€£¥])?|(?<![a-z\d]\ )\b(?:minus|negative)[ ]
        |(?<=is\ )(?:minus|negative)\ |负|零下)?
    (?:
        (?<![\d.]|{NUMERAL})(?!百分之)(?P<of>{NUMERAL}{{1,4}}|\d{{1,4}})分之(?P<parts>{NUMERAL}{{1,4}}|\d{{1,4}})
      | (?<![\d.]|{NUMERAL})(?P<tenths>[1-9一二两三四五六七八九十])成
            (?:(?P<hundredths>[1-9一二三四五六七八九半])(?!\d|{NUMERAL})|(?![员绩本功立为交都熟]))
      | (?P<mixed>(?<![\d.,])(?:\d{{1,8}}(?:\.\d{{1,8}})?[亿万千]){{2,4}}\d{{0,3}}
            |(?<![\d.,])\d{{1,4}}万\d{{1,4}})
      | (?<![\d.^])(?:(?P<whole>\d{{1,9}})\ )?(?P<top>\d{{1,9}})/(?P<bottom>[1-9]\d{{0,8}})
            (?!\d|\.\d|\ ?[=≈])
      | (?<![\d^])(?<!\d\.)
        (?P<digits>(?:\d{{1,3}}(?:,\d{{3}}){{1,20}}|\d{{1,60}}|(?<![\w.])(?=\.\d))
            (?:\.\d{{1,60}})?(?:e[-+]?\d{{1,2}})?)(?!\d|\.\d)
        (?:\ ?[×x*]\ ?10\^\{{?(?P<power>-?\d{{1,2}})\}}?)?
        (?:(?:\ ?(?P<scale>{"|".join(SCALES)})|(?P<short>{"|".join(_SHORT_SCALES)}))(?![a-z米克]))?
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
    # A query's result, such as 147.5714286, which an answer may round to three digits or more.
    computed: bool = False
    # A reply that repeats an amount from the question may leave this out.
    currency: str = field(default="", compare=False)
    kind = "number"

    def accepts(self, given: Value) -> bool:
        if not isinstance(given, Number):
            return False
        if (
            self.unit
            and given.unit
            and self.unit != given.unit
            and {self.unit, given.unit} != {"%", "pp"}
        ):
            return False
        if self.currency and given.currency and self.currency != given.currency:
            return False
        if given.unit == "%" and not self.unit and abs(self.amount) < 1:
            return self._is_near(given.amount / 100) or self._is_near(given.amount)
        if self.unit == "%" and not given.unit and abs(given.amount) < 1:
            return self._is_near(given.amount * 100) or self._is_near(given.amount)
        return self._is_near(given.amount)

    def resembles(self, given: Value) -> bool:
        if not isinstance(given, Number) or given.amount == self.amount:
            return False
        _, digits, exponent = given.amount.as_tuple()
        is_rounded = abs(given.amount - self.amount) <= Decimal("0.5").scaleb(int(exponent))
        if is_rounded and len(digits) > 2 and self.tolerance is None:
            return not self.accepts(given)
        if self.currency and given.currency:
            return self.currency != given.currency
        if given.unit == "m" and given.amount * 10**6 == self.amount:
            return True
        return any(
            math.isclose(
                float(self.amount) * sizes[self.unit],
                float(given.amount) * sizes[given.unit],
                rel_tol=0.02,
            )
            for sizes in _SIZES
            if self.unit != given.unit and {self.unit, given.unit} <= sizes.keys()
        )

    def _is_near(self, amount: Decimal) -> bool:
        if self.tolerance is not None:
            noise = abs(self.amount) * Decimal("1e-15") if amount != int(amount) else 0
            return abs(amount - self.amount) <= self.tolerance + noise
        places = max(0, -int(self.amount.as_tuple().exponent))
        _, digits, exponent = amount.as_tuple()
        if self.computed and -int(exponent) >= (1 if len(digits) > 2 else 2) and amount:
            places = min(places, -int(exponent))
        if places or self.rounded:
            return abs(amount - self.amount) <= Decimal("0.5").scaleb(-places)
        return abs(amount - self.amount) < Decimal("1e-9")  # floating-point noise


def find_numbers(text: str) -> Iterator[Mention]:
    suffix = re.compile(f"[ -]?{UNIT}")
    for match in re.finditer(_NUMBER, text, re.VERBOSE):
        if (amount := _amount(match)) is None:
            continue
        unit = suffix.match(text, match.end())
        name = "%" if match["percent"] or match["tenths"] else UNITS[unit[1]] if unit else ""
        amount = amount.copy_negate() if match["sign"] else amount
        number = Number(amount, name, currency=_currency_at(text, *match.span()))
        yield Mention(match.start(), (unit or match).end(), number)


def _amount(match: re.Match[str]) -> Decimal | None:
    if match["digits"]:
        amount = Decimal(match["digits"].replace(",", ""))
        amount = amount.scaleb(int(match["power"])) if match["power"] else amount
        scale = SCALES.get(match["scale"]) or _SHORT_SCALES.get(match["short"])
        return (amount * scale).normalize() if scale else amount
    if match["of"]:
        parts, whole = from_chinese(match["parts"]), from_chinese(match["of"])
        return parts / whole if parts and whole else None
    if match["tenths"]:
        digits = match["tenths"], (match["hundredths"] or "0").replace("半", "5")
        tenths, hundredths = (from_chinese(digit) or 0 for digit in digits)
        return Decimal(10 * int(tenths) + int(hundredths))
    if match["top"]:
        return int(match["whole"] or 0) + Decimal(match["top"]) / Decimal(match["bottom"])
    if match["english"]:
        return from_english(match["english"])
    return from_chinese(match["mixed"] or match["chinese"])
