"""A simulated Ollama that serves several requests at once. Its figures are not a GPU's.

Usage: simulated_server.py SLOTS. It prints its address and serves until stdin closes. Its model,
`fake`, plays the five default patterns on the suites that `write_suites` makes.

It assumes that:
- A request holds a slot until its last token. Those beyond the slots wait, first in, first out.
- The server works in steps, and requests join and leave between them. A step writes one token for
  each request whose prompt has been read. It takes 10 ms, and 3% more for each further request.
- Prompts are read at 3,000 tokens a second in all, so batching gains nothing there. A step reads up
  to 512 tokens, and the requests that are writing wait for it.
- Each slot keeps its last prompt and reply. As with OLLAMA_MULTIUSER_CACHE, a request continues a
  free slot that it extends, or else copies the longest prefix in any slot to the stalest free one.
- A token is four characters. As in Ollama, `prompt_eval_count` includes the cached prefix, and only
  `total_duration` includes the queue.
- Every chat request is simulated, warm-ups and check-ups too. Loading takes no time, a streamed
  reply is sent when it is whole, and a request whose client has left is still finished.
"""

import json
import random
import re
import sys
import threading
import time
from dataclasses import dataclass, field
from itertools import accumulate
from math import ceil
from os.path import commonprefix
from pathlib import Path
from queue import SimpleQueue

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from fake_ollama import FakeOllama, reply

STEP_S, FURTHER_REQUEST = 0.01, 0.03
PROMPT_TOKENS_PER_S, BATCH = 3000, 512
TOKEN_CHARS = 4

QUESTION = re.compile(r"What is (\d+(?: plus \d+)+)\?")
SUITE = """\
instructions = "You add up {name} for a small firm. Add two numbers at a time, from left to right."

[[examples]]
question = "What is 1 plus 2?"
answer = "3"

[[examples.calls]]
thought = "Add the two {name}."
tool = "add"
arguments = {{ a = 1, b = 2 }}
result = "3"
"""


def write_suites(folder, tasks):
    """Make three suites of sums that take one to four tool calls, and return their folders."""
    rng, suites = random.Random(0), [folder / name for name in ("prices", "weights", "hours")]
    for suite in suites:
        suite.mkdir()
        (suite / "suite.toml").write_text(SUITE.format(name=suite.name))
        (suite / "tools.py").write_text((Path(__file__).parent / "peers/sums.py").read_text())
        with (suite / "tasks.jsonl").open("w") as file:
            for _ in range(tasks):
                numbers = rng.sample(range(100, 1000), rng.randint(2, 5))
                question = f"What is {' plus '.join(map(str, numbers))}?"
                print(json.dumps({"question": question, "answer": str(sum(numbers))}), file=file)
    return suites


def play(body):
    """The model. With no tools, it gets the longer sums wrong."""
    messages = body["messages"]
    system = messages[0]["content"]
    asked = max((n for n, m in enumerate(messages) if m["role"] == "user"), default=0)
    task, results = messages[asked]["content"], len(messages[asked:]) // 2
    if not (question := QUESTION.search(task)):
        return reply(", ".join(map(str, range(1, 201))))
    first, *rest = numbers = [int(number) for number in question[1].split(" plus ")]
    totals, done = list(accumulate(numbers)), task.count("\nDone: ")
    steps = [f"Use the tool to add {number} to the total that we have so far." for number in rest]

    def answer(total):
        return (
            f"I added the numbers one at a time, and together they make {total}.\nAnswer: {total}"
        )

    if system.startswith("Plan every"):
        inputs = [first, *(f"#E{n}" for n in range(1, len(rest)))]
        plan = [
            {"plan": f"Add {b}.", "label": f"#E{n}", "tool": "add", "arguments": {"a": a, "b": b}}
            for n, (a, b) in enumerate(zip(inputs, rest, strict=True), 1)
        ]
        return reply(json.dumps({"steps": plan}))
    if system.startswith(("Plan how", "An assistant")):
        left = steps[done:]
        return reply(json.dumps({"steps": left} if left else {"answer": answer(totals[-1])}))
    if system.startswith("Check"):
        reason = "Each number was added once, and the last tool result is the answer given."
        return reply(json.dumps({"reason": reason, "correct": True}))
    if not body.get("tools"):
        return reply(answer(totals[-1] + 10 * (len(rest) > 2 and "Evidence" not in task)))
    added = done + results
    if added == len(rest) or (results and "Do only this step" in task):
        return reply(answer(totals[added]))
    return reply(steps[added], [("add", {"a": totals[added], "b": rest[added]})])


