"""A user's own graph, Runnable or program as an arm."""

import sys
from itertools import count
from pathlib import Path
from textwrap import dedent

import psutil
import pytest
from bench import call, script
from fake_ollama import reply

import patternbench
from patternbench import load_runs
from patternbench.analysis import Findings
from patternbench.errors import InputError
from patternbench.gate import gate, write_baseline
from patternbench.report.notes import notes
from patternbench.report.traces import describe_step

MODELS = {
    "ollama": "from langchain_ollama import ChatOllama\n"
    "model = ChatOllama(model='theirs', base_url='http://127.0.0.1:1', temperature=0.8)",
    "openai": "from langchain_openai import ChatOpenAI\n"
    "model = ChatOpenAI(model='theirs', base_url='http://127.0.0.1:1/v1', "
    "api_key='k', temperature=0.8)",
}
MODELS["streamed"] = MODELS["openai"].replace("api_key", "streaming=True, api_key")
GRAPH = """
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt

@tool
def refund(order: int) -> str:
    "Refund an order."
    return "42 refunded" if interrupt({"order": order}) == "approve" else "declined"

@tool
def price(order: int) -> int:
    "The price."
    return 42

bound = model.bind_tools([refund, price])
builder = StateGraph(MessagesState)
rules = ("system", "Mine.")
builder.add_node("think", lambda s: {"messages": [bound.invoke([rules, *s["messages"]])]})
builder.add_node("tools", ToolNode([refund, price]))
builder.add_edge(START, "think").add_edge("tools", "think")
builder.add_conditional_edges("think", tools_condition)
graph = builder.compile()
paused = builder.compile(interrupt_before=["tools"])
"""
_numbers = count()


def module(*parts):
    """Write a package with a new name, since imports last as long as the process."""
    package = Path(f"app{next(_numbers)}")
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "main.py").write_text("\n".join(map(dedent, parts)))
    return f"{package}.main"


def uses(tool):
    def model(body):
        last = body["messages"][-1]
        return reply(last["content"]) if last["role"] == "tool" else call(tool, order=7)

    return model


def kinds(record):
    return [step.kind for step in record.steps]


@pytest.mark.parametrize("client", MODELS)
def test_a_graph_is_redirected_metered_and_replayed(bench, client):
    arm = f"{module(MODELS[client], GRAPH)}:graph"
    bench.tasks(6)
    records = bench.run(uses("price"), patterns=arm, concurrency=3)
    assert [(r.correct, r.model_calls, r.tool_calls, r.tokens) for r in records] == [
        (True, 2, 1, 220)
    ] * 6
    sent = bench.server.requests[-1]
    assert (sent["model"], sent["options"]["temperature"]) == ("fake", 0.8)
    assert (len(sent["messages"]), records[0].steps[0].role) == (4, "think")
    [note] = [line for line in notes(Findings(load_runs(bench.out))) if "differs" in line]
    assert (
        "it sets temperature 0.8; it has the tools price and refund; it lacks the tools add" in note
    )
    write_baseline(bench.out, "baseline.json")
    bench.run(replay=bench.out, out="again", patterns=arm)
    assert gate("again", "baseline.json").passed
    assert len(bench.server.requests) == 12


def test_a_graph_keeps_its_thread_across_turns_and_its_own_prompt(bench):
    bench.tasks(2, follow_ups=["And again?"])
    Path("policy.md").write_text("Never lie.")
    bench.run(
        script("42"), patterns=f"{module(MODELS['ollama'], GRAPH)}:graph", instructions="policy.md"
    )
    assert [len(body["messages"]) for body in bench.server.requests] == [2, 4, 2, 4]
    assert bench.prompt().startswith("Mine.\n")
    assert "Never lie." not in bench.prompt()


