"""A tools file's `World` class: its methods are tools, and each episode gets a new instance."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from types import MethodType
from typing import Any, Self

from langchain_core.tools import BaseTool

from patternbench.errors import InputError
from patternbench.source import Source, describe_crash
from patternbench.tools.functions import as_tool


class World:
    def __init__(self, source: Source, kind: type) -> None:
        self._path, self._kind = source.path, kind
        members = {n: v for base in reversed(kind.__mro__) for n, v in vars(base).items()}
        # Bound to a stand-in, so that `self` is not among the arguments.
        self.tools = [
            as_tool(source, name, MethodType(method, kind))
            for name, method in members.items()
            if inspect.isfunction(method) and not name.startswith("_") and name != "state"
        ]

    @classmethod
    def of(cls, source: Source) -> Self | None:
        kind = getattr(source.module, "World", None)
        return cls(source, kind) if isinstance(kind, type) else None

    def check(self, setup: dict[str, Any], needs_state: bool) -> None:
        try:
            inspect.signature(self._kind).bind(**setup)
        except TypeError as error:
            raise InputError(f"setup: does not fit World in {self._path.name}: {error}") from error
        if needs_state and not callable(getattr(self._kind, "state", None)):
            raise InputError(f"state: World in {self._path.name} has no state() method")

    def start(
        self, setup: dict[str, Any]
    ) -> tuple[dict[str, BaseTool], Callable[[], dict[str, Any]]]:
        """A new instance's tools by name, and its `state` method."""
        try:
            # A world that changes its arguments must not change the task.
            instance = self._kind(**deepcopy(setup))
        except Exception as error:
            raise InputError(describe_crash(error, self._path)) from error
        tools: dict[str, BaseTool] = {}
        for tool in self.tools:
            slot = "coroutine" if tool.coroutine else "func"
            tools[tool.name] = tool.model_copy(update={slot: getattr(instance, tool.name)})
        return tools, getattr(instance, "state", dict)
