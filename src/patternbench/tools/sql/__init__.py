"""A tool that lets a model query data files with SQL, and do nothing else."""

import logging
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from patternbench.base.channel import ProcessDied
from patternbench.base.pins import hash_path
from patternbench.base.process import KillableProcess, python_running, spawn
from patternbench.errors import IncompleteError, InputError, naming
from patternbench.tools import ToolLost, excluding_time
from patternbench.tools.sql import limits
from patternbench.tools.sql.limits import QueryError

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

__all__ = ["Database"]


class Database:
    """The files' tables, held in the memory of a worker process. One query runs at a time."""

    def __init__(self, files: Sequence[Path]) -> None:
        # Beside other files, a SQLite file's tables are copied into DuckDB, so that they can be
        # joined.
        self._sqlite = len(files) == 1 and files[0].suffix.lower() in limits.SQLITE
        self._files = [path.absolute() for path in files]
        for path in self._files:
            with naming(path):
                path.stat()
        self._versions = {path: hash_path(path) for path in self._files}
        self._lock = threading.Lock()
        self._closed = False
        for note in self._start_worker():
            _warn_once(note)

    def tool(self) -> "BaseTool":
        """Return the `sql` tool."""
        # The worker imports this package too, and must start fast.
        from patternbench.tools.sql.tool import SqlTool

        def sql(query: str) -> str:
            return str(self._query("query", query))

        description = (
            f"Run one {'SQLite' if self._sqlite else 'DuckDB'} SELECT query. "
            f"Tables:\n{self._schema}"
        )
        return SqlTool.from_function(sql, description=description, rows=self.rows)

    def rows(self, query: str) -> list[list[str]]:
        """Return a query's whole result. Raises QueryError."""
        return list(self._query("rows", query))

    def close(self) -> None:
        """Stop the worker, along with any query that is running."""
        self._closed = True
        self._worker.kill()
        with self._lock:
            self._worker.kill()  # A query may have been replacing the worker just then.

    def _query(self, job: str, query: str) -> Any:
        if len(query) > limits.QUERY_CHARS:
            raise QueryError(f"The query is longer than {limits.QUERY_CHARS} characters.")
        with excluding_time():
            self._lock.acquire()
        try:
            with suppress(ProcessDied):
                return self._send(job, query)
            if not self._closed:
                _warn_once("The SQL worker died during a query, which was run again.")
            # If it dies again, the query is the cause, and not the machine.
            return self._send(job, query)
        except ProcessDied as error:
            raise QueryError(limits.DIED) from error
        finally:
            self._lock.release()

    def _send(self, job: str, query: str) -> Any:
        if self._closed:
            raise QueryError("The database is closed.")
        self._restart_if_dead()
        try:
            return self._worker.call(job, query, seconds=limits.SECONDS, memory=self._memory_limit)
        except QueryError as error:
            if str(error) == limits.TOO_BIG:
                self._worker.kill()  # Memory that it kept would count against the next query.
            raise
        except TimeoutError as error:
            raise QueryError(limits.TOO_SLOW) from error
        except MemoryError as error:
            raise QueryError(limits.TOO_BIG) from error

    def _restart_if_dead(self) -> None:
        if self._worker.alive:
            return
        with excluding_time():
            self._worker.kill()
            for path, version in self._versions.items():
                if hash_path(path) != version:
                    raise ToolLost(f"{path.name} changed during the run", "changed")
            try:
                self._start_worker()
            except (InputError, IncompleteError) as error:
                raise ToolLost(str(error)) from error

    def _start_worker(self) -> list[str]:
        """Load the tables. Returns notes for the user on how the files were read."""
        worker = KillableProcess(spawn(python_running("patternbench.tools.sql.query"), quiet=True))
        try:
            self._schema, notes = worker.call("load", list(map(str, self._files)), self._sqlite)
        except Exception as error:
            worker.kill()
            if isinstance(error, InputError | QueryError):
                raise InputError(str(error)) from error
            raise IncompleteError(
                "The SQL worker died while loading its tables. Is memory short?"
            ) from error
        self._worker, self._memory_limit = worker, worker.memory() + limits.MEMORY_MB * 2**20
        return list(notes)


@cache
def _warn_once(note: str) -> None:
    """Log a note once, since a task's own tables are loaded again for each of its episodes."""
    logging.getLogger(__name__).warning(note)