@pytest.mark.parametrize("budget", [{"model_calls": 3}, {"tool_calls": 2}])
def test_a_graph_is_held_to_the_budget(bench, budget):
    arm = f"{module(MODELS['ollama'], GRAPH)}:graph"
    record = bench.one(call("price", order=7), patterns=arm, budget=budget)
    assert (record.outcome, record.model_calls) == ("budget_exceeded", 3)


@pytest.mark.parametrize("approval", [True, False, "reject"])
def test_an_interrupt_is_answered_as_the_task_says(bench, approval):
    bench.tasks(1, approval=approval, calls=[{"tool": "refund"}])
    [record] = bench.run(uses("refund"), patterns=f"{module(MODELS['ollama'], GRAPH)}:graph")
    assert kinds(record) == ["model", "approval", "tool", "model"]
    assert (record.correct, record.tool_calls) == (approval is True, 1)
    assert describe_step(record.steps[1]).heading.startswith(
        "approved" if approval is True else "refused"
    )


@pytest.mark.parametrize("approval", [True, False])
def test_a_static_interrupt(bench, approval):
    bench.tasks(1, approval=approval)
    [record] = bench.run(uses("price"), patterns=f"{module(MODELS['ollama'], GRAPH)}:paused")
    assert (record.correct, record.tool_calls) == (approval, 1)


@pytest.mark.parametrize("mode", ["batched", "per_call"])
@pytest.mark.parametrize("approval", [True, False])
def test_langchains_approval_middleware(bench, approval, mode):
    agent = f"""
        from langchain.agents import create_agent
        from langchain.agents.middleware import HumanInTheLoopMiddleware
        asks = HumanInTheLoopMiddleware({{"price": True}}, interrupt_mode={mode!r})
        agent = create_agent(model, [price], middleware=[asks])
    """
    bench.tasks(1, approval=approval)
    [record] = bench.run(uses("price"), patterns=f"{module(MODELS['ollama'], GRAPH, agent)}:agent")
    assert (record.correct, record.steps[1].approved) == (approval, approval)
    assert [s.error for s in record.steps if s.kind == "tool"] == [None if approval else "declined"]
    assert " with id " not in bench.prompt()


@pytest.mark.parametrize("kind", ["", "async "])
@pytest.mark.parametrize("approval", [True, False])
def test_built_in_patterns_ask_for_approval_too(bench, approval, kind):
    (bench.suite / "tools.py").write_text(
        "from langgraph.types import interrupt\n"
        f"{kind}def refund(order: int) -> str:\n"
        "    'Doc.'\n"
        "    return '42' if interrupt(order) == 'approve' else 'no'\n"
        f"{kind}def price(order: int) -> int:\n"
        "    'Doc.'\n"
        "    return 42\n"
    )
    bench.tasks(1, approval=approval)
    for tool in ("refund", "price"):
        [record] = bench.run(uses(tool), needs_approval="price", out=tool)
        [step] = [step for step in record.steps if step.kind == "tool"]
        assert (record.correct, step.error) == (approval, None if approval else "declined")
        assert kinds(record).count("approval") == 1


@pytest.mark.parametrize(
    ("approval", "approved"),
    [
        *(
            (a, False)
            for a in ["No, do not.", "not approved", "不同意", "Later", {"type": "ignore"}]
        ),
        ({"decisions": [{"type": "edit", "edited_action": {"args": {"a": 4}}}]}, False),
        *((a, True) for a in ["Yes, please", "同意", {"type": "accept", "args": None}]),
    ],
)
def test_only_a_plain_yes_lets_a_listed_tool_run(bench, approval, approved):
    bench.tasks(1, approval=approval)
    record = bench.one(call("add", a=40, b=2), "42", needs_approval="add")
    assert [s.error for s in record.steps if s.kind == "tool"] == [None if approved else "declined"]


