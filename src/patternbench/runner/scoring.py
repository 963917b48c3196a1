"""Grade an episode that has ended, and derive its record from its steps."""

from typing import NamedTuple

from patternbench.episode.failures import Failure
from patternbench.episode.meter import Meter
from patternbench.graders import grade
from patternbench.records.episode import EpisodeKey, EpisodeRecord, total
from patternbench.suite.task import Task


class Ending(NamedTuple):
    answer: str | None
    failure: Failure | None
    flag: str | None = None


def make_record(
    key: EpisodeKey, task: Task, meter: Meter, ending: Ending, latency: float
) -> EpisodeRecord:
    calls, failure = meter.model_steps, ending.failure
    record = EpisodeRecord(
        **key._asdict(),
        question=task.question,
        follow_ups=task.follow_ups,
        expected=task.answer,
        group=task.group,
        tags=task.tags,
        reference_calls=None if task.reference is None else len(task.reference),
        outcome=failure.outcome if failure else "answered",
        failure=failure.name if failure else None,
        error=str(failure) if failure else None,
        flags=sorted(meter.flags) + ([ending.flag] if ending.flag else []),
        answer=ending.answer,
        correct=None,
        latency_s=latency,
        model_calls=len(calls),
        tool_calls=len(meter.tool_steps),
        input_tokens=total(call.input_tokens for call in calls),
        output_tokens=total(call.output_tokens for call in calls),
        attempts=meter.attempts,
        steps=meter.steps,
    )
    if record.outcome != "server_error":
        score(record, task)
    return record


def score(record: EpisodeRecord, task: Task) -> None:
    def right(answer: str | None) -> bool:
        asked = "\n".join([task.question, *task.follow_ups])
        return answer is not None and grade(
            answer, task.answer, task.grader, distractors=task.distractors, question=asked
        )

    try:
        for attempt in record.attempts:
            if attempt.turn == 1 + len(task.follow_ups):
                attempt.correct = right(attempt.answer)
        record.correct = right(record.answer)
    except Exception as error:
        record.outcome, record.correct = "grader_error", None
        record.error = f"{type(error).__name__}: {error}"
