import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patternbench.episode.failures import InvalidOutput
from patternbench.episode.protocols import PROTOCOLS
from patternbench.episode.schemas import ToolSpec
from patternbench.records.episode import Call, Reply


def find(name: str) -> str:
    """Find a person."""


def weather(city: str, metric: bool | None = True) -> str:
    """Look up the weather."""


TOOLS = [ToolSpec.of(find), ToolSpec.of(weather)]
FIND_ANN = [Call(tool="find", arguments={"name": "Ann"})]
seeded = settings(derandomize=True, max_examples=150, deadline=None)


def decode(protocol, text):
    return PROTOCOLS[protocol].decode(Reply(content=text), TOOLS)


@pytest.mark.parametrize(
    "text",
    [
        'Thought: Look.\nAction: find\nAction Input: {"name": "Ann"}',
        '**Thought:** Look.\n**Action:** `find`\n**Action Input:** {"name": "Ann"}',
        'Action：find\r\nAction Input：```json\n{"name": "Ann"}\n```',
        'Action: find({"name": "Ann"})',
        "Thought: To get the final answer: look.\nAction: find\nAction Input: Ann",
        "Thought 1: Look.\nAction 1: find[Ann]",
        'Action: find\nAction Input: "Ann"',
        'action: find Action Input: {"name": "Ann"}',
        'Action: find\nAction Input: {"name": "Ann"}\nObservation: made up\nFinal Answer: made up',
    ],
)
def test_text_actions_as_models_write_them(text):
    assert decode("text", text).calls == FIND_ANN


@pytest.mark.parametrize(
    "text",
    [
        "Final Answer: 42",
        "Thought: I know it now. Final Answer: 42",
        "Thought: Done.\nAction: None\n**Final Answer**: 42",
        "Action: Finish[42]",
        "Answer: 42",
    ],
)
def test_text_answers_as_models_write_them(text):
    message = decode("text", text)
    assert (message.content, message.calls) == ("42", [])


@pytest.mark.parametrize("remnant", ["Ob", "Observ", "Observation", "Observation:"])
@pytest.mark.parametrize("action", ["find[Ann]", "find\nAction Input: 'Ann'"])
def test_a_remnant_of_the_stop_string_is_no_part_of_an_argument(action, remnant):
    assert decode("text", f"Action: {action}\n{remnant}").calls == FIND_ANN


@pytest.mark.parametrize("answer", ["A\nO", "Obs", "Question\nObservation"])
@pytest.mark.parametrize("remnant", ["", "\nObserv"])
def test_an_answer_loses_a_remnant_and_none_of_its_own_words(answer, remnant):
    assert decode("text", f"Final Answer:\n{answer}{remnant}").content == answer


@pytest.mark.parametrize(
    ("protocol", "text"),
    [
        ("text", "Thought: It may be 42."),
        ("text", 'Action: find(name="Ann")'),
        ("text", 'Action: find\nAction Input: {"name": "An'),
        ("json", '{"thought": "It may be 42."}'),
        ("json", '{"tool": "find", "arguments": {"name": "Ann"}'),
        ("json", '{"tool": "find", "arguments": "Ann"}'),
        ("json", '{"answer": ' + "[" * 100_000),
    ],
    ids=range(7),
)
def test_what_is_neither_call_nor_answer_is_invalid(protocol, text):
    with pytest.raises(InvalidOutput):
        decode(protocol, text)


def test_json_answers_of_any_type_become_text():
    assert decode("json", 'Here:\n```json\n{"answer": 0}\n```').content == "0"


def test_schemas_are_flat():
    assert TOOLS[1].arguments["metric"] == {"type": "boolean", "description": "Default: true."}


words = st.text() | st.sampled_from(
    ["Final Answer: x", "a\nAction: b", "```", '"', "Action Input:"]
)


@seeded
@given(st.sampled_from(["json", "text"]), words, st.booleans())
def test_a_written_call_reads_back(protocol, city, metric):
    call = Call(tool="weather", arguments={"city": city, "metric": metric})
    assert decode(protocol, PROTOCOLS[protocol].write_call("Look.", call)).calls == [call]


pieces = ["Action:", "Action Input:", "Final Answer:", "find", "weather", "\n", *'{}[]":, ', "tool"]


@seeded
@given(st.sampled_from(list(PROTOCOLS)), st.lists(st.sampled_from(pieces) | st.text(max_size=3)))
def test_any_reply_is_a_message_or_invalid(protocol, parts):
    with contextlib.suppress(InvalidOutput):
        assert decode(protocol, "".join(parts)).role == "assistant"


def test_a_native_call_that_the_server_dropped_is_answered_with_the_tools(bench):
    assert bench.one("", "42").correct
    assert "The tools are: add(a: integer, b: integer), echo(" in bench.prompt()


@pytest.mark.parametrize(
    "text",
    [
        'Action: find\nAction Input: "{\\"name\\": \\"Ann\\"}"',
        'Action: find\nAction Input: [{"name": "Ann"}]',
        "Action 1: Find[Ann]",
        'Action: find\nAction Input: ```json\n[{"name": "Ann"}]\n```',
        'Action: find\nAction Input: \'{"name": "Ann"}\'',
    ],
)
def test_wrapped_arguments_and_capitals(text):
    assert decode("text", text).calls == FIND_ANN


@pytest.mark.parametrize(
    "given",
    ["Ann\n\nI wait", "Ann\nI will wait.", "Ann (Waiting for it.)", '"Ann" # her', '["Ann", "Bo"]'],
)
def test_a_value_with_more_than_the_value_gets_a_repair(given):
    with pytest.raises(InvalidOutput):
        decode("text", f"Action: find\nAction Input: {given}")


@pytest.mark.parametrize(
    "given", ["Ann (actress)", "Apple (Inc.)", "SELECT a\nFROM t\nWHERE (b > 1)"]
)
def test_a_value_may_have_brackets_and_lines(given):
    assert (
        decode("text", f"Action: find\nAction Input: {given}").calls[0].arguments["name"] == given
    )


def test_a_name_with_a_space():
    tools = [TOOLS[0].model_copy(update={"name": name}) for name in ("Find", "Find Person")]
    [made] = PROTOCOLS["text"].decode(Reply(content="Action: find person[Ann]"), tools).calls
    assert made == Call(tool="Find Person", arguments={"name": "Ann"})


@pytest.mark.parametrize(
    ("settings", "form"),
    [
        ({"protocols": "native"}, "add(a: integer, b: integer)"),
        ({"protocols": "json"}, '"tool": "<name>", "arguments"'),
        ({"protocols": "text"}, "Action: <name>\nAction Input:"),
        ({"patterns": "plan-execute"}, '{"steps": [<step>, ...]}'),
    ],
)
def test_a_repair_shows_the_form_that_is_wanted(bench, settings, form):
    bench.one("", **settings)
    assert form in bench.server.requests[1]["messages"][-1]["content"]
