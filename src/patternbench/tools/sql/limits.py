"""What the tables, and one query, may cost."""

from collections.abc import Sequence
from pathlib import Path

from patternbench.errors import InputError

SECONDS = 5.0
MEMORY_MB = 512  # Beyond what the tables take.
QUERY_CHARS = 10_000
ROWS = 50
ANSWER_ROWS = 1_000  # Of an `answer_sql`.
CELL_CHARS = 500
OUTPUT_CHARS = 2_000
ERROR_CHARS = 300
DATA_MB = 500  # All files together.
PARQUET_MB = 2_000  # Unpacked.
COLUMNS = 1_000

SQLITE = (".sqlite", ".sqlite3", ".db")

READ_ONLY = "Only a SELECT query can be run. The tables are read-only."
TOO_SLOW = "The query took too long and was stopped. Write a simpler one."
TOO_BIG = "The query needed too much memory and was stopped. Write a simpler one."
DIED = "The database stopped during the query. Write a simpler one."


class QueryError(Exception):
    """A query failed. The message is written for the model."""


def check_size(files: Sequence[Path]) -> None:
    size = 0
    for path in files:
        size += path.stat().st_size
        if size > DATA_MB * 2**20:
            raise InputError(f"{path}: the data files together exceed {DATA_MB} MB")
