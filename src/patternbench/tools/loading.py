"""Import tools files and start MCP servers, in the process that will call their tools."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.store.memory import InMemoryStore

from patternbench.base.source import OBJECT, is_builtin, load_object, load_source
from patternbench.errors import InputError
from patternbench.tools.functions import as_tools, load_tools
from patternbench.tools.graphs import gated_tools, graph_tools, graph_values, is_graph, outermost
from patternbench.tools.runtime import run_config
from patternbench.tools.world import HeldWorld, World, held_world

StateReader = Callable[[], object]


@dataclass(frozen=True)
class ToolCode:
    """Where a suite's code is."""

    files: tuple[Path, ...] = ()
    mcp: tuple[str, ...] = ()
    # What it must hash to, once that is known.
    hashes: tuple[tuple[str, str], ...] = ()

    @property
    def is_builtin(self) -> bool:
        return not self.mcp and not self.folder

    @property
    def folder(self) -> Path | None:
        """The folder of the first file that is a user's."""
        return next((path.resolve().parent for path in self.files if not is_builtin(path)), None)


class LoadedTools:
    """`objects` are tools from the caller's own program."""

    def __init__(self, code: ToolCode, objects: Sequence[BaseTool] = ()) -> None:
        # Each tool, with where it came from.
        self.tools: list[tuple[BaseTool, str]] = []
        self.hashes: list[tuple[str, str]] = []
        self.warnings: list[str] = []
        self.world: World | HeldWorld | None = None
        # The graph that the tools were taken from, whose values, context and store they expect.
        self.lender: object = None
        self.needs_approval: list[str] = []
        self._revive: list[Callable[[], None]] = []
        folder = Path.cwd()
        for path in code.files:
            # An earlier file may have changed the working directory.
            add = self._add_object if OBJECT.fullmatch(path.name) else self._add_file
            add(path if Path.cwd() == folder else folder / path)
        self.tools += [(tool, "the argument `tools`") for tool in objects]
        with ExitStack() as opened:
            for spec in code.mcp:
                self._add_server(spec, folder, opened)
            self.close = opened.pop_all().close

    def for_episode(
        self, setup: dict[str, Any], held: HeldWorld | None = None
    ) -> tuple[dict[str, BaseTool], StateReader | None]:
        """Return the tools by name, with a new World or the agent's own, and its state's reader."""
        for revive in self._revive:
            revive()
        tools = {tool.name: tool for tool, _ in self.tools}
        if not self.world:
            return tools, None
        world = held if held and held.path == self.world.path else self.world
        instance = world.make(setup)
        tools |= world.tools_of(instance) if isinstance(world, World) else {}
        return tools, getattr(instance, "state", None)

    def config_maker(self) -> Callable[[dict[str, Any]], RunnableConfig]:
        """Return what turns `configurable` into the config of one session's tool calls."""
        graph = outermost(self.lender)
        store = graph.store if graph and graph.store else InMemoryStore()
        schema = graph.context_schema if graph else None
        its_own = graph_values(self.lender) if graph else {}
        return lambda values: run_config(its_own | values, schema, store)

    def _add_object(self, spec: Path) -> None:
        source, found = load_object(spec.name, spec.parent.resolve())
        tools: Sequence[object]
        if is_graph(found):
            tools = lent = graph_tools(found)
            self.lender = self.lender or found
            self.needs_approval += sorted(gated_tools(found) & {tool.name for tool in lent})
        else:
            tools = list(found) if isinstance(found, list | tuple) else [found]
        if not tools:
            raise InputError(f"{spec}: no tools were found in it. Name a list of them.")
        self.tools += [(tool, str(spec)) for one in tools for tool in as_tools(one)]
        self.hashes.append((spec.name, source.hash))
        self.world = self.world or held_world()

    def _add_file(self, path: Path) -> None:
        source = load_source(path)
        (tools, left_out), world = load_tools(source), World.of(source)
        if world and self.world:
            raise InputError(f"{path}: only one of a suite's tools files may have a World")
        if world:
            self.world, tools, left_out = world, [*tools, *world.tools], left_out | world.left_out
        notes = []
        for reason in [] if is_builtin(path) else dict.fromkeys(left_out.values()):
            names = ", ".join(name for name in left_out if left_out[name] == reason)
            notes.append(f"{source.path}: left out of the tools, as {reason}: {names}.")
        if not tools and not world:
            problem = f"{path}: no tools. Define a function with a docstring and type hints."
            raise InputError("\n".join([problem, *notes]))
        self.warnings += notes
        self.tools += [(tool, str(path)) for tool in tools]
        self.hashes.append((path.name, source.hash))

    def _add_server(self, spec: str, folder: Path, opened: ExitStack) -> None:
        if find_spec("mcp") is None:
            raise InputError('--mcp needs the MCP SDK. In a clone, run: pip install ".[mcp]"')
        from patternbench.tools.mcp import McpServer

        server = McpServer(spec, folder)
        opened.callback(server.close)
        self.tools += [(tool, f"the MCP server {server.name!r}") for tool in server.tools]
        self._revive.append(server.revive)
        # By number, since a command or an address may hold a secret or a home folder.
        self.hashes.append((f"MCP server {len(self._revive)}", server.hash))
