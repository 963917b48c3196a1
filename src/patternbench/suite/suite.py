"""A loaded suite: its tasks, and its tools from Python files, data files and MCP servers."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool

from patternbench.base.source import (
    IMPORT_LIMIT_S,
    describe_crash,
    fingerprint,
    import_on,
    is_builtin,
    load_source,
)
from patternbench.errors import ConditionsChanged, InputError, OutsideFault, naming
from patternbench.records.manifest import SuiteInfo
from patternbench.records.task import Example, Task
from patternbench.tools import EpisodeTools
from patternbench.tools.functions import load_tools
from patternbench.tools.sql import Database
from patternbench.tools.sql.limits import QueryError, check_size
from patternbench.tools.world import World, state_reader
from patternbench.usercode import Scope, restore_directory
from patternbench.usercode.files import ProjectFiles
from patternbench.usercode.threads import SharedThread, UserThread, wait_for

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
    # All suites of a run share it, as their files may share a module.
    thread: SharedThread = field(default_factory=SharedThread, compare=False)
    docs: Sequence[Path] = ()

    def __bool__(self) -> bool:
        return bool(self.tools or self.data or self.mcp or self.objects or self.docs)

    def __add__(self, other: "ToolSources") -> "ToolSources":
        return ToolSources(
            [*self.tools, *other.tools],
            [*self.data, *other.data],
            [*self.mcp, *other.mcp],
            [*self.objects, *other.objects],
            other.thread,
            [*self.docs, *other.docs],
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
        # What the user's tools files read for themselves.
        own = [path for path in sources.tools if not is_builtin(path)]
        self.project_files = ProjectFiles(own[0].resolve().parent) if own else None
        # During a run, the working directory belongs to users' code.
        self.root = folder.absolute()
        self._directory: str | None = None
        self._shared = sources.thread
        self._database: Database | None = None
        # The tables of the last task that had both its own data and an `answer_sql`.
        self._query_data: dict[tuple[str, ...], Database] = {}
        self._data = _distinct(sources.data)
        self._data_paths = [path.absolute() for path in self._data]
        self._world: World | None = None
        # Run before each episode, to reconnect or to raise IncompleteError.
        self._checks: list[Callable[[], None]] = []
        with ExitStack() as opened:
            opened.callback(restore_directory)
            opened.callback(self._shared.close)
            opened.callback(self.close_query_data)
            for path in _distinct(sources.tools):
                self._add_file(path)
            self._add(sources.objects, "the argument `tools`")
            for spec in sources.mcp:
                self._add_server(spec, opened)
            if sources.docs:
                self._add_documents(_distinct(sources.docs))
            if self._data:
                for path in self._data:
                    self.pin(f"data/{path.name}", hash_file(path))
                database = self._database = Database(self._data)
                opened.callback(database.close)
                self._add([database.tool()], "the data files")
                self._checks.append(database.check)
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

    def has_data(self, name: str) -> bool:
        """Say whether every task has a data file of this name."""
        return Path(name).name in {path.name for path in self._data}

    def answer_rows(self, task: Task) -> list[list[str]]:
        """Run a task's `answer_sql` on the tables that its agent will have."""
        if task.data and tuple(task.data) not in self._query_data:
            self.close_query_data()
            files = [*self._data, *(self.folder / name for name in task.data)]
            self._query_data[tuple(task.data)] = Database(files)
        if not (database := self._query_data[tuple(task.data)] if task.data else self._database):
            raise InputError("answer_sql needs tables: name their file with --data")
        try:
            return database.rows(task.answer_sql)
        except QueryError as error:
            raise InputError(f"answer_sql: {error}") from error

    def close_query_data(self) -> None:
        while self._query_data:
            self._query_data.popitem()[1].close()

    def new_scope(self) -> Scope:
        return Scope(files=self.project_files, directory=self._directory)

    def episode_tools(self, task: Task, scope: Scope, limit_s: float) -> EpisodeTools:
        """Return the tools for one episode of `task`. A World has `limit_s` to be made."""
        for check in self._checks:
            check()
        tools = {tool.name: tool for tool in self.tools}
        state: Callable[[], dict[str, Any]] = dict
        threads: dict[str, UserThread] = {}
        with ExitStack() as opened:
            if self._world:
                thread = self._thread_for(self._world, opened)
                instance = self._make(self._world, task, thread, scope, limit_s)
                own, state = self._world.tools_of(instance), state_reader(instance, thread, scope)
                tools, threads = tools | own, dict.fromkeys(own, thread)
            if task.data:
                database = Database([*self._data_paths, *map(self._pinned_data, task.data)])
                opened.callback(database.close)
                tools[SQL] = database.tool()
            close = opened.pop_all().close
        return EpisodeTools(list(tools.values()), state, close, scope, self._shared, threads)

    def _thread_for(self, world: World, opened: ExitStack) -> UserThread:
        """Return the file's own thread, unless another episode's World has it."""
        if world.is_async or self._shared.required:
            return self._shared.get()
        if self._shared.lease.acquire(blocking=False):
            opened.callback(self._shared.lease.release)
            return self._shared.get()
        thread = UserThread()
        opened.callback(thread.close)
        return thread

    def _make(
        self, world: World, task: Task, thread: UserThread, scope: Scope, limit_s: float
    ) -> object:
        making = world.make(task.setup, thread, scope)
        try:
            return wait_for(making, limit_s)
        except OutsideFault:
            raise
        except Exception as error:
            if making.done():
                raise InputError(describe_crash(error, world.path)) from error
            making.cancel()
            message = f"{world.path.name}: making a World took over {limit_s:g} s"
            raise OutsideFault(message, "setup_hung") from None

    def _pinned_data(self, name: str) -> Path:
        path = self.root / name
        if not path.is_file() or hash_file(path) != self.files[f"data/{name}"]:
            raise ConditionsChanged(f"{name} changed during the run")
        return path

    def _add_file(self, path: Path) -> None:
        source = import_on(self._shared, path, partial(load_source, path, self.project_files))
        self._directory = source.directory or self._directory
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

    def _add_documents(self, folders: list[Path]) -> None:
        from patternbench.tools.documents import Documents

        documents = Documents(folders)
        self._add(documents.tools(), "the documents")
        self.pin("documents", documents.hash)

    def _add_server(self, spec: str, opened: ExitStack) -> None:
        if find_spec("mcp") is None:
            raise InputError('--mcp needs the MCP SDK. In a clone, run: pip install ".[mcp]"')
        from patternbench.tools.mcp import McpServer

        server = McpServer(spec)
        opened.callback(server.close)
        self._add(server.tools, f"the MCP server {server.name!r}")
        self._checks.append(server.revive)
        # By number, since a command or an address may hold a secret or a home folder.
        self.pin(f"MCP server {len(self._checks)}", server.hash)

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
    needs_approval: Sequence[str] = ()
    # The part of `instructions` that the run gave.
    policy: str = ""
    # What its tasks need in place of the defaults.
    budget: dict[str, float] = field(default_factory=dict)
    num_predict: int | None = None

    @property
    def tools(self) -> list[BaseTool]:
        return self.suite_tools.tools

    @property
    def defaults(self) -> dict[str, float]:
        return self.budget | ({"num_predict": self.num_predict} if self.num_predict else {})

    def info(self) -> SuiteInfo:
        """Hash what results depend on, without defaults, so a new field changes no old hash."""
        examples = [one.model_dump(mode="json", exclude_defaults=True) for one in self.examples]
        groups = self.tool_groups
        return SuiteInfo(
            parts={
                "instructions": fingerprint(self.instructions),
                "examples": fingerprint(examples),
                **({"tool groups": fingerprint([*groups.items()])} if groups else {}),
                **({"budget": fingerprint(self.defaults)} if self.defaults else {}),
                **self.suite_tools.files,
            },
            tasks={
                task.id: fingerprint(task.model_dump(mode="json", exclude_defaults=True))
                for task in self.tasks
            },
            credit=self.credit,
            licence=self.licence,
            defaults=self.defaults,
        )

    def episode_tools(self, task: Task) -> EpisodeTools:
        """Return the tools for one episode of `task`."""
        return self.suite_tools.episode_tools(task, self.suite_tools.new_scope(), IMPORT_LIMIT_S)

    def close(self) -> None:
        """End whatever the tools hold open."""
        self.suite_tools.close()
