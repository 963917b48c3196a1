"""The baseline file: results per task and arm, and what they depend on."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Self

import pandas as pd
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt, model_validator

from patternbench.analysis.load import Runs, graded
from patternbench.analysis.statistics import task_scores
from patternbench.analysis.summary import summarise
from patternbench.analysis.unsure import with_unsure_as
from patternbench.errors import IncompleteError, InputError, check_size, naming
from patternbench.records.episode import SCHEMA, Arm
from patternbench.records.manifest import FINISH_TIME_BOX, Conditions
from patternbench.records.recording import combined, recording_hash
from patternbench.records.store import parse


def counts(result: str) -> tuple[int, int]:
    """Parse a result such as `2/3`: two right answers in three tries."""
    right, _, tries = result.partition("/")
    if not (right.isdecimal() and tries.isdecimal() and int(right) <= int(tries) > 0):
        raise ValueError("write right answers out of tries, such as 1/1 or 2/3")
    return int(right), int(tries)


class ArmResults(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    pattern: str
    model: str
    protocol: str
    tokens_mean: float
    tokens_lower_bound: bool
    tool_calls_mean: float | None
    latency_p50_s: float | None
    concurrency: int
    # By suite, the tasks that its latency rests on, where that is not all.
    timed: dict[str, list[str]] | None = Field(None, exclude_if=lambda found: found is None)
    # By suite, and then by task.
    results: dict[str, dict[str, Annotated[str, AfterValidator(lambda r: counts(r) and r)]]]
    # How many of those tries were unsure, where any were.
    unsure: dict[str, dict[str, PositiveInt]] = Field({}, exclude_if=lambda found: not found)

    @property
    def arm(self) -> Arm:
        return Arm(self.pattern, self.model, self.protocol)

    def unsure_on(self, suite: str, task: str) -> int:
        return self.unsure.get(suite, {}).get(task, 0)

    def is_timed(self, suite: str, task: str) -> bool:
        return self.timed is None or task in self.timed.get(suite, [])

    def tasks(self) -> dict[tuple[str, str], tuple[int, int]]:
        return {
            (suite, task): counts(result)
            for suite, results in self.results.items()
            for task, result in results.items()
        }


class Baseline(BaseModel):
    model_config = ConfigDict(extra="forbid", serialize_by_alias=True, validate_by_name=True)

    schema_: int = Field(SCHEMA, alias="schema")
    kind: Literal["baseline"]
    arms: list[ArmResults] = Field(min_length=1)
    depends_on: Conditions
    # A hash of the model's replies, so that a replay of another recording is noticed.
    recording: str | None = Field(None, exclude_if=lambda digest: digest is None)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        pinned = {(name, t) for name, suite in self.depends_on.suites.items() for t in suite.tasks}
        for arm in self.arms:
            if not arm.tasks():
                raise ValueError(f"the arm {arm.pattern!r} has no results")
            for name, (right, tries) in arm.tasks().items():
                if right + arm.unsure_on(*name) > tries:
                    raise ValueError(f"{'/'.join(name)!r} has more unsure answers than tries left")
            if stray := arm.tasks().keys() - pinned:
                raise ValueError(f"depends_on lacks the task {'/'.join(min(stray))!r}")
        return self


def read_baseline(path: Path) -> Baseline:
    with naming(path):
        if path.is_dir():
            raise InputError(f"{path}: a folder. Make a file with `patternbench baseline RUN`.")
        check_size(path)
        return parse(Baseline, path.read_bytes(), str(path))


def make_baseline(runs: Runs) -> Baseline:
    for path, manifest in zip(runs.paths, runs.manifests, strict=True):
        if any(plan.race for plan in manifest.plans):
            raise InputError(
                f"{path}: a raced run makes no baseline. "
                "To fill its gaps, run without --race and with this folder as --out."
            )
    if problem := incompleteness(runs) or runs.absent_shards:
        raise IncompleteError(f"{', '.join(map(str, runs.paths))}: no baseline, as {problem}")
    depends_on = conditions_of(runs)
    arms = [measure(runs, episodes) for _, episodes in runs.episodes.groupby(list(Arm._fields))]
    if any(manifest.replay_of for manifest in runs.manifests):
        recording = replayed_recording(runs)
    else:
        recording = recording_hash(record for _, record in runs.records())
    return Baseline(kind="baseline", arms=arms, depends_on=depends_on, recording=recording)


def replayed_recording(runs: Runs) -> str | None:
    """Return the hash of the recording that these runs replay, if they all say."""
    hashes = {manifest.recording if manifest.replay_of else None for manifest in runs.manifests}
    return None if None in hashes else combined(filter(None, hashes))


def incompleteness(runs: Runs) -> str | None:
    for progress in runs.time_boxes.values():
        return f"its time box is unfinished: {progress}. {FINISH_TIME_BOX}"
    ungraded = runs.episodes[~graded(runs.episodes)]
    if len(ungraded):
        first = ungraded.iloc[0]
        return (
            f"{len(ungraded):,} of its episodes ended with no verdict. The first is "
            f"{first['pattern']} on {first['suite']}/{first['task']}: "
            f"{first['outcome']}, {first['error']}"
        )
    if runs.missing or runs.episodes.empty:
        return f"{runs.missing:,} of its episodes have not run. The same `run` command runs them."
    return None


def measure(runs: Runs, episodes: pd.DataFrame) -> ArmResults:
    """Summarise one arm's `episodes`, rounded so that equivalent runs give the same file."""
    own = replace(runs, arms=runs.arms[runs.arms["arm"].isin(episodes["arm"])], episodes=episodes)
    [summary] = summarise(own)
    results: dict[str, dict[str, str]] = {}
    for task in task_scores(with_unsure_as(episodes, False)).itertuples():
        results.setdefault(str(task.suite), {})[str(task.task)] = f"{task.right}/{task.n}"
    unsure = {
        str(suite): own.groupby("task").size().to_dict()
        for suite, own in episodes[episodes["unsure"]].groupby("suite")
    }
    timed = episodes[episodes["timed"]]
    timed_tasks = {str(suite): sorted(set(own)) for suite, own in timed.groupby("suite")["task"]}
    calls, latency = summary.tool_calls_mean, summary.latency_p50_s
    return ArmResults(
        pattern=summary.pattern,
        model=summary.model,
        protocol=summary.protocol,
        tokens_mean=round(summary.tokens_mean or 0, 2),
        tokens_lower_bound=summary.tokens_lower_bound,
        tool_calls_mean=None if calls is None else round(calls, 4),
        latency_p50_s=None if latency is None else float(f"{latency:.3g}"),
        concurrency=max(timed["concurrency"].tolist(), default=1),
        timed=timed_tasks if len(timed) < len(episodes) else None,
        results=results,
        unsure=unsure,
    )


def conditions_of(runs: Runs) -> Conditions:
    """Merge the conditions of runs, which must be parts of one, as shards are."""
    edited = runs.episodes.groupby(["suite", "task"])["task_hash"].nunique() > 1
    if runs.arms.duplicated(list(Arm._fields)).any() or edited.any():
        raise InputError("the runs differ in their settings or tasks, so they cannot count as one")
    first, *others = (Conditions.model_validate(m.model_dump()) for m in runs.manifests)
    for other in others:
        first.absorb(other)
    for suite in first.suites.values():
        suite.tasks = dict(sorted(suite.tasks.items()))
    for name in ("models", "patterns", "suites"):
        setattr(first, name, dict(sorted(getattr(first, name).items())))
    return first
