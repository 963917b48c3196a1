"""What the metering endpoint passes on, streams and embeds for an own agent."""

import asyncio
import json
import sys
import time
from pathlib import Path
from textwrap import dedent

import httpx
import pytest
from bench import call, script
from fake_ollama import in_pieces, reply
from fake_openai import FakeOpenAI, completion
from hypothesis import given, settings
from hypothesis import strategies as st

from patternbench import load_runs
from patternbench.agents.endpoint import Response
from patternbench.agents.redirect import redirected
from patternbench.agents.requests import read_request
from patternbench.analysis import Findings
from patternbench.episode.embeddings import EmbeddingCaller
from patternbench.episode.meter import Meter
from patternbench.episode.streams import ReplyStream
from patternbench.errors import InputError
from patternbench.records.episode import (
    Embeddings,
    Message,
    ModelStep,
    Piece,
    Request,
    split_thinking,
)
from patternbench.records.manifest import Budget
from patternbench.report.notes import notes
from patternbench.report.traces import totals

PROGRAM = """
import json, os, sys
from pathlib import Path
from urllib.request import Request, urlopen
def post(path, **body):
    data = json.dumps({"model": "theirs"} | body).encode()
    return urlopen(Request(os.environ["OLLAMA_HOST"] + path, data))
messages = [{"role": "user", "content": sys.stdin.read()}]
tools = [{"type": "function", "function": {"name": "add"}}]
"""
TOKEN = {"token": "4", "logprob": -0.5}


def program(code):
    Path("agent.py").write_text(PROGRAM + dedent(code))
    return f"cmd:{sys.executable} agent.py"


def runnable(code):
    wrapped = "from langchain_core.runnables import RunnableLambda\narm = RunnableLambda(solve)\n"
    Path("agent.py").write_text(f"from pathlib import Path\n{dedent(code)}\n{wrapped}")
    return "agent.py:arm"


def run_and_replay(bench, arm, chat=None, **settings):
    [live] = bench.run(chat, patterns=arm, **settings)
    [again] = bench.run(patterns=arm, replay=bench.out, out="again", **settings)
    for name in ("outcome", "answer", "tokens", "model_calls", "own_setup", "embedding_tokens"):
        assert getattr(again, name) == getattr(live, name), again.error
    return live


def note(bench):
    return next(line for line in notes(Findings(load_runs(bench.out))) if "differs" in line)


CHOICES = """
    got = json.load(post("/v1/chat/completions", messages=messages, tools=tools, n=3, seed=5,
        logprobs=True, tool_choice="required", min_p=0.1, novel={"a": 1}, user=str(os.getpid()),
        chat_template_kwargs={"style": "terse"}))
    said = [choice["message"]["content"] for choice in got["choices"]]
    logprob = got["choices"][0]["logprobs"]["content"][0]["logprob"]
    print(*said, logprob, got["usage"]["completion_tokens"])
"""


def test_other_fields_reach_an_openai_server_and_their_results_come_back(bench):
    choices = [completion(text)["choices"][0] for text in ("a", "<think>x</think>b", "c")]
    choices[0]["logprobs"] = {"content": [TOKEN]}
    whole = {"choices": choices, "usage": {"prompt_tokens": 9, "completion_tokens": 30}}
    with FakeOpenAI(lambda body: whole) as server:
        record = run_and_replay(bench, program(CHOICES), hosts=server.url)
    assert (record.answer, record.model_calls, record.tokens) == ("a b c -0.5 30", 1, 39)
    [sent] = server.requests
    wanted = {"n": 3, "logprobs": True, "tool_choice": "required", "min_p": 0.1, "novel": {"a": 1}}
    assert sent | wanted == sent
    assert sent["chat_template_kwargs"].keys() == {"style", "thinking", "enable_thinking"}
    # This server took `tool_choice`, and made no call.
    assert record.own_setup.ignored == ["seed", "tool_choice"]


