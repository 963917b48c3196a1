"""Replies of capable models and current servers, and whose failure each is."""

import pytest
from bench import call, script
from fake_ollama import reply
from hypothesis import given, settings
from hypothesis import strategies as st

from patternbench import grade, load_runs
from patternbench.analysis import Findings
from patternbench.episode.schemas import ToolSpec
from patternbench.episode.written_calls import written_call
from patternbench.records.episode import ToolStep, split_thinking
from patternbench.records.store import read_manifest
from patternbench.report.answer import answer
from patternbench.report.notes import notes


def order(number: str) -> str:
    """Look an order up."""


TOOLS = [ToolSpec.of(order)]
MADE = [ToolStep(tool="order", arguments={"number": "A-17"})]
seeded = settings(derandomize=True, max_examples=150, deadline=None)


def thinking(answer, thought):
    answer["message"]["thinking"] = thought
    return answer


@pytest.mark.parametrize("made", [[], MADE])
@pytest.mark.parametrize(
    "text",
    [
        '<|tool_call>call:order{number:<|"|>B-2<|"|>}<tool_call|>',
        "call:order{number:B-2}",
        "```tool_code\nprint(default_api.order(number='A-17'))\n```",
        "[order(number=B)]",
        "order(two)",
        'Order(number="B-2")',
        '<｜tool▁call▁begin｜>order<｜tool▁sep｜>{"number": "B-2"}',
        'function<｜tool▁sep｜>order\n```json\n{"number": "B-2"}\n```',
        'functions.order:0<|tool_call_argument_begin|>{"number": "B-2"}',
        '{"arguments": {"number": "B-2"}, "tool": "order"}',
        '{"order": {"number": "B-2"}}',
        "**Action:** order",
        "Action 1: Order[B-2]",
        'I still need order(number="A-17-b").',
        "<|channel|>commentary to=functions.order<|message|>{}",
        'order[ARGS]{"number": "B-2"}',
        '<invoke name="order"><parameter name="number">B-2</parameter></invoke>',
        '{"tool": "order", "args": {"number": "B-2"}}',
        "Thought: look.\nAction: order\nAction Input: B-2",
        'Let me look: `order("B-2")`. One moment.',
        '我来查询order(number="B-2")',
        'order\n{"number": "B-2"}',
    ],
)
def test_a_call_in_any_notation(text, made):
    assert written_call(text, TOOLS, made)


@pytest.mark.parametrize(
    "text",
    [
        "order",
        "The order (number 17) was paid.",
        "There are 3 order(s).",
        "Unknown: order(number: string) takes no name.",
        "As order[1] says, it was paid.",
        "Action: Order two spoons.",
        "The order(40 + 2) is large.",
        '{"order": {"paid": true}}',
        'I called order(number="A-17"), and it was paid.',
        'I ran:\n```\norder("A-17")\n```\nIt was paid.',
        "reorder(3) is the function.",
        "The order() tool found nothing.",
        '{"order": "A-17", "paid": true}',
        '{"name": "order", "total": 3}',
    ],
)
def test_an_answer_that_mentions_a_tool(text):
    assert not written_call(text, TOOLS, MADE)


@pytest.mark.parametrize(
    ("protocol", "first", "then"),
    [
        ("native", "[add(a=42, b=0)]", "42"),
        ("native", reply(calls=[("add", [40, 2])]), "42"),
        ("json", {"answer": "add(42, 0)"}, {"answer": "42"}),
        ("text", "Final Answer: add(42, 0)", "Final Answer: 42"),
    ],
)
def test_an_unreadable_call_gets_the_repair(bench, protocol, first, then):
    record = bench.one(first, then, protocols=protocol)
    assert (record.answer, record.model_calls) == ("42", 2)
    assert "could not be read" in record.steps[0].rejected


@pytest.mark.parametrize(
    ("protocol", "text"),
    [
        ("native", "Or add(1, 2)? No.\n</think>\n\n42"),
        ("text", "<think>End with Final Answer: 7.</think>\nFinal Answer: 42"),
        ("json", 'Maybe {"answer": "7"}.</think>{"answer": "42"}'),
    ],
)
def test_thinking_in_the_content_is_set_aside(bench, protocol, text):
    record = bench.one(text, protocols=protocol)
    assert (record.answer, record.strict, record.model_calls) == ("42", True, 1)
    assert record.steps[0].thinking


@pytest.mark.parametrize("grader", ["auto", "exact", "f1", "number", "list", "regex:^42$"])
def test_no_grader_reads_thinking(grader):
    assert grade("<think>41?</think>42<think>43?</think>", "42", grader)
    assert not grade("[THINK]42", "42", grader)
    assert grade("Not 41, I count again.</think>\n\n42", "42", grader)
    assert not grade("<think>42</think>41", "42", grader)


@seeded
@given(
    st.text().filter(lambda text: "/" not in text), st.text(st.characters(exclude_characters="<["))
)
def test_whatever_was_thought_the_answer_is_left(thought, answer):
    assert split_thinking(f"<think>{thought}</think>{answer}")[1] == answer.strip()
    assert split_thinking(answer) == ("", answer)


