"""Put a plan's episodes in order, spread them over the hosts, and go on while any host is left."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import chain, count, pairwise
from math import ceil
from operator import itemgetter

from patternbench.base.threads import together
from patternbench.executors import Executor
from patternbench.executors.local import LocalExecutor
from patternbench.job import Job
from patternbench.records.episode import EXTERNAL, Arm, EpisodeKey
from patternbench.records.manifest import Plan
from patternbench.runner.host import Host
from patternbench.runner.log import RunLog
from patternbench.servers import ServerLost

# An arm runs up to this many tasks in a row, so that its prompts stay in the server's prefix cache.
BLOCK = 10


@asynccontextmanager
async def time_limit(seconds: float) -> AsyncIterator[asyncio.Timeout]:
    """Cancel the block when time is up, and raise nothing. `expired()` says whether it was."""
    try:
        async with asyncio.timeout(seconds) as limit:
            yield limit
    except TimeoutError:
        if not limit.expired():
            raise


def schedule(
    plan: Plan, model: str, hosts: int, rotation: int, prompt_of: Callable[[str, str], str]
) -> Iterator[list[EpisodeKey]]:
    """Yield one model's episodes in blocks. The first arm rotates, so that drift favours none.

    Within a block, tasks that have the same `prompt_of` run together, for the prefix cache.
    """
    arms = [arm for arm in plan.arms if arm.model == model]
    rotations = count(rotation)
    for repeat in range(plan.repeats):
        for suite, tasks in filter(itemgetter(1), plan.tasks.items()):
            # Blocks of equal size, as many for each host, so that none waits for another's last.
            blocks = min(len(tasks), hosts * ceil(len(tasks) / hosts / BLOCK))
            for start, end in pairwise(len(tasks) * n // blocks for n in range(blocks + 1)):
                first = next(rotations) % len(arms)
                yield [
                    EpisodeKey(suite, task, *arm, repeat)
                    for arm in arms[first:] + arms[:first]
                    for task in sorted(tasks[start:end], key=partial(prompt_of, suite))
                    if plan.includes(arm, suite, task)
                ]


class Scheduler:
    def __init__(self, job: Job, executors: Sequence[Executor], log: RunLog) -> None:
        self._job, self._log = job, log
        self._hosts = [Host(executor, log) for executor in executors]
        self._remote = Host(LocalExecutor(job), log)

    def at_once(self, model: str, side_by_side: bool = False) -> int:
        """Return how many of a model's episodes run at once, over all hosts, as far as is known."""
        given = self._job.settings.concurrency
        measured = (
            host.measured.get(model, given) if side_by_side else given for host in self._hosts
        )
        return max(given, sum(measured))

    def may_gain(self, plan: Plan) -> bool:
        """Say whether to run side by side: no concurrency is given, and one has paid, or may."""
        models = [model for model in plan.models if model != EXTERNAL]
        pays = any(host.measured.get(model) != 1 for host in self._hosts for model in models)
        return self._job.settings.measures_concurrency and pays

    async def run(self, plan: Plan, number: int = 0, side_by_side: bool = False) -> None:
        """Run the episodes that the log lacks. The round's `number` picks the arm that goes first.

        With `side_by_side`, each host runs as many at once as are measured to pay.
        """
        # Each round begins with the model that the last one left loaded.
        for model in plan.models[:: -1 if number % 2 else 1]:
            await self._run_model(plan, model, number, side_by_side)

    async def _run_model(self, plan: Plan, model: str, rotation: int, side_by_side: bool) -> None:
        order = schedule(plan, model, len(self._hosts) or 1, rotation, self._job.format_of)
        blocks = self._log.missing(order)
        if model == EXTERNAL:
            # More hosts must not mean more episodes at once for a remote agent.
            keys = chain.from_iterable(blocks)
            await self._remote.run_all(lambda: next(keys, None), self._job.settings.concurrency)
            return
        # New queues, since a call that was cancelled leaves its episodes in the old ones.
        labels = [host.executor.label for host in self._hosts]
        self._queues = HostQueues(labels, self._log.hosts, blocks)
        # A host may be lost after the others have run out of work, and then they take its share.
        arm = next(arm for arm in plan.arms if arm.model == model)
        while self._queues.pending:
            await together([self._run_on(host, arm, side_by_side) for host in self._hosts])

    async def _run_on(self, host: Host, arm: Arm, side_by_side: bool) -> None:
        label, given = host.executor.label, self._job.settings.concurrency
        try:
            await host.switch_to(arm.model)
            concurrency = await host.best_concurrency(arm) if side_by_side else given
            await host.run_all(partial(self._queues.take, label), concurrency)
            if len(self._hosts) > 1:
                await host.check_server()
        except ServerLost as error:
            if len(self._hosts) == 1:
                raise
            self._log.warning(f"going on without {label}: {error}")
            self._hosts.remove(host)
            self._queues.remove(label, host.unfinished)
            await host.executor.aclose()

    async def load(self, arm: Arm, side_by_side: bool = False) -> None:
        """Load and measure the arm's models ahead of `run`, which gives up a host that is lost."""

        async def load_on(host: Host) -> None:
            try:
                await host.switch_to(arm.model)
                await host.executor.load(arm, self._log.emit)
                if side_by_side:
                    await host.best_concurrency(arm)
            except ServerLost:
                if len(self._hosts) == 1:
                    raise

        if arm.model != EXTERNAL:
            await together(map(load_on, self._hosts))

    async def unload(self) -> None:
        """Free the memory of the models that ran last."""
        for host in self._hosts:
            with suppress(ServerLost):
                await host.switch_to("")

    async def aclose(self) -> None:
        for host in self._hosts:
            await host.executor.aclose()


class HostQueues:
    """Assigns episodes to hosts. A task stays with the host that first ran it, unless that is lost.

    `owners` has the host of each suite and task that has run before.
    """

    def __init__(
        self,
        hosts: list[str],
        owners: dict[tuple[str, str], str],
        blocks: Iterable[list[EpisodeKey]],
    ) -> None:
        self._queues: dict[str, deque[EpisodeKey]] = {host: deque() for host in hosts}
        self._owners, self._blocks = owners, deque(blocks)

    @property
    def pending(self) -> bool:
        return bool(self._blocks or any(self._queues.values()))

    def take(self, host: str) -> EpisodeKey | None:
        """Return the host's next episode, or None.

        A host claims a block only when it is free, so a quicker one gets more.
        """
        own = self._queues[host]
        while not own and self._blocks:
            for key in self._blocks.popleft():
                task = key.suite, key.task
                if self._owners.get(task) not in self._queues:
                    self._owners[task] = host
                self._queues[self._owners[task]].append(key)
        return own.popleft() if own else None

    def remove(self, host: str, unfinished: Iterable[EpisodeKey]) -> None:
        self._blocks.appendleft([*unfinished, *self._queues.pop(host)])
