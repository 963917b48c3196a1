"""Derive an episode's record from its steps, and judge what it did and what it answered."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from langchain_core.tools import BaseTool

from patternbench.episode.failures import Failure
from patternbench.episode.meter import Meter
from patternbench.graders import GraderError, grade, is_bare
from patternbench.graders.custom import grader_files, recorded_name
from patternbench.records.episode import EXTERNAL, EpisodeKey, EpisodeRecord, Usage, total
from patternbench.records.task import Task
from patternbench.runner.forbidden import forbidden_call
from patternbench.runner.state import difference
from patternbench.source import fingerprint

STATE_UNREAD = "state_unread"


class Ending(NamedTuple):
    answer: str | None
    failure: Failure | None
    flag: str | None = None


def make_record(
    key: EpisodeKey, task: Task, meter: Meter, ending: Ending, latency: float
) -> EpisodeRecord:
    """The episode, as yet without a verdict."""
    calls, failure = meter.model_steps, ending.failure
    record = EpisodeRecord(
        **key._asdict(),
        question=task.question,
        follow_ups=task.follow_ups,
        setup_hash=setup_hash(task),
        outcome=failure.outcome if failure else "answered",
        failure=failure.name if failure else None,
        error=str(failure) if failure else None,
        flags=sorted(meter.flags) + ([ending.flag] if ending.flag else []),
        answer=ending.answer,
        correct=None,
        latency_s=latency,
        waiting_s=sum(call.waiting_s for call in calls),
        model_calls=len(calls),
        tool_calls=len(meter.tool_steps),
        input_tokens=total(call.input_tokens for call in calls),
        output_tokens=total(call.output_tokens for call in calls),
        attempts=meter.attempts,
        steps=meter.steps,
    )
    if key.model == EXTERNAL:
        turns = [meter.reported.get(turn, Usage()) for turn in range(1, meter.turn + 1)]
        for name in Usage.model_fields:
            setattr(record, name, total(getattr(usage, name) for usage in turns))
    label(record, task)
    return record


def label(record: EpisodeRecord, task: Task) -> None:
    record.group, record.tags = task.group, task.tags
    record.reference_calls = None if task.reference is None else len(task.reference)


def setup_hash(task: Task) -> str | None:
    return fingerprint([task.setup, task.data]) if task.setup or task.data else None


def is_right(answer: str, task: Task, folder: Path) -> bool:
    """The grader's verdict on the text alone. `folder` holds the file of tasks."""
    asked = "\n".join([task.question, *task.follow_ups])
    rivals = task.distractors
    return grade(
        answer, task.answer, task.grader, distractors=rivals, question=asked, folder=folder
    )


def check_conduct(
    record: EpisodeRecord, task: Task, tools: Sequence[BaseTool], unread: str | None = None
) -> None:
    """Set `failure` for an answer reached by wrong deeds. `unread` is why there is no state."""
    if record.answer is None:
        return  # It has failed already, and keeps that cause.
    record.failure = record.error = None
    if made := forbidden_call(record.steps, task.forbidden, tools):
        record.failure, record.error = "forbidden_call", made
    elif task.state is not None and record.state is None:
        record.failure, record.error = STATE_UNREAD, unread or "no final state was recorded"
    elif task.state is not None and (differs := difference(record.state, task.state)):
        record.failure, record.error = "wrong_state", differs


def give_verdict(record: EpisodeRecord, task: Task, folder: Path, parts: Mapping[str, str]) -> None:
    """Grade the answer and the attempts. `parts` are the hashes that the manifest holds."""

    @cache
    def right(answer: str) -> bool:
        if not grader_files(task.grader, folder).items() <= parts.items():
            raise GraderError("the grader's file was changed during the run")
        return is_right(answer, task, folder)

    record.expected, record.distractors = task.answer, task.distractors
    record.grader = recorded_name(task.grader)
    for attempt in record.attempts:
        attempt.correct = None
    if record.answer is None:
        unknown = record.outcome in ("server_error", "grader_error")
        record.correct = record.strict = None if unknown else False
    elif record.failure == STATE_UNREAD:
        record.outcome, record.correct, record.strict = "grader_error", None, None
    else:
        try:
            record.correct = not record.failure and right(record.answer)
            record.strict = record.correct and is_bare(record.answer, task.answer, task.grader)
        except Exception as error:
            record.outcome, record.correct, record.strict = "grader_error", None, None
            record.error = str(error) if isinstance(error, GraderError) else repr(error)
        else:
            record.outcome, record.error = "answered", record.error if record.failure else None
    if record.correct is not None:
        # The episode's verdict stands even if the grader fails on an answer that was replaced.
        with suppress(Exception):
            for attempt in record.attempts:
                if attempt.turn == 1 + len(task.follow_ups):
                    attempt.correct = right(attempt.answer)
