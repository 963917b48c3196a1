"""`patternbench.agent` as a part of an application: replies, callbacks, streams and graphs."""

import asyncio
import json
import pickle
import random
import threading
from contextvars import ContextVar
from pathlib import Path
from textwrap import dedent

import pytest
import test_library
from bench import call, competent, script
from fake_ollama import in_pieces, reply
from langchain_core.callbacks import AsyncCallbackHandler, get_usage_metadata_callback
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import tool
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import get_runtime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from test_library import COUNTER, QUESTION

from patternbench import EpisodeError
from patternbench.deploy import journal
from patternbench.deploy.reply import ShownText, readable
from patternbench.errors import InputError
from patternbench.job.patterns import ORACLE, builtin_patterns
from patternbench.records.episode import Request

PROSE = "It is 42. Do check it, please.\n\nAnswer: 42"
ADDS = reply("I will add them.", calls=[("add", {"a": 40, "b": 2})])
ASKED = {"messages": [("user", QUESTION)]}
THREAD = {"configurable": {"thread_id": "1"}}
TENANT = ContextVar("tenant", default=None)
agent = test_library.agent


def graph_of(node, saver=None):
    builder = StateGraph(MessagesState).add_node("agent", node).add_edge(START, "agent")
    return builder.compile(checkpointer=saver or InMemorySaver())


def collect(stream):
    async def listed():
        return [item async for item in stream]

    return asyncio.run(listed())


def by_results(*replies):
    """A model that gives the reply for the number of tool results so far."""
    return lambda body: replies[sum(m["role"] == "tool" for m in body["messages"])]


@pytest.mark.parametrize(("said", "text"), [(PROSE, PROSE), ("**Answer:** 42", "42")])
def test_the_reply_is_whole_and_has_its_value_and_record(bench, agent, said, text):
    bench.server.chat = script(ADDS, said)
    got = pickle.loads(pickle.dumps(agent().invoke(QUESTION)))
    assert (got, got.value, got.record.tool_calls) == (text, "42", 1)


@pytest.mark.parametrize("is_async", [False, True])
def test_config_and_context_variables_reach_a_tool(agent, is_async):
    seen = []

    def add(a: int, b: int, config: RunnableConfig) -> int:
        """Add two numbers."""
        values = {name: config["configurable"][name] for name in ("user", "shop")}
        seen.append((values, config["tags"], config["metadata"], TENANT.get()))
        return a + b

    async def later(a: int, b: int, config: RunnableConfig) -> int:
        """Add two numbers."""
        return add(a, b, config)

    tools = [tool("add")(later if is_async else add)]
    made = agent(tools=tools, config={"configurable": {"user": "nobody", "shop": "x"}})
    token = TENANT.set("acme")
    made.invoke(QUESTION, {"configurable": {"user": "u7"}, "tags": ["t"], "metadata": {"m": 1}})
    TENANT.reset(token)
    made.invoke(QUESTION)
    assert seen == [
        ({"user": "u7", "shop": "x"}, ["t"], {"m": 1}, "acme"),
        ({"user": "nobody", "shop": "x"}, [], {}, None),
    ]


def test_callbacks_hear_each_call_once_under_the_agents_run(agent):
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return RunnableLambda(sum, name="inner").invoke([a, b])

    runs, made = RunCollectorCallbackHandler(), agent(tools=[add])
    with get_usage_metadata_callback() as usage:
        got = made.invoke(QUESTION, {"callbacks": [runs], "tags": ["mine"]})
    [root] = runs.traced_runs
    first, added, last = root.child_runs
    assert [run.name for run in (first, added, last)] == ["agent", "add", "agent"]
    assert ([run.name for run in added.child_runs], added.outputs) == (["inner"], {"output": "42"})
    assert QUESTION in str(first.inputs)
    assert (last.tags, [e["name"] for e in last.events].count("new_token")) == (["mine"], 1)
    assert usage.usage_metadata["fake"]["total_tokens"] == got.record.tokens


def test_async_callbacks_and_approvers_run_on_the_callers_loop(agent):
    loops = []

    async def note(*values, **named):
        loops.append(asyncio.get_running_loop())
        return False

    class Listener(AsyncCallbackHandler):
        on_chat_model_start = note

    async def ask():
        made = agent(needs_approval=["add"], approve=note)
        got = await made.ainvoke(QUESTION, {"callbacks": [Listener()]})
        return got.record.steps[2].error, loops == [asyncio.get_running_loop()] * 3

    assert asyncio.run(ask()) == ("declined", True)


