"""`patternbench.agent`, on a fake server."""

import asyncio
import gc
import pickle
import signal
import threading
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import TypedDict

import pytest
from bench import call, competent, script
from fake_ollama import FakeOllama, reply
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.prompts import PromptTemplate
from langchain_core.runnables import Runnable
from langchain_core.tools import tool
from langchain_ollama import ChatOllama
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

import patternbench
from patternbench import EpisodeError
from patternbench.base.source import load_source
from patternbench.errors import IncompleteError, InputError
from patternbench.job.patterns import ORACLE, builtin_patterns
from patternbench.servers.ollama import launch
from patternbench.servers.ollama.api import OllamaApi

QUESTION = "What is 40 plus 2?"
EXAMPLE = {
    "question": "What is 1 plus 1?",
    "calls": [{"tool": "add", "arguments": {"a": 1, "b": 1}, "thought": "Add.", "result": "2"}],
    "answer": "2",
}
SUITE = """
instructions = "Do sums."
[[examples]]
question = "What is 1 plus 1?"
calls = [{ tool = "add", arguments = { a = 1, b = 1 }, thought = "Add.", result = "2" }]
answer = "2"
"""
COUNTER = '''
class World:
    def __init__(self):
        self.count = 0

    def tick(self) -> int:
        """Count one more."""
        self.count += 1
        return self.count
'''


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@pytest.fixture
def agent(bench):
    made = []

    def make(pattern="react", **given):
        usual = {"model": "fake", "host": bench.server.url, "tools": [add]}
        made.append(patternbench.agent(pattern, **usual | given))
        return made[-1]

    yield make
    for one in made:
        one.close()


def take_requests(server):
    taken, server.requests = server.requests, []
    return taken


def without_seeds(requests):
    return [body | {"options": body["options"] | {"seed": None}} for body in requests]


def ending_of(agent):
    try:
        return "answered", agent.invoke(QUESTION)
    except EpisodeError as error:
        return error.outcome, None


@pytest.mark.parametrize("protocol", ["native", "json", "text"])
def test_every_pattern_sends_the_requests_of_its_measured_episode(bench, agent, protocol):
    (bench.suite / "suite.toml").write_text(SUITE)
    Path("bench.toml").write_text("seed = 7\n[options]\ntemperature = 0.3\nnum_ctx = 4096")
    records = bench.run(patterns="all", protocols=protocol, checkup=True)
    measured = iter(take_requests(bench.server))
    assert {record.pattern for record in records} == builtin_patterns().keys() - {ORACLE, "act"}
    for record in records:
        ending = ending_of(agent(record.pattern, tools=[bench.suite], protocol=protocol))
        assert ending == (record.outcome, record.answer)
        assert take_requests(bench.server) == [next(measured) for _ in range(record.model_calls)]


def test_functions_and_guidance_in_code_give_the_same_requests(bench, agent):
    (bench.suite / "suite.toml").write_text(SUITE)
    bench.run(checkup=True)
    measured = take_requests(bench.server)
    module = load_source(bench.suite / "tools.py").module
    tools = [module.add, module.echo, module.total, module.misbehave, module.wait]
    answer = agent(tools=tools, instructions="Do sums.", examples=[EXAMPLE]).invoke(QUESTION)
    assert (answer, without_seeds(bench.server.requests)) == ("42", without_seeds(measured))


def test_repairs_and_budgets_are_those_of_the_run(bench, agent):
    budget = {"repairs": 2, "tool_calls": 1, "observation_chars": 3}
    replies = ["", "<tool_call>", call("echo", text="abcdef"), call("echo", text="x")]
    record = bench.one(*replies, budget=budget)
    measured, bench.server.chat = take_requests(bench.server), script(*replies)
    with pytest.raises(EpisodeError, match="budget_exceeded: spent all 1 tool calls") as caught:
        agent(tools=[bench.suite], config={"budget": budget}).invoke(QUESTION)
    assert (len(measured), bench.server.requests) == (5, measured)
    assert [s.content for s in caught.value.record.steps] == [s.content for s in record.steps]


