"""Questions that each ask for the colour of one item, which the tool `look` gives."""

import json
import re
from textwrap import dedent

from bench import call
from fake_ollama import reply

TOOL = 'def look(item: int) -> str:\n    "The colour."\n    return "blue"\n'


def colours(bench, count, tools=TOOL, **fields):
    (bench.suite / "tools.py").write_text(dedent(tools))
    tasks = (
        {"id": f"t{n:02}", "question": f"What colour is item {n}?", "answer": "blue"} | fields
        for n in range(count)
    )
    (bench.suite / "tasks.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks))


def item_of(body):
    return int(re.findall(r"item (\d+)\?", json.dumps(body["messages"]))[-1])


def looker(body):
    """Call `look` once, and answer with its result. With no tools, answer blue."""
    last = body["messages"][-1]
    if not body.get("tools") or last["role"] == "tool":
        return reply(last["content"][:40] if body.get("tools") else "blue")
    return call("look", item=item_of(body))


def verdicts(records):
    return [record.correct for record in sorted(records, key=lambda record: record.key)]
