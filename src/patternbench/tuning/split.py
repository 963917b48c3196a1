"""Divide tasks into training, validation and holdout, with related tasks on one side."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from scipy.cluster.hierarchy import DisjointSet

from patternbench.base.similarity import bare, similarity
from patternbench.base.source import fingerprint
from patternbench.errors import InputError
from patternbench.records.task import Task

MOST_TASKS = 5000
# With fewer, hardly any result could be told from chance.
LEAST_HOLDOUT_GROUPS, LEAST_TUNING_TASKS = 10, 10
# Questions this alike, with the same numbers and the same answer, are one question reworded.
NEAR_DUPLICATE = 0.6
# In a history, in place of the number of looks.
TUNED_ON = -1

# By the key of each question that an earlier split has placed, its looks or `TUNED_ON`.
History = Mapping[str, int]


class Split(NamedTuple):
    """Training tasks give examples, and validation tasks choose between candidates."""

    training: list[Task]
    validation: list[Task]
    holdout: list[Task]
    # How many tasks are on no side, since they would join two.
    left_out: int

    @property
    def shares_groups(self) -> bool:
        seen = {task.group for task in [*self.training, *self.validation] if task.group}
        return any(task.group in seen for task in self.holdout)


def question_key(task: Task) -> str:
    return fingerprint([bare(turn) for turn in [task.question, *task.follow_ups]])


def split_by_group(tasks: Sequence[Task], history: History, seed: int) -> Split:
    """Hold out half of the groups. A question stays on the side where an earlier split put it."""
    groups = _shuffled(related(tasks), seed)
    if len(groups) < (needed := LEAST_HOLDOUT_GROUPS + LEAST_TUNING_TASKS):
        raise InputError(
            f"too few tasks to show a gain: {len(tasks)} in {len(groups)} independent groups, and "
            f"tune needs {needed} groups or more. Tasks of one `group`, and near-duplicates, are "
            "one. Aim for 100."
        )
    tuning, holdout, new = [], [], []
    for group in groups:
        sides = {history[key] == TUNED_ON for key in map(question_key, group) if key in history}
        if sides == {True}:
            tuning.append(group)
        elif sides == {False}:
            holdout.append(group)
        elif not sides:
            new.append(group)
    for group in new:
        (holdout if len(holdout) <= len(tuning) else tuning).append(group)
    return _split(_shuffled(tuning, seed), _shuffled(holdout, seed), len(tasks))


def split_by_dev(dev: Sequence[Task], main: Sequence[Task], history: History, seed: int) -> Split:
    """Tune on a suite's own development tasks, and hold out the rest."""
    held = [task for task in main if history.get(question_key(task)) != TUNED_ON]
    both = [*held, *dev]
    sets = DisjointSet(range(len(both)))
    for pair in _duplicates(both):
        sets.merge(*pair)
    near_holdout = {sets[number] for number in range(len(held))}
    usable = [task for n, task in enumerate(dev, len(held)) if sets[n] not in near_holdout]
    return _split(_shuffled(related(usable), seed), related(held), len(dev) + len(main))


def _split(tuning: list[list[Task]], holdout: list[list[Task]], total: int) -> Split:
    training = [task for group in tuning[1::2] for task in group]
    validation = [task for group in tuning[::2] for task in group]
    if len(holdout) < LEAST_HOLDOUT_GROUPS:
        raise InputError(
            f"too few tasks to show a gain: the holdout has {len(holdout)} independent groups that "
            f"no tuning has seen, and needs {LEAST_HOLDOUT_GROUPS} or more."
        )
    if not training or len(training + validation) < LEAST_TUNING_TASKS:
        raise InputError(
            f"too few tasks to tune on: {len(training + validation)} in {len(tuning)} groups are "
            f"outside the holdout, and tune needs at least {LEAST_TUNING_TASKS}, in 2 groups."
        )
    held = [task for group in holdout for task in _as_one_group(group)]
    return Split(training, validation, held, total - len(training + validation + held))


def _as_one_group(tasks: list[Task]) -> list[Task]:
    """Near-duplicates are no more independent evidence than the tasks of a template."""
    name = min(task.group or task.id for task in tasks)
    return [task.model_copy(update={"group": name}) for task in tasks] if tasks[1:] else tasks


def related(tasks: Sequence[Task]) -> list[list[Task]]:
    """Join the tasks that share a `group`, or are near-duplicates."""
    sets, first = DisjointSet(range(len(tasks))), dict[str, int]()
    for number, task in enumerate(tasks):
        if task.group:
            sets.merge(first.setdefault(task.group, number), number)
    for pair in _duplicates(tasks):
        sets.merge(*pair)
    return [[tasks[number] for number in sorted(numbers)] for numbers in sets.subsets()]


def _duplicates(tasks: Sequence[Task]) -> Iterable[tuple[int, int]]:
    texts = [" ".join([task.question, *task.follow_ups]) for task in tasks]
    first: dict[str, int] = {}
    alike = defaultdict(list)
    for number, (task, text) in enumerate(zip(tasks, texts, strict=True)):
        yield first.setdefault(question_key(task), number), number
        truth = bare(task.answer) or str([task.calls, task.rubric])
        alike[truth, *sorted(re.findall(r"\d+", text))].append(number)
    for numbers in alike.values():
        for one, other in combinations(numbers, 2):
            if similarity(texts[one], texts[other]) >= NEAR_DUPLICATE:
                yield one, other


def _shuffled(groups: list[list[Task]], seed: int) -> list[list[Task]]:
    return sorted(groups, key=lambda group: fingerprint([seed, min(map(question_key, group))]))
