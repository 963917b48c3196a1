"""`Episode`: the one interface between a pattern and the harness."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import BaseMessage
from langchain_core.tools import BaseTool

from patternbench.episode.model import MeteredModel, ModelCaller, Parsed
from patternbench.episode.observations import cap
from patternbench.episode.own_calls import OwnCalls
from patternbench.episode.prompts import RolePrompt, fill
from patternbench.episode.schemas import Shape, describe_tools, read_shape, schema_of
from patternbench.episode.tools import MeteredTool
from patternbench.records.answers import DEFAULT_FORMAT, marked
from patternbench.records.episode import Attempt, Call, OutputStep, Reply, Usage
from patternbench.records.task import Example


@dataclass(frozen=True)
class PatternInputs:
    """What every pattern is told besides the question."""

    instructions: str = ""
    examples: Sequence[Example] = ()
    # By group, the names of its tools, for patterns that split them among several agents.
    tool_groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    answer_format: str = DEFAULT_FORMAT["en"]
    configurable: Mapping[str, Any] = field(default_factory=dict)
    # A variant's own options, and its prompts by role.
    options: Mapping[str, Any] = field(default_factory=dict)
    prompts: Mapping[str, RolePrompt] = field(default_factory=dict)
    needs_approval: Collection[str] = ()
    # The suite's limit on a reply, in place of the run's.
    num_predict: int | None = None
    # The limit on a reply that holds a whole plan.
    long_num_predict: int | None = None
    # None for a pattern that gets no help when it is stuck.
    answering_role: str | None = None

    @property
    def full_instructions(self) -> str:
        return f"{self.instructions.strip()}\n{self.answer_format}".strip()


# A dataclass, because that is what LangGraph takes as a graph's context.
@dataclass(init=False)
class Episode:
    """What `solve(question, episode)` works with. Nothing here knows the expected answer."""

    # A LangChain chat model and tools, metered and held to the budget.
    model: BaseChatModel
    tools: list[BaseTool]
    # The suite's policy, and the answer format.
    instructions: str
    examples: list[Example]
    # The earlier questions of this task, and this arm's answers.
    history: list[BaseMessage]

    def __init__(
        self,
        caller: ModelCaller,
        own_calls: OwnCalls,
        inputs: PatternInputs,
        history: Sequence[BaseMessage],
        oracle: Callable[[str], Coroutine[Any, Any, bool]] | None,
    ) -> None:
        self._caller, self._tools, self._meter = caller, caller.tools, caller.meter
        self._oracle, self._inputs, self.own_calls = oracle, inputs, own_calls
        # The roles whose prompt the pattern has asked for.
        self.prompted: set[str] = set()
        self._groups = {t: name for name, tools in inputs.tool_groups.items() for t in tools}
        # The tools that `call_tool` will run, where that is not all of them.
        self._offered: list[str] | None = None
        self.model = self._model = MeteredModel(caller=caller, role="agent")
        self.tools = [MeteredTool.of(self._tools, spec) for spec in self._tools.specs.values()]
        self.instructions = inputs.full_instructions
        self.examples = [example.model_copy(deep=True) for example in inputs.examples]
        self.history = list(history)
        # What the pattern keeps from one turn to the next.
        self.memory: dict[str, Any] = {}

    @property
    def tool_groups(self) -> dict[str, list[BaseTool]]:
        """The suite's groups of tools, in its order. A tool in none is a group of its own."""
        groups: dict[str, list[BaseTool]] = {name: [] for name in self._groups.values()}
        for tool in self.tools:
            groups.setdefault(self._groups.get(tool.name, tool.name), []).append(tool)
        return {name: tools for name, tools in groups.items() if tools}

    def group_of(self, tool: str) -> str | None:
        """Return a tool's group, or None for an unknown tool."""
        return self._groups.get(tool, tool if tool in self._tools.specs else None)

    def with_tools(self, tools: Sequence[BaseTool]) -> "Episode":
        """Return the same episode, for an agent that has only some of its tools."""
        view = copy(self)
        view.tools, view._offered = list(tools), [tool.name for tool in tools]
        return view

    def without_answer_format(self) -> "Episode":
        """Return the same episode, for a role that reports to another and not to the user."""
        view = copy(self)
        view._inputs = replace(self._inputs, answer_format="")
        view.instructions = view._inputs.full_instructions
        return view

    def marked(self, answer: str) -> str:
        """Return a bare answer in the format that is asked for, such as `Answer: 9`."""
        return marked(answer, self._inputs.answer_format)

    def prompt(self, role: str, default: str, **fields: object) -> str:
        """Return a role's system prompt: the variant's, if it has one, or else `default`.

        `{instructions}`, `{tools}` and each of `fields` are filled in. Other braces stay.
        """
        self.prompted.add(role)
        own = self._inputs.prompts.get(role)
        template = own.in_place_of(default) if own else default
        tools = {"tools": self.describe_tools()} if "{tools}" in template else {}
        return fill(template, {"instructions": self.instructions, **tools, **fields})

    def model_as(
        self, role: str, *, temperature: float | None = None, thoughts: bool | None = None
    ) -> BaseChatModel:
        """Return the model, with its calls recorded under `role`.

        `thoughts` asks for a thought with each tool call, or for none, under any protocol. It is
        the text of the reply. By default only `native` asks for none.
        """
        own = {"role": role, "temperature": temperature, "thoughts": thoughts}
        return self._model.model_copy(update=own)

    async def structured(
        self,
        shape: type[Shape],
        prompt: LanguageModelInput,
        *,
        role: str = "agent",
        grammar: dict[str, Any] | None = None,
        long: bool = False,
    ) -> Shape:
        """Ask for a reply that validates as the pydantic model `shape`, or raise InvalidOutput.

        `grammar` is a JSON schema that holds decoding more tightly than `shape`'s own. A `long`
        reply stands for many calls, and gets more tokens unless the user has lowered the limit.
        """
        caller = self._caller
        request = self._model.request(prompt, format=schema_of(shape))
        request.role = role
        request.max_tokens = self._inputs.long_num_predict if long else None
        read = partial(read_shape, shape)
        value, _ = await caller.loop_caller.call(lambda: caller.structured(request, read, grammar))
        return value

    async def parsed(
        self,
        read: Callable[[Reply], Parsed],
        prompt: LanguageModelInput,
        *,
        role: str,
        form: str,
        stop: Sequence[str] = (),
    ) -> Parsed:
        """Ask for free text. If `read` raises InvalidOutput, a repair shows the `form`."""
        caller, request = self._caller, self._model.request(prompt, stop=list(stop))
        request.role = role
        return await caller.loop_caller.call(lambda: caller.parsed(request, read, form))

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> str:
        """Run a tool by name. An unknown name or any error comes back as the observation."""
        call = Call(tool=name, arguments=arguments)
        return await asyncio.wrap_future(self._tools.submit(call, self._offered))

    def record_output(self, printed: str, error: str = "") -> str:
        """Record what the model's code printed and raised, and return it as an observation."""
        parts = (cap(part, self._meter.budget.observation_chars) for part in (printed, error))
        content = "\n".join(filter(None, parts))
        with self._meter.measure(
            OutputStep(content=content, error="code_error" if error else None)
        ):
            return content

    def is_error(self, observation: str) -> bool:
        """Say whether an observation is from a call that failed or was declined."""
        return any(step.error and step.content == observation for step in self._meter.tool_steps)

    def describe_tools(self, tools: Sequence[BaseTool] | None = None) -> str:
        """List the tools for a prompt, for roles that plan with them but do not call them."""
        return describe_tools(self._tools.specs_of(self.tools if tools is None else tools))

    def in_context(self, question: str) -> str:
        """Return the question as one text, after the earlier turns if there are any."""
        speakers = {"human": "User", "ai": "Assistant"}
        earlier = "".join(f"{speakers.get(m.type, m.type)}: {m.text}\n" for m in self.history)
        recap = f"Conversation so far:\n{earlier}\n" if earlier else ""
        return f"{recap}Question: {question}"

    def propose(self, answer: str, *, accepted: bool | None = None) -> None:
        """Record this attempt's answer, and later the pattern's verdict on it.

        If the budget runs out, the last answer proposed in the turn is kept.
        """
        meter = self._meter
        turn, number = meter.turn, meter.attempt
        earlier = [a for a in meter.attempts if (a.turn, a.attempt) != (turn, number)]
        tokens, elapsed = meter.tokens(), meter.elapsed()
        new = Attempt(turn=turn, attempt=number, answer=answer, tokens=tokens, elapsed_s=elapsed)
        # A verdict that comes later does not change when the answer was proposed.
        same = (a for a in meter.attempts if a not in earlier and a.answer == answer)
        meter.attempts = [*earlier, next(same, new).model_copy(update={"accepted": accepted})]
        meter.changed()

    async def is_right(self, answer: str) -> bool:
        """Return the grader's verdict. Only the built-in upper bound gets it."""
        oracle = self._oracle
        if oracle is None:
            raise PermissionError("only reflexion-oracle may ask whether an answer is right")
        return await self._caller.loop_caller.call(lambda: oracle(answer))

    def report_usage(self, usage: Usage) -> None:
        """Record what a remote agent says that this turn cost."""
        self._meter.reported[self._meter.turn] = usage

    def next_attempt(self) -> None:
        """Record the steps from here on under the next attempt."""
        self._meter.attempt += 1
