"""HotpotQA's word overlap, made a verdict by a threshold: `f1` or `f1:0.8`."""

import math
from collections import Counter

from patternbench.errors import InputError
from patternbench.graders.exact import expected_words, words
from patternbench.graders.key import Judge, Key

_DEFAULT_THRESHOLD = 0.5
_ALL_OR_NOTHING = (["yes"], ["no"], ["noanswer"])


def build(key: Key) -> Judge:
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
    """The unit alone would give "35 km" half of the score for "3.5 km"."""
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
