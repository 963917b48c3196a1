"""A graph runs as its own server would run it, and lends its tools to the built-in arms."""

from pathlib import Path
from textwrap import dedent

import pytest
from bench import call, script
from fake_ollama import reply
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.config import get_config
from pandas import DataFrame
from pydantic import BaseModel

from patternbench.agents.outputs import answer_of_graph
from patternbench.errors import InputError
from patternbench.records.store import read_manifest
from patternbench.runner.rescore import rescore
from patternbench.suite.suite import ToolSources
from patternbench.tools.runtime import missing_value

HEAD = """
from dataclasses import dataclass
from typing import Annotated

from langchain.agents import create_agent
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolArg, tool
from langchain_ollama import ChatOllama
from langgraph.graph import END, MessagesState, StateGraph
from langgraph.prebuilt import InjectedStore, ToolRuntime
from langgraph.runtime import get_runtime
from langgraph.store.base import BaseStore
from langgraph.types import Command, interrupt

model = ChatOllama(model="theirs", base_url="http://127.0.0.1:1")
def talk(state):
    return {"messages": [model.invoke(state["messages"])]}
"""


def app(code, **modules):
    """Write a project in the layout of LangGraph's templates."""
    package = Path("src/shopapp")
    package.mkdir(parents=True, exist_ok=True)
    for name, text in {"__init__": "", "graph": HEAD + dedent(code), **modules}.items():
        (package / f"{name}.py").write_text(dedent(text))
    return "shopapp.graph:graph"


def uses(tool, **arguments):
    def model(body):
        last = body["messages"][-1]
        return reply(last["content"]) if last["role"] == "tool" else call(tool, **arguments)

    return model


@pytest.fixture
def bench(bench):
    (bench.suite / "tools.py").unlink()
    return bench


CONTEXT = """
    @dataclass
    class Context:
        user: str
        bonus: int = 2

    def by_runtime() -> int:
        "Doc."
        context = get_runtime(Context).context
        return int(context.user) + context.bonus

    def by_argument(runtime: ToolRuntime) -> int:
        "Doc."
        return int(runtime.context.user) + runtime.context.bonus

    async def by_config(config: RunnableConfig, store: Annotated[BaseStore, InjectedStore]) -> int:
        "Doc."
        await store.aput(("sums",), "last", {})
        return int(config["configurable"]["user"]) + config["configurable"]["bonus"]

    graph = create_agent(model, [by_runtime, by_argument, by_config], context_schema=Context)
"""


@pytest.mark.parametrize("tool", ["by_runtime", "by_argument", "by_config"])
def test_borrowed_tools_get_the_graphs_context_and_a_store(bench, tool):
    bench.tasks(1, configurable={"user": 40})
    records = bench.run(uses(tool), patterns=[app(CONTEXT), "react"], configurable={"user": 0})
    assert [(record.answer, record.tool_calls) for record in records] == [("42", 1)] * 2
    offered = [body["tools"] for body in bench.server.requests]
    assert all(not one["function"]["parameters"].get("properties") for one in offered[-1])
    assert len(offered[0]) == len(offered[-1]) == 3


LENT = """
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langchain_core.messages import ToolMessage
    from langchain_core.tools import InjectedToolCallId
    from langgraph.prebuilt import InjectedState, ToolNode

    def by_id(call_id: Annotated[str, InjectedToolCallId]) -> Command:
        "Doc."
        return Command(update={"messages": [ToolMessage("42", tool_call_id=call_id)]})

    def bound(config: RunnableConfig) -> str:
        "Doc."
        return config["configurable"]["thread_id"] and config["configurable"].get("sum", "0")

    def transfer(state: Annotated[dict, InjectedState]) -> Command:
        "Doc."
        return Command(goto="other", graph=Command.PARENT)

    def subagent() -> str:
        "Doc."
        return create_agent(model, []).invoke({"messages": "Sum?"})["messages"][-1].text

    async def hidden_subagent(runtime: ToolRuntime) -> str:
        "Doc."
        return (await model.ainvoke("Sum?")).text

    def by_get(runtime: ToolRuntime) -> str:
        "Doc."
        return runtime.state.get("sum", "0")

    def by_attribute(runtime: ToolRuntime) -> str:
        "Doc."
        return runtime.state.sum

    tools = [by_id, bound, transfer, subagent, hidden_subagent, by_get, by_attribute]
    graph = create_agent(model, tools).with_config(configurable={"sum": "42"})
    asks = create_agent(model, tools, middleware=[HumanInTheLoopMiddleware({"by_id": True})])
    node = ToolNode([by_id]).with_fallbacks([model])
    pauses = StateGraph(MessagesState).add_node("risky", node).set_entry_point("risky")
    pauses = pauses.compile(interrupt_before=["risky"])
    twins = StateGraph(MessagesState).add_node("one", graph).set_entry_point("one")
    twins.add_node("two", create_agent(model, [tool("bound")(by_id)])).add_edge("one", "two")
"""


