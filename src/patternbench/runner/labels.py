"""Choose the answers for a person to label, and let the labels override the graders."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from patternbench.graders.actions import ACTION_FAILURES, rests_on_answer
from patternbench.records.answers import graded_text
from patternbench.records.episode import LOST, UNGRADED, EpisodeRecord, Label, ToolStep
from patternbench.records.labels import answer_key, label_of, read_labels
from patternbench.records.store import latest_episodes


class Unlabelled(NamedTuple):
    # One of the episodes that gave this answer, with only its tool steps.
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
            steps = [step for step in record.steps if isinstance(step, ToolStep)]
            same[answer_key(record)].append(record.model_copy(update={"steps": steps}))

    def rank(key: str) -> tuple[object, ...]:
        record = same[key][0]
        task = record.suite, record.task
        if record.correct is None:
            # Task by task, so that arms are compared on the same ones.
            return 0, not record.unsure, task, key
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
        self.lines = read_labels(run)
        # The labelled answers that no label has been applied to.
        self.unused = {(line.suite, line.task, line.answer) for line in self.lines.values()}
        self._tasks = set()
        self._all_labelled = bool(self.lines)
        for record in filter(rests_on_answer, records if self.lines else []):
            if label_of(record, self.lines):
                self._tasks.add((record.suite, record.task))
            else:
                self._all_labelled = False

    def apply(self, record: EpisodeRecord) -> None:
        if self.lines and rests_on_answer(record) and (line := label_of(record, self.lines)):
            self.unused.discard((line.suite, line.task, line.answer))
            said = record.label.grader_said if record.label else record.correct
            record.label = Label(correct=line.correct, grader_said=said)
            record.set_later_verdict(line.correct, strict=line.correct and bool(record.strict))
        failed = record.failure in ACTION_FAILURES or (
            record.answer is None and record.outcome not in LOST
        )
        # A failure counts once its task does, or failures would be all that is counted.
        counts = self._all_labelled or (record.suite, record.task) in self._tasks
        if failed and counts and record.grader == UNGRADED:
            record.correct = record.strict = False
