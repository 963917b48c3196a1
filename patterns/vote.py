"""Vote: sample ReAct several times, and give the answer that most samples agree on.

After Wang et al., "Self-Consistency Improves Chain of Thought Reasoning in Language Models",
ICLR 2023.

Departures: answers are free text, so one sample backs another if it states that answer, as the
`auto` grader reads it. A tie goes to the earlier. Sampling stops once no other answer could win.

Model calls: ReAct's, for each sample.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import HumanMessage
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime
from pydantic import PositiveInt

from patternbench import Episode, InvalidOutput, final_answer, grade, load_pattern
from patternbench.errors import InputError

react = load_pattern("react")

ROLES = ("voter",)
ANSWERING_ROLE = "voter"

# Every sample would cancel the order again.
REPEATS_CALLS = True
TEMPERATURE = 0.7


@dataclass
class State:
    question: str
    votes: int
    cast: int = 0
    answers: list[str] = field(default_factory=list)
    leader: str | None = None
    backing: int = 0


async def sample(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    episode, answer = runtime.context, None
    if state.cast:
        episode.next_attempt()
    messages = [*episode.history, HumanMessage(state.question)]
    with suppress(InvalidOutput):
        result = await react.attempt(
            messages, episode, role="voter", temperature=TEMPERATURE, thoughts=True
        )
        answer = result.answer
    return {"cast": state.cast + 1, "answers": [*state.answers, *filter(None, [answer])]}


async def count(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    if not state.answers:
        return {}
    backing = {
        answer: sum(agree(other, answer, state.question) for other in state.answers)
        for answer in state.answers
    }
    leader = max(backing, key=backing.__getitem__)
    runtime.context.propose(leader)
    return {"leader": leader, "backing": backing[leader]}


def after_count(state: State) -> str:
    return END if state.cast >= state.votes or 2 * state.backing > state.votes else "sample"


builder = StateGraph(State, context_schema=Episode)
builder.add_sequence([sample, count])
builder.add_edge(START, "sample")
builder.add_conditional_edges("count", after_count, ["sample", END])
graph = builder.compile()


def agree(sample: str, answer: str, question: str) -> bool:
    try:
        return sample == answer or bool(grade(sample, final_answer(answer), question=question))
    except InputError:  # an answer with nothing in it to compare
        return False


async def solve(question: str, episode: Episode, *, votes: PositiveInt = 3) -> str:
    result = State(**await graph.ainvoke(State(question, votes), context=episode))
    if result.leader is None:
        raise InvalidOutput(f"None of {votes} samples reached an answer.", "no_answer")
    return result.leader
