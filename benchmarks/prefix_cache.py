"""The prompt tokens that a real Ollama 0.24 reads for each pattern, against the least possible.

Usage: prefix_cache.py [the flags of `run`], such as -s directory:dev --limit 5 --time 20m. It needs
a model of Ollama's own engine, such as the starter, and no other Ollama or run on the machine.

With OLLAMA_DEBUG=2, the private server logs each prompt's tokens, and how many were not cached.

read: those tokens. A request that belongs to no stored episode, such as a warm-up or a probe,
    is charged to the pattern whose prompt begins most like it. The check-up is left out.
least: what a cache that forgets nothing would read of the episodes' prompts, which is the size of
    their trie. Where a prompt continues an earlier one, that one's reply is free, even if the
    template rewrites it. Patterns share prefixes, so the last row is less than the sum.
"""

import ast
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from os.path import commonprefix
from pathlib import Path
from tempfile import TemporaryDirectory

from whole_process import PATTERNBENCH, table

from patternbench.records.episode import ModelStep, prompts
from patternbench.records.store import read_episodes
from patternbench.servers.cache import cache
from patternbench.servers.ollama.launch import find_server

CHECKUP = "This is a check-up."
ENCODED = re.compile(r'msg=encoded string=(".*") ids="?\[([\d ]*)\]')
LOADED = re.compile(r'msg="loading cache slot" .* prompt=(\d+) used=\d+ remaining=(\d+)')


@dataclass
class Request:
    text: str
    tokens: list[int]
    read: int
    pattern: str = ""
    # The call that it was, if it is in a stored episode.
    step: ModelStep | None = None


def logged_requests(log):
    waiting = []
    for line in log.read_text(encoding="utf-8", errors="replace").split("\n"):
        if found := ENCODED.search(line):
            waiting.append((ast.literal_eval(found[1]), list(map(int, found[2].split()))))
        elif found := LOADED.search(line):
            if not (prompt := next((p for p in waiting if len(p[1]) == int(found[1])), None)):
                sys.exit(f"{log} lacks a prompt's tokens. Is the model on Ollama's own engine?")
            waiting.remove(prompt)
            yield Request(*prompt, read=int(found[2]))


def find_patterns(requests, records):
    def is_call(request, step, messages):
        fits = not request.step and step.input_tokens in (None, len(request.tokens))
        texts = (message.content.strip() for message in messages if not message.calls)
        return fits and all(text in request.text for text in texts)

    for record in records:
        steps = [step for step in record.steps if isinstance(step, ModelStep)]
        for step, messages in zip(steps, prompts(steps), strict=True):
            if request := next((r for r in requests if is_call(r, step, messages)), None):
                request.pattern, request.step = record.pattern, step
            elif step.input_tokens:
                sys.exit(f"The log lacks a call of {record.pattern} on {record.task}.")
    for number, request in enumerate(requests):
        if not request.step:
            # Of equals, the next to run is the one that it served.
            calls = [r for r in requests[number:] + requests[:number] if r.step]
            request.pattern = max(calls, key=lambda call: shared(call, request)).pattern


def shared(one, other):
    return len(commonprefix([one.tokens, other.tokens]))  # noqa: RUF071


def least(calls):
    def known(earlier, call):
        common = shared(earlier, call)
        # A reply's last token is never put into the cache.
        reply = (earlier.step.output_tokens or 1) - 1
        return common + reply if common == len(earlier.tokens) else common

    # The server reads at least one token, to have something to continue.
    return sum(
        max(1, len(call.tokens) - max((known(e, call) for e in calls[:number]), default=0))
        for number, call in enumerate(calls)
    )


def row(name, requests):
    calls = [request for request in requests if request.step]
    read, needed = sum(request.read for request in requests), least(calls)
    outside = read - sum(call.read for call in calls)
    counts = len(calls), sum(len(call.tokens) for call in calls), read, outside, needed
    return name, *(f"{count:,}" for count in counts), f"{read / needed:.2f}"


if __name__ == "__main__":
    if find_server(None):
        sys.exit("An Ollama is running. Stop it, so that the run starts a private one.")
    with TemporaryDirectory() as folder:
        command = [*PATTERNBENCH, "run", *sys.argv[1:], "--out", folder]
        subprocess.run(
            command, env=os.environ | {"OLLAMA_DEBUG": "2"}, stdout=sys.stderr, check=True
        )
        requests = [r for r in logged_requests(cache() / "ollama.log") if CHECKUP not in r.text]
        find_patterns(requests, read_episodes(Path(folder)))
    patterns = sorted({request.pattern for request in requests})
    rows = [row(name, [r for r in requests if r.pattern == name]) for name in patterns]
    header = "pattern", "calls", "prompt tokens", "read", "of which warm-ups", "least", "ratio"
    table(header, [*rows, row("all", requests)])