def test_a_variant_has_its_settings_and_its_models(bench, agent):
    bench.server.models["large:latest"] = ["completion", "tools"]
    Path("mine.toml").write_text(
        'protocols = ["json"]\n[variants.led]\npattern = "rewoo"\nmodels = { planner = "large" }'
    )
    bench.run(patterns="led", config="mine.toml")
    measured = take_requests(bench.server)
    assert agent("led", tools=[bench.suite], config="mine.toml").invoke(QUESTION) == "42"
    assert [body["model"] for body in measured] == ["large", "fake"]
    assert bench.server.requests == measured


def test_a_pattern_file_and_a_langchain_tool(bench, agent):
    path = bench.pattern("""
        async def solve(question, episode):
            return await episode.call_tool("add", {"a": "40", "b": 2})
    """)
    assert agent(Path(path), tools=[tool(add)]).invoke(QUESTION) == "42"


def test_it_is_a_runnable_and_writes_nothing(bench, agent):
    before, made = set(bench.folder.rglob("*")), agent()

    async def ask():
        return [await made.ainvoke(QUESTION), *await made.abatch([QUESTION] * 2)]

    assert isinstance(made, Runnable)
    assert made.batch([QUESTION] * 3) == asyncio.run(ask()) == asyncio.run(ask()) == ["42"] * 3
    assert (made | int).invoke(QUESTION) == 42
    assert "".join(made.stream(QUESTION)) == "42"
    assert len(bench.server.warmups) == 2  # For the check-up, and for the first call.
    assert set(bench.folder.rglob("*")) == before


def test_a_batch_runs_as_many_at_once_as_the_settings_allow(bench, agent):
    together = threading.Barrier(3, timeout=60)
    bench.server.chat = lambda body: reply(str(together.wait()))
    answers = agent("direct", config={"concurrency": 3}).batch([QUESTION] * 3)
    assert sorted(answers) == ["0", "1", "2"]


def test_a_batch_can_return_its_failures(bench, agent):
    good, bad = agent().batch([QUESTION, ""], return_exceptions=True)
    assert (good, type(bad)) == ("42", InputError)


def test_ctrl_c_ends_a_whole_batch(bench, agent):
    def interrupt(body):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return bench.server.closing.wait() and reply("late")

    bench.server.chat = interrupt
    with pytest.raises(KeyboardInterrupt):
        agent().batch([QUESTION] * 10)
    assert len(bench.server.requests) <= 2


@pytest.mark.parametrize("use_async", [False, True])
def test_closing_ends_a_call_with_an_error(bench, agent, use_async):
    made = agent()
    bench.server.chat = lambda body: made.close() or (bench.server.closing.wait() and reply("late"))
    with pytest.raises(InputError, match="closed during the call"):
        asyncio.run(made.ainvoke(QUESTION)) if use_async else made.invoke(QUESTION)


def test_it_follows_a_prompt_template(agent):
    assert (PromptTemplate.from_template("What is {a}?") | agent()).invoke({"a": "40+2"}) == "42"


def test_chat_ollama_keeps_all_its_own_options(bench, agent):
    chat = ChatOllama(model="fake", base_url=bench.server.url, num_gpu=0, stop=["END"])
    agent(model=chat, host=None, protocol="text").invoke(QUESTION)
    sent = bench.server.requests[0]["options"]
    assert (sent["num_gpu"], sent["stop"]) == (0, ["END", "\nObservation:"])


def test_a_conversation_sends_what_a_follow_up_did(bench, agent):
    bench.tasks(1, follow_ups=["Sure?"])
    bench.one("42")
    _, second = take_requests(bench.server)
    agent(tools=[bench.suite]).invoke([("user", QUESTION), AIMessage("42"), ("user", "Sure?")])
    assert without_seeds(bench.server.requests) == without_seeds([second])


