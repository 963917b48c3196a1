"""Handoff: agents pass control to each other, and whichever has it may answer.

After OpenAI's Swarm, 2024.

Departures: there is one agent for each group of the suite's tools, and the first group's starts
every turn. All share one transcript, and each sees a worked example only up to its own last move in
it. A handoff costs a model call, and is not a tool call.

Model calls: tool steps + handoffs + 1.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime

from patternbench import Episode, Example, InvalidOutput, example_turn, load_pattern

react = load_pattern("react")

ANSWERING_ROLE = "agent"

PROMPT = """\
You are one of a team that answers the user's question. Get every fact from the tools, one step at \
a time, and never guess. If the next step needs a colleague's tool, transfer to that colleague. \
As soon as the tool results hold the answer, give it.
{instructions}"""

TRANSFER = "transfer_to_"
TRANSFERRED = "Transferred. Carry on with your own tools."


@dataclass
class State:
    messages: list[BaseMessage]
    active: str
    seen: Counter[str] = field(default_factory=Counter)
    answer: str | None = None


async def think(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    groups = runtime.context.tool_groups
    transfers = [
        {
            "name": TRANSFER + name,
            "description": "Hand over to a colleague. " + " ".join(t.description for t in tools),
            "parameters": {"type": "object", "properties": {}},
        }
        for name, tools in groups.items()
        if name != state.active
    ]
    model = runtime.context.model.bind_tools([*groups.get(state.active, []), *transfers])
    reply = await model.ainvoke([*opening(runtime.context, state.active), *state.messages])
    answer = None if reply.tool_calls else reply.text
    return {"messages": [*state.messages, reply], "answer": answer}


async def act(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    episode, messages, active, lines = runtime.context, list(state.messages), state.active, set()
    assert isinstance(messages[-1], AIMessage)
    for call in messages[-1].tool_calls:
        name, owner = call["name"], episode.group_of(call["name"])
        if name.startswith(TRANSFER) and name.removeprefix(TRANSFER) in episode.tool_groups:
            active, result = name.removeprefix(TRANSFER), TRANSFERRED
        else:
            own = episode.with_tools(episode.tool_groups[state.active])
            result = await own.call_tool(name, call["args"])
            if owner not in (None, state.active):
                result = f"Error: {name} is a colleague's tool. First call {TRANSFER}{owner}."
        messages.append(ToolMessage(result, tool_call_id=call["id"]))
        lines.add(react.trace_line(name, call["args"], result))
    # Going back to a colleague after a new result is no loop.
    news = any(TRANSFERRED not in line and line not in state.seen for line in lines)
    kept = {line: n for line, n in state.seen.items() if not (news and TRANSFERRED in line)}
    seen = Counter(kept) + Counter(lines)
    if max(seen.values()) >= react.PATIENCE:
        raise InvalidOutput(f"The same call got the same result {react.PATIENCE} times.", "loop")
    return {"messages": messages, "active": active, "seen": seen}


builder = StateGraph(State, context_schema=Episode)
builder.add_node(think)
builder.add_node("act_or_hand_over", act)
builder.add_edge(START, "think")
builder.add_conditional_edges(
    "think", lambda s: "act_or_hand_over" if s.answer is None else END, ["act_or_hand_over", END]
)
builder.add_edge("act_or_hand_over", "think")
graph = builder.compile()


def opening(episode: Episode, agent: str) -> list[BaseMessage]:
    messages: list[BaseMessage] = [SystemMessage(episode.prompt("agent", PROMPT))]
    for example in episode.examples:
        moves = played(example, episode)
        # Shown a colleague's next call, a small model makes that call and never transfers.
        while moves and moves[-1][0] != agent:
            moves.pop()
        if moves:
            messages += [example_turn(example.question), *(m for _, move in moves for m in move)]
    return messages


def played(example: Example, episode: Episode) -> list[tuple[str | None, list[BaseMessage]]]:
    """An example as the team would play it: each move, and who makes it."""
    active: str | None = first(episode)
    moves = []
    for call in example.calls:
        if (owner := episode.group_of(call.tool)) != active:
            moves.append((active, react.shown(call.thought, f"{TRANSFER}{owner}", {}, TRANSFERRED)))
            active = owner
        moves.append((active, react.shown(call.thought, call.tool, call.arguments, call.result)))
    return [*moves, (active, [AIMessage(episode.marked(example.answer))])]


def first(episode: Episode) -> str:
    return next(iter(episode.tool_groups), "")


async def solve(question: str, episode: Episode) -> str:
    start = State([*episode.history, HumanMessage(question)], first(episode))
    return str((await graph.ainvoke(start, context=episode))["answer"])
