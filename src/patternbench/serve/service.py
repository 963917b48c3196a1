"""Answer a message as a run plays a turn: with the same player, meter, budget and seeds."""

import asyncio
from collections.abc import Callable

from langchain_core.messages import AIMessage, HumanMessage

from patternbench.episode.meter import Meter
from patternbench.errors import IncompleteError
from patternbench.records.episode import EpisodeKey, EpisodeRecord, Step
from patternbench.records.task import Task
from patternbench.runner.player import Player
from patternbench.runner.stage import Stage
from patternbench.runner.station import Station
from patternbench.serve import limits
from patternbench.serve.contexts import Context, Contexts
from patternbench.threads import LoopThread, in_thread
from patternbench.tools import EpisodeTools

# A caller's question has no setup or data of its own.
BLANK = Task(id="ask", question="", answer="")


class Busy(IncompleteError):
    """Too many messages are waiting."""


class Service:
    def __init__(self, stage: Stage) -> None:
        [self.suite], [self.arm] = stage.job.suites.values(), stage.manifest.plans[0].arms
        self._settings = stage.job.settings
        self._station = Station(stage.hosts[0], self.arm.model, stage.manifest)
        self._tools = LoopThread()
        self._players = [Player(stage.job, self._tools) for _ in range(self._settings.concurrency)]
        self._idle: asyncio.Queue[Player] = asyncio.Queue()
        for player in self._players:
            self._idle.put_nowait(player)
        self._contexts, self._admitted = Contexts(), 0
        self._warm, self._warming = False, asyncio.Lock()
        self._task_ids = {task.question: task.id for task in reversed(self.suite.tasks)}

    async def warm_up(self) -> None:
        async with self._warming:
            if not self._warm:
                # Making a workspace also restarts any MCP server that has died.
                (await self._new_workspace()).close()
                await self._station.warm_up(self._station.cast(self.arm.pattern))
                self._warm = True

    async def answer(
        self, context_id: str, question: str, on_step: Callable[[Step], None]
    ) -> tuple[EpisodeRecord, int]:
        """The episode, and which turn of its context it was. Raises IncompleteError."""
        if self._admitted >= len(self._players) + limits.WAITING:
            raise Busy(f"{limits.WAITING} messages are waiting already")
        self._admitted += 1
        try:
            async with self._contexts.hold(context_id) as context:
                turn, player = context.turns + 1, await self._idle.get()
                try:
                    return await self._play(player, context, question, on_step), turn
                finally:
                    self._idle.put_nowait(player)
        finally:
            self._admitted -= 1

    async def _play(
        self, player: Player, context: Context, question: str, on_step: Callable[[Step], None]
    ) -> EpisodeRecord:
        await self.warm_up()
        context.workspace = context.workspace or await self._new_workspace()
        if not context.turns:
            context.task_id = self._task_ids.get(question, BLANK.id)
        task = Task(id=context.task_id, question=question, answer="")
        key = EpisodeKey(self.suite.name, task.id, *self.arm, 0)
        meter = Meter(self._settings.budget, on_step)
        meter.earlier_calls = context.model_calls
        backend = self._station.backend(key.pattern)
        record = await player.perform(key, task, context.workspace, backend, meter, context.history)
        record = await self._station.vet(record)
        if record.outcome == "server_error":
            self._warm = False
        if record.answer is not None:
            context.history += [HumanMessage(question), AIMessage(record.answer)]
            context.turns += 1
            context.model_calls += len(meter.model_steps)
        return record

    async def _new_workspace(self) -> EpisodeTools:
        return await in_thread(lambda: self.suite.episode_tools(BLANK))

    async def aclose(self) -> None:
        for player in self._players:
            player.close()
        self._tools.close()
        self._contexts.close()
        await self._station.aclose()
