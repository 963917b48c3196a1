"""Read CSV files and workbooks as people save them. Questions and data both come this way."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import islice
from pathlib import Path

import chardet

from patternbench.base.sheets.sheet import TOP_ROWS, Row, Sheet
from patternbench.errors import InputError, naming

DELIMITED = (".csv", ".tsv", ".txt")
WORKBOOKS = (".xlsx", ".xlsm")


CELL_CHARS = 1_000_000
# A tie goes to the earlier, since commas also occur inside numbers and sentences.
SEPARATORS = "\t;,|"
LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")

log = logging.getLogger(__name__)

# The fewer the candidates, the better the guess on a short file.
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
# By chardet's name: the codec that Windows saves with, and the name that people know.
LEGACY = {
    "cp1252": ("cp1252", "Windows-1252"),
    "big5hkscs": ("cp950", "Big5"),
    "gb18030": ("gb18030", "GBK"),
}


def read_sheets(path: Path) -> Iterator[Sheet]:
    """Yield a workbook's visible sheets, or a text file as one sheet."""
    if path.suffix.lower() in WORKBOOKS:
        # openpyxl is slow to import, and the SQL worker must start fast.
        from patternbench.base.sheets.workbook import read_workbook

        yield from read_workbook(path)
    else:
        yield read_delimited(path)


def read_delimited(path: Path) -> Sheet:
    text = decode(path)
    csv.field_size_limit(max(csv.field_size_limit(), CELL_CHARS))
    # Excel obeys such a first line, and does not show it.
    if hint := re.match(r'"?sep=([\t;,|])"?[\t;, ]*(\r\n?|\n)', text, re.IGNORECASE):
        text, separator = text[hint.end() :], hint[1]
    else:
        separator = max(SEPARATORS, key=lambda candidate: _fit(path, text, candidate))
    return Sheet.of(path.stem, str(path), separator, _rows(path, text, separator))


def _fit(path: Path, text: str, separator: str) -> tuple[int, bool]:
    """Score a separator by the rows that it splits, and splits alike, or else by the suffix."""
    widths: Counter[int] = Counter()
    with suppress(InputError):
        rows = (row for row in _rows(path, text, separator) if any(row.cells))
        widths.update(len(row.cells) for row in islice(rows, TOP_ROWS))
    del widths[1]
    score = widths.total() + max(widths.values(), default=0)
    usual = "\t" if path.suffix.lower() == ".tsv" else ","
    return score, not score and separator == usual


def _rows(path: Path, text: str, separator: str) -> Iterator[Row]:
    lines = (line[0] for line in LINE.finditer(text))
    # Strict, or a quote that is never closed would include the rows below it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            yield Row(number, [cell.strip().replace("\r\n", "\n") for cell in cells])
    except csv.Error as error:
        cause = 'a value that starts with " must end with ", and have each " inside it doubled'
        if "limit" in str(error):
            cause = f"a value is longer than {CELL_CHARS:,} characters, or its quote is not closed"
        raise InputError(f"{path}, row {number + 1}: {cause}") from error


def decode(path: Path) -> str:
    with naming(path):
        data = path.read_bytes()
    # Lines of plain ASCII say nothing of the encoding, and would outweigh those that do.
    non_ascii = (line for line in BytesIO(data) if not line.isascii() or b"\0" in line)
    guess = chardet.detect(
        b"".join(islice(non_ascii, 1000)), include_encodings=[*UNICODE, *LEGACY], compat_names=False
    )["encoding"]
    if guess is None:
        raise InputError(f"{path}: not text. Is {path.suffix} the right ending for this file?")
    codec, legacy = LEGACY.get(guess, (guess, ""))
    try:
        text = data.decode(codec)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: unknown encoding. Save it as UTF-8.") from error
    # Such a file does not say what it is, so the user gets to see the guess.
    if legacy and (sample := re.search(r"[^\x00-\x7f].{0,15}", text)):
        shown = sample[0].strip()
        log.warning(f"{path}: read as {legacy}. If {shown!r} looks wrong, save it as UTF-8.")
    return text
