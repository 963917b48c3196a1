import json

import pytest
from bench import call, competent, step
from fake_ollama import reply

from patternbench import Example, load_pattern
from patternbench.episode.examples import AFTER

ACCEPT = {"reason": "Fine.", "correct": True}
REJECT = {"reason": "No.", "correct": False}
ROLES = {
    "direct": "agent",
    "react": "agent tool agent",
    "plan-execute": "planner executor tool executor replanner",
    "rewoo": "planner tool solver",
    "reflexion": "actor tool actor judge",
}


def roles(record):
    return " ".join(step.role for step in record.steps)


def observations(record):
    return [step.content for step in record.steps if step.kind == "tool"]


@pytest.mark.parametrize("protocol", ["native", "json", "text"])
@pytest.mark.parametrize("pattern", ROLES)
def test_each_pattern_under_each_protocol(bench, pattern, protocol):
    bench.tasks(1, answer="42", distractors=["SECRET"])
    record = bench.one(patterns=pattern, protocols=protocol)
    assert (record.correct, roles(record)) == (True, ROLES[pattern])
    served = len(bench.server.requests)
    assert (record.input_tokens, record.output_tokens) == (100 * served, 10 * served)
    assert "42" not in bench.prompt(0)
    assert "SECRET" not in json.dumps(bench.server.requests)


def test_the_planner_sees_the_tools_and_the_executor_the_goal_and_results(bench):
    replies = {"steps": ["One.", "Two."]}, "result one", {"steps": ["Three."]}, "x", {"answer": 42}
    record = bench.one(*replies, patterns="plan-execute")
    assert record.correct
    assert "add(a: integer, b: integer)" in bench.prompt(0)
    assert all(part in bench.prompt(3) for part in ["40 plus 2", "result one", "Three."])


def test_an_empty_plan_goes_to_the_replanner(bench):
    record = bench.one({"steps": []}, {"answer": "42"}, patterns="plan-execute")
    assert (record.correct, roles(record)) == (True, "planner replanner")


def test_an_executor_in_a_loop_reports_back(bench):
    loop = [call("add", a=40, b=2)] * 3
    record = bench.one({"steps": ["Add."]}, *loop, {"answer": "42"}, patterns="plan-execute")
    assert record.correct
    assert "-> 42" in bench.prompt()


def test_a_step_may_take_many_calls(bench):
    calls = [call("add", a=number, b=2) for number in range(5)]
    replies = {"steps": ["Add."]}, *calls, "Five sums.", {"answer": "42"}
    record = bench.one(*replies, patterns="plan-execute")
    assert (record.correct, record.tool_calls) == (True, 5)
    assert bench.prompt().endswith("Done: Add.\nResult: Five sums.")


@pytest.mark.parametrize("numbers", [["x", 1, 2, 40], [1, 2, "x", 40], ["x", "y", 1, "z", "w", 40]])
def test_an_executor_may_mend_an_error(bench, numbers):
    calls = [call("add", a=number, b=2) for number in numbers]
    replies = {"steps": ["Add."]}, *calls, "Mended.", {"answer": "42"}
    assert bench.one(*replies, patterns="plan-execute").correct
    assert bench.prompt().endswith("Result: Mended.")


def test_an_executor_reports_back_after_three_errors_in_a_row(bench):
    calls = [call("add", a=number, b=2) for number in (40, "x", "y", "z")]
    record = bench.one({"steps": ["Add."]}, *calls, {"answer": "42"}, patterns="plan-execute")
    assert (record.correct, record.steps[-1].role) == (True, "replanner")
    assert "-> 42" in bench.prompt()


@pytest.mark.parametrize(
    ("pattern", "told"),
    [("plan-execute", [False, False, False, True]), ("rewoo", [False, True])],
)
def test_a_role_that_reports_to_another_gets_the_policy_and_no_answer_format(bench, pattern, told):
    bench.run(competent, patterns=pattern)
    prompts = [bench.prompt(number) for number in range(len(told))]
    assert ["End your reply" in prompt for prompt in prompts] == told
    assert all("Do sums." in prompt for prompt in prompts)


@pytest.mark.parametrize("result", [["Done."], ["", ""]], ids=["done", "failed"])
def test_a_step_with_the_same_result_twice_is_not_run_again(bench, result):
    replies = [{"steps": ["One.", "Two."]}, *result] * 2 + [{"steps": ["One.", "Two."]}]
    assert bench.one(*replies, "x", {"answer": "42"}, patterns="plan-execute").correct
    assert bench.prompt(-2).endswith("Do only this step now: Two.")


def test_a_step_is_run_again_while_its_results_differ(bench):
    replies = [reply for page in "1234" for reply in ({"steps": ["Read on."]}, f"Page {page}.")]
    assert bench.one(*replies, {"answer": "42"}, patterns="plan-execute").correct
    assert bench.prompt().endswith("Done: Read on.\nResult: Page 4.")


