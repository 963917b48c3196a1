"""Supervisor: a main agent calls specialists as tools, and keeps the memory.

The subagents design of LangChain's multi-agent guide.

Departures: each specialist is a ReAct agent with one group of the suite's tools, which sees only
the request that it is sent. One that strays past a few calls reports what it saw. Asking a
specialist costs model calls, and is not itself a tool call.

Model calls: for each request, 1 + the specialist's ReAct; then 1.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime

from patternbench import Episode, Example, InvalidOutput, example_turn, load_pattern

react = load_pattern("react")

ROLES = ("supervisor", "specialist")
ANSWERING_ROLE = "supervisor"

PROMPT = """\
Answer the user's question. Get every fact from your specialists, one request at a time, and never \
guess. A specialist sees only your request, so put in it every name and number that it needs.
{instructions}"""

SPECIALIST = react.PROMPT

CALLS_PER_REQUEST = 6


@dataclass
class State:
    messages: list[BaseMessage]
    seen: Counter[str] = field(default_factory=Counter)
    answer: str | None = None


async def supervise(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    episode = runtime.context
    team = [as_tool(name, tools) for name, tools in episode.tool_groups.items()]
    reply = await episode.model_as("supervisor").bind_tools(team).ainvoke(state.messages)
    answer = None if reply.tool_calls else reply.text
    return {"messages": [*state.messages, reply], "answer": answer}


async def delegate(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    messages, lines = list(state.messages), set()
    assert isinstance(messages[-1], AIMessage)
    for call in messages[-1].tool_calls:
        request = " ".join(map(str, call["args"].values()))
        report = await consult(call["name"].removeprefix("ask_"), request, runtime.context)
        messages.append(ToolMessage(report, tool_call_id=call["id"]))
        lines.add(react.trace_line(call["name"], call["args"], report))
    seen = state.seen + Counter(lines)
    if max(seen.values()) >= react.PATIENCE:
        raise InvalidOutput(f"The same request got the same report {react.PATIENCE} times.", "loop")
    return {"messages": messages, "seen": seen}


builder = StateGraph(State, context_schema=Episode)
builder.add_node(supervise)
builder.add_node(delegate)
builder.add_edge(START, "supervise")
builder.add_conditional_edges(
    "supervise", lambda state: "delegate" if state.answer is None else END, ["delegate", END]
)
builder.add_edge("delegate", "supervise")
graph = builder.compile()


async def consult(name: str, request: str, episode: Episode) -> str:
    if name not in episode.tool_groups:
        team = ", ".join(f"ask_{group}" for group in episode.tool_groups)
        return f"Error: there is no such specialist. You have: {team}."
    specialist = episode.with_tools(episode.tool_groups[name]).without_answer_format()
    specialist.examples = [
        Example(question=worded(call.thought, call.arguments), calls=[call], answer=call.result)
        for example in episode.examples
        for call in example.calls
        if episode.group_of(call.tool) == name
    ]
    try:
        result = await react.attempt(
            [HumanMessage(request)], specialist, role="specialist", max_calls=CALLS_PER_REQUEST
        )
    except InvalidOutput:
        return "Error: the specialist gave no usable reply."
    return str(result.answer or "\n".join(dict.fromkeys(result.trace)))


def as_tool(name: str, tools: list[BaseTool]) -> dict[str, Any]:
    request = {"type": "object", "properties": {"request": {"type": "string"}}}
    return {
        "name": f"ask_{name}",
        "description": "A specialist. " + " ".join(tool.description for tool in tools),
        "parameters": request | {"required": ["request"]},
    }


def worded(thought: str, arguments: dict[str, Any]) -> str:
    unsaid = [f"{name}: {value}" for name, value in arguments.items() if str(value) not in thought]
    return f"{thought} ({', '.join(unsaid)})".strip() if unsaid else thought


def opening(episode: Episode) -> list[BaseMessage]:
    messages: list[BaseMessage] = [SystemMessage(episode.prompt("supervisor", PROMPT))]
    for example in episode.examples:
        messages.append(example_turn(example.question))
        for call in example.calls:
            request = {"request": worded(call.thought, call.arguments)}
            name = f"ask_{episode.group_of(call.tool)}"
            messages += react.shown(call.thought, name, request, call.result)
        messages.append(AIMessage(episode.marked(example.answer)))
    return messages


async def solve(question: str, episode: Episode) -> str:
    start = State([*opening(episode), *episode.history, HumanMessage(question)])
    return str((await graph.ainvoke(start, context=episode))["answer"])