@pytest.mark.parametrize("tool", ["by_id", "bound"])
def test_a_lent_tool_gives_what_it_gives_in_the_graph(bench, tool):
    records = bench.run(uses(tool), patterns=[app(LENT), "react"])
    assert [(record.answer, record.steps[1].content) for record in records] == [("42", "42")] * 2


@pytest.mark.parametrize(
    ("tool", "cause"),
    [
        ("subagent", "calls a model"),
        ("hidden_subagent", "calls a model"),
        ("by_get", "reads 'sum' from a graph's state"),
        ("by_attribute", "reads 'sum' from a graph's state"),
    ],
)
def test_a_tool_that_cannot_be_lent_is_not_scored(bench, tool, cause):
    with pytest.raises(InputError, match=cause):
        bench.run(uses(tool), tools=app(LENT))


def test_two_tools_of_one_name_are_not_lent(bench):
    with pytest.raises(InputError, match="a tool named 'bound'"):
        bench.run(tools=app(LENT).replace(":graph", ":twins"))


@pytest.mark.parametrize("name", ["asks", "pauses"])
def test_a_lent_tool_keeps_its_need_for_approval(bench, name):
    bench.tasks(1, approval=False)
    [record] = bench.run(uses("by_id"), tools=app(LENT).replace(":graph", f":{name}"))
    assert [step.error for step in record.steps if step.kind == "tool"] == ["declined"]
    assert read_manifest(bench.out).setups.suites["sums"].needs_approval == ["by_id"]


READS = {
    "context": CONTEXT,
    "key": """
        def by_runtime(config: RunnableConfig) -> str:
            "Doc."
            return config["configurable"]["user"]
        graph = create_agent(model, [by_runtime])
    """,
    "hidden argument": """
        def by_runtime(user: Annotated[str, InjectedToolArg]) -> str:
            "Doc."
            return user
        graph = [by_runtime]
    """,
}


@pytest.mark.parametrize(
    ("code", "own"), [("context", True), ("key", True), ("key", False), ("hidden argument", False)]
)
def test_a_missing_value_stops_the_run_and_is_named(bench, code, own):
    graph = app(READS[code])
    chosen = {"patterns": graph} if own else {"tools": graph}
    with pytest.raises(InputError, match="--configurable user=VALUE"):
        bench.run(uses("by_runtime"), **chosen)
    assert '"correct":false' not in (bench.out / "episodes.jsonl").read_text()


def read_key(config, order):
    return {"u1": {"A": 1}}[config["configurable"]["user_id"]][order]


def get_key(config, order):
    values = config.get("configurable", {})
    if not (user := values.get("user_id", None)):
        raise ValueError("No user ID is configured.")
    return {"u1": {"A": 1}}[user][order]


def get_optional(config, order):
    return {"A": 1}[order], config["configurable"].get("user_id")


@pytest.mark.parametrize(
    ("tool", "values", "is_missing"),
    [
        (read_key, {}, True),
        (get_key, {}, True),
        (read_key, {"user_id": "u1"}, False),
        (get_key, {"user_id": "u1"}, False),
        (get_optional, {}, False),
    ],
)
def test_a_models_bad_argument_is_not_taken_for_a_missing_value(tool, values, is_missing):
    with pytest.raises((KeyError, ValueError)) as raised:
        tool({"configurable": values}, "B")
    assert bool(missing_value(raised.value)) is is_missing


def test_a_graph_with_no_context_keeps_its_own_defaults(bench):
    code = """
        def price(runtime: ToolRuntime) -> int:
            "Doc."
            return runtime.context.price if runtime.context else 42
        graph = create_agent(model, [price])
    """
    assert all(one.correct for one in bench.run(uses("price"), patterns=[app(code), "react"]))


def test_a_value_that_was_given_is_never_asked_for():
    @tool
    def find(order: str) -> str:
        """Doc."""
        raise ValueError(f"User {get_config()['configurable']['user']} has no order {order}.")

    with pytest.raises(ValueError, match="no order") as raised:
        find.invoke({"order": "B"}, {"configurable": {"user": "u1"}})
    assert missing_value(raised.value) is None


def test_a_projects_variables_are_set_as_by_its_server(bench):
    Path("langgraph.json").write_text('{"env": "local.env"}')
    Path("local.env").write_text("SHOP_SUM=42\nSHOP_API_KEY=keykeykeykeykeykey\n")
    code = """
        import os
        from langchain_core.runnables import RunnableLambda
        graph = RunnableLambda(lambda text: "{SHOP_SUM} {SHOP_API_KEY}".format(**os.environ))
    """
    assert bench.one(patterns=app(code)).answer == "42 [hidden SHOP_API_KEY]"


