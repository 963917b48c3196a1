"""Let one reading statement through, and point the file names in it at their tables.

Both rest on DuckDB's own parser, so that strings and comments are never mistaken for code.
"""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import duckdb

from patternbench.tools.sql.limits import QueryError
from patternbench.tools.sql.quoting import quote

Node = dict[str, Any]

# Other table functions read files or settings, run SQL held in a string, or switch on logs.
TABLE_FUNCTIONS = {"range", "generate_series", "unnest", "json_each", "pragma_table_info"}
SYSTEM_FUNCTIONS = ("current_setting", "write_log", "json_serialize_")
SYSTEM_VIEWS = ("duckdb_", "pg_", "pragma_")

# How a file's name is written, by the kind of node.
SPELLINGS = {
    "BASE_TABLE": r"{}(?!\w)",
    "COLUMN_REF": r"{}(?=\.)",
    "TABLE_FUNCTION": r"read_csv(?:_auto)?\s*\(\s*{}\s*\)",
}


def vet(cursor: duckdb.DuckDBPyConnection, tables: dict[str, str], query: str) -> str:
    """Return the SQL to run. `tables` maps each file's name to its table's."""
    nodes = _parse(cursor, query)
    if (edited := _with_tables(query, nodes, tables)) != query:
        nodes = _parse(cursor, edited)
    known = {name.lower() for name in tables.values()}
    if any(_is_forbidden(node, known) for node in nodes):
        raise QueryError(f"Only these tables can be read: {', '.join(tables.values())}.")
    return edited


def _parse(cursor: duckdb.DuckDBPyConnection, query: str) -> list[Node]:
    [(text,)] = cursor.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    tree = json.loads(text)
    if tree.get("error_type") == "parser":
        raise QueryError(f"Parser Error: {tree['error_message']}")
    if tree["error"] or not tree["statements"]:
        raise QueryError("Only a SELECT query can be run. The tables are read-only.")
    if len(tree["statements"]) > 1:
        raise QueryError("Send one SELECT query at a time.")
    return list(_walk(tree))


def _walk(value: object) -> Iterator[Node]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for child in value:
            yield from _walk(child)


def _with_tables(query: str, nodes: list[Node], tables: dict[str, str]) -> str:
    sql = query.encode()  # DuckDB gives places in bytes.
    places = {n["query_location"]: n["type"] for n in nodes if str(n.get("type")) in SPELLINGS}
    # The tree gives no place for the table of a DESCRIBE.
    for (start, _), (end, _) in pairwise(duckdb.tokenize(query)):
        if sql[start:end].strip().lower() in (b"describe", b"desc", b"summarize"):
            places[end] = "BASE_TABLE"
    # From the end, so that an edit moves no place that is still to come.
    for place in sorted(places, reverse=True):
        for file, table in tables.items():
            name = rf"""(['"`]?)(?:\./)?{re.escape(file)}\1"""
            pattern = SPELLINGS[places[place]].format(name).encode()
            if match := re.match(pattern, sql[place:], re.IGNORECASE):
                sql = sql[:place] + quote(table).encode() + sql[place + match.end() :]
                break
    return sql.decode()


def _is_forbidden(node: Node, known: set[str]) -> bool:
    match node.get("type"):
        case "TABLE_FUNCTION":
            return node["function"].get("function_name", "").lower() not in TABLE_FUNCTIONS
        case "FUNCTION":
            return bool(node["function_name"].lower().startswith(SYSTEM_FUNCTIONS))
        case "BASE_TABLE" | "SHOW_REF":
            name = node["table_name"].lower()
            return name not in known and name.startswith(SYSTEM_VIEWS)
    return False
