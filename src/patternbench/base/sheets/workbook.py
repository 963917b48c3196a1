"""Read an Excel workbook's cells as the text that a person sees in them."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import openpyxl
from openpyxl.utils.cell import coordinate_to_tuple
from openpyxl.utils.datetime import from_excel

from patternbench.base.sheets.sheet import Number, Row, Sheet, Shown
from patternbench.errors import InputError

UNPACKED_MB = 256
# Chinese Excel's built-in formats for dates and times, which openpyxl takes for numbers.
CHINESE_DATES = {*range(27, 37), *range(50, 59)}
# Those that hide a part of the date in mainland China. In Taiwan the same numbers show all of it.
MAINLAND_FORMATS = {
    **dict.fromkeys([27, 36, 50, 52, 57], "yyyy-m"),
    **dict.fromkeys([28, 29, 51, 53, 54, 58], "m-d"),
}
# The character set of a workbook's default font shows where it was made.
GB2312 = 134
# The parts of a cell's format that are no placeholder.
LITERAL = r'"[^"]*"|\\.|\[[^]]*]'

# openpyxl's streaming mode reports neither of these.
MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+):[A-Z]+(\d+)"')
UNCALCULATED = re.compile(
    rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def read_workbook(path: Path) -> Iterator[Sheet]:
    with _reading(path), path.open("rb") as file, ZipFile(file) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > UNPACKED_MB * 2**20:
            raise InputError(f"{path}: over {UNPACKED_MB} MB when unpacked. Save it as CSV.")
        book: Any = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = []
        for grid in book.worksheets:
            if grid.sheet_state == "visible":
                place = f"{path}, sheet {grid.title!r}"
                rows = list(_rows(grid, archive.read(grid._worksheet_path), place))
                sheets.append(Sheet.of(grid.title, place, "", rows))
    return iter(sheets)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # About styles and charts.
            yield
    except InputError:
        raise
    except Exception as error:  # A damaged file can raise nearly anything.
        cause = "not a readable workbook. Save it again as .xlsx, with no password."
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or cause}") from error


def _rows(grid: Any, xml: bytes, place: str) -> Iterator[Row]:
    if formula := UNCALCULATED.search(xml):
        raise InputError(
            f"{place}, cell {formula[1].decode()}: the formula has no saved result. "
            "Open the file in a spreadsheet program and save it."
        )
    merges = defaultdict(list)
    for corner, bottom in MERGED.findall(xml):
        top, column = coordinate_to_tuple(corner.decode())
        merges[top].append((column - 1, int(bottom)))
    labels: dict[int, tuple[str, int]] = {}
    grid.reset_dimensions()  # Some programs state a wrong size.
    for number, row in enumerate(grid.iter_rows(), 1):
        cells = [_text(cell) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if not cells:
            continue
        # A label merged down over rows belongs to each. A number would be counted twice.
        for column, bottom in merges.get(number, ()):
            if column < len(cells) and not isinstance(cells[column], Number):
                labels[column] = cells[column], bottom
        for column, (label, bottom) in labels.items():
            if number <= bottom:
                cells += [""] * (column + 1 - len(cells))
                cells[column] = label
        yield Row(number, cells)


def _text(cell: Any) -> str:
    value, style = cell.value, ""
    if type(value) in (int, float) and cell.style_array.numFmtId in CHINESE_DATES:
        book = cell.parent.parent
        with suppress(OverflowError):
            value = from_excel(value, book.epoch)
        if book._fonts[0].charset == GB2312:
            style = MAINLAND_FORMATS.get(cell.style_array.numFmtId, "")
    match value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float():
            return _number(value, cell.number_format or "")
        case datetime():
            return _date(value, style or cell.number_format)
        case time():
            return value.isoformat("seconds" if value.second else "minutes")
        case timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            sign = "-" if value.days < 0 else ""
            return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    # Excel writes a carriage return as _x000D_.
    return str(value).replace("_x000D_", "").replace("\r\n", "\n").strip()


def _date(value: datetime, style: str) -> str:
    """Format a date without the day or year that Excel adds to "March 2024" or "3月5日"."""
    plain = value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    fields = set(re.findall("[a-z]", re.sub(LITERAL, "", style.split(";")[0]).lower()))
    if fields == {"y", "m"}:
        return Shown.of(f"{value:%Y-%m}", plain)
    return Shown.of(f"{value:%B} {value.day}", plain) if fields == {"m", "d"} else plain


def _number(value: float, style: str) -> str:
    # Excel keeps 15 digits; any more are binary noise.
    exact = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    plain = shown = f"{exact:f}"
    if style != "General":
        style = style.split(";")[0]
        code = re.sub(r'[\\"]', "", style)
        if re.fullmatch(r"0[0 -]*0", code) and plain.isdigit():
            # A code such as 007 or 0912-345-678, whose zeros are in the format alone.
            digits = plain.zfill(code.count("0"))
            spare = len(digits) - code.count("0")
            return digits[:spare] + code.replace("0", "{}").format(*digits[spare:])
        style = re.sub(LITERAL, "", style)
        unit = "%" if "%" in style else ""
        exact = (exact * 100).normalize() if unit else exact
        places = re.search(r"\.(0+)(?![0#]*E)|^[#,]*0%?$", style)
        # A quotient such as 80.3333333333333 is meant as it is shown.
        computed = places and len(exact.as_tuple().digits) >= 14
        shown = f"{exact:.{len(places[1] or '')}f}" if places and computed else f"{exact:f}"
        shown += unit
    return Number.of(shown, plain)
