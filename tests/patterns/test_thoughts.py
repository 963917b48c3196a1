"""ReAct is asked for a thought with each call, and Act for none."""

import json

import pytest
from bench import competent
from fake_ollama import reply, sound_setup

from patternbench import load_runs
from patternbench.episode.protocols import NativeProtocol
from patternbench.errors import InputError

EXAMPLE = """
[[examples]]
question = "Say hi."
answer = "hi"
calls = [{ thought = "Echo will do.", tool = "echo", arguments = { text = "hi" }, result = "hi" }]
"""
ASKS = {"native": NativeProtocol.thought_rule, "json": '"thought"', "text": "Thought:"}


@pytest.fixture(autouse=True)
def with_example(bench):
    (bench.suite / "suite.toml").write_text(EXAMPLE)


@pytest.mark.parametrize("protocol", ASKS)
@pytest.mark.parametrize(("pattern", "thinks"), [("react", 1), ("reflexion", 1), ("act", 0)])
def test_a_thought_is_asked_for_and_shown(bench, pattern, thinks, protocol):
    [record] = bench.run(competent, patterns=pattern, protocols=protocol, checkup=True)
    assert record.correct
    request = bench.server.requests[0]
    assert (ASKS[protocol] in request["messages"][0]["content"]) == thinks
    assert ("Echo will do." in bench.prompt(0)) == thinks
    assert ("thought" in json.dumps(request.get("format"))) == (thinks and protocol == "json")


def hides_calls_beside_text(body):
    """As the templates of Qwen 2.5 and 3 do."""
    messages = [m | {"tool_calls": []} if m.get("content") else m for m in body["messages"]]
    return sound_setup(body | {"messages": messages})


def hides_text_beside_calls(body):
    """As the templates of Llama 3 do."""
    messages = [m | {"content": ""} if m.get("tool_calls") else m for m in body["messages"]]
    return sound_setup(body | {"messages": messages})


@pytest.mark.parametrize(
    ("setup", "checkup", "shown"),
    [
        (sound_setup, True, True),
        (hides_calls_beside_text, True, False),
        (hides_text_beside_calls, True, False),
        (sound_setup, False, False),
    ],
)
def test_earlier_thoughts_are_sent_only_where_they_hide_no_call(bench, setup, checkup, shown):
    bench.server.checkup = setup
    first = reply("I should add.", [("add", {"a": 40, "b": 2})])
    record = bench.one(first, "42", checkup=checkup, protocols="native")
    assert record.steps[0].content == "I should add."
    turns = [m for m in bench.server.requests[-1]["messages"] if m.get("tool_calls")]
    assert [bool(turn.get("content")) for turn in turns] == [shown, shown]
    warned = "shown no thought" in bench.console.export_text()
    assert warned == (setup is not sound_setup)


def test_a_variant_named_act_is_still_the_users_own(bench):
    bench.run(competent, patterns="act", variants={"act": {"pattern": "direct"}})
    assert [record.tool_calls for record in bench.records()] == [0]


def test_a_run_with_thoughts_is_neither_continued_nor_pooled_with_one_without(bench):
    bench.run(competent, checkup=True)
    with pytest.raises(InputError, match="see thoughts"):
        bench.run(repeats=2)
    bench.run(out="without")
    arms = set(load_runs(bench.out, "without").episodes["arm"])
    assert sorted("thoughts hidden" in arm for arm in arms) == [False, True]


def test_no_warning_on_thoughts_where_the_protocol_shows_them(bench):
    bench.server.checkup = hides_calls_beside_text
    bench.run(competent, checkup=True, protocols="json")
    assert "shown no thought" not in bench.console.export_text()
