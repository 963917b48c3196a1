"""Find the header of a table whose column names are not known in advance."""

import logging
import re
from itertools import pairwise
from statistics import median_high

from patternbench.sheets.sheet import Row, Sheet

log = logging.getLogger(__name__)

VALUE = re.compile(r"[-+$€£]?\d[\d.,:/ %-]*")
YEAR = re.compile(r"(19|20)\d\d")


def find_header(sheet: Sheet) -> Row:
    """The first row that is no title, export detail or row of group names."""
    rows = sheet.top
    width = median_high(_filled(row) for row in rows[len(rows) // 2 :])
    header = next(
        (row for at, row in enumerate(rows) if not _is_preamble(rows[at:], width)), rows[0]
    )
    if _values(header) == _filled(header):
        header = rows[0]
    if header != rows[0]:
        log.warning(f"{sheet.place}: row {header.number} is read as the header.")
    elif _values(header):
        log.warning(f"{sheet.place}: row {header.number} is read as the header, but holds values.")
    return header


def column_names(cells: list[str]) -> list[str]:
    """On one line, never empty, and distinct in any letter case."""
    names: dict[str, str] = {}
    for number, cell in enumerate(cells, 1):
        name = base = " ".join(cell.split()) or f"column{number}"
        copy = 1
        while name.lower() in names:
            copy += 1
            name = f"{base}_{copy}"
        names[name.lower()] = name
    return list(names.values())


def _is_preamble(rows: list[Row], width: int) -> bool:
    row, filled = rows[0], _filled(rows[0])
    if len(rows) == 1:
        return False
    # A header may leave its first name out, as pandas does.
    unnamed_index = not row.cells[0] and filled == width - 1
    if (filled == 1 or (filled == 2 and width > 3)) and filled < width and not unnamed_index:
        return True
    if filled <= 2 and (row.cells[0].startswith("# ") or row.cells[0].endswith((":", "："))):
        return True
    # Pairs of a label and a value, set off by a blank row from a header.
    for above, below in pairwise(rows[:9]):
        if _filled(above) > 2:
            break
        if below.number > above.number + 1:
            if _is_names(below, width) and (filled < width or _values(row)):
                return True
            break
    # Group names, with gaps, above a full row of names and then values.
    return filled < width and not unnamed_index and _is_names(rows[1], width) and _has_data(rows)


def _has_data(rows: list[Row]) -> bool:
    return len(rows) > 2 and all(_values(row) for row in rows[2:])


def _is_names(row: Row, width: int) -> bool:
    return _filled(row) >= width and not any(VALUE.fullmatch(cell) for cell in row.cells)


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _values(row: Row) -> int:
    """Years do not count, since they often name columns."""
    return sum(1 for cell in row.cells if VALUE.fullmatch(cell) and not YEAR.fullmatch(cell))
