"""Turn the download of a public benchmark into a suite folder."""

from pathlib import Path
from tempfile import TemporaryDirectory

from patternbench.errors import InputError, naming
from patternbench.graders import grade
from patternbench.records.task import Task
from patternbench.suite.authoring import write_tasks
from patternbench.suite.importers import gsm8k, hotpotqa, wtq
from patternbench.suite.importers.download import Draft, locate

__all__ = ["import_benchmark"]

_BENCHMARKS = {
    "hotpotqa": (hotpotqa.FILES, hotpotqa.convert),
    "gsm8k": (gsm8k.FILES, gsm8k.convert),
    "wtq": (wtq.FILES, wtq.convert),
}

TEMPLATES = Path(__file__).with_name("templates")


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
        return bool(grade(task.answer, task.answer, task.grader, question=task.question))
    except InputError:
        return False


def check_free(out: Path) -> None:
    with naming(out):
        taken = out.exists() and (not out.is_dir() or any(out.iterdir()))
    if taken:
        raise InputError(f"{out}: already exists, and is left as it is. Give another --out.")


def write_folder(out: Path, template: str, draft: Draft) -> None:
    sources = (path for path in (TEMPLATES / template).iterdir() if path.is_file())
    files = draft.files | {path.name: path.read_text(encoding="utf-8") for path in sources}
    with naming(out):
        out.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=out) as temporary:
            staging = Path(temporary)
            write_tasks(staging / "tasks.jsonl", draft.tasks)
            for name, text in files.items():
                (staging / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).write_text(text, encoding="utf-8", newline="\n")
            for path in list(staging.iterdir()):
                path.rename(out / path.name)