def written(message):
    calls = (call["function"] for call in message.get("tool_calls") or [])
    texts = (f"<tool_call>{call['name']}{json.dumps(call['arguments'])}" for call in calls)
    return message.get("thinking", "") + message.get("content", "") + "".join(texts)


def rendered(body):
    turns = [f"<{message['role']}>{written(message)}" for message in body["messages"]]
    turns.insert(1, json.dumps(body["tools"]) if body.get("tools") else "")
    return "".join(turns) + "<assistant>"


def tokens(text):
    return ceil(len(text) / TOKEN_CHARS)


@dataclass
class Request:
    prompt: str
    output: str
    unwritten: int
    unread: int = 0
    arrived: float = field(default_factory=time.monotonic)
    began: float = 0
    read: float = 0
    ended: float = 0
    done: threading.Event = field(default_factory=threading.Event)


@dataclass
class Slot:
    cached: str = ""
    last_used: float = 0
    request: Request | None = None


class SimulatedOllama(FakeOllama):
    def __init__(self, slots):
        super().__init__(play)
        self.ps, self.count = {"size_vram": 1000}, play
        self._slots, self._queue = [Slot() for _ in range(slots)], SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    def _generate(self, name, body):
        given = super()._generate(name, body)
        if not isinstance(given, dict) or "message" not in given:
            return given
        output, limit = written(given["message"]), body.get("options", {}).get("num_predict", -1)
        if 0 < limit < tokens(output):
            output = output[: limit * TOKEN_CHARS]
            given = reply(output, done_reason="length")
        self._queue.put(request := Request(rendered(body), output, tokens(output)))
        request.done.wait()
        return given | {
            "prompt_eval_count": tokens(request.prompt),
            "eval_count": tokens(output),
            "load_duration": 0,
            "prompt_eval_duration": round(1e9 * (request.read - request.began)),
            "eval_duration": round(1e9 * (request.ended - request.read)),
            "total_duration": round(1e9 * (request.ended - request.arrived)),
        }

    def _work(self):
        # The simulation keeps its own clock, so that sleeps which overrun do not add up.
        now = 0
        while True:
            while len(self._busy()) < len(self._slots) and not (
                self._busy() and self._queue.empty()
            ):
                request = self._queue.get()
                request.began = now = max(now, request.arrived)
                self._admit(request)
            now = self._step(now)
            time.sleep(max(0, now - time.monotonic()))
            for slot in self._busy():
                if not (request := slot.request).unread and not request.unwritten:
                    slot.cached, slot.request = request.prompt + request.output, None
                    request.ended = now
                    request.done.set()

    def _busy(self):
        return [slot for slot in self._slots if slot.request]

    def _admit(self, request):
        def shared(slot):
            return commonprefix([slot.cached, request.prompt])  # noqa: RUF071

        slot = max(self._slots, key=lambda slot: len(shared(slot)))
        prefix = shared(slot)
        if slot.request or prefix != slot.cached:
            slot = min((s for s in self._slots if not s.request), key=lambda s: s.last_used)
        slot.cached, slot.last_used, slot.request = prefix, request.began, request
        request.unread = max(1, tokens(request.prompt) - len(prefix) // TOKEN_CHARS)

    def _step(self, now):
        """Do one step's work, and return when it ends."""
        room, writing = BATCH, 0
        for slot in sorted(self._busy(), key=lambda slot: slot.last_used):
            request = slot.request
            if request.unread:
                read = min(room, request.unread)
                room, request.unread = room - read, request.unread - read
                request.read = now = now + read / PROMPT_TOKENS_PER_S
                slot.cached = request.prompt[: len(request.prompt) - request.unread * TOKEN_CHARS]
            if request.unwritten and not request.unread:
                writing, request.unwritten = writing + 1, request.unwritten - 1
        return now + (STEP_S * (1 + FURTHER_REQUEST * (writing - 1)) if writing else 0)


if __name__ == "__main__":
    with SimulatedOllama(int(sys.argv[1])) as server:
        print(server.url, flush=True)
        sys.stdin.read()
