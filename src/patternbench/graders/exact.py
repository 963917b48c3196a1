"""HotpotQA's exact match, except that a number keeps its sign and its inner punctuation."""

import re
import string

from patternbench.graders.key import Judge, Key

_NUMERIC_MARK = r"(?<=\d)[./:-](?=\d)|(?<![\w.])\.(?=\d)|(?<![\w-])-(?=[$.]?\d)"
_PUNCTUATION = rf"({_NUMERIC_MARK})|[{re.escape(string.punctuation)}]"


def build(key: Key) -> Judge:
    key.refuse_argument()
    expected = expected_words(key)
    return lambda answer: words(answer) == expected


def words(text: str) -> list[str]:
    """Lower the case, then drop ASCII punctuation and English articles."""
    text = re.sub(_PUNCTUATION, r"\1", text.lower())
    return re.sub(r"\b(?:a|an|the)\b", " ", text).split()


def expected_words(key: Key) -> list[str]:
    # With no word left, an empty answer would be right.
    if not (expected := words(key.expected)):
        raise key.nothing_to_compare()
    return expected
