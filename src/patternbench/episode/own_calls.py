"""Meter the calls of a user's own agent, which has its own prompt, tools and client."""

import asyncio
import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, InvalidStateError, wait
from contextlib import ExitStack, suppress
from typing import Any

from patternbench.episode.embeddings import EmbeddingCaller
from patternbench.episode.failures import Failure
from patternbench.episode.model import ModelCaller
from patternbench.episode.observations import cap
from patternbench.episode.streams import ReplyStream
from patternbench.records.episode import Call, Embeddings, ModelStep, Request, ToolError, ToolStep

# The tools through which smolagents and pydantic-ai take their model's answer.
ANSWER_TOOL = re.compile(r"final_answer|final_result(_.+)?")


class OwnCalls:
    """One episode's calls. Its methods may be used on any thread."""

    def __init__(
        self, caller: ModelCaller, embeddings: EmbeddingCaller, configurable: Mapping[str, Any]
    ) -> None:
        self._caller, self._embeddings, self.meter = caller, embeddings, caller.meter
        self._submit = caller.loop_caller.submit
        # What the agent's adapter keeps between turns, and what must end with the episode.
        self.kept: dict[str, Any] = {}
        self.opened = ExitStack()
        # The last failure that the agent was told of. It explains a crash that follows.
        self.failure: Failure | None = None
        self._offered: set[str] = set()
        self.configurable, self.tools = configurable, caller.tools
        # The calls whose replies are streamed to the agent.
        self.streams: list[Future[Any]] = []

    def model(self, request: Request, stream: ReplyStream | None = None) -> Future[ModelStep]:
        """Send a request as it is, with no protocol and no repair."""
        self.note_tools(tool["function"]["name"] for tool in request.tools)
        setup = self.meter.own_setup
        setup.passed_on = sorted({*setup.passed_on, *request.extra_names})
        return self._submit(lambda: self._caller.send(request, stream))

    def embed(self, request: dict[str, Any]) -> Future[Embeddings]:
        return self._submit(lambda: self._embeddings.embed(request))

    async def finish_streams(self) -> None:
        """Wait for replies that the agent stopped reading, since only a whole one has counts."""
        while self.streams:
            await asyncio.wrap_future(self.streams.pop())

    def is_answer(self, tool: str) -> bool:
        return bool(ANSWER_TOOL.fullmatch(tool)) and tool not in self.tools.specs

    def note_tools(self, names: Iterable[str]) -> None:
        self._offered.update(name for name in names if not self.is_answer(name))
        setup, suite = self.meter.own_setup, self.tools.specs.keys()
        setup.extra_tools = sorted(self._offered - suite)
        setup.missing_tools = sorted(suite - self._offered)

    def add(self, step: ModelStep | ToolStep) -> None:
        """Record a step that has already ended. Raises the episode's failure."""

        async def record() -> None:
            took = step.duration_s
            with self.meter.measure(step):
                pass
            step.start_s, step.duration_s = max(0, step.start_s - took), took

        self._submit(record).result()

    def start_tool(self, call: Call) -> Callable[[str | None, ToolError | None], None]:
        """Begin a step, and return what ends it with a result. None as its text takes it back."""
        step = ToolStep(tool=call.tool, arguments=call.arguments)
        started: Future[None] = Future()
        ended: Future[tuple[str | None, ToolError | None]] = Future()

        async def measure() -> None:
            with self.meter.measure(step):
                started.set_result(None)
                text, step.error = await asyncio.wrap_future(ended)
                step.content = self.capped(text or "")
            if text is None:
                self.meter.steps[:] = [other for other in self.meter.steps if other is not step]

        measuring = self._submit(measure)
        wait([started, measuring], return_when=FIRST_COMPLETED)
        if not started.done():
            measuring.result()

        def end(text: str | None, error: ToolError | None) -> None:
            with suppress(InvalidStateError, CancelledError):  # The episode is over.
                ended.set_result((text, error))
                measuring.result()

        return end

    def capped(self, text: str) -> str:
        return cap(text, self.meter.budget.observation_chars)

    async def resume(self, value: object) -> tuple[bool, object]:
        """Answer an interrupt."""
        approvals = self.tools.approvals
        return await asyncio.wrap_future(self._submit(lambda: approvals.resume(value)))
