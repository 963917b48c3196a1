"""A loaded suite: its tasks, and its tools from Python files, data files and MCP servers."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from langchain_core.tools import BaseTool

from patternbench.errors import InputError, naming
from patternbench.records.manifest import SuiteInfo
from patternbench.records.task import Example, Task
from patternbench.source import fingerprint, load_source
from patternbench.tools import EpisodeTools
from patternbench.tools.functions import World, load_tools
from patternbench.tools.sql import Database
from patternbench.tools.sql.limits import check_size

SQL = "sql"
TEXT_DATA = {".csv", ".tsv", ".txt", ".json", ".jsonl"}


@dataclass(frozen=True)
class ToolSources:
    """Where tools come from."""

    tools: Sequence[Path] = ()
    data: Sequence[Path] = ()
    mcp: Sequence[str] = ()
    # Tools from the caller's own program.
    objects: Sequence[BaseTool] = ()

    def __bool__(self) -> bool:
        return bool(self.tools or self.data or self.mcp or self.objects)

    def __add__(self, other: "ToolSources") -> "ToolSources":
        return ToolSources(
            [*self.tools, *other.tools],
            [*self.data, *other.data],
            [*self.mcp, *other.mcp],
            [*self.objects, *other.objects],
        )


class SuiteTools:
    """`folder` is what the paths in tasks are relative to."""

    def __init__(self, sources: ToolSources, folder: Path) -> None:
        self.folder = folder
        self.tools: list[BaseTool] = []
        # Each tool's name, and where it came from.
        self.names: dict[str, str] = {}
        # The hash of each file and server that results depend on.
        self.files: dict[str, str] = {}
        self._data = _distinct(sources.data)
        self._world: World | None = None
        self._reconnectors: list[Callable[[], None]] = []
        with ExitStack() as opened:
            for path in _distinct(sources.tools):
                self._add_file(path)
            self._add(sources.objects, "the argument `tools`")
            for spec in sources.mcp:
                self._add_server(spec, opened)
            if self._data:
                for path in self._data:
                    self.pin(f"data/{path.name}", hash_file(path))
                database = Database(self._data)
                opened.callback(database.close)
                self._add([database.tool()], "the data files")
            self.close = opened.pop_all().close

    @property
    def has_world(self) -> bool:
        return self._world is not None

    def pin(self, name: str, digest: str) -> None:
        """Have runs record one more thing that their results depend on."""
        if self.files.setdefault(name, digest) != digest:
            raise InputError(f"two files are named {name.rpartition('/')[2]!r}: rename one")

    def admit(self, task: Task) -> None:
        """Check that the task can have its tools, and pin its own data."""
        if self._world:
            self._world.check(task.setup, task.state is not None)
        elif task.setup or task.state is not None:
            raise InputError("setup and state need a class named World in the tools file")
        for name in task.data:
            self._claim(SQL, "the data files", again=True)
            if f"data/{name}" not in self.files:
                self.pin(f"data/{name}", hash_file(self.folder / name))

    def episode_tools(self, task: Task) -> EpisodeTools:
        """Return the tools for one episode of `task`, with fresh state."""
        for reconnect in self._reconnectors:
            reconnect()
        own, state = self._world.start(task.setup) if self._world else ({}, dict)
        tools = {tool.name: tool for tool in self.tools} | own
        if not task.data:
            return EpisodeTools(list(tools.values()), state)
        database = Database([*self._data, *(self.folder / name for name in task.data)])
        return EpisodeTools(list((tools | {SQL: database.tool()}).values()), state, database.close)

    def _add_file(self, path: Path) -> None:
        source = load_source(path)
        tools, world = load_tools(source), World.of(source)
        if world and self._world:
            raise InputError(f"{path}: only one of a suite's tools files may have a World")
        if not tools and not world:
            raise InputError(
                f"{path}: no tools. Define a function with a docstring and type hints."
            )
        self._world = self._world or world
        self._add([*tools, *(world.tools if world else [])], str(path))
        self.pin(path.name, source.hash)

    def _add_server(self, spec: str, opened: ExitStack) -> None:
        if find_spec("mcp") is None:
            raise InputError('--mcp needs the MCP SDK. In a clone, run: pip install ".[mcp]"')
        from patternbench.tools.mcp import McpServer

        server = McpServer(spec)
        opened.callback(server.close)
        self._add(server.tools, f"the MCP server {server.name!r}")
        self._reconnectors.append(server.revive)
        # By number, since a command or an address may hold a secret or a home folder.
        self.pin(f"MCP server {len(self._reconnectors)}", server.hash)

    def _add(self, tools: Iterable[BaseTool], origin: str) -> None:
        for tool in tools:
            self._claim(tool.name, origin)
            self.tools.append(tool)

    def _claim(self, name: str, origin: str, again: bool = False) -> None:
        if name in self.names and not (again and self.names[name] == origin):
            raise InputError(f"{self.names[name]} and {origin} both give a tool named {name!r}")
        self.names[name] = origin


def _distinct(paths: Iterable[Path]) -> list[Path]:
    return list({path.resolve(): path for path in paths}.values())


def hash_file(path: Path) -> str:
    # Git on Windows rewrites the line ends of text, which must not count as a change.
    is_text, digest = path.suffix.lower() in TEXT_DATA, hashlib.sha256()
    with naming(path):
        check_size([path])
        with path.open("rb") as file:
            for line in file:
                digest.update(line.replace(b"\r\n", b"\n") if is_text else line)
    return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Suite:
    name: str
    description: str
    instructions: str
    examples: list[Example]
    tasks: list[Task]
    suite_tools: SuiteTools
    credit: str = ""
    licence: str = ""
    # For patterns that split the tools among several agents.
    tool_groups: dict[str, list[str]] = field(default_factory=dict)

    @property
    def tools(self) -> list[BaseTool]:
        return self.suite_tools.tools

    def info(self) -> SuiteInfo:
        """Hash what results depend on, without defaults, so a new field changes no old hash."""
        examples = [one.model_dump(mode="json", exclude_defaults=True) for one in self.examples]
        groups = self.tool_groups
        return SuiteInfo(
            parts={
                "instructions": fingerprint(self.instructions),
                "examples": fingerprint(examples),
                **({"tool groups": fingerprint([*groups.items()])} if groups else {}),
                **self.suite_tools.files,
            },
            tasks={
                task.id: fingerprint(task.model_dump(mode="json", exclude_defaults=True))
                for task in self.tasks
            },
            credit=self.credit,
            licence=self.licence,
        )

    def episode_tools(self, task: Task) -> EpisodeTools:
        """Return the tools for one episode of `task`."""
        return self.suite_tools.episode_tools(task)

    def close(self) -> None:
        """End whatever the tools hold open."""
        self.suite_tools.close()
