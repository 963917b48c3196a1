"""The three ways for a model to ask for a tool: `native`, `json` and `text`."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from typing import Any

from patternbench.episode.failures import InvalidOutput
from patternbench.episode.schemas import ToolSpec, describe_tools, read_object, with_types
from patternbench.records.answers import MARKER, unmarked
from patternbench.records.episode import Call, Message, Reply, Request


class Protocol(ABC):
    # Whether a call comes with a thought, unless the pattern says.
    writes_thoughts = True

    def with_thoughts(self, thoughts: bool | None) -> "Protocol":
        """Return this protocol with a thought for each call, or with none. None changes nothing."""
        if thoughts is None:
            return self
        changed = copy(self)
        changed.writes_thoughts = thoughts
        return changed

    def form(self, tools: Sequence[ToolSpec]) -> str:
        """Say what a reply should look like, for a repair."""
        signatures = ", ".join(tool.signature() for tool in tools)
        return f"The tools are: {signatures}.\n{self.rules}" if tools else ""

    @property
    @abstractmethod
    def rules(self) -> str:
        """How to call a tool, and how to answer."""

    @abstractmethod
    def encode(self, request: Request, tools: Sequence[ToolSpec]) -> Request:
        """Put a conversation and its tools into the form that the server gets."""

    @abstractmethod
    def decode(self, reply: Reply, tools: Sequence[ToolSpec]) -> Message:
        """Read a reply as a thought with calls, or as an answer. Raises InvalidOutput."""


class PromptedProtocol(Protocol):
    """A protocol that is described in the prompt, and needs nothing of the model's template."""

    @abstractmethod
    def write_call(self, thought: str, call: Call) -> str: ...

    @abstractmethod
    def write_answer(self, answer: str) -> str: ...

    def encode(self, request: Request, tools: Sequence[ToolSpec]) -> Request:
        messages = [self._as_text(message, bool(tools)) for message in request.messages]
        if tools:
            messages = with_system(messages, f"Tools:\n{describe_tools(tools)}\n\n{self.rules}")
        return request.model_copy(update={"messages": messages})

    def _as_text(self, message: Message, has_tools: bool) -> Message:
        if message.role == "tool":
            return Message(role="user", content=f"Observation: {message.content}")
        if message.calls:
            calls = (self.write_call(message.content, call) for call in message.calls)
            return Message(role="assistant", content="\n".join(calls), thinking=message.thinking)
        if message.role == "assistant" and has_tools:
            return Message(role="assistant", content=self.write_answer(unmarked(message.content)))
        return message


def unreadable_call() -> InvalidOutput:
    return InvalidOutput("Your tool call could not be read.", "bad_tool_call")


def with_system(messages: list[Message], text: str) -> list[Message]:
    """Add fixed text to the system message, where the prefix cache keeps it."""
    if messages and messages[0].role == "system":
        text, messages = f"{messages[0].content}\n\n{text}", messages[1:]
    return [Message(role="system", content=text), *messages]


# What is left in the text when the server fails to recognise a call.
MARKUP = re.compile(r"</?tool_call>|<function=|<\|python_tag\|>|\[TOOL_CALLS\]")
NAME = re.compile(r'"name"\s*:')
ARGUMENTS = re.compile(r'"(?:arguments|parameters)"\s*:')


class NativeProtocol(Protocol):
    """The server's own tool calls. A reply with no call is the answer."""

    writes_thoughts = False
    thought_rule = (
        "Before each tool call, write one sentence on why it is next. "
        "Then make the call, in the same reply."
    )

    @property
    def rules(self) -> str:
        # The form of a call is the template's own, which the prompt already holds.
        return "Call one in the tool-call format that you were given, or reply with the answer."

    def encode(self, request: Request, tools: Sequence[ToolSpec]) -> Request:
        functions = [{"type": "function", "function": tool.model_dump()} for tool in tools]
        request = request.model_copy(update={"tools": functions})
        request.thoughts_as_text = self.writes_thoughts and bool(tools)
        if request.thoughts_as_text:
            request.messages = with_system(request.messages, self.thought_rule)
        return request

    def decode(self, reply: Reply, tools: Sequence[ToolSpec]) -> Message:
        text = reply.content.strip()
        leaked = MARKUP.search(text) or (NAME.search(text) and ARGUMENTS.search(text))
        if leaked and not reply.calls:
            raise unreadable_call()
        return Message(role="assistant", content=text, calls=reply.calls)