def test_each_call_has_a_new_world(bench, agent):
    Path("counter.py").write_text(COUNTER)
    path = bench.pattern("async def solve(q, episode): return await episode.call_tool('tick', {})")
    assert agent(path, tools=["counter.py"]).batch(["a", "b"]) == ["1", "1"]


def test_async_tools_run_on_the_callers_loop(bench, agent):
    loops = []

    async def add(a: int, b: int) -> int:
        """Add two numbers."""
        loops.append(asyncio.get_running_loop())
        return a + b

    async def ask():
        return await agent(tools=[add]).ainvoke(QUESTION), loops == [asyncio.get_running_loop()]

    assert asyncio.run(ask()) == ("42", True)


def test_a_calling_graph_does_not_limit_or_checkpoint_the_pattern(bench, agent):
    class State(TypedDict):
        text: str

    made, saver = agent(), InMemorySaver()
    graph = StateGraph(State).add_node("ask", lambda state: {"text": made.invoke(state["text"])})
    compiled = graph.add_edge(START, "ask").compile(checkpointer=saver)
    config = {"recursion_limit": 2, "configurable": {"thread_id": "1"}}
    assert compiled.invoke({"text": QUESTION}, config) == {"text": "42"}
    assert list(saver.storage["1"]) == [""]


@pytest.mark.parametrize(
    ("chat", "outcome"),
    [
        (script(""), "invalid_output"),
        (script((400, "the input exceeds the context length")), "context_overflow"),
        (script((503, "busy")), "server_error"),
    ],
)
def test_a_failure_names_its_outcome_and_the_agent_goes_on(bench, agent, chat, outcome):
    made, bench.server.chat = agent(), chat
    with pytest.raises(EpisodeError, match=f"^{outcome}: ") as caught:
        made.invoke(QUESTION)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.outcome, copy.record.outcome, str(copy)) == (outcome, outcome, str(caught.value))
    bench.server.chat = competent
    assert made.invoke(QUESTION) == "42"


def test_a_time_out_and_a_lost_server(bench, agent):
    made = agent(config={"timeout": 0.2})
    bench.server.chat = lambda body: bench.server.closing.wait() and reply("late")
    assert ending_of(made) == ("timeout", None)
    with FakeOllama() as gone:
        made = agent(host=gone.url)
    assert ending_of(made) == ("server_error", None)
    with pytest.raises(IncompleteError, match="cannot reach Ollama"):
        agent(host=gone.url)


@pytest.mark.parametrize("ending", ["close", "collect"])
def test_a_private_server_starts_only_without_another_and_ends_with_the_agent(
    bench, monkeypatch, ending
):
    events = []

    @contextmanager
    def private_server(program):
        events.append("started")
        yield OllamaApi(bench.server.url, {})
        events.append("stopped")

    monkeypatch.setattr(launch, "private_server", private_server)
    monkeypatch.setattr(launch, "ensure_program", lambda console: "ollama")
    monkeypatch.delenv("OLLAMA_HOST", raising=False)
    with FakeOllama() as local:
        monkeypatch.setattr(launch, "LOCAL", local.url)
        patternbench.agent("direct", model="fake").close()
    assert events == []
    made = patternbench.agent("direct", model="fake")
    assert (made.invoke(QUESTION), events) == ("42", ["started"])
    if ending == "close":
        made.close()
        with pytest.raises(InputError, match="closed"):
            made.invoke(QUESTION)
    del made
    gc.collect()
    assert events == ["started", "stopped"]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"pattern": "nope"}, "unknown pattern"),
        ({"pattern": "all"}, "one pattern"),
        ({"pattern": ORACLE}, "needs the expected answer"),
        ({"model": 3}, "a name or a chat model"),
        ({"model": ""}, "a name or a chat model"),
        ({"model": ChatOllama(model="fake")}, "needs a model's name"),
        ({"protocol": "xml"}, "protocols"),
        ({"tools": add}, "give a list"),
        ({"tools": {"add": add}}, "tools: give a list"),
        ({"examples": "one"}, "examples: give a list"),
        ({"instructions": ["Be brief."]}, "instructions"),
        ({"config": 3}, "config"),
        ({"tools": [partial(add, 1)]}, "not a function or a LangChain tool"),
        ({"tools": [lambda a: a]}, "no docstring"),
        ({"tools": [add, add]}, "named 'add'"),
        ({"tools": ["absent.csv"]}, "absent.csv"),
        ({"tools": ["orders", "tables"]}, "one suite"),
        ({"examples": [{"question": "Why?"}]}, "example 1: answer"),
        ({"tools": [], "examples": [EXAMPLE]}, "example 1: unknown tool"),
        ({"config": {"budgett": {}}}, "budgett: unknown key"),
        ({"config": {"tools": ["my_tools.py"]}}, "config: .* `tools`"),
    ],
)
def test_a_bad_argument_is_named_before_any_call(bench, agent, given, words):
    with pytest.raises(InputError, match=words):
        agent(**given)
    assert not bench.server.warmups


