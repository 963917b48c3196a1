"""The seam between an episode and whatever answers its model calls."""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import BaseModel

from patternbench.records.episode import Message, Reply
from patternbench.source import fingerprint


class Request(BaseModel):
    role: str
    messages: list[Message]
    tools: list[dict[str, Any]] = []
    format: dict[str, Any] | None = None
    stop: list[str] = []
    # None means the run's own temperature.
    temperature: float | None = None

    def hash(self) -> str:
        return fingerprint(self.model_dump(exclude_defaults=True))


# Takes a request and its seed. A failure comes back as `Reply.error`, never as an exception.
Backend = Callable[[Request, int], Awaitable[Reply]]
