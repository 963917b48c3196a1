"""Loop: a worker and a critic take turns on one draft, until it is accepted or the cap is reached.

After Madaan et al., "Self-Refine: Iterative Refinement with Self-Feedback", NeurIPS 2023.

Departures: the worker is a ReAct agent, so it can use tools to mend its draft. Unlike Reflexion's
actor, it keeps its whole transcript. The critic is Reflexion's judge, so the two differ only in
what they do about a rejection.

Model calls: ReAct's + 1, for each round.
"""

from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime
from pydantic import PositiveInt

from patternbench import Episode, InvalidOutput, load_pattern

react = load_pattern("react")
reflexion = load_pattern("reflexion")

ROLES = ("worker", "critic")
ANSWERING_ROLE = "worker"

CRITIC = reflexion.JUDGE
FEEDBACK = "A critic rejected that answer: {reason}\nMend it, and answer again: {question}"


@dataclass
class State:
    question: str
    rounds_left: int
    transcript: list[BaseMessage]
    trace: list[str] = field(default_factory=list)
    draft: str | None = None
    done: bool = False


async def work(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    episode = runtime.context
    if state.draft is not None:
        episode.next_attempt()
    try:
        result = await react.attempt(state.transcript, episode, role="worker", thoughts=True)
    except InvalidOutput:
        if state.draft is None:
            raise
        return {"done": True}
    if result.answer is None:
        return {"done": True}
    episode.propose(result.answer)
    return {
        "transcript": result.messages[len(react.opening(episode, "worker")) :],
        "trace": state.trace + result.trace,
        "draft": result.answer,
        "rounds_left": state.rounds_left - 1,
        "done": state.rounds_left == 1,
    }


async def criticise(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    episode = runtime.context
    assert state.draft is not None
    draft = episode.marked(state.draft)
    shown = reflexion.write_up(episode.in_context(state.question), state.trace, draft)
    verdict = await reflexion.review(shown, state.draft, episode, role="critic")
    if verdict is None or verdict.correct:
        return {"done": True}
    feedback = FEEDBACK.format(reason=verdict.reason, question=state.question)
    return {"transcript": [*state.transcript, HumanMessage(feedback)]}


builder = StateGraph(State, context_schema=Episode)
builder.add_node(work)
builder.add_node(criticise)
builder.add_edge(START, "work")
builder.add_conditional_edges("work", lambda s: END if s.done else "criticise", ["criticise", END])
builder.add_conditional_edges("criticise", lambda s: END if s.done else "work", ["work", END])
graph = builder.compile()


async def solve(question: str, episode: Episode, *, rounds: PositiveInt = 3) -> str:
    start = State(question, rounds, [*episode.history, HumanMessage(question)])
    draft = State(**await graph.ainvoke(start, context=episode)).draft
    if draft is None:
        raise InvalidOutput(f"The same call got the same result {react.PATIENCE} times.", "loop")
    return draft
