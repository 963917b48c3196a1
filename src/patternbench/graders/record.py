"""Apply graders to a record: first to its actions, and then to its answer and its attempts."""

from contextlib import suppress
from functools import cache

from patternbench.graders.actions import STATE_UNREAD, StateUnread, says
from patternbench.graders.base import Grader, GraderError, Verdict
from patternbench.graders.custom import recorded_name
from patternbench.records.episode import LOST, UNGRADED, EpisodeRecord, ToolStep
from patternbench.records.task import Task


def store_answer_key(record: EpisodeRecord, task: Task) -> None:
    """Copy what the answer is graded against, so that the run can be rescored without its suite."""
    record.expected, record.distractors = task.answer, task.distractors
    record.also_accepted, record.rubric = task.also_accepted, task.rubric
    record.grader = recorded_name(task.grader)


def grade_record(record: EpisodeRecord, task: Task, actions: Grader, grader: Grader) -> None:
    """Write the verdict into the record. A grader that fails leaves it without one."""
    store_answer_key(record, task)
    record.judgement = record.label = None
    record.unsure = False
    for attempt in record.attempts:
        attempt.correct = None
    calls = [step for step in record.steps if isinstance(step, ToolStep)]

    @cache
    def verdict_on(answer: str, calls_made: int) -> Verdict:
        shown = {"answer": answer, "steps": calls[:calls_made]}
        return grader(task, record.model_copy(update=shown))

    if record.answer is None:
        # Without an expected answer, failures alone would make an accuracy of 0%.
        unknown = record.outcome in (*LOST, "grader_error") or task.grader == UNGRADED
        record.correct = record.strict = None if unknown else False
    else:
        try:
            verdict = actions(task, record)
            verdict = verdict_on(record.answer, len(calls)) if verdict.correct else verdict
        except Exception as error:
            record.outcome, record.correct, record.strict = "grader_error", None, None
            record.failure = STATE_UNREAD if isinstance(error, StateUnread) else None
            record.error = str(error) if isinstance(error, GraderError) else repr(error)
        else:
            record.outcome, record.unsure = "answered", verdict.unsure
            record.failure, record.error = verdict.failure, verdict.reason
            record.correct, record.strict = verdict.correct, verdict.correct and not verdict.lenient
            if task.grader == UNGRADED:
                record.correct = record.strict = None
    if record.correct is not None or record.unsure:
        # The episode's verdict is kept even if the grader fails on an answer that was replaced.
        with suppress(Exception):
            for attempt in record.attempts:
                if attempt.turn == 1 + len(task.follow_ups):
                    end = attempt.turn, attempt.attempt
                    calls_made = sum((call.turn, call.attempt) <= end for call in calls)
                    leaks = any(says(attempt.answer, text) for text in task.forbidden_text)
                    attempt.correct = not leaks and verdict_on(attempt.answer, calls_made).correct


def would_pass(record: EpisodeRecord, task: Task, actions: Grader, grader: Grader) -> bool:
    """Grade an episode that is still running, for the one pattern that is an upper bound."""
    try:
        return bool(actions(task, record).correct) and grader(task, record).correct is not False
    except StateUnread:
        return False
    except Exception:
        return True  # The episode ends, and its own grading then reports the crash.
