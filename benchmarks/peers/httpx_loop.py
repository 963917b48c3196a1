"""The least that an agent can do. Usage: httpx_loop.py URL TASKS.jsonl"""

import json
import sys
from pathlib import Path

import httpx
from sums import add

NUMBERS = {"type": "object", "properties": {name: {"type": "integer"} for name in "ab"}}
TOOL = {"name": "add", "description": "Add two numbers.", "parameters": NUMBERS}


def solve(client, question):
    messages = [{"role": "user", "content": question}]
    body = {"model": "fake", "stream": False, "tools": [{"type": "function", "function": TOOL}]}
    while True:
        message = client.post("/api/chat", json=body | {"messages": messages}).json()["message"]
        if "tool_calls" not in message:
            return message["content"]
        messages.append(message)
        for call in message["tool_calls"]:
            messages.append({"role": "tool", "content": str(add(**call["function"]["arguments"]))})


url, tasks = sys.argv[1:]
with httpx.Client(base_url=url) as client:
    for task in map(json.loads, Path(tasks).read_text().splitlines()):
        assert solve(client, task["question"]) == task["answer"]
