"""WikiTableQuestions (Pasupat and Liang, 2015): each question with its own table, behind SQL."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel, Field

from patternbench.base.sheets.sheet import column_names
from patternbench.errors import InputError, read_text
from patternbench.records.task import Task
from patternbench.suite.importers.download import Draft, Text, validate

FILES = ("pristine-unseen-tables.tsv",)
ESCAPES = {"n": "\n", "p": "|", "\\": "\\"}
# Questions say "next" and "last", and SQL has no order of its own.
ORDER = "row_no"


class WikiTable(BaseModel):
    id: Text
    utterance: Text
    context: str = Field(pattern=r"^csv/[\w-]+/[\w-]+\.csv$")
    target: Text = Field(alias="targetValue")


def convert(path: Path) -> Draft:
    root = path.resolve().parent.parent
    tasks: list[Task] = []
    files: dict[str, str] = {}
    for row in _questions(path):
        group = row.context.removeprefix("csv/").removesuffix(".csv").replace("-csv/", "-")
        # The file's name is the table's, which the worked examples use.
        name = f"tables/{group}/data.csv"
        if name not in files:
            if not (root / row.context).is_file():
                raise InputError(
                    f"{path}: {row.id} needs the table {root / row.context}, which is missing. "
                    "Keep the download's data and csv folders side by side."
                )
            files[name] = _as_plain_csv(root / row.context)
        parts = [" ".join(_unescape(part).split()) for part in row.target.split("|")]
        tasks.append(
            Task(
                id=row.id,
                question=_unescape(row.utterance),
                answer="|".join(parts),
                grader="list" if len(parts) > 1 else "auto",
                group=group,
                data=[name],
            )
        )
    return Draft(tasks, files)


def _questions(path: Path) -> Iterator[WikiTable]:
    # Quotes mean nothing in this TSV, so the csv module is not used.
    header, *rows = (line.split("\t") for line in read_text(path).split("\n"))
    if "targetValue" not in header:
        raise InputError(
            f"{path}, line 1: expected the tab-separated header id, utterance, context, targetValue"
        )
    for number, row in enumerate(rows, 2):
        if not "".join(row).strip():
            continue
        place = f"{path}, line {number}"
        if len(row) != len(header):
            raise InputError(f"{place}: expected {len(header)} values, but found {len(row)}")
        yield validate(WikiTable, dict(zip(header, row, strict=True)), place)


def _unescape(text: str) -> str:
    return re.sub(r"\\([np\\])", lambda escape: ESCAPES[escape[1]], text)


def _as_plain_csv(path: Path) -> str:
    reader = csv.reader(io.StringIO(read_text(path)), escapechar="\\", strict=True)
    try:
        rows = [row for row in reader if row]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from error
    if not rows:
        raise InputError(f"{path}: the table is empty")
    width = max(map(len, rows))
    header, *body = (row + [""] * (width - len(row)) for row in rows)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    named = [cell.strip() or f"column_{number}" for number, cell in enumerate(header, 1)]
    writer.writerow(column_names([ORDER, *named]))
    writer.writerows([number, *row] for number, row in enumerate(body, 1))
    return text.getvalue()
