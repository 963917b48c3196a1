"""The check-up, on fake servers with the faults of real ones."""

import json

import pytest
from click.testing import CliRunner
from fake_ollama import FakeOllama, reply, sound_setup

import patternbench
from patternbench import load_runs
from patternbench.analysis import Findings
from patternbench.cli import cli
from patternbench.episode.schemas import in_key_order
from patternbench.records.manifest import ModelCapabilities
from patternbench.records.store import read_manifest
from patternbench.report.notes import notes

SOUND = dict.fromkeys(ModelCapabilities.model_fields, True) | {"sorts_keys": False}
WHOLE_CALL = '<tool_call>\n{"name": "city_code", "arguments": {"city": "Oslo"}}\n</tool_call>'


def drops_tools_after_a_result(body):
    """As llama3.2's template, which also adds a sentence whenever there are tools."""
    if body["tools"] and body["messages"][-1]["role"] != "user":
        extra = {"role": "system", "content": "word " * 25}
        body = body | {"tools": [], "messages": [*body["messages"], extra]}
    return sound_setup(body)


def says(text, when="tools"):
    def answer(body):
        given = sound_setup(body)
        if body.get(when):
            given["message"] = {"role": "assistant", "content": text}
        return given

    return answer


def sorts_keys(body):
    return sound_setup(json.loads(json.dumps(body, sort_keys=True)))


def cuts_prompts(body):
    given = sound_setup(body)
    return reply("a", prompt_eval_count=4096) if isinstance(given, tuple) else given


def always_thinks(body):
    return sound_setup(body | {"think": True})


def no_tools_or_schema(body):
    return says("Wet.", "format")(body | {"tools": []})


def checked(bench, setup, **settings):
    bench.server.checkup = setup
    records = bench.run(checkup=True, **settings)
    found = read_manifest(bench.out).checkups["fake"].model_dump()
    return records, {name: value for name, value in found.items() if value != SOUND[name]}


def warnings(bench):
    return [note for note in notes(Findings(load_runs(bench.out))) if note.startswith("Set-up")]


def test_a_sound_set_up_passes_in_a_few_calls_that_are_in_no_metric(bench):
    [record], odd = checked(bench, sound_setup)
    assert (odd, warnings(bench), len(bench.server.checkups)) == ({}, [], 20)
    assert (record.protocol, record.model_calls, record.input_tokens) == ("native", 2, 200)


@pytest.mark.parametrize(
    ("setup", "fault", "words"),
    [
        (drops_tools_after_a_result, "tools_after_result", "after a tool result"),
        (says(WHOLE_CALL), "calls_parsed", "does not parse"),
        (says('city_code[ARGS]{"city": "Oslo"}'), "calls_parsed", "does not parse"),
    ],
)
def test_auto_avoids_a_fault_and_a_forced_protocol_is_warned_of(bench, setup, fault, words):
    [record], odd = checked(bench, setup)
    assert (record.protocol, odd, warnings(bench)) == ("json", {fault: False}, [])
    assert "Protocol auto is json" in (said := bench.console.export_text())
    assert words in said
    bench.run(checkup=True, protocols="native")
    assert words in bench.console.export_text()
    [warning] = warnings(bench)
    assert words in warning
    assert "protocol native" in warning


def test_text_is_the_last_resort(bench):
    [record], odd = checked(bench, no_tools_or_schema)
    assert (record.protocol, odd["tools_in_prompt"], odd["schema_binds"]) == ("text", False, False)
    assert "ignores schemas" in warnings(bench)[0]


@pytest.mark.parametrize(
    "attempt", ["Oslo is nice.", "", "city_code(Oslo)", '<tool_call>{"name": "city_code", "arg']
)
def test_a_weak_model_passes(bench, attempt):
    [record], odd = checked(bench, says(attempt))
    assert (record.protocol, odd) == ("native", {"calls_parsed": None})


@pytest.mark.parametrize("count", [None, 100])
def test_counts_that_are_absent_or_fixed_prove_nothing(bench, count):
    def setup(body):
        given = cuts_prompts(body)
        return given | {"prompt_eval_count": count}

    [record], odd = checked(bench, setup)
    assert (record.protocol, set(odd.values())) == ("native", {None})


def test_a_server_that_cuts_prompts_is_warned_of(bench):
    assert checked(bench, cuts_prompts)[1] == {"overflow_refused": False}
    assert "cuts a prompt" in warnings(bench)[0]


