"""What a model can call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # The SQL worker imports this package too, and must start fast.
    from langchain_core.tools import BaseTool


class ToolLost(Exception):
    """The server behind a tool has failed, so the episode cannot be scored."""


@dataclass(frozen=True)
class EpisodeTools:
    """The tools of one episode, and a function that reads the state that they leave."""

    tools: list["BaseTool"]
    state: Callable[[], dict[str, Any]] = dict
    close: Callable[[], None] = lambda: None