def test_an_agent_asks_its_caller(bench):
    def price(order: int) -> int:
        """The price."""
        return 42

    bench.server.chat, asked = uses("price"), []
    given = {
        "model": "fake",
        "host": bench.server.url,
        "tools": [price],
        "needs_approval": ["price"],
    }
    with patternbench.agent("react", **given, approve=lambda c: not asked.append(str(c))) as agent:
        assert (agent.invoke("Price?"), asked) == ("42", ["price(order=7)"])
    with patternbench.agent("react", **given) as agent:
        assert "did not approve" in agent.invoke("Price?")


OTHERS = """
    from typing import TypedDict
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_core.runnables import RunnableLambda
    from langgraph.graph import StateGraph
    chain = ChatPromptTemplate([("user", "Q: {topic}")]) | model
    class State(TypedDict):
        question: str
        answer: str
    keyed = StateGraph(State).add_node("a", lambda s: {"answer": model.invoke(s["question"]).text})
    keyed.set_entry_point("a")
    usage = {"input_tokens": 5, "output_tokens": 2, "total_tokens": 7}
    foreign = GenericFakeChatModel(messages=iter([AIMessage("42", usage_metadata=usage)]))
    import threading
    began, replied = threading.Event(), threading.Event()
    def overlapping():
        began.set()
        replied.wait(30)
        yield AIMessage("42", usage_metadata=usage)
    def meanwhile(text):
        began.wait(30)
        model.invoke(text)
        replied.set()
    both = {"a": GenericFakeChatModel(messages=overlapping()), "b": RunnableLambda(meanwhile)}
    parallel = RunnableLambda(str) | both | (lambda out: out["a"])
    two_inputs = ChatPromptTemplate([("user", "{city} {day}")]) | model
    two_outputs = RunnableLambda(lambda text: {"a": 1, "b": 2})
    function = print
    from concurrent.futures import ThreadPoolExecutor
    threaded = RunnableLambda(lambda text: ThreadPoolExecutor().submit(model.invoke, text).result())
    scratch = RunnableLambda(lambda text: {"result": "hits", "messages": [model.invoke(text)]})
"""


@pytest.mark.parametrize("name", ["model", "chain", "keyed", "threaded", "scratch"])
def test_other_runnables(bench, name):
    record = bench.one("42", patterns=f"{module(MODELS['ollama'], OTHERS)}:{name}")
    assert (record.correct, record.tokens) == (True, 110)
    assert "What is 40 plus 2?" in bench.prompt()


def test_a_graph_without_messages_gets_the_conversation(bench):
    bench.tasks(1, follow_ups=["And doubled?"])
    bench.one("42", patterns=f"{module(MODELS['ollama'], OTHERS)}:keyed")
    assert "40 plus 2" in bench.server.requests[-1]["messages"][0]["content"]


def test_a_plain_threads_calls_are_its_own_episodes_when_episodes_overlap(bench):
    bench.tasks(2)
    threaded = f"{module(MODELS['ollama'], OTHERS)}:threaded"
    records = bench.run(script("42"), patterns=threaded, concurrency=2)
    assert [(record.correct, record.model_calls) for record in records] == [(True, 1)] * 2


def test_a_model_that_cannot_be_redirected_labels_its_arm(bench):
    record = bench.one(patterns=f"{module(MODELS['ollama'], OTHERS)}:foreign")
    assert (record.correct, record.tokens, bench.server.requests) == (True, 7, [])
    assert "(on its own model, GenericFakeChatModel)" in load_runs(bench.out).arms["arm"][0]


def test_such_a_model_is_counted_beside_a_redirected_one(bench):
    record = bench.one("42", patterns=f"{module(MODELS['ollama'], OTHERS)}:parallel")
    assert (record.model_calls, record.tokens) == (2, 117)


@pytest.mark.parametrize("name", ["two_inputs", "two_outputs", "function"])
def test_what_cannot_be_mapped_stops_the_run_with_an_example(bench, name):
    with pytest.raises(InputError, match=r"arm = RunnableLambda"):
        bench.run(patterns=f"{module(MODELS['ollama'], OTHERS)}:{name}")


