"""Load a suite from a folder, or from a file of questions."""

import tomllib
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from patternbench.errors import InputError, explain
from patternbench.files import read_text
from patternbench.records.example import Example
from patternbench.suite.checks import check_example, check_groups, check_task
from patternbench.suite.questions import read_tasks
from patternbench.suite.suite import Suite
from patternbench.suite.toolkit import Supplies, Toolkit, hash_file


class Header(BaseModel):
    """`suite.toml`."""

    model_config = ConfigDict(extra="forbid")

    schema_: Literal[1] = Field(1, alias="schema")
    description: str = ""
    credit: str = ""
    licence: str = ""
    instructions: str = ""
    tasks: str = "tasks.jsonl"
    dev: str = "dev.jsonl"
    data: list[str] = []
    # Files that the tools read for themselves, and that results therefore depend on.
    files: list[str] = []
    examples: list[Example] = []
    tool_groups: dict[str, list[str]] = {}


def load_folder(folder: Path, name: str, dev: bool, extra: Supplies) -> Suite:
    header = _read_header(folder / "suite.toml")
    own = Supplies(list(folder.glob("tools.py")), [folder / entry for entry in header.data])
    return _assemble(
        name, header, folder / (header.dev if dev else header.tasks), own + extra, folder
    )


def load_questions(path: Path, supplies: Supplies) -> Suite:
    return _assemble(path.stem, Header(), path, supplies, path.parent)


def tools_alone(supplies: Supplies) -> Suite:
    return Suite("tools", "", "", examples=[], tasks=[], toolkit=Toolkit(supplies, Path()))


def _assemble(name: str, header: Header, tasks: Path, supplies: Supplies, folder: Path) -> Suite:
    toolkit = Toolkit(supplies, tasks.parent)
    with ExitStack() as on_failure:
        on_failure.callback(toolkit.close)
        for entry in header.files:
            toolkit.pin(entry, hash_file(folder / entry))
        suite = Suite(
            name=name,
            description=header.description.strip(),
            instructions=header.instructions.strip(),
            examples=header.examples,
            tasks=read_tasks(tasks, partial(check_task, toolkit=toolkit)),
            toolkit=toolkit,
            credit=header.credit.strip(),
            licence=header.licence.strip(),
            tool_groups=header.tool_groups,
        )
        try:
            check_groups(header.tool_groups, toolkit)
        except InputError as error:
            raise InputError(f"{folder / 'suite.toml'}: {error}") from error
        for number, example in enumerate(header.examples, 1):
            try:
                check_example(example, toolkit)
            except InputError as error:
                raise InputError(f"{folder / 'suite.toml'}, example {number}: {error}") from error
        on_failure.pop_all()
    return suite


def _read_header(path: Path) -> Header:
    try:
        return Header.model_validate(tomllib.loads(read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}") from error
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error)}") from error
