"""Fill in the arguments of a tool that a graph would give it, and that the model is not shown."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, get_args, get_origin, get_type_hints

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, StructuredTool
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.store.base import BaseStore

from patternbench.errors import MISCONFIGURED, InputError, OutsideFault
from patternbench.tools.runtime import Values, runtime_of

Filler = Callable[[RunnableConfig], object]


def takes_hidden(function: Callable[..., Any]) -> bool:
    """Say whether a plain function has such arguments, or takes LangChain's config."""
    return any(
        RunnableConfig in _kinds(hint) or _is_hidden(hint) for hint in _hints(function).values()
    )


def with_injection(origin: str, tool: BaseTool) -> BaseTool:
    """Return the tool, or one around it that takes only the model's arguments."""
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
    hints = _hints(tool.args_schema) | _hints(function)
    takes = inspect.signature(function).parameters
    fillers: dict[str, Filler] = {}
    for name, hint in hints.items():
        has_default = name in takes and takes[name].default is not takes[name].empty
        if not _is_hidden(hint):
            continue
        if {InjectedState, InjectedToolCallId} & _kinds(hint):
            if not has_default:
                raise InputError(
                    f"{origin}: the tool {tool.name!r} needs {name!r} from a graph's state, and a "
                    "pattern has none. Give it a default, or wrap the tool in a function."
                )
        else:
            fillers[name] = _filler(
                tool.name, name, hint, takes[name].default if has_default else ...
            )
    if not fillers:
        return tool

    def filled(arguments: dict[str, Any], config: RunnableConfig) -> dict[str, Any]:
        return arguments | {name: fill(config) for name, fill in fillers.items()}

    # The inner tool is given no callbacks, so that a caller hears of one call.
    def call(config: RunnableConfig, **arguments: Any) -> object:
        return tool.invoke(filled(arguments, config), config | {"callbacks": []})

    async def call_async(config: RunnableConfig, **arguments: Any) -> object:
        return await tool.ainvoke(filled(arguments, config), config | {"callbacks": []})

    is_async = bool(getattr(tool, "coroutine", type(tool)._arun is not BaseTool._arun))
    return StructuredTool(
        name=tool.name,
        description=tool.description,
        args_schema=tool.tool_call_schema,
        func=None if is_async else call,
        coroutine=call_async if is_async else None,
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
