"""Tasks as the rows of a spreadsheet."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from patternbench.errors import InputError
from patternbench.sheets import read_sheets
from patternbench.sheets.sheet import Row, Sheet
from patternbench.suite.questions.answers import standardise
from patternbench.suite.questions.fields import (
    LISTS,
    MAX_TASKS,
    RANKS,
    Entry,
    match_fields,
    plain,
    split,
)

log = logging.getLogger(__name__)

FORMULA_ERROR = re.compile(r"#(N/A|(DIV/0|VALUE|REF|NUM|NULL|SPILL)!|NAME\?)")


def read_rows(path: Path) -> Iterator[Entry]:
    sheets = [sheet for sheet in read_sheets(path) if sheet.top]
    headed = [(sheet, _header(sheet)) for sheet in sheets]
    if sheets and not any(header for _, header in headed):
        widest = max(sheets[0].top[:5], key=lambda row: sum(map(bool, row.cells)))
        raise InputError(
            f"{sheets[0].place}: no row names the columns 'question' and 'answer'. "
            f"Row {widest.number} has {', '.join(repr(cell[:30]) for cell in widest.cells[:8])}."
        )
    for sheet, header in headed:
        if header:
            yield from _entries(sheet, header, f"sheet {sheet.name!r}, " * (len(sheets) > 1))
        else:
            log.warning(f"{sheet.place}: not used, as it has no question and answer columns.")


def _header(sheet: Sheet) -> Row | None:
    for row in sheet.top:
        named = {RANKS[key][0] for key in map(plain, row.cells) if key in RANKS}
        if named >= {"question", "answer"}:
            return row
    return None


def _entries(sheet: Sheet, header: Row, prefix: str) -> Iterator[Entry]:
    try:
        columns = match_fields(tuple(header.cells))
    except InputError as error:
        raise InputError(f"{sheet.place}, row {header.number}: {error}") from error
    if unused := [n for at, n in enumerate(header.cells) if n and at not in columns.values()]:
        log.warning(f"{sheet.place}: columns not used: {', '.join(map(repr, unused[:10]))}")
    rows: dict[int, dict[str, Any]] = {}
    for number, cells in sheet.below(header):
        fields: dict[str, Any] = {field: cells[at] for field, at in columns.items() if cells[at]}
        # People number their rows, or fill a grader down, further than they have questions.
        if "question" not in fields and "answer" not in fields:
            continue
        for field, text in fields.items():
            if FORMULA_ERROR.fullmatch(text):
                raise InputError(f"{sheet.place}, row {number}: {field}: holds the error {text}")
        rows[number] = fields
        if len(rows) > MAX_TASKS:
            break  # One too many is enough for the file to be refused.
    standardise(sheet, rows)
    for number, fields in rows.items():
        for field in fields.keys() & LISTS:
            fields[field] = split(field, fields[field], fields.get("answer", ""))
        yield f"{prefix}row {number}", fields
