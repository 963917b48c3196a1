import json
import math

import numpy as np
import pytest
import simulation
from click.testing import CliRunner
from made_runs import episode, lost, manifest_for, write_run

from patternbench.analysis import Findings
from patternbench.analysis.load import load_runs
from patternbench.analysis.pick import confidence, highest
from patternbench.analysis.statistics import ALPHA, Pairing
from patternbench.cli.results import recommend
from patternbench.records.episode import Message, ModelStep
from patternbench.records.manifest import Options
from patternbench.records.settings import Limits, Price, Prices
from patternbench.report.advice import advise


def arm(pattern, right, tasks=60, **fields):
    """It gets the first `right` tasks right."""
    return [episode(f"t{n}", pattern=pattern, correct=n < right, **fields) for n in range(tasks)]


@pytest.fixture
def study(tmp_path):
    def build(*arms, prices=None, **limits):
        run = write_run(tmp_path / "run", [record for one in arms for record in one])
        return Findings(load_runs(run), Limits(**limits), prices or Prices())

    return build


def said(findings):
    return " ".join(advise(findings))


def test_a_clear_winner(study):
    found = study(arm("react", 50), arm("rewoo", 30, input_tokens=10), arm("direct", 5))
    assert (found.recommendation.verdict, found.recommendation.direct) == ("clear", "beaten")
    assert advise(found)[0] == "Ship react: it was the most accurate arm."
    assert advise(found)[1].startswith("Sure: ")
    assert found.recommendation.cheaper == []


def test_a_cheaper_arm_that_is_not_shown_to_be_worse(study):
    found = study(arm("react", 50), arm("rewoo", 47, input_tokens=12))
    [rival] = found.recommendation.cheaper
    assert (rival.arm.label, rival.cost_ratio) == ("rewoo", pytest.approx(0.2))
    assert 3 / 60 < rival.could_be_worse_by < 0.15
    assert "Fairly sure: with 95% confidence, no arm is better by more than 3 points" in said(found)
    assert "holds for weights from 0 to 0.022" in said(found)
    thrifty = Findings(found.runs, cost_weight=0.05)
    assert thrifty.recommendation.ship.holds_from == pytest.approx(0.05 / math.log2(5))
    for part in ("Ship rewoo", "up to 12 points", "takes 20% of the tokens", "Not sure: "):
        assert part in said(thrifty)


@pytest.mark.parametrize(("tokens", "bound"), [(100, 20), (99, 21)])
def test_a_share_of_an_undercounted_cost_is_a_bound_that_is_rounded_up(study, tokens, bound):
    react = arm("react", 50, flags=["undercounted"], input_tokens=tokens)
    found = study(react, arm("rewoo", 48, input_tokens=12))
    assert f"takes at most {bound}% of the tokens" in said(found)


def test_an_arm_with_nothing_right_is_not_shipped_for_its_cost(study):
    found = study(arm("react", 2, input_tokens=90_000), arm("direct", 0))
    assert (found.recommendation.ship.label, found.recommendation.ship.holds_to) == ("react", None)


@pytest.mark.parametrize(
    ("arms", "tasks", "size"), [(2, 60, 1), (6, 20, 1), (6, 300, 1), (4, 120, 6)]
)
def test_the_bound_covers_the_true_gap(arms, tasks, size):
    rng, covered = np.random.default_rng(arms), []
    for _ in range(400):
        accuracies = 0.5 + rng.uniform(0, 0.15, arms)
        right, groups = simulation.scores(rng, accuracies, tasks, size)
        picked = highest(right.mean(axis=1), rng.uniform(8, 12, arms), [True] * arms, 0.02)
        pairs = (Pairing(rival - right[picked], groups) for rival in np.delete(right, picked, 0))
        bound = max(0, *(pair.interval(confidence(ALPHA, arms))[1] for pair in pairs))
        covered.append(accuracies.max() - accuracies[picked] <= bound)
    print(f"{arms} arms, {tasks} tasks in groups of {size}: covered in {np.mean(covered):.1%}")
    assert np.mean(covered) >= 0.95


