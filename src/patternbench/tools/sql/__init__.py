"""A tool that lets a model query data files with SQL, and do nothing else."""

import logging
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from patternbench.errors import InputError
from patternbench.files import naming
from patternbench.tools.sql.limits import QueryError
from patternbench.tools.sql.process import Worker

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

__all__ = ["Database"]


class Database:
    """The files' tables, held in the memory of a worker process. Queries take turns."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = [path.absolute() for path in files]
        self._versions = [_version(path) for path in self._files]
        self._turn = threading.Lock()
        self._closed = False
        self._worker = Worker(self._files)
        for note in self._worker.notes:
            _warn_once(note)

    def tool(self) -> "BaseTool":
        """The `sql` tool, with its worker ready."""
        # The worker imports this package too, and must start fast.
        from langchain_core.tools import StructuredTool

        def sql(query: str) -> str:
            return self._query(query)

        # Waiting for a turn here would stall the caller behind another episode's slow query.
        if self._closed:
            with self._turn:
                self._closed = False
                self._revive()
        description = f"Run one DuckDB SELECT query. Tables:\n{self._worker.schema}"
        return StructuredTool.from_function(sql, description=description)

    def close(self) -> None:
        """Stop the worker, along with any query that is running."""
        self._closed = True
        self._worker.kill()
        with self._turn:
            self._worker.kill()  # A query may have been replacing the worker just then.

    def _query(self, query: str) -> str:
        with self._turn:
            if self._closed:
                raise QueryError("The database is closed.")
            self._revive()
            try:
                return self._worker.ask(query)
            finally:
                # The query that cost a worker its life pays for the next, not a later query.
                self._revive()

    def _revive(self) -> None:
        if self._closed or self._worker.alive:
            return
        self._worker.kill()
        for path, version in zip(self._files, self._versions, strict=True):
            if _version(path) != version:
                raise InputError(f"{path.name}: the file changed during the run")
        self._worker = Worker(self._files)


@cache
def _warn_once(note: str) -> None:
    """A task's own tables are loaded again for each of its episodes."""
    logging.getLogger(__name__).warning(note)


def _version(path: Path) -> tuple[int, int]:
    with naming(path):
        status = path.stat()
    return status.st_size, status.st_mtime_ns