TEXT = {"type": "string"}


class JsonProtocol(PromptedProtocol):
    """One JSON object in each reply, held to a schema by the server's grammar."""

    @property
    def rules(self) -> str:
        thought = '"thought": "<why>", ' if self.writes_thoughts else ""
        return (
            "Reply with one JSON object. To call a tool:\n"
            f'{{{thought}"tool": "<name>", "arguments": {{"<argument>": <value>}}}}\n'
            "Its result comes back as an observation. To give the final answer:\n"
            '{"answer": "<answer>"}'
        )

    def write_call(self, thought: str, call: Call) -> str:
        fields = {"thought": thought} if self.writes_thoughts else {}
        return json.dumps(fields | call.model_dump(), ensure_ascii=False)

    def write_answer(self, answer: str) -> str:
        return json.dumps({"answer": answer}, ensure_ascii=False)

    def encode(self, request: Request, tools: Sequence[ToolSpec]) -> Request:
        request = super().encode(request, tools)
        if tools:
            thought = {"thought": TEXT} if self.writes_thoughts else {}
            calls = [
                _object(
                    **thought, tool={"enum": [tool.name]}, arguments=with_types(tool.parameters)
                )
                for tool in tools
            ]
            request.format = {"anyOf": [*calls, _object(answer=TEXT)]}
        return request

    def decode(self, reply: Reply, tools: Sequence[ToolSpec]) -> Message:
        fields = read_object(reply.content)
        tool, arguments = fields.get("tool"), fields.get("arguments") or {}
        if tool and isinstance(tool, str) and isinstance(arguments, dict):
            call = Call(tool=tool, arguments=arguments)
            return Message(role="assistant", content=str(fields.get("thought", "")), calls=[call])
        answer = fields.get("answer")
        if tool or answer is None or not str(answer).strip():
            message = 'Your JSON needs either "tool" and an "arguments" object, or "answer".'
            raise InvalidOutput(message, "wrong_shape")
        text = answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
        return Message(role="assistant", content=text.strip())


