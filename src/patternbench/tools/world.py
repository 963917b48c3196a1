"""A tools file's `World` class: a new instance for each episode."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from types import MethodType
from typing import Any, NamedTuple, Self

from langchain_core.tools import BaseTool, StructuredTool

from patternbench.base.source import Source, describe_crash
from patternbench.errors import InputError
from patternbench.tools.functions import as_tool


class WorldShape(NamedTuple):
    """What tasks are checked against, in a process that has not imported the class."""

    file: str
    takes: inspect.Signature
    has_state: bool

    def check(self, setup: dict[str, Any], needs_state: bool) -> None:
        try:
            self.takes.bind(**setup)
        except TypeError as error:
            raise InputError(f"setup: does not fit World in {self.file}: {error}") from error
        if needs_state and not self.has_state:
            raise InputError(f"state: World in {self.file} has no state() method")


class World:
    def __init__(self, source: Source, kind: type) -> None:
        self.path, self._kind = source.path, kind
        members = {n: v for base in reversed(kind.__mro__) for n, v in vars(base).items()}
        self.tools: list[StructuredTool] = []
        # By the name of each tool, the function that an instance is bound to.
        self._methods: dict[str, Callable[..., Any]] = {}
        self.left_out: dict[str, str] = {}
        for name, member in members.items():
            if name.startswith("_") or name == "state":
                continue
            if isinstance(member, StructuredTool) and (method := member.func or member.coroutine):
                self._add(member.name, method, member.description)
            elif inspect.isfunction(member):
                self._add(name, member)
            elif callable(member) or isinstance(member, classmethod | BaseTool):
                self.left_out[f"World.{name}"] = "it is not a plain method"

    def _add(self, name: str, method: Callable[..., Any], description: str = "") -> None:
        # Bound to the class as a placeholder, so that `self` is not among the arguments.
        self.tools.append(as_tool(self.path, name, MethodType(method, self._kind), description))
        self._methods[name] = method

    @classmethod
    def of(cls, source: Source) -> Self | None:
        kind = getattr(source.module, "World", None)
        return cls(source, kind) if isinstance(kind, type) else None

    def shape(self) -> WorldShape:
        bare = [
            inspect.Parameter(
                one.name, one.kind, default=one.empty if one.default is one.empty else 0
            )
            for one in inspect.signature(self._kind).parameters.values()
        ]
        has_state = callable(getattr(self._kind, "state", None))
        return WorldShape(self.path.name, inspect.Signature(bare), has_state)

    def make(self, setup: dict[str, Any]) -> object:
        try:
            # A world that changes its arguments must not change the task.
            return self._kind(**deepcopy(setup))
        except (Exception, SystemExit) as error:
            raise InputError(describe_crash(error, self.path)) from error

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
