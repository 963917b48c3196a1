"""Apply graders to a record: first to its actions, and then to its answer and its attempts."""

import asyncio
import inspect
import json
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from patternbench import clock
from patternbench.base.threads import in_thread
from patternbench.episode.failures import ServerError, outside_fault
from patternbench.graders.actions import STATE_UNREAD, ActionsGrader, StateUnread, actions_grader
from patternbench.graders.base import Grader, GraderError, NoVerdictYet, Verdict
from patternbench.graders.custom import recorded_name
from patternbench.records.episode import UNGRADED, EpisodeRecord
from patternbench.records.task import Task
from patternbench.tools import EpisodeTools

STATE_LIMIT_S = 5.0


def store_answer_key(record: EpisodeRecord, task: Task) -> None:
    """Copy what the answer is graded against, so that the run can be rescored without its suite."""
    record.expected, record.distractors = task.answer, task.distractors
    record.also_accepted, record.rubric = task.also_accepted, task.rubric
    record.grader = recorded_name(task.grader)


async def grade_record(
    record: EpisodeRecord, task: Task, actions: ActionsGrader, grader: Grader
) -> None:
    """Write the verdict into the record. A grader that fails leaves it without one."""
    store_answer_key(record, task)
    record.judgement = record.label = None
    for attempt in record.attempts:
        attempt.correct = None
    verdicts: dict[str, Verdict] = {}

    async def verdict_on(answer: str) -> Verdict:
        if answer not in verdicts:
            verdicts[answer] = await _apply(
                grader, task, record.model_copy(update={"answer": answer})
            )
        return verdicts[answer]

    if record.answer is None:
        # Without an expected answer, failures alone would make an accuracy of 0%.
        unknown = record.outcome in ("server_error", "grader_error") or task.grader == UNGRADED
        record.correct = record.strict = None if unknown else False
    else:
        try:
            verdict = actions(task, record)
            verdict = await verdict_on(record.answer) if verdict.correct else verdict
        except NoVerdictYet:
            record.outcome, record.failure, record.error = "answered", None, None
            record.correct = record.strict = None
        except Exception as error:
            record.outcome, record.correct, record.strict = "grader_error", None, None
            record.failure = STATE_UNREAD if isinstance(error, StateUnread) else None
            record.error = str(error) if isinstance(error, GraderError) else repr(error)
        else:
            record.outcome, record.failure, record.error = (
                "answered",
                verdict.failure,
                verdict.reason,
            )
            record.correct, record.strict = verdict.correct, verdict.correct and not verdict.lenient
            if task.grader == UNGRADED:
                record.correct = record.strict = None
    if record.correct is not None:
        # The episode's verdict is kept even if the grader fails on an answer that was replaced.
        with suppress(Exception):
            for attempt in record.attempts:
                if attempt.turn == 1 + len(task.follow_ups):
                    attempt.correct = (await verdict_on(attempt.answer)).correct


async def would_pass(
    record: EpisodeRecord, task: Task, tools: EpisodeTools, grader: Grader
) -> bool:
    """Grade an episode that is still running, for the one pattern that is an upper bound."""
    if task.state is not None:
        record.state = (await read_state(tools)).value
    try:
        acted = actions_grader(tools.tools)(task, record)
        return acted.correct and (await _apply(grader, task, record)).correct
    except StateUnread:
        return False
    except Exception:
        return True  # The episode ends, and its own grading then reports the crash.


async def _apply(grader: Grader, task: Task, record: EpisodeRecord) -> Verdict:
    # On a thread, so that a slow grader holds up neither other episodes nor an interrupt.
    verdict = await in_thread(lambda: grader(task, record))
    return await verdict if inspect.isawaitable(verdict) else verdict


class FinalState(NamedTuple):
    value: dict[str, Any] | None
    # Why there is no value.
    error: str | None = None
    fault: ServerError | None = None


async def read_state(tools: EpisodeTools) -> FinalState:
    if tools.state is dict:  # the default, for tools that keep none
        return FinalState(None)
    reading = asyncio.ensure_future(in_thread(lambda: _snapshot(tools.state())))
    try:
        deadline = clock.now() + STATE_LIMIT_S
        while not reading.done() and (left := deadline - clock.now()) > 0:
            await asyncio.wait([reading], timeout=left)
        if not reading.done():
            return FinalState(None, f"state() took over {STATE_LIMIT_S:g} s")
        return FinalState(reading.result())
    except Exception as error:
        if fault := outside_fault(error):
            return FinalState(None, str(fault), fault)
        return FinalState(None, f"state() failed: {type(error).__name__}: {error}")
    finally:
        reading.cancel()


def _snapshot(state: object) -> dict[str, Any]:
    """Return a copy in JSON's types, so that it compares alike before and after it is stored."""
    if not isinstance(state, dict):
        raise TypeError(f"it returned {type(state).__name__}, not a dict")
    return dict(json.loads(json.dumps(state, default=_as_json, allow_nan=False)))


def _as_json(value: object) -> object:
    if isinstance(value, set | frozenset):
        return sorted(value)
    return float(value) if isinstance(value, Decimal) else to_jsonable_python(value)