def test_tools_that_cannot_be_found_are_asked_for(bench):
    graph = app("graph = StateGraph(MessagesState).add_node(talk).set_entry_point('talk')")
    with pytest.raises(InputError, match=r"no ToolNode.*--tools none"):
        bench.run(patterns=[graph, "react"])
    assert len(bench.run(script("42"), patterns=[graph, "react"], tools="none")) == 2
    assert len(bench.run(script("42"), patterns=[graph, "direct"], out="direct")) == 2


@pytest.mark.parametrize(
    "spec", ["shopapp.tools:TOOLS", "src/shopapp/tools.py", "src/shopapp/tools.py:price"]
)
def test_tools_in_a_package(bench, spec):
    tools = """
        from .prices import PRICE
        def price() -> int:
            "Doc."
            return PRICE
        TOOLS = [price]
    """
    app("", tools=tools, prices="PRICE = 42")
    assert bench.run(uses("price"), tools=spec)[0].correct
    Path("src/shopapp/prices.py").write_text("PRICE = 41")
    with pytest.raises(InputError, match="cannot be continued"):
        bench.run(uses("price"), tools=spec)


WORLD = """
    class World:
        def __init__(self, stock: int = 50):
            self.stock = stock
        def sell(self, count: int) -> int:
            "Doc."
            self.stock -= count
            return 42
        def state(self):
            return {"stock": self.stock}
"""


@pytest.mark.parametrize("borrowed", [True, False])
@pytest.mark.parametrize("left", [7, 6])
def test_a_graph_is_graded_on_the_state_of_its_world(bench, borrowed, left):
    home = "shopapp.world" if borrowed else f"{bench.suite.name}.tools"
    code = f"""
        import sys
        sys.path.append(".")
        from {home} import World
        graph = create_agent(model, [World().sell])
    """
    if not borrowed:
        (bench.suite / "tools.py").write_text(dedent(WORLD))
    bench.tasks(1, setup={"stock": 9}, state={"stock": left})
    records = bench.run(uses("sell", count=2), patterns=[app(code, world=WORLD), "react"])
    assert [(record.state, record.correct) for record in records] == [({"stock": 7}, left == 7)] * 2


def test_a_graph_that_holds_no_world_is_left_out_of_such_tasks(bench):
    (bench.suite / "tools.py").write_text(dedent(WORLD))
    bench.tasks(1, state={"stock": 48})
    graph = app("graph = create_agent(model, [])")
    records = bench.run(uses("sell", count=2), patterns=[graph, "react"])
    assert [(record.pattern, record.correct) for record in records] == [("react", True)]


WAITS = """
    def listen(state):
        return {"messages": [("user", interrupt("Next?"))]}
    def listen_or_quit(state):
        text = interrupt("Next?")
        said = {"messages": [{"role": "user", "content": text}]}
        return Command(goto=END if text == "bye" else "talk", update=said)
    def review(state):
        interrupt("Send it?")
        interrupt("Really?")
    def _graph(node):
        return StateGraph(MessagesState).add_sequence([talk, node]).set_entry_point("talk")
    loop = _graph(listen).add_edge("listen", "talk").compile()
    command = _graph(listen_or_quit).compile()
    static = _graph(review).add_edge("review", "talk").compile(interrupt_before=["review"])
    reviewed = _graph(review).compile()
    def send(state):
        assert interrupt("Approve sending it?") == "approve"
    asking = _graph(send).add_node(listen).add_edge("send", "listen").add_edge("listen", "talk")
"""


@pytest.mark.parametrize(
    ("name", "approvals"),
    [("loop", 0), ("command", 0), ("static", 0), ("reviewed", 4), ("asking", 2)],
)
def test_a_graph_that_waits_for_the_next_message_has_replied(bench, name, approvals):
    bench.tasks(1, follow_ups=["And again?"])
    record = bench.one("42", patterns=app(WAITS).replace(":graph", f":{name}"))
    assert record.correct
    assert sum(step.kind == "approval" for step in record.steps) == approvals
    said = [message["content"] for message in bench.server.requests[-1]["messages"]]
    assert (record.model_calls, said[1:]) == (2, ["42", "And again?"])


def test_a_call_that_a_node_makes_by_itself_is_a_step(bench):
    code = """
        def run_tool(state):
            [asked] = state["messages"][-1].tool_calls
            return {"messages": [{"role": "tool", "content": "42", "tool_call_id": asked["id"]}]}
        steps = [talk, run_tool, ("reply", talk)]
        graph = StateGraph(MessagesState).add_sequence(steps).set_entry_point("talk")
    """
    bench.tasks(1, calls=[{"tool": "save", "arguments": {"fact": "x"}}], follow_ups=["And again?"])
    [record] = bench.run(uses("save", fact="x"), patterns=app(code))
    assert (record.correct, record.tool_calls, record.steps[1].content) == (True, 2, "42")


