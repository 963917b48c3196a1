"""A run's folder: read it, and append to it so that no crash loses or doubles an episode."""

import json
import os
from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import jsonlines
from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from patternbench.base.redaction import (
    find_keys,
    hide_keys,
    is_surely_key,
    known_keys,
    looks_like_key,
    mask_keys,
)
from patternbench.errors import IncompleteError, InputError, explain
from patternbench.records.episode import SCHEMA, EpisodeKey, EpisodeRecord, ToolStep
from patternbench.records.manifest import Manifest

MANIFEST = "manifest.json"
EPISODES = "episodes.jsonl"
LOCK = ".lock"

Stored = TypeVar("Stored", bound=BaseModel)


def read_manifest(run: Path) -> Manifest:
    path = run / MANIFEST
    if not path.is_file():
        raise InputError(f"{run}: not a run, for it has no {MANIFEST}")
    return parse(Manifest, path.read_bytes(), str(path))


def read_episodes(run: Path) -> Iterator[EpisodeRecord]:
    """Yield every record in order, replaced ones too. Skip a last line cut short by a crash."""
    return (record for _, record in read_entries(run))


def read_entries(
    run: Path, wanted: Container[int] | None = None
) -> Iterator[tuple[int, EpisodeRecord]]:
    """Yield the records of `read_episodes`, each with its position, counted from 1."""
    path = run / EPISODES
    if not path.exists():
        return
    with path.open("rb") as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if not line.isspace())
        for entry, (number, line) in enumerate(lines, 1):
            if (wanted is None or entry in wanted) and not is_torn(line):
                yield entry, parse(EpisodeRecord, line, f"{path}, line {number}")


def latest_episodes(run: Path) -> Iterator[EpisodeRecord]:
    """Yield each episode's last record, without holding them all in memory."""
    latest = {record.key: entry for entry, record in read_entries(run)}
    return (record for _, record in read_entries(run, set(latest.values())))


def parse(kind: type[Stored], data: bytes, place: str) -> Stored:
    """Read one stored JSON document, refusing formats that a later release wrote."""
    try:
        fields = json.loads(data)
        version = fields.get("schema") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > SCHEMA:
            raise InputError(f"{place}: format {version} needs a newer patternbench")
        return kind.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"{place}: {explain(error)}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place}: not valid JSON ({error})") from error


def is_torn(line: bytes) -> bool:
    # With a line break inside, this is many records run together: an error, and never to be cut.
    if line.endswith(b"\n") or b"\r" in line:
        return False
    try:
        json.loads(line)
    except ValueError:
        return True
    return False


class RunWriter:
    """The only writer of a run. Get one from `open_run`."""

    def __init__(self, run: Path) -> None:
        self.path = run

    def write_manifest(self, manifest: Manifest) -> None:
        manifest = manifest.model_copy(update={"warnings": list(map(mask_keys, manifest.warnings))})
        replace_file(self.path / MANIFEST, [manifest.model_dump_json(indent=2).encode() + b"\n"])

    def clear(self) -> None:
        with _disk_errors(self.path):
            (self.path / EPISODES).write_bytes(b"")

    def rename_patterns(self, names: dict[str, str]) -> None:
        def line(record: EpisodeRecord) -> bytes:
            record.pattern = names.get(record.pattern, record.pattern)
            return _encode(record.model_dump()) + b"\n"

        replace_file(self.path / EPISODES, map(line, read_episodes(self.path)))

    def append(self, record: EpisodeRecord) -> None:
        with _disk_errors(self.path), (self.path / EPISODES).open("ab") as file:
            jsonlines.Writer(file, dumps=_encode, flush=True).write(_without_keys(record))
            os.fsync(file.fileno())


def replace_file(path: Path, parts: Iterable[bytes]) -> None:
    """Write a file so that a crash leaves the old one or the new one, whole."""
    draft = path.with_name(f"{path.name}.tmp")
    with _disk_errors(path.parent):
        with draft.open("wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def _without_keys(record: EpisodeRecord) -> dict[str, Any]:
    """Return a record's fields, with no key that is known or that one of its errors quotes."""
    calls = [str(step.arguments) for step in record.steps if isinstance(step, ToolStep)]
    truths = [record.expected, *record.also_accepted, *record.distractors, record.rubric]
    # What the task gave or the model passed on is data, which a replay and a rescore need.
    data = "\n".join([record.question, *record.follow_ups, *truths, *calls])
    errors = [record.error or "", *(step.content for step in record.steps if step.error)]
    quoted = {
        value: name
        for value, name in find_keys("\n".join(errors)).items()
        if is_surely_key(value, name) and looks_like_key(value) and value not in data
    }
    known = {v: n for v, n in known_keys().items() if is_surely_key(v, n) or v not in data}
    fields: dict[str, Any] = hide_keys(record.model_dump(), quoted | known)
    if record.error:
        fields["error"] = mask_keys(hide_keys(fields["error"], known_keys(plain_words=True)))
    return fields | {name: getattr(record, name) for name in EpisodeKey._fields}


def _encode(fields: object) -> bytes:
    # Half a surrogate pair from a model or a tool must not cost the episode.
    text = json.dumps(fields, ensure_ascii=False, separators=(",", ":"), default=str)
    return text.encode(errors="replace")


@contextmanager
def open_run(run: Path) -> Iterator[RunWriter]:
    """Lock a run, new or old, for writing. The system frees the lock if the process dies."""
    if (run / MANIFEST).exists():
        read_manifest(run)  # Another kind of file is never replaced.
    elif (run / EPISODES).is_file() and (run / EPISODES).stat().st_size:
        raise InputError(f"{run}: has an {EPISODES} but no {MANIFEST}. Choose another folder.")
    with ExitStack() as stack:
        try:
            run.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(run.absolute() / LOCK, blocking=False))
        except Timeout as error:
            raise InputError(f"{run}: another process is writing this run") from error
        except OSError as error:
            raise InputError(f"{run}: cannot write a run here: {error.strerror}") from error
        with _disk_errors(run), (run / EPISODES).open("a+b") as file:
            end_last_line(file)
        yield RunWriter(run)


def end_last_line(file: BinaryIO) -> None:
    file.seek(0)
    last = b"\n"
    for last in file:  # noqa: B007
        pass
    if is_torn(last):
        file.truncate(file.tell() - len(last))
    elif not last.endswith(b"\n"):
        file.write(b"\n")


@contextmanager
def _disk_errors(run: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise IncompleteError(
            f"{run}: cannot write: {error.strerror}. Finished episodes are kept."
        ) from error
