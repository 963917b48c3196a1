"""Turn each kind of truth that a task may have into an expected answer and a grader."""

import logging
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from patternbench.errors import InputError
from patternbench.graders import grade
from patternbench.graders.choice import named_by
from patternbench.graders.rows import NO_ROWS
from patternbench.records.episode import JUDGE, UNGRADED
from patternbench.records.task import Example, Task

log = logging.getLogger(__name__)

# An expected answer with more words than this in a row is prose, which no rule can match.
PROSE_WORDS = 12
NO_ANSWERS = "To run questions that have no answers, give --no-answers."
_ASKS_ALL = re.compile(
    r"(?i)\b(?:list|name (?:all|both|the (?:\d+|two|three|four|five)))\b|列出|哪些"
)
Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Grading:
    """The settings that decide how tasks are graded."""

    # For tasks that name no grader, and have an ordinary expected answer.
    grader: str | None = None
    no_answers: bool = False
    has_judge: bool = False
    # Whether an arm brings tools of its own, which a task's calls may name.
    own_tools: bool = False


def with_truth(task: Task, grading: Grading, run_query: Callable[[Task], Rows]) -> Task:
    """Return the task as it is asked and graded."""
    changes: dict[str, Any] = {}
    grader = grading.grader
    if task.answer_sql and task.choices:
        raise InputError("give answer_sql or choices, and not both")
    if task.answer_sql:
        changes, grader = _from_query(task, run_query(task)), "rows"
    elif task.choices:
        changes, grader = _from_choices(task), "choice"
    has_answer = bool(changes.get("answer", task.answer).strip())
    if task.rubric and (grading.has_judge or not has_answer):
        grader = JUDGE
    elif not has_answer and task.calls is not None:
        grader = "calls"
    elif not has_answer and grading.no_answers:
        return task.model_copy(update=changes | {"grader": UNGRADED})
    elif not has_answer:
        raise InputError(f"answer: must not be blank. {NO_ANSWERS}")
    named = task.grader if "grader" in task.model_fields_set else grader or task.grader
    plain = named.strip().lower()
    if plain == "calls" and task.calls is None:
        raise InputError("grader 'calls' needs the task's calls")
    if not has_answer and plain == "auto" and grader:
        plain = grader
    grader = plain if plain in (JUDGE, UNGRADED, "calls") else named
    if plain == "auto" and changes:
        grader = "rows" if task.answer_sql else "choice"
    return task.model_copy(update=changes | {"grader": grader})


def _from_query(task: Task, rows: Rows) -> dict[str, Any]:
    cells = ([" ".join(cell.replace("|", " ").split()) for cell in row] for row in rows)
    lines = dict.fromkeys(" | ".join(filter(None, row)) for row in cells)
    answer = "\n".join(filter(None, lines)) or NO_ROWS
    if task.answer.strip() and grade(task.answer, answer, "rows") is False:
        log.warning(
            f"task {task.id!r}: its answer is not the result of its answer_sql, which is used."
        )
    return {"answer": answer}


def _from_choices(task: Task) -> dict[str, Any]:
    if not 2 <= len(task.choices) <= len(ascii_uppercase):
        raise InputError("choices: give from 2 to 26")
    texts = dict(
        zip(ascii_uppercase, (" ".join(text.split()) for text in task.choices), strict=False)
    )
    own_letters = [re.match(rf"\(?{letter}[.):、．]\s*(?=\S)", texts[letter]) for letter in texts]
    if all(own_letters):
        texts = {
            k: texts[k][found.end() :] for k, found in zip(texts, own_letters, strict=True) if found
        }
    options = {letter: f"{letter}. {text}" for letter, text in texts.items()}
    *earlier, last = task.question, *task.follow_ups
    question, *follow_ups = *earlier, "\n".join([last, *options.values()])
    asked: dict[str, Any] = {"question": question, "follow_ups": follow_ups}
    if not task.answer.strip():
        return asked
    keys = [_letters(answer, texts) for answer in [task.answer, *task.also_accepted]]
    others = [option for letter, option in options.items() if letter not in keys[0]]
    right, *accepted = ("\n".join(options[letter] for letter in sorted(key)) for key in keys)
    return asked | {"answer": right, "also_accepted": accepted, "distractors": others}


