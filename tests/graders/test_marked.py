"""The answer format, and the marked answer."""

import random

import pytest
from bench import script

import patternbench
from patternbench import final_answer, grade
from patternbench.errors import IncompleteError, InputError
from patternbench.records.answers import DEFAULT_FORMAT, format_for
from patternbench.records.store import read_manifest


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("It adds up to 41 and 1.\nAnswer: 42", "42"),
        ("It adds up. Final answer: 42", "42"),
        ("**Answer:** 42", "42"),
        ("**Answer**: **42**", "42"),
        ("**Answer: 42**\n\nAsk me about 43!", "42"),
        ("### Answer:\n\n- Ann\n- Bo", "- Ann\n- Bo"),
        ("Answer: 41\nNo, wait.\nAnswer: 42", "42"),
        ("Answer: 42\n\nOr maybe 43.", "42\n\nOr maybe 43."),
        ("Answer: 42\n\nCorrection: it is 43.", "42\n\nCorrection: it is 43."),
        ("Answer: 42\n\nNo, it is 43.", "42\n\nNo, it is 43."),
        ("Answer: The numbers are\n\n0931", "The numbers are\n\n0931"),
        ("Answer: Ann: 30\n\nBob: 40", "Ann: 30\n\nBob: 40"),
        ("先查表。答案：台北", "台北"),
        ("「答案：台北」", "台北"),
        ("【最終答案】台北", "台北"),
        ("<think>Answer: 41</think>Sum. <answer>42</answer>", "42"),
        ("42\nAnswer:", "42"),
        ("I have no answer: ask Ann.", "I have no answer: ask Ann."),
    ],
)
def test_the_marked_answer(reply, answer):
    assert final_answer(reply) == answer


def test_no_working_changes_a_marked_verdict():
    rng = random.Random(0)
    words = ["12", "or", "not", "maybe", "unknown", "Physics", "\n", "\n\n", "so", "= 7.", "**"]
    for _ in range(300):
        working = " ".join(rng.choices(words, k=rng.randint(0, 30)))
        grader, given = rng.choice(["auto", "exact", "number", "list"]), rng.choice(["42", "12"])
        assert grade(f"{working}\nAnswer: {given}", "42", grader) == (given == "42")


def test_a_rule_that_looks_for_the_marker_gets_it():
    assert grade("Sum.\nAnswer: 42", r"Answer: \d+", "regex")
    assert not grade("It is not 42.\nAnswer: 41", "42", "regex")


@pytest.mark.parametrize(
    ("question", "language"),
    [("Who is 王小明's manager?", "en"), ("Ann Lee的電話是？", "zh"), ("東京はどこですか", "en")],
)
def test_the_format_is_in_the_language_of_the_task(question, language):
    assert format_for(DEFAULT_FORMAT, question) == DEFAULT_FORMAT[language]


def test_the_format_is_pinned(bench):
    record = bench.one("It is 41 plus 1.\nAnswer: 42", answer_format="Be brief.", patterns="direct")
    assert (record.correct, record.strict) == (True, True)
    assert bench.prompt().startswith("Do sums.\nBe brief.\n")
    assert read_manifest(bench.out).answer_format == "Be brief."
    with pytest.raises(InputError, match="answer_format"):
        bench.run(patterns="direct")
    assert bench.one(replay=bench.out, out="again", patterns="direct").correct
    with pytest.raises(IncompleteError, match="answer_format"):
        bench.run(replay=bench.out, out="again", patterns="direct", answer_format="")


@pytest.mark.parametrize(
    "reply", ["Final Answer: It is 41 plus 1.\nAnswer: 42", "算好了。\n答案：42"]
)
def test_the_text_protocol_keeps_the_marker(bench, reply):
    assert bench.one(reply, protocols="text").strict


def test_an_agent_gives_the_marked_answer_as_its_value(bench):
    bench.server.chat = script("It adds up.\nAnswer: 42")
    with patternbench.agent("direct", model="fake", host=bench.server.url) as agent:
        assert agent.invoke("What is 40 plus 2?").value == "42"
