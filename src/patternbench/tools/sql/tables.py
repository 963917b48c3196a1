"""Load data files as tables, name them, and describe them to the model."""

import glob
import logging
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import duckdb

from patternbench.base.sheets import DELIMITED, WORKBOOKS, read_sheets
from patternbench.base.sheets.sheet import (
    TOTAL,
    Number,
    Row,
    Sheet,
    Shown,
    column_names,
    find_header,
)
from patternbench.base.source import is_builtin
from patternbench.errors import InputError
from patternbench.tools.sql import limits
from patternbench.tools.sql.columns import (
    Cells,
    Column,
    choose,
    keep,
    literal,
    number_in_text,
    quote,
    stage,
)

log = logging.getLogger(__name__)

DOTTED = re.compile(r"[-+−]?[1-9]\d{0,2}\.\d{3}")

# A text column's values are listed when they are this few and this short.
LISTED_VALUES = 6
LISTED_CHARS = 80

TYPE_NAMES = {"VARCHAR": "TEXT", "BIGINT": "INT"}

Connection = duckdb.DuckDBPyConnection | sqlite3.Connection


class Tables:
    def __init__(self, database: duckdb.DuckDBPyConnection, files: Sequence[Path]) -> None:
        self._database = database
        # Each table's name, by the file or the part of a file that it came from.
        self.names: dict[str, str] = {}
        self._remarks: dict[str, dict[str, str]] = {}
        limits.check_size(files)
        for path in files:
            before = len(self.names)
            try:
                self._load(path)
            except (duckdb.Error, sqlite3.Error, OSError) as error:
                raise InputError(f"{path}: {str(error).splitlines()[0]}") from error
            if len(self.names) == before:
                raise InputError(f"{path}: the file is empty")
            if is_builtin(path):
                continue  # The built-in suite has numbers in text on purpose.
            for table in list(self.names.values())[before:]:
                self._report_numbers_in_text(path, table)

    def _report_numbers_in_text(self, path: Path, table: str) -> None:
        for name, kind, *_ in self._database.execute(f"DESCRIBE {quote(table)}").fetchall():
            if kind == "VARCHAR" and name not in self._remarks.get(table, {}):
                report_numbers_in_text(self._database, self._database, path, table, name)

    def describe(self) -> str:
        return "\n".join(
            describe(self._database, table, self._remarks.get(table, {}))
            for table in self.names.values()
        )

    def _load(self, path: Path) -> None:
        suffix = path.suffix.lower()
        if suffix in DELIMITED + WORKBOOKS:
            sheets = [sheet for sheet in read_sheets(path) if sheet.top]
            for sheet in sheets:
                table = self._name(path, sheet.name if len(sheets) > 1 else "")
                self._remarks[table] = load_sheet(self._database, sheet, table)
        elif suffix == ".parquet":
            load_parquet(self._database, path, self._name(path))
        elif suffix in limits.SQLITE:
            with closing(open_sqlite(path)) as source:
                for name in sqlite_names(source, "table"):
                    load_sqlite(self._database, source, name, self._name(path, name))
        else:
            raise InputError(f"{path}: save data as .csv, .tsv, .xlsx, .parquet or .sqlite")

    def _name(self, path: Path, part: str = "") -> str:
        """Name a table. A part takes its own name if that is free, and otherwise its file's too."""
        key = f"{path.name}/{part}" if part else path.name
        taken = {name.lower() for name in self.names.values()}
        for choice in [part, f"{path.stem}_{part}"] if part else [path.stem]:
            table = re.sub(r"\W+", "_", choice)
            if table.lower() not in taken and key not in self.names:
                self.names[key] = table
                return table
        raise InputError(f"{path}: another file also makes the table {table}; rename one")


def report_numbers_in_text(
    source: Connection, helper: duckdb.DuckDBPyConnection, path: Path, table: str, column: str
) -> None:
    sample = source.execute(
        f"SELECT {quote(column)} FROM {quote(table)} WHERE {quote(column)} != '' LIMIT 1000"
    ).fetchall()
    if example := number_in_text(helper, [str(value).strip() for (value,) in sample]):
        log.warning(
            f"{path}: the column {column!r} is kept as text: it has numbers written like "
            f"{literal(example)}, which sort and add up wrongly. Save them as plain numbers."
        )


