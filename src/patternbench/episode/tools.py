"""Metered tool calls. What goes wrong in one goes back to the model as an observation."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypedDict

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.graph import StateGraph
from langgraph.types import Command
from langsmith import tracing_context
from pydantic import Field, InstanceOf, ValidationError

from patternbench.base.threads import CallThread, LoopCaller, run_on
from patternbench.episode.approvals import (
    DECLINED,
    INTERRUPT,
    Approvals,
    is_interrupt,
    new_checkpointer,
)
from patternbench.episode.failures import Failure, outside_fault
from patternbench.episode.meter import Meter
from patternbench.episode.observations import as_text, cap
from patternbench.episode.schemas import ToolSpec
from patternbench.episode.state import STATE_LIMIT_S, read_state
from patternbench.errors import explain
from patternbench.records.episode import Call, ToolError, ToolStep
from patternbench.tools.injection import is_async, names_used

Observation = tuple[str, ToolError | None]
# Makes one tool call, with these additions to its config.
RunTool = Callable[[RunnableConfig], Awaitable[Observation]]


@dataclass(frozen=True)
class EpisodeTools:
    """The tools of one episode."""

    specs: Sequence[ToolSpec]
    # By name, those that are in this process, and the thread that they run on.
    local: Mapping[str, BaseTool]
    thread: CallThread
    # Runs one of the others, which all episodes share.
    call_shared: Callable[[Call], Awaitable[Observation]]
    state: Callable[[], object] | None = None
    # Where async tools run, if not on that thread.
    loop: asyncio.AbstractEventLoop | None = None
    # What each call is given, with the run's and the task's `configurable`.
    config: RunnableConfig = field(default_factory=RunnableConfig)
    # Under `agent()`, the caller's context variables, and what each call is made through.
    context: Context | None = None
    around: Callable[[Call, RunTool], Awaitable[Observation]] = lambda call, run: run({})


class MeteredTools:
    def __init__(
        self, source: EpisodeTools, meter: Meter, loop_caller: LoopCaller, approvals: Approvals
    ) -> None:
        self.specs, self.approvals = {spec.name: spec for spec in source.specs}, approvals
        self._source, self.meter, self.loop_caller = source, meter, loop_caller
        self._refused: list[tuple[Call, str]] = []

    def specs_of(self, tools: Sequence[Any]) -> list[ToolSpec]:
        return [tool.spec if isinstance(tool, MeteredTool) else ToolSpec.of(tool) for tool in tools]

    def submit(self, call: Call, offered: list[str] | None = None) -> Future[str]:
        """Start a call from any thread. `offered` names the caller's tools, if it has only some."""
        return self.loop_caller.submit(lambda: self._call(call, offered))

    async def _call(self, call: Call, offered: list[str] | None) -> str:
        for refusal in self._refused:
            if refusal[0] == call:
                self._refused.remove(refusal)
                return refusal[1]
        return await self._metered(call, list(self.specs) if offered is None else offered)

    async def refuse(self, call: Call, offered: list[str]) -> None:
        """Count a call to an unknown tool now, since LangGraph's ToolNode would never tell us."""
        self._refused.append((call, await self._metered(call, offered)))

    async def _metered(self, call: Call, offered: list[str]) -> str:
        if call.tool in self.specs:
            call = self.specs[call.tool].fit(call.arguments)
        step = ToolStep(tool=call.tool, arguments=call.arguments)
        approved = True
        if call.tool in self.approvals.tools and call.tool in offered:
            self.meter.admit(step)
            approved, _ = await self.approvals.ask(call)
        if self.meter.attempts and self._source.state:
            await self._keep_state()
        with self.meter.measure(step):
            observe = partial(self._observe, call, offered)
            text, step.error = (
                await self._source.around(call, observe) if approved else (DECLINED, "declined")
            )
            step.content = cap(text, self.meter.budget.observation_chars)
        return step.content

    async def _keep_state(self) -> None:
        """Note the state that a proposed answer is graded on, should its worker be killed."""
        with self.meter.excluding_time(), suppress(TimeoutError):
            reading = self._source.thread.call(partial(read_state, self._source.state))
            state = await asyncio.wait_for(asyncio.wrap_future(reading), STATE_LIMIT_S)
            self.meter.state = state.value

    async def _observe(self, call: Call, offered: list[str], added: RunnableConfig) -> Observation:
        if call.tool not in offered:
            names = ", ".join(offered) or "none"
            return f"Error: there is no tool {call.tool}. The tools are: {names}.", "unknown_tool"
        try:
            return await self._result(call, added)
        except Failure:
            raise
        except Exception as error:
            if fault := outside_fault(error):
                self.meter.stop(fault)
            return failed_call(error, self.specs[call.tool])

    async def _result(self, call: Call, added: RunnableConfig) -> Observation:
        if not (tool := self._source.local.get(call.tool)):
            return await self._source.call_shared(call)
        config = self._source.config
        if INTERRUPT not in names_used(tool):
            try:
                # The result becomes text on the tool's own thread, since it may be a cursor.
                return await self._run(tool, tool, call.arguments, config | added, as_text), None
            except Exception as error:
                if not is_interrupt(error):
                    raise
        # Only inside a graph can `interrupt` return an answer.
        graph = StateGraph(_Result).add_node("tool", _as_node(tool, call.arguments))
        runnable = graph.set_entry_point("tool").compile(checkpointer=new_checkpointer())
        once = runnable.with_config(configurable={"thread_id": "tool"})
        given: Any = {"text": ""}
        approved = True
        run = partial(self._run, tool, once)
        while interrupts := (result := await run(given, config)).get("__interrupt__"):
            allowed, answer = await self.approvals.resume(interrupts[0].value, call)
            approved, given = approved and allowed, Command(resume={interrupts[0].id: answer})
        return result["text"], None if approved else "declined"

    async def _run(
        self,
        tool: BaseTool,
        runnable: Runnable[Any, Any],
        given: Any,
        config: RunnableConfig,
        then: Callable[[Any], Any] = lambda result: result,
    ) -> Any:
        """Run a tool, or a graph around it, where that tool must run."""

        def function() -> Any:
            with tracing_context(enabled=False):
                return then(runnable.invoke(given, config))

        async def coroutine() -> Any:
            with tracing_context(enabled=False):
                return then(await runnable.ainvoke(given, config))

        thread, context = self._source.thread, (self._source.context or Context()).copy()
        if is_async(tool):
            loop = self._source.loop or thread.loop
            return await asyncio.wrap_future(context.run(run_on, loop, coroutine))
        return await asyncio.wrap_future(thread.call(partial(context.run, function)))


