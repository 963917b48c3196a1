"""Choose the type of each column of a sheet. It must fit every value, in one way only."""

from dataclasses import dataclass, field

from patternbench.sheets.notation import COMMA, POINT, Notation, settle
from patternbench.tools.sql.columns import CLOCK, DATES, Column
from patternbench.tools.sql.quoting import literal
from patternbench.tools.sql.staging import STAGED


@dataclass
class Cells:
    """What a workbook knows of its columns, and their staged text does not show."""

    # Those that have number cells, which are staged with a decimal point.
    numeric: set[str] = field(default_factory=set)
    # Those that have a text cell such as 12.000, and that text.
    dotted: dict[str, str] = field(default_factory=dict)


def choose(
    columns: list[Column], separator: str, cells: Cells
) -> tuple[dict[Column, str], dict[Column, str]]:
    """Each column's expression, and a remark on those that stay text and might not have.

    A column that can be read in only one way settles the others of its file.
    """
    readings = {column: column.readings() for column in columns}
    proven: set[Notation | str] = set()
    for column, ways in readings.items():
        if column.name in cells.numeric:
            ways.pop(COMMA, None)
        elif len(ways) == 1:
            proven.update(ways)
    notation = settle({way for way in proven if isinstance(way, Notation)}, separator)
    settled = {notation, *proven & {"day first", "month first"}}
    expressions, remarks = {}, {}
    for column, ways in readings.items():
        options = [ways[way] for way in ways if way in settled] or list(ways.values())
        doubt = column.first(f"{options[0]} != {options[1]}") if len(options) > 1 else None
        if POINT in ways and (COMMA in ways or column.name in cells.numeric):
            doubt = doubt or cells.dotted.get(column.name)
        expressions[column] = options[0] if options and not doubt else column.name
        if doubt and POINT in ways:
            remarks[column] = f"the mark in {literal(doubt)} may be decimal or thousands"
        elif doubt:
            remarks[column] = f"{literal(doubt)} may be day first or month first"
        elif not ways and (stray := _stray(column)):
            remarks[column] = f"numbers, and others such as {literal(stray)}"
        elif not ways and (stray := _stray_among_dates(column)):
            remarks[column] = f"dates, and others such as {literal(stray)}"
    return expressions, remarks


def _stray(column: Column) -> str | None:
    """A value that keeps a column of mostly numbers from being one."""
    number = column.matches(f"{POINT.pattern}|{COMMA.pattern}")
    if not _mostly(column, number):
        return None
    stray = column.first(f"NOT {number}")
    if stray is None:  # Both notations are in use.
        stray = column.first(f"NOT {column.matches(POINT.pattern)}")
    return " ".join(stray.split())[:20] if stray and not stray.isdigit() else None


def _stray_among_dates(column: Column) -> str | None:
    date = column.matches("|".join(shape + CLOCK for shape, _ in DATES.values()))
    stray = column.first(f"NOT {date}") if _mostly(column, date) else None
    return stray and " ".join(stray.split())[:20]


def _mostly(column: Column, condition: str) -> bool:
    [(share,)] = column.database.execute(
        f"SELECT avg({condition}::INT) FROM (FROM {STAGED} LIMIT 1000)"
    ).fetchall()
    return bool(share and share >= 0.5)
