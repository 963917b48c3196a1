"""The habits of real servers and chat templates are not scored as the model's failures."""

import json
from itertools import pairwise

import pytest
from bench import call, competent, script
from fake_ollama import FakeOllama, reply, sound_setup
from fake_openai import FakeOpenAI
from hypothesis import given, settings
from hypothesis import strategies as st

from patternbench.errors import InputError
from patternbench.records.episode import Call, Message, Request
from patternbench.records.manifest import ModelCapabilities
from patternbench.records.settings import Settings
from patternbench.records.store import read_manifest
from patternbench.servers.checkup import adapted

EITHER = pytest.mark.parametrize("fake", [FakeOllama, FakeOpenAI])


def raised(words):
    """A template's exception, as llama-server words it."""
    where = "\n------------\nWhile executing CallExpression at line 19, column 27 in source:"
    return 500, f"{where}\n...\nError: Jinja Exception: {words}"


def gemma_2(messages):
    if messages[0]["role"] == "system":
        return 400, "System role not supported"
    if any((m["role"] == "user") != (place % 2 == 0) for place, m in enumerate(messages)):
        return 400, "Conversation roles must alternate user/assistant/user/assistant/..."
    return None


def mistral(messages):
    turns = messages[messages[0]["role"] == "system" :]
    if gemma_2([m for m in turns if m["role"] != "tool" and not m.get("tool_calls")]):
        return raised("After the optional system message, conversation roles must alternate")
    if ("tool", "user") in pairwise(m["role"] for m in turns):
        return 400, "Unexpected role 'user' after role 'tool'"
    if any(m["role"] == "assistant" and bool(m["content"]) == ("tool_calls" in m) for m in turns):
        return 400, "Assistant message must have either content or tool_calls, but not both."
    return None


def llama_3(messages):
    if any(len(m.get("tool_calls", [])) > 1 for m in messages):
        return raised("This model only supports single tool-calls at once!")
    return None


def behind(template, chat):
    return lambda body: template(body["messages"]) or chat(body)


def found(bench):
    return read_manifest(bench.out).checkups["fake"]


@pytest.mark.parametrize(("template", "protocol"), [(gemma_2, "json"), (mistral, "native")])
def test_every_pattern_is_repaired_under_a_template_that_restricts_roles(bench, template, protocol):
    def empty_until_repaired(body):
        """Each call fails once, and is then answered as if it had not."""
        *earlier, last = body["messages"]
        words, repair, _ = last["content"].partition("\n\nYour reply was empty")
        if not repair:
            return reply("")
        turns = [*earlier, last | {"content": words}]
        return competent(body | {"messages": turns})

    with FakeOpenAI(behind(template, empty_until_repaired)) as bench.server:
        bench.server.checkup = behind(template, sound_setup)
        records = bench.run(checkup=True, patterns=Settings().patterns)
    assert {(record.correct, record.protocol) for record in records} == {(True, protocol)}


@pytest.mark.parametrize("template", [gemma_2, mistral])
def test_the_last_call_works_under_such_a_template(bench, template):
    act = 'Action: add\nAction Input: {"a": 40, "b": 2}'
    with FakeOpenAI(behind(template, script(act, "", "", "42"))) as bench.server:
        bench.server.checkup = behind(template, sound_setup)
        [record] = bench.run(checkup=True, protocols="text")
    assert (record.correct, record.stuck_on) == (True, ["empty"])


def test_a_run_is_not_continued_without_the_changes_that_its_check_up_called_for(bench):
    with FakeOpenAI(script("42")) as bench.server:
        bench.server.checkup = behind(gemma_2, sound_setup)
        bench.run(checkup=True, patterns="direct", protocols="text")
        with pytest.raises(InputError, match="calls for other changes"):
            bench.run(patterns="direct", protocols="text")


@pytest.mark.parametrize("template", [llama_3, mistral])
def test_a_wordy_turn_with_two_calls_is_sent_back_in_a_form_that_is_taken(bench, template):
    both = reply("I will add.", [("add", {"a": 40, "b": 2}), ("echo", {"text": "hi"})])
    with FakeOpenAI(behind(template, script(both, "42"))) as bench.server:
        bench.server.checkup = behind(template, sound_setup)
        [record] = bench.run(checkup=True, patterns="act")
    results = [m for m in bench.server.bodies[-1]["messages"] if m["role"] == "tool"]
    assert [(m["name"], m["content"]) for m in results] == [("add", "42"), ("echo", "hi")]
    assert record.correct


def test_a_system_message_that_is_dropped_after_a_result_goes_into_the_users_turn(bench):
    def nemo(body):
        messages = body["messages"]
        kept = [m for m in messages if m["role"] != "system" or messages[-1]["role"] == "user"]
        return sound_setup(body | {"messages": kept})

    bench.server.checkup = nemo
    assert bench.one(checkup=True).correct
    first = bench.server.requests[-1]["messages"][0]
    assert (first["role"], "Do sums." in first["content"]) == ("user", True)


def test_a_judge_needs_no_system_role(bench):
    bench.tasks(1, grader="judge")
    with FakeOpenAI(behind(gemma_2, competent)) as bench.server:
        bench.server.checkup = behind(gemma_2, sound_setup)
        assert bench.one(checkup=True, patterns="direct", judge="fake").judgement.correct


