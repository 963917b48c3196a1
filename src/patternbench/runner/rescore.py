"""Grade a stored run again, with no model but a judge, into a new run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache, partial
from importlib.metadata import version
from itertools import chain, count, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from patternbench.base.source import fingerprint
from patternbench.base.threads import run_to_end
from patternbench.episode.record import setup_hash, task_labels
from patternbench.errors import IncompleteError, InputError
from patternbench.executors.handles import WorkerHandle
from patternbench.graders import check_grader, task_grader
from patternbench.graders.actions import CallRules, actions_grader, recorded_actions
from patternbench.graders.base import Verdict
from patternbench.graders.custom import PART, grader_files, recorded_name
from patternbench.graders.queries import run_queries, unrun_queries
from patternbench.graders.record import grade_record
from patternbench.records.episode import JUDGE, EpisodeKey, EpisodeRecord, Judgement, Step
from patternbench.records.events import progress_console
from patternbench.records.labels import read_labels, write_labels
from patternbench.records.manifest import Manifest, Rescoring, SuiteInfo
from patternbench.records.settings import Settings
from patternbench.records.store import (
    MANIFEST,
    RunWriter,
    latest_episodes,
    open_run,
    read_episodes,
    read_manifest,
)
from patternbench.records.task import Task
from patternbench.runner.judging import Judging, awaits_judge, open_judge, stored_judgements
from patternbench.runner.labels import Labels
from patternbench.suite import builtin_suites, find_suite
from patternbench.suite.suite import SQL, Suite, SuiteTools, ToolSources
from patternbench.suite.truth import Grading
from patternbench.tools.sql.tool import SqlTool


class Flip(NamedTuple):
    key: EpisodeKey
    before: str
    after: str


@dataclass
class Rescored:
    folder: Path
    episodes: int = 0
    flips: list[Flip] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The error of each episode that is still without a verdict.
    ungraded: list[str] = field(default_factory=list)


def rescore(
    run: Path,
    suites: Sequence[str] = (),
    grader: str | None = None,
    out: Path | None = None,
    extra: ToolSources | None = None,
    settings: Settings | None = None,
) -> Rescored:
    """Write the new run whole or not at all, and then judge it. `run` is only read."""
    manifest, settings, console = read_manifest(run), settings or Settings(), progress_console()
    unfinished = _unfinished(run, manifest, out, settings.judge, grader) if settings.judge else None
    result = Rescored(unfinished or destination(run, out, "rescored"))
    with ExitStack() as stack:
        grading = Grading(
            settings.grader,
            manifest.no_answers,
            bool(settings.judge or manifest.judge),
            _may_have_own_agent(manifest),
        )
        found = _find_suites(manifest, suites, extra or ToolSources(), grading, stack)
        # Only calls with arguments need one.
        worker = cache(lambda: stack.enter_context(closing(WorkerHandle())))

        def grade_calls(tools: SuiteTools, rules: CallRules, steps: Sequence[Step]) -> Verdict:
            return worker().grade_calls(tools, rules, steps)

        keys = {
            n: SuiteGrading(info, found.get(n), grader, grade_calls)
            for n, info in manifest.suites.items()
        }
        # Those with a grader come first, since a lost episode may not hold its task's answer key.
        for record in chain((r for r in read_episodes(run) if r.grader), read_episodes(run)):
            if record.suite not in keys:
                raise InputError(f"{run}: its manifest does not list the suite {record.suite!r}")
            keys[record.suite].admit(record)
        if not any(read_episodes(run)):
            raise InputError(f"{run}: no episodes to grade")
        needs_judge = any(key.needs_judge for key in keys.values())
        if needs_judge and not (settings.judge or manifest.judge or manifest.no_answers):
            raise InputError("the grader `judge` needs a model: name it with --judge")
        judge = stack.enter_context(open_judge(settings, console))
        known: dict[str, Judgement] = {}
        for folder in filter(None, [run, unfinished]):
            if not judge or read_manifest(folder).judge == judge.info:
                known |= stored_judgements(read_episodes(folder))
        amended = _amended(manifest, {name: key.info for name, key in keys.items()}, run, grader)
        amended.rescored[-1].outdated = {n: key.outdated for n, key in keys.items() if key.outdated}
        result.warnings = [line for name, key in keys.items() for line in _warnings(name, key)]
        if judge:
            amended.judge = judge.info
            if warning := amended.judge_warning:
                result.warnings.append(f"{warning}.")
        _write(run, result, amended, keys)
        with open_run(result.folder) as writer:
            judging = Judging(judge, console, known)
            try:
                run_to_end(judging.run(writer.path, writer.append, bool(amended.judge)))
            except IncompleteError as error:
                raise IncompleteError(
                    f"{error}. The same command continues the judging."
                ) from error
    return _compared(run, result)


def _may_have_own_agent(manifest: Manifest) -> bool:
    return any(":" in name or "its settings" in files for name, files in manifest.patterns.items())


def relabel(run: Path, out: Path) -> Rescored:
    """Write a new run in which the labels override the stored verdicts."""
    manifest, result = read_manifest(run), Rescored(out)
    _write(run, result, _amended(manifest, manifest.suites, run, None), {})
    return _compared(run, result)


def _write(
    run: Path, result: Rescored, manifest: Manifest, gradings: "dict[str, SuiteGrading]"
) -> None:
    """The verdicts of a suite that is not in `gradings` are changed only by labels."""
    labels = Labels(run, latest_episodes(run))
    with _atomic_writer(result.folder) as writer:
        for record in latest_episodes(run):
            if record.suite in gradings:
                gradings[record.suite].grade(record)
            labels.apply(record)
            writer.append(record)
        writer.write_manifest(manifest)
        if labels.lines:
            write_labels(writer.path, labels.lines)
    if labels.unused:
        suite, task, _ = min(labels.unused)
        result.warnings.append(
            f"{len(labels.unused)} labels were not used, such as one on {suite}/{task}. A label "
            "holds only for the expected answer, the rubric and the calls that were shown with it."
        )


def _compared(run: Path, result: Rescored) -> Rescored:
    before = {record.key: _verdict(record) for record in read_episodes(run)}
    for record in latest_episodes(result.folder):
        result.episodes += 1
        if _verdict(record) != before[record.key]:
            result.flips.append(Flip(record.key, before[record.key], _verdict(record)))
        if record.lacks_verdict:
            waits = record.outcome == "answered"
            result.ungraded.append(
                "not judged: give --judge" if waits else f"{record.outcome}: {record.error!r}"
            )
    return result


def _verdict(record: EpisodeRecord) -> str:
    if record.correct is None:
        return "unsure" if record.is_unsure else "no verdict"
    return "right" if record.correct else "wrong"


def _numbered(run: Path, suffix: str) -> Iterator[Path]:
    base = run if run.name not in ("", "..") else run.resolve()
    return (base.with_name(f"{base.name}-{suffix}{f'-{n}' if n > 1 else ''}") for n in count(1))


def destination(run: Path, out: Path | None, suffix: str) -> Path:
    if out is None:
        return next(path for path in _numbered(run, suffix) if not path.exists())
    if out.resolve().is_relative_to(run.resolve()):
        raise InputError(f"{out}: the original run is kept as it is, so --out must be outside it")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out}: already exists. Give a new --out.")
    return out


def _unfinished(
    run: Path, source: Manifest, out: Path | None, judge: str, grader: str | None
) -> Path | None:
    """Return the folder in which the judging of this run was broken off, if there is one."""
    for folder in [out] if out else takewhile(Path.exists, _numbered(run, "rescored")):
        if not (folder / MANIFEST).is_file() or read_labels(folder) != read_labels(run):
            continue
        found = read_manifest(folder)
        is_copy = (found.created, found.plans) == (source.created, source.plans)
        is_next = is_copy and len(found.rescored) == len(source.rescored) + 1
        asked = is_next and found.judge and (found.judge.model, found.rescored[-1].grader)
        if asked == (judge, grader) and any(awaits_judge(r, True) for r in latest_episodes(folder)):
            return folder
    return None


def _find_suites(
    manifest: Manifest, specs: Sequence[str], extra: ToolSources, grading: Grading, stack: ExitStack
) -> dict[str, Suite]:
    """Return each suite that was given or is built in, by its name in the run."""
    found: dict[str, Suite] = {}
    for spec in specs:
        suite = stack.enter_context(closing(find_suite(spec, extra, grading)))
        # A corrected copy may have been saved under another name.
        name = next(iter(manifest.suites)) if len(manifest.suites) == 1 else suite.name
        if name not in manifest.suites or name in found or not _overlaps(suite, manifest, name):
            raise InputError(
                f"{spec}: has no tasks of this run, or is given twice. "
                f"The run's suites: {', '.join(manifest.suites)}."
            )
        had = manifest.setups.suites.get(name)
        # Without their defaults and types, a right call would be graded as wrong.
        needs_tools = any(CallRules.of(task).have_arguments for task in suite.tasks)
        if had and had.tools and needs_tools and not suite.suite_tools.code.files:
            flags = " ".join(f"--tools {path}" for path in had.tools)
            raise InputError(f"{spec}: its calls are graded with the run's tools. Give {flags}")
        found[name] = suite
    for name in manifest.suites:
        if name not in found and name.removesuffix(":dev") in builtin_suites():
            suite = stack.enter_context(closing(find_suite(name)))
            # A user's orders.csv is not the built-in suite of that name.
            if _overlaps(suite, manifest, name):
                found[name] = suite
    return found


def _overlaps(suite: Suite, manifest: Manifest, name: str) -> bool:
    return any(task.id in manifest.suites[name].tasks for task in suite.tasks)


@contextmanager
def _atomic_writer(folder: Path) -> Iterator[RunWriter]:
    target = folder.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent, prefix=".rescore-") as scratch:
            draft = Path(scratch, target.name)
            draft.mkdir()
            yield RunWriter(draft)
            if (target / MANIFEST).exists():  # Its judging is being continued.
                with open_run(target):
                    for file in sorted(draft.iterdir()):
                        file.replace(target / file.name)
            else:
                if target.exists():
                    target.rmdir()
                draft.rename(target)
    except OSError as error:
        raise InputError(f"{folder}: cannot write a run here: {error.strerror}") from error


@dataclass
class SuiteGrading:
    """What one suite's episodes are graded against: the suite as it is now, or their records."""

    stored: SuiteInfo
    suite: Suite | None
    # Replaces each task's own. Its file is relative to the working directory.
    grader: str | None
    grade_calls: Callable[[SuiteTools, CallRules, Sequence[Step]], Verdict]
    # Tasks that the suite no longer asks as they were asked.
    outdated: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        tasks = self.suite.tasks if self.suite else []
        if self.grader:
            self.grader = JUDGE if self.grader.strip().lower() == JUDGE else self.grader
            tasks = [task.model_copy(update={"grader": self.grader}) for task in tasks]
        self._current = {task.id: task for task in tasks}
        self._recorded: dict[str, Task] = {}
        self._folder = self.suite.suite_tools.folder if self.suite and not self.grader else Path()
        self._admitted: set[str] = set()
        self.needs_judge = False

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
        """Decide what grades this episode's task, or raise InputError if nothing can."""
        if record.task in self._admitted:
            return
        self._admitted.add(record.task)
        task = self._current.get(record.task)
        try:
            if not task or not _asks_the_same(task, record):
                self._current.pop(record.task, None)
                task = self._fall_back(record)
            if task:
                self.needs_judge |= task.grader == JUDGE
                check_grader(task.grader, task.answer, self._folder)
                self.info.parts |= grader_files(task.grader, self._folder)
        except InputError as error:
            hint = "" if self.suite or self.grader else ". Name the run's suite with -s."
            raise InputError(f"task {record.task!r} of {record.suite}: {error}{hint}") from error

    def grade(self, record: EpisodeRecord) -> None:
        grader = task_grader(self._folder, self.info.parts)
        if self.suite and (task := self._current.get(record.task)):
            for name, value in task_labels(task).items():
                setattr(record, name, value)
            self._run_queries(self.suite.suite_tools, task, record)
            actions = actions_grader(partial(self.grade_calls, self.suite.suite_tools))
            grade_record(record, task, actions, grader)
        elif task := self._recorded.get(record.task):
            grade_record(record, task, recorded_actions, grader)

    def _run_queries(self, tools: SuiteTools, task: Task, record: EpisodeRecord) -> None:
        """Compare the agent's queries with the task's, unless that was done for this very task."""
        if self.info.tasks.get(task.id) != self.stored.tasks.get(task.id):
            record.queries = []
        if unrun_queries(task, record):
            with tools.shared_for(task) as shared:
                if isinstance(sql := shared[SQL], SqlTool):
                    run_queries(task, record, sql.rows_or_none)

    def changed_parts(self) -> list[str]:
        """Return the tools, data and instructions that are no longer what the model had."""
        now = self.suite.info().parts if self.suite else {}
        kept = (name for name in self.stored.parts if not name.startswith(PART))
        return [name for name in kept if name in now and now[name] != self.stored.parts[name]]

    def _name(self, task: Task) -> str:
        return recorded_name(self.grader) if self.grader else task.grader

    def _fall_back(self, record: EpisodeRecord) -> Task | None:
        """Return the task as it was recorded, or None if its verdicts are to stay as they are."""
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
            also_accepted=record.also_accepted,
            rubric=record.rubric,
        )
        return self._recorded[record.task]


def _asks_the_same(task: Task, record: EpisodeRecord) -> bool:
    asked = record.question, record.follow_ups, record.setup_hash
    return asked == (task.question, task.follow_ups, setup_hash(task))


def _amended(
    manifest: Manifest, suites: dict[str, SuiteInfo], run: Path, grader: str | None
) -> Manifest:
    entry = Rescoring(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        source=run.resolve().name,
        patternbench=version("patternbench"),
        grader=recorded_name(grader) if grader else None,
    )
    return manifest.model_copy(update={"suites": suites, "rescored": [*manifest.rescored, entry]})


def _warnings(name: str, key: SuiteGrading) -> Iterator[str]:
    if not key.suite:
        yield f"{name} was graded against the answers stored in the run. For new ones, give -s."
    if key.outdated:
        yield (
            f"{name} has changed or dropped the question of {len(key.outdated)} tasks, such as "
            f"{key.outdated[0]!r}. They keep their old expected answers; run them again."
        )
    if parts := key.changed_parts():
        yield f"in {name}, {', '.join(parts)} changed since the run. The model had the old ones."
