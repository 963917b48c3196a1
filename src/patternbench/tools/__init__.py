"""What a model can call."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from patternbench.errors import OutsideFault

# How long the call under way has waited for things that are not its own work.
waits: ContextVar[list[float]] = ContextVar("waits")


class ToolLost(OutsideFault):
    """What is behind a tool has failed, so the episode cannot be scored."""


@contextmanager
def excluding_time() -> Iterator[None]:
    """In a tool that episodes share, mark a wait that must not count against the caller."""
    began = time.perf_counter()
    try:
        yield
    finally:
        waits.get([]).append(time.perf_counter() - began)
