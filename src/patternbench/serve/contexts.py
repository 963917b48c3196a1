"""Each conversation's memory and tool state."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from langchain_core.messages import BaseMessage

from patternbench.serve import limits
from patternbench.tools import EpisodeTools


@dataclass
class Context:
    history: deque[BaseMessage] = field(default_factory=lambda: deque(maxlen=2 * limits.TURNS))
    workspace: EpisodeTools | None = None
    turns: int = 0
    # What the seed of the next model call derives from.
    task_id: str = ""
    model_calls: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    # The messages that hold the lock or wait for it.
    users: int = 0

    def close(self) -> None:
        if self.workspace:
            self.workspace.close()


class Contexts:
    def __init__(self) -> None:
        # The one that was used longest ago comes first.
        self._kept: dict[str, Context] = {}

    @asynccontextmanager
    async def hold(self, name: str) -> AsyncIterator[Context]:
        """A context, for one message at a time. An unknown name begins a new one."""
        context = self._kept[name] = self._kept.pop(name, Context())
        context.users += 1
        try:
            idle = [other for other, kept in self._kept.items() if not kept.users]
            for other in idle[: max(0, len(self._kept) - limits.CONTEXTS)]:
                self._kept.pop(other).close()
            async with context.lock:
                yield context
        finally:
            context.users -= 1

    def close(self) -> None:
        for context in self._kept.values():
            context.close()