def _letters(answer: str, texts: dict[str, str]) -> set[str]:
    given = " ".join(unicodedata.normalize("NFKC", answer).split())
    escaped = {k: re.escape(unicodedata.normalize("NFKC", text)) for k, text in texts.items()}
    by_letter = [k for k in texts if re.fullmatch(rf"\(?{k}[.)]?(?: ?{escaped[k]})?", given, re.I)]
    by_text = [
        k for k in texts if texts[k].casefold() in (given.casefold(), answer.strip().casefold())
    ]
    if len(found := {*by_letter, *by_text}) == 1:
        return found
    if found:
        raise InputError(
            f"answer: {answer!r} could be choice {' or '.join(sorted(found))}. Write "
            "both its letter and its text."
        )
    if len(several := named_by(answer, texts)) > 1:
        return several
    hint = "A number could count from 0 or from 1, so write" if given.isdecimal() else "Write"
    raise InputError(f"answer: {answer!r} is none of the choices. {hint} its letter or its text.")


def answered_by(example: Example, tasks: Sequence[Task]) -> list[str]:
    """Return the ids of the tasks that a model could pass by copying a worked example."""
    question, answer = _fold(example.question), _fold(example.answer)
    found = []
    for task in tasks:
        last = [task.question, *task.follow_ups][-1]
        answers = [task.answer, *task.also_accepted]
        if task.choices:
            answers += [part for text in answers for part in text.split(". ", 1)]
        if question == _fold(last):
            # The same words ask something else of other data, or after other turns.
            is_same = not (task.setup or task.data or task.follow_ups)
        elif task.choices and question == _fold(last.rsplit("\n", len(task.choices))[0]):
            is_same = False
        else:
            continue
        if is_same or any(f" {_fold(text)} " in f" {answer} " for text in answers if text):
            found.append(task.id)
    return found


@lru_cache(maxsize=4096)
def _fold(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(" .?!。")


def warn_of_unmatchable(path: Path, tasks: Sequence[Task]) -> None:
    """Warn of expected answers that their graders can hardly ever match."""
    by_rule = [t for t in tasks if re.match(r"(auto|exact|list)\s*$", t.grader, re.IGNORECASE)]
    solutions = [task for task in by_rule if re.search(r"^#### ", task.answer, re.MULTILINE)]
    judge = "give --grader judge and --judge MODEL"
    kinds = {
        "is a worked solution. Convert the file with `patternbench import gsm8k`": solutions,
        f"is prose, which a rule can hardly ever match. Shorten it, or {judge}": [
            task for task in by_rule if _is_prose(task.answer) and not solutions
        ],
        (
            "looks like a list of alternatives, but all of it is needed. Use "
            "the column also_accepted"
        ): [
            task for task in by_rule if re.fullmatch(r"""\[["'].*["'], ?["'].*["']]""", task.answer)
        ],
        'is a list of which any one passes. If all are needed, set the grader "list"': [
            task for task in by_rule if task.also_accepted and _ASKS_ALL.search(task.question)
        ],
        "starts with its choice's letter, which only the grader `choice` can do without": [
            task for task in tasks if task.choices and task.grader.lower() in ("exact", "list")
        ],
        "is an empty result, which a lost agent may match too": [
            task for task in tasks if task.answer_sql and task.answer == NO_ROWS
        ],
        f"is graded by rule, and its rubric is not used. For that, {judge}": [
            task for task in tasks if task.rubric and task.grader != JUDGE
        ],
    }
    for problem, found in kinds.items():
        if found:
            log.warning(
                f"Warning: {path}: in {len(found)} of {len(tasks)} tasks, such as "
                f"{found[0].question[:40]!r}, the expected answer {problem}."
            )


def _is_prose(answer: str) -> bool:
    def words(text: str) -> float:
        return len(re.findall(r"[\u3400-\u9fff]", text)) / 1.6 + len(re.findall(r"[A-Za-z]+", text))

    clauses = re.split(r"[,;|、\n]", answer)
    sentences = len(re.findall(r"[a-z\d]{2}[.!?](?: [A-Z]|$)|[。！？]", answer))
    return max(map(words, clauses)) > PROSE_WORDS or (sentences > 0 and words(answer) > PROSE_WORDS)
