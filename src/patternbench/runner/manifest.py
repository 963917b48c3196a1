"""Pin what a run depends on, and refuse to continue one under anything else."""

import platform
import re
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from patternbench.errors import InputError
from patternbench.ollama.hardware import describe_hardware
from patternbench.records.manifest import Manifest, ModelInfo, Plan, ServerInfo, changes, conditions
from patternbench.runner.job import Job
from patternbench.source import fingerprint

LIBRARIES = ("patternbench", "langgraph", "langchain-core", "langchain-ollama", "duckdb")


def make_manifest(
    job: Job,
    server: ServerInfo,
    models: dict[str, ModelInfo],
    plans: list[Plan],
    unsupported: list[str],
) -> Manifest:
    suites = {name: job.suites[name].info() for plan in plans for name in plan.tasks}
    for name, info in suites.items():
        info.tasks = {task: info.tasks[task] for plan in plans for task in plan.tasks.get(name, [])}
    return Manifest(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        seed=job.settings.seed,
        options=job.settings.options,
        budget=job.settings.budget,
        server=server,
        hardware=describe_hardware(),
        libraries={"python": platform.python_version()} | {n: version(n) for n in LIBRARIES},
        models=models,
        patterns={name: pattern.files for name, pattern in job.patterns.items()},
        roles={name: pattern.models for name, pattern in job.patterns.items() if pattern.models},
        upper_bounds=[name for name, pattern in job.patterns.items() if pattern.upper_bound],
        suites=suites,
        plans=plans,
        unsupported=unsupported,
    )


def default_folder(manifest: Manifest) -> Path:
    """The same command finds the same folder, until something that it depends on changes."""
    suites = list(manifest.suites)
    title = re.sub(r"\W+", "-", "-".join(suites))[:40] if len(suites) <= 2 else "bench"
    identity = [conditions(manifest), manifest.plans[0].model_dump()]
    return Path("runs", f"{title}-{fingerprint(identity)[:8]}")


def continued(old: Manifest, new: Manifest, run: Path) -> Manifest:
    """The old manifest with the new arms, tasks and repeats added."""
    if old.replay_of:
        raise InputError(f"{run} holds a replay, which a live run cannot join. Give a new --out.")
    if differences := changes(old, new):
        more = f"; and {len(differences) - 5} more" if len(differences) > 5 else ""
        raise InputError(
            f"{run} cannot be continued, since its results would not be comparable: "
            f"{'; '.join(differences[:5])}{more}. Undo that, or give a new --out."
        )
    if any(p.race and p.model_copy(update={"race": False}) in old.plans for p in new.plans):
        raise InputError(f"{run} was begun in full. Leave out --race, or give a new --out.")
    merged = old.model_copy(deep=True)
    merged.absorb(new)
    # A race that is then run in full is a race no more.
    in_full = [plan.model_copy(update={"race": True}) for plan in new.plans if not plan.race]
    merged.plans = [plan for plan in merged.plans if plan not in in_full]
    merged.plans += [plan for plan in new.plans if plan not in old.plans]
    merged.unsupported += [line for line in new.unsupported if line not in old.unsupported]
    return merged
