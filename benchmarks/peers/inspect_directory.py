"""Inspect AI's agent on a real model, for real_throughput.py. Usage: inspect_directory.py JOB.json

It has no `submit` tool, since a small model that never calls it would be asked again until the cap.
It prints each task's answer and number of model calls.
"""

import json
import runpy
import sys
from functools import wraps
from inspect import signature
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.agent import react
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageSystem, ChatMessageUser
from inspect_ai.scorer import includes
from inspect_ai.tool import ToolDef, ToolError


def as_tool(function):
    @wraps(function)
    async def call(**arguments):
        try:
            return function(**arguments)
        except LookupError as error:
            raise ToolError(str(error)) from error

    # Inspect requires a description of each parameter.
    parameters = {name: name.replace("_", " ") for name in signature(function).parameters}
    return ToolDef(call, function.__name__, function.__doc__, parameters)


def as_sample(task):
    messages = [
        ChatMessageSystem(content=task["system"]),
        ChatMessageUser(content=task["question"]),
    ]
    return Sample(messages, id=task["id"], target=task["answer"])


job = json.loads(Path(sys.argv[1]).read_bytes())
tools = [as_tool(f) for name, f in runpy.run_path(job["tools"]).items() if name.startswith("get_")]
[log] = eval(
    Task(
        dataset=list(map(as_sample, job["tasks"])),
        solver=react(prompt=None, tools=tools, submit=False),
        scorer=includes(),
        # Inspect stops after the call that exceeds this.
        turn_limit=job["model_calls"] - 1,
    ),
    model=f"ollama/{job['model']}",
    model_base_url=f"{job['url']}/v1",
    display="none",
    ctl_server=False,
    **job["options"],
)
assert log.status == "success", log.error
calls = {s.id: [event for event in s.events if event.event == "model"] for s in log.samples}
print(json.dumps({task: [made[-1].output.completion, len(made)] for task, made in calls.items()}))
