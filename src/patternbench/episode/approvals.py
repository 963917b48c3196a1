"""Answer requests for a person's approval: before a listed tool, and at LangGraph's `interrupt`."""

import json
from collections.abc import Callable, Collection
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt

from patternbench.episode.meter import Meter
from patternbench.records.episode import ApprovalStep, Call
from patternbench.threads import in_thread

REFUSALS = {
    "reject",
    "refuse",
    "deny",
    "decline",
    "no",
    "n",
    "ignore",
    "cancel",
    "拒絕",
    "拒绝",
    "否",
}
DECLINED = "Error: the user did not approve this call, so it was not made."
INTERRUPT = "interrupt"
Approver = Callable[[Call], object]


class Approvals:
    """`answers` is a task's `approval`, or a function that decides. `tools` always ask."""

    def __init__(self, meter: Meter, answers: object = True, tools: Collection[str] = ()) -> None:
        self._meter, self._answers, self.tools = meter, answers, tools
        self._asked = 0

    async def ask(self, call: Call) -> tuple[bool, object]:
        """Record a request. Return whether it is approved, and the answer as it was given."""
        step = ApprovalStep(tool=call.tool, arguments=call.arguments)
        with self._meter.measure(step):
            answer = await self._next(call)
            step.approved = _approves(answer)
            step.content = json.dumps(answer, ensure_ascii=False, default=str)
        return step.approved, answer

    async def resume(self, value: object, call: Call | None = None) -> tuple[bool, object]:
        """Return whether an interrupt with this value is approved, and what to resume it with."""
        shown = json.loads(json.dumps(value, default=str, skipkeys=True))
        approved, answer = await self.ask(call or Call(tool=INTERRUPT, arguments={"value": shown}))
        if not isinstance(answer, bool | str):
            return approved, answer
        # LangChain's HumanInTheLoopMiddleware, and LangGraph's HumanInterrupt.
        if isinstance(value, dict) and isinstance(requests := value.get("action_requests"), list):
            return approved, {
                "decisions": [{"type": "approve" if approved else "reject"}] * len(requests)
            }
        if isinstance(value, list) and all(
            isinstance(v, dict) and "action_request" in v for v in value
        ):
            return approved, [{"type": "accept" if approved else "ignore", "args": None}] * len(
                value
            )
        return approved, "approve" if answer is True else answer

    async def _next(self, call: Call) -> object:
        answers, self._asked = self._answers, self._asked + 1
        if callable(answers):
            with self._meter.off_clock():
                return await in_thread(lambda: answers(call))
        if isinstance(answers, list) and answers:
            return answers[min(self._asked, len(answers)) - 1]
        return answers


def _approves(answer: object) -> bool:
    if isinstance(answer, dict):
        return all(map(_approves, answer.values()))
    if isinstance(answer, list):
        return all(map(_approves, answer))
    word = str(answer).strip().lower().removesuffix("d")
    return bool(answer) and not {word, word.removesuffix("e"), word.replace("ie", "y")} & REFUSALS


def calls_interrupt(tool: BaseTool) -> bool:
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
    return INTERRUPT in getattr(getattr(function, "__code__", None), "co_names", ())


def is_interrupt(error: Exception) -> bool:
    """Say whether this is what `interrupt` raises outside a graph that could resume it."""
    return isinstance(error, GraphInterrupt) or any(
        words in str(error) for words in ("__pregel_scratchpad", "outside of a runnable context")
    )


class _ByReference:
    """Keeps values as they are, so that a state need not be serialisable."""

    def __init__(self) -> None:
        self._values: list[object] = []

    def dumps_typed(self, value: object) -> tuple[str, bytes]:
        self._values.append(value.copy() if isinstance(value, dict | list) else value)
        return "reference", str(len(self._values) - 1).encode()

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        value = self._values[int(data[1])]
        return value.copy() if isinstance(value, dict | list) else value


def new_checkpointer() -> InMemorySaver:
    return InMemorySaver(serde=_ByReference())
