"""One JSON object a turn, held to a schema by the server's grammar."""

import json
from collections.abc import Sequence
from typing import Any

from patternbench.episode.backend import Request
from patternbench.episode.failures import InvalidOutput
from patternbench.episode.protocols.base import PromptedProtocol
from patternbench.episode.schemas import ToolSpec
from patternbench.episode.structured import read_object
from patternbench.records.episode import Call, Message, Reply

TEXT = {"type": "string"}


class JsonProtocol(PromptedProtocol):
    rules = (
        "Reply with one JSON object. To call a tool:\n"
        '{"thought": "<why>", "tool": "<name>", "arguments": {"<argument>": <value>}}\n'
        "Its result comes back as an observation. To give the final answer:\n"
        '{"answer": "<answer>"}'
    )

    def write_call(self, thought: str, call: Call) -> str:
        return json.dumps({"thought": thought, **call.model_dump()}, ensure_ascii=False)

    def write_answer(self, answer: str) -> str:
        return json.dumps({"answer": answer}, ensure_ascii=False)

    def encode(self, request: Request, tools: Sequence[ToolSpec]) -> Request:
        request = super().encode(request, tools)
        if tools:
            calls = [
                _object(thought=TEXT, tool={"enum": [tool.name]}, arguments=tool.parameters)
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
