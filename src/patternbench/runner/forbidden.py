"""Find a call that the task forbids, however the model spelt its arguments."""

import json
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.tools import BaseTool
from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from patternbench.records.episode import Call, Step, ToolStep

_BOOL, _INT, _FLOAT = TypeAdapter(bool), TypeAdapter(int), TypeAdapter(float)


def forbidden_call(
    steps: Iterable[Step], bans: Sequence[Call], tools: Sequence[BaseTool]
) -> str | None:
    """A sentence on the first such call. One that failed counts too: the model still made it."""
    by_name = {tool.name: tool for tool in tools}
    for step in steps:
        if isinstance(step, ToolStep) and any(
            _breaks(step, ban, by_name.get(ban.tool)) for ban in bans if ban.tool == step.tool
        ):
            arguments = json.dumps(step.arguments, ensure_ascii=False, default=str)
            return f"called {step.tool} with {arguments[:300]}"
    return None


def _breaks(step: ToolStep, ban: Call, tool: BaseTool | None) -> bool:
    takes = tool.args if tool else {}
    given = {name: one["default"] for name, one in takes.items() if "default" in one}
    given |= step.arguments
    return all(
        name in given and _covers(_read(tool, name, given[name]), _read(tool, name, banned))
        for name, banned in ban.arguments.items()
    )


def _read(tool: BaseTool | None, name: str, value: Any) -> Any:
    """The value as the tool's own type for this argument reads it."""
    if field := getattr(tool and tool.args_schema, "model_fields", {}).get(name):
        with suppress(ValueError, PydanticUserError):
            kind: TypeAdapter[Any] = TypeAdapter(field.rebuild_annotation())
            return to_jsonable_python(kind.validate_python(value))
    return value


def _covers(given: Any, banned: Any) -> bool:
    """Asking for more along with what is banned is still asking for it."""
    if isinstance(banned, dict):
        return isinstance(given, dict) and all(
            name in given and _covers(given[name], value) for name, value in banned.items()
        )
    if isinstance(banned, list):
        return all(_covers(given, item) for item in banned) if banned else given == []
    if isinstance(given, list):
        return any(_covers(item, banned) for item in given)
    if isinstance(given, str) and isinstance(banned, str):
        return bool(_plain(given) == _plain(banned))
    readers: list[TypeAdapter[Any]] = (
        [_BOOL] if bool in (type(given), type(banned)) else [_INT, _FLOAT]
    )
    for reader in readers:
        with suppress(ValidationError):
            one, other = (reader.validate_python(_plain(value)) for value in (given, banned))
            return bool(one == other)
    return bool(given == banned)


def _plain(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return " ".join(unicodedata.normalize("NFKC", value).casefold().split())
