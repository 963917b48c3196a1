"""Find a suite by its built-in name, its folder or its file of questions, and check it.

Every check runs before any model is called.
"""

import os
import re
import tomllib
from collections.abc import Iterable
from contextlib import ExitStack
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from patternbench.base.source import builtin
from patternbench.errors import InputError, at_place, explain, read_text
from patternbench.graders import check_grader
from patternbench.graders.actions import says
from patternbench.graders.custom import grader_files, parse_function
from patternbench.records.manifest import Budget
from patternbench.records.task import Example, Task
from patternbench.suite.questions import read_tasks, split_names
from patternbench.suite.suite import Suite, SuiteTools, ToolSources, hash_file
from patternbench.suite.truth import Grading, answered_by, warn_of_unmatchable, with_truth

DEFAULT_GRADING = Grading()


def builtin_suites() -> list[str]:
    return sorted(path.parent.name for path in builtin("tasks").glob("*/suite.toml"))


def find_suite(
    spec: str, extra: ToolSources | None = None, grading: Grading = DEFAULT_GRADING
) -> Suite:
    """Load `FILE`, `NAME` or `FOLDER`, or a split of one: `FILE:SPLIT`, `NAME:dev`.

    A built-in name wins over a folder of that name, which `./NAME` selects.
    """
    (path, split), extra = _locate(spec), extra or ToolSources()
    ending = f":{split}" if split else ""
    if os.path.isfile(path):  # noqa: PTH113
        name = path.stem + ending
        # Whoever names a grader has answers to compare with.
        may_be_log = not grading.grader
        return _assemble(name, Header(), path, extra, path.parent, grading, split, may_be_log)
    if spec == ending or not os.path.isdir(path):  # noqa: PTH112
        raise InputError(
            f"No suite {spec!r}. Give a file of questions, a folder that holds a suite.toml, "
            f"or a built-in name: {', '.join(builtin_suites())}."
        )
    header = _read_header(path / "suite.toml")
    own = ToolSources(list(path.glob("tools.py")), [path / entry for entry in header.data])
    tasks = path / (header.dev if split else header.tasks)
    return _assemble(path.resolve().name + ending, header, tasks, own + extra, path, grading)


def _locate(spec: str) -> tuple[Path, str | None]:
    """Return the file or the folder that `spec` names, which may not exist, and the split."""
    target = spec.removesuffix(":dev")
    # Unlike pathlib's, os.path's functions do not raise for an unknown user or an overlong name.
    path = Path(os.path.expanduser(target))  # noqa: PTH111
    if target in builtin_suites():
        path = builtin("tasks") / target
    elif path.name == "suite.toml":
        path = path.parent
    file, _, split = str(path).rpartition(":")
    if split and os.path.isfile(file) and not os.path.isfile(path):  # noqa: PTH113
        return Path(file), split
    return path, "dev" if target != spec else None


def dev_split(spec: str) -> str | None:
    """Name the development split of a suite that loads, unless it has none or is that split."""
    path, split = _locate(spec)
    if split == "dev":
        return None
    if path.is_dir():
        return f"{spec}:dev" if (path / _read_header(path / "suite.toml").dev).is_file() else None
    file = spec.rpartition(":")[0] if split else spec
    return f"{file}:dev" if "dev" in split_names(path) else None


def has_own_tools(spec: str) -> bool:
    """Say whether a suite brings tools, without loading it."""
    folder, _ = _locate(spec)
    if os.path.isfile(folder / "tools.py"):  # noqa: PTH113
        return True
    return os.path.isfile(header := folder / "suite.toml") and bool(_read_header(header).data)  # noqa: PTH113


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
    needs_approval: list[str] = []
    budget: Budget = Budget()
    num_predict: PositiveInt | None = None


def tools_alone(sources: ToolSources) -> Suite:
    tools = SuiteTools(sources, Path())
    return Suite(
        "tools", "", "", [], tasks=[], suite_tools=tools, needs_approval=tools.needs_approval
    )


def _assemble(
    name: str,
    header: Header,
    tasks: Path,
    sources: ToolSources,
    folder: Path,
    grading: Grading,
    split: str | None = None,
    may_be_log: bool = False,
) -> Suite:
    if sources.thread:  # Code that runs in this process may change the working directory.
        tasks, folder = tasks.absolute(), folder.absolute()
    suite_tools = SuiteTools(sources, tasks.parent)
    with ExitStack() as on_failure:
        on_failure.callback(suite_tools.close)
        for entry in header.files:
            suite_tools.pin(entry, hash_file(folder / entry))
            suite_tools.watch(folder / entry)
        prepare = partial(_prepare, suite_tools, grading)
        suite = Suite(
            name=name,
            description=header.description.strip(),
            instructions=header.instructions.strip(),
            examples=header.examples,
            tasks=read_tasks(tasks, prepare, grading.no_answers, split, may_be_log),
            suite_tools=suite_tools,
            credit=header.credit.strip(),
            licence=header.licence.strip(),
            tool_groups=header.tool_groups,
            needs_approval=[*header.needs_approval, *suite_tools.needs_approval],
            budget=header.budget.model_dump(exclude_defaults=True),
            num_predict=header.num_predict,
        )
        suite_tools.close_query_data()
        warn_of_unmatchable(tasks, suite.tasks)
        with at_place(place := str(folder / "suite.toml")):
            check_groups(header.tool_groups, suite_tools)
            _check_tools(header.needs_approval, suite_tools)
        for number, example in enumerate(header.examples, 1):
            with at_place(f"{place}, example {number}"):
                check_example(example, suite_tools)
        on_failure.pop_all()
    return suite


