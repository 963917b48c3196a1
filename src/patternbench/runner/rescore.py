"""Grade a stored run again, with no model, into a new run."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from patternbench.errors import InputError
from patternbench.graders.custom import recorded_name
from patternbench.records.episode import EpisodeKey
from patternbench.records.manifest import Manifest, Rescoring
from patternbench.records.store import RunWriter, read_episodes, read_manifest
from patternbench.runner.answer_key import AnswerKey
from patternbench.suite import builtin_suites, find_suite
from patternbench.suite.suite import Suite, ToolSources


class Flip(NamedTuple):
    key: EpisodeKey
    before: bool | None
    after: bool | None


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
) -> Rescored:
    """Write the new run whole, or nothing. `run` is only read."""
    manifest = read_manifest(run)
    result = Rescored(_destination(run, out))
    with ExitStack() as stack:
        found = _find_suites(manifest, suites, extra, stack)
        keys = {n: AnswerKey(info, found.get(n), grader) for n, info in manifest.suites.items()}
        latest: dict[EpisodeKey, int] = {}
        for number, record in enumerate(read_episodes(run)):
            if record.suite not in keys:
                raise InputError(f"{run}: its manifest does not list the suite {record.suite!r}")
            keys[record.suite].admit(record)
            latest[record.key] = number
        if not latest:
            raise InputError(f"{run}: no episodes to grade")

        writer = stack.enter_context(_drafted(result.folder))
        for number, record in enumerate(read_episodes(run)):
            if latest.get(record.key) == number:
                before = record.correct
                keys[record.suite].grade(record)
                writer.append(record)
                result.episodes += 1
                if record.correct != before:
                    result.flips.append(Flip(record.key, before, record.correct))
                if record.correct is None:
                    result.ungraded.append(f"{record.outcome}: {record.error!r}")
        writer.write_manifest(_amended(manifest, keys, run, grader))
        result.warnings = [line for name, key in keys.items() for line in _warnings(name, key)]
    return result


def _destination(run: Path, out: Path | None) -> Path:
    if out is None:
        base = run if run.name not in ("", "..") else run.resolve()
        names = (f"{base.name}-rescored{f'-{n}' if n > 1 else ''}" for n in count(1))
        return next(path for path in map(base.with_name, names) if not path.exists())
    if out.resolve().is_relative_to(run.resolve()):
        raise InputError(f"{out}: the original run is kept as it is, so --out must be outside it")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out}: already exists. Give a new --out.")
    return out


def _find_suites(
    manifest: Manifest, specs: Sequence[str], extra: ToolSources | None, stack: ExitStack
) -> dict[str, Suite]:
    """By its name in the run, each suite that was given or is built in."""
    found: dict[str, Suite] = {}
    for spec in specs:
        suite = stack.enter_context(closing(find_suite(spec, extra)))
        # A corrected copy may have been saved under another name.
        name = next(iter(manifest.suites)) if len(manifest.suites) == 1 else suite.name
        if name not in manifest.suites or name in found or not _overlaps(suite, manifest, name):
            raise InputError(
                f"{spec}: has no tasks of this run, or is given twice. "
                f"The run's suites: {', '.join(manifest.suites)}."
            )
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
def _drafted(folder: Path) -> Iterator[RunWriter]:
    target = folder.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent, prefix=".rescore-") as scratch:
            draft = Path(scratch, target.name)
            draft.mkdir()
            yield RunWriter(draft)
            if target.exists():
                target.rmdir()
            draft.rename(target)
    except OSError as error:
        raise InputError(f"{folder}: cannot write a run here: {error.strerror}") from error


def _amended(
    manifest: Manifest, keys: dict[str, AnswerKey], run: Path, grader: str | None
) -> Manifest:
    entry = Rescoring(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        source=run.resolve().name,
        patternbench=version("patternbench"),
        grader=recorded_name(grader) if grader else None,
        outdated={name: key.outdated for name, key in keys.items() if key.outdated},
    )
    suites = {name: key.info for name, key in keys.items()}
    return manifest.model_copy(update={"suites": suites, "rescored": [*manifest.rescored, entry]})


def _warnings(name: str, key: AnswerKey) -> Iterator[str]:
    if not key.suite:
        yield f"{name} was graded against the answers stored in the run. For new ones, give -s."
    if key.outdated:
        yield (
            f"{name} has changed or dropped the question of {len(key.outdated)} tasks, such as "
            f"{key.outdated[0]!r}. They keep their old expected answers; run them again."
        )
    if parts := key.changed_parts():
        yield f"in {name}, {', '.join(parts)} changed since the run. The model had the old ones."
