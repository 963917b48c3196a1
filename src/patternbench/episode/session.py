"""The harness's side of one episode: everything behind `Episode`, out of a pattern's way."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from patternbench.episode.backend import Request
from patternbench.episode.caller import Caller
from patternbench.episode.meter import Meter
from patternbench.episode.protocols.base import Protocol, with_system
from patternbench.episode.schemas import ToolSpec
from patternbench.episode.structured import Shape, describe_shape, read_shape, schema_of
from patternbench.episode.threads import Bridge
from patternbench.episode.toolbox import Toolbox
from patternbench.records.episode import Message, Reply


@dataclass
class Session:
    meter: Meter
    caller: Caller
    toolbox: Toolbox
    protocol: Protocol
    bridge: Bridge = field(default_factory=Bridge)

    async def chat(self, request: Request, tools: Sequence[ToolSpec]) -> tuple[Message, Reply]:
        def parse(reply: Reply) -> Message:
            if tools:
                return self.protocol.decode(reply, tools)
            return Message(role="assistant", content=reply.content.strip())

        message, reply = await self.caller.ask(self.protocol.encode(request, tools), parse)
        known = {tool.name for tool in tools} | self.toolbox.specs.keys()
        for call in message.calls:
            if call.tool not in known:
                await self.toolbox.refuse(call)
        return message, reply

    async def structured(
        self, shape: type[Shape], request: Request, grammar: dict[str, Any] | None = None
    ) -> Shape:
        request = self.protocol.encode(request, [])
        request.messages = with_system(request.messages, describe_shape(schema_of(shape)))
        request.format = grammar or schema_of(shape)
        value, _ = await self.caller.ask(request, lambda reply: read_shape(shape, reply.content))
        return value
