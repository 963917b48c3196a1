"""What a model can call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from patternbench.errors import OutsideFault
from patternbench.usercode import Scope
from patternbench.usercode.threads import SharedThread, UserThread

if TYPE_CHECKING:  # The SQL worker imports this package too, and must start fast.
    from langchain_core.tools import BaseTool

# In a tool's metadata: it is the harness's own, and ends its calls by itself.
BOUNDED = "patternbench_bounded"


class ToolLost(OutsideFault):
    """What is behind a tool has failed, so the episode cannot be scored."""


@dataclass(frozen=True)
class EpisodeTools:
    """The tools of one episode, and a function that reads the state that they leave."""

    tools: list["BaseTool"]
    state: Callable[[], dict[str, Any]] = dict
    close: Callable[[], None] = lambda: None
    scope: Scope = field(default_factory=Scope)
    shared: SharedThread = field(default_factory=SharedThread)
    # By name, the tools that must run on the thread that made their World.
    threads: Mapping[str, UserThread] = field(default_factory=dict)
