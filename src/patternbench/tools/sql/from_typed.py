"""Make tables of Parquet and SQLite files, whose values already have types."""

import glob
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from uuid import uuid4

import duckdb

from patternbench.errors import InputError
from patternbench.sheets.header import column_names
from patternbench.tools.sql import limits
from patternbench.tools.sql.columns import Column
from patternbench.tools.sql.quoting import literal, quote
from patternbench.tools.sql.staging import keep, stage


def load_parquet(database: duckdb.DuckDBPyConnection, path: Path, table: str) -> None:
    file = literal(glob.escape(str(path)))
    # A small file can unpack to more than fits in memory.
    [(size,)] = database.execute(
        "SELECT sum(greatest(total_uncompressed_size, 8 * num_values))"
        f" FROM parquet_metadata({file})"
    ).fetchall()
    if (size or 0) > limits.PARQUET_MB * 2**20:
        raise InputError(f"{path}: over {limits.PARQUET_MB:,} MB when unpacked")
    database.execute(
        f"CREATE TABLE {quote(table)} AS FROM read_parquet({file}, hive_partitioning = false)"
    )


def open_sqlite(path: Path) -> sqlite3.Connection:
    # DuckDB's own reader is an extension that it would have to download.
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)


def sqlite_tables(source: sqlite3.Connection) -> list[str]:
    found = source.execute(
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
        " AND sql NOT LIKE 'CREATE VIRTUAL%' ORDER BY name"
    )
    return [name for (name,) in found]


def load_sqlite(
    database: duckdb.DuckDBPyConnection, source: sqlite3.Connection, name: str, table: str
) -> None:
    """Types follow the values, since SQLite does not hold a column to its declared type."""
    cursor = source.execute(f"SELECT * FROM {quote(name)}")
    names = column_names([column[0] for column in cursor.description])
    kinds: list[set[type]] = [set() for _ in names]
    null = uuid4().hex  # An empty text is not NULL here.

    def rows() -> Iterator[list[object]]:
        for row in cursor:
            for seen, value in zip(kinds, row, strict=True):
                seen.add(type(value))
            yield [null if v is None else v.hex() if isinstance(v, bytes) else v for v in row]

    stage(database, rows(), len(names), null)
    columns = {}
    for at, (title, seen) in enumerate(zip(names, kinds, strict=True)):
        seen.discard(type(None))
        column = Column(database, f"c{at}")
        if seen and seen <= {int, float}:
            columns[title] = f"{column.name}::{'DOUBLE' if float in seen else 'BIGINT'}"
        else:
            columns[title] = (seen and column.dates().get("year first")) or column.name
    keep(database, table, columns)
