"""Build an episode's record from its meter, in the worker or after the worker is lost."""

from typing import Any, NamedTuple

from patternbench.base.source import fingerprint
from patternbench.episode.clock_readings import until_now
from patternbench.episode.failures import (
    BudgetExceeded,
    ContextOverflow,
    Failure,
    ServerError,
    Timeout,
)
from patternbench.episode.meter import Meter
from patternbench.records.episode import EpisodeKey, EpisodeRecord, OwnSetup, Usage, total
from patternbench.records.task import Task


class Ending(NamedTuple):
    answer: str | None
    failure: Failure | None = None
    flag: str | None = None


def ending_of(answer: str | None, failure: Failure | None, meter: Meter, task: Task) -> Ending:
    """Decide the ending. A failure discards the result, but keeps an answer proposed in time."""
    proposed = [a for a in meter.attempts if a.turn == 1 + len(task.follow_ups)]
    if proposed and isinstance(failure, BudgetExceeded | Timeout | ContextOverflow):
        return Ending(proposed[-1].answer, None, f"stood_at_{failure.outcome}")
    if failure:
        return Ending(None, failure)
    rejected = proposed and proposed[-1].answer == answer and proposed[-1].accepted is False
    return Ending(answer, None, "stood_at_attempt_cap" if rejected else None)


def build_record(
    key: EpisodeKey,
    task: Task,
    meter: Meter,
    ending: Ending,
    latency: float,
    reported: bool = False,
) -> EpisodeRecord:
    """Return the record, with no verdict yet. `reported` takes the usage from the agent."""
    calls, failure = meter.model_steps, ending.failure
    usage = {
        "model_calls": len(calls),
        "tool_calls": len(meter.tool_steps),
        "input_tokens": total(call.input_tokens for call in calls),
        "output_tokens": total(call.output_tokens for call in calls),
    }
    if meter.own_setup.tool_calls == "unknown":
        usage["tool_calls"] = None
    if not calls and not reported:
        # It may have called a model of its own, so nothing shows that it cost nothing.
        usage = dict.fromkeys(usage) | {"tool_calls": usage["tool_calls"] or None}
    if reported:
        turns = [meter.reported.get(turn, Usage()) for turn in range(1, meter.turn + 1)]
        usage = {name: total(getattr(turn, name) for turn in turns) for name in usage}
    period = until_now(latency)
    has_clock = any(period.is_read_in(str(message)) for call in calls for message in call.prompt)
    return EpisodeRecord(
        **key._asdict(),
        question=task.question,
        follow_ups=task.follow_ups,
        setup_hash=setup_hash(task),
        outcome=failure.outcome if failure else "answered",
        failure=failure.name if failure else None,
        error=str(failure) if failure else None,
        flags=[*sorted(meter.flags), *filter(None, [ending.flag]), *meter.host_flags],
        answer=ending.answer,
        correct=None,
        host=meter.host,
        concurrency=meter.concurrency,
        ended_at=period.end.isoformat() if has_clock else None,
        latency_s=latency,
        waiting_s=sum(call.waiting_s for call in calls),
        **usage,
        retries=sum(call.retries for call in calls) + sum(one.retries for one in meter.embeddings),
        reloads=sum(call.reloaded for call in calls),
        embedding_calls=len(meter.embeddings),
        embedding_tokens=total(call.tokens for call in meter.embeddings) or None,
        own_setup=None if meter.own_setup == OwnSetup() else meter.own_setup,
        attempts=meter.attempts,
        steps=meter.steps,
        embeddings=meter.embeddings,
    )


def task_labels(task: Task) -> dict[str, Any]:
    """Return the fields of a record that reports group and explain it by."""
    reference_calls = None if task.reference is None else len(task.reference)
    return {
        "group": task.group,
        "tags": task.tags,
        "reference_calls": reference_calls,
        "reference": task.calls if task.reference is None else task.reference,
    }


def setup_hash(task: Task) -> str | None:
    own = [task.setup, task.data, *([task.configurable] if task.configurable else [])]
    return fingerprint(own) if any(own) else None


def as_server_error(record: EpisodeRecord) -> EpisodeRecord:
    """Relabel a time-out as a server error, so that it is retried and not scored."""
    return with_outside_fault(record, ServerError(record.error or "no reply in time", "stalled"))


def with_outside_fault(record: EpisodeRecord, fault: ServerError) -> EpisodeRecord:
    """Return the record without its answer and its verdict."""
    flags = [flag for flag in record.flags if not flag.startswith("stood_at_")]
    cause = {"outcome": fault.outcome, "failure": fault.name, "error": str(fault), "flags": flags}
    return record.model_copy(update=dict.fromkeys(["answer", "correct", "strict"]) | cause)