def test_filling_in_a_response_format_is_no_tool_call(bench):
    code = """
        from langchain.agents.structured_output import ToolStrategy
        @dataclass
        class Sum:
            total: int
        graph = create_agent(model, [], response_format=ToolStrategy(Sum))
    """
    record = bench.one(call("Sum", total=42), patterns=app(code))
    assert (record.answer, record.tool_calls) == ("42", 0)


def test_an_entrypoint_that_asks_for_approval_is_resumed(bench):
    code = """
        from langgraph.func import entrypoint, task
        @entrypoint()
        def graph(question: str):
            said = task(talk)({"messages": question}).result()
            return interrupt("Send it?") and said
    """
    record = bench.one("42", patterns=app(code))
    assert (record.correct, record.model_calls) == (True, 1)


def test_calls_are_not_rescored_without_the_lent_tools(bench):
    code = """
        def price(unit: str = "kg") -> int:
            "Doc."
            return 42
        graph = create_agent(model, [price])
    """
    bench.tasks(1, calls=[{"tool": "price", "arguments": {"unit": "kg"}}])
    assert all(one.correct for one in bench.run(uses("price"), patterns=[app(code), "react"]))
    with pytest.raises(InputError, match=r"--tools shopapp\.graph:graph"):
        rescore(bench.out, [str(bench.suite)])
    lent = ToolSources([Path("shopapp.graph:graph")])
    assert not rescore(bench.out, [str(bench.suite)], extra=lent).flips


def test_a_failure_of_its_own_model_is_not_scored(bench):
    code = """
        from langchain_core.language_models import GenericFakeChatModel
        def _refused():
            raise PermissionError("no API key")
            yield
        graph = create_agent(GenericFakeChatModel(messages=_refused()), [])
    """
    with pytest.raises(InputError, match=r"its own model.*no API key"):
        bench.run(patterns=app(code))


class Form(BaseModel):
    city: str
    days: int


@pytest.mark.parametrize(
    ("later", "answer"),
    [
        ({}, "Working."),
        ({"structured_response": {"city": "Oslo"}}, "Oslo"),
        ({"structured_response": Form(city="台北", days=2)}, '{"city":"台北","days":2}'),
        ({"final_report": "Oslo"}, "Oslo"),
        ({"output": [{"type": "text", "text": "Oslo"}]}, "Oslo"),
        ({"answer": ["Oslo", "Lima"]}, "Oslo\nLima"),
        ({"next": "FINISH", "summary": "They asked about a city."}, "Working."),
        ({"essay": "The city is Oslo."}, None),
        ({"essay": "城市是台北。"}, None),
        ({"is_final": True, "should_reply": True, "response_time": 1.5}, "Working."),
        ({"grade_result": "yes", "answer_quality": "good"}, "Working."),
        ({"result": 0}, "0"),
        ({"table": DataFrame({"a": [1, 2]})}, "Working."),
        ({"structured_response": {"a": 1, "day_report": "b"}}, '{"a":1,"day_report":"b"}'),
    ],
)
def test_the_final_answer_of_a_graph(later, answer):
    messages = [HumanMessage("Where?"), AIMessage("Working.")]
    values = {"messages": messages, "final_answer": "From the last turn"} | later
    assert answer_of_graph(values, [{"messages"}, set(later)], "messages") == answer


@pytest.mark.parametrize(
    ("steps", "answer"),
    [
        ([{"search_results": "Lima"}, {"research_report": "Oslo"}], "Oslo"),
        ([{"search_results": "Lima"}, {"essay": "It is Oslo."}], None),
        ([{"api_response": "Lima"}, {"essay": "It is Oslo."}], None),
        ([{"result": "Lima"}, {"generation": "Oslo"}, {"note": "It is good."}], "Oslo"),
        ([{"messages": [AIMessage("Written.")], "final_report": "Oslo"}], "Oslo"),
        ([{"messages": [HumanMessage("Oslo", name="researcher")]}, {"next": "FINISH"}], "Oslo"),
        ([{"messages": [HumanMessage("Where?"), "Oslo"]}], "Oslo"),
        ([{"messages": [HumanMessage("Try again.")]}], ""),
    ],
)
def test_working_is_not_taken_for_the_answer(steps, answer):
    values = {key: value for step in steps for key, value in step.items()}
    assert answer_of_graph(values, list(map(set, steps)), "question") == answer


@pytest.mark.parametrize("written", [set(), {"route", "tries"}])
def test_a_graph_that_gives_up_has_an_empty_answer(written):
    values = {"route": "off_topic", "tries": 3, "answer": "From the last turn"}
    assert answer_of_graph(values, [written], "question") == ""
