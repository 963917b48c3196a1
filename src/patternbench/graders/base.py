"""The `Grader` interface, and what a grader is built from."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from patternbench.errors import InputError
from patternbench.records.episode import EpisodeRecord
from patternbench.records.task import Task

# A check on the text of an answer alone: right, wrong, or None if it is unsure.
Rule = Callable[[str], bool | None]


class Verdict(NamedTuple):
    # None leaves the verdict to a judge or a person.
    correct: bool | None
    # For a wrong answer: a sentence, stored as `error`, and a name, stored as `failure`.
    reason: str | None = None
    failure: str | None = None
    # Whether a right answer passed only because the grader is lenient.
    lenient: bool = False
    # Whether there is no verdict because a rule could not tell.
    unsure: bool = False


class Grader(Protocol):
    """Decides whether an episode that has an answer is right. It must not change the record.

    It is called on a thread. Any exception leaves the episode without a verdict.
    """

    def __call__(self, task: Task, record: EpisodeRecord, /) -> Verdict: ...


class GraderError(Exception):
    """The grader gave no verdict: it crashed, hung, or returned something else."""


@dataclass(frozen=True)
class AnswerKey:
    """The answer key of one task."""

    grader: str
    # What follows the colon in a name such as `f1:0.8`.
    argument: str
    expected: str
    distractors: tuple[str, ...]
    question: str
    # What the path of a grader's file is relative to.
    folder: Path
    # The episode's tool calls, for a user's function. None if they are not known.
    steps: list[dict[str, Any]] | None = None

    def refuse_argument(self) -> None:
        if self.argument:
            raise InputError(f"grader {self.grader!r} takes no argument, but got {self.argument!r}")

    def nothing_to_compare(self) -> InputError:
        return InputError(
            f"grader {self.grader!r} finds nothing to compare in the expected answer "
            f"{self.expected!r}"
        )
