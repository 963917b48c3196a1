"""Plan-and-Execute: plan the steps, let a ReAct agent do the first, then revise or answer.

After Wang et al., "Plan-and-Solve Prompting", ACL 2023, in the form of LangGraph's tutorial.

Departures from the tutorial: the planner sees the tools, the executor sees the goal and the
earlier results, and an empty plan goes straight to the replanner. An executor is stopped after
three failures in a row, or if it goes in circles, and then reports what it saw. A step that has had
the same result twice, or failed twice, is dropped from later plans, and a plan with no other step
ends the run as a loop.

Model calls: about 3 a step + 1.
"""

import json
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Annotated, Any

from langchain_core.messages import HumanMessage, MessageLikeRepresentation
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, RootModel

from patternbench import Episode, Example, InvalidOutput, example_turn, load_pattern

react = load_pattern("react")

ROLES = ("planner", "executor", "replanner")
ANSWERING_ROLE = "replanner"

PLANNER = """\
Plan how to answer the question, with every step that it needs. Give each long result, such as a \
page, a step of its own. Each step is one sentence, for an assistant who has these tools:
{tools}

{instructions}"""

EXECUTOR = """\
Carry out one step of a plan. Get every fact from the tools, and never guess. As soon as the step \
is done, report what you found or changed, with the exact values.
{instructions}"""

REPLANNER = """\
An assistant is carrying out a plan to answer a question. It has these tools:
{tools}

If the results so far hold the answer, give it. If not, list only the steps that are still to do.
{instructions}"""

# With no limit, a small model passes errors back to its tools until the budget is spent.
ERRORS_IN_A_ROW = 3

Step = Annotated[str, Field(description="step")]


class Plan(BaseModel):
    steps: list[Step]


class Revision(BaseModel):
    steps: list[Step] = Field(min_length=1)


class Answer(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    answer: str = Field(description="final answer")


Decision = RootModel[Answer | Revision]


@dataclass
class State:
    goal: str
    replans_left: float
    steps: list[str] = field(default_factory=list)
    done: list[tuple[str, str]] = field(default_factory=list)
    answer: str | None = None


async def plan(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    episode = runtime.context.without_answer_format()
    prompt: list[MessageLikeRepresentation] = [("system", episode.prompt("planner", PLANNER))]
    for question, done, _ in worked_examples(episode):
        prompt += [example_turn(question), ("assistant", as_json(steps=[step for step, _ in done]))]
    reply = await episode.structured(Plan, [*prompt, ("user", state.goal)], role="planner")
    return {"steps": reply.steps}


async def execute(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    step, *rest = state.steps
    task = HumanMessage(assignment(state.goal, state.done, step))
    episode = runtime.context.without_answer_format()
    episode.examples = single_steps(episode)
    try:
        result = await react.attempt(
            [task], episode, role="executor", prompt=EXECUTOR, max_errors_in_a_row=ERRORS_IN_A_ROW
        )
        outcome = result.answer or "\n".join(result.trace)
    except InvalidOutput:
        outcome = "Failed."
    if state.done.count((step, outcome)) + 1 >= react.PATIENCE:
        raise InvalidOutput(f"The same step got the same result {react.PATIENCE} times.", "loop")
    return {"steps": rest, "done": [*state.done, (step, outcome)]}


async def replan(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    episode = runtime.context
    if state.replans_left <= 0 and state.steps:
        return {}  # The rest of the plan is carried out as it stands.
    prompt: list[MessageLikeRepresentation] = [("system", episode.prompt("replanner", REPLANNER))]
    for question, done, answer in worked_examples(episode):
        if len(done) > 1:
            rest = [step for step, _ in done[1:]]
            halfway = progress(question, done[:1], rest)
            prompt += [example_turn(halfway), ("assistant", as_json(steps=rest))]
        prompt += [
            example_turn(progress(question, done, [])),
            ("assistant", as_json(answer=answer)),
        ]
    prompt.append(("user", progress(state.goal, state.done, state.steps)))
    if state.replans_left <= 0:
        return dict(await episode.structured(Answer, prompt, role="replanner"))
    decision = (await episode.structured(Decision, prompt, role="replanner")).root
    if isinstance(decision, Answer):
        return dict(decision)
    steps = still_to_do(decision.steps, state.done)
    return {"steps": steps, "replans_left": state.replans_left - 1}


builder = StateGraph(State, context_schema=Episode)
builder.add_node(plan)
builder.add_node(execute)
builder.add_node(replan)
builder.add_edge(START, "plan")
builder.add_conditional_edges(
    "plan", lambda state: "execute" if state.steps else "replan", ["execute", "replan"]
)
builder.add_edge("execute", "replan")
builder.add_conditional_edges(
    "replan", lambda state: "execute" if state.answer is None else END, ["execute", END]
)
graph = builder.compile()


def still_to_do(steps: list[str], done: list[tuple[str, str]]) -> list[str]:
    """Drop a step once its result has repeated. Before that it may be a retry, or the next page."""
    repeated = {step for (step, _), times in Counter(done).items() if times > 1}
    if left := [step for step in steps if step not in repeated]:
        return left
    raise InvalidOutput("Each step of the plan has had the same result twice.", "loop")


def progress(goal: str, done: list[tuple[str, str]], planned: list[str]) -> str:
    lines = [goal]
    lines += [f"Done: {step}\nResult: {result}" for step, result in done]
    lines += [f"Planned: {step}" for step in planned]
    return "\n".join(lines)


def assignment(goal: str, done: list[tuple[str, str]], step: str) -> str:
    return f"{progress(goal, done, [])}\nDo only this step now: {step}"


def single_steps(episode: Episode) -> list[Example]:
    """The first two steps of each example. Shown whole ones, an executor runs past its step."""
    return [
        Example(question=assignment(goal, done[:n], done[n][0]), calls=[call], answer=call.result)
        for example, (goal, done, _) in zip(episode.examples, worked_examples(episode), strict=True)
        for n, call in enumerate(example.calls[:2])
    ]


def worked_examples(episode: Episode) -> list[tuple[str, list[tuple[str, str]], str]]:
    return [
        (
            f"Question: {example.question}",
            [(call.thought or f"Use {call.tool}.", call.result) for call in example.calls],
            episode.marked(example.answer),
        )
        for example in episode.examples
    ]


def as_json(**fields: object) -> str:
    return json.dumps(fields, ensure_ascii=False)


async def solve(question: str, episode: Episode, *, replans: NonNegativeInt | None = None) -> str:
    start = State(episode.in_context(question), math.inf if replans is None else replans)
    result = await graph.ainvoke(start, context=episode)
    return str(result["answer"])
