"""ReAct: think, call a tool, observe, and repeat until there is an answer.

Yao et al., "ReAct: Synergizing Reasoning and Acting in Language Models", ICLR 2023.

Departures: in place of the paper's seven steps, a run ends when the budget is spent or when it goes
in circles. Tools take typed arguments. Under the native protocol, a thought is the text beside a
call: it is asked for, but a call without one is still made.

Model calls: tool steps + 1.
"""

import json
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    MessageLikeRepresentation,
    SystemMessage,
    ToolMessage,
)
from langchain_core.runnables import Runnable
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime

from patternbench import Episode, Example, InvalidOutput, example_turn
from patternbench.episode.examples import EXAMPLE

ANSWERING_ROLE = "agent"

PROMPT = """\
Answer the user's question. Get every fact from the tools, one step at a time, and never guess. \
As soon as the tool results hold the answer, give it.
{instructions}"""

# The same call with the same result this often is a loop.
PATIENCE = 3


@dataclass
class State:
    messages: list[BaseMessage]
    # Each call with its observation, as a line of text for patterns that build on this one.
    trace: list[str] = field(default_factory=list)
    # How many rounds of calls each line has stood in.
    rounds: Counter[str] = field(default_factory=Counter)
    answer: str | None = None
    errors_in_a_row: int = 0


@dataclass
class Agent:
    episode: Episode
    model: Runnable[Any, AIMessage]
    max_calls: float
    max_errors_in_a_row: float


async def think(state: State, runtime: Runtime[Agent]) -> dict[str, Any]:
    reply = await runtime.context.model.ainvoke(state.messages)
    answer = None if reply.tool_calls else reply.text
    return {"messages": [*state.messages, reply], "answer": answer}


async def act(state: State, runtime: Runtime[Agent]) -> dict[str, Any]:
    episode = runtime.context.episode
    messages, lines, errors = list(state.messages), [], []
    assert isinstance(messages[-1], AIMessage)
    for call in messages[-1].tool_calls:
        observation = await episode.call_tool(call["name"], call["args"])
        errors.append(episode.is_error(observation))
        messages.append(ToolMessage(observation, tool_call_id=call["id"]))
        lines.append(trace_line(call["name"], call["args"], observation))
    rounds = state.rounds + Counter(set(lines))
    return {
        "messages": messages,
        "trace": state.trace + lines,
        "rounds": rounds,
        "errors_in_a_row": state.errors_in_a_row + 1 if all(errors) else 0,
    }


# Routes are async because LangGraph would run a plain function on another thread.
async def after_thought(state: State) -> str:
    return "act" if state.answer is None else END


async def after_action(state: State, runtime: Runtime[Agent]) -> str:
    agent = runtime.context
    circling = max(state.rounds.values()) >= PATIENCE
    failing = state.errors_in_a_row >= agent.max_errors_in_a_row
    return END if circling or failing or len(state.trace) >= agent.max_calls else "think"


builder = StateGraph(State, context_schema=Agent)
builder.add_node(think)
builder.add_node(act)
builder.add_edge(START, "think")
builder.add_conditional_edges("think", after_thought, ["act", END])
builder.add_conditional_edges("act", after_action, ["think", END])
graph = builder.compile()


def trace_line(tool: str, arguments: dict[str, Any], observation: str) -> str:
    return f"{tool}({json.dumps(arguments, ensure_ascii=False)}) -> {observation}"


def dossier(goal: str, trace: list[str]) -> str:
    return "\n".join(["Tool results:", *(trace or ["none"]), goal])


def briefing(
    question: str, trace: list[str], episode: Episode, reply: Callable[[Example], str]
) -> list[MessageLikeRepresentation]:
    """For a role that reads tool results: each example's, with its `reply`, and then these."""
    turns: list[MessageLikeRepresentation] = []
    for example in episode.examples:
        lines = [trace_line(call.tool, call.arguments, call.result) for call in example.calls]
        turns += [example_turn(dossier(f"Question: {example.question}", lines))]
        turns += [("assistant", reply(example))]
    return [*turns, ("user", dossier(episode.in_context(question), trace))]


def shown(thought: str, tool: str, arguments: dict[str, Any], result: str) -> list[BaseMessage]:
    """One step of a worked example."""
    call = {"name": tool, "args": arguments, "id": "example"}
    asked = AIMessage(thought, tool_calls=[call], name=EXAMPLE)
    return [asked, ToolMessage(result, tool_call_id="example")]


def opening(episode: Episode, role: str = "agent", prompt: str = PROMPT) -> list[BaseMessage]:
    """The fixed start of every prompt: the rules, then each example as a conversation."""
    messages: list[BaseMessage] = [SystemMessage(episode.prompt(role, prompt))]
    for example in episode.examples:
        messages.append(example_turn(example.question))
        for step in example.calls:
            messages += shown(step.thought, step.tool, step.arguments, step.result)
        messages.append(AIMessage(episode.marked(example.answer)))
    return messages


async def attempt(
    messages: list[BaseMessage],
    episode: Episode,
    *,
    role: str = "agent",
    prompt: str = PROMPT,
    temperature: float | None = None,
    max_calls: float = math.inf,
    max_errors_in_a_row: float = math.inf,
    thoughts: bool | None = None,
) -> State:
    """Run the loop once. The answer is None if it went in circles or reached a limit."""
    model = episode.model_as(role, temperature=temperature, thoughts=thoughts)
    agent = Agent(episode, model.bind_tools(episode.tools), max_calls, max_errors_in_a_row)
    start = State([*opening(episode, role, prompt), *messages])
    return State(**await graph.ainvoke(start, context=agent))


async def solve(question: str, episode: Episode, *, thoughts: bool = True) -> str:
    result = await attempt([*episode.history, HumanMessage(question)], episode, thoughts=thoughts)
    if result.answer is None:
        raise InvalidOutput(f"The same call got the same result {PATIENCE} times.", "loop")
    return result.answer
