"""Metered tool calls. What goes wrong in one goes back to the model as an observation."""

import asyncio
import json
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from langchain_core.tools import BaseTool
from langsmith import tracing_context
from pydantic import Field, InstanceOf, ValidationError

from patternbench.episode.failures import TOOL_LOST, ServerError
from patternbench.episode.meter import Meter
from patternbench.episode.schemas import ToolSpec
from patternbench.errors import explain
from patternbench.records.episode import Call, ToolError, ToolStep
from patternbench.threads import Bridge, LoopThread, in_thread
from patternbench.tools import ToolLost


class MeteredTools:
    """Runs an episode's tools: async ones on `loop`, and others on a thread."""

    def __init__(
        self,
        tools: Sequence[BaseTool],
        meter: Meter,
        loop: LoopThread,
        bridge: Bridge,
        revision: int,
    ) -> None:
        self._revision = revision
        self.specs = {spec.name: spec for spec in self.specs_of(tools)}
        self._bridge = bridge
        self._tools = {tool.name: tool for tool in tools}
        self._meter = meter
        self._loop = loop
        self._refused: list[tuple[Call, str]] = []

    def specs_of(self, tools: Sequence[Any]) -> list[ToolSpec]:
        return [
            tool.spec if isinstance(tool, MeteredTool) else ToolSpec.of(tool, self._revision)
            for tool in tools
        ]

    def submit(self, call: Call, offered: list[str] | None = None) -> Future[str]:
        """Start a call from any thread. `offered` names the caller's tools, if it has only some."""
        return self._bridge.submit(lambda: self._call(call, offered))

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
        with self._meter.measure(step):
            text, step.error = await self._observe(call, offered)
            step.content = _capped(text, self._meter.budget.observation_chars)
        return step.content

    async def _observe(self, call: Call, offered: list[str]) -> tuple[str, ToolError | None]:
        if call.tool not in offered:
            names = ", ".join(offered) or "none"
            return f"Error: there is no tool {call.tool}. The tools are: {names}.", "unknown_tool"
        try:
            return _as_text(await self._invoke(self._tools[call.tool], call.arguments)), None
        except ToolLost as error:
            self._meter.stop(ServerError(str(error), TOOL_LOST))
        except ValidationError as error:
            signature = self.specs[call.tool].signature()
            return f"Error: bad arguments for {signature}. {explain(error)}", "bad_arguments"
        except Exception as error:
            return f"Error: {_cause(error)}", "tool_error"

    async def _invoke(self, tool: BaseTool, arguments: dict[str, Any]) -> object:
        overrides = type(tool)._arun is not BaseTool._arun
        if getattr(tool, "coroutine", overrides):
            return await self._loop.run(lambda: tool.ainvoke(arguments))
        return await in_thread(lambda: _untraced(tool, arguments))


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


def _capped(text: str, cap: int) -> str:
    text = text.encode(errors="replace").decode()
    return (
        f"{text[:cap]}\n[{len(text) - cap} more characters were cut]" if len(text) > cap else text
    )


def _untraced(tool: BaseTool, arguments: dict[str, Any]) -> object:
    # A new thread does not inherit the context that turned tracing off.
    with tracing_context(enabled=False):
        return tool.invoke(arguments)


def _cause(error: Exception) -> str:
    # A KeyError's text is only the key, which tells a model nothing.
    bare = isinstance(error, KeyError) or not str(error)
    return repr(error) if bare else str(error)


def _as_text(result: object) -> str:
    if isinstance(result, dict | list | tuple | bool):
        try:
            return json.dumps(result, ensure_ascii=False, default=str)
        except TypeError:  # keys that JSON has no form for, such as dates
            pass
    return str(result)
