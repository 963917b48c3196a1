"""Graders decide whether an answer is right. Each is one module with a `build` function."""

from collections.abc import Callable, Sequence
from decimal import Decimal

from patternbench.errors import InputError
from patternbench.graders import auto, exact, f1
from patternbench.graders.key import Judge, Key

__all__ = ["check_grader", "grade"]

_GRADERS: dict[str, Callable[[Key], Judge]] = {
    "auto": auto.build,
    "exact": exact.build,
    "f1": f1.build,
}


def grade(
    answer: str,
    expected: str | float,
    grader: str = "auto",
    *,
    distractors: Sequence[str] = (),
    question: str = "",
) -> bool:
    """Say whether `answer` is right.

    `distractors` are rival values that make an answer wrong. `question` lets the grader tell
    what the answer claims from what it only repeats. Raises InputError as `check_grader` does.
    """
    rivals = [distractors] if isinstance(distractors, str) else distractors
    judge = _build(grader, _text(expected), tuple(map(_text, rivals)), question)
    return judge(_text(answer))


def check_grader(grader: str, expected: str) -> None:
    """Raise InputError if the grader is unknown, or cannot serve this expected value."""
    _build(grader, _text(expected), (), "")


def _build(grader: str, expected: str, distractors: tuple[str, ...], question: str) -> Judge:
    name, _, argument = grader.strip().partition(":")
    name = name.strip().lower()
    if name not in _GRADERS:
        raise InputError(f"unknown grader {grader!r}; choose from {', '.join(_GRADERS)}")
    if not expected.strip():
        raise InputError("the expected answer is empty")
    return _GRADERS[name](Key(name, argument, expected, distractors, question))


def _text(value: str | float | None) -> str:
    if isinstance(value, float):
        return format(Decimal(str(value)).normalize(), "f")  # 1e-07 and 12.0 as people write them
    return "" if value is None else str(value)
