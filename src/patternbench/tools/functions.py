"""Turn Python functions, and the methods of a `World` class, into LangChain tools."""

import ast
import inspect
import re
import reprlib
import sys
import sysconfig
import warnings
from collections.abc import Callable
from dataclasses import is_dataclass
from enum import Enum
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, get_type_hints

from langchain_core.tools import BaseTool, BaseToolkit, StructuredTool
from langchain_core.tools import tool as langchain_tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model

from patternbench.base.source import Source, describe_crash, is_installed, read_code
from patternbench.errors import InputError
from patternbench.tools.injection import takes_hidden, with_injection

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


def load_tools(source: Source) -> tuple[list[BaseTool], dict[str, str]]:
    """Return the file's public functions and LangChain tools, and why other names are left out."""
    public = _public(source)
    ready = [value for _, value in public if isinstance(value, BaseTool)]
    # An alias is no second tool, nor is a function that the file has itself made into a tool.
    seen = {id(getattr(tool, slot, None)) for tool in ready for slot in ("func", "coroutine")}
    tools: dict[str, BaseTool] = {}
    left_out: dict[str, str] = {}
    for name, value in public:
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, BaseTool):
            tool = _describable(str(source.path), value)
        elif _defined_in(source, value):
            tool = _function_tool(source.path, name, value)
        else:
            if reason := _why_left_out(source, name, value):
                left_out[name] = reason
            continue
        if tool.name in tools:
            raise InputError(f"{source.path}: two tools are named {tool.name!r}")
        tools[tool.name] = tool
    return list(tools.values()), left_out


def _why_left_out(source: Source, name: str, value: object) -> str | None:
    """Return why a public value that could be meant as a tool is none."""
    if not callable(value) or name == "World":
        return None
    home = sys.modules.get(getattr(value, "__module__", None) or "")
    file = Path(getattr(home, "__file__", None) or sysconfig.get_path("stdlib"))
    if isinstance(value, type):
        is_data = issubclass(value, BaseModel | Enum | BaseException | dict | tuple)
        is_own = home is source.module and not is_data and not is_dataclass(value)
        return "only a class named World gives tools" if is_own else None
    if getattr(home, "__name__", "") in (
        "typing",
        "typing_extensions",
        "collections.abc",
        "builtins",
    ):
        return None
    code = read_code(source.path)
    if name in _names(code, ast.Store) or (home is source.module and not inspect.isroutine(value)):
        return "it is not a function (wrap it in one)"
    # A library's function that the file calls is plainly a helper.
    if is_installed(file) and name in _names(code, ast.Load):
        return None
    return "it is imported (wrap it in a function, or in LangChain's `tool`)"


@lru_cache(maxsize=4)
def _names(code: bytes, use: type[ast.expr_context]) -> set[str]:
    nodes = ast.walk(ast.parse(code))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


def as_tools(value: object) -> list[BaseTool]:
    """Convert a function, a LangChain tool or a toolkit, exactly as if it were in a tools file."""
    if isinstance(value, BaseToolkit):
        return value.get_tools()
    if isinstance(value, BaseTool):
        return [_describable("tools", value)]
    inner = inspect.unwrap(value) if callable(value) else None
    if not callable(value) or not (inspect.isfunction(inner) or inspect.ismethod(inner)):
        raise InputError(f"tools: {reprlib.repr(value)} is not a function or a LangChain tool")
    return [_function_tool(Path(inner.__code__.co_filename), inner.__name__, value)]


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
    if "self" in tool.args:
        raise InputError(
            f"{origin}: the tool {tool.name!r} is a method, so its `self` has no value. "
            "Name its class World, or apply `tool` to the method of an instance."
        )
    return with_injection(origin, tool)


def _function_tool(path: Path, name: str, function: Callable[..., Any]) -> BaseTool:
    if not takes_hidden(function):
        return as_tool(path, name, function)
    try:  # As a ToolNode reads it.
        return _describable(str(path), langchain_tool(name)(function))
    except ValueError as error:
        raise InputError(f"{path}: {name}() cannot be a tool: {error}") from error


def _defined_in(source: Source, value: object) -> bool:
    # Unwrapping sees through decorators such as `functools.cache`.
    inner = inspect.unwrap(value) if callable(value) else None
    return inspect.isfunction(inner) and inner.__module__ == source.module.__name__


def as_tool(path: Path, name: str, function: Callable[..., Any], doc: str = "") -> FunctionTool:
    inner = inspect.unwrap(function)
    place = f"{path}, line {inner.__code__.co_firstlineno}: {name}() cannot be a tool"
    hint = "If it is a helper, start its name with an underscore."
    description, notes = _read_docstring(doc or inspect.getdoc(function) or "")
    if not description:
        raise InputError(f"{place}: it has no docstring to tell the model what it does. {hint}")
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise InputError(f"{place}: it yields, and a tool must return its result. {hint}")
    try:
        schema = _arguments(name, function, notes)
    except (ValueError, TypeError, NameError, AttributeError, SyntaxError) as error:
        raise InputError(f"{place}: {error}. {hint}") from error
    waits = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inner)
    tool = FunctionTool(
        name=name,
        description=description,
        args_schema=schema,
        func=None if waits else function,
        coroutine=function if waits else None,
    )
    if any(field.metadata for field in schema.model_fields.values()):
        _describable(str(path), tool)
    return tool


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
