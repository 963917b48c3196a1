"""One model on one server: load it, and tell whether it still answers."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from patternbench.episode.caller import BACK_OFF_S
from patternbench.errors import IncompleteError
from patternbench.ollama.api import Server
from patternbench.ollama.chat import OllamaChat, thinking
from patternbench.ollama.host import display_host
from patternbench.records.manifest import Manifest, ModelInfo

LOAD_TIMEOUT_S = 600
PROBE_TIMEOUT_S = 60

Answer = TypeVar("Answer")


class ServerLost(IncompleteError):
    """The server can play no more of this run."""


@dataclass(frozen=True)
class Host:
    server: Server
    # A model's name as the user gave it, to its name on the server.
    wire_names: dict[str, str]

    @property
    def label(self) -> str:
        """As episodes record it. A private server has a new port each time."""
        private = self.server.tuning is not None
        return "private" if private else display_host(self.server.url).partition("://")[2]

    def describe(self) -> dict[str, ModelInfo]:
        return {model: self.server.describe(name) for model, name in self.wire_names.items()}


class Station:
    def __init__(self, host: Host, model: str, manifest: Manifest) -> None:
        self._server, self.model, self._name = host.server, model, host.wire_names[model]
        think = thinking(manifest.options, manifest.models[model])
        self.chat = OllamaChat(host.server.url, self._name, manifest.options, think)

    async def warm_up(self) -> ModelInfo:
        try:
            async with asyncio.timeout(LOAD_TIMEOUT_S):
                reply = await self.chat.warm_up()
                for delay in BACK_OFF_S:
                    if reply.error == "unavailable":
                        await asyncio.sleep(delay)
                        reply = await self.chat.warm_up()
        except TimeoutError as error:
            raise ServerLost(f"{self.model} did not load in {LOAD_TIMEOUT_S} s") from error
        if reply.error in ("unavailable", "refused"):
            raise ServerLost(f"the server could not load {self.model}: {reply.content!r}")
        return await self._ask(self._server.loaded)

    async def answers(self) -> bool:
        """Tell a slow reply from a hung server, and keep the dropped call off the next clock."""
        try:
            async with asyncio.timeout(PROBE_TIMEOUT_S):
                return (await self.chat.warm_up()).error != "unavailable"
        except TimeoutError:
            return False

    async def unload(self) -> None:
        await self._ask(self._server.unload)

    async def _ask(self, method: Callable[[str], Answer]) -> Answer:
        try:
            return await asyncio.to_thread(method, self._name)
        except IncompleteError as error:
            raise ServerLost(str(error)) from error

    async def aclose(self) -> None:
        await self.chat.close()
