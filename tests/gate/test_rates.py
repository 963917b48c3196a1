"""How often the gate cries wolf, and how often it catches a drop."""

import numpy as np
import pytest

from patternbench.analysis.statistics import ALPHA, Pairing
from patternbench.gate.checks import adjusted_p_values, detectable_drop

ARMS, TRIALS = 5, 500


def pairing(rng, tasks, size, flips, drop):
    """Between identical runs, a share `flips` of answers change. A drop breaks steady ones.

    Tasks of a group flip and break together half of the time.
    """
    groups = np.arange(tasks) // size
    together = rng.random(tasks // size)[groups] < 0.5
    fate = np.where(together, rng.random(tasks // size)[groups], rng.random(tasks))
    return Pairing(np.select([fate < flips / 2, fate < flips + drop], [1, -1]), groups)


def alarms(tasks, size, flips, drop):
    rng, raised = np.random.default_rng(5), 0
    for _ in range(TRIALS):
        arms = [pairing(rng, tasks, size, flips, drop * (n == 0)) for n in range(ARMS)]
        p_values = adjusted_p_values(arms)
        raised += (p_values[0] if drop else min(p_values)) <= ALPHA
    print(f"{tasks} tasks in {size}s, {flips:.0%} flip, drop {drop:.0%}: {raised / TRIALS:.1%}")
    return raised / TRIALS


@pytest.mark.parametrize("flips", [0.1, 0.2])
@pytest.mark.parametrize(("tasks", "size"), [(60, 1), (150, 1), (150, 3), (450, 3)])
def test_false_alarms(tasks, size, flips):
    assert alarms(tasks, size, flips, 0) <= 0.05


@pytest.mark.parametrize("flips", [0.1, 0.2])
@pytest.mark.parametrize(
    ("tasks", "size", "least"), [(60, 1, 0.3), (150, 1, 0.9), (150, 3, 0.5), (450, 3, 0.95)]
)
def test_a_drop_of_twenty_points(tasks, size, least, flips):
    assert alarms(tasks, size, flips, 0.2) >= least


def test_false_alarms_with_unsure_answers():
    """Three answers in ten are unsure, and a fifth of all are drawn afresh."""
    rng, raised = np.random.default_rng(7), 0
    for _ in range(TRIALS):
        before, fresh = rng.choice([0, 0.5, 1], (2, ARMS, 150), p=[0.2, 0.3, 0.5])
        after = np.where(rng.random(before.shape) < 0.2, fresh, before)
        ends = [[Pairing(d, range(150)) for d in f(after) - f(before)] for f in (np.floor, np.ceil)]
        raised += min(adjusted_p_values(*ends)) <= ALPHA
    print(f"150 tasks, 30% unsure: {raised / TRIALS:.1%}")
    assert raised / TRIALS <= 0.05


@pytest.mark.parametrize("size", [1, 3])
def test_the_drop_that_it_says_it_could_catch_is_caught(size):
    rng = np.random.default_rng(6)
    said = np.mean([detectable_drop(pairing(rng, 150, size, 0.15, 0), ARMS) for _ in range(50)])
    assert 0.75 <= alarms(150, size, 0.15, said) <= 0.97
