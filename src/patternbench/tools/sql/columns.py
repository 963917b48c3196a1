"""Choose the type of each staged column. A type must fit every value, in one way only."""

from dataclasses import dataclass

import duckdb

from patternbench.sheets.notation import COMMA, POINT, Notation, settle
from patternbench.tools.sql.quoting import literal
from patternbench.tools.sql.staging import STAGED

CLOCK = r"(?:[ T]\d{1,2}:\d\d(?::\d\d(?:\.\d{1,6})?)?(?: [AaPp][Mm])?)?"
CLOCKS = ("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p")
# The shape of a date, and its formats once each separator is a space.
DATES = {
    "year first": (r"\d{4}[-/.年]\d{1,2}[-/.月]\d{1,2}日?", ["%Y %m %d"]),
    "day first": (r"\d{1,2}[-/.]\d{1,2}[-/.]\d{4}", ["%d %m %Y"]),
    "month first": (r"\d{1,2}[-/]\d{1,2}[-/]\d{4}", ["%m %d %Y"]),
    "named": (
        r"(?:\d{1,2}[- ][A-Za-z]{3,9}[- ]|[A-Za-z]{3,9} \d{1,2},? )\d{4}",
        ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"],
    ),
}


@dataclass(frozen=True)
class Column:
    """A staged column, by its name there."""

    database: duckdb.DuckDBPyConnection
    name: str

    def first(self, condition: str = "true") -> str | None:
        """The first value that meets the condition."""
        found = self.database.execute(
            f"SELECT {self.name} FROM {STAGED} WHERE {self.name} NOTNULL AND ({condition}) LIMIT 1"
        ).fetchall()
        return found[0][0] if found else None

    def matches(self, pattern: str) -> str:
        return f"regexp_full_match({self.name}, {literal(pattern)})"

    def all_match(self, pattern: str) -> bool:
        return self.first(f"NOT {self.matches(pattern)}") is None

    def readings(self) -> dict[Notation | str, str]:
        """An expression for each way in which all the values can be read."""
        if self.first() is None:
            return {}
        if self.all_match("-?(?:0|[1-9][0-9]{0,17})"):
            return {"whole": f"{self.name}::BIGINT"}
        return self._numbers() or self.dates()

    def _numbers(self) -> dict[Notation | str, str]:
        readings: dict[Notation | str, str] = {}
        for notation in (POINT, COMMA):
            if not self.all_match(notation.pattern):
                continue
            old, new = map(literal, notation.translation)
            plain = f"translate({self.name}, {old}, {new})"
            if self.first(self.matches(f".*[{notation.decimal}eE].*")) is None:
                readings[notation] = f"{plain}::BIGINT"
            elif self.first(self.matches(".?[0-9]{16}.*")) is None:  # A double would round it.
                readings[notation] = f"{plain}::DOUBLE"
        return readings

    def dates(self) -> dict[Notation | str, str]:
        readings: dict[Notation | str, str] = {}
        for order, (shape, days) in DATES.items():
            if not self.all_match(shape + CLOCK):
                continue
            timed = not self.all_match(shape)
            clocks = CLOCKS if timed else CLOCKS[:1]
            formats = ", ".join(literal(day + clock) for day in days for clock in clocks)
            text = f"regexp_replace(translate({self.name}, '-/年月,日', '     '), 'T(\\d)', ' \\1')"
            text = f"regexp_replace({text}, '^(\\d+)[. ](\\d+)[. ]', '\\1 \\2 ')"
            moment = f"try_strptime({text}, [{formats}])"
            if self.first(f"{moment} ISNULL") is None:
                readings[order] = f"{moment}::{'TIMESTAMP' if timed else 'DATE'}"
        return readings


def choose(
    columns: list[Column], separator: str, exact: set[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Each column's expression, and a remark on those that stay text and might not have.

    A column that can be read in only one way settles the others of its file. `exact` names
    those with a workbook's number cells, which need no settling.
    """
    readings = {column: column.readings() for column in columns}
    proven = {
        way
        for column, ways in readings.items()
        for way in ways
        if len(ways) == 1 and column.name not in exact
    }
    orders = proven & {"day first", "month first"}
    notation = settle({way for way in proven if isinstance(way, Notation)}, separator)
    expressions, remarks = {}, {}
    for column, ways in readings.items():
        settled = {POINT if column.name in exact else notation, *orders}
        options = [ways[way] for way in ways if way in settled] or list(ways.values())
        doubt = column.first(f"{options[0]} != {options[1]}") if len(options) > 1 else None
        expressions[column.name] = options[0] if options and not doubt else column.name
        if doubt and POINT in ways:
            remarks[column.name] = f"the mark in {literal(doubt)} may be decimal or thousands"
        elif doubt:
            remarks[column.name] = f"{literal(doubt)} may be day first or month first"
        elif not ways and (stray := _stray(column)):
            remarks[column.name] = f"numbers, and others such as {literal(stray)}"
    return expressions, remarks


def _stray(column: Column) -> str | None:
    """A value that keeps a column of mostly numbers from being one."""
    number = column.matches(f"{POINT.pattern}|{COMMA.pattern}")
    [(share,)] = column.database.execute(
        f"SELECT avg({number}::INT) FROM (FROM {STAGED} LIMIT 1000)"
    ).fetchall()
    if not share or share < 0.5:
        return None
    stray = column.first(f"NOT {number}")
    if stray is None:  # Both notations are in use.
        stray = column.first(f"NOT {column.matches(POINT.pattern)}")
    return " ".join(stray.split())[:20] if stray and not stray.isdigit() else None
