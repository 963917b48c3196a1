"""Pause an episode at an approval, and resume it by running it again on the results so far."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from patternbench.episode.failures import ServerError
from patternbench.episode.meter import Meter
from patternbench.errors import MISCONFIGURED, InputError
from patternbench.records.episode import ApprovalStep, Call, EpisodeRecord, Reply, ToolError

# How long a new call waits for a pattern's other branches to take their earlier results.
CATCH_UP_S = 5.0


class Entry(BaseModel):
    """The result of a model call, or of a tool call."""

    reply: Reply | None = None
    observation: tuple[str, ToolError | None] = ("", None)
    key: str = ""
    duration_s: float = 0.0
    # Those that the tool itself asked for.
    approvals: list[ApprovalStep] = []


class Approval(BaseModel):
    call: Call
    # As JSON, once it has been given.
    answer: str | None = None
    # How many answers came before anyone was asked, as when a failed node is resumed twice.
    unasked: int = 0


class Progress(BaseModel):
    """What is stored of a call that has paused."""

    question: str = ""
    entries: list[Entry] = []
    approvals: list[Approval] = []


class Journal:
    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        # The earlier results and answers that this run of the pattern has yet to take.
        self._earlier = list(progress.entries)
        self._answers: list[tuple[Call, object]] = []
        self._caught_up, self._paused = asyncio.Event(), asyncio.Event()
        # The call that waits for a person, and the tasks whose calls must end before the pause.
        self.pending: Call | None = None
        self._busy: set[object] = set()

    @property
    def has_tool_results(self) -> bool:
        return any(not entry.reply for entry in self.progress.entries)

    def take_answers(self, ask: Callable[[Call], object]) -> None:
        for approval in self.progress.approvals:
            for _ in range(approval.unasked + 1):
                answer = ask(approval.call)
            given = json.dumps(answer, default=str)
            if approval.answer not in (None, given):
                raise InputError(f"{approval.call} was answered already, with {approval.answer}")
            approval.answer = given
            self._answers.append((approval.call, answer))

    async def until_paused(self, work: Coroutine[Any, Any, EpisodeRecord]) -> EpisodeRecord | None:
        running, paused = asyncio.create_task(work), asyncio.create_task(self._paused.wait())
        try:
            await asyncio.wait([running, paused], return_when=asyncio.FIRST_COMPLETED)
        finally:
            running.cancel()
            paused.cancel()
            await asyncio.wait([running])
        entries = self.progress.entries
        while entries and entries[-1].reply and entries[-1].reply.error:
            entries.pop()  # The server may have recovered when the node is tried again.
        if not running.cancelled():
            return running.result()
        assert self.pending
        self.progress.approvals.append(Approval(call=self.pending))
        return None

    async def once(self, meter: Meter, key: str, make: Callable[[], Awaitable[Entry]]) -> Entry:
        """Return a call's earlier result, or make the call."""
        if entry := next((one for one in self._earlier if one.key == key), None):
            self._earlier.remove(entry)
            if not self._earlier:
                self._caught_up.set()
            meter.pause_clock(-entry.duration_s)
            meter.steps += entry.approvals
            for step in entry.approvals:
                await self.answer(Call(tool=step.tool, arguments=step.arguments))
            return entry.model_copy(deep=True)
        if self._earlier:
            with meter.excluding_time(), suppress(TimeoutError):
                await asyncio.wait_for(self._caught_up.wait(), CATCH_UP_S)
        if self._earlier:
            cause = "the call cannot be resumed: the pattern does not repeat its earlier steps"
            meter.stop(ServerError(cause, MISCONFIGURED))
        if self.pending:
            await asyncio.Future()
        self._busy.add(asyncio.current_task())
        began, steps = meter.elapsed(), len(meter.steps)
        try:
            entry = await make()
        finally:
            self._rest()
        entry.key, entry.duration_s = key, meter.elapsed() - began
        asked = (step for step in meter.steps[steps:] if isinstance(step, ApprovalStep))
        entry.approvals = [s for s in asked if str(Call(tool=s.tool, arguments=s.arguments)) == key]
        self.progress.entries.append(entry.model_copy(deep=True))
        return entry

    async def answer(self, call: Call) -> object:
        """Return the person's answer. If there is none yet, wait here until the episode ends."""
        for number, (asked, _) in enumerate(self._answers):
            if str(asked) == str(call):
                return self._answers.pop(number)[1]
        self.pending = self.pending or call
        self._rest()
        return await asyncio.Future()

    def _rest(self) -> None:
        self._busy.discard(asyncio.current_task())
        if self.pending and not self._busy:
            self._paused.set()