def test_a_tie_goes_to_the_cheaper(study):
    found = study(arm("react", 40), arm("rewoo", 40, input_tokens=12))
    assert found.recommendation.best.label == "rewoo"


def test_a_tie_holds_from_zero_and_not_minus_zero(study):
    tied = arm("react", 40), arm("rewoo", 40, input_tokens=40)
    assert "weights from 0 to" in said(study(*tied, arm("direct", 5, input_tokens=1)))


def test_too_few_groups(study):
    found = study(arm("react", 60, group="one"), arm("rewoo", 0, group="one"))
    assert found.recommendation.verdict == "not_enough_evidence"
    assert "A guess: there are too few independent results" in said(found)


@pytest.mark.parametrize(
    ("limits", "best"),
    [
        ({"max_latency": 5}, "rewoo"),
        ({"max_tokens": 500}, "rewoo"),
        ({"min_accuracy": 0.5, "max_latency": 2}, "rewoo"),
        ({"min_accuracy": 0.51, "max_latency": 2}, None),
    ],
)
def test_limits(study, limits, best):
    found = study(arm("react", 55, latency_s=9, input_tokens=900), arm("rewoo", 30), **limits)
    assert getattr(found.recommendation.best, "label", None) == best
    assert ("No arm meets your limits" in said(found)) == (best is None)


@pytest.mark.parametrize(("right", "standing"), [(40, "as_good"), (38, "unresolved")])
def test_direct_may_be_enough(study, right, standing):
    found = study(arm("react", 40), arm("direct", right))
    assert found.recommendation.direct == standing
    assert "no tools" in said(found)


@pytest.mark.parametrize(
    "fields", [{"input_tokens": None}, {"input_tokens": 5, "flags": ["undercounted"]}]
)
def test_unknown_tokens_are_neither_cheaper_nor_within_a_cap(study, fields):
    found = study(arm("react", 50), arm("rewoo", 50, **fields))
    assert (found.recommendation.best.label, found.recommendation.cheaper) == ("react", [])
    assert found.recommendation.ship.label == "react"
    capped = Findings(found.runs, Limits(max_tokens=50))
    assert capped.recommendation.verdict == "no_arm_meets_limits"


def test_lost_episodes_never_help(study):
    lucky = arm("rewoo", 30, tasks=30) + [lost(f"t{n}", pattern="rewoo") for n in range(30, 60)]
    weak = [episode(f"t{n}", correct=n >= 15) for n in range(60)]
    found = study(lucky, weak)
    [pair] = found.comparisons
    assert (pair.a, pair.tasks, pair.left_out, pair.difference) == ("rewoo", 30, 30, 0.5)
    assert pair.p_adjusted < 0.001
    assert not pair.resolved
    assert (pair.ci_low < -0.25, pair.more_tasks) == (True, None)
    assert found.recommendation.best.label == "react"
    assert "which could change the pick" in said(found)


def test_arms_are_ranked_on_shared_tasks(tmp_path):
    everything = write_run(tmp_path / "a", arm("react", 30))
    easy_only = write_run(tmp_path / "b", arm("rewoo", 20, tasks=25))
    found = Findings(load_runs(everything, easy_only))
    assert (found.recommendation.best.label, found.recommendation.best.accuracy) == ("react", 1)
    assert "leaves out 35 tasks" in said(found)


def test_an_arm_that_has_barely_begun_does_not_shrink_the_comparison(study):
    found = study(arm("react", 50), arm("rewoo", 20), arm("reflexion", 2, tasks=2)).recommendation
    assert (found.best.tasks, list(found.left_out)) == (60, ["reflexion"])
    assert [(rival.arm.label, rival.cost_ratio) for rival in found.unresolved] == [
        ("reflexion", None)
    ]


