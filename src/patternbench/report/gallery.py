"""The traces that the page embeds, bounded in number and in size."""

from typing import Any

import pandas as pd

from patternbench.analysis.findings import Findings
from patternbench.analysis.intervals import TASK
from patternbench.records.episode import EpisodeRecord
from patternbench.report import text
from patternbench.report.traces import Line, describe_step, ending, totals

MOST_TRACES = 1500
MOST_STEPS = 100
CHARS_PER_TRACE = 10_000
CHARS_PER_FIELD = 1500


def gallery(findings: Findings) -> list[dict[str, Any]]:
    """Each task with its episodes, in the order of the arms."""
    chosen = _choose(findings.runs.episodes)
    places = {arm.label: place for place, arm in enumerate(findings.arms)}
    tasks: dict[tuple[str, ...], dict[str, Any]] = {}
    for row, record in findings.runs.records(chosen):
        task = tasks.setdefault(
            (record.suite, record.task, str(chosen.at[row, "task_hash"])),
            {
                "suite": _cut(record.suite),
                "id": _cut(record.task),
                "questions": [_cut(said) for said in [record.question, *record.follow_ups]],
                "expected": _cut(record.expected),
                "tags": [_cut(tag) for tag in record.tags],
                "episodes": [],
            },
        )
        task["episodes"].append(
            {
                "arm": places[str(chosen.at[row, "arm"])],
                "repeat": record.repeat,
                "verdict": findings.breakdown.episode_causes[row] or "right",
                "totals": totals(record),
                "ending": _cut(ending(record)),
                "steps": _steps(record),
            }
        )
    for task in tasks.values():
        task["episodes"].sort(key=lambda episode: (episode["arm"], episode["repeat"]))
    return [tasks[key] for key in sorted(tasks)]


def _choose(episodes: pd.DataFrame) -> pd.DataFrame:
    """Whole tasks, first those that divide the arms most. Repeats come after every first try."""
    right = episodes["correct"].fillna(False).astype(float)
    by_task = right.groupby([episodes[name] for name in TASK])
    order = pd.DataFrame(
        {
            "repeat": episodes["repeat"],
            "agreement": (by_task.transform("mean") - 0.49).abs(),
            "task": by_task.ngroup(),
        }
    ).sort_values(["repeat", "agreement", "task"], kind="stable")
    ends = order.assign(place=range(len(order))).groupby(["repeat", "task"])["place"]
    whole = order.index[ends.transform("max") < MOST_TRACES]
    return episodes.loc[whole if len(whole) else order.index[:MOST_TRACES]]


def _steps(record: EpisodeRecord) -> list[Line]:
    lines = [describe_step(step) for step in record.steps[:MOST_STEPS]]
    share = CHARS_PER_TRACE // max(1, len(lines))
    lines = [Line(kind, _cut(head, 100), _cut(body, share)) for kind, head, body in lines]
    if more := len(record.steps) - len(lines):
        lines.append(Line("problem", f"{more:,} more steps", ""))
    return lines


def _cut(said: str, most: int = CHARS_PER_FIELD) -> str:
    rest = f"… [{len(said) - most:,} more characters]" if len(said) > most else ""
    return text.block(said[:most]) + rest
