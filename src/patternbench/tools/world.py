"""A tools file's `World` class: a new instance for each episode."""

import gc
import inspect
import sys
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from types import MethodType
from typing import Any, NamedTuple, Self

from langchain_core.tools import BaseTool, StructuredTool

from patternbench.base.source import Source, describe_crash, is_installed
from patternbench.errors import InputError
from patternbench.tools.functions import as_tool


class WorldShape(NamedTuple):
    """What tasks are checked against, in a process that has not imported the class."""

    path: Path
    takes: inspect.Signature
    has_state: bool
    # Whether the user's code made it, and so has given it its arguments.
    is_held: bool = False

    def check(self, setup: dict[str, Any], needs_state: bool) -> None:
        try:
            if setup or not self.is_held:
                self.takes.bind(**setup)
        except TypeError as error:
            raise InputError(f"setup: does not fit World in {self.path.name}: {error}") from error
        if needs_state and not self.has_state:
            raise InputError(f"state: World in {self.path.name} has no state() method")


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
        return _shape(self._kind, self.path)

    def make(self, setup: dict[str, Any]) -> object:
        return _with_setup(self._kind, setup, self.path)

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


class HeldWorld:
    """A World that a user's code made on import, and that its own tools work on."""

    def __init__(self, instance: object, path: Path) -> None:
        self._instance, self.path, self._was_set_up = instance, path, False

    def shape(self) -> WorldShape:
        return _shape(type(self._instance), self.path)._replace(is_held=True)

    def make(self, setup: dict[str, Any]) -> object:
        """Give it a task's setup. It stays the same object, since tools are bound to it."""
        if setup or self._was_set_up:
            self._was_set_up = True
            vars(self._instance).clear()
            _with_setup(self._instance.__init__, setup, self.path)  # type: ignore[misc]
        return self._instance


def held_world() -> HeldWorld | None:
    """Return the instance of a user's class named World, if this process has exactly one."""
    modules = {name: vars(module) for name, module in list(sys.modules.items()) if module}
    paths = {
        kind: path
        for name, names in modules.items()
        if isinstance(kind := names.get("World"), type) and kind.__module__ == name
        if names.get("__file__") and not is_installed(path := Path(names["__file__"]).resolve())
    }
    found = [one for one in gc.get_referrers(*paths) if type(one) in paths] if paths else []
    return HeldWorld(found[0], paths[type(found[0])]) if len(found) == 1 else None


def _shape(kind: type, path: Path) -> WorldShape:
    bare = [
        inspect.Parameter(one.name, one.kind, default=one.empty if one.default is one.empty else 0)
        for one in inspect.signature(kind).parameters.values()
    ]
    return WorldShape(path, inspect.Signature(bare), callable(getattr(kind, "state", None)))


def _with_setup(make: Callable[..., object], setup: dict[str, Any], path: Path) -> object:
    try:
        # A world that changes its arguments must not change the task.
        return make(**deepcopy(setup))
    except (Exception, SystemExit) as error:
        raise InputError(describe_crash(error, path)) from error
