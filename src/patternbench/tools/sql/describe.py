"""Describe a table to a model in few tokens."""

import duckdb

from patternbench.tools.sql.quoting import literal, quote

# A text column's values are listed when they are this few and this short.
LISTED_VALUES = 6
LISTED_CHARS = 80

TYPE_NAMES = {"VARCHAR": "TEXT", "BIGINT": "INT"}


def describe(database: duckdb.DuckDBPyConnection, table: str, remarks: dict[str, str]) -> str:
    """For example `marks(subject TEXT ['Biology','Maths'], mark INT)`."""
    columns = []
    for name, kind, *_ in database.execute(f"DESCRIBE {quote(table)}").fetchall():
        values = _values(database, table, name) if kind == "VARCHAR" else ""
        values += f" /* {remarks[name]} */" if name in remarks else ""
        columns.append(f"{_as_typed(database, name)} {TYPE_NAMES.get(kind, kind)}{values}")
    remark = f" /* {remarks['']} */" if "" in remarks else ""
    return f"{_as_typed(database, table)}({', '.join(columns)}){remark}"


def _values(database: duckdb.DuckDBPyConnection, table: str, column: str) -> str:
    rows = database.execute(
        f"SELECT DISTINCT {quote(column)} FROM {quote(table)} WHERE {quote(column)} IS NOT NULL"
        f" ORDER BY 1 LIMIT {LISTED_VALUES + 1}"
    ).fetchall()
    text = ",".join(literal(value) for (value,) in rows)
    fits = 0 < len(rows) <= LISTED_VALUES and len(text) <= LISTED_CHARS and text.isprintable()
    return f" [{text}]" if fits else ""


def _as_typed(database: duckdb.DuckDBPyConnection, name: str) -> str:
    """A name as a query has to spell it."""
    keyword = database.execute(
        f"FROM duckdb_keywords() WHERE keyword_name = {literal(name.lower())}"
        " AND keyword_category IN ('reserved', 'type_function')"
    ).fetchall()
    return name if name.isidentifier() and not keyword else quote(name)
