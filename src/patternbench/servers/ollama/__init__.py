"""Ollama as a `ModelServer`."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import httpx
from rich.console import Console

from patternbench.base.hosts import bypasses_proxy, display_host, tls_context
from patternbench.errors import IncompleteError
from patternbench.records.episode import Embeddings
from patternbench.records.manifest import ModelInfo, Options, ServerInfo
from patternbench.servers import ModelServer, ServerLost, hardware
from patternbench.servers.chat import QUOTED_CHARS, responds, warm_up
from patternbench.servers.embeddings import no_embeddings, read_embeddings
from patternbench.servers.ollama.api import OllamaApi
from patternbench.servers.ollama.chat import TIMEOUT, OllamaChat, thinking
from patternbench.servers.ollama.launch import PrivateOllama
from patternbench.servers.ollama.models import default_models, ensure_model
from patternbench.servers.ollama.tuning import has_cache_for_each_role, tuning_for

# From this version, a format with thinking takes one pass, so its counts are whole.
ONE_PASS = (0, 34, 4)

Result = TypeVar("Result")


class OllamaServer(ModelServer):
    """`console` shows the progress of downloads."""

    def __init__(self, api: OllamaApi, console: Console) -> None:
        self._api, self._console = api, console
        # A private server has a new port each time.
        private = api.tuning is not None
        self.label = "private" if private else display_host(api.url).partition("://")[2]
        self.is_remote = not bypasses_proxy(api.url)
        # By the name that the user gave: the model's name on the server, and its description.
        self._names: dict[str, str] = {}
        self._models: dict[str, ModelInfo] = {}
        self._two_passes = True
        # Whether a model was seen to run on the CPU of a machine with a GPU.
        self.misses_gpu = False
        self._version = ""
        self._chats: dict[tuple[str, Options], OllamaChat] = {}

    def identify(self) -> ServerInfo:
        return self._api.info()

    def default_models(self) -> list[str]:
        return default_models(self._api)

    def fetch(self, model: str) -> ModelInfo:
        self._names[model] = ensure_model(self._api, model, self._console)
        self._two_passes = self._api.version < ONE_PASS
        self._version = self._version or self._api.info().version
        self._models[model] = self._api.describe(self._names[model])
        return self._models[model]

    def tune(self, groups: Sequence[Sequence[str]], options: Options, concurrency: int) -> None:
        if isinstance(api := self._api, PrivateOllama):
            footprints = {model: api.footprint(name) for model, name in self._names.items()}
            sized = [[footprints[model] for model in group] for group in groups]
            gpus = [] if self.misses_gpu else hardware.gpus()
            api.restart(tuning_for(api.version, sized, options.num_ctx, concurrency, gpus))
        info = self.identify()
        self.keeps_prompts = info.wraps_llama_server or has_cache_for_each_role(info.tuning or {})

    async def load(self, models: Sequence[str], options: Options) -> dict[str, ModelInfo]:
        for model in models:
            await warm_up(model, self.backend(model, options))
        return {model: await self._call(self._api.loaded, model) for model in models}

    async def probe(self, model: str, options: Options) -> bool:
        return await responds(self.backend(model, options))

    async def unload(self, model: str) -> None:
        await self._call(self._api.unload, model)

    def backend(self, model: str, options: Options) -> OllamaChat:
        if (model, options) not in self._chats:
            think = thinking(options, self._models[model])
            self._chats[model, options] = OllamaChat(
                self._api.url, self._names[model], options, think, self._two_passes
            )
        return self._chats[model, options]

    async def embed(self, request: dict[str, Any]) -> Embeddings:
        # The older route does not normalise its vectors.
        url = f"{self._api.url}/api/{'embeddings' if 'prompt' in request else 'embed'}"
        async with httpx.AsyncClient(verify=tls_context(), trust_env=self.is_remote) as client:
            response = await client.post(url, json=request, timeout=TIMEOUT)
        if not response.is_success:
            return no_embeddings(response.text.strip()[:QUOTED_CHARS], response)
        return read_embeddings(response)

    def changed(self, models: Sequence[str]) -> str | None:
        with suppress(IncompleteError):
            if (version := self._api.info().version) != self._version:
                return f"Ollama on {self.label} was {self._version}, and is now {version}"
            for model in models:
                was, now = self._models[model].digest, self._api.digest(self._names[model])
                if now and now != was:
                    return (
                        f"{model} on {self.label} was replaced: its digest was {was[:12]}, "
                        f"and is now {now[:12]}"
                    )
        return None

    async def aclose(self) -> None:
        while self._chats:
            await self._chats.popitem()[1].close()

    async def _call(self, method: Callable[[str], Result], model: str) -> Result:
        try:
            return await asyncio.to_thread(method, self._names[model])
        except IncompleteError as error:
            raise ServerLost(str(error)) from error
