"""What one query may cost."""

SECONDS = 5.0
MEMORY_MB = 512  # Beyond what the tables take.
QUERY_CHARS = 10_000
ROWS = 50
CELL_CHARS = 500
OUTPUT_CHARS = 2_000
ERROR_CHARS = 300
DATA_MB = 500  # All files together.

TOO_SLOW = "The query took too long and was stopped. Write a simpler one."
TOO_BIG = "The query needed too much memory and was stopped. Write a simpler one."


class QueryError(Exception):
    """A query failed. The message is written for the model."""
