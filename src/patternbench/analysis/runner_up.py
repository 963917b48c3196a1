"""The pick against the runner-up, and the kinds of task on which it won and lost."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from patternbench.analysis.statistics import TASK

Source = Literal["tag", "suite"]

MOST_KINDS = 2
# How many standard deviations above its fair share of the wins, or losses, a kind must have.
STANDS_OUT = 1.5


@dataclass(frozen=True)
class Kind:
    """The tasks with one tag, or of one suite, and how many of them the pick won and lost."""

    source: Source
    name: str
    tasks: int
    wins: int
    losses: int


@dataclass(frozen=True)
class RunnerUp:
    """`recommend --json`'s `runner_up`."""

    label: str
    # Whether the pick is ranked as no more accurate, and is ahead only for costing less.
    decided_by_cost: bool
    # Tasks on which both have a sure verdict, and those on which the pick did better, and worse.
    tasks: int
    wins: int
    losses: int
    # Where wins and losses gather, which is no test. No win, or loss, is in two of the kinds.
    won_on: list[Kind]
    lost_on: list[Kind]


def describe_runner_up(
    episodes: pd.DataFrame, pick: str, label: str, decided_by_cost: bool
) -> RunnerUp:
    ours, theirs = (episodes[episodes["arm"] == arm].groupby(TASK) for arm in (pick, label))
    lead = ours["correct"].mean() - theirs["correct"].mean()
    tasks = ours[["tags"]].first().assign(lead=lead).dropna(subset="lead").reset_index()
    won, lost = set(tasks.index[tasks["lead"] > 0]), set(tasks.index[tasks["lead"] < 0])
    members: defaultdict[tuple[Source, str], set[int]] = defaultdict(set)
    for row, (suite, tags) in enumerate(zip(tasks["suite"], tasks["tags"], strict=True)):
        members["suite", suite].add(row)
        for tag in tags:
            members["tag", tag].add(row)
    kinds = {
        Kind(source, name, len(rows), len(rows & won), len(rows & lost)): rows
        for (source, name), rows in members.items()
    }
    return RunnerUp(
        label,
        decided_by_cost,
        tasks=len(tasks),
        wins=len(won),
        losses=len(lost),
        won_on=_standing_out(kinds, won, lost, len(tasks)),
        lost_on=_standing_out(kinds, lost, won, len(tasks)),
    )


def _standing_out(
    kinds: dict[Kind, set[int]], side: set[int], other_side: set[int], tasks: int
) -> list[Kind]:
    """Return the kinds in which the tasks of `side` gather most. A tag wins a tie with a suite."""
    excess = {
        kind: _excess(len(rows & side), len(rows), len(side), tasks)
        for kind, rows in kinds.items()
        # One task shows nothing, and nor does a kind that went both ways.
        if len(rows & side) >= 2 * max(1, len(rows & other_side))
    }
    chosen: list[Kind] = []
    for kind in sorted(excess, key=lambda kind: (-excess[kind], kind.source != "tag", kind.name)):
        if excess[kind] < STANDS_OUT or len(chosen) == MOST_KINDS:
            break
        if not any(kinds[kind] & kinds[named] & side for named in chosen):
            chosen.append(kind)
    return chosen


def _excess(in_kind: int, size: int, total: int, tasks: int) -> float:
    """Return the z-score of a count, against `total` falling on the tasks at random."""
    share = size / tasks
    variance = total * share * (1 - share) * (tasks - total) / (tasks - 1)
    return (in_kind - total * share) / math.sqrt(variance) if variance else 0.0
