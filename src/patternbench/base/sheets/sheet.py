"""A grid of text from any kind of file: its rows, its header and its number notation."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from statistics import median_high
from typing import NamedTuple, Self

from patternbench.errors import InputError

log = logging.getLogger(__name__)

# The header is looked for in this many rows.
TOP_ROWS = 50

VALUE = re.compile(r"[-+$€£]?\d[\d.,:/ %-]*")
YEAR = re.compile(r"(19|20)\d\d")
TOTAL = re.compile(r"((grand )?totals?|sum|[總总合][計计])\s*[:：]?", re.IGNORECASE)

# Spaces of three widths, and the Swiss apostrophe.
GAPS = " \u00a0\u202f'’"


class Shown(str):
    """A workbook's cell as it reads, such as `25%`. `plain` is its value: `0.25`."""

    plain: str

    @classmethod
    def of(cls, shown: str, plain: str) -> Self:
        cell = cls(shown)
        cell.plain = plain
        return cell


class Number(Shown):
    """A number cell, whose notation is not in doubt."""


class Row(NamedTuple):
    # As a spreadsheet counts: from 1, with blank rows, and a cell of many lines once.
    number: int
    cells: list[str]


@dataclass(frozen=True)
class Sheet:
    """Its rows are trimmed, never blank, and can be read once."""

    name: str
    # How a message names it.
    place: str
    # Empty in a workbook.
    separator: str
    top: list[Row]
    rest: Iterator[Row]

    @classmethod
    def of(cls, name: str, place: str, separator: str, rows: Iterable[Row]) -> "Sheet":
        filled = (row for row in rows if any(row.cells))
        return cls(name, place, separator, list(islice(filled, TOP_ROWS)), filled)

    def below(self, header: Row) -> Iterator[Row]:
        """Yield the rows under `header`, at least as wide as it, and without its repeats."""
        body = [row for row in self.top if row.number > header.number]
        width = len(header.cells)
        # Some programs end every row but the header with a separator.
        allowed = max(width, min((len(row.cells) for row in body), default=0))
        # A workbook's cells cannot shift, and unnamed columns at the end need no values.
        last_named = max(at for at, name in enumerate(header.cells, 1) if name)
        needed = last_named if self.separator else 0
        for row in chain(body, self.rest):
            cells = row.cells
            if len(cells) < needed:
                log.warning(f"{self.place}, row {row.number}: too few values; the rest are empty.")
                needed = 0  # Once is enough.
            if len(cells) < width:
                cells += [""] * (width - len(cells))
            elif len(cells) > width and self.separator:
                if len(cells) > allowed or any(cells[width:]):
                    raise InputError(
                        f"{self.place}, row {row.number}: {len(cells)} values, but the header in "
                        f"row {header.number} has {width}. Put a value that holds "
                        f"{self.separator!r} in double quotes."
                    )
                del cells[width:]
            if cells != header.cells or width == 1:
                yield row


def find_header(sheet: Sheet) -> Row:
    """Return the first row that is no title, export detail or row of group names."""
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
    """Return names that are on one line, never empty, and distinct in any letter case."""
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
    """Count the row's values. Years do not count, since they often name columns."""
    return sum(1 for cell in row.cells if VALUE.fullmatch(cell) and not YEAR.fullmatch(cell))


class Notation(NamedTuple):
    decimal: str
    thousands: str

    @property
    def pattern(self) -> str:
        """A regex for numbers, but not codes: 007, +886912345678, 12E3, or too many digits."""
        point, mark = f"[{self.decimal}]", f"[{self.thousands}]"
        grouped = f"[1-9][0-9]{{0,2}}(?:(?:{mark}[0-9]{{3}}){{1,4}}|(?:[{GAPS}][0-9]{{3}}){{1,4}})"
        if self.decimal == ".":
            grouped += "|[1-9][0-9]?(?:,[0-9]{2}){1,4},[0-9]{3}"  # Lakhs and crores.
        whole = f"[-−]?(?:0|[1-9][0-9]{{0,17}}|{grouped})|[+](?:0|[1-9][0-9]{{0,5}})"
        exponent = "(?:[eE][-+][0-9]{1,2})?"
        return f"(?:(?:{whole})(?:{point}[0-9]+)?|-?{point}[0-9]+){exponent}"

    @property
    def translation(self) -> tuple[str, str]:
        """Characters to find and their replacements. Those left over are dropped."""
        return f"{self.decimal}−{self.thousands}{GAPS}", ".-"

    def plain(self, text: str) -> str:
        old, new = self.translation
        return text.translate(str.maketrans(old[:2], new, old[2:]))


POINT = Notation(".", ",")
COMMA = Notation(",", ".")


def settle(proven: set[Notation], separator: str) -> Notation | None:
    """Decide how to read 1,234 and 1.234, given the notations that a file's other numbers prove."""
    # Programs separate with commas only where the comma is not the decimal mark.
    likely = proven | {POINT} if separator in ("", ",") else proven
    return next(iter(likely)) if len(likely) == 1 else None
