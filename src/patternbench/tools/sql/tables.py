"""Load data files as tables, and describe them to a model in few tokens."""

import csv
import glob
import re
from collections.abc import Sequence
from pathlib import Path

import duckdb

from patternbench.errors import InputError
from patternbench.tools.sql import limits

# A text column's values are listed when they are this few and this short.
LISTED_VALUES = 6
LISTED_CHARS = 80

TYPE_NAMES = {"VARCHAR": "TEXT", "BIGINT": "INT"}


def load(database: duckdb.DuckDBPyConnection, files: Sequence[Path]) -> dict[str, str]:
    """Make a table of each file. Returns the table's name by the file's."""
    tables: dict[str, str] = {}
    limits.check_size(files)
    for path in files:
        table = re.sub(r"\W+", "_", path.stem)
        if table.lower() in map(str.lower, tables.values()):
            raise InputError(f"{path}: another file also makes the table {table}; rename one")
        read(database, path, table)
        tables[path.name] = table
    return tables


def read(database: duckdb.DuckDBPyConnection, path: Path, table: str) -> None:
    if path.suffix.lower() != ".csv" or not path.is_file():
        raise InputError(f"{path}: data must be a .csv file")
    try:
        _check_shape(path)
        # Only ISO dates are dates: 01/02/2024 stays text rather than be guessed at.
        database.execute(
            f"""CREATE TABLE {quote(table)} AS FROM read_csv(
                ?, header = true, skip = 0, delim = ',', quote = '"', escape = '"', comment = '',
                sample_size = -1, hive_partitioning = false, dateformat = '%Y-%m-%d',
                auto_type_candidates = ['BIGINT', 'DOUBLE', 'DATE', 'TIMESTAMP'],
                timestampformat = '%Y-%m-%d %H:%M:%S')""",
            [glob.escape(str(path))],
        )
        # Spreadsheets save a blank row as bare commas, and it must not be counted.
        columns = database.execute(f"DESCRIBE {quote(table)}").fetchall()
        blank = " AND ".join(f"{quote(column[0])} IS NULL" for column in columns)
        database.execute(f"DELETE FROM {quote(table)} WHERE {blank}")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as CSV UTF-8") from error
    except (duckdb.Error, csv.Error, OSError) as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}") from error


def _check_shape(path: Path) -> None:
    """Refuse, with its line, what DuckDB would misread or reject without saying why."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.reader(file)
        header = next(rows, [])
        if not header or not all(name.strip() for name in header):
            raise InputError(f"{path}: line 1 must name every column, but a name is empty")
        if len(header) == 1 and set(header[0]) & set(";\t"):
            raise InputError(f"{path}: line 1: columns must be separated by commas")
        for row in rows:
            if row and len(row) != len(header):
                cause = f"expected {len(header)} values, as on line 1, but found {len(row)}"
                raise InputError(f"{path}: line {rows.line_num}: {cause}")


def describe(database: duckdb.DuckDBPyConnection, table: str) -> str:
    """For example `marks(subject TEXT ['Biology','Maths'], mark INT)`."""
    columns = []
    for name, kind, *_ in database.execute(f"DESCRIBE {quote(table)}").fetchall():
        values = _values(database, table, name) if kind == "VARCHAR" else ""
        columns.append(f"{_as_typed(database, name)} {TYPE_NAMES.get(kind, kind)}{values}")
    return f"{_as_typed(database, table)}({', '.join(columns)})"


def _values(database: duckdb.DuckDBPyConnection, table: str, column: str) -> str:
    rows = database.execute(
        f"SELECT DISTINCT {quote(column)} FROM {quote(table)} WHERE {quote(column)} IS NOT NULL"
        f" ORDER BY 1 LIMIT {LISTED_VALUES + 1}"
    ).fetchall()
    text = ",".join("'" + value.replace("'", "''") + "'" for (value,) in rows)
    fits = 0 < len(rows) <= LISTED_VALUES and len(text) <= LISTED_CHARS and text.isprintable()
    return f" [{text}]" if fits else ""


def _as_typed(database: duckdb.DuckDBPyConnection, name: str) -> str:
    """A name as a query has to spell it."""
    keyword = database.execute(
        "FROM duckdb_keywords() WHERE keyword_name = ?"
        " AND keyword_category IN ('reserved', 'type_function')",
        [name.lower()],
    ).fetchall()
    return name if name.isidentifier() and not keyword else quote(name)


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
