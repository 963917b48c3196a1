"""Turn a tool's result into text that has its whole value, and not a library's abridged display."""

import dataclasses
import json
import sqlite3
from collections.abc import Iterator, KeysView, Mapping, Set, ValuesView
from contextlib import suppress
from itertools import islice
from typing import Any

from langchain_core.messages import ToolMessage, convert_to_messages
from langgraph.types import Command
from pydantic import BaseModel

# Far more than any observation holds. It bounds the work on a huge or endless result.
MOST_ITEMS = 100_000
MOST_DEPTH = 20


def as_text(result: object) -> str:
    return plain_text(_expand(for_model(result), MOST_DEPTH, {}))


def for_model(result: object) -> object:
    """Return what a graph would show its model of a `Command` or a message, or else the result."""
    if isinstance(result, Command) and isinstance(result.update, dict):
        given = result.update.get("messages") or []
        messages = convert_to_messages(given if isinstance(given, list) else [given])
        result = next((one for one in reversed(messages) if isinstance(one, ToolMessage)), result)
    return (result.text or result.content) if isinstance(result, ToolMessage) else result


def plain_text(result: object) -> str:
    if isinstance(result, dict | list | tuple | bool):
        with suppress(TypeError, ValueError):  # keys such as dates, or a cycle
            return json.dumps(result, ensure_ascii=False, default=str)
    return str(result)


def cap(text: str, most: int) -> str:
    text = text.encode(errors="replace").decode()
    cut = len(text) - most
    return f"{text[:most]}\n[{cut} more characters were cut]" if cut > 0 else text


def _expand(value: Any, depth: int, seen: dict[int, tuple[Any, Any]]) -> Any:
    """Replace tables, arrays and iterators by plain values. A value with none is returned as is."""
    if not depth or isinstance(value, str | bytes | int | float | None):
        return value
    if id(value) not in seen:
        # A reference back to a value that is being expanded is left as it is.
        seen[id(value)] = value, value
        seen[id(value)] = value, _expand_parts(value, depth, seen)
    return seen[id(value)][1]


def _expand_parts(value: Any, depth: int, seen: dict[int, tuple[Any, Any]]) -> Any:
    if (plain := _plain(value)) is not value:
        return _expand(plain, depth - 1, seen)
    if isinstance(value, list | tuple):
        items = [_expand(item, depth - 1, seen) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    fields = _fields(value)
    expanded = {name: _expand(item, depth - 1, seen) for name, item in fields.items()}
    return value if all(expanded[name] is item for name, item in fields.items()) else expanded


def _fields(value: Any) -> dict[Any, Any]:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.repr}
    return dict(value) if isinstance(value, Mapping | BaseModel) else {}


def _plain(value: Any) -> Any:
    """Convert one library's container, by its methods, so that no library need be imported."""
    kind: Any = type(value)
    if hasattr(kind, "to_csv") and hasattr(kind, "iloc"):  # pandas
        part = value.iloc[:MOST_ITEMS]
        numbered = value.index.names == [None] and part.index.tolist() == [*range(len(part))]
        if value.ndim == 1 and numbered:
            return part.tolist()
        return part.to_csv(index=not numbered, lineterminator="\n").rstrip("\n")
    for method in ("to_dicts", "to_pylist", "to_list", "tolist"):  # polars, Arrow, NumPy, PyTorch
        if (
            hasattr(kind, method)
            and hasattr(kind, "__getitem__")
            and getattr(value, "ndim", None) != 0
        ):
            part = value[:MOST_ITEMS]
            is_time = getattr(getattr(part, "dtype", None), "kind", "") in ("m", "M")
            return getattr(part.astype(str) if is_time else part, method)()
    if hasattr(kind, "fetchmany"):  # a cursor, or a DuckDB relation
        return list(value.fetchmany(MOST_ITEMS))
    if isinstance(value, sqlite3.Row):
        return dict(value)
    if isinstance(value, Iterator | range | KeysView | ValuesView):
        return list(islice(value, MOST_ITEMS))
    if isinstance(value, Set):
        return sorted(value, key=str)  # Its own order differs from one process to the next.
    if kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__:
        public = {n: v for n, v in getattr(value, "__dict__", {}).items() if not n.startswith("_")}
        return public or value
    return value