def _object(**properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


# Models number their labels, set them in bold and, in Chinese, widen the colon. The long labels
# are unmistakable, so they also count in the middle of a line.
LABEL = re.compile(
    r"(?:^[ \t*#]{0,8}(thought|action|answer|observation)|\*{0,2}(action input|final answer))"
    r" ?\d{0,3}\*{0,2} ?[:：](?:\*\*)?",
    re.IGNORECASE | re.MULTILINE,
)
ACTION = re.compile(r"[`*\"']*([\w.-]+)[`*\"']*\s*(.*)", re.DOTALL)
# After a bare value: a new paragraph, a sentence on a line or in brackets, or text after quotes.
REMARK = re.compile(
    r"""\n[ \t\r]*\n|\n.*[.。…][)）]?$|\s[(（][^()（） ]* [^()（）]*[.。…][)）]$"""
    r"""|^"[^"]*"\s+[^"]+$"""
)
FENCE = re.compile(r"```\w*\n(.*)```", re.DOTALL)
STOP = "\nObservation:"


class TextProtocol(PromptedProtocol):
    """Thought, Action and Observation in free text, as in the ReAct paper."""

    @property
    def rules(self) -> str:
        thought = "Thought: <why>\n" if self.writes_thoughts else ""
        return (
            f"To call a tool, write:\n{thought}"
            "Action: <name>\n"
            'Action Input: {"<argument>": <value>}\n'
            "Its result comes back as an observation. To give the final answer, write:\n"
            "Final Answer: <answer>"
        )

    def write_call(self, thought: str, call: Call) -> str:
        arguments = json.dumps(call.arguments, ensure_ascii=False)
        action = f"Action: {call.tool}\nAction Input: {arguments}"
        return f"Thought: {thought}\n{action}" if thought and self.writes_thoughts else action

    def write_answer(self, answer: str) -> str:
        return f"Final Answer: {answer}"

    def encode(self, request: Request, tools: Sequence[ToolSpec]) -> Request:
        request = super().encode(request, tools)
        if tools:
            request.stop = [*request.stop, STOP]
        return request

    def decode(self, reply: Reply, tools: Sequence[ToolSpec]) -> Message:
        content = _without_remnant(reply.content)
        sections = _sections(content)
        names = [label for label, _ in sections]
        if "action" not in names and MARKER.search(content):
            # The whole reply is the answer, and its last marker says which part is graded.
            first = next((n for n, name in enumerate(names) if name.endswith("answer")), None)
            rest = [text for label, text in sections[first or 0 :] if label.endswith("answer")]
            if first is None or len(rest) > 1:
                text = "\nAnswer: ".join(rest).strip() or content.strip()
                return Message(role="assistant", content=text)
        thought = " ".join(text for label, text in sections[:2] if label == "thought").strip()
        # The first action or answer counts: whatever follows an action, the model made up.
        for (label, text), following in zip(sections, [*sections[1:], ("", "")], strict=True):
            if label in ("answer", "final answer") and text:
                return Message(role="assistant", content=text)
            action = self._action(text, tools) if label == "action" else None
            if action and action[1].lower() not in ("none", "n"):
                given = following[1] if following[0] == "action input" else _unwrap(action[2])
                return self._act(thought, action[1], given, tools)
        message = 'Write either "Action:" and "Action Input:", or "Final Answer:".'
        raise InvalidOutput(message, "wrong_shape")

    def _action(self, text: str, tools: Sequence[ToolSpec]) -> re.Match[str] | None:
        """Split an action into a name and the rest. Only an offered name may have spaces."""
        spaced = [tool.name for tool in tools if not re.fullmatch(r"[\w.-]+", tool.name)]
        for name in sorted(spaced, key=len, reverse=True):
            offered = ACTION.pattern.replace(r"([\w.-]+)", rf"({re.escape(name)})(?!\w)")
            if found := re.fullmatch(offered, text, re.DOTALL | re.IGNORECASE):
                return found
        return ACTION.fullmatch(text)

    def _act(self, thought: str, name: str, given: str, tools: Sequence[ToolSpec]) -> Message:
        tool = next((tool for tool in tools if tool.name == name), None)
        tool = tool or next((tool for tool in tools if tool.name.lower() == name.lower()), None)
        name, given = (tool.name, _one_value(given, tool)) if tool else (name, given)
        if not tool and name.lower() == "finish" and given:
            return Message(role="assistant", content=given)
        call = Call(tool=name, arguments=_arguments(given, tool))
        return Message(role="assistant", content=thought, calls=[call])


def _without_remnant(text: str) -> str:
    """Drop a last line that is the start of the stop string, which some servers leave."""
    before, _, last = text.rstrip().rpartition("\n")
    if len(last) < len("Ob") or not STOP.startswith(f"\n{last}"):
        return text
    label, value = _sections(before)[-1]
    # It may be a label's whole value, or a word that ends an answer.
    is_meant = not value or (last == "Observation" and not label.startswith("action"))
    return text if is_meant else before


def _sections(text: str) -> list[tuple[str, str]]:
    """Return each label with its text. JSON arguments run to their own end, whatever they quote."""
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
    """Return what is inside `tool(...)` or `tool[...]`."""
    return text[1:-1].strip() if text[:1] + text[-1:] in ("()", "[]") else text


def _one_value(given: str, tool: ToolSpec) -> str:
    """Unwrap JSON arguments from a string or a list, and refuse a value that a remark follows."""
    fenced = FENCE.match(given)
    bare = (fenced[1] if fenced else given).strip("`' \n")
    with suppress(ValueError, RecursionError):
        value = json.loads(bare)
        inner = json.loads(value) if isinstance(value, str) else value
        [fields] = inner if isinstance(inner, list) else [inner]
        if isinstance(fields, dict) and fields and fields.keys() <= tool.arguments.keys():
            return json.dumps(fields)
    takes_list = any(schema.get("type") == "array" for schema in tool.arguments.values())
    listed = re.match(r"""\[\s*["'{]""", bare) and not takes_list
    if listed or (not given.startswith(("{", "```")) and REMARK.search(given)):
        raise InvalidOutput(f"Action Input must be JSON for {tool.signature()}.", "not_json")
    return given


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


PROTOCOLS: dict[str, Protocol] = {
    "native": NativeProtocol(),
    "json": JsonProtocol(),
    "text": TextProtocol(),
}
