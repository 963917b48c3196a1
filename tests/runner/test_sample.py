import random
from collections import Counter

import pytest

from patternbench.job import sample
from patternbench.records.task import Task


def make(groups):
    return [Task(id=str(i), question="q", answer="a", group=g) for i, g in enumerate(groups)]


@pytest.mark.parametrize("seed", range(20))
def test_a_sample_is_spread_extends_and_ignores_file_order(seed):
    rng = random.Random(seed)
    tasks = make(rng.choices(["a", "b", "c", "0", None], [9, 3, 1, 1, 1], k=30))
    sizes = Counter(task.group or ("alone", task.id) for task in tasks)
    whole = sample(tasks, None, seed)
    assert sorted(task.id for task in whole) == sorted(task.id for task in tasks)
    for limit in range(1, 33):
        chosen = sample(rng.sample(tasks, len(tasks)), limit, seed)
        assert chosen == whole[:limit]
        taken = Counter(task.group or ("alone", task.id) for task in chosen)
        assert all(taken[g] >= min(size, max(taken.values()) - 1) for g, size in sizes.items())


def test_the_seed_picks_both_the_template_and_its_task():
    tasks = make("aaabbbccc")
    assert {sample(tasks, 1, seed)[0].id for seed in range(100)} == {task.id for task in tasks}