def test_nothing_right_recommends_nothing(study):
    found = study(arm("react", 0), arm("direct", 0))
    assert said(found) == "Not enough evidence: no arm got a task right."


def test_unequal_repeats_do_not_fool_the_test(study):
    # The arm that ran three times slipped once on a third of the tasks, as the other would have.
    thrice = [e for n in range(3) for e in arm("rewoo", 40 if n == 2 else 60, repeat=n)]
    [pair] = study(arm("react", 60), thrice).comparisons
    assert (pair.difference, pair.p_value) == (pytest.approx(1 / 9), 1)


@pytest.mark.parametrize(
    "changed",
    [
        {"server": {"version": "0.31.0"}},
        {"suites": {"s": {"parts": {"instructions": "new"}, "tasks": {}}}},
    ],
)
def test_another_server_or_a_reworked_suite_is_not_pooled(tmp_path, changed):
    old = write_run(tmp_path / "a", arm("react", 6))
    new = write_run(tmp_path / "b", arm("react", 54), **changed)
    assert sorted(a.accuracy for a in Findings(load_runs(old, new)).arms) == [0.1, 0.9]


def test_other_settings_make_another_arm(tmp_path):
    cold = write_run(tmp_path / "a", arm("react", 55))
    warm = write_run(tmp_path / "b", arm("react", 20), options=Options(temperature=1))
    assert Findings(load_runs(cold, warm)).recommendation.best.label == "react (temperature 0.0)"


def test_money(study):
    prices = Prices(input=2, output=10, models={"big": Price(gpu_hour=1.8)})
    found = study(arm("react", 30), arm("rewoo", 31, model="big"), prices=prices)
    assert [(a.money_mean, a.money_per_correct) for a in found.arms] == [
        pytest.approx((0.001, 0.001 * 60 / 31)),
        pytest.approx((0.0003, 0.0006)),
    ]
    assert (found.arms[1].input_tokens_per_correct, found.arms[1].output_tokens_mean) == (200, 10)
    assert "takes 30% of the money" in said(found)


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "run", arm("react", 55, latency_s=9) + arm("rewoo", 30))
    (tmp_path / "bench.toml").write_text("[limits]\nmax_latency = 5\n")
    assert "Ship rewoo: it is the only arm within" in CliRunner().invoke(recommend, ["run"]).output
    found = json.loads(CliRunner().invoke(recommend, ["run", "--json", "--max-latency=9"]).output)
    assert (found["verdict"], found["best"]["pattern"]) == ("clear", "react")
    assert (found["ship"]["label"], found["ship"]["behind_at_most"]) == ("react", 0)


def test_nothing_to_go_on(tmp_path):
    for name, episodes in (("empty", []), ("lost", [lost()])):
        found = Findings(load_runs(write_run(tmp_path / name, episodes, manifest_for([episode()]))))
        assert found.recommendation.verdict == "no_data"


@pytest.mark.parametrize(
    ("other", "named"),
    [("hf:Acme/big-2", "big-1"), ("hf:Acme2/big-1", "hf:Acme/big-1"), ("m", "big-1")],
)
def test_a_model_has_a_short_name_if_that_is_unique(study, other, named):
    found = study(arm("react", 50, model="hf:Acme/big-1"), arm("react", 5, model=other))
    assert advise(found)[0].startswith(f"Ship react · {named}:")
    assert found.recommendation.best.label == "react · hf:Acme/big-1"


def test_only_a_control_that_is_still_open_is_called_unbeaten(study):
    found = study(arm("react", 40), arm("direct", 0), arm("direct", 38, model="big"))
    assert "shown to beat direct · big, which has no tools" in said(found)


