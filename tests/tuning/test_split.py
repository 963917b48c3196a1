import random

import pytest

from patternbench.errors import InputError
from patternbench.records.task import Task
from patternbench.tuning.split import (
    TUNED_ON,
    question_key,
    related,
    split_by_dev,
    split_by_group,
)


def task(number, group=None, question=None):
    question = question or f"What does item {number} cost?"
    return Task(id=f"t{number}", question=question, answer=str(number), group=group)


def ids(tasks):
    return {one.id for one in tasks}


@pytest.mark.parametrize(
    ("one", "other", "same_answer", "together"),
    [
        ("Who manages Ann Lee?", "who  manages ANN LEE", False, True),
        ("What is Ann Lee's phone number?", "Please, what is Ann Lee's phone number", True, True),
        ("台北分店上个月的销售额是多少？", "请问台北分店上个月的销售额是多少", True, True),
        ("訂單１２的金額？", "訂單12的金額?", False, True),
        ("What is Ann Lee's phone number?", "What is Bob Lee's phone number?", False, False),
        ("Has order 1201 been shipped yet?", "Has order 1202 been shipped yet?", True, False),
        ("What is 3.5 doubled?", "What is 35 doubled?", False, False),
    ],
)
def test_near_duplicates(one, other, same_answer, together):
    answers = "x", "x" if same_answer else "y"
    tasks = [Task(id=q, question=q, answer=a) for q, a in zip((one, other), answers, strict=True)]
    assert len(related(tasks)) == (1 if together else 2)


@pytest.mark.parametrize("seed", range(20))
def test_no_group_or_duplicate_is_on_two_sides_and_later_splits_keep_the_sides(seed):
    rng = random.Random(seed)
    tasks = [task(n, rng.choice([None, f"g{rng.randrange(25)}"])) for n in range(90)]
    copies = [t.model_copy(update={"id": f"{t.id}b", "group": None}) for t in rng.sample(tasks, 9)]
    split = split_by_group(tasks + copies, {}, seed)
    sides = {t.id: side for side, own in enumerate(split[:3]) for t in own}
    assert sides.keys() == ids(tasks + copies)
    assert all(sides[copy.id] == sides[copy.id[:-1]] for copy in copies)
    assert len({(t.group, sides[t.id]) for t in tasks if t.group}) == len(
        {t.group for t in tasks if t.group}
    )
    assert not split.shares_groups

    history = {question_key(t): 1 if sides[t.id] == 2 else TUNED_ON for t in tasks}
    more = [task(n, rng.choice([None, f"g{rng.randrange(25)}"])) for n in range(90, 130)]
    later = split_by_group(rng.sample(tasks + more, 130), history, seed + 1)
    assert ids(later.holdout) & ids(tasks) == ids(split.holdout) & ids(tasks)


def test_a_group_that_would_join_the_sides_is_left_out():
    tasks = [task(0, "g"), task(1, "g"), *map(task, range(2, 40))]
    split = split_by_group(tasks, {question_key(tasks[0]): 1, question_key(tasks[1]): TUNED_ON}, 0)
    assert split.left_out == 2
    assert not ids(tasks[:2]) & ids(split.training + split.validation + split.holdout)


def test_a_dev_split_loses_copies_of_the_holdout_which_loses_what_was_tuned_on():
    main = [task(n, f"g{n % 12}") for n in range(24)]
    dev = [task(n, f"g{n % 12}") for n in range(100, 112)]
    copy = main[0].model_copy(update={"id": "copy", "question": "what does item 0 cost"})
    split = split_by_dev([*dev, copy], main, {question_key(main[1]): TUNED_ON}, 0)
    assert ids(split.training + split.validation) == ids(dev)
    assert ids(split.holdout) == ids(main) - {"t1"}
    assert (split.left_out, split.shares_groups) == (2, True)


def test_many_tasks_of_few_groups_are_too_few():
    with pytest.raises(InputError, match="200 in 5 independent groups, and tune needs 20"):
        split_by_group([task(n, f"g{n % 5}") for n in range(200)], {}, 0)


def test_a_split_is_the_same_once_it_has_been_recorded():
    """Or a killed tuning would not continue."""

    def recorded(split):
        held = dict.fromkeys(map(question_key, split.holdout), 0)
        return held | dict.fromkeys(map(question_key, split.training + split.validation), TUNED_ON)

    tasks = [task(n) for n in range(50)]
    grown = split_by_group(tasks, recorded(split_by_group(tasks[:40], {}, 0)), 0)
    assert split_by_group(tasks, recorded(grown), 0) == grown
