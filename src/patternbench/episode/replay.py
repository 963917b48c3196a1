"""Replay an episode: give each request the reply that was recorded for it."""

import asyncio
import difflib
from collections.abc import Iterable
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple, Self

from patternbench.base.redaction import hide_keys, known_keys, restore_keys
from patternbench.base.source import fingerprint
from patternbench.episode.clock_readings import Period, same_but_for_clock, until_now
from patternbench.episode.failures import ServerError, Unrecorded
from patternbench.episode.meter import Meter
from patternbench.records.episode import (
    EmbeddingCall,
    Embeddings,
    EpisodeRecord,
    Message,
    ModelStep,
    Reply,
    Request,
    Step,
    prompts,
)
from patternbench.records.manifest import Budget

DIFF_LINES, DIFF_WIDTH = 20, 400
# The flag of an episode whose prompts had another time than they were recorded with.
CLOCK_MOVED = "clock_moved"


class Recording(NamedTuple):
    """What a replay needs of a stored episode, which is nothing of its answer key."""

    steps: list[Step]
    timed_out: bool
    latency_s: float
    flags: list[str]
    # When it ran, if its prompts say.
    period: Period | None
    embeddings: list[EmbeddingCall]

    @classmethod
    def of(cls, record: EpisodeRecord) -> Self:
        timed_out = record.timed_out or record.failure == "stalled"
        steps = record.model_validate(restore_keys(record.model_dump())).steps
        end = record.ended_at
        period = Period(datetime.fromisoformat(end), record.latency_s) if end else None
        return cls(steps, timed_out, record.latency_s, record.flags, period, record.embeddings)


class RecordedEpisode(Meter):
    """The replies and the clock of one episode. `recorded` is None if it never ran."""

    def __init__(self, budget: Budget, recorded: Recording | None) -> None:
        super().__init__(budget)
        self._recorded = recorded
        steps = recorded.steps if recorded else []
        calls = [step for step in steps if isinstance(step, ModelStep)]
        self._unused = list(zip(calls, prompts(steps), strict=True))
        self._unused_embeddings = list(recorded.embeddings) if recorded else []
        self._last_vectors: dict[str, list[str]] = {}
        self._replayed: list[tuple[ModelStep, ModelStep]] = []
        # The deadline falls after the same step as it did, however quick this machine is.
        self._last_step = len(steps) if recorded and recorded.timed_out else None
        self._ended_in_tool = bool(steps) and steps[-1].kind == "tool" and bool(steps[-1].error)

    async def reply(self, request: Request, seed: int) -> Reply:
        place = self._find(request)
        if place is None:
            self.stop(Unrecorded(self._what_differs(request)))
        step, _ = self._unused.pop(place)
        self._replayed.append((self.model_steps[-1], step))
        now = self._pass_time(step)
        if step.error in ("unavailable", "refused"):
            self.stop(ServerError(step.content, step.error))
        if step.error == "abandoned":
            if self._last_step is not None and not self._unused:
                if self._has_more_time():
                    self._replayed.pop()
                    self.stop(Unrecorded("the recording timed out sooner"))
                self._time_out()
            await asyncio.Event().wait()  # The pattern gave up on this call, and will again.
        if now > self.budget.timeout:
            self._replayed.pop()
            self._time_out()
        return step.model_copy()

    async def embed(self, request: dict[str, Any]) -> Embeddings:
        asked, unused = fingerprint(request), self._unused_embeddings
        if not (call := next((one for one in unused if one.request == asked), None)):
            self.stop(Unrecorded(f"these embeddings from {request['model']} were not recorded"))
        if call.too_many:
            self.stop(Unrecorded(f"the embeddings from {call.model} were too many to record"))
        unused.remove(call)
        self._pass_time(call)
        if call.error == "unavailable":
            self.stop(ServerError(call.content, call.error))
        if call.error == "abandoned":
            if self._last_step is not None:
                if self._has_more_time():
                    self.stop(Unrecorded("the recording timed out sooner"))
                self._time_out()
            await asyncio.Event().wait()
        vectors = self._last_vectors[asked] = call.vectors or self._last_vectors.get(asked, [])
        return Embeddings(
            vectors=vectors, tokens=call.tokens, error=call.error, content=call.content
        )

    def _pass_time(self, call: ModelStep | EmbeddingCall) -> float:
        # Time spent on this machine must not add up to a time-out that never happened.
        now = min(self.elapsed(), call.start_s) + call.duration_s
        self.pause_clock(self.elapsed() - now)
        return now

    def close(self) -> None:
        """Give each replayed call its recorded time and ending."""
        for step, recorded in self._replayed:
            step.duration_s, step.error = recorded.duration_s, recorded.error
            step.content, step.status = recorded.content, recorded.status
            step.retries, step.excluded_s = recorded.retries, recorded.excluded_s
        if self._recorded and "undercounted" in self._recorded.flags:
            self.flags.add("undercounted")

    def admit(self, step: Step) -> None:
        # A tool that now returns well in time has changed, and what follows was never recorded.
        fixed = self._ended_in_tool and self.elapsed() < 0.9 * self.budget.timeout
        if len(self.steps) == self._last_step and not (fixed or self._has_more_time()):
            self._time_out()
        super().admit(step)

    def _find(self, request: Request) -> int | None:
        """Return the place of this request among the unused calls, whatever time it shows."""
        hashes = [step.request for step, _ in self._unused]
        if (asked := request.hash()) in hashes:
            return hashes.index(asked)
        if not (self._recorded and (then := self._recorded.period)):
            return None
        text, now = _text(request.messages), until_now(self.elapsed())
        for place, (step, prompt) in enumerate(self._unused):
            rest_is_same = request.model_copy(update={"messages": prompt}).hash() == step.request
            if rest_is_same and same_but_for_clock(_text(prompt), then, text, now):
                self.flags.add(CLOCK_MOVED)
                return place
        return None

    def _has_more_time(self) -> bool:
        return self._recorded is not None and self.budget.timeout > self._recorded.latency_s

    def _time_out(self) -> None:
        self.stop(self.out_of_time())

    def _what_differs(self, request: Request) -> str:
        if not self._recorded:
            return "this episode was not recorded"
        call = f"model call {len(self.model_steps)} ({request.role})"
        if not self._unused:
            return f"{call} was not recorded: the recording ends before it"
        step, prompt = self._unused[0]
        if step.role != request.role:
            return f"{call} was not recorded: the {step.role} was called next"
        lines = difflib.unified_diff(_lines(prompt), _lines(request.messages), lineterm="", n=1)
        shown = [line[:DIFF_WIDTH] for line in islice(lines, 3, 3 + DIFF_LINES)]
        if not shown:
            shown = ["The prompt is the same, but the tools, reply format, options or keys differ."]
        return "\n".join([f"{call} differs from the recording (- recorded, + now):", *shown])


def _text(messages: Iterable[Message]) -> str:
    return "\n".join(f"{message}\n{message.thinking}".removesuffix("\n") for message in messages)


def _lines(messages: Iterable[Message]) -> list[str]:
    """Split the messages into short lines, so that a change far along a line is still seen."""
    lines = hide_keys(_text(messages), known_keys()).split("\n")
    width = DIFF_WIDTH - 1
    return [line[at : at + width] for line in lines for at in range(0, len(line) or 1, width)]
