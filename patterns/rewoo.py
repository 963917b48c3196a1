"""ReWOO: plan every tool call up front, run them all, then answer from the evidence.

Xu et al., "ReWOO: Decoupling Reasoning from Observations for Efficient Augmented Language
Models", 2023.

Departures: the plan is JSON, so that tools can take several typed arguments. Steps run in the
order of the plan, because one may depend on another's side effect without naming its label. A call
that needs the result of a failed one is not run, and its evidence says so. The `LLM` worker reads
errors too, is told which call each result is from, and can have a step skipped, which is how a plan
acts on a condition. The solver is not shown a long result that the worker has read. Where a suite
has no examples, the solver is shown one line of evidence and its answer.

Model calls: 2 + steps that use `LLM`.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from langchain_core.messages import MessageLikeRepresentation
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime
from pydantic import BaseModel, Field, model_validator

from patternbench import Episode, Example, InvalidOutput, example_turn

ROLES = ("planner", "worker", "solver")
ANSWERING_ROLE = "solver"

PLANNER = """\
Plan every tool call and check that the question needs. You will not see their results. Label the \
steps #E1, #E2 and so on. A label in a later step's arguments is replaced by the whole text of \
that result, so unless the result is one bare value, first have LLM pick the value out of it. To \
act only on a condition, have LLM reply with the action's argument if it holds and with SKIP if \
not: a tool that is given SKIP, or an error, is not run.

Tools:
{tools}
- LLM(prompt: string): Reads the results and errors whose labels are in its prompt, and replies \
with a value. Give it one long result at a time. It cannot look anything up.

{instructions}"""

WORKER = """\
Reply with the value that is asked for, and nothing else.
{instructions}"""

SOLVER = """\
Answer the question from the evidence that was gathered for it.
{instructions}"""

# With no example at all, small models do not take the evidence for the answer.
READING = Example(
    question="What does the crate weigh?",
    calls=[{"thought": "Look up the crate.", "tool": "weigh", "result": "17.5"}],
    answer="17.5",
)

LABEL = re.compile(r"#E\d+")
NO_REPLY = "Error: the model gave no usable reply."
NOT_RUN = "Not run, since it needs {label}, which has no result."
SKIP = "SKIP"
# Models add a reason to the word. Unless in capitals, it may begin a name.
SAYS_SKIP = re.compile(r"\W*(?:SKIP(?![A-Za-z0-9_-])|[Ss]kip\W*$)")
SKIPPED = "Not run, since the condition in {label} does not hold."
# Results that are longer than this, in characters, may together exceed the solver's context.
LONG = 1000


class Step(BaseModel):
    plan: str = Field(description="what this step finds out")
    label: str = Field(description="#E1, #E2...")
    tool: str = Field(description="name")
    arguments: dict[str, Any]

    def needs(self) -> list[str]:
        return LABEL.findall(json.dumps(self.arguments))


class Plan(BaseModel):
    steps: list[Step]

    @model_validator(mode="after")
    def labels_resolve(self) -> Self:
        defined: set[str] = set()
        for step in self.steps:
            for label in step.needs():
                if label not in defined:
                    message = f"Step {step.label} uses {label}, which no earlier step defines."
                    raise InvalidOutput(message, "unresolved_label")
            if step.label in defined or not LABEL.fullmatch(step.label):
                message = f"Each step needs a new label such as #E1, and {step.label} is not one."
                raise InvalidOutput(message, "invalid_plan")
            defined.add(step.label)
        return self


@dataclass
class State:
    goal: str
    steps: list[Step] = field(default_factory=list)
    evidence: dict[str, str] = field(default_factory=dict)
    # The labels of the steps that were not run, or on which the worker failed.
    empty: set[str] = field(default_factory=set)
    answer: str = ""


async def plan(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    episode = runtime.context.without_answer_format()
    prompt: list[MessageLikeRepresentation] = [("system", episode.prompt("planner", PLANNER))]
    for example in episode.examples:
        shown = worked_example(example)
        steps = json.dumps(Plan(steps=shown.steps).model_dump(), ensure_ascii=False)
        prompt += [example_turn(shown.goal), ("assistant", steps)]
    prompt.append(("user", state.goal))
    reply = await episode.structured(
        Plan, prompt, role="planner", grammar=grammar(episode), long=True
    )
    return {"steps": reply.steps}


async def work(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    episode = runtime.context.without_answer_format()
    evidence, empty = state.evidence, state.empty
    # The steps whose evidence is no value to give to a tool.
    failed: set[str] = set()
    for step in state.steps:
        missing = [label for label in step.needs() if label in failed]
        if step.tool == "LLM" and not (missing and empty.issuperset(step.needs())):
            result = await ask_model(episode, errand(step, state))
            is_empty, has_failed = result == NO_REPLY, result == SKIP
        elif missing:
            why = SKIPPED if evidence[missing[0]] == SKIP else NOT_RUN
            result, is_empty, has_failed = why.format(label=missing[0]), True, True
        else:
            result = await episode.call_tool(step.tool, substitute(step.arguments, evidence))
            is_empty, has_failed = False, episode.is_error(result)
        evidence[step.label] = result
        if is_empty:
            empty.add(step.label)
        if is_empty or has_failed:
            failed.add(step.label)
    return {"evidence": evidence, "empty": empty}


async def answer(state: State, runtime: Runtime[Episode]) -> dict[str, Any]:
    episode = runtime.context
    prompt: list[MessageLikeRepresentation] = [("system", episode.prompt("solver", SOLVER))]
    for example in episode.examples or [READING]:
        shown = dossier(worked_example(example))
        prompt += [example_turn(shown), ("assistant", episode.marked(example.answer))]
    reply = await episode.model_as("solver").ainvoke([*prompt, ("user", dossier(state))])
    return {"answer": reply.text}


builder = StateGraph(State, context_schema=Episode)
builder.add_sequence([("plan", plan), ("work", work), ("solve", answer)])
builder.add_edge(START, "plan")
builder.add_edge("solve", END)
graph = builder.compile()


async def ask_model(episode: Episode, prompt: str) -> str:
    # With no examples, small models echo the whole result, and the next call fails on it.
    turns: list[MessageLikeRepresentation] = [("system", episode.prompt("worker", WORKER))]
    for shown in map(worked_example, episode.examples):
        for step in (step for step in shown.steps if step.tool == "LLM"):
            turns += [example_turn(errand(step, shown))]
            turns += [("assistant", shown.evidence[step.label])]
    try:
        reply = await episode.model_as("worker").ainvoke([*turns, ("user", prompt)])
    except InvalidOutput:
        return NO_REPLY
    return SKIP if SAYS_SKIP.match(reply.text) else reply.text


def errand(step: Step, state: State) -> str:
    """The worker's prompt. A record may not name itself, so each result comes with its call."""
    evidence = dict(state.evidence)
    for source in state.steps:
        if source.label in step.needs() and source.tool != "LLM":
            given = source.arguments
            if source.label not in state.empty:
                given = substitute(given, state.evidence)
            evidence[source.label] = f"{written(source.tool, given)} -> {evidence[source.label]}"
    return " ".join(map(str, substitute(step.arguments, evidence).values()))


