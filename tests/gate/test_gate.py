import json
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from made_runs import episode, lost, manifest_for, time_boxed, write_run

from patternbench.cli.results import gate as gate_command
from patternbench.errors import IncompleteError, InputError
from patternbench.gate import gate, write_baseline
from patternbench.records.manifest import Options


def arm(right, pattern="react", tasks=40, **fields):
    return [episode(f"t{n}", pattern=pattern, correct=n < right, **fields) for n in range(tasks)]


@pytest.fixture
def hold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(before, after, manifest=None, **rules):
        write_baseline(write_run(tmp_path / "old", before), "base.json")
        write_run(tmp_path / "new", after, manifest_for(after, **manifest or {}))
        return gate("new", "base.json", **rules)

    return run


@pytest.mark.parametrize(("right", "code"), [(30, 0), (40, 0), (26, 0), (25, 1)])
def test_only_a_drop_that_the_test_supports_fails(hold, right, code):
    verdict = hold(arm(30), arm(right))
    assert verdict.exit_code == code
    assert verdict.arms[0].broke == [f"s/t{n}" for n in range(right, 30)]
    assert "could have caught a drop of about" in str(verdict)


def test_it_is_corrected_across_arms(hold):
    assert hold(arm(30) + arm(30, "rewoo"), arm(25) + arm(30, "rewoo")).passed


def test_tasks_of_one_group_are_one_piece_of_evidence(hold):
    verdict = hold(arm(40, group="g"), arm(0, group="g"))
    assert verdict.exit_code == 3
    assert "that takes 5 right in the baseline" in str(verdict)
    assert "and it has 1. Add tasks" in str(verdict)


@pytest.mark.parametrize("right", [4, 5])
def test_power_is_what_a_fall_to_nothing_would_need(hold, right):
    assert hold(arm(right), arm(0)).exit_code == (1 if right == 5 else 3)


def test_a_control_that_was_seldom_right_does_not_hold_up_the_gate(hold):
    verdict = hold(arm(30) + arm(2, "direct"), arm(30) + arm(0, "direct"))
    assert verdict.passed
    assert "direct: no fall in accuracy could have failed" in verdict.sections()["Not checked"][0]


def test_a_floor_gives_a_small_gate_power(hold):
    assert hold(arm(40, group="g"), arm(40, group="g"), min_accuracy=0.9).passed


def test_a_pattern_that_always_crashes_fails_on_any_number_of_tasks(hold):
    assert hold(arm(2), arm(0, outcome="pattern_error", error="boom")).exit_code == 1


def test_further_repeats_are_not_held_against_a_run(hold):
    assert hold(arm(40), arm(40) + arm(30, repeat=1) + arm(40, repeat=2)).arms[0].broke == []


def test_a_replay_fails_on_one_flip_even_if_others_are_fixed(hold):
    after = [episode(f"t{n}", correct=n != 3) for n in range(40)]
    verdict = hold(arm(30), after, {"replay_of": "old"})
    assert (verdict.exit_code, verdict.arms[0].broke) == (1, ["s/t3"])


@pytest.mark.parametrize(("right", "margin", "code"), [(30, 0.1, 0), (27, 0.1, 3), (20, 0.1, 1)])
def test_a_margin(hold, right, margin, code):
    assert hold(arm(30), arm(right), margin=margin).exit_code == code


@pytest.mark.parametrize(
    ("after", "words"),
    [
        (arm(30, "rewoo"), "no results to compare for react"),
        (arm(30, tasks=39), "lacks tasks, or repeats of them: s/t39"),
        ([*arm(5, tasks=39), lost("t39")], "server_error"),
        ([*arm(30), lost("new")], "server_error"),
        ([], "no results to compare"),
    ],
)
def test_a_broken_run_has_no_verdict(hold, after, words):
    verdict = hold(arm(30), after)
    assert verdict.exit_code == 3
    assert words in str(verdict)


def test_an_edited_task_has_no_verdict(hold):
    suites = manifest_for(arm(30)).suites
    suites["s"].tasks["t7"] = "edited"
    verdict = hold(arm(30), arm(30), {"suites": suites})
    assert verdict.exit_code == 3
    assert "edited, so make a new baseline: s/t7" in str(verdict)


def test_what_is_new_is_listed_and_does_not_fail(hold):
    verdict = hold(arm(40), arm(40, tasks=50) + arm(0, "rewoo", tasks=50), min_accuracy=1)
    assert verdict.passed
    assert verdict.additions[0] == "arms: rewoo"
    assert "s/t49" in verdict.additions[1]


def test_it_names_what_changed(hold):
    changed = {
        "options": Options(temperature=0.5),
        "server": {"version": "0.31.0"},
        "models": {"m": {"digest": "d2"}},
        "patterns": {"react": {"react.py": "p2"}},
    }
    verdict = hold(arm(30), arm(30), changed)
    assert verdict.passed
    assert verdict.changes == [
        "temperature was 0.0 and is now 0.5",
        "Ollama version was 0.0.0 and is now 0.31.0",
        "digest of model m was d1 and is now d2",
        "pattern react: react.py changed",
    ]


