"""Find and read the files of a download."""

import glob
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

import duckdb
from pydantic import BaseModel, StringConstraints, ValidationError

from patternbench.errors import InputError, check_size, explain, read_text
from patternbench.records.task import Task
from patternbench.suite.questions import json_items

ARCHIVES = {".zip", ".gz", ".tgz", ".bz2", ".tar"}

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Row = TypeVar("Row", bound=BaseModel)


@dataclass(frozen=True)
class Draft:
    """What a benchmark's `convert` makes of its download."""

    tasks: list[Task]
    # The text of each data file, by its path in the suite.
    files: dict[str, str] = field(default_factory=dict)


def locate(path: Path, patterns: Sequence[str]) -> Path:
    """Return `path` if it is a file, else the one file under it that fits the earliest pattern."""
    if path.is_dir():
        for pattern in patterns:
            if len(found := sorted(path.rglob(pattern))) > 1:
                raise InputError(f"{path}: holds both {found[0]} and {found[1]}. Name one.")
            if found:
                return found[0]
        raise InputError(f"{path}: holds no {' or '.join(patterns)}. Name the file to import.")
    if path.suffix.lower() in ARCHIVES:
        raise InputError(f"{path}: an archive. Unpack it, and name the folder.")
    return path


def read_records(path: Path, model: type[Row]) -> list[Row]:
    """Return the records of a JSON array, of JSON Lines, or of Hugging Face's Parquet."""
    is_parquet = path.suffix.lower() == ".parquet"
    records = _parquet(path) if is_parquet else json_items(path, read_text(path))
    return [validate(model, record, f"{path}, {place}") for place, record in records]


def validate(model: type[Row], record: object, place: str) -> Row:
    try:
        # Half of a surrogate pair would fail only when the suite is written.
        return model.model_validate_json(json.dumps(record, default=str))
    except ValidationError as error:
        raise InputError(f"{place}: not a {model.__name__} question: {explain(error)}") from error


def _parquet(path: Path) -> Iterator[tuple[str, Any]]:
    check_size(path)
    try:
        with duckdb.connect() as database:
            table = database.read_parquet(glob.escape(str(path.absolute())))
            columns, rows = table.columns, table.fetchall()
    except duckdb.Error as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}") from error
    for number, row in enumerate(rows, 1):
        yield f"row {number}", dict(zip(columns, row, strict=True))
