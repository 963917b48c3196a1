"""Find the tools and the context of a user's LangGraph graph."""

import inspect
from collections.abc import Iterator
from typing import Any
from uuid import uuid4

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.graph import StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from patternbench.tools.injection import function_of, names_used

Graph = Pregel[Any, Any, Any, Any]


def is_graph(value: object) -> bool:
    return isinstance(value, StateGraph | Runnable) and not isinstance(value, BaseTool)


def graph_tools(graph: object) -> list[BaseTool]:
    """Return the tools of every ToolNode in it, those of its subgraphs too."""
    nodes = (part for part in _parts(graph) if isinstance(part, ToolNode))
    tools = (tool for node in nodes for tool in node.tools_by_name.values())
    # Two that share only a name are both kept, so that the clash is reported.
    found = {(tool.name, tool.description, _code(tool)): tool for tool in tools}
    # One that hands over to another agent is the graph's wiring, and would do nothing elsewhere.
    return [tool for tool in found.values() if "PARENT" not in names_used(tool)]


def gated_tools(graph: object) -> set[str]:
    """Return the names of the tools that it runs only after a person's approval."""
    names: set[str] = set()
    for part in (part for part in _parts(graph) if isinstance(part, Pregel)):
        for name, node in part.nodes.items():
            pauses = name in part.interrupt_before_nodes or part.interrupt_before_nodes == "*"
            if pauses and not node.subgraphs:
                names.update(tool.name for tool in graph_tools(node.bound))
            # The node is a method of LangChain's HumanInTheLoopMiddleware.
            middleware = getattr(vars(node.bound).get("func"), "__self__", None)
            names.update(getattr(middleware, "interrupt_on", ()))
    return names


def graph_values(graph: object) -> dict[str, Any]:
    """Return the `configurable` that a new thread of it starts with."""
    bound = (getattr(graph, "config", None) or {}).get("configurable", {})
    return {**bound, "thread_id": uuid4().hex}


def outermost(graph: object) -> Graph | None:
    """Return the graph itself, or the first one that a chain holds."""
    return next((part for part in _parts(graph) if isinstance(part, Pregel)), None)


def _code(tool: BaseTool) -> object:
    return getattr(inspect.unwrap(function_of(tool)), "__code__", None)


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
