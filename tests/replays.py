"""Replay a table of results in a shuffled order, under each way of spending time on it."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from patternbench.analysis.allocation import BLOCK, Allocation, Result
from patternbench.analysis.pick import highest
from patternbench.records.episode import Arm
from patternbench.records.manifest import Plan
from patternbench.records.settings import COST_WEIGHT, Limits
from patternbench.runner.race import Race, rounds


class Table(NamedTuple):
    """Each has a row for each arm, and a column for each task."""

    right: np.ndarray
    tokens: np.ndarray
    seconds: np.ndarray
    groups: np.ndarray

    def shuffled(self, rng):
        order = rng.permutation(len(self.groups))
        return Table(*(field[..., order] for field in self))

    def scores(self):
        return self.right.mean(axis=1) - COST_WEIGHT * np.log2(self.tokens.mean(axis=1))

    def leader(self, arms, depth):
        right, tokens = (field[arms, :depth].mean(axis=1) for field in (self.right, self.tokens))
        return arms[highest(right, np.log2(tokens), [True] * len(arms), COST_WEIGHT)]


def evenly_priced(right, groups):
    return Table(right, np.ones_like(right), np.ones_like(right), groups)


# Each of these yields the seconds spent so far, the pick by then, and whether it says it is sure.


def choose(table, tolerance, every=BLOCK):
    """`every` cuts a block short for the pick alone, as the end of a time budget does."""
    allocation = Allocation(len(table.right), table.groups, tolerance, COST_WEIGHT, Limits())
    spent, standing = 0, None
    while arms := allocation.next(standing):
        depths = allocation.depths
        start = depths[arms].min()
        end = min(start + BLOCK, allocation.tasks)
        for task in range(start, end):
            for arm in (arm for arm in arms if depths[arm] == start):
                right, tokens, seconds = (field[arm, task] for field in table[:3])
                allocation.add(arm, task, Result(right, right, seconds, tokens, tokens))
                spent += seconds
            if (task + 1) % every == 0 or task + 1 == end:
                standing = allocation.standing()
                yield spent, standing.leader, not standing.open


def subsample(table, tolerance):
    arms, spent = list(range(len(table.right))), table.seconds.sum(axis=0).cumsum()
    for depth in range(1, len(table.groups) + 1):
        yield spent[depth - 1], table.leader(arms, depth), False


def race(table, tolerance):
    arms = [Arm(str(number), "m", "json") for number in range(len(table.right))]
    plan = Plan(arms=arms, tasks={"s": list(map(str, range(len(table.groups))))}, repeats=1)
    groups = {("s", str(task)): f"g{group}" for task, group in enumerate(table.groups)}
    racing, spent, depth = Race(plan, Limits(), groups=groups), 0, 0
    for part in rounds(plan):
        for arm in racing.running:
            number, usual = int(arm.pattern), {"suite": "s", "repeat": 0, "tokens": 1}
            for task in part["s"]:
                spent += (seconds := table.seconds[number, int(task)])
                own = {"correct": bool(table.right[number, int(task)]), "latency_s": seconds}
                own |= {"key": SimpleNamespace(arm=arm), "group": groups["s", task]}
                racing.finished(SimpleNamespace(task=task, is_unsure=False, **usual, **own))
        racing.judge(part)
        depth += len(part["s"])
        yield spent, table.leader([int(arm.pattern) for arm in racing.running], depth), False


def share_needed(method, tables, within=0.02):
    """The least share of the full matrix's time from which 95% of trials have a good pick."""
    shares, good = np.linspace(0.01, 1, 100), []
    for table in tables:
        spent, picks, _ = map(np.array, zip(*method(table, within), strict=True))
        is_good = table.scores()[picks] >= table.scores().max() - within - 1e-9
        steps = np.searchsorted(spent / table.seconds.sum(), shares + 1e-9)
        good.append(np.append(False, is_good)[steps])
    short = np.flatnonzero(np.mean(good, axis=0) < 0.95)
    return shares[min(short.max(initial=-1) + 1, len(shares) - 1)]
