"""Units and currencies. Two different ones never agree, and none is converted."""

import re


def _names(*rows: str) -> dict[str, str]:
    """The first spelling in a row names the rest."""
    return {spelling: row.split()[0] for row in rows for spelling in row.split()}


def _any(names: dict[str, str]) -> str:
    return "|".join(sorted(names, key=len, reverse=True))


UNITS = _names(
    "% percent",
    "‰",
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
UNIT = rf"({_any(UNITS)})s?(?![a-z])"
CURRENCY = rf"(?<![a-z])({_any(CURRENCIES)})s?(?![a-z])"
_ASKED = rf"(?:\b(?:in|into|to|many) |(?:多少|几|换成|折合) ?)(?:{UNIT}|{CURRENCY})"


def currency(text: str, start: int, end: int) -> str:
    """The currency that is named just after or before this part of the text."""
    after = re.match(f"元? ?{CURRENCY}", text[end : end + 12])
    match = after or re.search(
        rf"(?<!\d)(?<!\d ){CURRENCY} ?\$?$", text[max(0, start - 12) : start]
    )
    return CURRENCIES[match[1]] if match else ""


def asked(question: str) -> str:
    """The unit or currency that the last turn wants its answer in, as in "how many hours"."""
    found = re.findall(_ASKED, question.rpartition("\n")[2])
    names = {UNITS.get(unit) or CURRENCIES[money] for unit, money in found}
    return names.pop() if len(names) == 1 else ""
