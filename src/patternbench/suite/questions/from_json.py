"""Tasks as JSON: one object on each line, a list of them, or an object that holds that list."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any

from patternbench.errors import InputError
from patternbench.sheets.text import decode
from patternbench.suite.questions.fields import LISTS, Entry, match_fields, split
from patternbench.suite.task import Task

log = logging.getLogger(__name__)

SPACE = re.compile(r"\s*")


class Numeral(float):
    """Remembers how it was typed: 1.50 must not become 1.5."""

    def __init__(self, text: str) -> None:
        self.text = text


def read_json(path: Path) -> Iterator[Entry]:
    ignored: set[str] = set()
    for place, item in _items(path):
        try:
            if not isinstance(item, dict):
                raise InputError('expected one task, such as {"question": "...", "answer": "..."}')
            fields = _fields(item, ignored)
        except InputError as error:
            raise InputError(f"{path}, {place}: {error}") from error
        yield place, fields
    if ignored:
        log.warning(f"{path}: keys not used: {', '.join(map(repr, sorted(ignored)[:10]))}")


def _items(path: Path) -> Iterator[tuple[str, object]]:
    text = re.sub(r"\r\n?", "\n", decode(path))
    decoder = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_float=Numeral)
    line, start, end = 1, 0, 0
    while (space := SPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        first, start = end == 0, space.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A line that is cut short is only noticed on the next.
            at = error.lineno if path.suffix.lower() == ".json" else line
            column = f" at column {error.colno}" if at == error.lineno else ""
            raise InputError(f"{path}, line {at}: not JSON{column}: {error.msg}") from error
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, line {line}: not readable: {error}") from error
        if first and not text[end:].strip() and (tasks := _listed(value)) is not None:
            yield from ((f"task {number}", task) for number, task in enumerate(tasks, 1))
        else:
            yield f"line {line}", value


def _listed(document: object) -> list[object] | None:
    if isinstance(document, dict) and "question" not in document:
        lists = [v for v in document.values() if v and type(v) is list and type(v[0]) is dict]
        return lists[0] if len(lists) == 1 else None
    return document if isinstance(document, list) else None


def _fields(item: dict[str, Any], ignored: set[str]) -> dict[str, Any]:
    names = tuple(item)
    keys = {field: names[at] for field, at in match_fields(names).items()}
    fields = {field: _as_text(item[key]) for field, key in keys.items()}
    for key in item.keys() - keys.values():
        if key == "reference" and isinstance(item[key], str):
            ignored.add(key)  # A citation, and not a list of calls.
        elif key in Task.model_fields:
            fields[key] = item[key]
        elif meant := _misspelt(key):
            raise InputError(f"{key}: unknown key. Write {meant!r}, or a name less like it.")
        else:
            ignored.add(key)
    if isinstance(parts := fields.get("answer"), list) and len(parts) == 1:
        fields["answer"] = parts[0]
    elif isinstance(parts, list):
        raise InputError('answer: give one text, as in "Ann, Bo" when all its parts are needed')
    for field in LISTS:
        if isinstance(text := fields.get(field), str):
            fields[field] = split(field, text, str(fields.get("answer")))
    # Exports write an empty cell as null or "".
    return {
        field: value
        for field, value in fields.items()
        if value is not None and (value != "" or field in ("question", "answer"))
    }


@lru_cache(maxsize=256)
def _misspelt(key: str) -> str | None:
    return next(iter(get_close_matches(key.lower(), Task.model_fields, 1, 0.8)), None)


def _as_text(value: object, nested: bool = False) -> object:
    match value:
        case Numeral():
            return value.text
        case bool() | int():
            return json.dumps(value)
        case list() if not nested:
            return [_as_text(part, nested=True) for part in value]
    return value


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row = dict(pairs)
    if len(row) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"{key}: given twice")
    return row
