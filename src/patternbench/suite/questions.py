"""Read and check a JSON Lines file of tasks."""

import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from patternbench.errors import InputError, explain
from patternbench.source import fingerprint
from patternbench.suite.task import Task

MAX_BYTES = 256 * 2**20


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MiB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from error


def read_tasks(path: Path, check: Callable[[Task], None]) -> list[Task]:
    """Every task of the file, or an InputError that names the first bad line."""
    tasks = []
    lines: dict[str, int] = {}
    # Not `splitlines`, which also breaks at characters that JSON allows inside a string.
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            task = _parse(line)
            check(task)
            if lines.setdefault(task.id, number) != number:
                raise InputError(f"the id {task.id!r} is already used on line {lines[task.id]}")
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from error
        tasks.append(task)
    if not tasks:
        raise InputError(f"{path}: no tasks")
    return tasks


def _parse(line: str) -> Task:
    try:
        row = json.loads(line, object_pairs_hook=_unique_keys)
        if not isinstance(row, dict):
            raise InputError('expected one task, such as {"question": "...", "answer": "..."}')
        # A number stays as it was typed: 1.50 must not become 1.5.
        typed = json.loads(line, parse_int=str, parse_float=str)
        row |= {key: typed[key] for key in ("id", "answer", "distractors", "group") if key in row}
        row.setdefault("id", fingerprint([row.get("question"), row.get("follow_ups") or []]))
        # Half of a surrogate pair would fail only when the episode is saved.
        json.dumps(row, ensure_ascii=False).encode()
        return Task.model_validate(row)
    except ValidationError as error:
        raise InputError(explain(error)) from error
    except json.JSONDecodeError as error:
        raise InputError(
            f"not JSON at column {error.colno}: {error.msg}. Write each task on one line."
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"not readable: {error}") from error


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row = dict(pairs)
    if len(row) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"{key}: given twice")
    return row
