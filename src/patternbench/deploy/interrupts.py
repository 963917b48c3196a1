"""Ask a person through the calling graph, and keep a paused call in that graph's checkpointer."""

from collections.abc import Callable, Mapping
from contextvars import copy_context
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    CheckpointMetadata,
    CheckpointTuple,
    empty_checkpoint,
)
from langgraph.types import interrupt

from patternbench.base.threads import in_thread
from patternbench.deploy.callbacks import Dispatch
from patternbench.deploy.journal import Progress
from patternbench.errors import InputError
from patternbench.records.episode import Call

SCRATCHPAD = "__pregel_scratchpad"
CHECKPOINTER = "__pregel_checkpointer"
CHANNEL = "patternbench"
# Those of the calls under way, of all agents.
_open: set["Interrupts"] = set()


def users_values(configurable: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out what would make a tool, or a graph in it, a part of the calling graph."""
    return {
        name: value
        for name, value in configurable.items()
        if not name.startswith(("__pregel_", "checkpoint_id", "checkpoint_map"))
    }


class Interrupts:
    """Make it in the node's context. With no `dispatch`, the checkpointer's sync methods are used.

    A subgraph would write checkpoints for every call, and a `@task` would show its results in the
    graph's stream of updates. So progress is a checkpoint of its own, written only after a pause.
    """

    def __init__(self, configurable: Mapping[str, Any], dispatch: Dispatch | None) -> None:
        self._context, self._dispatch = copy_context(), dispatch
        self._saver: BaseCheckpointSaver[Any] = configurable[CHECKPOINTER]
        # Both are the same each time that the node runs again.
        node, number = configurable["checkpoint_ns"], configurable[SCRATCHPAD].subgraph_counter()
        thread, namespace = str(configurable.get("thread_id")), f"{node}|{CHANNEL}:{number}"
        self._place = RunnableConfig(configurable={"thread_id": thread, "checkpoint_ns": namespace})
        self.key = f"{thread} {namespace}"
        self._version: Any = None
        self._node, self._overlaps = (thread, node), False
        _open.add(self)
        for other in list(_open):
            if other is not self and other._node == self._node:
                self._overlaps = other._overlaps = True

    def close(self) -> None:
        _open.discard(self)

    def ask(self, call: Call) -> object:
        # LangGraph hands out a node's answers in order, so one call could get another's.
        if self._overlaps:
            raise InputError(f"{call} needs approval, so its node must make one call at a time")
        return self._context.run(interrupt, call.model_dump(mode="json"))

    async def load(self) -> Progress | None:
        saver = self._saver

        async def listed() -> list[CheckpointTuple]:
            return [one async for one in saver.alist(self._place, limit=1)]

        # `get_tuple` would leave an empty namespace in an InMemorySaver, for every call.
        saved = await self._either(listed, lambda: list(saver.list(self._place, limit=1)))
        if not saved:
            return None
        self._version = saved[0].checkpoint["channel_versions"][CHANNEL]
        return Progress.model_validate_json(saved[0].checkpoint["channel_values"][CHANNEL])

    async def save(self, progress: Progress) -> None:
        saver = self._saver
        checkpoint, metadata = empty_checkpoint(), CheckpointMetadata(source="update", step=0)
        self._version = saver.get_next_version(self._version, None)
        checkpoint["channel_values"] = {CHANNEL: progress.model_dump_json()}
        checkpoint["channel_versions"] = {CHANNEL: self._version}
        given = self._place, checkpoint, metadata, checkpoint["channel_versions"]
        await self._either(partial(saver.aput, *given), partial(saver.put, *given))

    async def _either(self, awaited: Callable[[], Any], blocking: Callable[[], Any]) -> Any:
        return await (self._dispatch(awaited) if self._dispatch else in_thread(blocking))
