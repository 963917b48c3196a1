"""Tell what a graph that has stopped is waiting for: an approval, or the user's next message."""

import inspect
import re
from contextlib import suppress
from typing import Any

from langgraph.graph import END
from langgraph.types import StateSnapshot

from patternbench.agents.outputs import is_reply
from patternbench.tools.graphs import Graph

WRITES_AS_USER = re.compile(r"""HumanMessage|["'](?:user|human)["']""")
ASKS_CONSENT = re.compile(
    r"(?i)approv|confirm|review|accept|y(?:es)?/n|[确確][认認]|批准|同意|[审審]"
)


def awaits_message(graph: Graph, state: StateSnapshot) -> bool:
    """Say whether it has replied, and what it would do next is to listen to the user."""
    # An entrypoint's values are what it last returned, or None.
    messages = state.values.get("messages") if isinstance(state.values, dict) else None
    if not state.next or not is_reply(messages):
        return False
    node = state.next[0]
    listens = bool(WRITES_AS_USER.search(_source(graph, node)))
    asked = " ".join(str(interrupt.value) for interrupt in state.interrupts)
    if not _can_end(graph, node):  # A chat loop may still ask before it acts.
        return listens or not ASKS_CONSENT.search(asked)
    return listens and not ASKS_CONSENT.search(f"{node} {asked}")


def _can_end(graph: Graph, node: str) -> bool:
    edges = graph.get_graph().edges
    # In the picture of a graph that never ends, a node whose edges lead on is also joined to END.
    going_on = {edge.source for edge in edges if edge.target != END and not edge.conditional}
    reached = [node]
    for source in reached:
        targets = {edge.target for edge in edges if edge.source == source}
        reached += targets - {*reached, *([END] if source in going_on else [])}
    return END in reached


def _source(graph: Graph, node: str) -> str:
    bound: Any = graph.nodes[node].bound
    with suppress(OSError, TypeError, AttributeError):
        return inspect.getsource(bound.func or bound.afunc)
    return ""
