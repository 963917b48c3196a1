"""A loaded suite: its tasks, and its tools from Python files, data files and MCP servers."""

import hashlib
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from langchain_core.tools import BaseTool

from patternbench.base.pins import ABSENT, hash_path, with_wal
from patternbench.base.source import fingerprint
from patternbench.base.threads import CallThread
from patternbench.base.workers import call_in_worker
from patternbench.episode.schemas import ToolSpec, describe_tools
from patternbench.errors import ConditionsChanged, InputError, naming
from patternbench.records.manifest import SuiteInfo
from patternbench.records.task import Example, Task
from patternbench.tools.loading import LoadedTools, ToolCode
from patternbench.tools.sql import Database
from patternbench.tools.sql.limits import QueryError, check_size
from patternbench.tools.world import WorldShape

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
    docs: Sequence[Path] = ()
    # What the code reads for itself, and the results therefore depend on.
    files: Sequence[Path] = ()
    # If the code is to run in this process and not in workers, the thread for it.
    thread: CallThread | None = None

    @property
    def give_tools(self) -> bool:
        return bool(self.tools or self.data or self.mcp or self.objects or self.docs)

    def __add__(self, other: "ToolSources") -> "ToolSources":
        lists = ("tools", "data", "mcp", "objects", "docs", "files")
        both = {name: [*getattr(self, name), *getattr(other, name)] for name in lists}
        return ToolSources(**both, thread=self.thread or other.thread)


@dataclass(frozen=True)
class CodeDescription:
    """What the harness knows of a suite's code, without having imported it."""

    # Each tool, with where it came from.
    specs: list[tuple[ToolSpec, str]]
    hashes: list[tuple[str, str]]
    warnings: list[str]
    world: WorldShape | None
    needs_approval: list[str]

    @classmethod
    def of(cls, loaded: LoadedTools) -> "CodeDescription":
        specs = [(_spec(tool, origin), origin) for tool, origin in loaded.tools]
        world = loaded.world.shape() if loaded.world else None
        return cls(specs, loaded.hashes, loaded.warnings, world, loaded.needs_approval)


def describe_code(code: ToolCode) -> CodeDescription:
    with closing(LoadedTools(code)) as loaded:
        return CodeDescription.of(loaded)


def _spec(tool: BaseTool, origin: str) -> ToolSpec:
    """Raise InputError for a tool that cannot be shown to a model, before a pattern is blamed."""
    try:
        describe_tools([spec := ToolSpec.of(tool)])
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
        raise InputError(f"{origin}: the tool {tool.name!r} has an invalid schema") from error
    return spec