@pytest.mark.parametrize(
    ("model", "prices", "cost", "picked"),
    [
        ("m", None, "tokens", "rewoo"),
        ("big", None, "model time", "react"),
        ("big", Prices(input=1), "money", "rewoo"),
    ],
)
def test_across_models_the_cost_is_model_time(study, model, prices, cost, picked):
    queued = arm("react", 40, latency_s=9, waiting_s=4, steps=[ModelStep(role="a", duration_s=5)])
    slow = arm("rewoo", 40, model=model, input_tokens=90, steps=[ModelStep(role="a", duration_s=2)])
    found = study(queued, slow, prices=prices)
    assert (found.recommendation.cost, found.recommendation.ship.pattern) == (cost, picked)
    assert sorted(one.model_s_mean for one in found.arms) == [1, 2]
    assert f"halving the {cost}" in said(found)


@pytest.mark.parametrize(("kept", "prompt"), [(1, 100), (0, 100 + len("[user] Go.") + 32)])
def test_a_call_without_counts_costs_at_most_its_prompt_and_a_whole_reply(study, kept, prompt):
    asked, again = ([Message(role="user", content=text)] for text in ("Go.", "Again."))
    steps = [
        ModelStep(role="a", prompt=asked),
        ModelStep(role="a", prompt_kept=kept, prompt=again, input_tokens=100, output_tokens=10),
    ]
    lean = arm("rewoo", 60)
    lean[0] = episode(pattern="rewoo", input_tokens=None, output_tokens=None, steps=steps)
    found = study(arm("react", 60, input_tokens=500), lean, prices=Prices(input=0, output=1))
    most = 110 + (prompt + 768) / 60
    assert found.arms[1].tokens_at_most == pytest.approx(most)
    assert found.arms[1].money_at_most == pytest.approx((10 + 768 / 60) / 1e6)
    for cap, picked in ((None, "rewoo"), (most + 1, "rewoo"), (most - 1, None)):
        ship = Findings(found.runs, Limits(max_tokens=cap)).recommendation.ship
        assert (ship and ship.label) == picked


def test_two_versions_of_a_tool_are_compared_on_the_same_tasks(tmp_path):
    runs = []
    for name, right in (("old", 20), ("new", 50)):
        manifest = manifest_for(episodes := arm("react", right))
        manifest.suites["s"].parts["tools.py"] = name
        runs.append(write_run(tmp_path / name, episodes, manifest))
    for order in (runs, runs[::-1]):
        found = Findings(load_runs(order))
        assert (found.recommendation.verdict, found.comparisons[0].tasks) == ("clear", 60)
        assert f"It was measured in {runs[1].as_posix()}." in said(found)


def test_a_slow_tail_breaks_only_the_limit_on_p95(study):
    tail = [episode(f"t{n}", latency_s=30 if n < 6 else 1) for n in range(60)]
    found = study(tail, arm("rewoo", 30), max_latency=5)
    assert found.recommendation.ship.label == "react"
    strict = Findings(found.runs, Limits(p95_latency=5))
    assert strict.recommendation.ship.label == "rewoo"
    assert "95th percentile of latency is 30.00 s" in said(strict)


def test_a_prompt_with_no_count_is_bounded_by_its_size_and_the_arms_other_calls(study):
    rules = Message(role="system", content="Be brief. " * 30)

    def direct(task, inputs, outputs):
        counts = {"input_tokens": inputs, "output_tokens": outputs}
        prompt = [rules, Message(role="user", content=f"问 {task}")]
        return episode(
            task,
            pattern="direct",
            steps=[ModelStep(role="agent", prompt=prompt, **counts)],
            **counts,
        )

    cheap = [direct("t0", None, None), *(direct(f"t{n}", 100, 10) for n in range(1, 30))]
    found = study(cheap, arm("react", 30, tasks=30, input_tokens=200))
    most = 100 + len("[user] 问 t0".encode()) + 32 + Options().num_predict
    assert found.arms[0].tokens_at_most == pytest.approx((29 * 110 + most) / 30)
    assert found.recommendation.ship.label == "direct"