def test_ollama_is_called_for_each_choice_and_what_it_lacks_is_reported(bench):
    chat = script(*(reply(text, logprobs=[TOKEN]) for text in "abc"))
    record = run_and_replay(bench, program(CHOICES), chat)
    assert (record.answer, record.model_calls, record.tokens) == ("a b c -0.5 30", 3, 330)
    options = [body["options"] for body in bench.server.requests]
    assert (len({one["seed"] for one in options}), options[0]["min_p"]) == (3, 0.1)
    assert (
        "it sends logprobs, min_p and n; its chat_template_kwargs, novel, seed, tool_choice and "
        "user could not be applied"
    ) in note(bench)


def test_fields_that_ask_for_nothing_leave_the_hash_alone():
    body = {"messages": [{"role": "user", "content": "?"}], "n": 1, "tool_choice": "auto"}
    body |= {"stream": True, "keep_alive": "5m", "user": "u1", "options": {"mirostat": None}}
    request, ignored = read_request(body, "agent")
    plain = Request(role="agent", messages=[Message(role="user", content="?")])
    assert (request.hash(), ignored) == (plain.hash(), set())
    assert read_request(body | {"n": 2}, "agent")[0].hash() != plain.hash()


def waits_for_its_reader(body):
    """Stream a reply whose end is sent only once the agent has shown that it has the start."""
    lines = in_pieces(reply("It is 42"))
    yield next(lines)
    for _ in range(1000):
        if Path("heard").exists():
            yield from lines
            return
        time.sleep(0.01)


STREAMERS = {
    "program": """
        said = []
        for line in post("/api/chat", messages=messages):
            Path("heard").touch()
            said.append(json.loads(line)["message"]["content"])
        print("|".join(filter(None, said)))
    """,
    "sync": """
        from langchain_openai import ChatOpenAI
        model = ChatOpenAI(model="m", base_url="http://127.0.0.1:1/v1", api_key="k")
        def solve(question):
            said = [Path("heard").touch() or chunk.text for chunk in model.stream(question)]
            return "|".join(filter(None, said))
    """,
    "async": """
        from langchain_ollama import ChatOllama
        model = ChatOllama(model="m", base_url="http://127.0.0.1:1")
        async def solve(question):
            said = [Path("heard").touch() or chunk.text async for chunk in model.astream(question)]
            return "|".join(filter(None, said))
    """,
}


@pytest.mark.parametrize("kind", STREAMERS)
def test_pieces_arrive_as_the_server_sends_them(bench, kind):
    arm = (program if kind == "program" else runnable)(STREAMERS[kind])
    record = run_and_replay(bench, arm, waits_for_its_reader)
    assert (record.answer, record.model_calls, record.tokens) == ("It| is| 42", 1, 110)


def test_a_stream_that_the_agent_stops_reading_is_counted(bench):
    code = """
        print(json.loads(post("/api/chat", messages=messages).readline())["message"]["content"])
        Path("heard").touch()
    """
    record = run_and_replay(bench, program(code), waits_for_its_reader)
    assert (record.answer, record.tokens) == ("It", 110)


@pytest.mark.parametrize(("retry", "answer"), [("It is 42", "It| is| 42"), ("No", None)])
def test_a_retry_never_repeats_or_splices_a_stream(bench, retry, answer):
    tries = [iter([next(in_pieces(reply("It"))), {"error": "the runner died"}])]
    [record] = bench.run(
        lambda body: tries.pop() if tries else reply(retry), patterns=program(STREAMERS["program"])
    )
    assert (record.answer, record.outcome) == (answer, "answered" if answer else "server_error")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(["<think>", "</think>", "<", "think>", " ", "\n", "好", "a" * 9])))
def test_a_replay_streams_the_text_that_was_streamed_live(parts):
    live, replayed = [], []
    stream = ReplyStream(live.append)
    for part in parts:
        stream.add(Piece(part))
    thinking, content = split_thinking("".join(parts))
    step = ModelStep(role="agent", content=content, thinking=thinking)
    assert stream.finish(step)
    assert ReplyStream(replayed.append).finish(
        ModelStep.model_validate_json(step.model_dump_json())
    )
    for field in range(2):
        assert "".join(one[field] for one in live) == "".join(one[field] for one in replayed)
    if "".join(parts).lstrip().startswith("<think>"):
        assert "".join(piece.content for piece in live) == content


