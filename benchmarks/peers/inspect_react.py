"""Inspect AI's agent, with its scorer and log. Usage: inspect_react.py URL TASKS.jsonl"""

import sys

from inspect_ai import Task, eval
from inspect_ai.agent import react
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.scorer import match
from inspect_ai.tool import ToolDef
from sums import add


async def add_async(a: int, b: int) -> int:
    return add(a, b)


url, tasks = sys.argv[1:]
tool = ToolDef(add_async, "add", "Add two numbers.", {"a": "The first.", "b": "The second."})
task = Task(
    dataset=json_dataset(tasks, FieldSpec(input="question", target="answer")),
    solver=react(tools=[tool]),
    scorer=match(),
)
[log] = eval(
    task,
    model="ollama/fake",
    model_base_url=f"{url}/v1",
    max_samples=1,
    display="none",
    ctl_server=False,
)
assert log.results.scores[0].metrics["accuracy"].value == 1
