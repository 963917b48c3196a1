"""Reflexion: attempt with ReAct, judge the answer, reflect on a failure, and start again.

Shinn et al., "Reflexion: Language Agents with Verbal Reinforcement Learning", NeurIPS 2023.

Departures: the paper's evaluator for questions is the gold answer, which no deployed agent has, so
here the model judges itself, shown one of the suite's worked examples cut short and whole, with an
answer that needs no tool between them. Later attempts sample, or they would repeat the first. An
attempt that goes in circles fails unjudged, like the paper's heuristic for ALFWorld.

Model calls: ReAct's + 1 for each attempt, and 1 more before each retry.
"""

from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime
from pydantic import BaseModel, Field, PositiveInt

from patternbench import Episode, Example, InvalidOutput, example_turn, load_pattern

react = load_pattern("react")

ROLES = ("actor", "judge", "reflector")
ANSWERING_ROLE = "actor"

JUDGE = """\
Check an assistant's work. It is correct if it did what was asked, and its answer follows from the \
tool results or from the question itself. Some questions need no tool. In your reason, quote the \
values that decide it. The assistant was told:
{instructions}"""

REFLECTOR = """\
You tried to answer a question and failed. In at most two sentences, say what went wrong and what \
you will do differently. What you changed stays changed, so name any change that must not be made \
again. Do not answer the question. Your tools are:
{tools}"""

MEMORY = 3
RETRY_TEMPERATURE = 0.7


class Verdict(BaseModel):
    reason: str = Field(description="one sentence")
    correct: bool


NO_TOOL = Example(question="The label says 17.5 kg. How many kilograms is that?", answer="17.5")


@dataclass
class State:
    question: str
    attempts_left: int
    reflections: list[str] = field(default_factory=list)
    retrying: bool = False
    # The latest attempt, written out for the judge and the reflector.
    work: str = ""
    finished: bool = False
    accepted: bool = False
    # From the latest attempt that finished.
    answer: str | None = None


async def act(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    episode = runtime.context
    notes = "".join(f"Note from a failed attempt: {note}\n" for note in state.reflections)
    if state.retrying:
        episode.next_attempt()
    update = {"attempts_left": state.attempts_left - 1, "retrying": True, "finished": False}
    try:
        result = await react.attempt(
            [*episode.history, HumanMessage(notes + state.question)],
            episode,
            role="actor",
            temperature=RETRY_TEMPERATURE if state.retrying else None,
            thoughts=True,
        )
    except InvalidOutput as problem:
        return update | {"work": f"{episode.in_context(state.question)}\nFailed: {problem}"}
    # Under `json` and `text`, the protocol has taken the answer's marker off.
    shown = result.answer and episode.marked(result.answer)
    work = write_up(episode.in_context(state.question), result.trace, shown)
    if result.answer is None:
        return update | {"work": work}
    episode.propose(result.answer)
    return update | {"work": work, "finished": True, "answer": result.answer}


async def judge(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    if not state.finished or state.answer is None:
        return {}
    verdict = await review(state.work, state.answer, runtime.context, role="judge")
    if verdict is None:
        return {"accepted": True}
    return {"accepted": verdict.correct, "work": f"{state.work}\nCritic: {verdict.reason}"}


async def reflect(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    episode = runtime.context
    prompt = [("system", episode.prompt("reflector", REFLECTOR)), ("user", state.work)]
    try:
        reflection = await episode.model_as("reflector").ainvoke(prompt)
    except InvalidOutput:
        return {}
    return {"reflections": [*state.reflections, reflection.text][-MEMORY:]}


def after_verdict(state: State) -> str:
    return END if state.accepted or state.attempts_left <= 0 else "reflect"


builder = StateGraph(State, context_schema=Episode)
builder.add_sequence([act, judge])
builder.add_node(reflect)
builder.add_edge(START, "act")
builder.add_conditional_edges("judge", after_verdict, ["reflect", END])
builder.add_edge("reflect", "act")
graph = builder.compile()


async def review(work: str, answer: str, episode: Episode, role: str) -> Verdict | None:
    """None if the verdict cannot be read."""
    rules = episode.prompt(role, JUDGE)
    shown = worked_verdicts(episode)
    try:
        verdict = await episode.structured(
            Verdict, [("system", rules), *shown, ("user", work)], role=role
        )
    except InvalidOutput:
        return None
    episode.propose(answer, accepted=verdict.correct)
    return verdict


def worked_verdicts(episode: Episode) -> list[BaseMessage]:
    """The longest example that needs its last call: rejected without it, and accepted with it.

    Each reason names its own values, or a small model would copy it whole.
    """
    examples = filter(needs_last_call, episode.examples)
    if not (whole := max(examples, key=lambda example: len(example.calls), default=None)):
        return []
    *before, last = whole.calls
    early = Example(question=whole.question, calls=before, answer=whole.answer)
    if before:
        early.answer = before[-1].result
    verdicts = [
        (early, f"{early.answer} was given before {last.tool} was called.", False),
        (NO_TOOL, f"The question itself states {NO_TOOL.answer}.", True),
        (whole, f"{last.tool} returned {whole.answer}, which is what was asked for.", True),
    ]
    turns: list[BaseMessage] = []
    for example, reason, correct in verdicts:
        trace = [react.trace_line(call.tool, call.arguments, call.result) for call in example.calls]
        work = write_up(f"Question: {example.question}", trace, episode.marked(example.answer))
        verdict = Verdict(reason=reason, correct=correct)
        turns += [example_turn(work), AIMessage(verdict.model_dump_json())]
    return turns


def needs_last_call(example: Example) -> bool:
    found = [example.answer in call.result for call in example.calls]
    return any(found[-1:]) and not any(found[:-1])


def write_up(question: str, trace: list[str], answer: str | None) -> str:
    calls = "\n".join(trace) or "none"
    ending = "It went in circles and gave no answer." if answer is None else f"Reply: {answer}"
    return f"{question}\nTool calls:\n{calls}\n{ending}"


async def run(flow: Any, question: str, episode: Episode, attempts: int) -> str:
    """`flow` is this file's graph, or another made of its nodes."""
    result = State(**await flow.ainvoke(State(question, attempts), context=episode))
    if result.answer is None:
        raise InvalidOutput(f"None of {attempts} attempts reached an answer.", "no_answer")
    return result.answer


async def solve(question: str, episode: Episode, *, attempts: PositiveInt = 3) -> str:
    return await run(graph, question, episode, attempts)
