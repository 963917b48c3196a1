"""The built-in text rules besides `auto`: `exact`, `f1` and `number`."""

import math
import re
import string
import unicodedata
from collections import Counter
from dataclasses import replace
from decimal import Decimal

from patternbench.errors import InputError
from patternbench.graders import auto
from patternbench.graders.auto import numbers, values
from patternbench.graders.auto.text import fold
from patternbench.graders.base import AnswerKey, Rule

_NUMERIC_MARK = r"(?<=\d)[./:-](?=\d)|(?<![\w.])\.(?=\d)|(?<![\w-])-(?=[$.]?\d)"
_PUNCTUATION = rf"({_NUMERIC_MARK})|[{re.escape(string.punctuation)}]"


def exact_rule(key: AnswerKey) -> Rule:
    key.refuse_argument()
    expected = expected_words(key)
    return lambda answer: words(answer) == expected


def words(text: str) -> list[str]:
    """Lower the case, then drop ASCII punctuation and English articles."""
    text = re.sub(_PUNCTUATION, r"\1", text.lower())
    return re.sub(r"\b(?:a|an|the)\b", " ", text).split()


def expected_words(key: AnswerKey) -> list[str]:
    # With no word left, an empty answer would be right.
    if not (expected := words(key.expected)):
        raise key.nothing_to_compare()
    return expected


_DEFAULT_THRESHOLD = 0.5
_ALL_OR_NOTHING = (["yes"], ["no"], ["noanswer"])


def f1_rule(key: AnswerKey) -> Rule:
    threshold = _threshold(key.argument)
    expected = expected_words(key)

    def judge(answer: str) -> bool:
        given = words(answer)
        return _score(given, expected) >= threshold and not _swaps_a_number(given, expected)

    return judge


def _score(given: list[str], expected: list[str]) -> float:
    if given != expected and (given in _ALL_OR_NOTHING or expected in _ALL_OR_NOTHING):
        return 0.0
    shared = (Counter(given) & Counter(expected)).total()
    return 2 * shared / (len(given) + len(expected))


def _swaps_a_number(given: list[str], expected: list[str]) -> bool:
    """Detect a changed number, since the unit alone gives "35 km" half the score for "3.5 km"."""
    ours, theirs = ({w for w in side if any(map(str.isdigit, w))} for side in (expected, given))
    return bool(ours - theirs and theirs - ours)


def _threshold(argument: str) -> float:
    try:
        threshold = float(argument or _DEFAULT_THRESHOLD)
    except ValueError:
        threshold = math.nan
    if not 0 < threshold <= 1:
        raise InputError(f"grader 'f1' needs a threshold above 0 and up to 1, not {argument!r}")
    return threshold


_TOLERANCE = r"(?:±|\+/?-)? ?((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?) ?(%?)"


def number_rule(key: AnswerKey) -> Rule:
    expected = fold(key.expected)
    # Digits alone are a number here, even those that `auto` would take for a phone or an id.
    digits = re.fullmatch(r"\d+", expected)
    value = numbers.Number(Decimal(expected)) if digits else values.read_part(expected).value
    if not isinstance(value, numbers.Number):
        raise InputError(
            f"grader 'number' needs one number, such as 1200.5, as the expected answer, "
            f"not {key.expected!r}"
        )
    wanted = [values.Part(expected, replace(value, tolerance=_tolerance(key, value.amount)))]
    return auto.value_rule(key, wanted)


def _tolerance(key: AnswerKey, amount: Decimal) -> Decimal:
    written = unicodedata.normalize("NFKC", key.argument).strip().lower()
    if not (match := re.fullmatch(_TOLERANCE, written or "0")):
        raise InputError(
            f"grader 'number' needs a tolerance such as 0.01 or 2%, not {key.argument!r}"
        )
    return Decimal(match[1]) * (abs(amount) / 100 if match[2] else 1)
