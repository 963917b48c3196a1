"""Find the tools and the context of a user's LangGraph graph."""

from collections.abc import Iterator
from typing import Any

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.graph import StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

Graph = Pregel[Any, Any, Any, Any]


def is_graph(value: object) -> bool:
    return isinstance(value, StateGraph | Runnable) and not isinstance(value, BaseTool)


def graph_tools(graph: object) -> list[BaseTool]:
    """Return the tools of every ToolNode in it, those of its subgraphs too."""
    nodes = (part for part in _parts(graph) if isinstance(part, ToolNode))
    found = {name: tool for node in nodes for name, tool in node.tools_by_name.items()}
    return list(found.values())


def outermost(graph: object) -> Graph | None:
    """Return the graph itself, or the first one that a chain holds."""
    return next((part for part in _parts(graph) if isinstance(part, Pregel)), None)


def _parts(value: object) -> Iterator[object]:
    value = value.compile() if isinstance(value, StateGraph) else value
    yield value
    if isinstance(value, Pregel):
        inner = [one for node in value.nodes.values() for one in (node.bound, *node.subgraphs)]
    else:
        # A chain, or a Runnable with bound arguments or with fallbacks.
        wrapped = (getattr(value, name, None) for name in ("bound", "runnable"))
        inner = [*getattr(value, "steps", []), *filter(None, wrapped)]
    for part in {id(part): part for part in inner}.values():
        yield from _parts(part)
