"""`tuned/holdout.json`: which questions were tuned on, and how often the rest were measured."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field

from patternbench.errors import naming
from patternbench.records.store import parse, replace_file
from patternbench.tuning.split import TUNED_ON, History, Split, question_key

TUNED = Path("tuned")
FILE = TUNED / "holdout.json"


class _Stored(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True)

    schema_: int = Field(1, alias="schema")
    looks: dict[str, int] = {}


def read_history() -> History:
    return _read().looks


def record_split(split: Split) -> None:
    with _editing() as looks:
        looks |= {key: looks.get(key, 0) for key in map(question_key, split.holdout)}
        looks |= dict.fromkeys(map(question_key, split.training + split.validation), TUNED_ON)


def record_look(split: Split) -> int:
    """Count one more look at the holdout, and return the most that any of its tasks has had."""
    with _editing() as looks:
        counted = {key: max(0, looks.get(key, 0)) + 1 for key in map(question_key, split.holdout)}
        looks |= counted
    return max(counted.values())


def _read() -> _Stored:
    with naming(FILE):
        return parse(_Stored, FILE.read_bytes(), str(FILE)) if FILE.exists() else _Stored()


@contextmanager
def _editing() -> Iterator[dict[str, int]]:
    with naming(TUNED):
        TUNED.mkdir(exist_ok=True)
    with FileLock(TUNED / ".holdout.lock"):
        stored = _read()
        yield stored.looks
        replace_file(FILE, [stored.model_dump_json(indent=1).encode()])
