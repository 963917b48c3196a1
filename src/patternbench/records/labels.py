"""`labels.jsonl`: people's verdicts on a run's answers. A later line replaces an earlier one."""

import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from patternbench.base.source import fingerprint
from patternbench.errors import naming
from patternbench.records.answers import graded_text
from patternbench.records.episode import EXTERNAL, EpisodeRecord, ToolStep
from patternbench.records.store import end_last_line, is_torn, latest_episodes, parse

LABELS = "labels.jsonl"


class LabelLine(BaseModel):
    # The `answer_key`. The task and the answer are there for people to read.
    key: str
    suite: str
    task: str
    answer: str
    correct: bool


def tool_calls(record: EpisodeRecord) -> list[dict[str, Any]] | None:
    """Return the `steps` that a grader, a judge or a person sees. None if they are not known."""
    if record.model == EXTERNAL or (record.own_setup and record.own_setup.tool_calls == "unknown"):
        return None
    return [
        {
            "turn": step.turn,
            "tool": step.tool,
            "arguments": step.arguments,
            "result": step.content,
            "error": step.error,
        }
        for step in record.steps
        if isinstance(step, ToolStep)
    ]


def calls_matter(record: EpisodeRecord) -> bool:
    """Say whether a verdict may rest on the calls, so that a person has to see them."""
    return bool(record.rubric) or not record.expected or ".py:" in (record.grader or "").lower()


def answer_key(record: EpisodeRecord) -> str:
    """Hash all that a person is shown of an episode, apart from the spacing of its answer."""
    return _key(record, calls_matter(record))


def label_of(record: EpisodeRecord, labels: Mapping[str, LabelLine]) -> LabelLine | None:
    keys = [_key(record, with_calls=True)]
    if not record.rubric:
        # A label outlasts a change of grader, and the first expected answer of a bare question.
        keys += [_key(record, with_calls=False), answer_key(_as_bare_question(record))]
    return next((labels[key] for key in keys if key in labels), None)


def _key(record: EpisodeRecord, with_calls: bool) -> str:
    truth = [record.expected, record.also_accepted, record.rubric]
    return fingerprint([_text_key(record), truth, with_calls and tool_calls(record)])


def _text_key(record: EpisodeRecord) -> str:
    asked = [record.suite, record.task, record.question, record.follow_ups]
    return fingerprint([*asked, graded_text(record).split()])


def _as_bare_question(record: EpisodeRecord) -> EpisodeRecord:
    return record.model_copy(update={"expected": "", "also_accepted": []})


def _current_keys(run: Path) -> dict[str, set[str]]:
    """Map the keys of older labels, which hashed only the text, to what they labelled."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    under_rubric = set()
    for record in latest_episodes(run):
        found[key := _text_key(record)].add(answer_key(record))
        if record.rubric:
            under_rubric.add(key)
        elif (whole := _text_key(bare := _as_bare_question(record))) != key:
            found[whole].add(answer_key(bare))
    # Under a rubric, one text after different calls is not one answer.
    return {old: new for old, new in found.items() if len(new) == 1 or old not in under_rubric}


def read_labels(run: Path) -> dict[str, LabelLine]:
    path = run / LABELS
    with naming(path):
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    found = (
        parse(LabelLine, line, f"{path}, line {number}")
        for number, line in enumerate(lines, 1)
        if line.strip() and not is_torn(line)
    )
    current = _current_keys(run) if lines else {}
    return {
        key: label.model_copy(update={"key": key})
        for label in found
        for key in sorted(current.get(label.key, [label.key]))
    }


def write_labels(run: Path, labels: Mapping[str, LabelLine]) -> None:
    lines = (label.model_dump_json().encode() + b"\n" for label in labels.values())
    (run / LABELS).write_bytes(b"".join(lines))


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
