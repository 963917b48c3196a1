"""Rewrite answers that a spreadsheet saved in its own locale, such as 80,5 or 31/01/2024."""

import logging
import re
from contextlib import suppress
from datetime import date
from typing import Any

from patternbench.errors import InputError
from patternbench.sheets.notation import COMMA, POINT, Notation, settle
from patternbench.sheets.sheet import Number, Sheet

log = logging.getLogger(__name__)

DATE = re.compile(r"([0-9]{1,2})([-/.])([0-9]{1,2})\2([0-9]{4})")
NUMBERS = {
    notation: re.compile(rf"([$€£]?\s?)({notation.pattern})(\s?[%$€£]?)")
    for notation in (POINT, COMMA)
}


def standardise(sheet: Sheet, rows: dict[int, dict[str, Any]]) -> None:
    """One answer that can be read only one way settles the rest. Other graders get it as typed."""
    answers = {
        number: fields["answer"]
        for number, fields in rows.items()
        if not isinstance(fields.get("answer"), Number | None)
        and re.match(r"(auto|number)\s*($|[:：])", fields.get("grader", "auto").lower())
    }
    numbers = {number: _numbers(text) for number, text in answers.items()}
    dates = {number: _dates(text) for number, text in answers.items()}
    proven = {key for readings in numbers.values() if len(readings) == 1 for key in readings}
    notation = settle(proven, sheet.separator)
    orders = {key for readings in dates.values() if len(readings) == 1 for key in readings}
    order = orders.pop() if len(orders) == 1 else None
    told = False
    for number, text in answers.items():
        choices: list[tuple[dict[Any, str], object]] = [
            (numbers[number], notation),
            (dates[number], order),
        ]
        for readings, settled in choices:
            values = sorted({readings[settled]} if settled in readings else set(readings.values()))
            if len(values) > 1:
                fix = "Write it year first." if dates[number] else "Save the file as .xlsx."
                raise InputError(
                    f"{sheet.place}, row {number}: the answer {text} could be "
                    f"{values[0]} or {values[1]}. {fix}"
                )
            # What the graders already read stays as it was typed.
            if values and values[0] != numbers[number].get(POINT):
                rows[number]["answer"] = values[0]
                # Where commas are not the usual decimal mark, 3,5 may be a list.
                if numbers[number] and sheet.separator != ";" and not told:
                    told = True
                    log.warning(
                        f"{sheet.place}, row {number}: the answer {text} is read as {values[0]}. "
                        "In a list, put a space after each comma."
                    )


def _numbers(text: str) -> dict[Notation, str]:
    return {
        notation: match[1] + notation.plain(match[2]) + match[3]
        for notation, pattern in NUMBERS.items()
        if (match := pattern.fullmatch(text))
    }


def _dates(text: str) -> dict[str, str]:
    readings = {}
    if match := DATE.fullmatch(text):
        first, second, year = int(match[1]), int(match[3]), int(match[4])
        with suppress(ValueError):
            readings["day first"] = date(year, second, first).isoformat()
        with suppress(ValueError):
            if match[2] != ".":  # No country writes the month first with dots.
                readings["month first"] = date(year, first, second).isoformat()
    return readings
