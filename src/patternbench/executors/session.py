"""`Session`: a pattern and its tools, in the process that has imported them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime

from patternbench.base.threads import CodeThreads
from patternbench.episode.meter import Meter, Snapshot
from patternbench.episode.model import Backend
from patternbench.episode.replay import RecordedEpisode
from patternbench.episode.run import HEARTBEAT_S, EpisodeContext, EpisodeSpec, run_episode
from patternbench.episode.tools import EpisodeTools, Observation, RunTool
from patternbench.job.pattern_code import LoadedPattern
from patternbench.records.episode import (
    COLD,
    EXTERNAL,
    Call,
    EpisodeRecord,
    Reply,
    Request,
)
from patternbench.tools.loading import LoadedTools
from patternbench.tools.runtime import NoModelCalls, context_values, in_calling_graph

# Calls the method of `Services` that has this name. Returns its result, and the time paused so far.
Ask = Callable[..., Awaitable[tuple[Any, float]]]


class Caller(Protocol):
    """A program in this process that has asked the question, and takes part in the episode."""

    # What its tools get. Async ones run on `loop`, if there is one.
    config: RunnableConfig
    runtime: Runtime[Any] | None
    context: Context
    loop: asyncio.AbstractEventLoop | None

    async def call_model(
        self, meter: Meter, send: Backend, request: Request, seed: int
    ) -> Reply: ...

    async def call_tool(self, meter: Meter, call: Call, run: RunTool) -> Observation: ...

    async def approve(self, call: Call) -> object: ...


class Session:
    """Make it on the thread for tools, since it makes a World. Its episodes share that World."""

    def __init__(
        self,
        pattern: LoadedPattern,
        tools: LoadedTools,
        setup: dict[str, Any],
        threads: CodeThreads,
    ) -> None:
        self._pattern, self._threads = pattern, threads
        self._tools, self.state = tools.for_episode(setup, pattern.world)
        self._config, self._is_lent = tools.config_maker(), tools.lender is not None

    async def run(
        self,
        spec: EpisodeSpec,
        ask: Ask,
        tell: Callable[[Snapshot], None],
        tool_loop: asyncio.AbstractEventLoop | None = None,
        caller: Caller | None = None,
    ) -> EpisodeRecord:
        meter, (pattern, solve, _) = spec.new_meter(), self._pattern
        meter.on_change, link = tell, _ServicesLink(ask, meter)
        given = caller.config if caller else RunnableConfig()
        calling = caller.runtime if caller else None
        in_context = context_values(calling.context) if calling else {}
        in_context = {name: value for name, value in in_context.items() if value is not None}
        values = {**spec.inputs.configurable, **in_context, **given.get("configurable", {})}
        config = given | self._config(values)
        if calling:
            config = in_calling_graph(config, calling)
        if self._is_lent and not caller:
            config["callbacks"] = [NoModelCalls()]
        tools = EpisodeTools(
            spec.tools,
            self._tools,
            self._threads.tools,
            link.call_tool,
            self.state,
            tool_loop,
            config,
        )
        backend: Backend | None = link.call_warm if spec.warms else partial(link.ask, "call_model")
        if caller:
            around, loop = partial(caller.call_tool, meter), caller.loop or tool_loop
            tools = replace(tools, loop=loop, context=caller.context, around=around)
            backend = partial(caller.call_model, meter, partial(link.ask, "call_model"))
        elif isinstance(meter, RecordedEpisode):
            backend = meter.reply
        elif spec.key.model == EXTERNAL:
            backend = None
        embedder = meter.embed if isinstance(meter, RecordedEpisode) else partial(link.ask, "embed")
        context = EpisodeContext(
            spec,
            pattern.path,
            self._threads.pattern,
            heartbeat=link.heartbeat,
            oracle=partial(link.ask, "is_right") if pattern.upper_bound else None,
            approver=caller.approve if caller else None,
            embedder=embedder,
        )
        return await run_episode(solve, spec.task, tools, backend, meter, context)


class _ServicesLink:
    """An episode's calls to `Services`, with the harness's own delays kept off the clock."""

    def __init__(self, ask: Ask, meter: Meter) -> None:
        self._ask, self._meter = ask, meter
        self._paused_s = self._answered_at = 0.0
        # When each call that the episode is waiting for was made.
        self._waiting: list[float] = []
        self._roles: set[str] = set()

    async def ask(self, service: str, *arguments: object) -> Any:
        self._waiting.append(began := self._meter.elapsed())
        try:
            return await self._send(0.0, service, *arguments)
        finally:
            self._waiting.remove(began)

    async def heartbeat(self) -> None:
        # A late one shows that this process was paused too.
        late_s = self._meter.elapsed() - self._answered_at - HEARTBEAT_S
        await self._send(late_s, "heartbeat", self._meter.time_left())

    async def _send(self, late_s: float, *call: object) -> Any:
        """Of a pause of the harness, take off the clock only what held this episode up."""
        (result, paused_s), meter = await self._ask(*call), self._meter
        if paused_s > self._paused_s:
            held_s = max(0.0, late_s, *(meter.elapsed() - began for began in self._waiting))
            meter.pause_clock(min(paused_s - self._paused_s, held_s))
            meter.flags.add("paused")
            self._paused_s = paused_s
        self._answered_at = meter.elapsed()
        return result

    async def call_warm(self, request: Request, seed: int) -> Reply:
        """Call the model, once the server has read the role's fixed prompt."""
        if request.role not in self._roles:
            self._roles.add(request.role)
            with self._meter.excluding_time():
                if not await self.ask("warm_prefix", request, len(self._roles) == 1):
                    self._meter.flags.add(COLD)
        reply: Reply = await self.ask("call_model", request, seed)
        return reply

    async def call_tool(self, call: Call) -> Observation:
        """Run a shared tool. Its work counts, and its wait for other episodes' calls does not."""
        meter = self._meter
        with meter.excluding_time():
            text, error, worked_s = await self.ask("call_tool", call)
        left = meter.time_left()
        meter.pause_clock(-min(worked_s, left))
        if worked_s >= left:
            meter.stop(meter.out_of_time())
        return text, error
