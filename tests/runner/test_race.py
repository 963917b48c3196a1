from types import SimpleNamespace

import numpy as np
import pytest
import replays
from bench import competent
from fake_ollama import reply
from made_runs import episode, manifest_for

from patternbench import load_runs
from patternbench.analysis import Findings
from patternbench.analysis.costs import TokenBounds
from patternbench.errors import InputError
from patternbench.gate import write_baseline
from patternbench.records.episode import Arm, ModelStep
from patternbench.records.manifest import Plan
from patternbench.records.settings import Limits
from patternbench.report import text
from patternbench.report.advice import advise
from patternbench.runner.race import Race, rounds


def simulate(rng, accuracies, tasks=300, limits=None, **fields):
    """The arms that last, and the share of all episodes that was ran."""
    arms = [Arm(str(number), "m", "json") for number in range(len(accuracies))]
    plan = Plan(arms=arms, tasks={"s": list(map(str, range(tasks)))}, repeats=1)
    race, ran = Race(plan, limits or Limits()), 0
    for part in rounds(plan):
        for arm in race.running:
            number = int(arm.pattern)
            usual = {"suite": "s", "group": None, "repeat": 0, "key": SimpleNamespace(arm=arm)}
            usual |= {"latency_s": 1 + number, "tokens": 10} | fields
            for task in part["s"]:
                correct = None if accuracies[number] is None else rng.random() < accuracies[number]
                race.finished(SimpleNamespace(task=task, is_unsure=False, correct=correct, **usual))
                ran += 1
        race.judge(part)
    return [int(arm.pattern) for arm in race.running], ran / tasks / len(arms)


def test_it_keeps_the_best_arm_on_under_half_the_episodes():
    rng = np.random.default_rng(7)
    trials = [simulate(rng, np.linspace(0.2, 0.8, 12)) for _ in range(200)]
    kept, ran = np.mean([(11 in left, share) for left, share in trials], axis=0)
    print(f"kept {kept:.1%}, ran {ran:.1%}")
    assert kept >= 0.95
    assert ran <= 0.5


def test_equal_arms_are_seldom_dropped():
    rng = np.random.default_rng(8)
    assert np.mean([0 not in simulate(rng, [0.5] * 3)[0] for _ in range(200)]) <= 0.05


@pytest.mark.parametrize(
    ("accuracies", "given", "left"),
    [
        ([0, 1], {}, [1]),
        ([0, 1], {"limits": Limits(max_latency=1.5)}, [0, 1]),
        ([0, 1], {"limits": Limits(max_tokens=99), "tokens": None}, [0, 1]),
        ([0, 1], {"group": "all"}, [0, 1]),
        ([None, 1], {}, [0, 1]),
    ],
)
def test_only_real_evidence_from_an_arm_within_the_limits_counts(accuracies, given, left):
    assert simulate(np.random.default_rng(0), accuracies, **given)[0] == left


def test_a_race_weighs_tasks_as_accuracy_does():
    """One arm wins a group of 60 tasks, and the other wins 40 lone ones."""
    groups = np.maximum(np.arange(100), 59)
    right = np.array([groups == 59, groups > 59], dtype=float)
    table = replays.evenly_priced(right, groups).shuffled(np.random.default_rng(0))
    assert [*replays.race(table, 0)][-1][:2] == (200, 0)


def test_rounds_mix_the_suites():
    tasks = {"a": list(map(str, range(60))), "b": list(map(str, range(15)))}
    parts = list(rounds(Plan(arms=[], tasks=tasks, repeats=1)))
    assert [(len(part["a"]), len(part["b"])) for part in parts] == [(20, 5)] * 3
    assert {suite: [task for part in parts for task in part[suite]] for suite in "ab"} == tasks


def test_a_race_across_models_is_marked_and_can_be_finished(bench):
    bench.tasks(50)
    bench.server.models["weak:latest"] = ["completion", "tools"]
    chosen = {"models": ["weak", "fake"], "patterns": "direct", "reuse_worker": True}

    def chat(body):
        return reply("7", eval_count=1) if body["model"] == "weak" else competent(body)

    for _ in range(2):
        assert len(bench.run(chat, race=True, **chosen)) == len(bench.server.requests) == 75
    findings = Findings(load_runs(bench.out))
    assert (bench.result.problem, findings.runs.missing) == (None, 0)
    assert list(map(text.name, findings.arms)) == ["direct · fake", "direct · weak †"]
    assert (findings.comparisons[0].tasks, findings.comparisons[0].difference) == (25, 1)
    assert advise(findings)[0].startswith("Ship direct · fake: it was the most accurate arm")
    assert advise(findings)[1].startswith("Sure: ")
    thrifty = Findings(findings.runs, Limits(max_tokens=105))
    assert advise(thrifty)[0].startswith("Not enough evidence: only direct · weak met your limits")
    with pytest.raises(InputError, match="a raced run makes no baseline"):
        write_baseline(bench.out, "base.json")

    assert len(bench.run(**chosen)) == 100
    write_baseline(bench.out, "base.json")
    assert not load_runs(bench.out).arms["dropped"].any()
    with pytest.raises(InputError, match="begun in full"):
        bench.run(race=True, **chosen)


def test_a_race_is_not_sharded(bench):
    with pytest.raises(InputError, match="race does not combine with shard"):
        bench.run(race=True, shard="1/2")


@pytest.mark.parametrize("gap", ["unsure", "uncounted"])
def test_a_rival_with_a_gap_can_still_beat_an_arm(gap):
    counts = {"input_tokens": None, "output_tokens": None}
    fields = {
        "unsure": {"correct": None, "unsure": True},
        "uncounted": {"steps": [ModelStep(role="agent")], **counts},
    }[gap]
    records = [episode("t0", **fields), *(episode(f"t{n}") for n in range(1, 25))]
    records += [episode(f"t{n}", pattern="direct", correct=False) for n in range(25)]
    manifest = manifest_for(records)
    race = Race(manifest.plans[0], Limits(max_tokens=1000), bounds=TokenBounds(manifest))
    for record in records:
        race.finished(record)
    assert [drop.arm.pattern for drop in race.judge(race.plan.tasks)] == ["direct"]