EMBEDS = """
    got = [json.load(post("/api/embed", model="embedder", input=["a", "天空"])) for _ in range(2)]
    old = json.load(post("/api/embeddings", model="embedder", prompt="abc"))
    [packed] = json.load(post("/v1/embeddings", model="embedder", input="a", encoding_format="base64"))["data"]
    post("/api/chat", messages=messages).read()
    print(json.dumps([got[1]["embeddings"], old["embedding"], packed["embedding"]]))
"""  # noqa: E501


@pytest.mark.parametrize("kind", ["ollama", "openai"])
def test_embeddings_are_served_counted_apart_and_replayed(bench, kind):
    with FakeOpenAI() as other:
        server = bench.server if kind == "ollama" else other
        record = run_and_replay(bench, program(EMBEDS), hosts=server.url)
    assert json.loads(record.answer) == [[[1, 0.5], [2, 0.5]], [3, 0.5], "AACAPwAAAD8="]
    assert (record.model_calls, record.tokens, record.embedding_calls) == (1, 110, 4)
    # Ollama's older route gives no count.
    assert record.embedding_tokens == (None if kind == "ollama" else 28)
    assert [len(one.vectors) for one in record.embeddings] == [2, 0, 1, 1]
    assert len(server.embedded) == 4
    assert "embedding calls: 4" in totals(record)
    assert "its embeddings from embedder" in note(bench)


def test_vectors_beyond_what_a_record_holds_are_given_but_not_stored(monkeypatch):
    async def embedder(request):
        return Embeddings(vectors=["AACAPw=="])

    monkeypatch.setattr("patternbench.episode.embeddings.STORED_CHARS", 10)
    caller = EmbeddingCaller(embedder, meter := Meter(Budget()), ())
    for text in "ab":
        assert asyncio.run(caller.embed({"model": "m", "input": text})).vectors
    assert [(len(one.vectors), one.too_many) for one in meter.embeddings] == [(1, False), (0, True)]


def test_a_missing_embedding_model_stops_the_run(bench):
    with pytest.raises(InputError, match="no embeddings from 'nomic'"):
        bench.run(patterns=program('post("/api/embed", model="nomic", input="a")'))


def test_only_embeddings_meant_for_the_runs_server_are_redirected():
    def respond(path, data):
        return Response(200, "text/plain", b"metered")

    client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, text="own")))
    with redirected(respond, respond, "127.0.0.1:11434/v1"):
        got = [client.post(f"http://localhost:{port}/api/embed").text for port in (11434, 8080)]
    assert got == ["metered", "own"]


@pytest.mark.parametrize("name", ["final_answer", "final_result_Order"])
def test_a_frameworks_way_to_answer_is_no_tool_call(bench, name):
    code = f"""
        tools.append({{"type": "function", "function": {{"name": "{name}"}}}})
        for _ in range(2):
            messages += [json.load(post("/api/chat", messages=messages, tools=tools, stream=False))["message"]]
            messages += [{{"role": "tool", "content": "42"}}]
        print(42)
    """  # noqa: E501
    record = bench.one(call("add", a=40, b=2), call(name, answer="42"), patterns=program(code))
    assert (record.tool_calls, record.steps[1].content) == (1, "42")
    assert record.own_setup.extra_tools == []


@pytest.mark.parametrize(("end", "outcome"), [("Answer: 42", "answered"), ("", "invalid_output")])
def test_a_program_may_log_a_call_before_its_answer(bench, end, outcome):
    logged = '{"tool": "add", "arguments": {"a": 40, "b": 2}}'
    assert bench.one(patterns=program(f"print({logged!r}); print({end!r})")).outcome == outcome
