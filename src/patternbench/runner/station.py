"""One model on one server: load it, and tell whether it still answers."""

import asyncio
from dataclasses import dataclass

from patternbench.episode.caller import BACK_OFF_S
from patternbench.errors import IncompleteError
from patternbench.ollama.api import Server
from patternbench.ollama.chat import OllamaChat, thinking
from patternbench.records.manifest import Manifest, ModelInfo

LOAD_TIMEOUT_S = 600
PROBE_TIMEOUT_S = 60


@dataclass(frozen=True)
class Host:
    server: Server
    # A model's name as the user gave it, to its name on the server.
    wire_names: dict[str, str]


class Station:
    def __init__(self, host: Host, model: str, manifest: Manifest) -> None:
        self._server, self._model, self._name = host.server, model, host.wire_names[model]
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
            raise IncompleteError(f"{self._model} did not load in {LOAD_TIMEOUT_S} s") from error
        if reply.error in ("unavailable", "refused"):
            raise IncompleteError(f"the server could not load {self._model}: {reply.content!r}")
        return await asyncio.to_thread(self._server.loaded, self._name)

    async def answers(self) -> bool:
        """Tell a slow reply from a hung server, and keep the dropped call off the next clock."""
        try:
            async with asyncio.timeout(PROBE_TIMEOUT_S):
                return (await self.chat.warm_up()).error != "unavailable"
        except TimeoutError:
            return False

    async def unload(self) -> None:
        await asyncio.to_thread(self._server.unload, self._name)

    async def aclose(self) -> None:
        await self.chat.close()
