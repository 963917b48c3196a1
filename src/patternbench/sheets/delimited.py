"""Read text whose columns are separated by commas, semicolons, tabs or bars."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from patternbench.errors import InputError
from patternbench.sheets.sheet import TOP_ROWS, Row, Sheet
from patternbench.sheets.text import decode

CELL_CHARS = 1_000_000
# A tie goes to the earlier, since commas also occur inside numbers and sentences.
SEPARATORS = "\t;,|"
LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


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
    """How many rows it splits, and how many of them alike. If none, the ending decides."""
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
    # Strict, or a quote that is never closed would swallow the rows below it.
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
