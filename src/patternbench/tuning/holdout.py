"""Write each winner as a variant, and run it beside its untuned pattern on the holdout."""

from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from patternbench.errors import InputError
from patternbench.executors import Executor
from patternbench.executors.local import LocalExecutor
from patternbench.records.settings import Settings, Variant
from patternbench.records.store import MANIFEST, read_manifest
from patternbench.records.tuning import Tuning
from patternbench.runner.execute import run_missing
from patternbench.runner.judging import Judge
from patternbench.runner.time_box import TimeBox
from patternbench.runner.versions import earlier_names
from patternbench.tuning.candidate import file_name, load_variant
from patternbench.tuning.inputs import Inputs
from patternbench.tuning.search import Workshop
from patternbench.tuning.trials import manifest_for, narrowed

HOLDOUT = "holdout"


@dataclass(frozen=True)
class Tuned:
    folder: Path
    # With the model that was used.
    settings: Settings
    variants: dict[str, Variant]
    # By name, how `-p` gives each pattern that was tuned.
    specs: dict[str, str]
    # Why the holdout's run is incomplete, if it is.
    problem: str | None


def measure_holdout(
    inputs: Inputs, shop: Workshop, judge: Judge | None, folder: Path, seconds: float
) -> Tuned:
    """Run every pattern, untuned and tuned, as one time box."""
    student, servers, connected = shop.trials.connection
    settings, patterns, variants = student.settings, [], {}
    for pattern in inputs.job.patterns.values():
        patterns.append(pattern)
        result, candidate = shop.state.results.get(pattern.name, (None, None))
        if result and candidate and candidate.changes:
            names = (f"{pattern.name}-tuned{f'-{n}' if n > 1 else ''}" for n in count(1))
            name = result.variant = next(name for name in names if name not in settings.variants)
            variants[name] = candidate.as_variant(pattern, settings, folder / file_name(name))
            patterns.append(load_variant(name, variants[name]))
    # Where several at once were found not to pay, there is no need to measure again.
    alone = {"concurrency": 1} if shop.trials.concurrency == 1 else {}
    job = narrowed(
        replace(inputs.job, settings=settings), patterns, shop.split.holdout, time=seconds, **alone
    )
    run = folder / HOLDOUT
    manifest = manifest_for(job, connected, judge, run)
    if (run / MANIFEST).exists() and (edited := earlier_names(read_manifest(run), manifest)):
        raise InputError(
            f"{folder / file_name(min(edited))}: was edited after the holdout had been seen, so "
            "it cannot be measured there. Move that folder away, and repeat the command."
        )
    manifest.tuning = Tuning(
        patterns=[result for result, _ in shop.state.results.values()],
        holdout=[task.id for task in shop.split.holdout],
        look=shop.state.look or 1,
        shares_groups=shop.split.shares_groups,
    )
    shop.console.print("Measuring on the holdout.")
    executors: list[Executor] = [LocalExecutor(job, server) for server in servers]
    box = TimeBox(job, manifest, shop.console)
    problem = run_missing(run, manifest, job, executors, judge, box, shop.console)
    own = {
        one.name: settings.variants[one.name]
        for one in inputs.tunable
        if one.name in settings.variants
    }
    specs = {one.name: one.code.spec for one in inputs.tunable} | {
        name: name for name in own | variants
    }
    asked = settings.model_copy(update={"suites": inputs.job.settings.suites})
    return Tuned(folder, asked, own | variants, specs, problem)
