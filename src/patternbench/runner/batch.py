"""Run the episodes that a run still lacks, one model at a time."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from rich.console import Console

from patternbench.episode.caller import BACK_OFF_S
from patternbench.errors import IncompleteError
from patternbench.ollama.api import Server
from patternbench.ollama.chat import OllamaChat, thinking
from patternbench.records.episode import EpisodeKey, EpisodeRecord
from patternbench.records.manifest import Manifest
from patternbench.records.store import RunWriter
from patternbench.runner.health import Health, blame_server, stalled
from patternbench.runner.job import Job
from patternbench.runner.manifest import continued
from patternbench.runner.player import Player

LOAD_TIMEOUT_S = 600
PROBE_TIMEOUT_S = 60


@dataclass
class Batch:
    job: Job
    server: Server
    # A model's name as the user gave it, to its name on the server.
    wire_names: dict[str, str]
    manifest: Manifest
    writer: RunWriter
    console: Console
    on_episode: Callable[[EpisodeRecord], None]

    async def run(self, work: dict[str, list[EpisodeKey]]) -> None:
        player = Player(self.job)
        try:
            for number, (model, keys) in enumerate(work.items(), 1):
                await self._run_model(player, model, keys)
                if number < len(work):
                    self.server.unload(self.wire_names[model])
        finally:
            player.close()

    async def _run_model(self, player: Player, model: str, keys: list[EpisodeKey]) -> None:
        options = self.job.settings.options
        think = thinking(options, self.manifest.models[model])
        chat = OllamaChat(self.server.url, self.wire_names[model], options, think)
        tasks = {(name, t.id): t for name, chosen in self.job.tasks.items() for t in chosen}
        health = Health()
        warm = False
        try:
            for key in keys:
                if not warm:
                    await self._warm_up(model, chat)
                record = await player.play(key, tasks[key.suite, key.task], chat)
                if stalled(record) and not await _answers(chat):
                    record = blame_server(record)
                self.writer.append(record)
                self.on_episode(record)
                warm = record.outcome != "server_error"
                health.observe(record)
                if complaint := health.complaint():
                    for lost in health.not_their_fault():
                        self.writer.append(lost)
                    raise IncompleteError(complaint)
        finally:
            await chat.close()

    async def _warm_up(self, model: str, chat: OllamaChat) -> None:
        try:
            async with asyncio.timeout(LOAD_TIMEOUT_S):
                reply = await chat.warm_up()
                for delay in BACK_OFF_S:
                    if reply.error == "unavailable":
                        await asyncio.sleep(delay)
                        reply = await chat.warm_up()
        except TimeoutError as error:
            raise IncompleteError(f"{model} did not load in {LOAD_TIMEOUT_S} s") from error
        if reply.error in ("unavailable", "refused"):
            raise IncompleteError(f"the server could not load {model}: {reply.content!r}")

        loaded = self.server.loaded(self.wire_names[model])
        seen = self.manifest.model_copy(update={"models": {model: loaded}})
        self.manifest = continued(self.manifest, seen, self.writer.run)
        self.writer.write_manifest(self.manifest)
        if loaded.gpu_share and loaded.gpu_share < 1:
            self.console.print(
                f"Warning: only {loaded.gpu_share:.0%} of {model} fits in GPU memory, "
                "so latency includes work on the CPU.",
                markup=False,
            )


async def _answers(chat: OllamaChat) -> bool:
    """Tell a slow reply from a hung server. It also keeps the dropped call off the next clock."""
    try:
        async with asyncio.timeout(PROBE_TIMEOUT_S):
            return (await chat.warm_up()).error != "unavailable"
    except TimeoutError:
        return False
