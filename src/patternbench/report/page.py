"""The data of the report's page: the figures of every episode, and the traces that fit."""

import base64
import heapq
import json
import shlex
import zlib
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import pandas as pd

from patternbench.analysis import Findings
from patternbench.analysis.breakdown import MEANINGS
from patternbench.analysis.lengths import bands
from patternbench.analysis.load import Runs, stuck
from patternbench.analysis.statistics import TASK
from patternbench.analysis.timing import flagged
from patternbench.records.answers import language
from patternbench.records.episode import LOST, EpisodeRecord, ModelStep, prompts
from patternbench.report import text
from patternbench.report.charts.style import colours
from patternbench.report.traces import describe_message, describe_step, ending, grounds

MOST_TRACES = 5000
# As the page holds them, compressed. A trace is there whole, or not at all.
MOST_BYTES, MOST_BYTES_PER_TRACE = 12_000_000, 500_000
# What is listed and searched is not compressed, so it is cut. The trace has it whole.
CHARS_PER_FIELD, CHARS_SEARCHED = 1500, 300
# The filter `loop` finds every episode that got stuck. This one finds those that the cause counts.
LOOP_AS_CAUSE = "loop as the cause"


def page_data(findings: Findings) -> dict[str, Any]:
    episodes, ship = findings.runs.episodes, findings.recommendation.ship
    numbers = episodes.groupby(TASK).ngroup()
    labels, inks = [arm.label for arm in findings.arms], colours(findings.arms)
    return {
        "arms": [
            {
                "label": text.plain(arm.label),
                "name": text.name(arm),
                "colour": inks[arm.pattern],
                "argument": _argument(arm.pattern),
            }
            for arm in findings.arms
        ],
        "pick": labels.index(ship.label) if ship else 0,
        "runs": [_argument(Path(run).as_posix()) for run in episodes["run"].unique()],
        "tasks": _tasks(episodes[~numbers.duplicated()].sort_values(TASK)),
        "episodes": _figures(findings, numbers, labels),
        "traces": _traces(findings.runs),
        "meanings": MEANINGS,
        "loopAsCause": LOOP_AS_CAUSE,
    }


def failure_grid(findings: Findings) -> dict[str, Any]:
    """Return the failures chart as a table, with the address of the episodes behind each count."""
    counts = findings.breakdown.causes
    shares = counts.div([arm.episodes or 1 for arm in findings.arms], axis="index")
    shades = shares / shares.max().max()

    def address(cause: str, **filters: str) -> str:
        result = LOOP_AS_CAUSE if cause == "loop" else cause
        return "#" + urlencode({"view": "episodes", "result": result, **filters})

    def cell(label: str, cause: str) -> tuple[Any, Any, str]:
        link = address(cause, arm=text.plain(label))
        return counts.at[label, cause], shades.at[label, cause], link

    return {
        "causes": [(cause, counts[cause].sum(), address(cause)) for cause in counts.columns],
        "rows": [
            (text.name(arm), [cell(arm.label, cause) for cause in counts.columns])
            for arm in findings.arms
        ],
    }


def _tasks(firsts: pd.DataFrame) -> list[dict[str, Any]]:
    edited = firsts.duplicated(["suite", "task"], keep=False)
    firsts = firsts.assign(band=bands(firsts).fillna(""))
    return [
        {
            # What names it in an address.
            "key": text.plain(f"{row['suite']}/{row['task']}")
            + (f"@{row['task_version'][:8]}" if is_edited else ""),
            "argument": _argument(f"{row['suite']}/{row['task']}"),
            "suite": _cut(row["suite"]),
            "question": _cut(row["question"], CHARS_SEARCHED),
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
        "run": episodes.groupby("run", sort=False).ngroup(),
        "arm": episodes["arm"].map(labels.index),
        "repeat": episodes.sort_values(["seed", "repeat"]).groupby([tasks, "arm"]).cumcount(),
        "correct": episodes["correct"].astype("Int64"),
        "result": pd.Series(findings.breakdown.episode_causes, dtype=object).fillna("right"),
        "stuck": stuck(episodes).astype(int),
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


def _traces(runs: Runs) -> dict[int, tuple[str, str]]:
    """Return by row an episode's words for the search, and its packed trace."""
    chosen = _choose(runs.episodes)
    places = {row: place for place, row in enumerate(chosen.index)}
    # Records come in the order of the log, so a heap drops the least wanted when room runs out.
    kept: list[tuple[int, int, str, str]] = []
    size = 0
    for row, record in runs.records(chosen):
        if len(packed := _pack(_trace(record))) > MOST_BYTES_PER_TRACE:
            continue
        searched = (ending(record), " ".join(record.follow_ups))
        words = text.block("\n".join(part[:CHARS_SEARCHED] for part in searched))
        heapq.heappush(kept, (-places[row], row, words, packed))
        size += len(packed)
        while size > MOST_BYTES:
            size -= len(heapq.heappop(kept)[-1])
    return {row: (words, packed) for _, row, words, packed in sorted(kept, reverse=True)}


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


def _trace(record: EpisodeRecord) -> dict[str, Any]:
    # A prompt repeats most of the last, so it lists the numbers of its messages.
    numbers: dict[tuple[str, str], int] = {}
    sent, steps = prompts(record.steps), []
    for step in record.steps:
        kind, heading, body = describe_step(step)
        prompt = None
        if isinstance(step, ModelStep):
            messages = [(message.role, describe_message(message)) for message in next(sent)]
            prompt = [numbers.setdefault(message, len(numbers)) for message in messages]
        steps.append({"kind": kind, "heading": heading, "body": text.block(body), "prompt": prompt})
    return {
        "questions": list(map(text.block, [record.question, *record.follow_ups])),
        "expected": text.block(" or ".join([record.expected, *record.also_accepted])),
        "rubric": text.block(record.rubric),
        "ending": text.block(ending(record)),
        "grounds": text.block(grounds(record)),
        "steps": steps,
        "messages": [(role, text.block(body)) for role, body in numbers],
    }


def _pack(trace: dict[str, Any]) -> str:
    return base64.b64encode(zlib.compress(json.dumps(trace, ensure_ascii=False).encode())).decode()


def _argument(value: str) -> str:
    return text.plain(shlex.quote(value))


def _cut(said: str, most: int = CHARS_PER_FIELD) -> str:
    rest = f"… [{len(said) - most:,} more characters]" if len(said) > most else ""
    return text.block(said[:most]) + rest
