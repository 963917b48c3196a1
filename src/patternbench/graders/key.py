"""What a grader is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from patternbench.errors import InputError

Judge = Callable[[str], bool]


class GraderError(Exception):
    """The grader gave no verdict: it crashed, hung, or returned something else."""


@dataclass(frozen=True)
class Key:
    """The answer key of one task."""

    grader: str
    # What follows the colon in a name such as `f1:0.8`.
    argument: str
    expected: str
    distractors: tuple[str, ...]
    question: str
    # What the path of a grader's file is relative to.
    folder: Path

    def refuse_argument(self) -> None:
        if self.argument:
            raise InputError(f"grader {self.grader!r} takes no argument, but got {self.argument!r}")

    def nothing_to_compare(self) -> InputError:
        return InputError(
            f"grader {self.grader!r} finds nothing to compare in the expected answer "
            f"{self.expected!r}"
        )
