"""Controls, workflows, several agents, and variants."""

import json
import runpy
import time
from itertools import takewhile
from pathlib import Path

import pytest
from bench import call, competent, script
from fake_ollama import reply

from patternbench import load_runs
from patternbench.analysis import Findings
from patternbench.errors import IncompleteError, InputError
from patternbench.job.pattern_code import PatternCode, builtin_patterns
from patternbench.job.patterns import find_pattern
from patternbench.records.store import read_manifest

ACCEPT = {"reason": "Fine.", "correct": True}
REJECT = {"reason": "Too small.", "correct": False}
ADD = call("add", a=40, b=2)
GROUPS = '[tool_groups]\nwords = ["echo"]\nsums = ["add", "total"]\n'
EXAMPLE = """
[[examples]]
question = "1 and 1?"
answer = "2"
calls = [{ thought = "Add.", tool = "add", arguments = { a = 1, b = 1 }, result = "2" }]
"""


def roles(record):
    return " ".join(step.role for step in record.steps)


def offered(bench, number):
    return [tool["function"]["name"] for tool in bench.server.requests[number]["tools"]]


@pytest.fixture
def team(bench):
    (bench.suite / "suite.toml").write_text(GROUPS + EXAMPLE)
    return bench


@pytest.mark.parametrize("protocol", ["native", "json", "text"])
@pytest.mark.parametrize(
    ("pattern", "steps"),
    [
        ("retry", "actor tool actor judge"),
        ("vote", "voter tool voter voter tool voter"),
        ("reflexion-oracle", "actor tool actor"),
        ("router", "router tool answerer"),
        ("sequential", "gatherer tool gatherer analyst answerer"),
        ("loop", "worker tool worker critic"),
    ],
)
def test_each_pattern_under_each_protocol(team, pattern, steps, protocol):
    record = team.one(patterns=pattern, protocols=protocol)
    assert (record.correct, roles(record)) == (True, steps)
    assert record.input_tokens == 100 * len(team.server.requests)
    assert set(steps.split()) - {"tool"} <= set(find_pattern(PatternCode(pattern)).templates)


def test_all_is_every_pattern_but_two_under_one_budget(bench):
    records = bench.run(script(ADD), patterns="all", budget={"model_calls": 2})
    assert {r.pattern for r in records} == builtin_patterns().keys() - {"reflexion-oracle", "act"}
    assert max(record.model_calls for record in records) == 2
    assert "pattern_error" not in {record.outcome for record in records}


def test_retry_samples_again_and_remembers_nothing(bench):
    record = bench.one("41", REJECT, "42", ACCEPT, patterns="retry")
    assert (record.correct, roles(record)) == (True, "actor judge actor judge")
    first, _, second, _ = bench.server.requests
    assert second["messages"] == first["messages"]
    assert [body["options"]["temperature"] for body in (first, second)] == [0, 0.7]


@pytest.mark.parametrize(
    ("samples", "winner"),
    [
        (["7", "42", "It is 42."], "42"),
        (["7", "8", "9"], "7"),
        (["3.5", "35", "35"], "35"),
        (["?", "42", "42"], "42"),
    ],
)
def test_vote_takes_the_majority(bench, samples, winner):
    assert bench.one(*samples, patterns="vote").answer == winner
    assert len({body["options"]["seed"] for body in bench.server.requests}) == 3


def test_vote_leaves_out_tasks_that_change_state(bench):
    records = bench.run(suites=["orders", "travel"], limit=1, patterns=["vote", "direct"])
    assert sorted((r.pattern, r.suite) for r in records) == [
        *(("direct", "orders"), ("direct", "travel"), ("vote", "travel"))
    ]
    assert (bench.result.problem, load_runs(bench.out).missing) == (None, 0)
    assert [arm.contends for arm in Findings(load_runs(bench.out)).arms] == [False, True]
    assert "whose tools change state" in read_manifest(bench.out).unsupported[0]


