"""Spread episodes over the hosts of a run, and carry on while any is left."""

from collections.abc import Awaitable, Callable
from functools import partial
from itertools import chain

from patternbench.records.episode import EXTERNAL
from patternbench.records.manifest import Plan
from patternbench.runner.dispatch import Dispatch
from patternbench.runner.lane import Lane, together
from patternbench.runner.ledger import Ledger
from patternbench.runner.plan import schedule
from patternbench.runner.stage import Stage
from patternbench.runner.station import NO_HOST, ServerLost
from patternbench.threads import LoopThread

# Plays what the ledger lacks of one model's episodes in a plan, wherever they run. The number says
# which arm goes first.
Play = Callable[[Plan, str, int], Awaitable[None]]


class Fleet:
    def __init__(self, stage: Stage, ledger: Ledger) -> None:
        self._ledger = ledger
        # One loop for all, since a user's async client belongs to the first loop that it meets.
        self._tools = LoopThread()
        self._lanes = [
            Lane(host, stage.job, stage.manifest, ledger, self._tools) for host in stage.hosts
        ]
        self._elsewhere = Lane(NO_HOST, stage.job, stage.manifest, ledger, self._tools)
        self._dispatch = Dispatch((host.label for host in stage.hosts), ledger.owners)

    async def __aenter__(self) -> Play:
        return self.play

    async def play(self, plan: Plan, model: str, turn: int) -> None:
        blocks = self._ledger.lacking(schedule(plan, model, len(self._lanes), turn))
        if model == EXTERNAL:
            # More hosts must not mean more episodes at once for an agent that is elsewhere.
            keys = chain.from_iterable(blocks)
            await self._elsewhere.play(model, lambda: next(keys, None))
            return
        self._dispatch.add(blocks)
        # A host may be lost after the others have run out of work, and then they take its share.
        while self._dispatch.pending:
            await together([self._play(lane, model) for lane in self._lanes])

    async def _play(self, lane: Lane, model: str) -> None:
        try:
            await lane.play(model, partial(self._dispatch.take, lane.host.label))
            if len(self._lanes) > 1:
                await lane.confirm()
        except ServerLost as error:
            if len(self._lanes) == 1:
                raise
            self._ledger.say(f"Warning: going on without {lane.host.label}: {error}")
            self._lanes.remove(lane)
            self._dispatch.lose(lane.host.label, lane.unfinished)
            await lane.aclose()

    async def __aexit__(self, *error: object) -> None:
        self._tools.close()
        for lane in [*self._lanes, self._elsewhere]:
            await lane.aclose()
