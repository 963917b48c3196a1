"""What makes a task or an example unfit to run. All is checked before any model is called."""

import re
from collections.abc import Iterable
from functools import lru_cache

from patternbench.errors import InputError
from patternbench.graders import check_grader, function
from patternbench.records.episode import Call
from patternbench.records.example import Example
from patternbench.suite.task import Task
from patternbench.suite.toolkit import Toolkit


def check_task(task: Task, toolkit: Toolkit) -> None:
    texts = {
        "id": [task.id],
        "question": [task.question],
        "answer": [task.answer],
        "follow_ups": task.follow_ups,
        "distractors": task.distractors,
    }
    for field, values in texts.items():
        if not all(value.strip() for value in values):
            raise InputError(f"{field}: must not be blank")
    if task.answer in task.distractors:
        raise InputError("distractors: includes the answer, so no reply could be right")
    if function.parse(task.grader):
        _admit_function(task.grader, toolkit)
    else:
        check_grader(task.grader, task.answer)
    toolkit.admit(task)
    _check_calls([*(task.reference or []), *task.forbidden], toolkit)
    for ban in task.forbidden:
        # A ban that names no real argument could never be broken.
        takes = next((tool.args for tool in toolkit.tools if tool.name == ban.tool), ban.arguments)
        if unknown := ban.arguments.keys() - takes.keys():
            raise InputError(f"forbidden: {ban.tool} has no argument {min(unknown)!r}")


def check_example(example: Example, toolkit: Toolkit) -> None:
    if not (example.question.strip() and example.answer.strip()):
        raise InputError("the question and the answer must not be blank")
    _check_calls(example.calls, toolkit)


@lru_cache(maxsize=32)  # once for a suite, not for each of its tasks
def _admit_function(grader: str, toolkit: Toolkit) -> None:
    check_grader(grader, "any answer", toolkit.folder)
    for name, digest in function.grader_files(grader, toolkit.folder).items():
        toolkit.pin(name, digest)


def check_groups(groups: dict[str, list[str]], toolkit: Toolkit) -> None:
    grouped: set[str] = set()
    for name, tools in groups.items():
        # It becomes part of a tool's name.
        if not re.fullmatch(r"\w+", name):
            raise InputError(f"tool_groups: name {name!r} with letters, digits and _ only")
        _check_calls((Call(tool=tool) for tool in tools), toolkit)
        if twice := grouped.intersection(tools):
            raise InputError(f"tool_groups: {min(twice)!r} is in two groups")
        grouped.update(tools)


def _check_calls(calls: Iterable[Call], toolkit: Toolkit) -> None:
    for call in calls:
        if call.tool not in toolkit.names:
            known = ", ".join(toolkit.names) or "none"
            raise InputError(f"unknown tool {call.tool!r}. The suite's tools: {known}")