def test_the_oracle_gives_a_verdict_and_never_the_answer(bench):
    bench.tasks(1, question="How many?", answer="987", follow_ups=["Sure?"])
    record = bench.one("1", "2", "Think harder.", "987", patterns="reflexion-oracle")
    assert (record.correct, roles(record)) == (True, "actor actor reflector actor")
    assert "987" not in json.dumps([body["messages"] for body in bench.server.requests])


def test_the_oracle_is_not_charged_for_grading(bench, monkeypatch):
    monkeypatch.setattr("patternbench.executors.local.would_pass", lambda *_: not time.sleep(2))
    record = bench.one("42", patterns="reflexion-oracle", timeout=1.5)
    assert (record.correct, record.timed_out) == (True, False)


def test_the_oracle_is_labelled_and_never_recommended(bench):
    bench.tasks(3)
    variants = {"cheat": {"pattern": "reflexion-oracle", "settings": {"attempts": 2}}}
    bench.run(patterns=["reflexion-oracle", "cheat"], variants=variants)
    bench.run(script("7"), patterns="direct")
    found = Findings(load_runs(bench.out))
    labels = ["reflexion-oracle (upper bound)", "cheat (upper bound)", "direct"]
    assert [arm.label for arm in found.arms] == labels
    assert (found.recommendation.best.label, list(found.recommendation.left_out)) == (
        labels[2],
        labels[:2],
    )


def test_no_other_pattern_gets_the_verdict(bench):
    code = "import patternbench\nsolve = patternbench.load_pattern('reflexion-oracle').solve"
    record = bench.one(patterns=bench.pattern(code, "reflexion_oracle"))
    assert (record.outcome, record.correct) == ("pattern_error", False)
    assert "only reflexion-oracle" in record.error


def test_the_router_runs_one_tool_or_none(bench):
    two = reply(calls=[("add", {"a": 40, "b": 2}), ("echo", {"text": "x"})])
    assert roles(bench.one(two, "42", patterns="router")) == "router tool answerer"
    assert roles(bench.one("none", "42", patterns="router", out="b")) == "router answerer"


def test_each_stage_feeds_the_next(bench):
    bench.one(ADD, "GUESS", "ANALYSIS", "42", patterns="sequential")
    assert "-> 42" in bench.prompt(2)
    assert "ANALYSIS" in bench.prompt(3)
    assert "GUESS" not in bench.prompt(2) + bench.prompt(3)


def test_the_analyst_is_shown_what_an_analysis_is(team):
    team.one(patterns="sequential")
    analysis = "add gave 2. So the answer is 2."
    assert team.server.requests[2]["messages"][2] == {"role": "assistant", "content": analysis}
    assert f"Analysis: {analysis}" in team.prompt(3)


def test_the_loop_keeps_its_draft_and_stops_at_the_cap(bench):
    record = bench.one("40", REJECT, "41", REJECT, "42", patterns="loop")
    assert (record.correct, roles(record)) == (True, "worker critic worker critic worker")
    assert [attempt.correct for attempt in record.attempts] == [False, False, True]
    assert all(part in bench.prompt() for part in ["\n40\n", "\n41\n", "Too small."])


def test_specialists_have_their_own_tools_and_no_memory(team):
    first, second = (call("ask_sums", request=text) for text in ("FIRST", "SECOND"))
    replies = first, call("echo", text="x"), "no", second, ADD, "42", "42"
    record = team.one(*replies, patterns="supervisor")
    assert (record.correct, record.tool_calls) == (True, 2)
    assert [s.error for s in record.steps if s.kind == "tool"] == ["unknown_tool", None]
    assert offered(team, 0) == ["ask_words", "ask_sums", "ask_misbehave", "ask_wait"]
    assert offered(team, 1) == ["add", "total"]
    assert "FIRST" not in team.prompt(4)
    assert "40 plus 2" not in team.prompt(4)


def test_control_passes_and_any_agent_answers(team):
    record = team.one(ADD, call("transfer_to_sums"), ADD, "42", patterns="handoff")
    assert record.correct
    assert [s.error for s in record.steps if s.kind == "tool"] == ["unknown_tool", None]
    assert offered(team, 0)[:2] == ["echo", "transfer_to_sums"]
    assert offered(team, 2)[:3] == ["add", "total", "transfer_to_words"]
    assert "First call transfer_to_sums" in team.prompt(1)


