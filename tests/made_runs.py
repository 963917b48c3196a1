"""Synthetic runs for tests, seeded and written through the real store."""

import random

from patternbench.analysis.breakdown import SHAPES
from patternbench.records.episode import Arm, EpisodeRecord, ModelStep, ToolStep
from patternbench.records.manifest import (
    Budget,
    Hardware,
    Manifest,
    ModelInfo,
    Options,
    Plan,
    ServerInfo,
    SuiteInfo,
)
from patternbench.records.store import open_run

PATTERNS = ("direct", "react", "plan-execute", "rewoo", "reflexion")


def episode(task="t0", **fields):
    """A right answer by react, but for `fields`."""
    usual = {
        **{"suite": "s", "task": task, "pattern": "react", "model": "m", "protocol": "native"},
        **{"outcome": "answered", "correct": True, "latency_s": 2.0},
        **{"model_calls": 2, "tool_calls": 1, "input_tokens": 100, "output_tokens": 10},
    }
    return EpisodeRecord(**usual | fields)


def lost(task="t0", **fields):
    """An episode that a server error ended at once."""
    nothing = {"latency_s": 0.01, "tool_calls": 0, "input_tokens": None, "output_tokens": None}
    return episode(task, outcome="server_error", correct=None, **nothing | fields)


def manifest_for(episodes, **fields):
    """A manifest that plans every arm of `episodes` on all their tasks, but for `fields`."""
    arms = list(dict.fromkeys(Arm(e.pattern, e.model, e.protocol) for e in episodes))
    tasks = {}
    for e in episodes:
        tasks.setdefault(e.suite, {})[e.task] = f"hash of {e.task}"
    repeats = 1 + max((e.repeat for e in episodes), default=0)
    usual = {
        "created": "2026-01-01T00:00:00Z",
        "seed": 0,
        "options": Options(),
        "budget": Budget(),
        "server": ServerInfo(version="0.0.0"),
        "hardware": Hardware(system="Linux", cpu="test", cores=2, memory_gib=8),
        "libraries": {},
        "models": {arm.model: ModelInfo(digest="d1") for arm in arms},
        "patterns": {arm.pattern: {f"{arm.pattern}.py": "p1"} for arm in arms},
        "suites": {suite: SuiteInfo(parts={}, tasks=ids) for suite, ids in tasks.items()},
        "plans": [Plan(arms=arms, tasks={s: list(t) for s, t in tasks.items()}, repeats=repeats)],
    }
    return Manifest(**usual | fields)


def time_boxed(episodes, tasks, **plan):
    """A manifest with a time box of every arm of `episodes` on `tasks`, which are by suite."""
    manifest = manifest_for(episodes)
    manifest.suites = {
        suite: SuiteInfo(parts={}, tasks={task: f"hash of {task}" for task in ids})
        for suite, ids in tasks.items()
    }
    fields = {"tasks": tasks, "time_boxed": True} | plan
    manifest.plans = [manifest.plans[0].model_copy(update=fields)]
    return manifest


def write_run(path, episodes, manifest=None, **fields):
    with open_run(path) as writer:
        writer.write_manifest(manifest or manifest_for(episodes, **fields))
        for record in episodes:
            writer.append(record)
    return path


def made_episodes(patterns=PATTERNS, models=("m",), tasks=20, repeats=1, groups=None, seed=0):
    """Episodes with steps. Each arm has its own skill, pace and number of tool calls."""
    rng = random.Random(seed)
    for model in models:
        for pattern in patterns:
            skill, pace = rng.uniform(0.3, 0.9), rng.uniform(0.3, 4)
            most = 0 if pattern == "direct" else rng.randint(2, 7)
            for task in range(tasks):
                for repeat in range(repeats):
                    steps = _steps(rng, rng.randint(min(1, most), most), pace)
                    calls = [step for step in steps if step.kind == "model"]
                    failed = most and rng.random() < 0.05
                    yield episode(
                        f"t{task}",
                        pattern=pattern,
                        model=model,
                        repeat=repeat,
                        group=f"g{task % groups}" if groups else None,
                        question=f"What is the mark of student {task}?",
                        tags=[SHAPES[task % len(SHAPES)]],
                        reference_calls=2,
                        outcome="budget_exceeded" if failed else "answered",
                        correct=not failed and rng.random() < (skill if most else 0.1),
                        latency_s=sum(step.duration_s for step in steps),
                        model_calls=len(calls),
                        tool_calls=len(steps) - len(calls),
                        input_tokens=sum(call.input_tokens for call in calls),
                        output_tokens=sum(call.output_tokens for call in calls),
                        steps=steps,
                    )


def _steps(rng, tool_calls, pace):
    steps = []
    for call in range(tool_calls + 1):
        if call:
            steps.append(ToolStep(tool="sql", content="subject,mark\n" * 30, duration_s=0.01))
        steps.append(
            ModelStep(
                role="agent" if call else "planner",
                content="Let me look that up. " * 10,
                duration_s=(seconds := pace * rng.lognormvariate(0, 0.4)),
                prefill_s=0.3 * seconds,
                decode_s=0.65 * seconds,
                input_tokens=rng.randint(200, 400) + 150 * call,
                output_tokens=rng.randint(20, 120),
            )
        )
    return steps


def make_run(path, **shape):
    """Write a whole run; `shape` goes to `made_episodes`."""
    return write_run(path, list(made_episodes(**shape)))
