import re

import pytest
from bench import call, script, step

from patternbench import agent
from patternbench.analysis.breakdown import cause
from patternbench.episode.stuck import REPEATED

SAME = call("add", a=40, b=2)
PLAN = {"steps": ["Add."]}
LOOPS = {
    "react": [SAME] * 3,
    "plan-execute": [PLAN, SAME, "Done."] * 2 + [PLAN],
    "reflexion": [*[SAME] * 3, "Oh."] * 2 + [SAME] * 3,
}
OWN = """
from patternbench import load_pattern

solve = load_pattern("react").solve
"""


def different(count):
    return [call("add", a=number, b=2) for number in range(count)]


@pytest.mark.parametrize("pattern", LOOPS)
def test_a_pattern_in_a_loop_gets_one_metered_call_with_no_tools(bench, pattern):
    record = bench.one(*LOOPS[pattern], "Answer: 42", patterns=pattern)
    assert record.correct
    assert record.flags == ["stuck:no_answer" if pattern == "reflexion" else "stuck:loop"]
    assert record.model_calls == len(LOOPS[pattern]) + 1 == len(bench.server.requests)
    assert record.steps[-1].role == "last-call"
    assert not bench.server.requests[-1].get("tools")
    assert bench.prompt().count("-> 42") == 1
    assert f"{record.tool_calls} times: add(" in bench.prompt()
    assert "Do sums." in bench.prompt()


def test_a_wrong_last_answer_still_has_the_loop_as_its_cause(bench):
    record = bench.one(*LOOPS["react"], "41")
    assert (record.outcome, record.correct, cause(record)) == ("answered", False, "loop")


@pytest.mark.parametrize("last", ["", SAME, "add(a=40, b=2)"])
def test_the_failure_stands_if_the_last_call_gives_no_answer(bench, last):
    record = bench.one(*LOOPS["react"], last)
    assert (record.outcome, record.failure, record.answer) == ("invalid_output", "loop", None)
    assert not any(flag.startswith("stuck:") for flag in record.flags)


def test_a_server_fault_in_the_last_call_is_not_scored(bench):
    record = bench.one(*LOOPS["react"], (404, {"error": "model 'fake' not found"}))
    assert (record.outcome, record.correct) == ("server_error", None)


@pytest.mark.parametrize(
    ("budget", "asked"), [({"model_calls": 4}, 3), ({"tokens": 430}, 3), ({"tool_calls": 2}, 3)]
)
def test_the_last_call_is_within_the_budget(bench, budget, asked):
    record = bench.one(*different(asked), "41", budget=budget)
    assert (record.answer, record.model_calls) == ("41", asked + 1)
    assert (record.flags, cause(record)) == ([f"stuck:{next(iter(budget))}"], "out of budget")


def test_a_solver_keeps_the_last_call_of_the_budget(bench):
    plan = {"steps": [step("#E1", "add", a=40, b=2)]}
    record = bench.one(plan, "42", patterns="rewoo", budget={"model_calls": 2})
    assert (record.correct, record.flags, record.steps[-1].role) == (True, [], "solver")


def test_there_is_no_last_call_without_a_tool_result(bench):
    record = bench.one("")
    assert record.outcome == "invalid_output"
    assert "last-call" not in [step.role for step in record.steps]


@pytest.mark.parametrize("protocol", ["native", "json"])
def test_a_repeated_call_is_pointed_out_and_recorded_as_it_was(bench, protocol):
    same = SAME if protocol == "native" else {"tool": "add", "arguments": {"a": 40, "b": 2}}
    answer = "42" if protocol == "native" else {"answer": "42"}
    record = bench.one(same, same, answer, protocols=protocol)
    assert [bench.prompt(number).count(REPEATED) for number in range(3)] == [0, 0, 1]
    assert [step.content for step in record.steps if step.kind == "tool"] == ["42", "42"]
    assert (record.correct, record.flags) == (True, [])


def test_a_call_of_an_earlier_turn_or_with_other_arguments_is_no_repeat(bench):
    bench.tasks(1, follow_ups=["Again?"])
    bench.one(SAME, "42", SAME, call("add", a=41, b=1), "42")
    assert REPEATED not in bench.prompt()


@pytest.mark.parametrize("asks", [False, True])
def test_a_pattern_of_the_user_is_helped_only_if_it_asks(bench, asks):
    pattern = bench.pattern(OWN + "ANSWERING_ROLE = 'agent'" * asks)
    record = bench.one(*LOOPS["react"], "42", patterns=pattern)
    assert (record.correct, REPEATED in bench.prompt(2)) == (asks, asks)


def test_the_last_call_sees_results_in_the_order_that_they_came(bench):
    other = call("add", a=1, b=2)
    bench.one(SAME, other, SAME, other, SAME, "42")
    assert re.findall(r"-> (\d+)", bench.prompt()) == ["42", "3", "42", "3", "42"]


@pytest.mark.parametrize(("pattern", "calls"), [("reflexion", 4), ("retry", 4), ("sequential", 3)])
def test_a_role_that_does_not_answer_never_gets_the_budgets_last_call(bench, pattern, calls):
    record = bench.one(*[SAME] * (calls - 1), "42", patterns=pattern, budget={"model_calls": calls})
    assert (record.correct, record.steps[-1].role) == (True, "last-call")


def test_one_long_thought_does_not_stop_an_agent_early(bench):
    long = call("add", a=1, b=1) | {"eval_count": 900}
    record = bench.one(long, SAME, "42", budget={"tokens": 2000})
    assert (record.correct, record.tool_calls, record.flags) == (True, 2, [])


def test_the_last_call_has_the_model_of_the_role_that_answers(bench):
    bench.server.models["big:latest"] = ["completion", "tools"]
    variants = {"mixed": {"pattern": "react", "models": {"agent": "big"}}}
    bench.one(*LOOPS["react"], "42", patterns="mixed", variants=variants)
    assert [request["model"] for request in bench.server.requests] == ["big"] * 4


def test_the_cause_is_what_stopped_the_final_turn(bench):
    record = bench.one(PLAN, SAME, "Done.", "Hmm.", "Hmm.", "41", patterns="plan-execute")
    assert (record.answer, cause(record)) == ("41", "invalid plan")
    bench.tasks(1, follow_ups=["Again?"])
    record = bench.one(*LOOPS["react"], "42", "41", out=bench.folder / "turns")
    assert (record.flags, cause(record)) == (["stuck:loop"], "wrong answer")


def test_a_program_is_told_that_its_agent_was_stuck(bench, caplog):
    bench.server.chat = script(*LOOPS["react"], "Answer: 42")
    where = {"host": bench.server.url, "config": {"checkup": False}}
    with agent("react", model="fake", tools=[str(bench.suite)], **where) as stuck:
        assert stuck.invoke("What is 40 plus 2?") == "42"
    assert "was stuck (loop)" in caplog.text
