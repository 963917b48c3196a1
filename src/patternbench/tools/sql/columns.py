"""Stage rows in DuckDB as text, and give each column the one type that fits all its values."""

import csv
import glob
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

from patternbench.base.sheets.sheet import COMMA, POINT, Notation, settle

# No table of a file has a space in its name.
STAGED = '"staged rows"'


CLOCK = r"(?:[ T](?:[上下]午 ?)?\d{1,2}:\d\d(?::\d\d(?:\.\d{1,6})?)?(?: [AaPp][Mm])?)?"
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


CURRENCY = r"(?:[A-Z]{0,3}\p{Sc}|USD|EUR|GBP|CNY|RMB|TWD|NTD|HKD|JPY|CHF|INR|Rs\.?|kr\.?)"
UNIT = rf"(?:[%％‰°]|°[CF]|{CURRENCY}|[kKM]|bn|[kmc]?[gml]| \pL{{1,3}}| ?\p{{Han}}{{1,2}})"
SIGN = "[-+−–－＋±△▲]?"
DIGITS = (
    r"(?:\p{Nd}{1,3}(?:[,.，'’_\p{Zs}]\p{Nd}{2,3})+|\p{Nd}*)(?:[.,．]\p{Nd}*)?(?:[eE][-+]?\d{1,3})?"
)
# A number as people write it: `$1,300`, `(3.25)`, `25%`, `1.2万`, `５０` or `12-`.
WRITTEN_NUMBER = rf"{SIGN}(?:{CURRENCY}\p{{Zs}}?)?\(?{SIGN}{CURRENCY}?{DIGITS}\p{{Zs}}?{UNIT}?\)?-?"
CODE = r"0\d[\d ]*|\+[\d ]{7,}|\d{19,}"


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def stage(
    database: duckdb.DuckDBPyConnection,
    rows: Iterable[Sequence[object]],
    width: int,
    null: str = "",
) -> None:
    """Make the table STAGED, with the columns c0, c1... and NULL in place of `null`."""
    columns = ", ".join(f"c{at}: 'VARCHAR'" for at in range(width))
    with tempfile.TemporaryDirectory(prefix="patternbench-") as folder:
        path = Path(folder) / "rows.csv"
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, quoting=csv.QUOTE_ALL).writerows(rows)
        database.execute(
            f"""CREATE OR REPLACE TEMP TABLE {STAGED} AS FROM read_csv(
                {literal(glob.escape(str(path)))}, auto_detect = false, header = false,
                delim = ',', quote = '"', escape = '"', new_line = '\\r\\n',
                nullstr = {literal(null)}, hive_partitioning = false, max_line_size = 16000000,
                columns = {{{columns}}})"""
        )


def keep(database: duckdb.DuckDBPyConnection, table: str, columns: dict[str, str]) -> None:
    """Turn the staged rows into `table`. `columns` has the expression for each name."""
    select = ", ".join(f"{expression} AS {quote(name)}" for name, expression in columns.items())
    database.execute(f"CREATE TABLE {quote(table)} AS SELECT {select} FROM {STAGED}")
    database.execute(f"DROP TABLE {STAGED}")


@dataclass(frozen=True)
class Column:
    """A staged column, by its name there."""

    database: duckdb.DuckDBPyConnection
    name: str

    def first(self, condition: str = "true") -> str | None:
        """Return the first value that meets the condition."""
        found = self.database.execute(
            f"SELECT {self.name} FROM {STAGED} WHERE {self.name} NOTNULL AND ({condition}) LIMIT 1"
        ).fetchall()
        return found[0][0] if found else None

    def matches(self, pattern: str) -> str:
        return f"regexp_full_match({self.name}, {literal(pattern)})"

    def all_match(self, pattern: str) -> bool:
        return self.first(f"NOT {self.matches(pattern)}") is None

    def readings(self) -> dict[Notation | str, str]:
        """Return an expression for each way in which all the values can be read."""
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
            for chinese, half in (("上午", "AM"), ("下午", "PM")) if timed else ():
                text = f"regexp_replace({text}, '{chinese} ?(.*)', '\\1 {half}')"
            moment = f"try_strptime({text}, [{formats}])"
            if self.first(f"{moment} ISNULL") is None:
                readings[order] = f"{moment}::{'TIMESTAMP' if timed else 'DATE'}"
        return readings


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
    """Return each column's expression, and remarks on mixed or ambiguous ones that stay text.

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


def number_in_text(database: duckdb.DuckDBPyConnection, texts: list[str]) -> str | None:
    """Return one of a column's texts if they are mostly numbers, and none is a code."""
    if not any(map(str.isdigit, "".join(texts))):
        return None
    # Passed as one literal, since a parameter would make DuckDB import pandas.
    joined = literal("\n".join(" ".join(text[:40].replace("\0", "").split()) for text in texts))
    [(numbers, codes, example)] = database.execute(
        f"""SELECT avg(number::INT), count(*) FILTER (regexp_full_match(text, {literal(CODE)})),
                   arg_max(text, length(regexp_replace(text, '[0-9]', '', 'g'))) FILTER (number)
            FROM (SELECT text, regexp_matches(text, '\\p{{Nd}}')
                         AND regexp_full_match(text, {literal(WRITTEN_NUMBER)}) AS number
                  FROM (SELECT unnest(string_split({joined}, chr(10))) AS text))"""
    ).fetchall()
    return example[:20] if numbers >= 0.5 and not codes else None


def _stray(column: Column) -> str | None:
    """Return a value that keeps a column of mostly numbers from being numeric."""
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
