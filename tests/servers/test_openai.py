import json

import pytest
from bench import call, competent, script
from click.testing import CliRunner
from fake_openai import FakeOpenAI, FakeRouter, completion

import patternbench
from patternbench.cli import cli
from patternbench.errors import IncompleteError, InputError
from patternbench.records.settings import Settings
from patternbench.records.store import read_manifest

COUNTS = {"prompt_tokens": 7, "completion_tokens": 3}


@pytest.fixture
def bench(bench):
    with FakeOpenAI(competent) as bench.server:
        yield bench


def test_every_pattern_and_protocol_runs_resumes_and_replays(bench):
    chosen = {"patterns": Settings().patterns, "protocols": ["native", "json", "text"]}
    records = bench.run(checkup=True, models=None, **chosen)
    assert [record.correct for record in records] == [True] * 15
    manifest, sent = read_manifest(bench.out), len(bench.server.requests)
    assert (manifest.server.kind, manifest.warnings) == ("openai", [])
    assert manifest.checkups["fake"].tools_after_result
    assert (bench.run(checkup=True, **chosen), len(bench.server.requests)) == (records, sent)
    replayed = bench.run(replay=bench.out, out="again", **chosen)
    assert [(r.key, r.tokens) for r in replayed] == [(r.key, r.tokens) for r in records]


def test_samplers_are_pinned_and_results_are_paired_with_their_calls(bench):
    first = completion(
        None, [("add", '{"a": 40, "b": 2}'), ("echo", '{"text": "陳"}')], reasoning="Hm."
    )
    [record] = bench.run(script(first, completion("42")), think="low")
    body = bench.server.bodies[-1]
    pinned = {
        "temperature": 0,
        "top_k": 40,
        "min_p": 0,
        "repetition_penalty": 1,
        "max_tokens": 4096,
    }
    assert body.items() >= pinned.items()
    assert (body["reasoning_effort"], body["chat_template_kwargs"]["enable_thinking"]) == (
        "low",
        True,
    )
    *_, asked, one, two = body["messages"]
    assert asked["reasoning_content"] == record.steps[0].thinking == "Hm."
    assert [(c["id"], c["function"]["name"]) for c in asked["tool_calls"]] == [
        (result["tool_call_id"], result["name"]) for result in (one, two)
    ]
    assert (one["content"], two["content"]) == ("42", "陳")
    assert one["tool_call_id"] != two["tool_call_id"]


def test_what_the_server_does_not_report_is_unknown(bench):
    [record] = bench.run(script(completion("42", usage={"prompt_tokens": 0})))
    [step] = record.steps
    assert (record.correct, record.input_tokens, record.output_tokens) == (True, None, None)
    assert (step.load_s, step.prefill_s, step.decode_s) == (None, None, None)
    assert read_manifest(bench.out).models["fake"].context_size is None


@pytest.mark.parametrize(
    "times",
    [
        {"timings": {"prompt_ms": 2, "predicted_ms": 3}},
        {"metrics": {"time_to_first_token_ms": 2, "generation_time_ms": 3}},
    ],
)
def test_counts_and_times_are_the_servers(bench, times):
    thoughtful = completion('{"answer": "42"}', usage=COUNTS, reasoning_content="Hm.") | times
    [record] = bench.run(script(thoughtful), protocols="json")
    assert (record.tokens, record.steps[0].prefill_s, record.steps[0].decode_s) == (
        10,
        0.002,
        0.003,
    )


@pytest.mark.parametrize("arguments", ['{"a": 40', "[40, 2]", '"40"'])
def test_unreadable_arguments_are_charged_and_repaired(bench, arguments):
    bad = completion(None, [("add", arguments)], usage=COUNTS)
    [record] = bench.run(script(bad, completion("42", usage=COUNTS)))
    assert (record.steps[0].error, record.correct, record.tokens) == ("bad_tool_call", True, 20)


@pytest.mark.parametrize(
    ("given", "outcome"),
    [
        (
            (400, {"error": {"message": "big", "type": "exceed_context_size_error"}}),
            "context_overflow",
        ),
        (
            (400, {"error": {"message": "This model's maximum context length is 9"}}),
            "context_overflow",
        ),
        (
            (400, {"object": "error", "message": "is longer than the model's context length"}),
            "context_overflow",
        ),
        (
            (400, {"message": "auto tool choice requires --tool-call-parser to be set"}),
            "server_error",
        ),
        (completion("4", finish="length"), "invalid_output"),
        (completion("4", finish="repetition"), "invalid_output"),
        (completion("4", finish="abort"), "server_error"),
        ({"choices": []}, "server_error"),
    ],
)
def test_each_servers_failures_are_named(bench, given, outcome):
    assert bench.run(script(given))[0].outcome == outcome