def test_an_edited_graph_is_another_run(bench):
    name = module(MODELS["ollama"], GRAPH)
    bench.one("42", patterns=f"{name}:graph")
    file = Path(f"{name.replace('.', '/')}.py")
    file.write_text(file.read_text().replace("Mine.", "Yours, edited."))
    with pytest.raises(InputError, match="cannot be continued"):
        bench.run(patterns=f"{name}:graph")


def test_an_unmetered_pattern_is_never_cheaper(bench):
    bench.tasks(3)
    mine = bench.pattern("async def solve(question, episode):\n    return '42'")
    records = bench.run(patterns=[mine, "react"])
    assert {(r.model_calls, r.tool_calls, r.tokens) for r in records if r.pattern == "mine"} == {
        (None, None, None)
    }
    findings = Findings(load_runs(bench.out))
    assert (findings.recommendation.best.label, findings.recommendation.cheaper) == ("react", [])
    assert any(line.startswith("Unknown cost: mine") for line in notes(findings))


PROGRAM = """
    import json, os, subprocess, sys, time
    from urllib.request import Request, urlopen
    def chat(*messages, **more):
        body = json.dumps({"model": "theirs", "messages": messages} | more).encode()
        return urlopen(Request(os.environ["OLLAMA_HOST"] + "/api/chat", body)).read().splitlines()
    asked = {"role": "user", "content": sys.stdin.read()}
"""


def program(code):
    Path("agent.py").write_text(dedent(PROGRAM) + dedent(code))
    return f"cmd:{sys.executable} agent.py"


def test_a_program_is_metered_and_replayed(bench):
    arm = program(
        """
        tools = [{"type": "function", "function": {"name": "price", "parameters": {}}}]
        first = json.loads(chat(asked, tools=tools)[0])["message"]
        [line] = chat(asked, first, {"role": "tool", "content": "42"}, tools=tools, stream=False)
        print(json.loads(line)["message"]["content"])
        """
    )
    bench.tasks(2, question="What is 40 plus 2; $(rm x) 嗎?")
    for settings in ({"concurrency": 2}, {"replay": bench.out, "out": "again"}):
        for record in bench.run(uses("price"), patterns=arm, **settings):
            assert (record.answer, record.tokens, kinds(record)) == (
                "42",
                220,
                ["model", "tool", "model"],
            )
            assert record.steps[1].content == "42"
    assert record.pattern == f"cmd:{Path(sys.executable).name} agent.py"
    assert bench.server.requests[0]["messages"][0]["content"] == record.question


def test_a_programs_calls_are_unknown_if_its_model_writes_one_as_text(bench):
    arm = program(
        """
        tools = [{"type": "function", "function": {"name": "price", "parameters": {}}}]
        chat(asked, tools=tools)
        chat(asked, {"role": "user", "content": "Observation: 42"}, tools=tools)
        print(42)
        """
    )
    record = bench.one('Action: {"name": "price", "arguments": {}}', "42", patterns=arm)
    assert (record.correct, record.tool_calls) == (True, None)


@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        ("while True: chat(asked)", "budget_exceeded"),
        ("sys.exit('no such key')", "pattern_error"),
        ("time.sleep(3600)", "timeout"),
        ("print(42)", "answered"),
    ],
)
def test_a_program_ends_with_its_episode_and_so_do_its_children(bench, code, outcome):
    start = "child = subprocess.Popen(['sleep', '3600'], start_new_session=True)\n"
    arm = program(f"{start}open('pid', 'w').write(str(child.pid))\n{code}")
    record = bench.one("42", patterns=arm, timeout=3 if outcome == "timeout" else 60)
    assert (record.outcome, record.tool_calls) == (outcome, None)
    assert not psutil.pid_exists(int(Path("pid").read_text()))
    assert outcome != "pattern_error" or "no such key" in record.error


def test_a_missing_program_is_refused(bench):
    with pytest.raises(InputError, match="no program 'absent-program'"):
        bench.run(patterns="cmd:absent-program --now")
