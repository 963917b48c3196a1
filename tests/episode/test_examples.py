import json

import pytest
from bench import call, competent

from patternbench.episode.examples import AFTER, LABEL

EXAMPLE = """
[[examples]]
question = "Say the word."
answer = "Quigley"
calls = [{ tool = "echo", arguments = { text = "Zanzibar" }, result = "75" }]
"""


@pytest.mark.parametrize(
    ("question", "replies", "copied"),
    [
        ("Who?", ["Answer: quigley"], True),
        ("Who?", ["答案是Quigley。"], True),
        ("Who?", [call("echo", text="Zanzibar"), "Nobody"], True),
        ("Is it Quigley?", ["Quigley"], False),
        ("Who?", ["Quigleys"], False),
        ("Who?", ["75"], False),
        ("Who?", [call("echo", text="Qui", loud=True), "Not like Quigley.\nAnswer: QUI"], False),
        ("Who?", [call("misbehave", how="raise"), "It broke"], False),
    ],
)
def test_a_value_that_only_an_example_has_is_flagged(bench, question, replies, copied):
    (bench.suite / "suite.toml").write_text(EXAMPLE)
    bench.tasks(1, question=question)
    assert ("copied_example" in bench.one(*replies).flags) == copied


def test_a_value_that_a_tool_gave_is_not_copied(bench):
    (bench.suite / "suite.toml").write_text(EXAMPLE.replace("Quigley", "1234"))
    assert bench.one(call("add", a=1200, b=34), "1234").flags == []
    assert bench.one("1234.5 or 0.1234", out="parts").flags == []


@pytest.mark.parametrize("pattern", ["direct", "react", "plan-execute", "rewoo", "reflexion"])
def test_each_example_is_labelled_and_so_is_their_end(bench, pattern):
    (bench.suite / "suite.toml").write_text(EXAMPLE.replace('"75"', '"Quigley"'))
    bench.run(competent, patterns=pattern)
    for request in bench.server.requests:
        *examples, task = [m["content"] for m in request["messages"] if m["role"] == "user"]
        assert examples
        assert all(example.startswith(LABEL) for example in examples)
        assert task.startswith(AFTER)


@pytest.mark.parametrize(
    ("results", "verdicts"),
    [
        (["Ann", "Quigley"], [False, True, True]),
        (["Quigley"], [False, True, True]),
        (["Quigley", "Quigley"], []),
        (["Ann", "Bob"], []),
        ([], []),
    ],
)
def test_the_judge_is_shown_an_example_only_if_its_last_call_decides(bench, results, verdicts):
    calls = ", ".join(f'{{ tool = "echo", result = "{result}" }}' for result in results)
    (bench.suite / "suite.toml").write_text(EXAMPLE.split("calls")[0] + f"calls = [{calls}]")
    bench.run(competent, patterns="reflexion")
    turns = [message["content"] for message in bench.server.requests[-1]["messages"][1:-1]]
    assert [json.loads(verdict)["correct"] for verdict in turns[1::2]] == verdicts
    assert ["-> Quigley" in work for work in turns[::2]] == [False, False, True][: len(verdicts)]
    assert all("Tool calls:\nnone" in accepted for accepted in turns[2:3])


@pytest.mark.parametrize("pattern", ["direct", "react", "rewoo", "reflexion", "router"])
@pytest.mark.parametrize(
    ("question", "settings", "shown"),
    [
        ("Who?", {}, "Answer: Quigley"),
        ("是谁？", {}, "答案：Quigley"),
        ("Who?", {"answer_format": "End with FINAL ANSWER: and a name."}, "FINAL ANSWER: Quigley"),
        ("Who?", {"answer_format": "Format your answer: one word."}, "Quigley"),
    ],
)
def test_an_example_answers_as_is_asked(bench, pattern, question, settings, shown):
    (bench.suite / "suite.toml").write_text(EXAMPLE)
    bench.tasks(1, question=question)
    bench.run(competent, patterns=pattern, **settings)
    said = [m.get("content") for body in bench.server.requests for m in body["messages"]]
    assert shown in said


@pytest.mark.parametrize(
    ("protocol", "shown"), [("text", "Final Answer: Quigley"), ("json", '{"answer": "Quigley"}')]
)
def test_a_protocol_with_a_marker_of_its_own_shows_only_that(bench, protocol, shown):
    (bench.suite / "suite.toml").write_text(EXAMPLE)
    bench.run(competent, protocols=protocol)
    assert bench.server.requests[0]["messages"][-2]["content"] == shown


def test_with_no_example_the_question_is_sent_as_it_is(bench):
    bench.one("42")
    assert bench.server.requests[0]["messages"][-1]["content"] == "What is 40 plus 2?"