@pytest.mark.parametrize(
    ("rules", "fields", "code"),
    [
        ({"min_accuracy": 0.75}, {}, 0),
        ({"min_accuracy": 0.76}, {}, 1),
        ({"min_accuracy": 0.76, "patterns": "raect"}, {}, 3),
        ({"must_pass": ["t0", "s/t29"]}, {}, 0),
        ({"must_pass": "t30"}, {}, 1),
        ({"must_pass": "t99"}, {}, 3),
        ({"max_token_growth": 0.1}, {"input_tokens": 111}, 0),
        ({"max_token_growth": 0.1}, {"input_tokens": 112}, 1),
        ({"max_token_growth": 0.1}, {"input_tokens": None}, 3),
        ({"max_tool_call_growth": 0.5}, {"tool_calls": 2}, 1),
        ({"max_latency_growth": 0.5}, {"latency_s": 3.1}, 1),
        ({"max_latency_growth": 0.5}, {"latency_s": 3.1, "concurrency": 4}, 0),
    ],
)
def test_rules(hold, rules, fields, code):
    assert hold(arm(30), arm(30, **fields), **rules).exit_code == code


def timed_on(tasks, alone_s, others_s=50):
    return [
        one.model_copy(update={"latency_s": alone_s(n)})
        if n in tasks
        else one.model_copy(update={"latency_s": others_s, "concurrency": 8})
        for n, one in enumerate(arm(30))
    ]


@pytest.mark.parametrize(
    ("before", "after", "growth", "code"),
    [
        (range(5), range(5), 1, 0),
        (range(5), range(5), 2, 1),
        # Later tasks are slower, and the baseline did not time them.
        (range(5), range(40), 1, 0),
        (range(40), range(1, 40), 1, 0),
        (range(40), range(1, 40), 2, 1),
        (range(40), range(5), 2, 3),
        (range(5), range(5, 10), 0.1, 3),
    ],
)
def test_latency_is_compared_on_the_tasks_that_the_baseline_timed(
    hold, before, after, growth, code
):
    old, new = timed_on(before, lambda n: 1 + n), timed_on(after, lambda n: growth * (1 + n))
    assert hold(old, new, max_latency_growth=0.5).exit_code == code


def test_a_time_box_is_a_baseline_once_it_has_met_all_its_tasks(tmp_path):
    whole, base = arm(30), tmp_path / "base.json"
    manifest = time_boxed(whole, {"s": [one.task for one in whole]})
    part, done = (write_run(tmp_path / str(n), whole[:n], manifest) for n in (35, 40))
    with pytest.raises(IncompleteError, match=r"35 of 40 tasks\. The same command adds more"):
        write_baseline(part, base)
    write_baseline(done, base)
    write_baseline(write_run(tmp_path / "plain", whole), tmp_path / "plain.json")
    assert base.read_text() == (tmp_path / "plain.json").read_text()
    assert (gate(done, base).exit_code, gate(part, base).exit_code) == (0, 3)


def test_latency_on_other_hardware_is_not_checked(hold):
    other = {"hardware": {"system": "Linux", "cpu": "other", "cores": 2, "memory_gib": 8}}
    verdict = hold(arm(30), arm(30, latency_s=9), other, max_latency_growth=0)
    assert verdict.passed
    assert "Not checked" in str(verdict)


def test_the_command_writes_junit_and_markdown(hold, tmp_path):
    name = "<b>&|\x1b模式"
    hold(arm(30, name) + arm(9), arm(10, name) + arm(9))
    (tmp_path / "bench.toml").write_text("[gate]\nmin_accuracy = 0.2\n")
    files = ["--junit", "out/gate.xml", "--markdown", "gate.md"]
    result = CliRunner().invoke(gate_command, ["new", "--baseline", "base.json", *files])
    assert (result.exit_code, result.output.splitlines()[0]) == (1, "Failed: a regression")
    suite = ElementTree.parse("out/gate.xml").find("testsuite")
    [failed] = suite.findall("testcase[failure]")
    assert (suite.get("failures"), failed.get("classname")) == ("1", r"<b>&|\x1b模式")
    assert "s/t29" in failed.findtext("failure")
    assert len(suite.findall("testcase[@name='min_accuracy']")) == 2
    assert r"\<b\>\&\|" in (tmp_path / "gate.md").read_text("utf-8")


def test_a_baseline_is_stable_and_one_flip_is_one_line(tmp_path):
    def lines(name, episodes, **manifest):
        write_baseline(write_run(tmp_path / name, episodes, **manifest), tmp_path / "base.json")
        return (tmp_path / "base.json").read_text().splitlines()

    first = lines("a", arm(30) + arm(9, "rewoo"))
    assert lines("b", (arm(30) + arm(9, "rewoo"))[::-1], created="2027-01-01") == first
    second = lines("c", arm(29) + arm(9, "rewoo"))
    assert [b.strip() for a, b in zip(first, second, strict=True) if a != b] == ['"t29": "0/1",']


@pytest.mark.parametrize("episodes", [[episode("t0"), lost("t1")], [episode("t0")]])
def test_an_incomplete_run_makes_no_baseline(tmp_path, episodes):
    write_run(tmp_path, episodes, manifest_for(arm(2, tasks=2)))
    with pytest.raises(IncompleteError, match="no baseline"):
        write_baseline(tmp_path, tmp_path / "base.json")
    assert not (tmp_path / "base.json").exists()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: "<<<<<<< HEAD\n" + text, "not valid JSON.*line 1"),
        (lambda text: text.replace('"1/1"', '"2/1"', 1), r"results\.s\.t0: write right answers"),
        (lambda text: json.dumps(json.loads(text) | {"arms": []}), "arms"),
        (lambda text: text.replace('"schema": 1', '"schema": 99'), "newer patternbench"),
    ],
)
def test_a_damaged_baseline(hold, tmp_path, spoil, words):
    hold(arm(30), arm(30))
    path = tmp_path / "base.json"
    path.write_text(spoil(path.read_text()))
    with pytest.raises(InputError, match=f"base.json: .*{words}"):
        gate("new", path)