def test_a_token_comes_from_the_environment_and_is_stored_nowhere(bench, monkeypatch):
    bench.server.token, host = "s3cret", f"{bench.server.url}#token-env=KEY"
    monkeypatch.setenv("OPENAI_API_KEY", "s3cret")
    with pytest.raises(InputError, match="Add #token-env=NAME"):
        bench.run()
    monkeypatch.delenv("KEY", raising=False)
    with pytest.raises(InputError, match="is not set"):
        bench.run(hosts=host)
    monkeypatch.setenv("KEY", "s3cret")
    [record] = bench.run(script(call("add", a=1, b=2), (403, "s3cret has expired")), hosts=host)
    assert (record.error, record.host) == ("[token] has expired", bench.server.url[7:])
    stored = "".join(path.read_text() for path in bench.out.glob("*.json*"))
    assert "s3cret" not in stored + bench.console.export_text()


def test_a_pasted_token_is_not_repeated(bench):
    with pytest.raises(InputError, match="names an environment variable") as caught:
        bench.run(hosts=f"{bench.server.url}#token-env=sk-s3cret")
    assert "s3cret" not in str(caught.value)


def test_a_server_that_refuses_other_fields_gets_only_openais(bench):
    bench.server.refused_fields = {"top_k"}
    assert bench.one().correct
    assert "takes only OpenAI's own fields" in read_manifest(bench.out).warnings[0]


def test_models_are_those_that_the_server_lists(bench):
    bench.server.listed = [{"id": "org/a", "max_model_len": 2048}, {"id": "b"}]
    for models in (None, "c"):
        with pytest.raises(InputError, match="has: b, org/a"):
            bench.run(models=models)
    bench.run(models="org/a", num_ctx=4096)
    assert "set its context to 2048" in read_manifest(bench.out).warnings[0]
    bench.server.listed[0]["root"] = "other weights"
    with pytest.raises(InputError, match="digest of model org/a"):
        bench.run(models="org/a", num_ctx=4096)


def test_several_hosts_share_the_work_and_must_be_alike(bench):
    bench.tasks(4)
    with FakeOpenAI(competent) as other:
        hosts = [bench.server.url, other.url]
        assert len({record.host for record in bench.run(hosts=hosts)}) == 2
        other.listed[0]["owned_by"] = "sglang"
        with pytest.raises(InputError, match="has sglang"):
            bench.run(hosts=hosts)
    with pytest.raises(IncompleteError, match="cannot reach"):
        bench.run(hosts=other.url)


def test_doctor_list_and_agent(bench):
    host = ["--host", bench.server.url]
    doctor = CliRunner().invoke(cli, ["doctor", *host, "-m", "fake"])
    assert (doctor.exit_code, "protocol auto is native" in doctor.stdout) == (0, True)
    assert CliRunner().invoke(cli, ["list", *host]).stdout.endswith("  fake\n")
    bench.run()
    measured = json.dumps(bench.server.bodies[-2:])
    with patternbench.agent("react", model="fake", host=host[1], tools=[bench.suite]) as agent:
        assert agent.invoke("What is 40 plus 2?") == "42"
    assert json.dumps(bench.server.bodies[-2:]) == measured


def test_a_suites_room_for_replies_does_not_overflow_a_server_that_reserves_it(bench):
    (bench.suite / "suite.toml").write_text("num_predict = 4000")
    refusal = 400, "This model's maximum context length is 4096 tokens."
    [record] = bench.run(lambda body: refusal if "max_tokens" in body else completion("42"))
    assert (record.correct, record.retries) == (True, 1)
    assert [body.get("max_tokens") for body in bench.server.bodies[-2:]] == [4000, None]


def test_vllm_gets_only_openais_fields_for_a_model_that_refuses_others(bench):
    bench.server.listed[0]["owned_by"] = "vllm"
    bench.server.refused_fields = {"chat_template_kwargs"}
    assert bench.one().correct


def test_a_router_loads_and_unloads_each_model_and_the_run_can_be_continued(bench):
    with FakeRouter(competent, ("one", "two")) as bench.server:
        for repeats in (1, 2):
            records = bench.run(models=["one", "two"], repeats=repeats)
            assert [record.correct for record in records] == [True] * 2 * repeats
        assert "one" in bench.server.unloads
        manifest = read_manifest(bench.out)
        assert (str(manifest.server), manifest.models["two"].context_size) == ("llamacpp b1", 4096)


def test_other_weights_behind_a_router_stop_the_run(bench):
    def chat(body):
        bench.server.meta["size"] += 1
        return completion("42")

    with FakeRouter(chat) as bench.server:
        assert [record.correct for record in bench.run()] == [None]
        assert "was replaced" in bench.result.problem
