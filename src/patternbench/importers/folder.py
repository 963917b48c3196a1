"""Write a suite folder whole or not at all, and over nothing."""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from patternbench.errors import InputError
from patternbench.files import naming
from patternbench.suite.authoring import write_tasks
from patternbench.suite.task import Task

TEMPLATES = Path(__file__).with_name("templates")


@dataclass(frozen=True)
class Draft:
    tasks: list[Task]
    # The text of each data file, by its path in the suite.
    files: dict[str, str] = field(default_factory=dict)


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
            stage = Path(temporary)
            write_tasks(stage / "tasks.jsonl", draft.tasks)
            for name, text in files.items():
                (stage / name).parent.mkdir(parents=True, exist_ok=True)
                (stage / name).write_text(text, encoding="utf-8", newline="\n")
            for path in list(stage.iterdir()):
                path.rename(out / path.name)
