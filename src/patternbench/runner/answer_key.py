"""What the stored episodes of one suite are graded against anew."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from patternbench.errors import InputError
from patternbench.graders import check_grader
from patternbench.graders.custom import PART, grader_files, recorded_name
from patternbench.records.episode import EpisodeRecord
from patternbench.records.manifest import SuiteInfo
from patternbench.records.task import Task
from patternbench.runner.scoring import check_conduct, give_verdict, label, setup_hash
from patternbench.source import fingerprint
from patternbench.suite.suite import Suite


@dataclass
class AnswerKey:
    """The suite as it is now where there is one, and otherwise what the episodes recorded."""

    stored: SuiteInfo
    suite: Suite | None
    # Replaces each task's own. Its file is relative to the working directory.
    grader: str | None
    # Tasks that the suite no longer asks as they were asked.
    outdated: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        tasks = self.suite.tasks if self.suite else []
        if self.grader:
            tasks = [task.model_copy(update={"grader": self.grader}) for task in tasks]
        self._current = {task.id: task for task in tasks}
        self._recorded: dict[str, Task] = {}
        self._folder = self.suite.suite_tools.folder if self.suite and not self.grader else Path()
        self._admitted: set[str] = set()

        # The manifest keeps the tools and data that the model had, and gets the new graders.
        self.info = self.stored.model_copy(deep=True)
        self.info.parts = {n: h for n, h in self.stored.parts.items() if not n.startswith(PART)}
        if self.grader:
            self.info.parts |= grader_files(self.grader, self._folder)
        if self.suite:
            named = [t.model_copy(update={"grader": self._name(t)}) for t in tasks]
            now = replace(self.suite, tasks=named).info()
            self.info.tasks |= {t: now.tasks[t] for t in self.stored.tasks if t in now.tasks}
            if not self.grader:
                self.info.parts |= {n: h for n, h in now.parts.items() if n.startswith(PART)}

    def admit(self, record: EpisodeRecord) -> None:
        """Settle what grades this episode's task, or raise InputError if nothing can."""
        if record.task in self._admitted:
            return
        self._admitted.add(record.task)
        task = self._current.get(record.task)
        try:
            if not task or not _asks_the_same(task, record):
                self._current.pop(record.task, None)
                task = self._fall_back(record)
            if task:
                check_grader(task.grader, task.answer, self._folder)
                self.info.parts |= grader_files(task.grader, self._folder)
        except InputError as error:
            hint = "" if self.suite or self.grader else ". Name the run's suite with -s."
            raise InputError(f"task {record.task!r} of {record.suite}: {error}{hint}") from error

    def grade(self, record: EpisodeRecord) -> None:
        if self.suite and (task := self._current.get(record.task)):
            label(record, task)
            check_conduct(record, task, self.suite.tools)
        if task := self._current.get(record.task) or self._recorded.get(record.task):
            give_verdict(record, task, self._folder, self.info.parts)

    def changed_parts(self) -> list[str]:
        """The tools, data and instructions that are no longer what the model had."""
        now = self.suite.info().parts if self.suite else {}
        kept = (name for name in self.stored.parts if not name.startswith(PART))
        return [name for name in kept if name in now and now[name] != self.stored.parts[name]]

    def _name(self, task: Task) -> str:
        return recorded_name(self.grader) if self.grader else task.grader

    def _fall_back(self, record: EpisodeRecord) -> Task | None:
        """The task as it was recorded. None if its verdicts are to stay as they are."""
        digest = self.info.tasks[record.task] = self.stored.tasks.get(record.task, "")
        if self.suite:
            self.outdated.append(record.task)
            if not self.grader:
                return None
        if not (grader := self.grader or record.grader):
            raise InputError("its episodes do not say which grader they had")
        if recorded_name(grader) != record.grader:
            self.info.tasks[record.task] = fingerprint([digest, recorded_name(grader)])
        self._recorded[record.task] = Task(
            id=record.task,
            question=record.question,
            follow_ups=record.follow_ups,
            answer=record.expected,
            grader=grader,
            distractors=record.distractors,
        )
        return self._recorded[record.task]


def _asks_the_same(task: Task, record: EpisodeRecord) -> bool:
    asked = record.question, record.follow_ups, record.setup_hash
    return asked == (task.question, task.follow_ups, setup_hash(task))