def test_a_stream_shows_steps_and_words_before_the_reply_has_ended(bench, agent):
    read = threading.Event()

    def slowly():
        *lines, last = in_pieces(reply(PROSE))
        yield from lines
        assert read.wait(60)
        yield last

    bench.server.chat = by_results(ADDS, slowly())
    pieces = []
    for piece in agent().stream(QUESTION):
        pieces.append(piece)
        if piece:
            read.set()
    assert [piece.step.kind for piece in pieces if piece.step] == ["model", "tool", "model"]
    assert ("".join(pieces), pieces[-1].value) == (PROSE, "42")
    assert "".join(p.token.text for p in pieces if p.token) == f"I will add them.{PROSE}"


@pytest.mark.parametrize("protocol", ["native", "json", "text"])
def test_every_pattern_streams_its_reply_and_nothing_else(bench, agent, protocol):
    def wordy(body):
        said = competent(body)
        if said["message"]["content"] == "42":
            return reply(f"Call {len(bench.server.requests)} says so. It is 42.")
        return said

    bench.server.chat = wordy
    for name in builtin_patterns().keys() - {ORACLE, "handoff", "supervisor"}:
        pieces = list(agent(name, protocol=protocol).stream(QUESTION))
        assert "".join(pieces) == pieces[-1].record.answer, name


