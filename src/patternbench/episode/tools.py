"""Metered tool calls. What goes wrong in one goes back to the model as an observation."""

import asyncio
import logging
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypedDict

from langchain_core.runnables import Runnable
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.graph import StateGraph
from langgraph.types import Command
from langsmith import tracing_context
from pydantic import Field, InstanceOf, ValidationError

from patternbench.base.threads import LoopCaller, in_thread
from patternbench.episode.approvals import (
    DECLINED,
    Approvals,
    calls_interrupt,
    is_interrupt,
    new_checkpointer,
)
from patternbench.episode.failures import THREAD_BOUND, Failure, outside_fault
from patternbench.episode.meter import Meter
from patternbench.episode.observations import as_text, cap
from patternbench.episode.schemas import ToolSpec
from patternbench.errors import explain
from patternbench.records.episode import Call, ToolError, ToolStep
from patternbench.tools import BOUNDED, EpisodeTools
from patternbench.usercode import Scope, current_scope
from patternbench.usercode.threads import run_on

ERROR_CHARS = 400


class MeteredTools:
    """Runs an episode's tools on their threads. `loop`, if given, runs the async ones."""

    def __init__(
        self,
        source: EpisodeTools,
        meter: Meter,
        loop: asyncio.AbstractEventLoop | None,
        loop_caller: LoopCaller,
        approvals: Approvals | None = None,
    ) -> None:
        self.approvals = approvals or Approvals(meter)
        self._source = source
        self.specs = {spec.name: spec for spec in self.specs_of(source.tools)}
        self._loop_caller = loop_caller
        self._tools = {tool.name: tool for tool in source.tools}
        self._meter = meter
        self._loop = loop
        self._refused: list[tuple[Call, str]] = []

    def specs_of(self, tools: Sequence[Any]) -> list[ToolSpec]:
        return [tool.spec if isinstance(tool, MeteredTool) else ToolSpec.of(tool) for tool in tools]

    def submit(self, call: Call, offered: list[str] | None = None) -> Future[str]:
        """Start a call from any thread. `offered` names the caller's tools, if it has only some."""
        return self._loop_caller.submit(lambda: self._call(call, offered))

    async def _call(self, call: Call, offered: list[str] | None) -> str:
        for refusal in self._refused:
            if refusal[0] == call:
                self._refused.remove(refusal)
                return refusal[1]
        return await self._metered(call, list(self._tools) if offered is None else offered)

    async def refuse(self, call: Call, offered: list[str]) -> None:
        """Count a call to an unknown tool now, since LangGraph's ToolNode would never tell us."""
        self._refused.append((call, await self._metered(call, offered)))

    async def _metered(self, call: Call, offered: list[str]) -> str:
        if call.tool in self.specs:
            call = self.specs[call.tool].fit(call.arguments)
        step = ToolStep(tool=call.tool, arguments=call.arguments)
        approved = True
        if call.tool in self.approvals.tools and call.tool in offered:
            self._meter.admit(step)
            approved, _ = await self.approvals.ask(call)
        with self._meter.measure(step):
            text, step.error = (
                await self._observe(call, offered) if approved else (DECLINED, "declined")
            )
            step.content = cap(text, self._meter.budget.observation_chars)
        return step.content

    async def _observe(self, call: Call, offered: list[str]) -> tuple[str, ToolError | None]:
        if call.tool not in offered:
            names = ", ".join(offered) or "none"
            return f"Error: there is no tool {call.tool}. The tools are: {names}.", "unknown_tool"
        try:
            return await self._result(call)
        except ValidationError as error:
            signature = self.specs[call.tool].signature()
            kind: ToolError = "bad_arguments" if _refuses_arguments(error) else "tool_error"
            return f"Error: bad arguments for {signature}. {explain(error)}", kind
        except Failure:
            raise
        except Exception as error:
            if fault := outside_fault(error):
                self._meter.stop(fault)
            return f"Error: {_cause(error)}", "tool_error"

    async def _result(self, call: Call) -> tuple[str, ToolError | None]:
        tool = self._tools[call.tool]
        if not calls_interrupt(tool):
            try:
                return await self._invoke(tool, call.arguments), None
            except Exception as error:
                if not is_interrupt(error):
                    raise
        # Only inside a graph can `interrupt` return an answer.
        graph = StateGraph(_Result).add_node("tool", _as_node(tool, call.arguments, self._text))
        runnable = graph.set_entry_point("tool").compile(checkpointer=new_checkpointer())
        once = runnable.with_config(configurable={"thread_id": "tool"})
        given: Any = {"text": ""}
        approved = True
        while interrupts := (result := await self._run(tool, once, given)).get("__interrupt__"):
            allowed, answer = await self.approvals.resume(interrupts[0].value, call)
            approved, given = approved and allowed, Command(resume={interrupts[0].id: answer})
        return result["text"], None if approved else "declined"

    async def _invoke(self, tool: BaseTool, arguments: dict[str, Any]) -> str:
        # The result becomes text on the tool's own thread, since it may be a cursor.
        return str(await self._run(tool, tool, arguments, self._text))

    def _text(self, result: object) -> str:
        text = as_text(result)
        if len(text) < ERROR_CHARS and THREAD_BOUND.search(text):
            raise RuntimeError(text)  # The tool caught this error, and returned it.
        return text

    async def _run(
        self,
        tool: BaseTool,
        runnable: Runnable[Any, Any],
        given: Any,
        then: Callable[[Any], Any] = lambda result: result,
    ) -> Any:
        """Run a tool, or a graph around it, where that tool must run."""

        def function() -> Any:
            with tracing_context(enabled=False):
                return then(runnable.invoke(given))

        async def coroutine() -> Any:
            if runnable is not tool:
                var_child_runnable_config.set(None)  # Or it would be a subgraph of the pattern's.
            return then(await runnable.ainvoke(given))

        scope, shared = self._source.scope, self._source.shared
        own = self._source.threads.get(tool.name)
        if _is_async(tool):
            if self._loop:
                return await asyncio.wrap_future(run_on(self._loop, coroutine, scope))
            return await (own or shared.get()).share_loop(coroutine, scope)
        if (tool.metadata or {}).get(BOUNDED):
            return await in_thread(
                lambda: _in_scope(function, Scope(excluding_time=scope.excluding_time))
            )
        return await (
            asyncio.wrap_future(own.call(function, scope)) if own else self._shared(function)
        )

    async def _shared(self, function: Callable[[], Any]) -> Any:
        scope, shared = self._source.scope, self._source.shared
        tried_there = shared.required
        try:
            return await asyncio.wrap_future(shared.call(function, scope))
        except Exception as error:
            if tried_there or not THREAD_BOUND.search(str(error)):
                raise
        if not shared.required:
            shared.required = True
            logging.getLogger(__name__).warning(
                "Warning: a tool uses an object that is bound to one thread. Its call is made "
                "again there, and from now on tools are called one at a time."
            )
        return await asyncio.wrap_future(shared.call(function, scope))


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


def _is_async(tool: BaseTool) -> bool:
    return bool(getattr(tool, "coroutine", type(tool)._arun is not BaseTool._arun))


def _as_node(tool: BaseTool, arguments: dict[str, Any], to_text: Callable[[object], str]) -> Any:
    async def awaited(state: _Result) -> _Result:
        return {"text": to_text(await tool.ainvoke(arguments))}

    return awaited if _is_async(tool) else lambda state: {"text": to_text(tool.invoke(arguments))}


def _in_scope(function: Callable[[], str], scope: Scope) -> str:
    current_scope.set(scope)
    return function()


def _refuses_arguments(error: ValidationError) -> bool:
    """Say whether the tool's schema raised the error, and not its own code."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code.co_name == "_to_args_and_kwargs" for frame, _ in frames)


def _cause(error: Exception) -> str:
    # A KeyError's text is only the key, which tells a model nothing.
    bare = isinstance(error, KeyError) or not str(error)
    return repr(error) if bare else str(error)
