"""Guard accuracy in CI: compare a run with a baseline, task by task."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from patternbench.analysis.load import Runs, graded, load_runs
from patternbench.analysis.statistics import Pairing, task_scores
from patternbench.analysis.unsure import with_unsure_as
from patternbench.gate.baseline import (
    ArmResults,
    Baseline,
    conditions_of,
    incompleteness,
    make_baseline,
    measure,
    read_baseline,
    replayed_recording,
)
from patternbench.gate.checks import (
    adjusted_p_values,
    check_costs,
    check_latency,
    check_live,
    check_power,
    check_replay,
    check_scores,
    detectable_drop,
)
from patternbench.gate.verdict import MOST_NAMED, ArmChange, Check, Verdict, write_file
from patternbench.records.episode import Arm
from patternbench.records.manifest import Conditions, changes
from patternbench.records.settings import Rules, load_settings
from patternbench.records.tool_failures import broken_tools
from patternbench.report import text
from patternbench.report.notes import timeout_notes, tool_notes

__all__ = ["Verdict", "gate", "write_baseline"]

Folders = str | Path | Iterable[str | Path]

TaskName = tuple[str, str]


def write_baseline(run: Folders, out: str | Path) -> None:
    """Write a baseline. Raises IncompleteError unless every planned episode has a verdict."""
    baseline = make_baseline(load_runs(run))
    write_file(Path(out), baseline.model_dump_json(indent=2) + "\n")


def gate(
    run: Folders, baseline: str | Path, *, config: str | Path | None = None, **rules: Any
) -> Verdict:
    """Compare a run with a baseline. Keywords override those of `[gate]` in `bench.toml`."""
    given = {name: value for name, value in rules.items() if value is not None}
    settings = load_settings(config, gate=given)
    return judge(load_runs(run), read_baseline(Path(baseline)), settings.gate)


@dataclass(frozen=True)
class Match:
    """One arm of the baseline, beside its episodes in the run."""

    label: str
    old: ArmResults
    # On the baseline's tasks, and on all.
    new: ArmResults
    whole: ArmResults
    # A row for each task compared, with the baseline's score as `before`. Unsure answers are
    # wrong in those scores, and right in `score_high` and `before_high`.
    tasks: pd.DataFrame
    # The latency of each episode on the baseline's timed tasks; NaN if it is not timed now.
    seconds: pd.Series
    # The error, if the pattern once worked and now crashes on every task.
    crash: str | None

    @property
    def pairing(self) -> Pairing:
        return Pairing(self.tasks["score"] - self.tasks["before"], self.tasks["cluster"])

    @property
    def pairing_high(self) -> Pairing:
        return Pairing(self.tasks["score_high"] - self.tasks["before_high"], self.tasks["cluster"])


def judge(runs: Runs, baseline: Baseline, rules: Rules) -> Verdict:
    then, now = baseline.depends_on, conditions_of(runs)
    edited = _edited(then, now)
    matches = [match for old in baseline.arms if (match := _match(runs, old, edited))]
    checks = list(_check_run(runs, baseline, matches, edited, rules))
    replayed = any(manifest.replay_of for manifest in runs.manifests)
    alike = _same_hardware(then, now) and all(m.hardware == now.hardware for m in runs.manifests)
    p_values = adjusted_p_values([m.pairing for m in matches], [m.pairing_high for m in matches])
    arms = []
    for match, p_adjusted in zip(matches, p_values, strict=True):
        arms.append(arm := _change(match, p_adjusted, len(matches)))
        if match.crash:
            checks.append(Check(arm.label, "runs", "failed", f"it always crashes: {match.crash}"))
        if replayed:
            checks += check_replay(arm)
        else:
            checks += check_live(arm, [match.pairing, match.pairing_high], rules.margin)
        if match.old.pattern in rules.patterns or not rules.patterns:
            checks += check_scores(arm, match.whole, rules)
            checks += check_costs(match.label, match.old, match.new, rules, replayed)
            if (cap := rules.max_latency_growth) is not None:
                same = alike and match.old.concurrency == match.new.concurrency
                before = match.old.latency_p50_s
                checks.append(check_latency(arm.label, before, match.seconds, cap, replayed, same))
    groups = [m.tasks.loc[m.tasks["before_high"] > 0, "cluster"].nunique() for m in matches]
    checks += list(check_power(arms, groups, checks, replayed)) if arms else []
    warnings = [*tool_notes(broken_tools(r for _, r in runs.records())), *timeout_notes(runs)]
    changed = [line for line in changes(then, now, libraries=True) if not line.startswith("task ")]
    return Verdict(checks, arms, changed, list(_additions(runs, baseline, now)), replayed, warnings)


def _match(runs: Runs, old: ArmResults, edited: set[TaskName]) -> Match | None:
    episodes = runs.episodes[graded(runs.episodes)]
    episodes = episodes[(episodes[list(Arm._fields)] == list(old.arm)).all(axis="columns")]
    before = {t: right / tries for t, (right, tries) in old.tasks().items() if t not in edited}
    # Further repeats are new. Beside fewer in the baseline, they would skew the test.
    episodes = episodes.sort_values(["seed", "repeat"], kind="stable")
    tries = {name: count for name, (_, count) in old.tasks().items() if name in before}
    allowed = [tries.get(name, 0) for name in _names(episodes)]
    shared = episodes[episodes.groupby(["suite", "task"]).cumcount() < allowed]
    if shared.empty:
        return None
    tasks = task_scores(with_unsure_as(shared, False))
    tasks["score_high"] = task_scores(with_unsure_as(shared, True))["score"]
    tasks["before"] = [before[name] for name in _names(tasks)]
    tasks["unsure_before"] = [old.unsure_on(*name) for name in _names(tasks)]
    stored = old.tasks()
    tasks["before_high"] = [(stored[t][0] + old.unsure_on(*t)) / tries[t] for t in _names(tasks)]
    label = str(shared["arm"].iloc[0])
    crashed = (shared["outcome"] == "pattern_error").all() and tasks["before_high"].any()
    crash = str(shared["error"].iloc[0]) if crashed else None
    was_timed = [old.is_timed(*name) for name in _names(shared)]
    seconds = shared["latency_s"].where(shared["timed"]).loc[was_timed]
    return Match(label, old, measure(runs, shared), measure(runs, episodes), tasks, seconds, crash)


def _change(match: Match, p_adjusted: float, arms: int) -> ArmChange:
    tasks, detectable = match.tasks, detectable_drop(match.pairing, arms)
    before = fmean(tasks["before"])
    broke = (tasks["score"] < tasks["before"]) | (tasks["score_high"] < tasks["before_high"])
    return ArmChange(
        label=match.label,
        before=before,
        after=fmean(tasks["score"]),
        broke=list(map("/".join, _names(tasks[broke]))),
        fixed=list(map("/".join, _names(tasks[(tasks["score"] > tasks["before"]) & ~broke]))),
        p_adjusted=p_adjusted,
        detectable_drop=detectable if detectable and detectable <= before else None,
        before_high=fmean(tasks["before_high"]),
        after_high=fmean(tasks["score_high"]),
        unsure_before=int(tasks["unsure_before"].sum()),
        unsure_after=sum(match.new.unsure_on(*name) for name in match.new.tasks()),
    )


def _check_run(
    runs: Runs, baseline: Baseline, matches: list[Match], edited: set[TaskName], rules: Rules
) -> Iterator[Check]:
    matched = {match.old.arm for match in matches}
    absent = [str(old.arm) for old in baseline.arms if old.arm not in matched]
    short = {
        name
        for match in matches
        for found in [match.new.tasks()]
        for name, (_, tries) in match.old.tasks().items()
        if found.get(name, (0, 0))[1] < tries
    }
    unknown = set(rules.patterns) - {old.pattern for old in baseline.arms}
    replayed = replayed_recording(runs)
    is_other = replayed and baseline.recording and replayed != baseline.recording
    problems = {
        "complete": incompleteness(runs) or runs.absent_shards,
        "arms": absent and f"it has no results to compare for {text.listed(absent, MOST_NAMED)}",
        "tasks": short - edited and f"it lacks tasks, or repeats of them: {_list(short - edited)}",
        "unchanged": edited and f"tasks were edited, so make a new baseline: {_list(edited)}",
        "rules": unknown and f"the rules name {min(unknown)!r}, which the baseline lacks",
    }
    if is_other:
        problems["recording"] = "the baseline is of another recording. `record` makes a new pair."
    for name, problem in problems.items():
        yield Check("run", name, "open" if problem else "passed", str(problem or ""))


def _edited(then: Conditions, now: Conditions) -> set[TaskName]:
    return {
        (name, task)
        for name, suite in now.suites.items()
        for task, digest in suite.tasks.items()
        if name in then.suites and then.suites[name].tasks.get(task, digest) != digest
    }


def _same_hardware(then: Conditions, now: Conditions) -> bool:
    models = then.models.keys() & now.models.keys()
    placed = all(then.models[name].gpu_share == now.models[name].gpu_share for name in models)
    return placed and (then.hardware, then.remote_hosts) == (now.hardware, now.remote_hosts)


def _additions(runs: Runs, baseline: Baseline, now: Conditions) -> Iterator[str]:
    known = {old.arm for old in baseline.arms}
    arms = [
        row["arm"] for _, row in runs.arms.iterrows() if (*row[list(Arm._fields)],) not in known
    ]
    if arms:
        yield f"arms: {text.listed(arms, MOST_NAMED)}"
    tasks = {(name, task) for name, suite in now.suites.items() for task in suite.tasks}
    if new := tasks.difference(*(old.tasks() for old in baseline.arms)):
        yield f"tasks: {_list(new)}"


def _names(frame: pd.DataFrame) -> list[TaskName]:
    return list(zip(frame["suite"].tolist(), frame["task"].tolist(), strict=True))


def _list(tasks: set[TaskName]) -> str:
    return text.listed(sorted(map("/".join, tasks)), MOST_NAMED)
