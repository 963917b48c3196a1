"""Fill in the arguments of a tool that a graph would give it, and that the model is not shown."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, get_args, get_origin, get_type_hints
from uuid import uuid4

from langchain_core.messages.tool import tool_call
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import get_callback_manager_for_config
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, StructuredTool
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.store.base import BaseStore

from patternbench.errors import MISCONFIGURED, InputError, OutsideFault
from patternbench.tools.runtime import NoModelCalls, Values, runtime_of

Filler = Callable[[RunnableConfig], object]


def takes_hidden(function: Callable[..., Any]) -> bool:
    """Say whether a plain function has such arguments, or takes LangChain's config."""
    return any(
        RunnableConfig in _kinds(hint) or _is_hidden(hint) for hint in _hints(function).values()
    )


def function_of(tool: BaseTool) -> Callable[..., Any]:
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run


def names_used(tool: BaseTool) -> tuple[str, ...]:
    """Return the globals and attributes that a tool's own code names."""
    return getattr(getattr(function_of(tool), "__code__", None), "co_names", ())


def is_async(tool: BaseTool) -> bool:
    return bool(getattr(tool, "coroutine", type(tool)._arun is not BaseTool._arun))


def with_injection(origin: str, tool: BaseTool) -> BaseTool:
    """Return the tool, or one around it that takes only the model's arguments."""
    hints = _hints(tool.args_schema) | _hints(function_of(tool))
    takes = inspect.signature(function_of(tool)).parameters
    fillers: dict[str, Filler] = {}
    takes_id = False
    for name, hint in hints.items():
        has_default = name in takes and takes[name].default is not takes[name].empty
        if InjectedToolCallId in _kinds(hint):
            takes_id = True
        elif InjectedState in _kinds(hint):
            if not has_default:
                raise InputError(
                    f"{origin}: the tool {tool.name!r} needs {name!r} from a graph's state, and a "
                    "pattern has none. Give it a default, or wrap the tool in a function."
                )
        elif _is_hidden(hint):
            fillers[name] = _filler(
                tool.name, name, hint, takes[name].default if has_default else ...
            )
    if not (fillers or takes_id):
        return tool

    def filled(arguments: dict[str, Any], config: RunnableConfig) -> tuple[Any, RunnableConfig]:
        given = arguments | {name: fill(config) for name, fill in fillers.items()}
        # No other callback is passed on, so that a caller hears of one call.
        handlers = get_callback_manager_for_config(config).handlers
        kept = [one for one in handlers if isinstance(one, NoModelCalls)]
        inner: RunnableConfig = {**config, "callbacks": [*kept]}
        return tool_call(name=tool.name, args=given, id=uuid4().hex) if takes_id else given, inner

    def call(config: RunnableConfig, **arguments: Any) -> object:
        return tool.invoke(*filled(arguments, config))

    async def call_async(config: RunnableConfig, **arguments: Any) -> object:
        return await tool.ainvoke(*filled(arguments, config))

    return StructuredTool(
        name=tool.name,
        description=tool.description,
        args_schema=tool.tool_call_schema,
        func=None if is_async(tool) else call,
        coroutine=call_async if is_async(tool) else None,
    )


def _hints(owner: object) -> dict[str, Any]:
    with suppress(NameError, TypeError, AttributeError, SyntaxError):
        return get_type_hints(owner, include_extras=True)
    return {}


def _kinds(hint: object) -> set[object]:
    """Return the classes that a hint is made of, also inside `Annotated` and `X | None`."""
    inner = {kind for part in get_args(hint) for kind in _kinds(part)}
    return inner | {get_origin(hint) or (hint if isinstance(hint, type) else type(hint))}


def _is_hidden(hint: object) -> bool:
    classes = (kind for kind in _kinds(hint) if isinstance(kind, type))
    return any(issubclass(kind, InjectedToolArg | ToolRuntime) for kind in classes)


def _filler(tool: str, name: str, hint: object, default: object) -> Filler:
    kinds = _kinds(hint)

    class NoState(dict[str, Any]):
        def __missing__(self, key: str) -> NoReturn:
            cause = f"the tool {tool!r} reads {key!r} from a graph's state, and a pattern has none"
            raise OutsideFault(cause, MISCONFIGURED)

        # A default, or an AttributeError, would be scored as if it were the graph's value.
        def get(self, key: str, default: object = None) -> Any:
            return self[key]

        def __contains__(self, key: Any) -> Any:
            return self[key]

        def __getattr__(self, key: str) -> Any:
            return super().__getattribute__(key) if key.startswith("_") else self[key]

    def fill(config: RunnableConfig) -> object:
        runtime = runtime_of(config)
        if ToolRuntime in kinds:
            given = {"context": runtime.context, "store": runtime.store, "config": config}
            writer = runtime.stream_writer
            return ToolRuntime(state=NoState(), stream_writer=writer, tool_call_id=name, **given)
        if any(isinstance(kind, type) and issubclass(kind, BaseStore) for kind in kinds):
            return runtime.store
        values = Values(config["configurable"])
        return values[name] if default is ... else values.get(name, default)

    return fill
