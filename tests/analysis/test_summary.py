import numpy as np
import pandas as pd
import pytest
from made_runs import episode, lost, manifest_for, write_run
from scipy import stats

from patternbench.analysis.load import load_runs
from patternbench.analysis.statistics import interval
from patternbench.analysis.summary import frontier, summarise


def only_arm(path, episodes):
    [arm] = summarise(load_runs(write_run(path, episodes)))
    return arm


def test_single_episodes_get_wilson(tmp_path):
    arm = only_arm(tmp_path, [episode(f"t{n}", correct=n < 8, latency_s=n) for n in range(10)])
    assert (arm.accuracy, arm.ci_low, arm.ci_high) == pytest.approx((0.8, 0.4902, 0.9433), abs=1e-4)
    assert (arm.latency_p50_s, arm.latency_p95_s) == pytest.approx((4.5, 8.55))


def test_repeats_are_averaged_within_a_task_first(tmp_path):
    easy = [episode("easy", repeat=n, correct=n < 3) for n in range(4)]
    arm = only_arm(tmp_path, easy + [episode("hard", repeat=n, correct=False) for n in range(2)])
    assert arm.accuracy == 0.375
    assert arm.pass_hat_k == {1: 0.375, 2: 0.25}


def test_identical_repeats_add_no_evidence(tmp_path):
    episodes = [episode(f"t{n}", repeat=r, correct=n < 8) for n in range(10) for r in range(5)]
    arm, exact = only_arm(tmp_path, episodes), stats.binomtest(8, 10).proportion_ci()
    assert arm.ci_low <= exact.low < exact.high <= arm.ci_high


def test_korn_graubard_against_a_worked_case(tmp_path):
    # Groups score 3, 3, 2 and 0 of 3: the variance is 4/3 * 6/144 = 1/18, as for 4 lone tasks.
    right = [3, 3, 2, 0]
    episodes = [
        episode(f"{g}-{n}", group=str(g), correct=n < right[g]) for g in range(4) for n in range(3)
    ]
    size = 4 * (2.200985 / 3.182446) ** 2
    arm = only_arm(tmp_path, episodes)
    assert arm.ci_low == pytest.approx(stats.beta.ppf(0.025, size * 2 / 3, size / 3 + 1), 1e-4)


def test_one_group_is_no_evidence(tmp_path):
    arm = only_arm(tmp_path, [episode(f"t{n}", group="g") for n in range(9)])
    assert (arm.ci_low, arm.ci_high) == (0, 1)


@pytest.mark.parametrize(("groups", "size", "truth"), [(5, 4, 0.5), (6, 10, 0.8), (30, 2, 0.9)])
def test_intervals_cover_the_truth_when_groups_differ(groups, size, truth):
    rng, covered = np.random.default_rng(0), 0
    cluster = np.repeat(np.arange(groups), size)
    for _ in range(300):
        right = rng.binomial(1, rng.beta(4 * truth, 4 * (1 - truth), groups)[cluster])
        low, high = interval(
            pd.DataFrame({"n": 1, "right": right, "score": right, "cluster": cluster})
        )
        covered += low <= truth <= high
    assert covered / 300 >= 0.93


def test_a_server_error_is_shown_and_flatters_nothing(tmp_path):
    failed = episode("t1", outcome="timeout", correct=False)
    arm = only_arm(tmp_path, [episode(), failed, lost("t2"), lost("t3"), lost("t4")])
    assert (arm.episodes, arm.graded, arm.accuracy, arm.complete) == (5, 2, 0.5, False)
    assert (arm.latency_p50_s, arm.input_tokens_mean, arm.tool_calls_mean) == (2, 100, 1)
    assert arm.outcomes == {"server_error": 3, "answered": 1, "timeout": 1}


def test_unknown_counts_give_a_lower_bound_from_the_steps(tmp_path):
    steps = [{"kind": "model", "role": "agent", "input_tokens": n} for n in (500, None, 200)]
    arm = only_arm(tmp_path, [episode(), episode("t1", input_tokens=None, steps=steps)])
    assert (arm.input_tokens_mean, arm.input_tokens_lower_bound) == (400, True)
    assert (arm.output_tokens_mean, arm.output_tokens_lower_bound) == (10, False)


def test_an_arm_yet_to_start_has_no_figures(tmp_path):
    write_run(tmp_path, [episode()], manifest_for([episode(), episode(pattern="rewoo")]))
    arm = summarise(load_runs(tmp_path))[1]
    assert (arm.label, arm.missing, arm.accuracy, arm.tokens_mean) == ("rewoo", 1, None, None)


def test_another_seed_is_another_repeat(tmp_path):
    a = write_run(tmp_path / "a", [episode()])
    [arm] = summarise(load_runs(a, write_run(tmp_path / "b", [episode(correct=False)], seed=1)))
    assert (arm.episodes, arm.tasks, arm.accuracy) == (2, 1, 0.5)


def test_frontier():
    assert frontier([(5, 0.9), (1, 0.2), (6, 0.9), (1, 0.1), (3, 0.5), (3, 0.5)]) == [1, 4, 5, 0]
