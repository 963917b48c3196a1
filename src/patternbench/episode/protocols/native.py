"""The server's own tool calls. A reply with no call is the answer."""

import re
from collections.abc import Sequence

from patternbench.episode.backend import Request
from patternbench.episode.failures import InvalidOutput
from patternbench.episode.protocols.base import Protocol
from patternbench.episode.schemas import ToolSpec
from patternbench.records.episode import Message, Reply

# What is left in the text when the server fails to recognise a call.
MARKUP = re.compile(r"</?tool_call>|<function=|<\|python_tag\|>|\[TOOL_CALLS\]")
NAME = re.compile(r'"name"\s*:')
ARGUMENTS = re.compile(r'"(?:arguments|parameters)"\s*:')


class NativeProtocol(Protocol):
    # Many chat templates show a turn's text or its calls, never both.
    thinks_aloud = False

    def encode(self, request: Request, tools: Sequence[ToolSpec]) -> Request:
        functions = [{"type": "function", "function": tool.model_dump()} for tool in tools]
        return request.model_copy(update={"tools": functions})

    def decode(self, reply: Reply, tools: Sequence[ToolSpec]) -> Message:
        text = reply.content.strip()
        leaked = MARKUP.search(text) or (NAME.search(text) and ARGUMENTS.search(text))
        if leaked and not reply.calls:
            names = ", ".join(tool.name for tool in tools)
            message = f"Your tool call could not be read. The tools are: {names}."
            raise InvalidOutput(message, "bad_tool_call")
        return Message(role="assistant", content=text, calls=reply.calls)
