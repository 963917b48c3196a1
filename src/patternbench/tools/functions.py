"""Turn Python functions, and the methods of a `World` class, into LangChain tools."""

import inspect
import re
import reprlib
import warnings
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from types import MethodType
from typing import Annotated, Any, Self, get_type_hints

from langchain_core.tools import BaseTool, BaseToolkit, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model

from patternbench.errors import InputError
from patternbench.source import Source, describe_crash

# LangChain fills these in itself, over whatever the model sent.
RESERVED = {"self", "config", "callbacks", "run_manager", "model_config"}
SECTION = re.compile(
    r"^(?:(?:Args|Arguments|Parameters|Returns|Raises|Examples?):\s*$|:(?:param|returns?|raises)\b)",
    re.MULTILINE,
)


class FunctionTool(StructuredTool):
    args_schema: type[BaseModel]

    def _to_args_and_kwargs(
        self, tool_input: str | dict[str, Any], tool_call_id: str | None
    ) -> tuple[tuple[str, ...], dict[str, Any]]:
        # LangChain skips validation for a tool that takes no arguments.
        if isinstance(tool_input, dict):
            return (), dict(self.args_schema.model_validate(tool_input))
        return super()._to_args_and_kwargs(tool_input, tool_call_id)


def load_tools(source: Source) -> list[BaseTool]:
    """Return the file's own public functions and its LangChain tools, in the file's order."""
    public = _public(source)
    ready = [value for _, value in public if isinstance(value, BaseTool)]
    # An alias is no second tool, nor is a function that the file has itself made into a tool.
    seen = {id(getattr(tool, slot, None)) for tool in ready for slot in ("func", "coroutine")}
    tools: dict[str, BaseTool] = {}
    for name, value in public:
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, BaseTool):
            tool = _describable(str(source.path), value)
        elif _defined_in(source, value):
            tool = as_tool(source.path, name, value)
        else:
            continue
        if tool.name in tools:
            raise InputError(f"{source.path}: two tools are named {tool.name!r}")
        tools[tool.name] = tool
    return list(tools.values())


def as_tools(value: object) -> list[BaseTool]:
    """Convert a function, a LangChain tool or a toolkit, exactly as if it were in a tools file."""
    if isinstance(value, BaseToolkit):
        return value.get_tools()
    if isinstance(value, BaseTool):
        return [_describable("tools", value)]
    inner = inspect.unwrap(value) if callable(value) else None
    if not callable(value) or not (inspect.isfunction(inner) or inspect.ismethod(inner)):
        raise InputError(f"tools: {reprlib.repr(value)} is not a function or a LangChain tool")
    return [as_tool(Path(inner.__code__.co_filename), inner.__name__, value)]


def _public(source: Source) -> list[tuple[str, Any]]:
    """Return the file's public values, with lists of tools and toolkits unpacked."""
    public: list[tuple[str, Any]] = []
    for name, value in vars(source.module).items():
        if isinstance(value, list | tuple) and not name.startswith("_"):
            public += [(item.name, item) for item in value if isinstance(item, BaseTool)]
        elif not name.startswith("_"):
            public.append((name, value))
    named = {value.name for _, value in public if isinstance(value, BaseTool)}
    for kit in [value for _, value in public if isinstance(value, BaseToolkit)]:
        try:
            tools = kit.get_tools()
        except Exception as error:
            raise InputError(describe_crash(error, source.path)) from error
        # A file that has picked tools from a toolkit has left the others out on purpose.
        if named.isdisjoint(tool.name for tool in tools):
            public += [(tool.name, tool) for tool in tools]
    return public


def _describable(origin: str, tool: BaseTool) -> BaseTool:
    try:
        convert_to_openai_tool(tool)
    except (ValueError, PydanticUserError) as error:
        raise InputError(
            f"{origin}: the tool {tool.name!r} has an argument that JSON cannot carry"
        ) from error
    return tool


def _defined_in(source: Source, value: object) -> bool:
    # Unwrapping sees through decorators such as `functools.cache`.
    inner = inspect.unwrap(value) if callable(value) else None
    return inspect.isfunction(inner) and inner.__module__ == source.module.__name__


def as_tool(path: Path, name: str, function: Callable[..., Any]) -> FunctionTool:
    inner = inspect.unwrap(function)
    place = f"{path}, line {inner.__code__.co_firstlineno}: {name}() cannot be a tool"
    hint = "If it is a helper, start its name with an underscore."
    description, notes = _read_docstring(inspect.getdoc(function) or "")
    if not description:
        raise InputError(f"{place}: it has no docstring to tell the model what it does. {hint}")
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise InputError(f"{place}: it yields, and a tool must return its result. {hint}")
    try:
        schema = _arguments(name, function, notes)
    except (ValueError, TypeError, NameError, AttributeError, SyntaxError) as error:
        raise InputError(f"{place}: {error}. {hint}") from error
    waits = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inner)
    return FunctionTool(
        name=name,
        description=description,
        args_schema=schema,
        func=None if waits else function,
        coroutine=function if waits else None,
    )


def _arguments(name: str, function: Callable[..., Any], notes: dict[str, str]) -> type[BaseModel]:
    """Return a model of the function's arguments, which refuses any that it does not take."""
    hints = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {}
    for key, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ValueError(f"a model passes each argument by name, which {key!r} does not allow")
        if key in RESERVED or key.startswith("_"):
            raise ValueError(f"the argument name {key!r} is reserved, so choose another")
        if key not in hints:
            raise ValueError(f"the argument {key!r} has no type hint")
        kind = Annotated[hints[key], Field(description=notes[key])] if key in notes else hints[key]
        fields[key] = (kind, ... if parameter.default is parameter.empty else parameter.default)
    # Models often leave the quotes off an id made of digits.
    config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, protected_namespaces=())
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Field name .* shadows an attribute")
            model: type[BaseModel] = create_model(name, __config__=config, **fields)
        model.model_json_schema()
    except PydanticUserError as error:
        raise ValueError(
            "an argument has a type that JSON cannot carry (use str, int, float, bool or list)"
        ) from error
    return model


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Return the description, and a note on each argument in Google's or Sphinx's style."""
    description = SECTION.split(text, maxsplit=1)[0]
    # `cleandoc` has removed the indent, so deeper lines continue the note above them.
    notes = re.findall(r"^:param (?:.* )?(\w+):(.*(?:\n +.*)*)", text, re.MULTILINE)
    if block := re.search(r"^(?:Args|Arguments|Parameters):\s*?\n((?:(?: .*)?\n?)*)", text, re.M):
        entries = inspect.cleandoc("\n" + block[1])
        notes += re.findall(r"^(\w+) ?(?:\(.*?\))?[:：](.*(?:\n +.*)*)", entries, re.MULTILINE)
    return description.strip(), {key: " ".join(note.split()) for key, note in notes}


class World:
    def __init__(self, source: Source, kind: type) -> None:
        self._path, self._kind = source.path, kind
        members = {n: v for base in reversed(kind.__mro__) for n, v in vars(base).items()}
        # Bound to the class as a placeholder, so that `self` is not among the arguments.
        self.tools = [
            as_tool(source.path, name, MethodType(method, kind))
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
        """Return a new instance's tools by name, and its `state` method."""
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
