"""Check, run and render one query of the model's. This runs in the worker process.

The checks use DuckDB's own parser, so strings and comments are never mistaken for code.
"""

import io
import json
import logging
import re
from collections.abc import Callable, Sequence
from ctypes import c_float
from decimal import Decimal
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import duckdb

from patternbench.base.process import serve
from patternbench.tools.json_schema import nested_objects
from patternbench.tools.sql import limits
from patternbench.tools.sql.columns import quote
from patternbench.tools.sql.limits import QueryError
from patternbench.tools.sql.sqlite import SqliteTables
from patternbench.tools.sql.tables import Tables

SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "threads": 1,  # Makes the order of rows, and of additions, the same every time.
    "temp_directory": "",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
}

Node = dict[str, Any]
Result = tuple[list[str], list[list[object]]]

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


class Engine:
    """One in-memory database. Its methods are the jobs of the worker process."""

    def load(self, files: list[str], native_sqlite: bool) -> tuple[str, list[str]]:
        """Return the tables' description, and notes for the user on how the files were read."""
        self._database = duckdb.connect(config=SETTINGS)
        self._database.execute("SET GLOBAL TimeZone = 'UTC'")
        notes = io.StringIO()
        logging.basicConfig(stream=notes, format="%(message)s")
        self._run: Callable[[str, int], Result]
        if native_sqlite:
            source = SqliteTables(Path(files[0]), self._database)
            self._run = source.run
            return source.description, notes.getvalue().splitlines()
        tables = Tables(self._database, [Path(name) for name in files])
        self._run = partial(fetch, self._database, tables.names)
        self._database.execute("SET enable_external_access = false; SET lock_configuration = true")
        return tables.describe(), notes.getvalue().splitlines()

    def query(self, query: str) -> str:
        return render(*self._fetch(query, limits.ROWS + 1))

    def rows(self, query: str) -> list[list[str]]:
        """Return a whole result, with an empty text for NULL."""
        _, rows = self._fetch(query, limits.ANSWER_ROWS + 1)
        if len(rows) > limits.ANSWER_ROWS:
            raise QueryError(f"The result has more than {limits.ANSWER_ROWS:,} rows.")
        return [["" if value is None else show(value) for value in row] for row in rows]

    def _fetch(self, query: str, most: int) -> Result:
        try:
            return self._run(query, most)
        except (duckdb.OutOfMemoryException, MemoryError) as error:
            raise QueryError(limits.TOO_BIG) from error
        except Exception as error:
            raise QueryError(summarise(error)) from error


def main() -> None:
    engine = Engine()
    serve(
        {"load": engine.load, "query": engine.query, "rows": engine.rows},
        dict.fromkeys(["query", "rows"], limits.SECONDS),
    )


def fetch(
    database: duckdb.DuckDBPyConnection, tables: dict[str, str], query: str, most: int
) -> Result:
    with database.cursor() as cursor:  # A fresh session: nothing carries over.
        cursor.execute("BEGIN TRANSACTION READ ONLY")
        query = check_query(cursor, tables, query)
        cursor.execute("SELECT setseed(0)").fetchall()
        columns = cursor.execute(query).description
        singles = [str(column[1]) == "FLOAT" for column in columns]
        rows = [
            [narrow(value) if single else value for value, single in zip(row, singles, strict=True)]
            for row in cursor.fetchmany(most)
        ]
        return [column[0] for column in columns], rows


def summarise(error: Exception) -> str:
    """Keep the cause and near names; drop its echo of the query and lists of overloads."""
    text = re.split(r"\nLINE \d+:|Candidate functions:", str(error))[0]
    return shorten(" ".join(text.split()), limits.ERROR_CHARS)


def check_query(cursor: duckdb.DuckDBPyConnection, tables: dict[str, str], query: str) -> str:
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
        raise QueryError(limits.READ_ONLY)
    if len(tree["statements"]) > 1:
        raise QueryError("Send one SELECT query at a time.")
    return list(nested_objects(tree))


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


def render(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    if not rows:
        return "(no rows)"
    if len(rows) == len(columns) == 1:
        # Bare, so that a plan can put it into a later call.
        return shorten(show(rows[0][0]), limits.OUTPUT_CHARS) or "(empty text)"
    lines = [shorten(_line(columns), limits.OUTPUT_CHARS // 3)]
    room = limits.OUTPUT_CHARS - len(lines[0]) - 100  # The rest is for the closing note.
    for row in rows[: limits.ROWS]:
        line = _line(row)
        if len(line) > room and len(lines) > 1:
            break
        lines.append(shorten(line, room))
        room -= len(line) + 1
    if (shown := len(lines) - 1) < len(rows):
        lines.append(f"(cut: more rows follow these {shown}; filter or aggregate)")
    return "\n".join(lines)


def _line(values: Sequence[object]) -> str:
    cells = (shorten(show(value), limits.CELL_CHARS) for value in values)
    return " | ".join(
        json.dumps(cell, ensure_ascii=False) if set(cell) & set("|\r\n") else cell for cell in cells
    )


def narrow(value: object) -> object:
    """Return a 32-bit float as its shortest decimal: Python widens 80.1 to 80.0999984741211."""
    if isinstance(value, float):
        for digits in range(1, 10):
            short = float(f"{value:.{digits}g}")
            if c_float(short).value == value:
                return short
    return value


def show(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case float():
            return _float(value)
        case Decimal():
            return f"{value:f}"
        case list() | tuple():
            return f"[{', '.join(map(show, value))}]"
        case dict():
            return "{" + ", ".join(f"{key}: {show(item)}" for key, item in value.items()) + "}"
    return str(value)


def _float(value: float) -> str:
    """Format to twelve significant digits, to hide binary noise. A large amount keeps its cents."""
    if 1e10 <= abs(value) < 1e16:
        return f"{value:.2f}".rstrip("0").rstrip(".")
    text = f"{value + 0.0:.12g}"  # Adding zero turns -0 into 0.
    return f"{Decimal(text):f}" if 1e-9 <= abs(value) < 1 else text


def shorten(text: str, limit: int) -> str:
    mark = "… (cut)"
    return text if len(text) <= limit else text[: limit - len(mark)] + mark
