"""One host's part of a run: one model at a time, and as many episodes at once as it is allowed."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Protocol

from patternbench.records.episode import EpisodeKey, EpisodeRecord
from patternbench.records.manifest import Manifest, ModelInfo
from patternbench.runner.health import Health
from patternbench.runner.job import Job
from patternbench.runner.player import Player
from patternbench.runner.station import Host, ServerLost, Station
from patternbench.threads import LoopThread


class Sink(Protocol):
    """Where results go."""

    def append(self, record: EpisodeRecord) -> None: ...
    def pin(self, model: str, loaded: ModelInfo) -> None: ...
    def say(self, line: str) -> None: ...


class Lane:
    def __init__(
        self, host: Host, job: Job, manifest: Manifest, sink: Sink, tools: LoopThread
    ) -> None:
        self.host, self._manifest, self._sink = host, manifest, sink
        self._players = [Player(job, tools) for _ in range(job.settings.concurrency)]
        self._station: Station | None = None
        # The models that were last warmed, and those that turned out not to fit together.
        self._warm: list[str] = []
        self._crowded: list[list[str]] = []
        self._warming = asyncio.Lock()
        self._health = Health()
        # Episodes under way, and those that the server failed since it last served one.
        self._playing: list[EpisodeKey] = []
        self._failed: list[EpisodeKey] = []

    @property
    def unfinished(self) -> list[EpisodeKey]:
        return list(dict.fromkeys([*self._failed, *self._playing]))

    async def play(self, model: str, take: Callable[[], EpisodeKey | None]) -> None:
        """Play until `take` has no more. Raises ServerLost."""
        if self._station and self._station.model != model:
            # First, or the last model's failures would be dealt out in this one's turn.
            self._warm, self._health, self._failed = [], Health(), []
            await self._station.unload()
            await self._station.aclose()
            self._station = None
        station = self._station = self._station or Station(self.host, model, self._manifest)
        await together(self._work(player, station, take) for player in self._players)

    async def confirm(self) -> None:
        """Raise ServerLost if the last episodes failed because the server is gone."""
        if self._failed and self._station:
            await self._warm_up(self._station, self._station.cast(self._failed[-1].pattern))

    async def _work(
        self, player: Player, station: Station, take: Callable[[], EpisodeKey | None]
    ) -> None:
        while key := take():
            assert key.model == station.model
            self._playing.append(key)
            await self._warm_up(station, cast := station.cast(key.pattern))
            record = await player.play(key, station.backend(key.pattern))
            record.host, record.concurrency = self.host.label or None, len(self._players)
            record.flags += ["swapping"] * (cast in self._crowded)
            record = await station.vet(record)
            self._sink.append(record)
            self._playing.remove(key)
            self._observe(record)

    async def _warm_up(self, station: Station, cast: list[str]) -> None:
        async with self._warming:
            if self._warm == cast:
                return
            loaded = await station.warm_up(cast)
            for model, info in loaded.items():
                self._sink.pin(model, info)
            self._warm = cast
            resident = [bool(info.context_size) for info in loaded.values()]
            if any(resident) and not all(resident) and cast not in self._crowded:
                self._crowded.append(cast)
                self._sink.say(
                    f"Warning: {' and '.join(cast)} do not fit in memory together, "
                    "so latency will include loading them in turn."
                )

    def _observe(self, record: EpisodeRecord) -> None:
        self._warm = [] if record.outcome == "server_error" else self._warm
        self._failed = [*self._failed, record.key] if record.outcome == "server_error" else []
        self._health.observe(record)
        if complaint := self._health.complaint():
            for lost in self._health.not_their_fault():
                self._sink.append(lost)
                self._failed.append(lost.key)
            raise ServerLost(complaint)

    async def aclose(self) -> None:
        for player in self._players:
            player.close()
        if self._station:
            await self._station.aclose()


async def together(works: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Run side by side. The first error stops the rest, and is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            for work in works:
                group.create_task(work)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