def test_a_plan_with_only_repeated_steps_is_a_loop(bench):
    plan = {"steps": ["Add."]}
    record = bench.one(plan, "Done.", plan, "Done.", plan, patterns="plan-execute")
    assert (record.outcome, record.failure, record.model_calls) == ("invalid_output", "loop", 5)


def test_rewoo_substitutes_whole_labels_once_and_into_any_type(bench):
    steps = [
        step("#E1", "add", a=1, b=2),
        step("#E10", "add", a="#E1", b=4),
        step("#E2", "total", numbers=["#E1", "#E10"]),
        step("#E3", "LLM", prompt="Say #E2"),
        step("#E4", "echo", text="#E3 #E10"),
        step("#E5", "misbehave", how="raise"),
    ]
    record = bench.one({"steps": steps}, "#E1", "42", patterns="rewoo")
    assert observations(record) == ["3", "7", "10", "#E1 7", "Error: it broke"]
    assert (record.model_calls, record.tool_calls) == (3, 5)
    assert bench.prompt(1).endswith('Say total({"numbers": ["3", "7"]}) -> 10')
    assert "Error: it broke" in bench.prompt(2)


def test_rewoo_skips_what_depends_on_a_failed_step_and_tells_the_solver(bench):
    steps = [
        step("#E1", "misbehave", how="raise"),
        step("#E2", "echo", text="#E1"),
        step("#E3", "LLM", prompt="Read #E2"),
        step("#E4", "echo", text="Error: only a quotation"),
        step("#E5", "echo", text="#E4", loud=True),
    ]
    record = bench.one({"steps": steps}, "42", patterns="rewoo")
    assert roles(record) == "planner tool tool tool solver"
    assert observations(record)[-1] == "ERROR: ONLY A QUOTATION"
    assert all(f"Not run, since it needs {label}" in bench.prompt() for label in ("#E1", "#E2"))


@pytest.mark.parametrize(
    ("steps", "failure"),
    [
        ([step("#E1", "echo", text="#E2"), step("#E2", "echo", text="")], "unresolved_label"),
        ([step("#E1", "echo", text="#E1")], "unresolved_label"),
        ([step("#E1", "echo", text=""), step("#E1", "echo", text="")], "invalid_plan"),
    ],
)
def test_rewoo_names_a_bad_plan_and_runs_none_of_it(bench, steps, failure):
    record = bench.one({"steps": steps}, patterns="rewoo")
    assert (record.outcome, record.failure, record.tool_calls) == ("invalid_output", failure, 0)


def test_rewoo_shows_examples_with_labels_for_what_a_planner_cannot_know():
    calls = [
        {"tool": "find", "arguments": {"name": "Ann"}, "result": "Ann Lee"},
        {"tool": "page", "arguments": {"title": "Ann Lee"}, "result": "She works at Acme."},
        {"tool": "page", "arguments": {"title": "Acme"}, "result": "Acme is in Oslo."},
    ]
    example = Example(question="Where does Ann work?", calls=calls, answer="Oslo")
    steps = load_pattern("rewoo").worked_example(example).steps
    assert [s.tool for s in steps] == ["find", "page", "LLM", "page"]
    assert [steps[n].arguments for n in (0, 1, 3)] == [
        {"name": "Ann"},
        {"title": "#E1"},
        {"title": "#E3"},
    ]


def shown_steps(question, answer, *calls):
    calls = [dict(zip(("tool", "arguments", "result"), one, strict=True)) for one in calls]
    example = Example(question=question, calls=calls, answer=answer)
    return load_pattern("rewoo").worked_example(example).steps


def test_rewoo_shows_no_result_that_the_planner_could_not_know():
    prices = [("price", {"item": "K1"}, "7"), ("price", {"item": "K2"}, "2")]
    steps = shown_steps("K1 and K2, plus 1.2?", "10.2", *prices, ("sum", {"of": "7 + 2 + 1.2"}, ""))
    assert steps[-1].arguments == {"of": "#E1 + #E2 + 1.2"}


@pytest.mark.parametrize(
    ("decision", "calls"),
    [("go", 3), ("SKIP", 2), ("SKIP: it has shipped", 2), ("**Skip.**", 2), ("Skip Marley", 3)],
)
def test_rewoo_acts_on_a_condition_through_the_worker(bench, decision, calls):
    steps = [
        step("#E1", "echo", text="SKIP"),
        step("#E2", "LLM", prompt="Decide by #E1"),
        step("#E3", "echo", text="#E2"),
        step("#E4", "echo", text="#E1"),
    ]
    assert bench.one({"steps": steps}, decision, "42", patterns="rewoo").tool_calls == calls
    assert ("the condition in #E2 does not hold" in bench.prompt()) == (calls == 2)


