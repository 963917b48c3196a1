"""Deal episodes to hosts. A task stays with the host that first ran it, while that host lasts."""

from collections import deque
from collections.abc import Iterable

from patternbench.records.episode import EpisodeKey


class Dispatch:
    """`owners` has the host of each suite and task that has run before."""

    def __init__(self, hosts: Iterable[str], owners: dict[tuple[str, str], str]) -> None:
        self._queues: dict[str, deque[EpisodeKey]] = {host: deque() for host in hosts}
        self._owners = owners
        self._blocks: deque[list[EpisodeKey]] = deque()

    def add(self, blocks: Iterable[list[EpisodeKey]]) -> None:
        self._blocks.extend(blocks)

    @property
    def pending(self) -> bool:
        return bool(self._blocks or any(self._queues.values()))

    def take(self, host: str) -> EpisodeKey | None:
        """A host claims a block only when it is free, so a quicker one gets more."""
        own = self._queues[host]
        while not own and self._blocks:
            for key in self._blocks.popleft():
                task = key.suite, key.task
                if self._owners.get(task) not in self._queues:
                    self._owners[task] = host
                self._queues[self._owners[task]].append(key)
        return own.popleft() if own else None

    def lose(self, host: str, unfinished: Iterable[EpisodeKey]) -> None:
        self._blocks.appendleft([*unfinished, *self._queues.pop(host)])