@pytest.mark.parametrize(
    "question", ["", " ", None, {"input": "Hi"}, [], [3], ("user", "Hi"), [AIMessage("Hi")]]
)
def test_a_bad_question(agent, question):
    with pytest.raises(InputError, match="give a question"):
        agent().invoke(question)


@pytest.mark.parametrize("protocol", ["native", "json", "text"])
def test_chat_ollama_is_sent_the_runs_requests(bench, agent, protocol):
    def essentials(body):
        messages = [(m["role"], m.get("content"), m.get("tool_calls")) for m in body["messages"]]
        return messages, *map(body.get, ["tools", "format", "think", "options"])

    bench.run(protocols=protocol, options={"top_k": 5})
    measured = take_requests(bench.server)
    chat = ChatOllama(model="fake", base_url=bench.server.url, top_k=5)
    made = agent(model=chat, host=None, tools=[bench.suite], protocol=protocol)
    assert made.invoke(QUESTION) == "42"
    assert [*map(essentials, bench.server.requests)] == [*map(essentials, measured)]


class Scripted(BaseChatModel):
    replies: list
    prompts: list = []  # noqa: RUF012
    _llm_type = "scripted"

    def _generate(self, messages, stop=None, run_manager=None):
        self.prompts.append(deepcopy(messages))
        return ChatResult(generations=[ChatGeneration(message=self.replies.pop(0))])


class ScriptedWithTools(Scripted):
    def bind_tools(self, tools):
        return self


def test_another_chat_model_gets_each_result_under_its_calls_id(agent):
    calls = [{"name": "add", "args": {"a": n, "b": 2}, "id": "x"} for n in (1, 40)]
    chat = ScriptedWithTools(replies=[AIMessage("", tool_calls=calls), AIMessage("42")])
    made = agent(model=chat, host=None)
    assert made.invoke(QUESTION) == "42"
    *_, asked, first, second = chat.prompts[-1]
    results = {message.tool_call_id: message.text for message in (first, second)}
    assert [results[one["id"]] for one in asked.tool_calls] == ["3", "42"]
    with pytest.raises(EpisodeError, match="server_error: IndexError"):
        made.invoke(QUESTION)


def test_a_chat_model_without_tool_calls_gets_the_json_protocol(agent):
    chat = Scripted(replies=[AIMessage('{"answer": "42"}')])
    assert agent(model=chat, host=None).invoke(QUESTION) == "42"
    assert "add(a: integer, b: integer)" in chat.prompts[0][0].text


def test_a_model_that_spills_to_the_cpu_is_logged(bench, agent, caplog):
    bench.server.ps = {"size_vram": 600}
    agent().invoke(QUESTION)
    assert "only 60% of fake fits" in caplog.text