class SuiteTools:
    """Users' code is described here and loaded in workers. SQL and documents stay loaded here.

    `folder` is what the paths in tasks are relative to.
    """

    def __init__(self, sources: ToolSources, folder: Path) -> None:
        self.folder = folder
        self.specs: dict[str, ToolSpec] = {}
        # Each tool's name, and where it came from.
        self.names: dict[str, str] = {}
        # The hash of each file and server that results depend on.
        self.files: dict[str, str] = {}
        # The tools that are ours and read-only, which all episodes share.
        self.shared: dict[str, BaseTool] = {}
        self.code = ToolCode(tuple(_distinct(sources.tools)), tuple(sources.mcp))
        # The code itself, if it runs in this process.
        self.loaded: LoadedTools | None = None
        self._watched: dict[Path, str] = {}
        self._database: Database | None = None
        # The tables of the last task that had both its own data and an `answer_sql`.
        self._query_data: dict[tuple[str, ...], Database] = {}
        self.data = _distinct(sources.data)
        with ExitStack() as opened:
            opened.callback(self.close_query_data)
            # Before the code, which may change the working directory if it runs here.
            shared = self._open_shared(sources, opened)
            began = time.monotonic()
            described = self._describe(sources, opened)
            self.import_s, self.world = time.monotonic() - began, described.world
            # Those that the graph which lent them runs only after an approval.
            self.needs_approval = described.needs_approval
            self.code = replace(self.code, hashes=tuple(described.hashes))
            for warning in described.warnings:
                logging.getLogger(__name__).warning(warning)
            for name, digest in described.hashes:
                self.pin(name, digest)
            for spec, origin in [*described.specs, *shared]:
                self._claim(spec.name, origin)
                self.specs[spec.name] = spec
            self.close = opened.pop_all().close

    def _describe(self, sources: ToolSources, opened: ExitStack) -> CodeDescription:
        if sources.thread:
            self.loaded = sources.thread.load(partial(LoadedTools, self.code, sources.objects))
            return CodeDescription.of(opened.enter_context(closing(self.loaded)))
        if self.code.is_builtin:
            return describe_code(self.code)
        return call_in_worker(
            ", ".join(map(str, self.code.files)) or "--mcp", describe_code, self.code
        )

    def _open_shared(self, sources: ToolSources, opened: ExitStack) -> list[tuple[ToolSpec, str]]:
        tools: list[tuple[BaseTool, str]] = []
        for path in _distinct(sources.files):
            self.pin(f"files/{path.resolve().name}", self.watch(path))
        if sources.docs:
            from patternbench.tools.documents import Documents

            documents = Documents(_distinct(sources.docs))
            tools += [(tool, "the documents") for tool in documents.tools()]
            self.pin("documents", documents.hash)
        if self.data:
            for path in self.data:
                self.pin(f"data/{path.name}", hash_file(path))
            self._database = opened.enter_context(closing(Database(self.data)))
            self.data = [path.absolute() for path in self.data]
            tools.append((self._database.tool(), "the data files"))
        self.shared = {tool.name: tool for tool, _ in tools}
        return [(_spec(tool, origin), origin) for tool, origin in tools]

    def watch(self, path: Path) -> str:
        """Have `edited` notice a change to a file or a folder. Return its hash."""
        if (digest := hash_path(path)) == ABSENT:
            raise InputError(f"{path}: no such file or folder, or it cannot be read")
        return self._watched.setdefault(path.absolute(), digest)

    def edited(self) -> str | None:
        """Name a watched file that is no longer as it was."""
        return next((p.name for p, was in self._watched.items() if hash_path(p) != was), None)

    def pin(self, name: str, digest: str) -> None:
        """Have runs record one more thing that their results depend on."""
        if self.files.setdefault(name, digest) != digest:
            raise InputError(f"two files are named {name.rpartition('/')[2]!r}: rename one")

    def admit(self, task: Task) -> None:
        """Check that the task can have its tools, and pin its own data."""
        if self.world:
            self.world.check(task.setup, task.state is not None)
        elif task.setup or task.state is not None:
            raise InputError(
                "setup and state need a class named World, in the tools file or in a graph that "
                "--tools names"
            )
        for name in task.data:
            self._claim(SQL, "the data files", again=True)
            if f"data/{name}" not in self.files:
                self.pin(f"data/{name}", hash_file(self.folder / name))

    def has_data(self, name: str) -> bool:
        """Say whether every task has a data file of this name."""
        return Path(name).name in {path.name for path in self.data}

    def answer_rows(self, task: Task) -> list[list[str]]:
        """Run a task's `answer_sql` on the tables that its agent will have."""
        if task.data and tuple(task.data) not in self._query_data:
            self.close_query_data()
            files = [*self.data, *(self.folder / name for name in task.data)]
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

    @contextmanager
    def shared_for(self, task: Task) -> Iterator[dict[str, BaseTool]]:
        """Yield the shared tools, with the task's own tables if it has any."""
        if not task.data:
            yield self.shared
            return
        with closing(Database([*self.data, *map(self._pinned_data, task.data)])) as database:
            yield self.shared | {SQL: database.tool()}

    def _pinned_data(self, name: str) -> Path:
        path = self.folder / name
        if not path.is_file() or hash_file(path) != self.files[f"data/{name}"]:
            raise ConditionsChanged(f"{name} changed during the run")
        return path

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
        for part in with_wal(path):
            with part.open("rb") as file:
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
    # What its tasks need in place of the defaults.
    budget: dict[str, float] = field(default_factory=dict)
    num_predict: int | None = None
    # The run's file of instructions, with which `instructions` ends.
    policy: str = ""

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

    def close(self) -> None:
        """End whatever the tools hold open."""
        self.suite_tools.close()
