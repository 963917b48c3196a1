"""Which episodes to run, and in what order."""

from collections.abc import Iterator
from itertools import count, pairwise
from math import ceil

from patternbench.records.episode import Arm, EpisodeKey
from patternbench.records.manifest import ModelInfo, Plan
from patternbench.runner.job import Job

# An arm runs up to this many tasks in a row, so that its prompts stay in the server's prefix cache.
BLOCK = 10


def make_plan(job: Job, models: dict[str, ModelInfo]) -> tuple[Plan, list[str]]:
    """The plan, and a sentence on each combination that a model cannot run."""
    settings = job.settings
    arms: list[Arm] = []
    unsupported: list[str] = []
    for model, info in models.items():
        if settings.options.think and "thinking" not in info.capabilities:
            unsupported.append(f"{model} does not support thinking")
            continue
        has_tools = "tools" in info.capabilities
        best = "native" if has_tools else "json"
        for protocol in dict.fromkeys(best if p == "auto" else p for p in settings.protocols):
            if protocol == "native" and not has_tools:
                unsupported.append(f"{model} does not support native tool calls")
            else:
                arms += [Arm(pattern, model, protocol) for pattern in job.patterns]
    tasks = {name: [task.id for task in chosen] for name, chosen in job.tasks.items()}
    choice = settings.model_dump(include={"repeats", "limit", "tags", "shard", "race"})
    return Plan(arms=arms, tasks=tasks, **choice), unsupported


def schedule(plan: Plan, model: str, hosts: int = 1, turn: int = 0) -> Iterator[list[EpisodeKey]]:
    """One model's episodes, in blocks. Arms take turns to go first, so drift favours none."""
    arms = [arm for arm in plan.arms if arm.model == model]
    turns = count(turn)
    for repeat in range(plan.repeats):
        for suite, tasks in plan.tasks.items():
            # Blocks of like size, as many for each host, so that none waits for another's last.
            blocks = min(len(tasks), hosts * ceil(len(tasks) / hosts / BLOCK))
            for start, end in pairwise(len(tasks) * n // blocks for n in range(blocks + 1)):
                first = next(turns) % len(arms)
                yield [
                    EpisodeKey(suite, task, *arm, repeat)
                    for arm in arms[first:] + arms[:first]
                    for task in tasks[start:end]
                ]
