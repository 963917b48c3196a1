"""The ways in which all the values of a staged column can be read."""

from dataclasses import dataclass

import duckdb

from patternbench.sheets.notation import COMMA, POINT, Notation
from patternbench.tools.sql.quoting import literal
from patternbench.tools.sql.staging import STAGED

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
            for chinese, half in (("上午", "AM"), ("下午", "PM")) if timed else ():
                text = f"regexp_replace({text}, '{chinese} ?(.*)', '\\1 {half}')"
            moment = f"try_strptime({text}, [{formats}])"
            if self.first(f"{moment} ISNULL") is None:
                readings[order] = f"{moment}::{'TIMESTAMP' if timed else 'DATE'}"
        return readings
