"""A tool that lets a model query data files with SQL, and do nothing else."""

import logging
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from patternbench.errors import IncompleteError, InputError, naming
from patternbench.tools.sql import limits
from patternbench.tools.sql.limits import QueryError
from patternbench.worker import JobError, Worker, WorkerDied

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

__all__ = ["Database"]


class Database:
    """The files' tables, held in the memory of a worker process. One query runs at a time."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = [path.absolute() for path in files]
        self._versions = [_version(path) for path in self._files]
        self._lock = threading.Lock()
        self._closed = False
        for note in self._start_worker():
            _warn_once(note)

    def tool(self) -> "BaseTool":
        """Return the `sql` tool, with its worker ready."""
        # The worker imports this package too, and must start fast.
        from langchain_core.tools import StructuredTool

        def sql(query: str) -> str:
            return self._query(query)

        # Taking the lock every time would stall the caller behind another episode's slow query.
        if self._closed:
            with self._lock:
                self._closed = False
                self._restart_if_dead()
        description = f"Run one DuckDB SELECT query. Tables:\n{self._schema}"
        return StructuredTool.from_function(sql, description=description)

    def close(self) -> None:
        """Stop the worker, along with any query that is running."""
        self._closed = True
        self._worker.kill()
        with self._lock:
            self._worker.kill()  # A query may have been replacing the worker just then.

    def _query(self, query: str) -> str:
        with self._lock:
            if self._closed:
                raise QueryError("The database is closed.")
            if len(query) > limits.QUERY_CHARS:
                raise QueryError(f"The query is longer than {limits.QUERY_CHARS} characters.")
            self._restart_if_dead()
            try:
                return str(self._worker.call("query", [query], limits.SECONDS, self._memory_limit))
            except JobError as error:
                if str(error) == limits.TOO_BIG:
                    self._worker.kill()  # Memory that it kept would count against the next query.
                raise QueryError(str(error)) from error
            except TimeoutError as error:
                raise QueryError(limits.TOO_SLOW) from error
            except MemoryError as error:
                raise QueryError(limits.TOO_BIG) from error
            except WorkerDied as error:
                raise QueryError(limits.DIED) from error
            finally:
                # The restart is timed with the query that caused it, and not with a later one.
                self._restart_if_dead()

    def _restart_if_dead(self) -> None:
        if self._closed or self._worker.alive:
            return
        self._worker.kill()
        for path, version in zip(self._files, self._versions, strict=True):
            if _version(path) != version:
                raise InputError(f"{path.name}: the file changed during the run")
        self._start_worker()

    def _start_worker(self) -> list[str]:
        """Load the tables. Returns notes for the user on how the files were read."""
        worker = Worker("patternbench.tools.sql.query", quiet=True)
        try:
            self._schema, notes = worker.call("load", [list(map(str, self._files))])
        except JobError as error:
            worker.kill()
            raise InputError(str(error)) from error
        except WorkerDied as error:
            raise IncompleteError(
                "The SQL worker died while loading its tables. Is memory short?"
            ) from error
        self._worker, self._memory_limit = worker, worker.memory() + limits.MEMORY_MB * 2**20
        return list(notes)


@cache
def _warn_once(note: str) -> None:
    """Log a note once, since a task's own tables are loaded again for each of its episodes."""
    logging.getLogger(__name__).warning(note)


def _version(path: Path) -> tuple[int, int]:
    with naming(path):
        status = path.stat()
    return status.st_size, status.st_mtime_ns
