"""What a grader is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass

from patternbench.errors import InputError

Judge = Callable[[str], bool]


@dataclass(frozen=True)
class Key:
    """The answer key of one task."""

    grader: str
    # What follows the colon in a name such as `f1:0.8`.
    argument: str
    expected: str
    distractors: tuple[str, ...]
    question: str

    def refuse_argument(self) -> None:
        if self.argument:
            raise InputError(f"grader {self.grader!r} takes no argument, but got {self.argument!r}")

    def nothing_to_compare(self) -> InputError:
        return InputError(
            f"grader {self.grader!r} finds nothing to compare in the expected answer "
            f"{self.expected!r}"
        )