def test_a_model_that_always_thinks_gets_room(bench):
    assert checked(bench, always_thinks)[1] == {"thinks_as_asked": False}
    assert "cannot be turned off" in warnings(bench)[0]
    assert bench.server.requests[0]["options"]["num_predict"] == 4096


def keys(schema):
    """The order in which llama.cpp's grammar has an object's keys written."""
    if "allOf" in schema:
        return [key for part in schema["allOf"] for key in keys(part.get("anyOf", [part])[0])]
    return list(schema["properties"])


def test_thoughts_and_reasons_come_first_where_keys_are_sorted(bench):
    _, odd = checked(bench, sorts_keys, patterns=["reflexion", "rewoo"], protocols="json")
    assert (odd, warnings(bench)) == ({"sorts_keys": True}, [])
    sent = [json.loads(json.dumps(b.get("format"), sort_keys=True)) for b in bench.server.requests]
    action, _, verdict, plan = filter(None, sent)
    assert keys(action["anyOf"][0]) == ["thought", "tool", "arguments"]
    assert keys(verdict) == ["reason", "correct"]
    assert keys(plan["properties"]["steps"]["items"]["anyOf"][0])[0] == "plan"


def test_an_optional_key_stays_optional():
    shape = {"properties": {"b": {}, "a": {}}, "required": ["b"]}
    assert in_key_order(shape)["allOf"] == [
        {"properties": {"b": {}}, "required": ["b"]},
        {"anyOf": [{"properties": {"a": {}}}]},
    ]


def test_it_is_cached_by_server_model_and_options(bench):
    def calls(**settings):
        bench.server.checkups.clear()
        bench.run(**{"checkup": True, "out": None} | settings)
        return bool(bench.server.checkups)

    assert [calls(checkup=False), calls(), calls(), calls(num_ctx=999)] == [
        False,
        True,
        False,
        True,
    ]
    bench.server.version = "0.25.0"
    assert [calls(), calls()] == [True, False]
    assert "Using the last check-up" in bench.console.export_text()


def test_a_busy_server_is_asked_again(bench):
    def busy_once(body):
        return sound_setup(body) if len(bench.server.checkups) > 1 else (503, "busy")

    assert checked(bench, busy_once)[1] == {}


def test_thinking_with_no_opening_mark_is_found(bench):
    def setup(body):
        given = sound_setup(body)
        if "one word" in body["messages"][-1]["content"]:
            whole = body["options"]["num_predict"] > 100
            return reply("Hmm.</think>Yes") if whole else reply("Hmm", done_reason="length")
        return given

    assert checked(bench, setup)[1] == {"thinks_as_asked": False}


@pytest.mark.parametrize("error", [(503, "busy"), (500, "llama runner process has terminated")])
def test_an_outage_is_said_and_not_cached(bench, error):
    bench.server.checkup = lambda body: error
    assert bench.run(checkup=True)[0].correct
    assert "its check-up failed" in warnings(bench)[0]
    bench.out = bench.folder / "later"
    assert checked(bench, sound_setup)[1] == {}


def test_a_fault_on_one_host_counts_for_all(bench):
    with FakeOllama(bench.server.chat) as other:
        other.checkup = drops_tools_after_a_result
        [record], _ = checked(bench, sound_setup, hosts=[bench.server.url, other.url])
    assert record.protocol == "json"


def test_an_agent_chooses_the_protocol_that_the_run_did(bench):
    checked(bench, drops_tools_after_a_result)
    measured, bench.server.requests = bench.server.requests, []
    agent = patternbench.agent("react", model="fake", host=bench.server.url, tools=[bench.suite])
    with agent:
        agent.invoke("What is 40 plus 2?")
    assert bench.server.requests == measured


def test_doctor_checks_again_and_the_flag_skips_it(bench):
    where = ["-m", "fake", "--host", bench.server.url]
    run = ["run", "-s", str(bench.suite), "-p", "direct", *where]
    assert CliRunner().invoke(cli, [*run, "--no-checkup"]).exit_code == 0
    assert not bench.server.checkups
    checked(bench, sound_setup)
    bench.server.checkup = drops_tools_after_a_result
    result = CliRunner().invoke(cli, ["doctor", *where])
    assert result.exit_code == 0
    assert "protocol auto is json" in result.stdout
    assert "tools reach the prompt after a tool result: no" in result.stdout
