"""How a real server misbehaves, replayed by a fake one under the real ChatOllama."""

import pytest
from bench import call, competent, script
from fake_ollama import FakeOllama, reply

from patternbench.errors import InputError
from patternbench.records.manifest import ModelInfo, Options
from patternbench.records.store import read_manifest
from patternbench.servers.ollama.chat import thinking

NO_COUNTS = {"prompt_eval_count": None, "eval_count": None}


def test_every_request_forbids_truncation_and_pins_the_same_options(bench):
    bench.run(patterns=["react", "rewoo"], protocols=["native", "json", "text"])
    [warm_up] = bench.server.warmups
    for body in [warm_up, *bench.server.requests]:
        assert (body["truncate"], body["shift"], body["think"]) == (False, False, False)
        assert body["options"].items() >= {"num_ctx": 8192, "repeat_penalty": 1}.items()
        assert body["options"]["temperature"] == 0
        assert not (body.get("format") and body.get("tools"))
    # A whole plan has the longer limit.
    assert {body["options"]["num_predict"] for body in bench.server.requests} == {768, 3072}


@pytest.mark.parametrize(
    "words", ["the input length exceeds the context length", '{"type":"exceed_context_size_error"}']
)
def test_overflow_is_named_and_keeps_the_cost_so_far(bench, words):
    record = bench.one(call("add", a=1, b=2), (400, words))
    assert (record.outcome, record.correct, record.model_calls) == ("context_overflow", False, 2)
    assert (record.input_tokens, record.steps[0].input_tokens) == (None, 100)


@pytest.mark.parametrize(
    "ending",
    [
        reply("42 42 42", done=False, done_reason=None, **NO_COUNTS),
        (500, "prediction aborted, token repeat limit reached"),
    ],
)
def test_a_reply_that_repeats_itself_is_invalid(bench, ending):
    record = bench.one(ending)
    assert (record.outcome, record.failure) == ("invalid_output", "repetition")
    assert (record.input_tokens, record.output_tokens) == (None, None)
    assert len(bench.server.requests) == 1


@pytest.mark.parametrize("count", [None, 0])
def test_an_absent_count_is_null(bench, count):
    record = bench.one(call("add", a=40, b=2), reply("42", prompt_eval_count=count))
    assert (record.correct, record.input_tokens, record.output_tokens) == (True, None, 20)


def test_durations_are_the_servers(bench):
    [step] = bench.one("42").steps
    assert (step.load_s, step.prefill_s, step.decode_s) == (0.001, 0.002, 0.003)


def test_counts_are_flagged_when_format_meets_thinking(bench):
    bench.server.models["fake:latest"] = ["completion", "thinking"]
    thoughtful = reply('{"answer": "42"}')
    thoughtful["message"]["thinking"] = "Let me see."
    record = bench.one(thoughtful, options={"think": True})
    assert record.flags == ["undercounted"]
    assert record.steps[0].thinking == "Let me see."


def test_an_ignored_format_is_caught_and_the_shape_is_in_the_prompt(bench):
    record = bench.one("Sure! First I will add.", patterns="plan-execute")
    assert (record.outcome, record.failure) == ("invalid_output", "not_json")
    assert '{"steps": [<step>, ...]}' in bench.prompt(0)


def test_a_cut_reply_is_not_a_shorter_plan(bench):
    record = bench.one(reply('{"steps": []}', done_reason="length"), patterns="rewoo")
    assert (record.outcome, record.failure) == ("invalid_output", "cut_off")
    assert (record.flags, record.output_tokens) == (["cut_off"], 20)


@pytest.mark.parametrize("pattern", ["react", "reflexion"])
@pytest.mark.parametrize(
    "bad",
    [
        reply(""),
        reply('<tool_call>{"name": "add", "arguments": {"a": 42</tool_call>'),
        reply('{"name": "add", "parameters": {"a": 42}}'),
        (500, "error parsing tool call: raw='{', err=unexpected end"),
    ],
)
def test_a_bad_tool_call_gets_a_metered_repair(bench, pattern, bad):
    record = bench.one(bad, "42", {"reason": "", "correct": True}, patterns=pattern)
    assert record.correct
    assert record.model_calls == len(bench.server.requests)
    assert record.steps[0].rejected in bench.prompt(1)


def test_a_hung_server_stops_the_run_and_scores_nothing(bench):
    bench.tasks(6)
    records = bench.run(lambda body: bench.server.closing.wait() and reply("42"), timeout=1)
    assert [(r.outcome, r.correct) for r in records] == [("server_error", None)] * 3
    assert "3 episodes in a row timed out" in bench.result.problem


def test_one_stall_is_a_time_out(bench):
    record = bench.run(lambda body: bench.server.closing.wait() and reply("42"), timeout=1)[0]
    assert (record.outcome, record.correct, record.model_calls) == ("timeout", False, 1)
    assert (record.input_tokens, bench.result.problem) == (None, None)


