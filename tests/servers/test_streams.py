"""A streamed reply is reported piece by piece, and is then the same as a whole one."""

import asyncio
from contextlib import aclosing

import pytest
from fake_ollama import FakeOllama, in_pieces, reply
from fake_openai import FakeOpenAI, completion, in_chunks
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI

from patternbench.episode import PatternInputs
from patternbench.episode.run import EpisodeSpec
from patternbench.episode.streams import streamed
from patternbench.executors.services import Services
from patternbench.records.episode import EpisodeKey, Message, Request
from patternbench.records.manifest import Budget, Options
from patternbench.records.task import Task
from patternbench.servers.chat_model import ChatModelServer
from patternbench.servers.ollama.chat import OllamaChat
from patternbench.servers.openai import OpenAIServer

ASKED = Request(role="solver", messages=[Message(role="user", content="Why?")])
KINDS = ("ollama", "openai", "ChatOllama", "ChatOpenAI")
THOUGHTFUL = reply("天是 蓝\u2028的。 ", [("look", {"item": "[1, 2]x"}), ("look", {})])
THOUGHTFUL["message"]["thinking"] = "Let me see."


def call(kind, chat, streams):
    """Return the reply, the text of its pieces, and the requests that the server got."""
    key, task = EpisodeKey("", "", "", "", "native", 0), Task(id="", question="?")
    spec = EpisodeSpec(key, task, 0, PatternInputs(), [], Budget(), (), None, 1, [])
    texts = []

    def hear(piece):
        if piece and piece.content:
            texts.append(piece.content)

    async def send(backend):
        with streamed(ASKED, hear) as asked:
            services = Services(spec, None, backend, {}, bool)
            return await services.call_model(asked if streams else ASKED, 7)

    async def run(url):
        if kind == "ollama":
            backend = OllamaChat(url, "fake", Options(), False)
            try:
                return await send(backend)
            finally:
                await backend.close()
        if kind == "openai":
            server = OpenAIServer(url)
        elif kind == "ChatOllama":
            server = ChatModelServer(ChatOllama(model="fake", base_url=url, reasoning=True))
        else:
            server = ChatModelServer(ChatOpenAI(model="fake", base_url=url, api_key="none"))
        async with aclosing(server):
            return await send(server.backend("fake", Options()))

    with (FakeOllama if "llama" in kind else FakeOpenAI)(chat) as fake:
        return asyncio.run(run(fake.url)), texts, fake.requests


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("given", [THOUGHTFUL, reply("One two", done_reason="length")])
def test_a_stream_changes_neither_the_request_nor_the_reply(kind, given):
    whole, silent, [plain] = call(kind, lambda body: given, False)
    joined, tokens, [sent] = call(kind, lambda body: given, True)
    assert joined == whole
    assert (whole.input_tokens, whole.output_tokens, whole.error, silent) == (100, 10, None, [])
    assert len(tokens) > 1
    assert "".join(tokens) == whole.content
    sent.pop("stream_options", None)
    assert sent == plain | {"stream": True}


@pytest.mark.parametrize("kind", ["ollama", "openai"])
@pytest.mark.parametrize("error", ["error parsing tool call: x", "the runner has died"])
def test_an_error_in_mid_stream_is_named_as_a_whole_one(kind, error):
    first = next(in_pieces(reply("So")) if kind == "ollama" else in_chunks(completion("So")))
    joined, tokens, _ = call(kind, lambda body: iter([first, {"error": error}]), True)
    assert joined == call(kind, lambda body: (500, error), False)[0]
    assert tokens == ["So"]


def test_a_stream_that_just_ends_is_no_answer():
    lines, chunks = list(in_pieces(reply("a a a"))), list(in_chunks(completion("a a a")))
    assert call("ollama", lambda body: iter(lines[:-1]), True)[0].error == "repetition"
    assert call("openai", lambda body: iter(chunks[:2]), True)[0].error == "unavailable"


@pytest.mark.parametrize("kind", ["openai", "ChatOpenAI"])
def test_arguments_that_were_cut_off_are_not_completed(kind):
    given = completion(None, [("refund", '{"amount": 12')], "tool_calls")
    assert call(kind, lambda body: given, True)[0].error == "bad_tool_call"


@pytest.mark.parametrize("streams", [False, True])
def test_content_may_be_a_list_of_parts(streams):
    parts = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "41"}]},
        {"type": "thinking", "thinking": "?"},
        {"type": "text", "text": "4"},
        {"type": "text", "text": "2"},
    ]
    chunks = [{"choices": [{"delta": {"content": [part]}}]} for part in parts]
    given = iter([*chunks, "[DONE]"]) if streams else completion(parts)
    said, tokens, _ = call("openai", lambda body: given, streams)
    assert (said.content, said.thinking) == ("42", "41?")
    assert tokens == ["4", "2"] * streams
