from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from simulation import scores

from patternbench.analysis.statistics import (
    Pairing,
    detectable_gap,
    holm,
    interval,
    tasks_to_resolve,
)

# Tasks, the size of their groups, and repeats.
WORLDS = [(n, size, k) for n in (20, 60, 300) for size, k in ((1, 1), (4, 1), (1, 3))]
quick = settings(derandomize=True, deadline=None, max_examples=40)


def flips(wins, losses, tasks, size=1):
    differences = [1] * wins + [-1] * losses + [0] * (tasks - wins - losses)
    return Pairing(differences, np.arange(tasks) // size)


@pytest.mark.parametrize(("tasks", "size", "repeats"), WORLDS)
def test_intervals_cover(tasks, size, repeats):
    rng, trials = np.random.default_rng(1), 1000
    covered = gaps_covered = 0
    for _ in range(trials):
        truth = rng.uniform(0.05, 0.95, 2)
        (a, b), groups = scores(rng, truth, tasks, size, repeats)
        frame = pd.DataFrame({"score": a, "n": repeats, "right": a * repeats, "cluster": groups})
        low, high = interval(frame)
        covered += low <= truth[0] <= high
        low, high = Pairing(a - b, groups).interval()
        gaps_covered += low <= truth[0] - truth[1] <= high
    print(f"covered {covered / trials:.1%}, gaps {gaps_covered / trials:.1%}")
    assert min(covered, gaps_covered) >= 0.93 * trials


@pytest.mark.parametrize(
    ("tasks", "size", "repeats", "arms"),
    [*((*world, 2) for world in WORLDS), (60, 1, 1, 4), (300, 4, 1, 4)],
)
def test_equal_arms_are_seldom_called_different(tasks, size, repeats, arms):
    rng, trials, alarms = np.random.default_rng(2), 1000, 0
    for _ in range(trials):
        found, groups = scores(rng, np.full(arms, rng.uniform(0.2, 0.8)), tasks, size, repeats)
        p_values = [Pairing(a - b, groups).p_value() for a, b in combinations(found, 2)]
        alarms += min(holm(p_values)) <= 0.05
    print(f"false alarms {alarms / trials:.1%}")
    assert alarms <= 0.06 * trials


@quick
@given(st.integers(0, 60), st.integers(0, 60))
def test_on_independent_tasks_it_is_mcnemar(wins, losses):
    expected = stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1
    assert flips(wins, losses, 130).p_value() == pytest.approx(expected, rel=1e-6)


@quick
@given(st.lists(st.integers(-9, 9), min_size=2, max_size=9))
def test_on_groups_it_is_scipys_permutation_test(thirds):
    sums = np.array(thirds)
    expected = stats.permutation_test((sums,), np.sum, permutation_type="samples").pvalue
    halves = np.repeat(sums / 6, 2)
    assert Pairing(halves, np.arange(len(halves)) // 2).p_value() == pytest.approx(expected)


def test_a_group_counts_once():
    assert flips(12, 0, 24).p_value() < 0.001
    assert flips(12, 0, 24, size=6).p_value() == 0.5


def test_uneven_repeats_still_give_a_sound_p_value():
    rng = np.random.default_rng(0)
    differences = rng.normal(0.03, 0.3, 400)
    expected = stats.ttest_1samp(differences, 0).pvalue
    assert Pairing(differences, range(400)).p_value() == pytest.approx(expected, abs=0.005)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
    assert holm([]) == []


def test_agreement_on_a_few_tasks_proves_little():
    low, high = flips(0, 0, 10).interval()
    assert low < -0.2 < 0.2 < high


@pytest.mark.parametrize(("tasks", "gap"), [(50, 0.22), (100, 0.15), (200, 0.11)])
def test_the_detectable_gap_is_found_four_times_in_five(tasks, gap):
    split = round(0.3 * tasks)
    found = detectable_gap(flips(split // 2, split - split // 2, tasks), 0.025)
    assert found == pytest.approx(gap, abs=0.02)
    chances = [(0.3 + found) / 2, (0.3 - found) / 2, 0.7]
    draws = np.random.default_rng(3).multinomial(tasks, chances, 500)
    assert 0.75 < np.mean([flips(w, n, tasks).p_value() <= 0.05 for w, n, _ in draws]) < 0.9


def test_groups_and_correction_widen_the_detectable_gap():
    plain = detectable_gap(flips(20, 20, 120), 0.025)
    assert detectable_gap(flips(20, 20, 120, size=4), 0.025) > 1.5 * plain
    assert detectable_gap(flips(20, 20, 120), 0.0025) > plain
    assert detectable_gap(flips(0, 0, 120), 0.025) > 0.04
    assert detectable_gap(flips(20, 0, 120, size=24), 0.025) is None


def test_more_tasks_are_enough_to_show_the_gap():
    times = 1 + tasks_to_resolve(flips(12, 8, 60), 0.025) / 60
    grown = flips(round(12 * times), round(8 * times), round(60 * times))
    assert detectable_gap(grown, 0.025) == pytest.approx(4 / 60, abs=0.001)
    assert tasks_to_resolve(flips(5, 5, 60), 0.025) is None