class MeteredTool(BaseTool):
    """One of `MeteredTools`, as a LangChain tool."""

    metered: InstanceOf[MeteredTools] = Field(exclude=True, repr=False)
    spec: ToolSpec

    @classmethod
    def of(cls, metered: MeteredTools, spec: ToolSpec) -> "MeteredTool":
        # Given a plain schema, LangChain checks nothing, so bad arguments reach the meter.
        return cls(
            name=spec.name,
            description=spec.description,
            args_schema=spec.parameters,
            metered=metered,
            spec=spec,
        )

    def _submit(self, arguments: dict[str, Any]) -> Future[str]:
        return self.metered.submit(Call(tool=self.name, arguments=arguments))

    def _named(self, values: tuple[Any, ...], arguments: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.spec.arguments, values, strict=False)) | arguments

    def _run(self, /, *values: Any, **arguments: Any) -> str:
        return self._submit(self._named(values, arguments)).result()

    async def _arun(self, /, *values: Any, **arguments: Any) -> str:
        return await asyncio.wrap_future(self._submit(self._named(values, arguments)))


class _Result(TypedDict):
    text: str


def _as_node(tool: BaseTool, arguments: dict[str, Any]) -> Any:
    async def awaited(state: _Result) -> _Result:
        return {"text": as_text(await tool.ainvoke(arguments))}

    return awaited if is_async(tool) else lambda state: {"text": as_text(tool.invoke(arguments))}


def failed_call(error: Exception, spec: ToolSpec) -> Observation:
    if isinstance(error, ValidationError):
        kind: ToolError = "bad_arguments" if _refuses_arguments(error) else "tool_error"
        return f"Error: bad arguments for {spec.signature()}. {explain(error)}", kind
    # A KeyError's text is only the key, which tells a model nothing.
    bare = isinstance(error, KeyError) or not str(error)
    return f"Error: {repr(error) if bare else error}", "tool_error"


def _refuses_arguments(error: ValidationError) -> bool:
    """Say whether the tool's schema raised the error, and not its own code."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code.co_name == "_to_args_and_kwargs" for frame, _ in frames)
