"""Turn the download of a public benchmark into a suite folder."""

from pathlib import Path

from patternbench.errors import InputError
from patternbench.graders import grade
from patternbench.importers import gsm8k, hotpotqa, wtq
from patternbench.importers.download import locate
from patternbench.importers.folder import Draft, check_free, write_folder
from patternbench.suite.task import Task

__all__ = ["import_benchmark"]

_BENCHMARKS = {
    "hotpotqa": (hotpotqa.FILES, hotpotqa.convert),
    "gsm8k": (gsm8k.FILES, gsm8k.convert),
    "wtq": (wtq.FILES, wtq.convert),
}


def import_benchmark(name: str, path: Path, out: Path) -> tuple[list[Task], list[Task]]:
    """Write the suite. Returns its tasks, and those left out because no reply could pass them."""
    check_free(out)
    files, convert = _BENCHMARKS[name]
    source = locate(path, files)
    draft = convert(source)
    kept: list[Task] = []
    left_out: list[Task] = []
    ids = set()
    for task in draft.tasks:
        if task.id in ids:
            raise InputError(f"{source}: two questions have the id {task.id!r}")
        ids.add(task.id)
        (kept if _can_be_passed(task) else left_out).append(task)
    if not kept:
        raise InputError(f"{source}: no questions with an answer that can be graded")
    write_folder(out, name, Draft(kept, draft.files))
    return kept, left_out


def _can_be_passed(task: Task) -> bool:
    try:
        return grade(task.answer, task.answer, task.grader, question=task.question)
    except InputError:
        return False