def test_the_worker_reads_errors_and_skips_so_that_a_plan_can_go_round_them(bench):
    steps = [
        step("#E1", "misbehave", how="raise"),
        step("#E2", "echo", text="#E1"),
        step("#E3", "LLM", prompt="If this failed, say other: #E1 #E2"),
        step("#E4", "echo", text="#E3"),
    ]
    record = bench.one({"steps": steps}, "other", "42", patterns="rewoo")
    assert observations(record) == ["Error: it broke", "other"]
    assert 'misbehave({"how": "raise"}) -> Error: it broke' in bench.prompt(1)


def test_the_solver_sees_a_long_result_that_the_worker_failed_on(bench):
    steps = [step("#E1", "echo", text="read " * 300, loud=True), step("#E2", "LLM", prompt="#E1")]
    bench.one({"steps": steps}, "", "", "42", patterns="rewoo")
    assert "READ READ" in bench.prompt()


def test_the_solver_sees_each_call_but_no_long_result_that_the_worker_has_read(bench):
    steps = [
        step("#E1", "echo", text="read " * 300, loud=True),
        step("#E2", "echo", text="unread " * 300, loud=True),
        step("#E3", "add", a=40, b=2),
        step("#E4", "LLM", prompt="Count #E1 and #E3"),
    ]
    bench.one({"steps": steps}, "300", "42", patterns="rewoo")
    assert 'Call: add({"a": 40, "b": 2})\nEvidence #E3: 42' in bench.prompt()
    assert "UNREAD UNREAD" in bench.prompt()
    assert "READ READ" not in bench.prompt()


@pytest.mark.parametrize(("limit", "for_plan"), [(768, 3072), (1024, 3072), (4000, 4000), (99, 99)])
def test_a_plan_may_be_longer_than_a_reply_unless_the_user_lowered_the_limit(
    bench, limit, for_plan
):
    [record] = bench.run(competent, patterns="rewoo", options={"num_predict": limit})
    assert [body["options"]["num_predict"] for body in bench.server.requests] == [for_plan, limit]
    assert (record.steps[0].max_tokens or limit) == for_plan


def test_a_plan_that_runs_on_gets_the_long_limit_only_once(bench):
    bench.one(reply('{"steps": [') | {"done_reason": "length"}, patterns="rewoo")
    assert [body["options"]["num_predict"] for body in bench.server.requests] == [3072, 768]


def test_reflexion_starts_again_with_only_the_reflection(bench):
    replies = call("echo", text="OLD"), "41", REJECT, "Count again.", "42", ACCEPT
    record = bench.one(*replies, patterns="reflexion")
    verdicts = [(a.attempt, a.answer, a.accepted, a.correct) for a in record.attempts]
    assert verdicts == [(1, "41", False, False), (2, "42", True, True)]
    assert all(part in bench.prompt(2) for part in ["40 plus 2", "OLD", "41"])
    assert "Count again." in bench.prompt(4)
    assert "OLD" not in bench.prompt(4)
    assert bench.server.requests[4]["options"]["temperature"] > 0
    assert [s.attempt for s in record.steps] == [1, 1, 1, 1, 1, 2, 2]


def test_an_unreadable_verdict_accepts(bench):
    record = bench.one("42", "Hmm.", patterns="reflexion")
    assert (record.correct, record.attempts[0].accepted) == (True, None)


def test_the_last_answer_is_kept_at_the_attempt_cap(bench):
    replies = "1", REJECT, "Oh.", "2", REJECT, "Oh.", "42", REJECT
    record = bench.one(*replies, patterns="reflexion")
    assert (record.correct, record.flags, record.model_calls) == (True, ["stood_at_attempt_cap"], 8)


def test_the_last_answer_is_kept_at_the_budget(bench):
    replies = "42", REJECT, "Oh.", call("add", a=1, b=1)
    record = bench.one(*replies, patterns="reflexion", budget={"model_calls": 4})
    assert (record.outcome, record.correct) == ("answered", True)
    assert record.flags == ["stood_at_budget_exceeded"]


def test_react_names_a_loop(bench):
    record = bench.one(call("add", a=1, b=1))
    assert (record.outcome, record.failure, record.model_calls) == ("invalid_output", "loop", 4)


def test_a_failed_worker_is_evidence(bench):
    plan = {"steps": [step("#E1", "LLM", prompt="Guess.")]}
    assert bench.one(plan, "", "", "42", patterns="rewoo").correct


def test_the_worker_is_shown_the_examples_too(bench):
    plan = {"steps": [step("#E1", "LLM", prompt="Pick.")]}
    bench.one(plan, "42", suites="incident:dev", limit=1, patterns="rewoo")
    said = [message["content"] for message in bench.server.requests[1]["messages"]]
    assert said[1].endswith('({"service": "demo-db"}) -> down; role: replica; host: sandbox')
    assert (said[2], said[-1]) == ("sandbox", AFTER + "Pick.")
