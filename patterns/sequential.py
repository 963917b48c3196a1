"""Sequential: three fixed stages, each feeding the next: gather, analyse, answer.

The prompt-chaining workflow of Anthropic's "Building Effective Agents", 2024.

Departures: only the gatherer has tools, and it is a ReAct loop with a cap on its calls. Its tool
results go forward, and its own conclusion does not. No stage can send work back.

Model calls: the gatherer's tool steps + 3.
"""

from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import HumanMessage, MessageLikeRepresentation
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime
from pydantic import PositiveInt

from patternbench import Episode, Example, example_turn, load_pattern

react = load_pattern("react")

ROLES = ("gatherer", "analyst", "answerer")
ANSWERING_ROLE = "answerer"

ANALYST = """\
In at most three sentences, work out what the tool results say about the question. Use nothing \
else, and say so if they do not settle it. The assistant who will answer is told:
{instructions}"""

ANSWERER = """\
Answer the question from the analysis.
{instructions}"""


@dataclass
class State:
    question: str
    max_calls: int
    trace: list[str] = field(default_factory=list)
    analysis: str = ""
    answer: str = ""


async def gather(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    episode = runtime.context
    messages = [*episode.history, HumanMessage(state.question)]
    result = await react.attempt(messages, episode, role="gatherer", max_calls=state.max_calls)
    return {"trace": list(dict.fromkeys(result.trace))}


async def analyse(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    episode = runtime.context
    prompt: list[MessageLikeRepresentation] = [("system", episode.prompt("analyst", ANALYST))]
    prompt += react.briefing(state.question, state.trace, episode, worked_analysis)
    return {"analysis": (await episode.model_as("analyst").ainvoke(prompt)).text}


async def respond(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    episode = runtime.context
    prompt: list[MessageLikeRepresentation] = [("system", episode.prompt("answerer", ANSWERER))]
    for example in episode.examples:
        shown = f"Analysis: {worked_analysis(example)}\nQuestion: {example.question}"
        prompt += [example_turn(shown), ("assistant", episode.marked(example.answer))]
    prompt.append(("user", f"Analysis: {state.analysis}\n{episode.in_context(state.question)}"))
    return {"answer": (await episode.model_as("answerer").ainvoke(prompt)).text}


builder = StateGraph(State, context_schema=Episode)
builder.add_sequence([gather, analyse, respond])
builder.add_edge(START, "gather")
builder.add_edge("respond", END)
graph = builder.compile()


def worked_analysis(example: Example) -> str:
    findings = [f"{call.tool} gave {call.result}." for call in example.calls]
    return " ".join([*findings, f"So the answer is {example.answer}."])


async def solve(question: str, episode: Episode, *, max_calls: PositiveInt = 20) -> str:
    return str((await graph.ainvoke(State(question, max_calls), context=episode))["answer"])
