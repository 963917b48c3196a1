"""Normalised text, with one spelling for width, accents, script and markup, and spans in it."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import Protocol

from opencc import OpenCC  # type: ignore[import-untyped,unused-ignore]

HAN = "\u3400-\u9fff"
# A letter or digit of a script that puts spaces between its words.
ALNUM = rf"[^\W_{HAN}\u3040-\u30ff]"

_LOOKALIKES = {
    **dict(zip("‘’“”「」『』《》", '\'\'""""""""', strict=True)),
    **dict.fromkeys("−‐‑‒–", "-"),
    **dict.fromkeys("\u200b\ufeff\u00ad\r`", ""),
    **{"—": " — ", "，": ", ", "²": "^2", "³": "^3", "½": " 1/2", "¼": " 1/4", "¾": " 3/4"},
}
_REWRITES = (
    (r"(?<=\d)，(?=\d{3}(?!\d))", ","),
    # Footnote marks, but not the powers in m² or 10⁶.
    (r"(?:(?<=\w{3})|(?<=[^\w(-])|(?<=[A-Z]))[⁰¹²³⁴-⁹]+", ""),
    # Only as capitals: 5m is a length, and 12B may be a seat.
    (r"(?<![\w.-])(\d{1,9}(?:\.\d{1,9})?)M(?![A-Za-z\d])", r"\1mn"),
    (r"(?<![\w.-])(\d{1,9}\.\d{1,9}|(?<=[$€£])\d{1,9})B(?![A-Za-z\d])", r"\1bn"),
    (r"【((?:最[终終])?答案)】[:：]?|<answer>", "答案:"),
    (r"\\boxed\{", " answer: "),
    (r"\\d?frac\{(\d+)\}\{(\d+)\}", r"\1/\2"),
    (r"\\(?:times|cdot)", "×"),
    (r"\\div", "÷"),
    (r"\\approx", "≈"),
    (r"\{,\}", ","),
    (r"\\text(?:bf)?|\\[()\[\]]|\\(?=[$%])|\*\*|__|</?(?:b|i|em|strong)>", ""),
    (r"~~[^~\n]{1,80}~~", ""),
    # A table's header, and the numbers and bullets of a list, are not values.
    (r"(?m)^.*\n\|? ?:?-{3}[-: ]*+\|[-:| ]*+$", ""),
    (r"(?m)^ {0,8}(?:(?:1[.)] (?=.*\n)|(?<=\n)\d{1,2}[.)] )|[-*•] |[Ss]tep \d+[:.])", ""),
    (r"[^\S\n]+", " "),
)


def fold(text: str) -> str:
    """Fold everything but case, which still tells where a name ends."""
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    # Character by character: normalising a long run of accents at once takes quadratic time.
    text = text.translate({ord(char): _fold_char(char) for char in set(text)})
    return re.sub(" +", " ", text).strip()


@cache
def _fold_char(char: str) -> str:
    if char in _LOOKALIKES:
        return _LOOKALIKES[char]
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", char))
    bare = unicodedata.normalize("NFC", bare)
    return str(_converter().convert(bare)) if re.fullmatch(f"[{HAN}]", bare) else bare


@cache
def _converter() -> OpenCC:
    return OpenCC("t2s")


def cue(english: str, chinese: str) -> str:
    """Return a pattern for whole English words, or for Chinese ones, which have no boundary."""
    return rf"(?:(?<![a-z])(?:{english})(?![a-z])|{chinese})"


class Value(Protocol):
    @property
    def kind(self) -> str:
        """Only values of one kind are rivals."""

    def accepts(self, given: "Value") -> bool:
        """Return whether `given` states this expected value."""

    def resembles(self, given: "Value") -> bool:
        """Return whether `given` may mean it, in another unit or less precisely."""


@dataclass(frozen=True)
class Span:
    start: int
    end: int


@dataclass(frozen=True)
class Mention(Span):
    value: Value
