"""Numbers spelt out in English or Chinese."""

import re
from decimal import Decimal

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: n for n, word in enumerate(_SMALL.split())}
_WORDS |= {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
SCALES = {
    **{"hundred": 100, "dozen": 12, "thousand": 1000, "million": 10**6, "billion": 10**9},
    **{"百万": 10**6, "千万": 10**7, "万亿": 10**12, "千": 1000, "万": 10**4, "亿": 10**8},
}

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
    """None when the characters make no number."""
    if numeral.isdecimal():
        return Decimal(numeral)

    import cn2an  # type: ignore[import-untyped]  # slow to load, and most replies never need it

    try:
        amount = Decimal(str(cn2an.cn2an(numeral, "smart")))
    except (ValueError, LookupError):
        return None
    return amount.normalize()
