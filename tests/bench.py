"""A small suite and a scripted model, to run the whole harness under the real ChatOllama."""

import json
import re
import sys
from textwrap import dedent

from fake_ollama import FakeOllama, reply
from rich.console import Console

from patternbench.records.settings import load_settings
from patternbench.records.store import read_episodes
from patternbench.runner.execute import execute

TOOLS = '''
import asyncio
import sys
import time


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def echo(text: str, loud: bool = False) -> str:
    """Say the text again."""
    return text.upper() if loud else text


def total(numbers: list[int]) -> int:
    """Add up a list."""
    return sum(numbers)


def misbehave(how: str) -> str:
    """Raise, exit or hang."""
    if how == "hang":
        time.sleep(3600)
    if how == "exit":
        sys.exit(1)
    raise ValueError("it broke")


async def wait(how: str) -> str:
    """Return, or hang with or without blocking the loop."""
    if how == "block":
        time.sleep(3600)
    await asyncio.sleep(3600 if how == "hang" else 0)
    return "done"
'''


def script(*replies):
    """A model that gives these replies in turn, and then the last for ever."""
    queue = [
        reply(item) if isinstance(item, str) else item if _is_raw(item) else reply(json.dumps(item))
        for item in replies
    ]
    return lambda body: queue.pop(0) if len(queue) > 1 else queue[0]


def _is_raw(item):
    return isinstance(item, tuple) or "message" in item or "choices" in item


def call(tool, **arguments):
    return reply(calls=[(tool, arguments)])


def step(label, tool, **arguments):
    return {"plan": f"use {tool}", "label": label, "tool": tool, "arguments": arguments}


def competent(body):
    """Answers "What is 40 plus 2?" in any role and protocol, with one call to `add`."""
    system, last = body["messages"][0]["content"], body["messages"][-1]
    observed = last["role"] == "tool" or last["content"].startswith("Observation")
    numbers = {"a": 40, "b": 2}
    if system.startswith("Plan every"):
        return reply(json.dumps({"steps": [step("#E1", "add", **numbers)]}))
    if system.startswith("Plan how"):
        return reply('{"steps": ["Add them."]}')
    if system.startswith(("Check", "You grade")):
        return reply('{"reason": "It adds up.", "correct": true}')
    if body.get("tools"):
        return reply("42") if observed else call("add", **numbers)
    if "Action Input" in system:
        action = f"Thought: Add.\nAction: add\nAction Input: {json.dumps(numbers)}"
        return reply("Final Answer: 42" if observed else action)
    if '"tool"' in system and not observed:
        return reply(json.dumps({"thought": "Add.", "tool": "add", "arguments": numbers}))
    return reply('{"answer": "42"}' if body.get("format") else "42")


def served_url(process):
    """Wait for a `patternbench serve` process to say where it listens."""
    ready = next(line for line in process.stderr if line.startswith("Serving"))
    return re.search(r"http://[\d.]+:\d+", ready)[0]


class Bench:
    def __init__(self, folder, server: FakeOllama):
        self.folder, self.server = folder, server
        self.suite, self.out = folder / "sums", folder / "run"
        self.suite.mkdir()
        (self.suite / "suite.toml").write_text('instructions = "Do sums."\n')
        (self.suite / "tools.py").write_text(TOOLS)
        self.tasks(1)

    def tasks(self, count, **fields):
        task = {"question": "What is 40 plus 2?", "answer": "42"} | fields
        lines = [json.dumps({"id": f"t{number}"} | task) + "\n" for number in range(count)]
        (self.suite / "tasks.jsonl").write_text("".join(lines))

    def pattern(self, code, name="mine"):
        path = self.folder / f"{name}.py"
        path.write_text(dedent(code))
        return str(path)

    def run(self, chat=None, **settings):
        """Run in this process. Returns the latest record of each episode."""
        self.server.chat = chat or self.server.chat
        defaults = {"suites": self.suite, "patterns": "react", "models": "fake", "out": self.out}
        defaults["checkup"] = False
        self.console = Console(record=True, quiet=False, stderr=True, soft_wrap=True)
        settings = load_settings(**defaults | {"hosts": self.server.url} | settings)
        self.result = execute(settings, self.console)
        return self.records()

    def one(self, *replies, **settings):
        [record] = self.run(script(*replies) if replies else None, **settings)
        return record

    def records(self):
        return list({r.key: r for r in read_episodes(self.result.folder)}.values())

    def command(self, *arguments):
        where = ["-s", str(self.suite), "-m", "fake", "--host", self.server.url]
        return [sys.executable, "-m", "patternbench", "run", *where, *arguments]

    def prompt(self, number=-1):
        return "\n".join(m.get("content", "") for m in self.server.requests[number]["messages"])
