"""For scripts that generate a suite's tasks."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from patternbench.records.episode import Call
from patternbench.records.task import Task


def call(tool: str, /, **arguments: Any) -> Call:
    """Return one step of a task's `reference`."""
    return Call(tool=tool, arguments=arguments)


def write_suite(folder: Path, tasks: Iterable[Task], dev: Iterable[Task]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_tasks(folder / "tasks.jsonl", tasks)
    write_tasks(folder / "dev.jsonl", dev)


def write_tasks(path: Path, tasks: Iterable[Task]) -> None:
    """Write tasks as JSON Lines, with the same bytes on every system."""
    rows = (task.model_dump(mode="json", exclude_defaults=True) for task in tasks)
    text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    path.write_text(text, encoding="utf-8", newline="\n")