def load_sheet(database: duckdb.DuckDBPyConnection, sheet: Sheet, table: str) -> dict[str, str]:
    """Load a sheet, and return remarks for the model by column. That on the table is under ''."""
    header = find_header(sheet)
    rows, width, kinds = sheet.below(header), len(header.cells), Cells()
    if not sheet.separator:
        held = list(rows)
        width = max([width, *(len(row.cells) for row in held)])
        rows = (_values(row, width, kinds) for row in held)
    if width > limits.COLUMNS:
        raise InputError(f"{sheet.place}: more than the limit of {limits.COLUMNS:,} columns")
    last = header

    def cells() -> Iterator[list[str]]:
        nonlocal last
        for last in rows:
            yield last.cells

    stage(database, cells(), width)
    titles = header.cells + [""] * (width - len(header.cells))
    names = {
        column: name
        for at, name in enumerate(column_names(titles))
        for column in [Column(database, f"c{at}")]
        if titles[at] or column.first() is not None
    }
    expressions, doubts = choose(list(names), sheet.separator, kinds)
    keep(database, table, {name: expressions[column] for column, name in names.items()})
    remarks = {names[column]: doubt for column, doubt in doubts.items()}
    for name, remark in remarks.items():
        log.warning(f"{sheet.place}: the column {name!r} is kept as text: {remark}.")
    filled = [cell for cell in last.cells if cell]
    if last is not header and TOTAL.fullmatch(filled[0]):
        remarks[""] = f"the last row, {literal(filled[0])}, is a total"
        log.warning(f"{sheet.place}, row {last.number}: delete this total, or sums will count it.")
    elif last is not header and len(filled) == 1 and last.cells[0] and len(names) > 2:
        log.warning(f"{sheet.place}, row {last.number}: if this is a note, delete it.")
    return remarks


def _values(row: Row, width: int, kinds: Cells) -> Row:
    """Return a workbook's row with its numbers as stored, and note its kinds of cell in `kinds`."""
    cells = row.cells + [""] * (width - len(row.cells))
    for at, cell in enumerate(cells):
        if isinstance(cell, Shown):
            cells[at] = cell.plain
        if isinstance(cell, Number):
            kinds.numeric.add(f"c{at}")
        elif DOTTED.fullmatch(cell):
            kinds.dotted.setdefault(f"c{at}", cell)
    return Row(row.number, cells)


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


def sqlite_names(source: sqlite3.Connection, *kinds: str) -> list[str]:
    found = source.execute(
        f"SELECT name FROM sqlite_master WHERE type IN ({', '.join(map(literal, kinds))})"
        " AND name NOT GLOB 'sqlite_*' AND sql NOT LIKE 'CREATE VIRTUAL%' ORDER BY name"
    )
    return [name for (name,) in found]


def load_sqlite(
    database: duckdb.DuckDBPyConnection, source: sqlite3.Connection, name: str, table: str
) -> None:
    """Load a table, typed by its values, since SQLite does not enforce declared types."""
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


def describe(database: duckdb.DuckDBPyConnection, table: str, remarks: dict[str, str]) -> str:
    """Describe a table, as in `marks(subject TEXT ['Biology','Maths'], mark INT)`."""
    columns = []
    for name, kind, *_ in database.execute(f"DESCRIBE {quote(table)}").fetchall():
        values = listed_values(database, table, name) if kind == "VARCHAR" else ""
        values += f" /* {remarks[name]} */" if name in remarks else ""
        columns.append(f"{as_typed(database, name)} {TYPE_NAMES.get(kind, kind)}{values}")
    remark = f" /* {remarks['']} */" if "" in remarks else ""
    return f"{as_typed(database, table)}({', '.join(columns)}){remark}"


def listed_values(database: Connection, table: str, column: str) -> str:
    rows = database.execute(
        f"SELECT DISTINCT {quote(column)} FROM {quote(table)} WHERE {quote(column)} IS NOT NULL"
        f" ORDER BY 1 LIMIT {LISTED_VALUES + 1}"
    ).fetchall()
    text = ",".join(literal(str(value)) for (value,) in rows)
    fits = 0 < len(rows) <= LISTED_VALUES and len(text) <= LISTED_CHARS and text.isprintable()
    return f" [{text}]" if fits else ""


def as_typed(database: duckdb.DuckDBPyConnection, name: str) -> str:
    """Return a name as a query has to spell it."""
    keyword = database.execute(
        f"FROM duckdb_keywords() WHERE keyword_name = {literal(name.lower())}"
        " AND keyword_category IN ('reserved', 'type_function')"
    ).fetchall()
    return name if name.isidentifier() and not keyword else quote(name)
