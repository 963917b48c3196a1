"""One model on one server, with any that its arms give to a role: load them, and call them."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from patternbench.episode.backend import Backend
from patternbench.episode.caller import BACK_OFF_S
from patternbench.errors import IncompleteError
from patternbench.hosts import display_host
from patternbench.ollama.api import Server
from patternbench.ollama.chat import OllamaChat, thinking
from patternbench.records.episode import EXTERNAL, EpisodeRecord
from patternbench.records.manifest import Manifest, ModelInfo
from patternbench.runner.health import blame_server, stalled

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


# For agents that run elsewhere, on models of their own. Its server is never called.
NO_HOST = Host(Server(""), {})


class Station:
    def __init__(self, host: Host, model: str, manifest: Manifest) -> None:
        self._host, self.model, self._manifest = host, model, manifest
        self._chats: dict[str, OllamaChat] = {}

    def cast(self, pattern: str) -> list[str]:
        """The models that an arm needs in memory together."""
        models = [self.model, *self._manifest.roles.get(pattern, {}).values()]
        return [model for model in dict.fromkeys(models) if model != EXTERNAL]

    def backend(self, pattern: str) -> Backend:
        roles = self._manifest.roles.get(pattern, {})
        return lambda request, seed: self._chat(roles.get(request.role, self.model))(request, seed)

    async def warm_up(self, models: list[str]) -> dict[str, ModelInfo]:
        """Load them, and say how each then stands. One that was evicted has no context size."""
        for model in models:
            await self._load(model)
        return {model: await self._ask(self._host.server.loaded, model) for model in models}

    async def vet(self, record: EpisodeRecord) -> EpisodeRecord:
        """The record, or a server error in its place if it timed out on a model that is hung."""
        if not stalled(record):
            return record
        *_, role = (step.role for step in record.steps if step.kind == "model")
        model = self._manifest.roles.get(record.pattern, {}).get(role)
        return record if await self.answers(model) else blame_server(record)

    async def answers(self, model: str | None = None) -> bool:
        """Tell a slow reply from a hung server, and keep the dropped call off the next clock."""
        try:
            async with asyncio.timeout(PROBE_TIMEOUT_S):
                return (await self._chat(model or self.model).warm_up()).error != "unavailable"
        except TimeoutError:
            return False

    async def unload(self) -> None:
        for model in self._chats:
            await self._ask(self._host.server.unload, model)

    async def aclose(self) -> None:
        for chat in self._chats.values():
            await chat.close()

    def _chat(self, model: str) -> OllamaChat:
        if model not in self._chats:
            options, name = self._manifest.options, self._host.wire_names[model]
            think = thinking(options, self._manifest.models[model])
            self._chats[model] = OllamaChat(self._host.server.url, name, options, think)
        return self._chats[model]

    async def _load(self, model: str) -> None:
        try:
            async with asyncio.timeout(LOAD_TIMEOUT_S):
                reply = await self._chat(model).warm_up()
                for delay in BACK_OFF_S:
                    if reply.error == "unavailable":
                        await asyncio.sleep(delay)
                        reply = await self._chat(model).warm_up()
        except TimeoutError as error:
            raise ServerLost(f"{model} did not load in {LOAD_TIMEOUT_S} s") from error
        if reply.error in ("unavailable", "refused"):
            raise ServerLost(f"the server could not load {model}: {reply.content!r}")

    async def _ask(self, method: Callable[[str], Answer], model: str) -> Answer:
        try:
            return await asyncio.to_thread(method, self._host.wire_names[model])
        except IncompleteError as error:
            raise ServerLost(str(error)) from error
