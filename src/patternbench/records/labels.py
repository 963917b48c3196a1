"""`labels.jsonl`: people's verdicts on a run's answers. A later line replaces an earlier one."""

import os
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel

from patternbench.base.source import fingerprint
from patternbench.errors import naming
from patternbench.records.answers import final_answer, graded_text
from patternbench.records.episode import EpisodeRecord, split_thinking
from patternbench.records.store import end_last_line, is_torn, parse

LABELS = "labels.jsonl"


class LabelLine(BaseModel):
    # The `answer_key`. The task and the answer are there for people to read.
    key: str
    suite: str
    task: str
    answer: str
    correct: bool


def answer_key(record: EpisodeRecord) -> str:
    """Return a hash that is the same for answers to one question that differ only in spacing."""
    return _key(record, graded_text(record))


def label_of(record: EpisodeRecord, labels: Mapping[str, bool]) -> bool | None:
    """Return its label, whether that was given to the whole reply or to its marked answer."""
    reply = split_thinking(record.answer or "")[1]
    keys = (_key(record, text) for text in (graded_text(record), reply, final_answer(reply)))
    return next((labels[key] for key in keys if key in labels), None)


def _key(record: EpisodeRecord, text: str) -> str:
    asked = [record.suite, record.task, record.question, record.follow_ups]
    return fingerprint([*asked, text.split()])


def read_labels(run: Path) -> dict[str, bool]:
    path = run / LABELS
    with naming(path):
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    found = (
        parse(LabelLine, line, f"{path}, line {number}")
        for number, line in enumerate(lines, 1)
        if line.strip() and not is_torn(line)
    )
    return {label.key: label.correct for label in found}


def add_label(run: Path, record: EpisodeRecord, correct: bool) -> None:
    line = LabelLine(
        key=answer_key(record),
        suite=record.suite,
        task=record.task,
        answer=graded_text(record),
        correct=correct,
    )
    with naming(run / LABELS), (run / LABELS).open("a+b") as file:
        end_last_line(file)
        file.write(line.model_dump_json().encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())
