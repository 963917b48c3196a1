"""What a time box gains on the simulated server, and whether its latency is still honest.

Usage: throughput.py [TIME], by default 10m. Its three runs overlap, each on its own server.
These are not a GPU's figures: simulated_server.py lists its assumptions. Episodes an hour are those
that the report counts, over the whole command's wall time. Run it on an idle machine.
"""

import json
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from simulated_server import SimulatedOllama, write_suites
from whole_process import PATTERNBENCH, table

from patternbench.records.store import latest_episodes

# For each suite. It is more than eight slots get through in ten minutes.
TASKS = 400


class Run(NamedTuple):
    name: str
    wall_s: float
    # The report's summary of each pattern.
    arms: dict
    records: list

    @property
    def episodes(self):
        return sum(arm["episodes"] for arm in self.arms.values())

    @property
    def per_hour(self):
        return 3600 * self.episodes / self.wall_s

    def latencies(self, pattern):
        timed = (r for r in self.records if r.pattern == pattern and r.alone_and_warm)
        return {(r.suite, r.task): r.latency_s for r in timed}


def measure(name, slots, *flags):
    with TemporaryDirectory() as folder, SimulatedOllama(slots) as server:
        suites = [f"--suite={suite}" for suite in write_suites(Path(folder), TASKS)]
        command = [*PATTERNBENCH, "run", "-m", "fake", "--host", server.url, *suites, *flags]
        began = time.perf_counter()
        subprocess.run(
            [*command, "--out=run", "--report"], cwd=folder, stdout=sys.stderr, check=True
        )
        wall_s = time.perf_counter() - began
        summary = json.loads(Path(folder, "reports/run/summary.json").read_bytes())
        arms = {arm["pattern"]: arm for arm in summary["arms"]}
        return Run(name, wall_s, arms, list(latest_episodes(Path(folder, "run"))))


def throughput(run, alone):
    used = Counter(record.concurrency for record in run.records).most_common()
    return (
        run.name,
        f"{run.episodes} in {run.wall_s:.0f} s",
        f"{run.per_hour:,.0f}",
        f"{run.per_hour / alone.per_hour:.2f}",
        ", ".join(f"{episodes} at {concurrency}" for concurrency, episodes in used),
    )


def latency(pattern, run, alone):
    own, other = run.latencies(pattern), alone.latencies(pattern)
    shared = own.keys() & other.keys()
    reported = (side.arms[pattern]["latency_p50_s"] for side in (run, alone))
    same = (median(side[task] for task in shared) if shared else None for side in (own, other))
    counts = f"{len(own)}, {len(other)}, {len(shared)}"
    return pattern, difference(*reported), difference(*same), counts


def difference(own, other):
    return f"{own:.3f} s / {other:.3f} s: {own / other - 1:+.0%}" if own and other else "unknown"


def compare(alone, *others):
    header = "simulated server", "episodes", "an hour", "ratio", "episodes by concurrency"
    table(header, [throughput(run, alone) for run in (alone, *others)])
    for run in others:
        title = f"p50 latency: {run.name} / {alone.name}"
        header = title, "as reported", "on the same tasks", "tasks timed in each, and in both"
        table(header, [latency(pattern, run, alone) for pattern in run.arms])


if __name__ == "__main__":
    box = "--time", *(sys.argv[1:] or ["10m"])
    sides = [("8 slots, one at a time", 8, "--concurrency=1"), ("8 slots", 8), ("1 slot", 1)]
    with ThreadPoolExecutor() as pool:
        compare(*pool.map(lambda side: measure(*side, *box), sides))
