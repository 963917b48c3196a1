"""`Services`: the executor's side of one episode. It has the model, and a copy of the meter."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from langchain_core.tools import BaseTool
from langsmith import tracing_context

from patternbench.base.threads import in_thread
from patternbench.episode.failures import Failure, outside_fault
from patternbench.episode.meter import Snapshot
from patternbench.episode.model import Backend
from patternbench.episode.record import build_record, ending_of
from patternbench.episode.replies import checked, valid_text
from patternbench.episode.run import EpisodeSpec
from patternbench.episode.streams import deliver
from patternbench.episode.tools import failed_call
from patternbench.records.episode import (
    Call,
    Embeddings,
    EpisodeRecord,
    Piece,
    Reply,
    Request,
    Step,
    ToolError,
)
from patternbench.records.events import Emit
from patternbench.servers import ModelServer
from patternbench.servers.streams import listener
from patternbench.tools import waits

POLL_S = 0.1
# A longer gap between two polls was a pause, as after Ctrl-Z, if the harness used less than this
# share of a CPU in it. A busy machine slows the harness, but still gives it more than that.
PAUSE_S, PAUSE_CPU_SHARE = 2.0, 0.02
# How long after its deadline a worker may take to end the episode by itself.
GRACE_S = 3.0


class Services:
    def __init__(
        self,
        spec: EpisodeSpec,
        emit: Emit,
        backend: Backend | None,
        tools: Mapping[str, BaseTool],
        oracle: Callable[[EpisodeRecord], bool],
    ) -> None:
        self._spec, self._emit, self._backend, self._tools = spec, emit, backend, tools
        self._oracle = oracle
        self._meter = spec.new_meter()
        # What gives embeddings, and what takes a reply's pieces to the session's process.
        self.server: ModelServer | None = None
        self.deliver: Callable[[str, Piece | None], None] = deliver
        # If the spec `warms`, `Prefixes.warm` for this episode.
        self.warm: Callable[[Request, bool], Awaitable[bool]] | None = None
        # By their places, the steps that are under way.
        self.open_steps: dict[int, Step] = {}
        self._paused_s, self._polled = 0.0, (time.perf_counter(), time.process_time())
        self._deadline = self._now() + spec.budget.timeout

    async def serve(self, name: str, *arguments: object) -> tuple[Any, float]:
        result = await getattr(self, name)(*arguments)
        self._now()
        return result, self._paused_s

    async def call_model(self, request: Request, seed: int) -> Reply:
        assert self._backend
        is_open = True

        def report(piece: Piece) -> None:
            piece = Piece(*map(valid_text, piece))
            if is_open and request.stream_id and any(piece):
                self.deliver(request.stream_id, piece)

        if request.stream_id:
            self.deliver(request.stream_id, None)
        earlier = listener.set(report if request.stream_id else None)
        try:
            with tracing_context(enabled=False):
                return checked(await self._backend(request, seed))
        except Exception as error:  # It would reach the pattern, and be scored as its crash.
            return checked(Reply(error="unavailable", content=f"unreadable reply: {error!r}"))
        finally:
            is_open = False  # A chat model's thread outlives a call that was given up.
            listener.reset(earlier)

    async def warm_prefix(self, request: Request, is_first: bool) -> bool:
        assert self.warm
        try:
            with tracing_context(enabled=False):
                return await self.warm(request, is_first)
        except Exception:  # The call that follows reports it.
            return False

    async def embed(self, request: dict[str, Any]) -> Embeddings:
        assert self.server
        try:
            reply = await self.server.embed(request)
        except Exception as error:  # As above.
            reply = Embeddings(error="unavailable", content=repr(error))
        return reply.model_copy(update={"content": valid_text(reply.content)})

    async def call_tool(self, call: Call) -> tuple[str, ToolError | None, float]:
        """Return a shared tool's observation, and how long it worked."""
        waited: list[float] = []

        def invoke() -> tuple[str, ToolError | None]:
            waits.set(waited)
            try:
                with tracing_context(enabled=False):
                    return str(self._tools[call.tool].invoke(call.arguments)), None
            except Exception as error:
                if outside_fault(error):
                    raise
                return failed_call(error, next(s for s in self._spec.tools if s.name == call.tool))

        began = self._now()
        text, error = await in_thread(invoke)
        return text, error, max(0.0, self._now() - began - sum(waited))

    async def is_right(self, record: EpisodeRecord) -> bool:
        return await in_thread(lambda: self._oracle(record))

    async def heartbeat(self, time_left: float) -> None:
        self._deadline = self._now() + time_left

    def note(self, snapshot: Snapshot) -> None:
        meter, step, number = self._meter, snapshot.step, snapshot.number
        meter.turn, meter.attempts, meter.state = snapshot.turn, snapshot.attempts, snapshot.state
        meter.flags, meter.own_setup = snapshot.flags, snapshot.own_setup
        if snapshot.embedding:
            meter.embeddings.append(snapshot.embedding)
        if step:
            meter.steps[number : number + 1] = [step]
            if snapshot.is_open:
                self.open_steps[number] = step
            elif self.open_steps.pop(number, None):
                self._emit(step)

    async def ends_in_time(self, running: asyncio.Future[Any]) -> bool:
        """Wait for the worker. It has failed to end the episode if it falls silent for too long."""
        while not running.done() and self._now() < self._deadline + GRACE_S:
            await asyncio.wait([running], timeout=POLL_S)
        return running.done()

    def lost_record(self, failure: Failure | None) -> EpisodeRecord:
        """Build the record from what a lost worker had sent. No `failure` means a time-out."""
        meter, key, task = self._meter, self._spec.key, self._spec.task
        latency = meter.budget.timeout - max(0.0, self._deadline - self._now())
        for step in self.open_steps.values():
            step.error, step.duration_s = "abandoned", max(0.0, latency - step.start_s)
        ending = ending_of(None, failure or meter.out_of_time(), meter, task)
        record = build_record(key, task, meter, ending, max(0.0, latency))
        record.state = meter.state
        return record

    def _now(self) -> float:
        """Return the time, less that of every pause."""
        wall, cpu = time.perf_counter(), time.process_time()
        gap_s, used_s = wall - self._polled[0], cpu - self._polled[1]
        if gap_s > PAUSE_S and used_s < PAUSE_CPU_SHARE * gap_s:
            self._paused_s += gap_s - used_s - POLL_S
        self._polled = wall, cpu
        return wall - self._paused_s
