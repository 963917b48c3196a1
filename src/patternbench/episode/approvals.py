"""Answer requests for a person's approval: before a listed tool, and at LangGraph's `interrupt`."""

import json
import re
from collections.abc import Callable, Collection
from copy import deepcopy
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt

from patternbench.episode.meter import Meter
from patternbench.records.episode import ApprovalStep, Call

# How an answer in words begins.
REFUSES = re.compile(
    r"(?:no?|not|nope|never|false|do not|don't|reject|refuse|deny|denied|decline|ignore|cancel"
    r"|stop)(?:l?e?d)?\b|不|否|拒|取消|[别別]"
)
APPROVES = re.compile(
    r"(?:y|yes|true|ok|okay|sure|go ahead|approve|accept|allow|confirm|proceed)(?:e?d)?\b"
    r"|是|好|可以|同意|批准|核准|允[许許]|[确確][认認定]"
)
DECISION_KEYS = ("decisions", "decision", "approved", "approve", "type", "action")
DECLINED = "Error: the user did not approve this call, so it was not made."
INTERRUPT = "interrupt"
# With no reason, LangChain's middleware would tell the model a random id, which cannot be replayed.
REJECTION = {
    "type": "reject",
    "message": "The tool was not executed. Do not retry it unless the user explicitly requests it.",
}
Approver = Callable[[Call], object]


class Approvals:
    """`answers` is a task's `approval`, or an async function that decides. `tools` always ask."""

    def __init__(self, meter: Meter, answers: object = True, tools: Collection[str] = ()) -> None:
        self._meter, self._answers, self.tools = meter, answers, tools
        self._asked = 0

    async def ask(
        self, call: Call, otherwise: bool = False, may_edit: bool = False
    ) -> tuple[bool, object]:
        """Record a request. Return whether it is approved, and the answer as it was given.

        `otherwise` is the verdict on an answer that is neither yes nor no. An edit approves
        another call than this one, so it is a yes only where the asker's code applies it.
        """
        step = ApprovalStep(tool=call.tool, arguments=call.arguments)
        with self._meter.measure(step):
            answer = await self._next(call)
            decision = _decision(answer, may_edit)
            step.approved = otherwise if decision is None else decision
            step.content = json.dumps(answer, ensure_ascii=False, default=str)
        return step.approved, answer

    async def resume(self, value: object, call: Call | None = None) -> tuple[bool, object]:
        """Return whether an interrupt with this value is approved, and what to resume it with."""
        shown = json.loads(json.dumps(value, default=str, skipkeys=True))
        # An interrupt may ask for anything, such as an address, and its own code reads the answer.
        asked = call or Call(tool=INTERRUPT, arguments={"value": shown})
        approved, answer = await self.ask(asked, not _takes_decisions(value), may_edit=True)
        if not isinstance(answer, bool | str):
            return approved, answer
        if isinstance(value, dict) and _takes_decisions(value):
            decision = {"type": "approve"} if approved else REJECTION
            if "action_requests" not in value:
                return approved, decision
            return approved, {"decisions": [decision] * len(value["action_requests"])}
        if isinstance(value, list) and _takes_decisions(value):
            response = {"type": "accept" if approved else "ignore", "args": None}
            return approved, [response] * len(value)
        return approved, "approve" if answer is True else answer

    async def _next(self, call: Call) -> object:
        answers, self._asked = self._answers, self._asked + 1
        if callable(answers):
            with self._meter.excluding_time():
                return await answers(call)
        if isinstance(answers, list) and answers:
            return answers[min(self._asked, len(answers)) - 1]
        return answers


def _takes_decisions(value: object) -> bool:
    """Say whether it is from LangChain's HumanInTheLoopMiddleware or LangGraph's HumanInterrupt."""
    if isinstance(value, list):
        return all(isinstance(one, dict) and "action_request" in one for one in value)
    return bool(_requests(value))


def _requests(value: object) -> list[Any]:
    """Return the calls that the middleware asks about, in a batch or one at a time."""
    if not isinstance(value, dict):
        return []
    found = [value] if value.get("type") == "tool_approval" else value.get("action_requests")
    return found if isinstance(found, list) else []


def refused_calls(value: object, answer: object) -> list[Any]:
    """Return the middleware's requests that this answer keeps from running."""
    decisions = answer.get("decisions", [answer]) if isinstance(answer, dict) else []
    pairs = zip(_requests(value), decisions, strict=False)
    return [request for request, decision in pairs if not _decision(decision, may_edit=True)]


def _decision(answer: object, may_edit: bool) -> bool | None:
    """Return whether the answer approves or refuses, or None if it does neither."""
    if isinstance(answer, dict):
        return next((_decision(answer[k], may_edit) for k in DECISION_KEYS if k in answer), None)
    if isinstance(answer, list):
        found = {_decision(one, may_edit) for one in answer}
        return False if False in found else True if found == {True} else None
    if not isinstance(answer, str):
        return bool(answer)
    words = answer.strip().lower()
    if re.match(r"edit(ed)?\b", words):
        return may_edit
    return False if not words or REFUSES.match(words) else True if APPROVES.match(words) else None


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
        self._values.append(_copied(value))
        return "reference", str(len(self._values) - 1).encode()

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return _copied(self._values[int(data[1])])


def _copied(value: object) -> object:
    # LangGraph edits a loaded checkpoint in place, which would lose a node's next interrupt.
    if isinstance(value, dict) and "versions_seen" in value:
        return deepcopy(value)
    return value.copy() if isinstance(value, dict | list) else value


def new_checkpointer() -> InMemorySaver:
    return InMemorySaver(serde=_ByReference())
