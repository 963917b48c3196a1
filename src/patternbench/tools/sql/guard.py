"""Let one reading statement through, and point the file names in it at their tables.

Both work on DuckDB's own parse tree, so that strings and comments are never mistaken for code.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import duckdb

from patternbench.tools.sql.limits import QueryError
from patternbench.tools.sql.tables import quote

Node = dict[str, Any]

# Other table functions read files or settings, run SQL held in a string, or switch on logs.
TABLE_FUNCTIONS = {"range", "generate_series", "unnest", "json_each", "pragma_table_info"}
SYSTEM_FUNCTIONS = ("current_setting", "write_log", "json_serialize_")
SYSTEM_VIEWS = ("duckdb_", "pg_", "pragma_")


def vet(cursor: duckdb.DuckDBPyConnection, tables: dict[str, str], query: str) -> str:
    """Return the SQL to run. `tables` maps each file's name to its table's."""
    [(text,)] = cursor.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    tree = json.loads(text)
    if tree.get("error_type") == "parser":
        raise QueryError(f"Parser Error: {tree['error_message']}")
    if tree["error"] or not tree["statements"]:
        raise QueryError("Only a SELECT query can be run. The tables are read-only.")
    if len(tree["statements"]) > 1:
        raise QueryError("Send one SELECT query at a time.")

    sql = query.encode()  # The tree gives places in bytes.
    known = {name.lower() for name in tables.values()}
    # From the end, so that an edit moves no place that is still to come.
    for place, node in sorted(dict(_references(tree)).items(), reverse=True):
        if edited := _with_table(sql[place:], node, tables):
            sql = sql[:place] + edited
    for node in _walk(tree):
        if _is_forbidden(node, known) and not _reads_table(query, node, tables):
            names = ", ".join(tables.values())
            raise QueryError(f"Only these tables can be read: {names}.")
    return sql.decode()


def _walk(value: object) -> Iterator[Node]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for child in value:
            yield from _walk(child)


def _references(tree: Node) -> Iterator[tuple[int, Node]]:
    for node in _walk(tree):
        if node.get("type") in ("BASE_TABLE", "TABLE_FUNCTION", "COLUMN_REF"):
            yield node["query_location"], node


def _with_table(rest: bytes, node: Node, tables: dict[str, str]) -> bytes | None:
    """If `rest` starts with a reference to a file, the same text with its table instead."""
    for file, table in tables.items():
        name = rf"""(['"`]?)(?:\./)?{re.escape(file)}\1"""
        pattern = {
            "BASE_TABLE": rf"{name}(?!\w)",
            "COLUMN_REF": rf"{name}(?=\.)",
            "TABLE_FUNCTION": rf"read_csv(?:_auto)?\s*\(\s*{name}\s*\)",
        }[node["type"]]
        if match := re.match(pattern.encode(), rest, re.IGNORECASE):
            return quote(table).encode() + rest[match.end() :]
    return None


def _reads_table(query: str, node: Node, tables: dict[str, str]) -> bool:
    rest = query.encode()[node["query_location"] :]
    return node["type"] != "FUNCTION" and _with_table(rest, node, tables) is not None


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
