"""A fake Ollama whose model adds up three numbers with two tool calls.

Usage: fake_server.py SLOTS SECONDS_PER_CALL. It prints its address and serves until stdin closes.
Then it prints when each call began and ended.
"""

import json
import re
import sys
import threading
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from fake_ollama import FakeOllama, reply


def think(body):
    """The answer, or the next call. It builds on the tool's results, so the tool must run."""
    messages = body["messages"]
    question = next(m["content"] for m in messages if m["role"] == "user")
    first, *rest = map(int, re.findall(r"\d+", str(question)))
    results = [int(m["content"]) for m in messages if m["role"] == "tool"]
    if not body.get("tools"):
        return str(first + sum(rest)), []
    if len(results) == len(rest):
        return str(results[-1]), []
    return "", [("add", {"a": [first, *results][-1], "b": rest[len(results)]})]


def completion(content, calls):
    """A reply of the OpenAI-style endpoint, for Inspect, whose agent answers through a tool."""
    [(name, arguments)] = calls or [("submit", {"answer": content})]
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{time.monotonic_ns()}", "type": "function", "function": function}
    message = {"role": "assistant", "content": "", "tool_calls": [call]}
    return {
        **{"id": "chat", "object": "chat.completion", "created": 0, "model": "fake"},
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    }


class Server(FakeOllama):
    def __init__(self, slots, seconds):
        super().__init__(lambda body: reply(*self.serve(body)))
        self.slots, self.seconds, self.calls = threading.Semaphore(slots), seconds, []

    def serve(self, body):
        began = time.time()
        with self.slots:
            time.sleep(self.seconds)
        self.calls.append((began, time.time()))
        return think(body)

    def answer(self, path, body):
        if path == "/v1/chat/completions":
            return completion(*self.serve(body))
        return super().answer(path, body)


if __name__ == "__main__":
    with Server(int(sys.argv[1]), float(sys.argv[2])) as server:
        print(server.url, flush=True)
        sys.stdin.read()
    print(json.dumps(server.calls))
