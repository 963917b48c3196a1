"""Figures of time come from episodes that ran alone and warm, on the same tasks for every arm."""

import json
import random
from statistics import median

import pytest
from made_runs import episode, lost, made_episodes, write_run

from patternbench.analysis import Findings
from patternbench.analysis.load import load_runs
from patternbench.records.episode import COLD, RERUN_ALONE
from patternbench.records.settings import Limits, Prices
from patternbench.report import exports
from patternbench.report.advice import advise
from patternbench.report.notes import notes
from patternbench.report.page import page_data

UNFAIR = [{"concurrency": 8}, {"flags": [COLD]}, {"flags": [RERUN_ALONE]}]


def slowed(record):
    steps = [
        step.model_copy(update={"duration_s": 50 * step.duration_s, "prefill_s": 40})
        for step in record.steps
    ]
    return record.model_copy(update={"latency_s": 50 * record.latency_s, "steps": steps})


@pytest.mark.parametrize("seed", range(3))
def test_no_figure_depends_on_the_times_of_an_untimed_task(tmp_path, seed):
    rng = random.Random(seed)
    made = made_episodes(["react"], models=["m", "n"], tasks=8, repeats=2, seed=seed)
    episodes = [
        one.model_copy(update=rng.choice(UNFAIR)) if one.task > "t1" and rng.random() < 0.3 else one
        for one in made
    ]
    untimed = {one.task for one in episodes if not one.alone_and_warm}
    episodes[0] = lost("t0", concurrency=8)
    episodes[-1] = lost("t7", model="n", repeat=1)
    episodes[-2].concurrency = 8
    untimed.add("t7")
    slower = [slowed(one) if one.task in untimed else one for one in episodes]
    limits, prices = Limits(p95_latency=40), Prices(gpu_hour=1) if seed else Prices()

    def findings(name, records):
        # Each model has a run of its own.
        parts = ([one for one in records if one.model == model] for model in "mn")
        runs = [write_run(tmp_path / name / own[0].model, own) for own in parts]
        return Findings(load_runs(runs), limits, prices)

    found, other = findings("a", episodes), findings("b", slower)
    assert json.dumps(exports.summary(found)) == json.dumps(exports.summary(other))
    assert page_data(found)["episodes"] == page_data(other)["episodes"]
    for arm in found.arms:
        ran = [one for one in episodes if one.model == arm.model and one.correct is not None]
        times = [one.latency_s for one in ran if one.task not in untimed]
        assert (arm.timed_episodes, arm.latency_p50_s) == (len(times), pytest.approx(median(times)))
        assert found.breakdown.seconds.loc[arm.label].sum() == pytest.approx(
            sum(times) / len(times)
        )
        assert arm.graded == len(ran)
    for said in (notes(found), advise(found)):
        assert f"the {8 - len(untimed)} of 8 tasks on which every episode ran alone" in str(said)


@pytest.mark.parametrize(
    ("first", "second", "timed", "words"),
    [
        ({"flags": [COLD]}, {}, ["b"], ["2 of 4 episodes", "alone and warm"]),
        ({"flags": [COLD]}, {"concurrency": 4}, ["a"], ["ran alone.", "Cold latency"]),
        ({}, {"flags": [RERUN_ALONE]}, ["a"], ["beside others: 1 episode"]),
        (
            {"concurrency": 4, "outcome": "timeout", "correct": False},
            {"concurrency": 4},
            ["a", "b"],
            ["Contended", "1 of them timed out", "with 2 that ran alone", "may not compare"],
        ),
    ],
)
def test_the_notes_say_what_times_rest_on(tmp_path, first, second, timed, words):
    others = [episode(task, pattern="rewoo") for task in "ab"]
    runs = load_runs(write_run(tmp_path, [episode("a", **first), episode("b", **second), *others]))
    assert runs.episodes.loc[runs.episodes["timed"], "task"].tolist() == 2 * timed
    said = " ".join(notes(Findings(runs)))
    assert [part for part in words if part not in said] == []


def test_an_unknown_time_is_neither_free_nor_within_a_limit(tmp_path):
    # The arms were timed only on tasks that they do not share.
    runs = load_runs(
        write_run(
            tmp_path / name,
            [episode(name, pattern=name), *(episode(t, pattern=name, concurrency=4) for t in "ab")],
        )
        for name in ("react", "rewoo")
    )
    found = Findings(runs, Limits(max_latency=100)).recommendation
    assert set(found.outside_limits.values()) == {"its latency is not known"}
    priced = Findings(runs, prices=Prices(gpu_hour=1))
    assert priced.recommendation.ship.arm.money_mean is None
    assert "with an unknown latency" in " ".join(advise(priced))
