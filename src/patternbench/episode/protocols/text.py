"""Thought, Action and Observation in free text, as in the ReAct paper."""

import json
import re
from collections.abc import Sequence
from typing import Any

from patternbench.episode.backend import Request
from patternbench.episode.failures import InvalidOutput
from patternbench.episode.protocols.base import PromptedProtocol
from patternbench.episode.schemas import ToolSpec
from patternbench.episode.structured import read_object
from patternbench.records.episode import Call, Message, Reply

# Models number their labels, set them in bold and, in Chinese, widen the colon. The long labels
# are unmistakable, so they also count in the middle of a line.
LABEL = re.compile(
    r"(?:^[ \t*#]{0,8}(thought|action|answer|observation)|\*{0,2}(action input|final answer))"
    r" ?\d{0,3}\*{0,2} ?[:：](?:\*\*)?",
    re.IGNORECASE | re.MULTILINE,
)
ACTION = re.compile(r"[`*\"']*([\w.-]+)[`*\"']*\s*(.*)", re.DOTALL)
FENCE = re.compile(r"```\w*\n(.*)```", re.DOTALL)


class TextProtocol(PromptedProtocol):
    rules = (
        "To call a tool, write:\n"
        "Thought: <why>\n"
        "Action: <name>\n"
        'Action Input: {"<argument>": <value>}\n'
        "Its result comes back as an observation. To give the final answer, write:\n"
        "Final Answer: <answer>"
    )

    def write_call(self, thought: str, call: Call) -> str:
        arguments = json.dumps(call.arguments, ensure_ascii=False)
        action = f"Action: {call.tool}\nAction Input: {arguments}"
        return f"Thought: {thought}\n{action}" if thought else action

    def write_answer(self, answer: str) -> str:
        return f"Final Answer: {answer}"

    def encode(self, request: Request, tools: Sequence[ToolSpec]) -> Request:
        request = super().encode(request, tools)
        if tools:
            request.stop = [*request.stop, "\nObservation:"]
        return request

    def decode(self, reply: Reply, tools: Sequence[ToolSpec]) -> Message:
        sections = _sections(reply.content)
        thought = " ".join(text for label, text in sections[:2] if label == "thought").strip()
        # The first action or answer counts: whatever follows an action, the model made up.
        for (label, text), following in zip(sections, [*sections[1:], ("", "")], strict=True):
            if label in ("answer", "final answer") and text:
                return Message(role="assistant", content=text)
            action = ACTION.fullmatch(text) if label == "action" else None
            if action and action[1].lower() not in ("none", "n"):
                given = following[1] if following[0] == "action input" else _unwrap(action[2])
                return _act(thought, action[1], given, tools)
        message = 'Write either "Action:" and "Action Input:", or "Final Answer:".'
        raise InvalidOutput(message, "wrong_shape")


def _sections(text: str) -> list[tuple[str, str]]:
    """Each label with its text. JSON arguments run to their own end, whatever they quote."""
    labels = [((found[1] or found[2]).lower(), found) for found in LABEL.finditer(text)]
    action = next((found.start() for name, found in labels if name == "action"), 0)
    sections, label, start = [], "thought", 0
    for name, found in labels:
        mid_line = found.start() > 0 and text[found.start() - 1] != "\n"
        if name == "final answer" and mid_line and found.start() < action:
            continue  # A thought that only speaks of the final answer.
        sections.append((label, text[start : found.start()].strip()))
        label, start = name, found.end()
        if label == "action input" and text[start:].lstrip().startswith("{"):
            break
    return [*sections, (label, text[start:].strip())]


def _unwrap(text: str) -> str:
    """What is inside `tool(...)` or `tool[...]`."""
    return text[1:-1].strip() if text[:1] + text[-1:] in ("()", "[]") else text


def _act(thought: str, name: str, given: str, tools: Sequence[ToolSpec]) -> Message:
    tool = next((tool for tool in tools if tool.name == name), None)
    if not tool and name.lower() == "finish" and given:
        return Message(role="assistant", content=given)
    call = Call(tool=name, arguments=_arguments(given, tool))
    return Message(role="assistant", content=thought, calls=[call])


def _arguments(given: str, tool: ToolSpec | None) -> dict[str, Any]:
    fenced = FENCE.match(given)
    given = (fenced[1] if fenced else given).strip("` \n")
    if given.startswith("{"):
        return read_object(given)
    if not given or not tool or not tool.arguments:
        return {}
    # A bare value will do for a tool that needs only one.
    needed = tool.parameters["required"] or list(tool.arguments)
    if len(needed) > 1 or ("=" in given and given.partition("=")[0].strip() in tool.arguments):
        raise InvalidOutput(f"Action Input must be JSON for {tool.signature()}.", "not_json")
    quoted = len(given) > 1 and given[0] == given[-1] and given[0] in "\"'"
    return {needed[0]: given[1:-1] if quoted else given}