def check_unanswered(suite: Suite) -> None:
    """Refuse tasks whose answers the model would be shown."""
    answered = [
        f"{', '.join(map(repr, ids))} by example {number} ({example.question[:40]!r})"
        for number, example in enumerate(suite.examples, 1)
        if (ids := answered_by(example, suite.tasks))
    ]
    if answered:
        raise InputError(
            f"{suite.name}: the worked examples in its suite.toml already answer these tasks: "
            f"{'; '.join(answered)}. Remove the tasks, or change the examples."
        )


def _read_header(path: Path) -> Header:
    try:
        return Header.model_validate(tomllib.loads(read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}") from error
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error)}") from error


def _prepare(suite_tools: SuiteTools, grading: Grading, task: Task) -> Task:
    if not task.question.strip():
        raise InputError("question: must not be blank")
    # A file that the run gives every task is not loaded twice.
    own = [name for name in task.data if not suite_tools.has_data(name)]
    task = task.model_copy(update={"data": own}) if task.answer_sql else task
    task = with_truth(task, grading, suite_tools.answer_rows)
    _check_task(task, suite_tools)
    if not grading.own_tools:  # Which tools a user's own agent has is not known here.
        calls = [*(task.reference or []), *task.forbidden, *(task.calls or [])]
        _check_tools((call.tool for call in calls), suite_tools)
    return task


def _check_task(task: Task, suite_tools: SuiteTools) -> None:
    texts = {
        "id": [task.id],
        "also_accepted": task.also_accepted,
        "choices": task.choices,
        "follow_ups": task.follow_ups,
        "distractors": task.distractors,
    }
    for field, values in texts.items():
        if not all(value.strip() for value in values):
            raise InputError(f"{field}: must not be blank")
    if task.answer in task.distractors:
        raise InputError("distractors: includes the answer, so no reply could be right")
    for text in task.forbidden_text:
        if not says(text, text):
            raise InputError("forbidden_text: each must have a letter or a digit")
        if says(task.answer, text):
            raise InputError("forbidden_text: is in the answer, so no reply could be right")
    if parse_function(task.grader):
        _admit_function(task.grader, suite_tools)
    else:
        for expected in [task.answer, *task.also_accepted]:
            check_grader(task.grader, expected)
    suite_tools.admit(task)
    for field, calls in ("forbidden", task.forbidden), ("calls", task.calls or []):
        for call in calls:
            # A ban that names no real argument could never be broken.
            spec = suite_tools.specs.get(call.tool)
            if spec and (unknown := call.arguments.keys() - spec.arguments.keys()):
                raise InputError(f"{field}: {call.tool} has no argument {min(unknown)!r}")


def check_example(example: Example, suite_tools: SuiteTools) -> None:
    if not (example.question.strip() and example.answer.strip()):
        raise InputError("the question and the answer must not be blank")
    _check_tools((call.tool for call in example.calls), suite_tools)


@lru_cache(maxsize=32)  # once for a suite, not for each of its tasks
def _admit_function(grader: str, suite_tools: SuiteTools) -> None:
    check_grader(grader, "any answer", suite_tools.folder)
    for name, digest in grader_files(grader, suite_tools.folder).items():
        suite_tools.pin(name, digest)


def check_groups(groups: dict[str, list[str]], suite_tools: SuiteTools) -> None:
    grouped: set[str] = set()
    for name, tools in groups.items():
        # It becomes part of a tool's name.
        if not re.fullmatch(r"\w+", name):
            raise InputError(f"tool_groups: name {name!r} with letters, digits and _ only")
        _check_tools(tools, suite_tools)
        if twice := grouped.intersection(tools):
            raise InputError(f"tool_groups: {min(twice)!r} is in two groups")
        grouped.update(tools)


def _check_tools(names: Iterable[str], suite_tools: SuiteTools) -> None:
    for name in names:
        if name not in suite_tools.names:
            known = ", ".join(suite_tools.names) or "none"
            raise InputError(f"unknown tool {name!r}. The suite's tools: {known}")
