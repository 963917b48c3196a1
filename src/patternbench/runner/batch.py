"""Run the episodes that a run still lacks, one model at a time."""

from collections.abc import Callable
from contextlib import aclosing, closing
from dataclasses import dataclass

from rich.console import Console

from patternbench.errors import IncompleteError
from patternbench.records.episode import EpisodeKey, EpisodeRecord
from patternbench.records.manifest import Manifest, ModelInfo
from patternbench.records.store import RunWriter
from patternbench.runner.health import Health, blame_server, stalled
from patternbench.runner.manifest import continued
from patternbench.runner.player import Player
from patternbench.runner.stage import Stage
from patternbench.runner.station import Station


@dataclass
class Batch:
    stage: Stage
    manifest: Manifest
    writer: RunWriter
    console: Console
    on_episode: Callable[[EpisodeRecord], None]

    async def run(self, work: dict[str, list[EpisodeKey]]) -> None:
        with closing(Player(self.stage.job)) as player:
            for number, (model, keys) in enumerate(work.items(), 1):
                async with aclosing(Station(self.stage.host, model, self.manifest)) as station:
                    await self._run_model(player, station, model, keys)
                    if number < len(work):
                        await station.unload()

    async def _run_model(
        self, player: Player, station: Station, model: str, keys: list[EpisodeKey]
    ) -> None:
        health, warm = Health(), False
        for key in keys:
            if not warm:
                self._pin(model, await station.warm_up())
            record = await player.play(key, station.chat)
            if stalled(record) and not await station.answers():
                record = blame_server(record)
            self.writer.append(record)
            self.on_episode(record)
            warm = record.outcome != "server_error"
            health.observe(record)
            if complaint := health.complaint():
                for lost in health.not_their_fault():
                    self.writer.append(lost)
                raise IncompleteError(complaint)

    def _pin(self, model: str, loaded: ModelInfo) -> None:
        seen = self.manifest.model_copy(update={"models": {model: loaded}})
        self.manifest = continued(self.manifest, seen, self.writer.run)
        self.writer.write_manifest(self.manifest)
        if loaded.gpu_share and loaded.gpu_share < 1:
            self.console.print(
                f"Warning: only {loaded.gpu_share:.0%} of {model} fits in GPU memory, "
                "so latency includes work on the CPU.",
                markup=False,
            )
