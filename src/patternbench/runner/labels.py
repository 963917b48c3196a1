"""Choose the answers for a person to label, and let the labels override the graders."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from patternbench.graders.actions import ACTION_FAILURES, rests_on_answer
from patternbench.records.answers import graded_text
from patternbench.records.episode import UNGRADED, EpisodeRecord, Label
from patternbench.records.labels import answer_key, label_of, read_labels
from patternbench.records.store import latest_episodes


class Unlabelled(NamedTuple):
    # One of the episodes that gave this answer, without its steps.
    record: EpisodeRecord
    episodes: int


def unlabelled_answers(run: Path) -> list[Unlabelled]:
    """Return each distinct answer that has no label, the most useful first."""
    labels = read_labels(run)
    same: defaultdict[str, list[EpisodeRecord]] = defaultdict(list)
    verdicts: defaultdict[tuple[str, str], set[bool | None]] = defaultdict(set)
    for record in latest_episodes(run):
        verdicts[record.suite, record.task].add(record.correct)
        if (
            rests_on_answer(record)
            and record.grader != "calls"
            and label_of(record, labels) is None
        ):
            same[answer_key(record)].append(record.model_copy(update={"steps": []}))

    def rank(key: str) -> tuple[object, ...]:
        record = same[key][0]
        task = record.suite, record.task
        if record.correct is None:
            return 0, task, key  # Task by task, so that arms are compared on the same ones.
        holds_expected = record.expected.casefold() in graded_text(record).casefold()
        doubtful = not record.strict and (
            record.correct or holds_expected or bool(record.judgement)
        )
        # The hash comes last, since the order of the log would show which arm gave an answer.
        return 1, not doubtful, len(verdicts[task]) == 1, -len(same[key]), key

    return [Unlabelled(same[key][0], len(same[key])) for key in sorted(same, key=rank)]


class Labels:
    """A run's labels, to apply to its `records`."""

    def __init__(self, run: Path, records: Iterable[EpisodeRecord]) -> None:
        self._labels = read_labels(run)
        self._tasks = set()
        self._all_labelled = bool(self._labels)
        for record in filter(rests_on_answer, records if self._labels else []):
            if label_of(record, self._labels) is not None:
                self._tasks.add((record.suite, record.task))
            else:
                self._all_labelled = False

    def apply(self, record: EpisodeRecord) -> None:
        if rests_on_answer(record) and (correct := label_of(record, self._labels)) is not None:
            said = record.label.grader_said if record.label else record.correct
            record.label = Label(correct=correct, grader_said=said)
            record.set_later_verdict(correct, strict=correct and bool(record.strict))
        failed = record.failure in ACTION_FAILURES or (
            record.answer is None and record.outcome != "server_error"
        )
        # A failure counts once its task does, or failures would be all that is counted.
        counts = self._all_labelled or (record.suite, record.task) in self._tasks
        if failed and counts and record.grader == UNGRADED:
            record.correct = record.strict = False