def written(tool: str, arguments: dict[str, Any]) -> str:
    return f"{tool}({json.dumps(arguments, ensure_ascii=False)})"


def substitute(value: Any, evidence: dict[str, str]) -> Any:
    """Replace whole labels, in one pass, so that evidence is never scanned for labels itself."""
    if isinstance(value, dict):
        return {name: substitute(item, evidence) for name, item in value.items()}
    if isinstance(value, list):
        return [substitute(item, evidence) for item in value]
    if isinstance(value, str):
        return LABEL.sub(lambda label: evidence[label[0]], value)
    return value


def dossier(state: State) -> str:
    readers = (step for step in state.steps if step.tool == "LLM" and step.label not in state.empty)
    read = {label for step in readers for label in step.needs()}
    lines = []
    for step in state.steps:
        evidence = state.evidence[step.label]
        if step.label in read and len(evidence) > LONG:
            evidence = "A long result, which LLM reads below."
        call = written(step.tool, step.arguments)
        lines.append(f"Plan: {step.plan}\nCall: {call}\nEvidence {step.label}: {evidence}")
    return "\n".join([*lines, state.goal])


def grammar(episode: Episode) -> dict[str, Any]:
    """Hold each step to one tool's argument names. Their types are free: any may be a label."""

    def record(properties: dict[str, Any], required: list[str] | None = None) -> dict[str, Any]:
        required = list(properties) if required is None else required
        return {"type": "object", "properties": properties, "required": required}

    text = {"type": "string"}
    tools = {"LLM": record({"prompt": text})}
    for tool in episode.tools:
        assert isinstance(tool.args_schema, dict)
        typed = {name: {"anyOf": [schema, text]} for name, schema in tool.args.items()}
        tools[tool.name] = record(typed, tool.args_schema["required"])
    label = {"type": "string", "pattern": "^#E[0-9]+$"}
    steps = [
        record({"plan": text, "label": label, "tool": {"enum": [name]}, "arguments": arguments})
        for name, arguments in tools.items()
    ]
    return record({"steps": {"type": "array", "items": {"anyOf": steps}}})


def worked_example(example: Example) -> State:
    """An example as a planner would write it, with labels for what only earlier results reveal."""
    state = State(f"Question: {example.question}")

    def add(plan: str, tool: str, arguments: dict[str, Any], result: str) -> str:
        label = f"#E{len(state.steps) + 1}"
        state.steps.append(Step(plan=plan, label=label, tool=tool, arguments=arguments))
        state.evidence[label] = result
        return label

    def unseen(name: str, value: Any) -> Any:
        text = str(value)
        labels = {
            result: label
            for label, result in state.evidence.items()
            if result and not whole([result]).search(example.question)
        }
        if labels and whole(labels).search(text):
            return whole(labels).sub(lambda result: labels[result[0]], text)
        for label, result in reversed(state.evidence.items()):
            if isinstance(value, str) and text in result and text not in example.question:
                prompt = f"{example.question} Give only the {name} to look at next: {label}"
                return add(f"Pick the {name} out of {label}.", "LLM", {"prompt": prompt}, text)
        return value

    for call in example.calls:
        arguments = {name: unseen(name, value) for name, value in call.arguments.items()}
        add(call.thought, call.tool, arguments, call.result)
    return state


def whole(texts: Iterable[str]) -> re.Pattern[str]:
    choices = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    return re.compile(rf"(?<![A-Za-z0-9_#.])(?:{choices})(?![A-Za-z0-9_]|\.\d)")


async def solve(question: str, episode: Episode) -> str:
    result = await graph.ainvoke(State(episode.in_context(question)), context=episode)
    return str(result["answer"])
