"""Graders decide whether an answer is right. A task names one of `GRADERS`, or a function."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

from patternbench.errors import InputError
from patternbench.graders import rules
from patternbench.graders.auto import auto_rule
from patternbench.graders.auto.closed import closed_answer
from patternbench.graders.auto.text import fold
from patternbench.graders.base import AnswerKey, Grader, GraderError, Rule, Verdict
from patternbench.graders.choice import as_choice, choice_rule, is_bare_choice
from patternbench.graders.custom import (
    function_rule,
    grader_files,
    looks_for_marker,
    parse_function,
    regex_rule,
)
from patternbench.graders.lists import is_bare_list, list_rule
from patternbench.graders.queries import RowsGrader
from patternbench.records.answers import final_answer
from patternbench.records.episode import JUDGE, UNGRADED, EpisodeRecord, split_thinking
from patternbench.records.labels import tool_calls
from patternbench.records.task import Task

__all__ = ["Grader", "GraderError", "Verdict", "check_grader", "grade", "is_bare", "task_grader"]


@dataclass
class TextGrader:
    """A grader that applies a rule to the text of the answer."""

    rule: Rule
    key: AnswerKey
    # Whether the rule finds the marked answer for itself.
    whole_reply: bool = False

    def accepts(self, reply: str) -> bool | None:
        return self.rule(split_thinking(reply)[1] if self.whole_reply else final_answer(reply))

    def __call__(self, task: Task, record: EpisodeRecord) -> Verdict:
        if (correct := self.accepts(record.answer or "")) is None:
            return Verdict(None, unsure=True)
        answer, key = final_answer(record.answer or ""), self.key
        return Verdict(correct, lenient=correct and not is_bare(answer, key.expected, key.grader))


def _from_rule(make_rule: Callable[[AnswerKey], Rule], key: AnswerKey) -> TextGrader:
    if not key.expected.strip():
        raise InputError("the expected answer is empty")
    return TextGrader(make_rule(key), key, looks_for_marker(key))


def _auto(key: AnswerKey) -> TextGrader:
    choice = as_choice(key)
    return _from_rule(choice_rule, choice) if choice else _from_rule(auto_rule, key)


def _always(verdict: Verdict, key: AnswerKey) -> Grader:
    """For a task that is graded by its calls alone, or later by a judge or a person."""
    key.refuse_argument()
    return lambda task, record: verdict


# By name, the function that builds the grader for one task. It raises InputError for a bad key.
GRADERS: dict[str, Callable[[AnswerKey], Grader]] = {
    "auto": _auto,
    "exact": partial(_from_rule, rules.exact_rule),
    "f1": partial(_from_rule, rules.f1_rule),
    "number": partial(_from_rule, rules.number_rule),
    "list": partial(_from_rule, list_rule),
    "regex": partial(_from_rule, regex_rule),
    "choice": partial(_from_rule, choice_rule),
    "rows": RowsGrader,
    "calls": partial(_always, Verdict(True)),
    JUDGE: partial(_always, Verdict(None)),
    UNGRADED: partial(_always, Verdict(None)),
}


def grade(
    answer: str,
    expected: str | float,
    grader: str = "auto",
    *,
    distractors: Sequence[str] = (),
    question: str = "",
    folder: str | Path = ".",
) -> bool | None:
    """Say whether `answer` is right. None means that the rule cannot tell.

    `distractors` are rival values that make an answer wrong. `question` lets the grader tell
    what the answer claims from what it only repeats. A grader `FILE.py:FUNC` is looked for in
    `folder`. Raises InputError as `check_grader` does, and GraderError if there is no verdict.
    """
    rivals = [distractors] if isinstance(distractors, str) else distractors
    built = _build(grader, _text(expected), tuple(map(_text, rivals)), question, Path(folder))
    if not isinstance(built, TextGrader | RowsGrader):
        raise InputError(f"grader {grader!r} needs a whole episode, and not only its answer")
    return built.accepts(_text(answer))


def task_grader(folder: Path, pinned: Mapping[str, str]) -> Grader:
    """Return a grader that applies the one that each task names.

    Graders' files are in `folder`, and `pinned` has the hashes that the run recorded for them.
    """

    def grader(task: Task, record: EpisodeRecord) -> Verdict:
        if not grader_files(task.grader, folder).items() <= pinned.items():
            raise GraderError("the grader's file was changed during the run")
        asked = "\n".join([task.question, *task.follow_ups])
        rivals, steps = tuple(task.distractors), tool_calls(record)
        verdicts = []
        for expected in [task.answer, *task.also_accepted]:
            verdict = _build(task.grader, expected, rivals, asked, folder, steps)(task, record)
            if verdict.correct and not verdict.lenient:
                return verdict
            verdicts.append(verdict)
        return max(verdicts, key=lambda one: [False, None, True].index(one.correct))

    return grader


def check_grader(grader: str, expected: str, folder: Path = Path()) -> None:
    """Raise InputError if the grader is unknown, or cannot use this expected value."""
    _build(grader, _text(expected), (), "", folder)


def is_bare(answer: str, expected: str, grader: str) -> bool:
    """Say whether an answer that the grader accepts is the expected one and nothing more."""
    name, _ = _parse(grader)
    if name == "regex" or name not in GRADERS:
        return True  # The user's own rule has no strict form.
    answer, expected = fold(answer), fold(expected)
    if name == "choice":
        return is_bare_choice(answer, expected)
    if name in ("list", "rows"):
        return is_bare_list(answer, expected)
    if name == "auto" and (word := closed_answer(answer)) and word == closed_answer(expected):
        return True
    return _words(answer) == _words(expected)


def _words(text: str) -> list[str]:
    return rules.words(re.sub("[。、|]", " ", text))


def _build(
    grader: str,
    expected: str,
    distractors: tuple[str, ...],
    question: str,
    folder: Path,
    steps: list[dict[str, Any]] | None = None,
) -> Grader:
    name, argument = _parse(grader)
    build = partial(_from_rule, function_rule) if parse_function(grader) else GRADERS.get(name)
    if not build:
        raise InputError(
            f"unknown grader {grader!r}; choose from {', '.join(GRADERS)}, or FILE.py:FUNC"
        )
    return build(AnswerKey(name, argument, expected, distractors, question, folder, steps))


def _parse(grader: str) -> tuple[str, str]:
    name, argument, *_ = *re.split("[:：]", grader.strip(), maxsplit=1), ""
    return parse_function(grader) or (name.strip().lower(), argument)


def _text(value: str | float | None) -> str:
    if isinstance(value, float):
        return format(Decimal(str(value)).normalize(), "f")  # 1e-07 and 12.0 as people write them
    return "" if value is None else str(value)
