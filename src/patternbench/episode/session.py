"""The harness's side of one episode: everything behind `Episode`, out of a pattern's way."""

import json
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any

from patternbench.episode.backend import Request
from patternbench.episode.caller import Caller, Parsed
from patternbench.episode.failures import InvalidOutput
from patternbench.episode.meter import Meter
from patternbench.episode.protocols.base import Protocol, with_system
from patternbench.episode.schemas import ToolSpec
from patternbench.episode.structured import describe_shape, read_object
from patternbench.episode.toolbox import Toolbox
from patternbench.records.episode import Message, Reply
from patternbench.threads import Bridge


@dataclass
class Session:
    meter: Meter
    caller: Caller
    toolbox: Toolbox
    protocol: Protocol
    oracle: Callable[[str], Coroutine[Any, Any, bool]] | None = None
    bridge: Bridge = field(default_factory=Bridge)

    async def chat(
        self, request: Request, tools: Sequence[ToolSpec], must_call: bool = False
    ) -> tuple[Message, Reply]:
        if request.format and not tools:
            text, reply = await self.structured(
                request, lambda text: json.dumps(read_object(text), ensure_ascii=False)
            )
            return Message(role="assistant", content=text), reply

        def parse(reply: Reply) -> Message:
            if not tools:
                return Message(role="assistant", content=reply.content.strip())
            message = self.protocol.decode(reply, tools)
            if must_call and not message.calls:
                names = ", ".join(tool.name for tool in tools)
                raise InvalidOutput(f"Reply by calling one of these tools: {names}.", "no_call")
            return message

        message, reply = await self.caller.ask(self.protocol.encode(request, tools), parse)
        known = {tool.name for tool in tools} | self.toolbox.specs.keys()
        for call in message.calls:
            if call.tool not in known:
                await self.toolbox.refuse(call, [tool.name for tool in tools])
        return message, reply

    async def structured(
        self,
        request: Request,
        read: Callable[[str], Parsed],
        grammar: dict[str, Any] | None = None,
    ) -> tuple[Parsed, Reply]:
        """Ask for JSON in the shape of `request.format`, or of a tighter `grammar`."""
        request = self.protocol.encode(request, [])
        request.messages = with_system(request.messages, describe_shape(request.format or {}))
        request.format = grammar or request.format
        return await self.caller.ask(request, lambda reply: read(reply.content))
