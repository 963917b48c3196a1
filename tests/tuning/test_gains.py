import random

import pandas as pd
import pytest
from made_runs import PATTERNS, episode, lost, write_run

from patternbench.analysis import Findings
from patternbench.analysis.comparisons import Scores
from patternbench.analysis.gains import gain_interval
from patternbench.analysis.load import load_runs
from patternbench.records.settings import Limits
from patternbench.records.tuning import TunedPattern, Tuning
from patternbench.tuning.validation import Contest


@pytest.mark.parametrize(("tasks", "size"), [(10, 1), (40, 1), (60, 5)])
def test_a_model_that_ignores_its_prompt_has_a_gain_claimed_in_at_most_5_percent(tasks, size):
    """At its worst: every pattern has a winner by luck, and each group's verdicts flip together."""
    rng, trials, claimed = random.Random(tasks), 100, 0
    for _ in range(trials):
        rows = [
            (f"{pattern}{ending}", str(group * size + n), str(group), correct)
            for pattern in PATTERNS
            for ending in ("", "-tuned")
            for group in range(tasks // size)
            for correct in [rng.random() < 0.5]
            for n in range(size)
        ]
        frame = pd.DataFrame(rows, columns=["arm", "task", "group", "correct"])
        scores = Scores(frame.assign(suite="s", task_version="", seed=0, repeat=0))
        lows = (gain_interval(scores, p, f"{p}-tuned", len(PATTERNS))[0] for p in PATTERNS)
        claimed += max(lows) > 0
    assert claimed <= 0.05 * trials


def measured(folder, before, look=1):
    tasks = [f"t{n}" for n in range(len(before))]
    records = [
        lost(task) if right is None else episode(task, correct=right)
        for task, right in zip(tasks, before, strict=True)
    ]
    records += [episode(task, pattern="react-tuned") for task in tasks]
    pattern = TunedPattern(pattern="react", variant="react-tuned")
    tuning = Tuning(patterns=[pattern], holdout=tasks, look=look, shares_groups=False)
    [gain] = Findings(load_runs(write_run(folder, records, tuning=tuning))).gains
    return gain


def test_looks_and_lost_episodes_widen_the_interval(tmp_path):
    before = [False] * 8 + [True] * 12
    first = measured(tmp_path / "first", before)
    assert 0 < first.low < 0.4 < first.high
    assert measured(tmp_path / "third", before, look=3).low < first.low
    assert measured(tmp_path / "lost", [None] * 7 + before[7:]).low < 0


def records(verdicts, **fields):
    return {f"t{n}": episode(f"t{n}", correct=v, **fields) for n, v in enumerate(verdicts)}


def test_a_candidate_must_get_more_right_and_pay_for_its_tokens():
    best = records([True] * 10 + [False] * 10)
    contest, one_more = Contest(best, 0.02, Limits()), [True] * 11 + [False] * 9
    assert contest.is_won(records(one_more))
    assert not contest.is_won(records([True] * 10 + [False] * 10, input_tokens=1))
    assert not contest.is_won(records(one_more, input_tokens=1000))
    assert not Contest(best, 0, Limits(max_tokens=100)).is_won(records(one_more))


def test_tasks_that_a_candidate_has_not_met_never_help_it():
    contest = Contest(records([False, True, True, False]), 0, Limits())
    assert not contest.is_won(records([True]))
    assert not contest.is_lost(records([True, False]))
    assert contest.is_lost(records([False, False]))
