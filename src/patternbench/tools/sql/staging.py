"""Copy rows from Python into DuckDB as text. A file is far quicker for this than INSERT."""

import csv
import glob
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import duckdb

from patternbench.tools.sql.quoting import literal, quote

# No table of a file has a space in its name.
STAGED = '"staged rows"'


def stage(
    database: duckdb.DuckDBPyConnection,
    rows: Iterable[Sequence[object]],
    width: int,
    null: str = "",
) -> None:
    """Make the table STAGED, with the columns c0, c1... and NULL in place of `null`."""
    columns = ", ".join(f"c{at}: 'VARCHAR'" for at in range(width))
    with tempfile.TemporaryDirectory(prefix="patternbench-") as folder:
        path = Path(folder) / "rows.csv"
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, quoting=csv.QUOTE_ALL).writerows(rows)
        database.execute(
            f"""CREATE OR REPLACE TEMP TABLE {STAGED} AS FROM read_csv(
                {literal(glob.escape(str(path)))}, auto_detect = false, header = false,
                delim = ',', quote = '"', escape = '"', new_line = '\\r\\n',
                nullstr = {literal(null)}, hive_partitioning = false, max_line_size = 16000000,
                columns = {{{columns}}})"""
        )


def keep(database: duckdb.DuckDBPyConnection, table: str, columns: dict[str, str]) -> None:
    """Turn the staged rows into `table`. `columns` has the expression for each name."""
    select = ", ".join(f"{expression} AS {quote(name)}" for name, expression in columns.items())
    database.execute(f"CREATE TABLE {quote(table)} AS SELECT {select} FROM {STAGED}")
    database.execute(f"DROP TABLE {STAGED}")
