"""Which episodes to run, and in what order."""

from collections.abc import Iterator
from itertools import count, pairwise
from math import ceil

from patternbench.records.episode import A2A, EXTERNAL, Arm, EpisodeKey
from patternbench.records.manifest import ModelInfo, Plan
from patternbench.runner.job import Job
from patternbench.settings import Settings

# An arm runs up to this many tasks in a row, so that its prompts stay in the server's prefix cache.
BLOCK = 10


def make_plan(job: Job, models: dict[str, ModelInfo]) -> tuple[Plan, list[str]]:
    """The plan, and a sentence on each combination that a model cannot run."""
    arms: list[Arm] = []
    unsupported: list[str] = []
    for model in job.settings.models:
        for name, pattern in job.patterns.items():
            if not pattern.remote:
                cast = {used: models[used] for used in [model, *pattern.models.values()]}
                protocols, reasons = _protocols(cast, job.settings)
                arms += [Arm(name, model, protocol) for protocol in protocols]
                unsupported += [reason for reason in reasons if reason not in unsupported]
    arms += [Arm(name, EXTERNAL, A2A) for name, pattern in job.patterns.items() if pattern.remote]

    excluded: dict[str, dict[str, set[str]]] = {}
    for name, pattern in job.patterns.items():
        for suite, chosen in job.tasks.items():
            kinds = {task.id: pattern.cannot_run(task, job.suites[suite]) for task in chosen}
            if barred := {task: kind for task, kind in kinds.items() if kind}:
                excluded.setdefault(name, {})[suite] = set(barred)
                unsupported.append(f"{name} does not run tasks of {suite} {min(barred.values())}")
    tasks = {name: [task.id for task in chosen] for name, chosen in job.tasks.items()}
    choice = job.settings.model_dump(include={"repeats", "limit", "tags", "shard", "race"})
    return Plan(arms=arms, tasks=tasks, excluded=excluded, **choice), unsupported


def _protocols(cast: dict[str, ModelInfo], settings: Settings) -> tuple[list[str], list[str]]:
    """Those that all of an arm's models can speak, and why not the others."""

    def lacking(capability: str) -> list[str]:
        return [name for name, info in cast.items() if capability not in info.capabilities]

    if settings.options.think and lacking("thinking"):
        return [], [f"{name} does not support thinking" for name in lacking("thinking")]
    best = "json" if lacking("tools") else "native"
    wanted = list(dict.fromkeys(best if p == "auto" else p for p in settings.protocols))
    if "native" not in wanted or best == "native":
        return wanted, []
    wanted.remove("native")
    return wanted, [f"{name} does not support native tool calls" for name in lacking("tools")]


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
                    if plan.includes(arm, suite, task)
                ]
