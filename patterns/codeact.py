"""CodeAct: write Python that calls the tools, read what it prints, and repeat.

Wang et al., "Executable Code Actions Elicit Better LLM Agents", ICML 2024.

Departures: the code runs in a sandbox with a subset of Python, and no files, network, clock or
packages. A tool returns the text that any other pattern would observe. Its error is raised, so that
a failure which the code does not print is still seen. Code is in a Markdown fence, in place of the
paper's `<execute>` tags. As in smolagents, it may end the run with `final_answer`. A run also ends
when the budget is spent or when it goes in circles. It needs the `codeact` extra.

Model calls: pieces of code + 1, however many tool calls each makes.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, HumanMessage, SystemMessage
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime

from patternbench import Episode, Example, InvalidOutput, example_turn
from patternbench.episode.sandbox import Sandbox, python_names
from patternbench.episode.schemas import describe_tools
from patternbench.episode.stuck import REPEATED
from patternbench.episode.written_code import Code, read_reply

ROLES = ("coder",)
ANSWERING_ROLE = "coder"

PROMPT = """\
Answer the user's question. Get every fact from the tools, and never guess. To use them, write \
Python in a ```python block, and stop. What it prints comes back as an observation, and its \
variables are kept. As soon as the observations hold the answer, give it, with no code.

The tools are functions that are already defined. Each returns a string, or raises an error. Use \
int(), float() or json.loads() to compute with a result.
{tools}
There are no files, network or clock, and only basic modules such as json, re and math.

{instructions}"""

FORM = "Write Python in a ```python block, or give the answer with no code."
OBSERVATION = "Observation:"
NO_OUTPUT = "The code ran, and printed nothing. Print the variables that you need."

# The same code with the same output this often is a loop.
PATIENCE = 3


@dataclass
class State:
    messages: list[BaseMessage]
    code: str = ""
    # How often each piece of code has had each output.
    rounds: Counter[tuple[str, str]] = field(default_factory=Counter)
    answer: str | None = None


@dataclass
class Agent:
    episode: Episode
    sandbox: Sandbox


async def write(state: State, runtime: Runtime[Agent]) -> dict[str, Any]:
    episode, sandbox = runtime.context.episode, runtime.context.sandbox
    ran = [code for code, _ in state.rounds]
    read = partial(read_reply, tools=sandbox.functions, made=sandbox.calls, ran=ran)
    stop = [f"\n{OBSERVATION}"]
    reply = await episode.parsed(read, state.messages, role="coder", form=FORM, stop=stop)
    if isinstance(reply, str):
        return {"answer": reply}
    # What the model made up after its code stays out of the transcript.
    return {"messages": [*state.messages, AIMessage(str(reply))], "code": reply.source}


async def execute(state: State, runtime: Runtime[Agent]) -> dict[str, Any]:
    result = await runtime.context.sandbox.run(state.code)
    output = runtime.context.episode.record_output(result.printed, result.error)
    rounds = state.rounds + Counter([(state.code, output)])
    notice = f"\n({REPEATED})" if rounds[state.code, output] > 1 else ""
    return {
        "messages": [*state.messages, observation(f"{output or NO_OUTPUT}{notice}")],
        "rounds": rounds,
        "answer": result.answer or None,
    }


async def after_writing(state: State) -> str:
    return "execute" if state.answer is None else END


async def after_executing(state: State) -> str:
    circling = max(state.rounds.values()) >= PATIENCE
    return "write" if state.answer is None and not circling else END


builder = StateGraph(State, context_schema=Agent)
builder.add_node(write)
builder.add_node(execute)
builder.add_edge(START, "write")
builder.add_conditional_edges("write", after_writing, ["execute", END])
builder.add_conditional_edges("execute", after_executing, ["write", END])
graph = builder.compile()


def observation(output: str) -> BaseMessage:
    # A HumanMessage would be labelled as the question that follows the examples.
    return ChatMessage(content=f"{OBSERVATION} {output}", role="user")


def opening(episode: Episode, sandbox: Sandbox) -> list[BaseMessage]:
    """The fixed start of every prompt: the rules, then each example as a conversation."""
    tools = describe_tools(sandbox.functions) or "(none)"
    messages: list[BaseMessage] = [SystemMessage(episode.prompt("coder", PROMPT, tools=tools))]
    for example in episode.examples:
        messages.append(example_turn(example.question))
        for code, printed in worked_example(example, sandbox.names):
            messages += [AIMessage(str(code)), observation(printed)]
        messages.append(AIMessage(episode.marked(example.answer)))
    return messages


def worked_example(example: Example, names: dict[str, str]) -> list[tuple[Code, str]]:
    """An example as pieces of code, each with its output.

    A result that a later call takes whole goes into a variable. Any other has to be read, so it
    is printed, and ends its piece.
    """
    variables: dict[str, str] = {}
    calls = []
    for number, call in enumerate(example.calls, 1):
        own = python_names(call.arguments)
        given = (f"{own[key]}={written(value, variables)}" for key, value in call.arguments.items())
        calls.append(f"{names.get(call.tool, call.tool)}({', '.join(given)})")
        if call.result and not whole([call.result]).search(example.question):
            variables[call.result] = f"result{number}"
    pieces, thoughts, lines = [], [], []
    for number, (call, line) in enumerate(zip(example.calls, calls, strict=True), 1):
        is_kept = re.search(rf"[={{]result{number}\b", "".join(calls[number:]))
        thoughts.append(call.thought)
        lines.append(f"result{number} = {line}" if is_kept else f"print({line})")
        if not is_kept:
            pieces.append((Code(" ".join(thoughts).strip(), "\n".join(lines)), call.result))
            thoughts, lines = [], []
    return pieces


def written(value: object, variables: dict[str, str]) -> str:
    """An argument in Python, with variables for the earlier results that are in it."""
    if str(value) in variables:
        return variables[str(value)]
    if not isinstance(value, str):
        return repr(value)
    parts = whole(variables).split(value) if variables else [value]
    if len(parts) == 1:
        return json.dumps(value, ensure_ascii=False)
    parts[::2] = [text.replace("{", "{{").replace("}", "}}") for text in parts[::2]]
    parts[1::2] = [f"{{{variables[result]}}}" for result in parts[1::2]]
    return f"f{json.dumps(''.join(parts), ensure_ascii=False)}"


def whole(values: Iterable[str]) -> re.Pattern[str]:
    """Match any of the values, but not as a part of a name or a number."""
    choices = "|".join(map(re.escape, values))
    return re.compile(rf"(?<![\w.-])({choices})(?![\w-]|\.\d)", re.ASCII)


async def solve(question: str, episode: Episode, *, code_seconds: float = 5.0) -> str:
    sandbox = episode.memory.setdefault("sandbox", Sandbox(episode, code_seconds))
    start = State([*opening(episode, sandbox), *episode.history, HumanMessage(question)])
    result = State(**await graph.ainvoke(start, context=Agent(episode, sandbox)))
    if result.answer is None:
        raise InvalidOutput(f"The same code had the same output {PATIENCE} times.", "loop")
    return result.answer
