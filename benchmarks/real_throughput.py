"""Episodes an hour on a real model and the same `directory:dev` tasks, by the wall clock.

Run it on an idle machine with no Ollama running, once the model has been imported. The sides are:

this, other: the five default patterns, under this checkout's `run --time` and under another's
    `run`. Each starts its own private server, on the clock. If one gives the model its check-up,
    which is then cached, measure it again.
react, inspect: ReAct alone, under this checkout's `run --time` and under Inspect AI. They share a
    server, which loads the model afresh for each, off the clock. They have the same tools, system
    message, sampling, reply limit and cap on calls, and the same grader. Only ours shows worked
    examples. Inspect cannot send a repeat penalty, and Ollama 0.24's own engine ignores it.
inspect-1: Inspect with one request at a time in place of its default, which may suit a CPU better.
"""

import argparse
import asyncio
import json
import os
import random
import shutil
import subprocess
import sys
import time
import tomllib
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from whole_process import HERE, PATTERNBENCH, PEERS, table

from patternbench import grade, load_pattern
from patternbench.episode.protocols import NativeProtocol
from patternbench.records.answers import DEFAULT_FORMAT, final_answer, format_for
from patternbench.records.manifest import Options
from patternbench.records.store import latest_episodes
from patternbench.servers.ollama import OllamaServer
from patternbench.servers.ollama.launch import PrivateOllama, ensure_program
from patternbench.servers.ollama.models import STARTER, wire_name

SUITE = HERE.parent / "tasks/directory"
# It is long enough for every task.
BOX = "--time", "12h"
SHARING = "react", "inspect", "inspect-1"
OPTIONS, REPLY_TOKENS, REACT_CALLS = Options(), 768, 8


def timed(command, folder):
    began = time.perf_counter()
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True)
    return time.perf_counter() - began, done.stdout


def run_patternbench(program, flags, model, tasks, folder):
    """Return the wall time, and each episode's number of model calls and its verdict."""
    # A suite of just these tasks, since checkouts may draw different samples.
    suite = folder / "staff"
    suite.mkdir()
    for name in "suite.toml", "tools.py":
        shutil.copy(SUITE / name, suite)
    (suite / "tasks.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks))
    command = [*program, "run", "-s", suite, "-m", model, "--out=run", *flags]
    wall_s, _ = timed(command, folder)
    return wall_s, [(r.model_calls, r.correct) for r in latest_episodes(folder / "run")]


def run_react(url, model, tasks, folder):
    settings = f"options.num_predict = {REPLY_TOKENS}\nbudget.model_calls = {REACT_CALLS}\n"
    (folder / "bench.toml").write_text(settings)
    return run_patternbench(
        PATTERNBENCH, [*BOX, "-p", "react", "--host", url], model, tasks, folder
    )


def run_inspect(python, url, model, tasks, folder, **limits):
    options = {
        "temperature": OPTIONS.temperature,
        "top_p": OPTIONS.top_p,
        "max_tokens": REPLY_TOKENS,
    }
    job = {
        "url": url,
        "model": wire_name(model),
        "options": options | limits,
        "model_calls": REACT_CALLS,
        "tools": str(SUITE / "tools.py"),
        "tasks": [task | {"system": system_message(task["question"])} for task in tasks],
    }
    (folder / "job.json").write_text(json.dumps(job))
    wall_s, output = timed([python, PEERS / "inspect_directory.py", "job.json"], folder)
    replies, results = json.loads(output), []
    for task in tasks:
        reply, calls = replies[task["id"]]
        known = {"distractors": task.get("distractors", []), "question": task["question"]}
        correct = grade(final_answer(reply), task["answer"], task.get("grader", "auto"), **known)
        results.append((calls, correct))
    return wall_s, results


def system_message(question):
    suite = tomllib.loads((SUITE / "suite.toml").read_text(encoding="utf-8"))
    instructions = f"{suite['instructions']}\n{format_for(DEFAULT_FORMAT, question)}"
    prompt = load_pattern("react").PROMPT.format(instructions=instructions)
    return f"{prompt}\n\n{NativeProtocol.thought_rule}"


def start_server(stack, model):
    """Start a private server with the tuning that a run would give it."""
    # Inspect cannot send a context size, and another size would load the model again.
    os.environ["OLLAMA_CONTEXT_LENGTH"] = str(OPTIONS.num_ctx)
    console = Console(stderr=True)
    api = stack.enter_context(closing(PrivateOllama(ensure_program(console))))
    api.restart({})
    server = OllamaServer(api, console)
    server.fetch(model)
    server.tune([[model]], OPTIONS, 1)
    return api, server


async def empty_cache(server, model):
    await server.unload(model)
    await server.load([model], OPTIONS)
    await server.aclose()


def measure(arguments):
    model, lines = arguments.model, (SUITE / "dev.jsonl").read_bytes().splitlines()
    single_turn = [task for task in map(json.loads, lines) if not task.get("follow_ups")]
    tasks = random.Random(0).sample(single_turn, arguments.tasks)
    inspect = arguments.inspect.absolute()
    sides = {
        "this": lambda *job: run_patternbench(PATTERNBENCH, BOX, *job),
        "other": lambda *job: run_patternbench([arguments.other.absolute()], [], *job),
        "react": lambda *job: run_react(api.url, *job),
        "inspect": lambda *job: run_inspect(inspect, api.url, *job),
        "inspect-1": lambda *job: run_inspect(inspect, api.url, *job, max_connections=1),
    }
    with ExitStack() as stack:
        api = server = None
        for side in sorted(arguments.sides, key=lambda side: side in SHARING):
            if side in SHARING:
                if not server:
                    api, server = start_server(stack, model)
                if side == "react":  # This caches the check-up.
                    doctor = [*PATTERNBENCH, "doctor", "--host", api.url, "-m", model]
                    subprocess.run(doctor, stdout=sys.stderr, check=False)
                asyncio.run(empty_cache(server, model))
            with TemporaryDirectory() as folder:
                wall_s, results = sides[side](model, tasks, Path(folder))
            calls, verdicts = zip(*results, strict=True)
            counts = len(results), wall_s, 3600 * len(results) / wall_s, sum(calls)
            row = side, *(f"{count:.0f}" for count in (*counts, verdicts.count(True)))
            print(*row, file=sys.stderr)  # A later side may fail.
            yield row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tasks", type=int, help="how many tasks")
    parser.add_argument("sides", nargs="+", choices=["this", "other", *SHARING])
    parser.add_argument("--other", type=Path, help="the other checkout's patternbench command")
    parser.add_argument("--inspect", type=Path, default=HERE.parent / ".peers/bin/python")
    parser.add_argument("--model", default=STARTER, help="an hf: model")
    arguments = parser.parse_args()
    if "other" in arguments.sides and not arguments.other:
        parser.error("the side `other` needs --other")
    table(("side", "episodes", "seconds", "an hour", "model calls", "right"), [*measure(arguments)])
