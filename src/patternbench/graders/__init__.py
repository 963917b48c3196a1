"""Graders decide whether an answer is right. Each is one module with a `build` function."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from pathlib import Path

from patternbench.errors import InputError
from patternbench.graders import auto, exact, f1, function, items, number, regex
from patternbench.graders.auto.folding import fold
from patternbench.graders.key import GraderError, Judge, Key

__all__ = ["GraderError", "check_grader", "grade", "is_bare"]

_GRADERS: dict[str, Callable[[Key], Judge]] = {
    "auto": auto.build,
    "exact": exact.build,
    "f1": f1.build,
    "number": number.build,
    "list": items.build,
    "regex": regex.build,
}


def grade(
    answer: str,
    expected: str | float,
    grader: str = "auto",
    *,
    distractors: Sequence[str] = (),
    question: str = "",
    folder: str | Path = ".",
) -> bool:
    """Say whether `answer` is right.

    `distractors` are rival values that make an answer wrong. `question` lets the grader tell
    what the answer claims from what it only repeats. A grader `FILE.py:FUNC` is looked for in
    `folder`. Raises InputError as `check_grader` does, and GraderError if there is no verdict.
    """
    rivals = [distractors] if isinstance(distractors, str) else distractors
    judge = _build(grader, _text(expected), tuple(map(_text, rivals)), question, Path(folder))
    return judge(_text(answer))


def check_grader(grader: str, expected: str, folder: Path = Path()) -> None:
    """Raise InputError if the grader is unknown, or cannot serve this expected value."""
    _build(grader, _text(expected), (), "", folder)


def is_bare(answer: str, expected: str, grader: str) -> bool:
    """Whether an answer that the grader accepts owes nothing to its leniency."""
    name, _ = _parse(grader)
    if name == "regex" or name not in _GRADERS:
        return True  # the user's own rule
    answer, expected = fold(answer), fold(expected)
    return items.is_bare(answer, expected) if name == "list" else _words(answer) == _words(expected)


def _words(text: str) -> list[str]:
    return exact.words(re.sub("[。、|]", " ", text))


def _build(
    grader: str, expected: str, distractors: tuple[str, ...], question: str, folder: Path
) -> Judge:
    name, argument = _parse(grader)
    build = function.build if function.parse(grader) else _GRADERS.get(name)
    if not build:
        raise InputError(
            f"unknown grader {grader!r}; choose from {', '.join(_GRADERS)}, or FILE.py:FUNC"
        )
    if not expected.strip():
        raise InputError("the expected answer is empty")
    return build(Key(name, argument, expected, distractors, question, folder))


def _parse(grader: str) -> tuple[str, str]:
    name, argument, *_ = *re.split("[:：]", grader.strip(), maxsplit=1), ""
    return function.parse(grader) or (name.strip().lower(), argument)


def _text(value: str | float | None) -> str:
    if isinstance(value, float):
        return format(Decimal(str(value)).normalize(), "f")  # 1e-07 and 12.0 as people write them
    return "" if value is None else str(value)
