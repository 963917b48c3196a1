"""A tools file's `World` class: a new instance for each episode, made and used on one thread."""

import inspect
from collections.abc import Callable
from concurrent.futures import Future
from copy import deepcopy
from types import MethodType
from typing import Any, Self

from langchain_core.tools import BaseTool, StructuredTool

from patternbench.base.source import Source
from patternbench.errors import InputError
from patternbench.tools.functions import as_tool, report_left_out
from patternbench.usercode import Scope
from patternbench.usercode.threads import UserThread


class World:
    def __init__(self, source: Source, kind: type) -> None:
        self.path, self._kind = source.path, kind
        members = {n: v for base in reversed(kind.__mro__) for n, v in vars(base).items()}
        self.tools: list[StructuredTool] = []
        # By the name of each tool, the function that an instance is bound to.
        self._methods: dict[str, Callable[..., Any]] = {}
        left_out = {}
        for name, member in members.items():
            if name.startswith("_") or name == "state":
                continue
            if isinstance(member, StructuredTool) and (method := member.func or member.coroutine):
                self._add(member.name, method, member.description)
            elif inspect.isfunction(member):
                self._add(name, member)
            elif callable(member) or isinstance(member, classmethod | BaseTool):
                left_out[f"World.{name}"] = "it is not a plain method"
        report_left_out(source.path, left_out)

    def _add(self, name: str, method: Callable[..., Any], description: str = "") -> None:
        # Bound to the class as a placeholder, so that `self` is not among the arguments.
        self.tools.append(as_tool(self.path, name, MethodType(method, self._kind), description))
        self._methods[name] = method

    @classmethod
    def of(cls, source: Source) -> Self | None:
        kind = getattr(source.module, "World", None)
        return cls(source, kind) if isinstance(kind, type) else None

    @property
    def is_async(self) -> bool:
        return any(tool.coroutine for tool in self.tools)

    def check(self, setup: dict[str, Any], needs_state: bool) -> None:
        try:
            inspect.signature(self._kind).bind(**setup)
        except TypeError as error:
            raise InputError(f"setup: does not fit World in {self.path.name}: {error}") from error
        if needs_state and not callable(getattr(self._kind, "state", None)):
            raise InputError(f"state: World in {self.path.name} has no state() method")

    def make(self, setup: dict[str, Any], thread: UserThread, scope: Scope) -> Future[object]:
        # A world that changes its arguments must not change the task.
        return thread.call(lambda: self._kind(**deepcopy(setup)), scope)

    def tools_of(self, instance: object) -> dict[str, BaseTool]:
        tools: dict[str, BaseTool] = {}
        for tool in self.tools:
            method = self._methods[tool.name]
            # Looked up on the instance where possible, since `__init__` may have replaced it.
            is_plain = getattr(self._kind, tool.name, None) is method
            bound = getattr(instance, tool.name) if is_plain else MethodType(method, instance)
            slot = "coroutine" if tool.coroutine else "func"
            tools[tool.name] = tool.model_copy(update={slot: bound})
        return tools


def state_reader(
    instance: object, thread: UserThread, scope: Scope
) -> Callable[[], dict[str, Any]]:
    if not (state := getattr(instance, "state", None)):
        return dict
    # A tool that hung still has the thread, but an answer that was kept needs its state.
    return lambda: state() if thread.stuck else thread.call(state, scope).result()