texts = st.sampled_from(["", "a", "b"])
turns = st.lists(st.tuples(st.sampled_from(["system", "user", "assistant", 1, 2, 3]), texts))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(turns)
def test_any_conversation_is_rewritten_to_fit_and_loses_nothing(turns):
    messages = [Message(role="system", content="s"), Message(role="user", content="q")]
    for place, (kind, text) in enumerate(turns):
        if isinstance(kind, str):
            messages.append(Message(role=kind, content=text))
        else:
            names = [f"{place}.{number}" for number in range(kind)]
            calls = [Call(tool=name) for name in names]
            messages.append(Message(role="assistant", content="", calls=calls))
            messages += [Message(role="tool", content=name) for name in names]
    strict = ModelCapabilities(system_in_prompt=False, any_role_order=False, several_calls=False)
    sent = adapted(Request(role="", messages=messages), strict).messages
    assert [w for m in sent for w in m.content.split()] == [
        w for m in messages for w in m.content.split()
    ]
    plain = [{"role": m.role} for m in sent if m.role != "tool" and not m.calls]
    assert not gemma_2(plain)
    for turn, following in pairwise(sent):
        assert [c.tool for c in turn.calls] == following.content.split()[: following.role == "tool"]


GEMMA_4 = "<|tool_call>call:{call}<tool_call|><|tool_response>417<tool_response|>{text}<turn|>"
GPT_OSS = "<|channel|>final<|message|>{text}<|end|><|start|>assistant<|channel|>commentary {call}"
CHATML = "<|im_start|>assistant\n{text}<tool_call>{call}</tool_call>"


@pytest.mark.parametrize(
    ("maker", "form", "is_sound"),
    [
        ("ollama", GEMMA_4, False),
        ("ollama", GPT_OSS, False),
        ("ollama", CHATML, True),
        ("llamacpp", GEMMA_4, False),
        ("vllm", GEMMA_4, False),
        ("library", GEMMA_4, False),
    ],
)
def test_a_thought_is_not_sent_where_it_is_shown_out_of_place(bench, maker, form, is_sound):
    def render(body):
        turn = body["messages"][-2]
        return form.format(text=turn["content"], call=json.dumps(turn["tool_calls"]))

    def setup(body):
        if not body.get("_debug_render_only"):
            return sound_setup(body)
        return 200, {"_debug_info": {"rendered_template": render(body)}}

    chat = script(reply("I should add.", [("add", {"a": 40, "b": 2})]), "42")
    with (FakeOllama if maker == "ollama" else FakeOpenAI)(chat) as bench.server:
        if maker != "ollama":
            bench.server.listed[0]["owned_by"] = maker
            bench.server.routes = {
                "/apply-template": lambda body: {"prompt": render(body)},
                "/tokenize": lambda body: {"token_strs": list(render(body))},
            }
        bench.server.checkup = setup
        assert bench.one(checkup=True).correct
    assert found(bench).calls_beside_text == is_sound
    assert ("I should add." in bench.prompt()) == is_sound


def filed_as_reasoning(chat):
    def answer(body):
        said = chat(body)
        if isinstance(said, dict):
            said["message"] |= {"content": "", "thinking": said["message"]["content"]}
        return said

    return answer


@EITHER
def test_replies_that_are_all_filed_as_reasoning_are_read(bench, fake):
    with fake(filed_as_reasoning(competent)) as bench.server:
        bench.server.checkup = filed_as_reasoning(sound_setup)
        record = bench.one(checkup=True)
    assert (record.correct, record.model_calls, record.steps[-1].thinking) == (True, 2, "")
    assert (found(bench).replies_in_content, read_manifest(bench.out).warnings) == (False, [])


def test_elsewhere_thinking_is_never_taken_for_the_answer(bench):
    [record] = bench.run(filed_as_reasoning(competent), checkup=True, patterns="direct")
    assert (record.correct, record.failure) == (False, "empty")


@pytest.mark.parametrize("is_parsed", [True, False])
def test_a_stop_string_ends_the_reply_and_not_the_thinking(bench, is_parsed):
    def chat(body):
        text = "Action: echo\nObservation: like so</think>"
        text += competent(body)["message"]["content"] + "\nObservation: 41\nFinal Answer: 4"
        for stop in body["options"].get("stop") or []:
            text = text.partition(stop)[0]
        said = reply(text, done_reason="length")
        if is_parsed:
            thinking, _, content = text.partition("</think>")
            said["message"] |= {"content": content, "thinking": thinking}
        return said

    bench.server.models["fake:latest"] = ["completion", "thinking"]
    [record] = bench.run(chat, protocols="text", think=True)
    assert (record.correct, record.model_calls, record.steps[-1].content) == (
        True,
        2,
        "Final Answer: 42",
    )


@EITHER
def test_a_busy_server_is_left_alone_for_as_long_as_it_asks(bench, fake):
    with fake() as bench.server:
        record = bench.one((429, "busy", ("Retry-After", "0.3")), call("add", a=40, b=2), "42")
        assert (record.correct, record.retries) == (True, 1)
        assert record.steps[0].excluded_s >= 0.3
        record = bench.one((503, "busy", ("Retry-After", "3600")), "42", out="quota")
        assert (record.outcome, record.correct, record.retries) == ("server_error", None, 0)


@EITHER
def test_llama_cpp_is_sent_no_limit_that_would_cost_the_whole_grammar(bench, fake):
    kept = {"pattern": {"pattern": "^#E[0-9]+$", "maxLength": 9}}
    lost = {"a": {"pattern": "abc"}, "b": {"pattern": r"^\d+$"}, "c": {"maxLength": 5000}}
    pattern = bench.pattern(f"""
        async def solve(question, episode):
            shape = {{"anyOf": [{{"properties": {kept | lost!r}}}]}}
            return (await episode.model.with_structured_output(shape).ainvoke(question))["a"]
    """)
    with fake() as bench.server:
        bench.server.listed = [{"id": "fake", "owned_by": "llamacpp"}]
        assert bench.one({"a": "42"}, patterns=pattern).correct
    [sent] = bench.server.requests[0]["format"]["anyOf"]
    assert sent["properties"] == kept | {"a": {}, "b": {}, "c": {}}
