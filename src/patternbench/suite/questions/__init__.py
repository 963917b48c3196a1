"""Read and check a file of questions: CSV, TSV, xlsx, JSON or JSON Lines."""

import json
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from patternbench.errors import InputError, explain
from patternbench.sheets import DELIMITED, WORKBOOKS
from patternbench.source import fingerprint
from patternbench.suite.questions.fields import MAX_TASKS
from patternbench.suite.questions.from_json import read_json
from patternbench.suite.questions.from_sheets import read_rows
from patternbench.suite.task import Task

MAX_BYTES = 256 * 2**20

READERS = dict.fromkeys(DELIMITED + WORKBOOKS, read_rows) | dict.fromkeys(
    (".json", ".jsonl", ".ndjson"), read_json
)


def read_text(path: Path) -> str:
    """For formats that are always UTF-8, such as TOML."""
    check_size(path)
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from error


def read_tasks(path: Path, check: Callable[[Task], None]) -> list[Task]:
    """Every task of the file, or an InputError that names the first bad row."""
    check_size(path)
    if not (reader := READERS.get(path.suffix.lower())):
        raise InputError(f"{path}: save questions as .csv, .tsv, .xlsx, .json or .jsonl")
    entries = list(islice(reader(path), MAX_TASKS + 1))
    if len(entries) > MAX_TASKS:
        raise InputError(f"{path}: more than the limit of {MAX_TASKS:,} tasks")
    if not entries:
        raise InputError(f"{path}: no tasks")
    tasks = []
    places: dict[str, str] = {}
    for place, fields in entries:
        try:
            task = _task(fields)
            check(task)
            if task.id in places:
                what = f"the id {task.id!r}" if "id" in fields else "the same question"
                raise InputError(f"{what} is already used on {places[task.id]}")
        except InputError as error:
            raise InputError(f"{path}, {place}: {error}") from error
        places[task.id] = place
        tasks.append(task)
    return tasks


def check_size(path: Path) -> None:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MiB")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def _task(fields: dict[str, Any]) -> Task:
    for name in ("question", "answer"):
        if name not in fields:
            raise InputError(f"{name}: missing")
    try:
        # Half of a surrogate pair would fail only when the episode is saved.
        json.dumps(fields, ensure_ascii=False).encode()
        default = fingerprint([fields["question"], fields.get("follow_ups") or []])
        return Task.model_validate({"id": default} | fields)
    except ValidationError as error:
        raise InputError(explain(error)) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"not readable: {error}") from error