def test_an_agent_sees_an_example_up_to_its_own_last_move(team):
    def shown(number):
        messages = team.server.requests[number]["messages"]
        example = takewhile(lambda m: "40 plus 2" not in m.get("content", ""), messages)
        return [c["function"]["name"] for m in example for c in m.get("tool_calls", [])]

    team.one(call("transfer_to_sums"), ADD, "42", patterns="handoff")
    assert (shown(0), shown(1)) == (["transfer_to_sums"], ["transfer_to_sums", "add"])


@pytest.mark.parametrize(
    ("pattern", "replies"),
    [
        ("handoff", [call("transfer_to_sums"), call("transfer_to_words")] * 9),
        ("supervisor", [call("ask_nobody", request="x")]),
    ],
)
def test_a_team_that_goes_in_circles_is_stopped(team, pattern, replies):
    assert team.one(*replies, patterns=pattern).failure == "loop"


def test_bad_tool_groups(bench):
    (bench.suite / "suite.toml").write_text('[tool_groups]\na = ["add"]\nb = ["add"]')
    with pytest.raises(InputError, match=r"suite.toml: tool_groups: 'add' is in two"):
        bench.run()


def test_variants_are_arms_of_their_own(bench):
    Path("bench.toml").write_text(
        '[variants.once]\npattern = "reflexion"\nsettings = { attempts = 1 }\n'
        '[variants.fixed]\npattern = "plan-execute"\nsettings = { replans = 0 }\n'
    )
    assert roles(bench.one("7", REJECT, patterns="once")) == "actor judge"
    replies = {"steps": ["A.", "B."]}, "a", "b", {"answer": "42"}
    record = bench.one(*replies, patterns="fixed", out="b")
    assert (record.pattern, roles(record)) == ("fixed", "planner executor executor replanner")
    assert {"once", "fixed", "react"} < {r.pattern for r in bench.run(competent, patterns=None)}
    Path("bench.toml").write_text('[variants.once]\npattern = "reflexion"\n')
    assert {"once", "once@1"} < {record.pattern for record in bench.run(patterns="once")}


@pytest.mark.parametrize("fits", [True, False])
def test_a_role_with_its_own_model(bench, fits):
    bench.server.models["big:latest"] = ["completion", "tools"]
    generate = bench.server._generate
    if not fits:
        bench.server._generate = lambda *a: bench.server.running.clear() or generate(*a)
    variants = {"led": {"pattern": "rewoo", "models": {"planner": "big"}}}
    led, plain = bench.run(patterns=["led", "rewoo"], variants=variants)
    assert [body["model"] for body in bench.server.requests] == ["big", "fake", "fake", "fake"]
    assert ("do not fit in memory" in bench.console.export_text()) == (not fits)
    assert (led.flags, plain.flags) == (["swapping"] * (not fits), [])
    assert read_manifest(bench.out).models.keys() == {"fake", "big"}
    again = bench.run(patterns=None, variants=variants, replay=bench.out, out="again")
    assert [record.correct for record in again] == [True, True]
    with pytest.raises(IncompleteError, match="these roles' models"):
        bench.run(patterns=None, variants={"led": {"pattern": "rewoo"}}, replay=bench.out, out="b")


@pytest.mark.parametrize(
    ("variant", "words"),
    [
        ({"settings": {"vote": 5}}, "variants.v: vote has no setting 'vote'. It has: votes"),
        ({"settings": {"votes": 0}}, "variants.v: votes: .* greater than 0"),
        ({"models": {"agent": "big"}}, "variants.v: vote has no role 'agent'. Its ROLES: voter"),
    ],
)
def test_a_variant_that_would_not_vary(bench, variant, words):
    with pytest.raises(InputError, match=words):
        bench.run(patterns="v", variants={"v": {"pattern": "vote"} | variant})


def test_the_page_of_graphs_is_current():
    docs = Path(__file__).parents[2] / "docs"
    page = runpy.run_path(docs / "make_catalogue.py")["page"]()
    assert (docs / "catalogue.md").read_text("utf-8") == page, "run `make docs`"
