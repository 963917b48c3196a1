"""A regular expression, found anywhere in the answer: the expected answer, or `regex:PATTERN`."""

import re

from patternbench.errors import InputError
from patternbench.graders import process
from patternbench.graders.key import GraderError, Judge, Key

LIMIT_S = 2.0


def build(key: Key) -> Judge:
    pattern = key.argument.strip() or key.expected.strip()

    def judge(answer: str) -> bool:
        return process.ask("search", [pattern, answer.strip()], LIMIT_S, "the regular expression")

    try:
        re.compile(pattern)
        accepts_nothing = judge("")
    except (re.error, OverflowError, RecursionError, GraderError) as error:
        raise InputError(f"grader 'regex' cannot use {pattern!r}: {error}") from error
    if accepts_nothing:
        raise InputError(f"grader 'regex': {pattern!r} would accept an empty answer")
    return judge
