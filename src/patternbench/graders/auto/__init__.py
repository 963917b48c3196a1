"""The default grader."""

from patternbench.graders.exact import expected_words, words
from patternbench.graders.key import Judge, Key


def build(key: Key) -> Judge:
    key.refuse_argument()
    expected = f" {' '.join(expected_words(key))} "
    return lambda answer: expected in f" {' '.join(words(answer))} "