def test_a_marker_inside_json_is_text():
    assert split_thinking('{"answer": "</think>"}') == ("", '{"answer": "</think>"}')


@pytest.mark.parametrize(
    "words",
    [
        "EOF",
        "tool 'get_template' not found",
        'tool "memory" is not declared',
        "expected element type <function>",
        "failed to parse arguments: invalid argument format: out of memory",
    ],
)
def test_an_error_that_only_this_request_gets_is_the_models(bench, words):
    def chat(body):
        return reply("42") if "Try again" in body["messages"][-1]["content"] else (500, words)

    [record] = bench.run(chat)
    assert (record.correct, record.model_calls, record.steps[0].error) == (True, 2, "bad_tool_call")
    assert (record.retries, record.input_tokens) == (0, None)
    [record] = bench.run(script((500, words)), out="always")
    assert (record.outcome, record.failure, record.correct) == (
        "invalid_output",
        "bad_tool_call",
        False,
    )
    [replayed] = bench.run(replay="always", out="replayed")
    assert (replayed.outcome, replayed.model_calls) == ("invalid_output", 2)


def test_a_busy_reply_before_it_does_not_hide_the_models_error(bench):
    record = bench.one((503, "busy"), *[(500, "EOF")] * 3, "42")
    assert (record.steps[0].error, record.retries, record.correct) == ("bad_tool_call", 1, True)


def test_a_call_is_not_the_answer_of_a_role_without_tools(bench):
    record = bench.one({"steps": []}, "call:echo{text:42}", patterns="rewoo")
    assert (record.outcome, record.failure, record.correct) == (
        "invalid_output",
        "bad_tool_call",
        False,
    )


def test_an_error_that_every_request_gets_is_the_servers(bench):
    def fail(*request):
        bench.server.answer = fail
        return 500, "EOF"

    [record] = bench.run(fail)
    assert (record.outcome, record.correct, record.retries) == ("server_error", None, 3)


@pytest.mark.parametrize(
    "words", ["model runner has unexpectedly stopped", "CUDA error", "while running the model: EOF"]
)
def test_a_crash_that_recurs_is_still_the_servers(bench, words):
    assert bench.one((500, words)).outcome == "server_error"


def test_retries_and_reloads_are_counted_said_and_left_out_of_latency(bench):
    cold = reply("42", load_duration=30 * 10**9, prompt_eval_duration=10 * 10**9)
    record = bench.one((500, "runner stopped"), cold)
    [step] = record.steps
    assert (record.retries, record.reloads, step.load_s) == (1, 1, 0)
    assert step.excluded_s + step.prefill_s >= 40
    assert step.prefill_s < 1
    assert "loaded the model again" in bench.console.export_text()
    said = notes(Findings(load_runs(bench.out)))
    assert any("1 retried request and 1 reload of a model, in 1 episode" in note for note in said)
    [replayed] = bench.run(replay=bench.out, out="again")
    assert (replayed.retries, replayed.reloads) == (1, 1)


def test_a_result_has_its_tools_name_and_thinking_goes_back(bench):
    bench.server.models["fake:latest"].append("thinking")
    both = reply(calls=[("add", {"a": 40, "b": 2}), ("echo", {"text": "x"})])
    bench.one(thinking(both, "Add first."), "42", think=True)
    *_, asked, one, two = bench.server.requests[-1]["messages"]
    assert (asked["thinking"], one["tool_name"], two["tool_name"]) == ("Add first.", "add", "echo")


def test_thinking_gets_room_unless_the_user_set_a_limit(bench):
    bench.server.models["fake:latest"].append("thinking")
    bench.one("42", think=True)
    bench.one("42", think=True, options={"num_predict": 100}, out="limited")
    assert [body["options"]["num_predict"] for body in bench.server.requests] == [4096, 100]
    assert read_manifest(bench.out).options.num_predict == 4096


@pytest.mark.parametrize("thought", ["Hmm", ""])
def test_a_ranking_that_cut_off_thinking_decides_says_so_first(bench, thought):
    def chat(body):
        return thinking(reply("", done_reason="length"), thought) if body["tools"] else reply("42")

    bench.run(chat, patterns=["direct", "react"])
    first = answer(Findings(load_runs(bench.out))).warnings[0]
    assert first.startswith("Cut-off thinking may") == bool(thought)


def test_a_model_on_the_cpu_of_a_gpu_machine_is_said_before_its_first_episode(bench, monkeypatch):
    monkeypatch.setattr("patternbench.servers.hardware.gpus", lambda: ["RTX, 8192 MiB"])
    said = []
    bench.run(lambda body: said.append(bench.console.export_text()) or call("add", a=1, b=2))
    assert "fake is running on the CPU" in said[0]
    assert any("ran on the CPU" in note for note in notes(Findings(load_runs(bench.out))))