@pytest.mark.parametrize(
    "text",
    [
        PROSE,
        "答案：42",
        "**Final Answer:** 42. Really.",
        "是的。请看 [这里](x)，a < b。\n答案：42",
        "Answering that is easy. It is 42.",
    ],
)
def test_the_shown_pieces_add_up_wherever_the_tokens_end(text):
    chance = random.Random(0)
    for tools in [[], [{}]] * 20:
        shown, cuts = ShownText("agent"), sorted(chance.sample(range(len(text)), len(text) // 2))
        shown.begin(Request(role="agent", messages=[], tools=tools))
        tokens = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        assert "".join([*map(shown.add, tokens), shown.rest_of(readable(text))]) == readable(text)


def test_markup_is_not_shown_and_a_long_preamble_is_set_apart(bench, agent):
    bench.server.chat = script('Sure. Wait here. <tool_call>{"name": "add"', ADDS, "42")
    assert "".join(agent().stream(QUESTION)) == "Sure. Wait here.\n\n42"


def test_a_check_of_the_server_is_not_streamed(bench, agent):
    bench.server.chat = script(*[(500, "it failed")] * 3, "42")
    pieces = list(agent("direct").stream(QUESTION))
    assert [piece.token.text for piece in pieces if piece.token] == ["42"]
    assert pieces[-1].record.steps[0].error == "bad_tool_call"
    assert not bench.server.warmups[-1]["stream"]


def test_a_stream_composes_and_has_events(bench, agent):
    bench.server.chat, made = by_results(ADDS, reply(PROSE)), agent()
    assert "".join(collect((made | StrOutputParser()).astream(QUESTION))) == PROSE
    assert list((made | (lambda got: got.value)).stream(QUESTION)) == ["42"]
    events = collect(made.astream_events(QUESTION))
    tokens = [e["data"]["chunk"].text for e in events if e["event"] == "on_chat_model_stream"]
    assert "".join(tokens) == f"I will add them.{PROSE}"
    assert [e["name"] for e in events if e["event"] == "on_tool_end"] == ["add"]


def test_a_stream_that_is_dropped_frees_the_agent(bench, agent):
    made, bench.server.chat = agent(), by_results(ADDS, reply(PROSE))
    stream = made.stream(QUESTION)
    next(stream)
    stream.close()
    assert made.invoke(QUESTION) == PROSE


def test_a_history_as_an_application_keeps_it(bench, agent):
    calls = [{"name": "add", "args": {"a": n, "b": 0}, "id": str(n)} for n in (1, 2, 3)]
    history = [
        SystemMessage("Be kind."),
        HumanMessage("Hi"),
        AIMessage("", tool_calls=calls),
        *(ToolMessage(name, tool_call_id=name) for name in ("2", "1", "9")),
        {"role": "assistant", "content": "Done."},
        {"role": "user", "content": [{"type": "text", "text": QUESTION}]},
    ]
    [answer] = agent(instructions="Do sums.").invoke({"messages": history})["messages"]
    system, *sent = bench.server.requests[0]["messages"]
    assert (answer.text, "Do sums.\nBe kind.\n" in system["content"]) == ("42", True)
    assert [m.get("content", "") for m in sent] == ["Hi", "", "1", "2", "Done.", QUESTION]
    assert len(sent[1]["tool_calls"]) == 2


def test_a_picture_is_refused(agent):
    parts = [{"type": "text", "text": "What?"}, {"type": "image", "url": "cat.png"}]
    with pytest.raises(InputError, match="only text"):
        agent().invoke([HumanMessage(parts)])


@pytest.mark.parametrize("protocol", ["native", "json"])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_graph_streams_the_reply_once(bench, agent, is_async, protocol):
    if protocol == "native":
        bench.server.chat = by_results(ADDS, reply(PROSE))
    graph = graph_of(agent(protocol=protocol))
    stream = (graph.astream if is_async else graph.stream)(ASKED, THREAD, stream_mode="messages")
    chunks = [chunk for chunk, _ in (collect(stream) if is_async else stream)]
    answer = graph.get_state(THREAD).values["messages"][-1]
    assert "".join(chunk.text for chunk in chunks) == answer.text
    assert {chunk.id for chunk in chunks} == {answer.id}
    assert (len(chunks) > 1, answer.response_metadata) == (protocol == "native", {"value": "42"})


def test_a_tool_has_the_calling_graphs_context_store_and_writer(agent):
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        runtime = get_runtime()
        runtime.store.put(("sums",), runtime.context["user"], {"sum": a + b})
        runtime.stream_writer("adding")
        return a + b

    graph = graph_of(agent(tools=[add]))
    graph.store = InMemoryStore()
    written = graph.stream(ASKED, THREAD, context={"user": "u7"}, stream_mode="custom")
    assert (list(written), graph.store.get(("sums",), "u7").value) == (["adding"], {"sum": 42})


def test_lent_tools_keep_their_context_and_take_the_calling_graphs_values(agent, tmp_path):
    code = """
        from dataclasses import make_dataclass
        from langchain.agents import create_agent
        from langchain_ollama import ChatOllama
        from langgraph.runtime import get_runtime
        def add(a: int, b: int) -> int:
            "Add two numbers."
            runtime = get_runtime()
            runtime.stream_writer((runtime.context.user, runtime.context.unit))
            return a + b
        Context = make_dataclass("Context", [("user", str), ("unit", str, "kg")])
        graph = create_agent(ChatOllama(model="fake"), [add], context_schema=Context)
    """
    (tmp_path / "lender.py").write_text(dedent(code))
    graph = graph_of(agent(tools=["lender.py:graph"]))
    written = graph.stream(ASKED, THREAD, context={"user": "u7"}, stream_mode="custom")
    assert list(written) == [("u7", "kg")]


@pytest.fixture
def shop(bench, agent):
    """Makes an agent whose model looks, refunds twice and answers. `done` lists what ran."""

    def look() -> str:
        """Look."""
        return make.done.append("look")

    def refund(order: int) -> str:
        """Refund an order."""
        return make.done.append(order)

    def make(pattern="react", **given):
        return agent(pattern, **{"tools": [look, refund], "needs_approval": ["refund"]} | given)

    make.done, make.look = [], look
    refunds = call("refund", order=1), call("refund", order=2)
    bench.server.chat = by_results(call("look"), *refunds, reply("Done."))
    return make


@pytest.mark.parametrize("is_async", [False, True])
def test_each_approval_is_an_interrupt_that_outlasts_the_agent(bench, shop, is_async):
    saver = InMemorySaver()

    def send(given):
        with shop() as made:
            graph = graph_of(made, saver)
            if is_async:
                return collect(graph.astream(given, THREAD))
            return list(graph.stream(given, THREAD))

    for order, given in [(1, ASKED), (2, Command(resume=False))]:
        [update] = send(given)
        assert update["__interrupt__"][0].value == {"tool": "refund", "arguments": {"order": order}}
        assert shop.done == ["look"]
    [update] = send(Command(resume=True))
    assert update["agent"]["messages"][0].text == "Done."
    assert (shop.done, len(bench.server.requests)) == (["look", 2], 4)
    assert len(list(graph_of(shop(), saver).get_state_history(THREAD))) == 3


def test_a_thread_that_waits_holds_up_no_other_and_approve_needs_no_interrupt(shop):
    graph = graph_of(shop())
    for name in "12":
        assert "__interrupt__" in graph.invoke(ASKED, {"configurable": {"thread_id": name}})
    assert "__interrupt__" not in graph_of(shop(approve=lambda call: True)).invoke(ASKED, THREAD)
    assert shop.done == ["look", "look", "look", 1, 2]


def test_other_calls_run_while_approve_waits(shop):
    def approve(call):
        if TENANT.get() != "second":
            TENANT.set("second")
            return made.invoke(QUESTION) and False
        return True

    made = shop(approve=approve)
    assert (made.invoke(QUESTION), shop.done) == ("Done.", ["look", *["look", 1, 2] * 2])


def test_a_node_that_fails_after_an_approval_is_tried_again_with_no_second_call(bench, shop):
    graph, usual = graph_of(shop()), bench.server.chat
    graph.invoke(ASKED, THREAD)
    bench.server.chat = script((400, "gone"))
    with pytest.raises(EpisodeError):
        graph.invoke(Command(resume=True), THREAD)
    bench.server.chat = usual
    assert "__interrupt__" in graph.invoke(Command(resume=True), THREAD)
    assert shop.done == ["look", 1]
    graph.invoke(Command(resume=False), THREAD)
    assert (shop.done, graph.get_state(THREAD).next) == (["look", 1], ())


def test_a_tools_own_interrupt_is_answered_and_recorded(bench, shop):
    def refund(order: int) -> str:
        """Refund an order."""
        return shop.done.append(interrupt("To which card?"))

    made, records = shop(tools=[shop.look, refund], needs_approval=[]), []
    graph = graph_of(lambda state: records.append(made.invoke(state["messages"]).record))
    for given in (ASKED, Command(resume="visa"), Command(resume="amex")):
        graph.invoke(given, THREAD)
    assert shop.done == ["look", "visa", "amex"]
    answers = [json.loads(step.content) for step in records[0].steps if step.kind == "approval"]
    assert answers == ["visa", "amex"]


def test_calls_made_at_once_each_run_once(bench, shop):
    path = bench.pattern("""
        import asyncio

        async def solve(question, episode):
            calls = [("look", {}), ("refund", {"order": 1}), ("refund", {"order": 2})]
            await asyncio.gather(*(episode.call_tool(*call) for call in calls))
            return "Done."
    """)
    graph = graph_of(shop(path))
    for given in (ASKED, Command(resume=True), Command(resume=True)):
        state = graph.invoke(given, THREAD)
    assert (state["messages"][-1].text, shop.done) == ("Done.", ["look", 1, 2])


def test_a_world_waits_in_its_own_agent_only(bench, agent):
    Path("counter.py").write_text(COUNTER)
    bench.server.chat = by_results(*[call("tick")] * 3, reply("Done."))
    saver, given = InMemorySaver(), {"tools": ["counter.py"], "needs_approval": ["tick"]}
    graph = graph_of(agent(**given), saver)
    for sent in (ASKED, Command(resume=True), Command(resume=True)):
        graph.invoke(sent, THREAD)
    assert bench.server.requests[-1]["messages"][-1]["content"] == "2"
    with pytest.raises(InputError, match="World is not in this process"):
        graph_of(agent(**given), saver).invoke(Command(resume=True), THREAD)


def test_what_cannot_be_resumed_fails_before_any_call(shop, monkeypatch):
    monkeypatch.setattr(journal, "CATCH_UP_S", 0.01)
    saver = InMemorySaver()
    graph_of(shop(), saver).invoke(ASKED, THREAD)
    with pytest.raises(EpisodeError, match="does not repeat its earlier steps"):
        graph_of(shop("rewoo"), saver).invoke(Command(resume=True), THREAD)
    with pytest.raises(InputError, match="question has changed"):
        graph_of(shop(), saver).invoke(Command(resume=True, update={"messages": "No"}), THREAD)
    assert shop.done == ["look"]


def test_calls_that_overlap_in_a_node_cannot_take_each_others_answers(shop):
    made = shop()
    with pytest.raises(InputError, match="one call at a time"):
        graph_of(lambda state: made.batch(["a", "b"])).invoke(ASKED, THREAD)
