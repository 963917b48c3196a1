"""Choose which tasks to run, and in what order."""

from collections import Counter
from collections.abc import Iterable

from patternbench.records.task import Task
from patternbench.source import fingerprint


def sample(tasks: Iterable[Task], limit: int | None, seed: int) -> list[Task]:
    """One task of every template, then a second of each, and so on, cut at `limit`.

    Hashes decide the order, so it is the same on every Python and for any order of the file,
    and a larger limit extends a smaller one.
    """
    taken: Counter[tuple[str, str]] = Counter()
    places: dict[str, tuple[int, str]] = {}
    shuffled = sorted(tasks, key=lambda task: fingerprint([seed, task.id]))
    for task in shuffled:
        group = ("group", task.group) if task.group else ("task", task.id)
        places[task.id] = (taken[group], fingerprint([seed, *group]))
        taken[group] += 1
    return sorted(shuffled, key=lambda task: places[task.id])[:limit]
