"""Query a SQLite file with SQLite's own engine, whose dialect differs from DuckDB's."""

import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb

from patternbench.errors import InputError
from patternbench.tools.sql import limits
from patternbench.tools.sql.columns import quote
from patternbench.tools.sql.limits import READ_ONLY, QueryError
from patternbench.tools.sql.tables import (
    as_typed,
    listed_values,
    open_sqlite,
    report_numbers_in_text,
    sqlite_names,
)

READING = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
PRAGMAS = ("table_info", "table_xinfo", "foreign_key_list", "data_version")


class SqliteTables:
    """A copy of the file in memory, so that no query can touch it and no edit alters a run."""

    def __init__(self, path: Path, helper: duckdb.DuckDBPyConnection) -> None:
        self._database = sqlite3.connect(":memory:", isolation_level=None)
        self._database.text_factory = lambda data: data.decode(errors="replace")
        limits.check_size([path])
        try:
            with closing(open_sqlite(path)) as source:
                source.backup(self._database)
            names = sqlite_names(self._database, "table", "view")
            self.description = "\n".join(self._describe(path, name, helper) for name in names)
        except sqlite3.Error as error:
            raise InputError(f"{path}: {error}") from error
        if not names:
            raise InputError(f"{path}: the file is empty")
        self._database.executescript("PRAGMA query_only = ON; PRAGMA temp_store = MEMORY")
        self._database.set_authorizer(_authorise)

    def _describe(self, path: Path, table: str, helper: duckdb.DuckDBPyConnection) -> str:
        database, columns = self._database, []
        keys = database.execute(f"PRAGMA foreign_key_list({quote(table)})").fetchall()
        references = {key[3]: f"{key[2]}({key[4]})" if key[4] else key[2] for key in keys}
        for _, name, kind, *_ in database.execute(f"PRAGMA table_info({quote(table)})").fetchall():
            words = f"{as_typed(helper, name)} {kind}".strip()
            if any(word in kind.upper() for word in ("CHAR", "CLOB", "TEXT")):
                words += listed_values(database, table, name)
                report_numbers_in_text(database, helper, path, table, name)
            columns.append(
                words + (f" REFERENCES {references[name]}" if name in references else "")
            )
        return f"{as_typed(helper, table)}({', '.join(columns)})"

    def run(self, query: str, most: int) -> tuple[list[str], list[list[object]]]:
        try:
            with closing(self._database.execute(query)) as cursor:
                if not cursor.description:
                    raise QueryError(READ_ONLY)
                rows = [
                    [v.hex() if isinstance(v, bytes) else v for v in row]
                    for row in cursor.fetchmany(most)
                ]
                return [column[0] for column in cursor.description], rows
        except sqlite3.DatabaseError as error:
            if "authoriz" in str(error):
                raise QueryError(READ_ONLY) from error
            raise


def _authorise(action: int, first: str | None, second: str | None, *_: object) -> int:
    allowed = action in READING or (
        action == sqlite3.SQLITE_PRAGMA and str(first).lower() in PRAGMAS
    )
    # A table function such as `json_each` asks for this once. `query_only` still forbids writing.
    allowed |= action == sqlite3.SQLITE_UPDATE and first == "sqlite_master"
    loads = action == sqlite3.SQLITE_FUNCTION and second in ("load_extension", "fts3_tokenizer")
    return sqlite3.SQLITE_OK if allowed and not loads else sqlite3.SQLITE_DENY
