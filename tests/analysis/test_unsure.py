"""Answers that a rule could not call right or wrong, in the figures, the pick and the gate."""

import json
import random
from itertools import product
from pathlib import Path

import pytest
from made_runs import episode, lost, write_run

from patternbench.analysis import Findings
from patternbench.analysis.load import load_runs
from patternbench.errors import InputError
from patternbench.gate import gate, write_baseline
from patternbench.records.settings import Limits
from patternbench.report import exports, text
from patternbench.report.advice import advise
from patternbench.report.answer import answer
from patternbench.report.notes import notes
from patternbench.report.tables import tables
from patternbench.report.write import write_report


def arm(pattern, verdicts, **fields):
    """A task for each letter: r(ight), w(rong) or u(nsure)."""
    fields = {"pattern": pattern, "answer": pattern, "tags": ["chain"]} | fields
    return [
        episode(f"t{n}", correct={"r": True, "w": False}.get(v), unsure=v == "u", **fields)
        for n, v in enumerate(verdicts)
    ]


@pytest.fixture
def study(tmp_path_factory):
    def build(*arms, **limits):
        records = [record for one in arms for record in one]
        run = write_run(tmp_path_factory.mktemp("run"), records)
        return Findings(load_runs(run), Limits(**limits))

    return build


def test_an_arm_with_unsure_answers_is_complete_and_has_a_range(study):
    found = study(arm("wordy", "rrrrrrwwuu"), arm("terse", "rrrrrrrwww"))
    wordy, terse = found.arms
    assert (wordy.accuracy_low, wordy.accuracy, wordy.accuracy_high) == pytest.approx(
        (0.6, 0.75, 0.8)
    )
    assert (text.accuracy(wordy), text.accuracy(terse)) == ("60-80% (31-94)", "70% (40-89)")
    assert (wordy.contends, found.runs.missing, found.recommendation.ship.label) == (
        True,
        0,
        "wordy",
    )
    assert found.breakdown.causes.loc["wordy"].to_dict() == {"wrong answer": 2}
    assert not any(note.startswith(("*", "The arms have")) for note in notes(found))
    assert "2 unsure answers could change the pick" in answer(found).warnings[0]
    assert answer(found).next_step.command.startswith("patternbench label ")
    row = exports.summary(found)["arms"][0]
    assert (row["accuracy_by_shape"], row["accuracy_by_shape_high"]) == (
        {"chain": 0.6},
        {"chain": 0.8},
    )
    assert max(row["accuracy_under_tokens"].values()) == 0.6
    assert max(row["accuracy_under_tokens_high"].values()) == 0.8


def test_repeats_have_a_range(study):
    found = study(arm("wordy", "ru"), arm("wordy", "uw", repeat=1))
    assert tables(found)["repeats"].rows == [["wordy", "50-100%", "0-50%"]]


@pytest.mark.parametrize("seed", range(6))
def test_bounds_hold_and_provisional_is_exact_however_they_fall(study, seed):
    rng = random.Random(seed)
    sure = ["".join(rng.choices("rw", [3, 1], k=size)) for size in (9, 8)]
    limits = {"min_accuracy": 0.8} if seed % 3 == 2 else {}

    def settled(a, b, c):
        return study(
            arm("one", sure[0] + a), arm("other", b + c + sure[1], input_tokens=300), **limits
        )

    def picked(findings):
        ship = findings.recommendation.ship
        return ship and ship.label

    found, picks = settled(*"uuu"), set()
    for verdicts in product("rw", repeat=3):
        picks.add(picked(then := settled(*verdicts)))
        for before, after in zip(found.arms, then.arms, strict=True):
            assert before.ci_low <= after.ci_low <= after.ci_high <= before.ci_high
        if picked(then) and picked(then) == picked(found):
            bounds = (one.recommendation.ship.behind_at_most for one in (then, found))
            assert next(bounds) <= next(bounds)
    assert found.recommendation.unsure_could_change_pick == (picks != {picked(found)})


@pytest.mark.parametrize(("answer", "is_open"), [("Obama", False), ("Mr Obama", True)])
def test_the_same_unsure_answer_falls_the_same_way_in_both_arms(study, answer, is_open):
    dear = arm("dear", "rrrrwu", answer=answer, input_tokens=300)
    found = study(arm("cheap", "rrrrwu", answer="Obama"), dear)
    assert ("could change the pick" in " ".join(advise(found))) is is_open


def test_with_nothing_surely_right_the_command_is_still_given(study):
    said = answer(study(arm("wordy", "wu")))
    assert "is sure to have got a task right" in said.headline
    assert "patternbench label" in said.next_step.command


def test_an_arm_that_is_all_unsure_is_reported(study, tmp_path):
    found = study(arm("wordy", "uuu"), arm("terse", "rw"), [lost("t2", pattern="terse")])
    write_report(found, tmp_path)
    assert "0-100% (0-100)" in (tmp_path / "report.md").read_text()
    assert '"unsure"' in (tmp_path / "episodes.csv").read_text()
    assert found.recommendation.left_out == {}


def test_a_verdict_in_another_run_wins_over_unsure(tmp_path):
    runs = [write_run(tmp_path / verdict, arm("react", verdict)) for verdict in "wu"]
    assert load_runs(runs).episodes["correct"].tolist() == [False]


@pytest.fixture
def hold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(before, after, replay_of=None, **rules):
        write_baseline(write_run(tmp_path / "old", arm("react", before)), "base.json")
        write_run(tmp_path / "new", arm("react", after), replay_of=replay_of)
        return gate("new", "base.json", **rules)

    return run


@pytest.mark.parametrize("replay_of", [None, "recording"])
@pytest.mark.parametrize(
    ("change", "broke", "fixed"),
    [("ru", 6, 0), ("uw", 6, 0), ("uu", 0, 0), ("wu", 0, 0), ("ur", 0, 6)],
)
def test_the_gate_counts_a_fall_at_either_end(hold, change, broke, fixed, replay_of):
    verdict = hold(*("r" * 10 + letter * 6 for letter in change), replay_of)
    [react] = verdict.arms
    assert (len(react.broke), len(react.fixed)) == (broke, fixed)
    assert verdict.exit_code == bool(broke)
    assert "62.5-100.0% (6 unsure)" in str(verdict)


def test_wrong_to_unsure_makes_up_for_no_drop(hold):
    assert hold("r" * 6 + "w" * 6, "w" * 6 + "u" * 6).exit_code == 1


def test_only_sure_answers_meet_a_rule(hold):
    verdict = hold("rrrrrruuuu", "rrrrrruuuu", min_accuracy=0.7, must_pass=["t9"])
    floor, must = (check.message for check in verdict.checks if check.status == "failed")
    assert floor == "accuracy is 60.0%, against a floor of 70%, without 4 unsure answers"
    assert must.endswith("right 0 of 1 time, with 1 unsure")


def test_a_baseline_stores_them_and_refuses_too_many(hold):
    hold("ru", "ru")
    stored = json.loads(Path("base.json").read_text())
    assert stored["arms"][0]["unsure"] == {"s": {"t1": 1}}
    stored["arms"][0]["unsure"] = {"s": {"t0": 1}}
    Path("base.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match="'s/t0' has more unsure answers"):
        gate("new", "base.json")
