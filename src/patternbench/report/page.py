"""The data of the report's page: the figures of every episode, and the steps of some."""

from typing import Any

import pandas as pd

from patternbench.analysis import Findings
from patternbench.analysis.lengths import bands
from patternbench.analysis.statistics import TASK
from patternbench.analysis.timing import flagged
from patternbench.records.answers import language
from patternbench.records.episode import LOST, EpisodeRecord
from patternbench.report import text
from patternbench.report.charts.style import colours
from patternbench.report.traces import Line, describe_step, ending, grounds

MOST_TRACES = 1500
MOST_STEPS = 100
CHARS_PER_TRACE = 10_000
CHARS_PER_FIELD = 1500
CHARS_PER_LISTED_QUESTION = 160


def page_data(findings: Findings) -> dict[str, Any]:
    episodes, ship = findings.runs.episodes, findings.recommendation.ship
    numbers = episodes.groupby(TASK).ngroup()
    tasks = _tasks(episodes[~numbers.duplicated()].sort_values(TASK))
    traces = {}
    for row, record in findings.runs.records(_choose(episodes)):
        tasks[numbers[row]]["questions"] = list(map(_cut, [record.question, *record.follow_ups]))
        traces[row] = {
            "ending": _cut(ending(record)),
            "grounds": _cut(grounds(record)),
            "steps": _steps(record),
        }
    labels, inks = [arm.label for arm in findings.arms], colours(findings.arms)
    return {
        "arms": [
            {"label": text.plain(arm.label), "name": text.name(arm), "colour": inks[arm.pattern]}
            for arm in findings.arms
        ],
        "pick": labels.index(ship.label) if ship else 0,
        "tasks": tasks,
        "episodes": _figures(findings, numbers, labels),
        "traces": traces,
    }


def _tasks(firsts: pd.DataFrame) -> list[dict[str, Any]]:
    edited = firsts.duplicated(["suite", "task"], keep=False)
    firsts = firsts.assign(band=bands(firsts).fillna(""))
    return [
        {
            # What names it in an address.
            "key": text.plain(f"{row['suite']}/{row['task']}")
            + (f"@{row['task_version'][:8]}" if is_edited else ""),
            "suite": _cut(row["suite"]),
            "questions": [_cut(row["question"], CHARS_PER_LISTED_QUESTION)],
            "expected": _cut(row["expected"]),
            "tags": [_cut(tag) for tag in row["tags"]],
            "language": language(row["question"]),
            "calls": row["band"],
        }
        for row, is_edited in zip(firsts.to_dict("records"), edited, strict=True)
    ]


def _figures(findings: Findings, tasks: pd.Series, labels: list[str]) -> dict[str, list[Any]]:
    """Return columns with a value for each episode, and None where it is not known."""
    episodes = findings.runs.episodes
    undercounted = flagged(episodes, "undercounted")
    columns = {
        "task": tasks,
        "arm": episodes["arm"].map(labels.index),
        "repeat": episodes.sort_values(["seed", "repeat"]).groupby([tasks, "arm"]).cumcount(),
        "correct": episodes["correct"].astype("Int64"),
        "result": pd.Series(findings.breakdown.episode_causes, dtype=object).fillna("right"),
        "seconds": episodes["latency_s"].round(3).where(episodes["timed"]),
        "lost": episodes["outcome"].isin(LOST).astype(int),
        "toolCalls": episodes["tool_calls"],
        "tokens": episodes["input_tokens_known"] + episodes["output_tokens_known"],
        "atLeast": (
            undercounted | episodes["input_tokens"].isna() | episodes["output_tokens"].isna()
        ).astype(int),
    }
    return {
        name: [None if pd.isna(value) else value for value in column.sort_index().tolist()]
        for name, column in columns.items()
    }


def _choose(episodes: pd.DataFrame) -> pd.DataFrame:
    """Choose whole tasks, first those on which the arms disagree most. Repeats come last."""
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
