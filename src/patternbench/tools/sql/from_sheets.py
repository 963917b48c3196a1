"""Make a table of a CSV file or of a workbook's sheet."""

import logging
import re
from collections.abc import Iterator

import duckdb

from patternbench.errors import InputError
from patternbench.sheets.header import column_names, find_header
from patternbench.sheets.sheet import Number, Row, Sheet, Shown
from patternbench.tools.sql import limits
from patternbench.tools.sql.columns import Column
from patternbench.tools.sql.inference import Cells, choose
from patternbench.tools.sql.quoting import literal
from patternbench.tools.sql.staging import keep, stage

log = logging.getLogger(__name__)

DOTTED = re.compile(r"[-+−]?[1-9]\d{0,2}\.\d{3}")
TOTAL = re.compile(r"((grand )?totals?|sum|[總总合][計计])\s*[:：]?", re.IGNORECASE)


def load_sheet(database: duckdb.DuckDBPyConnection, sheet: Sheet, table: str) -> dict[str, str]:
    """Returns remarks for the model by column, with that on the whole table under ''."""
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
    """A workbook's row with its numbers as stored. Notes its kinds of cell in `kinds`."""
    cells = row.cells + [""] * (width - len(row.cells))
    for at, cell in enumerate(cells):
        if isinstance(cell, Shown):
            cells[at] = cell.plain
        if isinstance(cell, Number):
            kinds.numeric.add(f"c{at}")
        elif DOTTED.fullmatch(cell):
            kinds.dotted.setdefault(f"c{at}", cell)
    return Row(row.number, cells)
