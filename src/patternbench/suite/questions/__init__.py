"""Read and check a file of questions: CSV, TSV, xlsx, JSON or JSON Lines."""

import json
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from patternbench.errors import InputError, explain
from patternbench.files import check_size
from patternbench.files import read_text as read_text
from patternbench.sheets import DELIMITED, WORKBOOKS
from patternbench.source import fingerprint
from patternbench.suite.questions.fields import MAX_TASKS
from patternbench.suite.questions.from_json import read_json
from patternbench.suite.questions.from_sheets import read_rows
from patternbench.suite.task import Task

READERS = dict.fromkeys(DELIMITED + WORKBOOKS, read_rows) | dict.fromkeys(
    (".json", ".jsonl", ".ndjson"), read_json
)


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
