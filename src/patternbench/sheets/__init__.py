"""Read CSV files and workbooks as people save them. Questions and data both come this way."""

from collections.abc import Iterator
from pathlib import Path

from patternbench.sheets.delimited import read_delimited
from patternbench.sheets.sheet import Sheet

DELIMITED = (".csv", ".tsv", ".txt")
WORKBOOKS = (".xlsx", ".xlsm")


def read_sheets(path: Path) -> Iterator[Sheet]:
    """A workbook's visible sheets, or a text file as one sheet."""
    if path.suffix.lower() in WORKBOOKS:
        # openpyxl is slow to import, and the SQL worker must start fast.
        from patternbench.sheets.workbook import read_workbook

        yield from read_workbook(path)
    else:
        yield read_delimited(path)
