"""Router: one call picks a tool and its arguments, or none. The tool runs, and a second answers.

The routing workflow of Anthropic's "Building Effective Agents", 2024.

Departures: the routes are the suite's tools. If the model asks for several, only the first runs,
so a task that needs two calls is beyond it by design.

Model calls: 2.
"""

from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    MessageLikeRepresentation,
    SystemMessage,
)
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime

from patternbench import Episode, example_turn, load_pattern

react = load_pattern("react")

ROLES = ("router", "answerer")
ANSWERING_ROLE = "answerer"

ROUTER = """\
Call the one tool that helps most with the user's question. \
If no tool is needed or allowed, reply "none".
{instructions}"""

ANSWERER = """\
Answer the question from the tool results that were gathered for it.
{instructions}"""


@dataclass
class State:
    question: str
    call: tuple[str, dict[str, Any]] | None = None
    trace: list[str] = field(default_factory=list)
    answer: str = ""


async def route(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    episode = runtime.context
    prompt: list[BaseMessage] = [SystemMessage(episode.prompt("router", ROUTER))]
    for example in episode.examples:
        first = [react.shown(c.thought, c.tool, c.arguments, c.result) for c in example.calls[:1]]
        prompt += [example_turn(example.question), first[0][0] if first else AIMessage("none")]
    model = episode.model_as("router").bind_tools(episode.tools)
    reply = await model.ainvoke([*prompt, *episode.history, HumanMessage(state.question)])
    return {"call": next(((call["name"], call["args"]) for call in reply.tool_calls), None)}


async def use_tool(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    assert state.call
    return {"trace": [react.trace_line(*state.call, await runtime.context.call_tool(*state.call))]}


async def respond(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    episode = runtime.context
    prompt: list[MessageLikeRepresentation] = [("system", episode.prompt("answerer", ANSWERER))]
    prompt += react.briefing(
        state.question, state.trace, episode, lambda one: episode.marked(one.answer)
    )
    return {"answer": (await episode.model_as("answerer").ainvoke(prompt)).text}


builder = StateGraph(State, context_schema=Episode)
builder.add_node(route)
builder.add_sequence([use_tool, respond])
builder.add_edge(START, "route")
builder.add_conditional_edges(
    "route", lambda state: "use_tool" if state.call else "respond", ["use_tool", "respond"]
)
builder.add_edge("respond", END)
graph = builder.compile()


async def solve(question: str, episode: Episode) -> str:
    return str((await graph.ainvoke(State(question), context=episode))["answer"])
