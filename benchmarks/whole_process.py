"""Whole-process figures beside the peers, as Markdown.

Usage: whole_process.py [peers] [help] [memory] [scaling]. `make perf` installs what it needs, with
Inspect AI apart, in .peers/.

Each contender is a process of its own, and talks over loopback to a fake server in another. A wrong
answer, or a wrong number of model calls, stops the script. patternbench runs with --no-checkup. It
and Inspect grade and log each episode; the other two do neither. Inspect uses its `ollama` provider
and its `submit` tool.

peers: CPU per episode is the user and system time of 601 episodes, less that of one, over 600,
    child processes included. Start-up is the wall time of one episode from launch to exit, closing
    table included. Peak memory is the largest process's, at 601 episodes. Medians of three rounds,
    in which contenders take turns.
help: wall time against `python -c "import langgraph.graph"`. Medians of three.
memory: `direct` on 4,000 and on 400 tasks, with 5 repeats and one worker, closing table included.
scaling: 40 episodes on servers with 4 slots whose calls take 0.1 s, from the first call to the
    last reply.
"""

import json
import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from subprocess import PIPE, STDOUT, Popen
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
PEERS = HERE / "peers"
PATTERNBENCH = [sys.executable, "-m", "patternbench"]
ROUNDS = 3
# Enough that the start-up, which varies by a second, does not sway the cost of one.
EPISODES = 600
CALL_S = 0.1


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mib: float
    # From the start of the first model call to the end of the last, as the servers saw it.
    span_s: float = 0


def measure(command, folder):
    """A child starts from its parent's peak memory, so this script imports nothing heavy."""
    # No proxy, tracing key or setting of the user's reaches a contender.
    env = {"PATH": os.environ["PATH"], "HOME": folder, "LANG": "C.UTF-8"}
    with TemporaryFile("w+") as output:
        began = time.perf_counter()
        child = Popen(command, cwd=folder, env=env, stdout=output, stderr=STDOUT)
        _, status, usage = os.wait4(child.pid, 0)
        wall_s = time.perf_counter() - began
        if status:
            output.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{output.read()}")
    peak_mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(wall_s, usage.ru_utime + usage.ru_stime, peak_mib)


def run_contender(contender, tasks, *, calls_per_task=3, hosts=1, call_s=0):
    """Time `contender(urls)` on new servers, and check that it did all the work."""
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory())
        with Path(folder, "tasks.jsonl").open("w") as file:
            for n in range(tasks):
                task = {"question": f"What is {n} plus 20 plus 2?", "answer": str(n + 22)}
                print(json.dumps(task), file=file)
        serve = [sys.executable, HERE / "fake_server.py", "4", str(call_s)]
        servers = [
            stack.enter_context(Popen(serve, stdin=PIPE, stdout=PIPE, text=True))
            for _ in range(hosts)
        ]
        cost = measure(contender([server.stdout.readline().strip() for server in servers]), folder)
        calls = [call for server in servers for call in json.loads(server.communicate()[0])]
        # The peers check their own answers.
        for log in Path(folder).glob("runs/*/episodes.jsonl"):
            with log.open() as file:
                assert all(json.loads(line)["correct"] for line in file)
    assert len(calls) == tasks * calls_per_task
    return cost._replace(span_s=max(end for _, end in calls) - min(start for start, _ in calls))


def peer(script, python=sys.executable):
    return lambda urls: [python, PEERS / script, *urls, "tasks.jsonl"]


def ours(*flags):
    run = [*PATTERNBENCH, "run", "-m", "fake", "-s", "tasks.jsonl", "--tools", PEERS / "sums.py"]
    return lambda urls: [*run, "--no-checkup", *flags, *(f"--host={url}" for url in urls)]


def peers():
    inspect = HERE.parent / ".peers/bin/python"
    if not inspect.exists():
        sys.exit("Inspect AI is not installed. Run: make perf-whole")
    contenders = {
        "a plain httpx loop": peer("httpx_loop.py"),
        "LangChain's `create_agent`": peer("create_agent.py"),
        "Inspect AI's `react`": peer("inspect_react.py", inspect),
        "`patternbench run -p react`": ours("-p", "react"),
        "the same, with `--reuse-worker`": ours("-p", "react", "--reuse-worker"),
    }
    # They take turns, so that a slow spell of the machine falls on all of them.
    rounds = [
        [
            (run_contender(contender, 1), run_contender(contender, 1 + EPISODES))
            for contender in contenders.values()
        ]
        for _ in range(ROUNDS)
    ]
    rows, cpu_ms = [], []
    for name, pairs in zip(contenders, zip(*rounds, strict=True), strict=True):
        one, many = (Cost(*map(median, zip(*c, strict=True))) for c in zip(*pairs, strict=True))
        cpu_ms.append((many.cpu_s - one.cpu_s) / EPISODES * 1000)
        rows.append(
            (name, f"{cpu_ms[-1]:.1f} ms", f"{one.wall_s:.1f} s", f"{many.peak_mib:.0f} MiB")
        )
    table(("", "CPU per episode", "start-up", "peak memory"), rows)
    *_, inspect, own, reused = cpu_ms
    yield at_most("CPU per episode, against Inspect AI", own, inspect, "ms", 1)
    yield at_most("the same, with `--reuse-worker`", reused, inspect, "ms", 0.54)


def help_():
    commands = [*PATTERNBENCH, "--help"], [sys.executable, "-c", "import langgraph.graph"]
    with TemporaryDirectory() as folder:
        rounds = [[measure(command, folder).wall_s for command in commands] for _ in range(ROUNDS)]
    own, langgraph = map(median, zip(*rounds, strict=True))
    yield at_most("`--help`, against importing LangGraph", own, langgraph, "s", 0.2)


def memory():
    direct = ours("-p", "direct", "--repeats", "5", "--reuse-worker")
    large, small = (
        run_contender(direct, tasks, calls_per_task=5).peak_mib for tasks in (4000, 400)
    )
    yield at_most("peak memory at 20,000 episodes, against 2,000", large, small, "MiB", 1.2)


def scaling():
    def seconds(hosts, concurrency):
        react = ours("-p", "react", "--concurrency", str(concurrency))
        return run_contender(react, 40, hosts=hosts, call_s=CALL_S).span_s

    alone = seconds(1, 1)
    yield at_least("speed-up from `--concurrency 4`", alone, seconds(1, 4), "s", 3.5)
    yield at_least("speed-up from a second host", alone, seconds(2, 1), "s", 1.9)


def at_most(figure, a, b, unit, target):
    return figure, ratio(a, b, unit), f"at most {target:.2g}", "yes" if a / b <= target else "no"


def at_least(figure, a, b, unit, target):
    return figure, ratio(a, b, unit), f"at least {target:.2g}", "yes" if a / b >= target else "no"


def ratio(a, b, unit):
    return f"{a:.3g} {unit} / {b:.3g} {unit} = {a / b:.2f}"


def table(header, rows):
    for cells in header, ["---"] * len(header), *rows:
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


PARTS = {"peers": peers, "help": help_, "memory": memory, "scaling": scaling}

if __name__ == "__main__":
    names = sys.argv[1:] or PARTS
    if set(names) - set(PARTS):
        sys.exit(__doc__)
    table(("figure", "measured", "target", "met"), [row for n in names for row in PARTS[n]()])
