"""A grid of text, whichever kind of file it came from."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple, Self

from patternbench.errors import InputError

log = logging.getLogger(__name__)

# The header is looked for in this many rows.
TOP_ROWS = 50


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
        """The rows under `header`, at least as wide as it, and without its repeats."""
        body = [row for row in self.top if row.number > header.number]
        width = len(header.cells)
        # Some programs end every row but the header with a separator.
        allowed = max(width, min((len(row.cells) for row in body), default=0))
        # A workbook's cells cannot shift, and unnamed columns at the end need no values.
        needed = max(at for at, name in enumerate(header.cells, 1) if name) * bool(self.separator)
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