def test_unsupported_is_left_out_and_not_scored(bench):
    bench.server.models["fake:latest"] = ["completion"]
    records = bench.run(protocols=["native", "auto"])
    assert [record.protocol for record in records] == ["json"]
    assert read_manifest(bench.out).unsupported == ["fake does not support native tool calls"]
    with pytest.raises(InputError, match="does not support thinking"):
        bench.run(options={"think": True})


@pytest.mark.parametrize(
    ("family", "asked", "sent"),
    [("gptoss", False, "low"), ("gptoss", "high", "high"), ("qwen3", False, False)],
)
def test_gpt_oss_is_sent_a_level(family, asked, sent):
    assert thinking(Options(think=asked), ModelInfo(digest="", family=family)) == sent


@pytest.mark.parametrize("error", [(503, "server busy"), (500, "runner has unexpectedly stopped")])
def test_a_passing_error_is_retried_and_is_no_model_call(bench, error):
    record = bench.one(error, error, "42")
    assert (record.correct, record.model_calls, record.input_tokens) == (True, 1, 100)


def test_back_off_does_not_use_up_the_deadline(bench, monkeypatch):
    monkeypatch.setattr("patternbench.servers.chat.BACK_OFF_S", (3,))
    assert bench.one((503, "server busy"), "42", timeout=2.5).outcome == "answered"


@pytest.mark.parametrize(("error", "requests"), [((503, "busy"), 4), ((404, "not found"), 1)])
def test_a_lasting_error_has_no_verdict(bench, error, requests):
    record = bench.one(error, patterns="reflexion")
    assert (record.outcome, record.correct) == ("server_error", None)
    assert len(bench.server.requests) == requests
    assert "1 episodes were lost" in bench.result.problem


def test_the_real_context_size_and_a_spill_are_recorded(bench):
    bench.server.ps = {"context_length": 2048, "size_vram": 600}
    bench.run()
    model = read_manifest(bench.out).models["fake"]
    assert (model.context_size, model.gpu_share) == (2048, 0.6)
    assert "only 60% of fake fits" in bench.console.export_text()


def test_models_run_one_at_a_time(bench):
    bench.server.models["other:latest"] = ["completion", "tools"]
    bench.tasks(2)
    bench.run(models=["fake", "other"], patterns="direct")
    assert [body["model"] for body in bench.server.requests] == ["fake"] * 2 + ["other"] * 2
    assert [body["model"] for body in bench.server.warmups] == ["fake", "other"]
    assert [body["model"] for body in bench.server.unloads] == ["fake"]


def test_each_call_and_repeat_has_its_own_seed_and_runs_agree(bench):
    bench.run(repeats=2)
    assert "at temperature 0" in bench.console.export_text()
    bench.run(repeats=2, out="again")
    seeds = [body["options"]["seed"] for body in bench.server.requests]
    assert len(set(seeds)) == 4
    assert seeds[:4] == seeds[4:]


@pytest.mark.parametrize("text", ["[1,2]", "{{1}}", '{"a": 1}', "007", "陳"])
def test_string_arguments_arrive_as_written(bench, text):
    assert bench.one(call("echo", text=text), "42").steps[1].content == text


def test_neither_a_proxy_nor_langsmith_sees_anything(bench, monkeypatch):
    with FakeOllama(script("intercepted")) as spy:
        for name in ("HTTP_PROXY", "http_proxy", "LANGSMITH_ENDPOINT"):
            monkeypatch.setenv(name, spy.url)
        monkeypatch.setenv("LANGCHAIN_TRACING_V2", "true")
        pattern = bench.pattern("""
            from langsmith.utils import get_env_var, tracing_is_enabled

            async def solve(question, episode):
                get_env_var.cache_clear()
                reply = await episode.model.ainvoke([("system", "Sums."), question])
                enabled = tracing_is_enabled()
                get_env_var.cache_clear()
                return f"{reply.text} {enabled}"
        """)
        assert bench.run(competent, patterns=pattern)[0].answer == "42 False"


@pytest.mark.parametrize(("pattern", "answered"), [("react", 0), ("reflexion", 2)])
def test_a_stall_is_not_scored_when_the_server_is_hung(bench, monkeypatch, pattern, answered):
    monkeypatch.setattr("patternbench.servers.chat.PROBE_TIMEOUT_S", 0.1)

    def hang(*request):
        bench.server.answer = hang
        bench.server.closing.wait()
        return reply("42")

    def chat(body):
        return hang() if len(bench.server.requests) > answered else competent(body)

    [record] = bench.run(chat, patterns=pattern, timeout=2)
    assert (record.answer, len(record.attempts)) == (None, bool(answered))
    assert (record.outcome, record.failure, record.correct) == ("server_error", "stalled", None)


def test_after_a_stall_the_model_that_stalled_is_the_one_probed(bench):
    def hang(body):
        bench.server.closing.wait()
        return reply("42")

    bench.server.models["big:latest"] = ["completion", "tools"]
    variants = {"led": {"pattern": "rewoo", "models": {"planner": "big"}}}
    [record] = bench.run(hang, patterns="led", variants=variants, timeout=1)
    assert record.outcome == "timeout"
    assert sorted(body["model"] for body in bench.server.warmups) == ["big", "big", "fake"]
