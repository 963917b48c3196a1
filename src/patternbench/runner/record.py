"""Make or refresh a recording, asking the model only where the old one has no reply."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from pathlib import Path

from rich.console import Console

from patternbench.base.threads import run_to_end
from patternbench.errors import IncompleteError, InputError, naming
from patternbench.executors.local import LocalExecutor
from patternbench.job import Job
from patternbench.records.episode import EXTERNAL, EpisodeKey, EpisodeRecord
from patternbench.records.manifest import Manifest, changes
from patternbench.records.recording import without_times
from patternbench.records.settings import Settings
from patternbench.records.store import (
    EPISODES,
    MANIFEST,
    RunWriter,
    latest_episodes,
    open_run,
    read_manifest,
)
from patternbench.runner.execute import execute
from patternbench.runner.judging import Judging, stored_judgements
from patternbench.runner.log import RunLog

# A change in these shows in the requests, or does not alter the replies.
SEEN_IN_REPLAY = (
    "pattern",
    "suite ",
    "task ",
    "file ",
    "budget ",
    "answer_format",
    "the judge",
    "hardware",
    "digest",
    "context size",
    "reuse_worker",
    "patternbench version",
)


class Recorder:
    """The new recording is built in `draft`, an ordinary run, so that it can be continued."""

    def __init__(self, folder: Path, settings: Settings, console: Console) -> None:
        for name in ("replay", "race"):
            if getattr(settings, name):
                raise InputError(f"record does not combine with {name}")
        self._folder, self._console = folder.resolve(), console
        self.draft = self._folder.with_name(f".{self._folder.name}.draft")
        self.ready = self.draft / "ready"
        self._settings = settings.model_copy(update={"out": self.draft})
        self._old = read_manifest(folder) if (folder / MANIFEST).exists() else None
        if self._old and self._old.replay_of:
            raise InputError(f"{folder}: holds a replay, and not a recording")
        self._records = {r.key: r for r in latest_episodes(folder)} if self._old else {}
        self._reused: set[EpisodeKey] = set()

    def run(self) -> str:
        """Write the new recording to `ready`, and say what it took. Raises IncompleteError."""
        if problem := execute(self._settings, self._console, self._reuse).problem:
            raise IncompleteError(f"{problem} The old recording is unchanged.")
        manifest = read_manifest(self.draft)
        new = {record.key: record for record in latest_episodes(self.draft)}
        # In the old order and with the old times, so that a diff shows only what changed.
        records = [self._kept(new[key]) for key in self._records | new if key in new]
        if old := self._old:
            manifest.created = old.created
            for name, model in manifest.models.items():
                if (
                    not model.context_size
                    and name in old.models
                    and old.models[name].digest == model.digest
                ):
                    manifest.models[name] = old.models[name]
            if all(record is self._records.get(record.key) for record in records):
                manifest.hardware, manifest.remote_hosts = old.hardware, old.remote_hosts
        shutil.rmtree(self.ready, ignore_errors=True)
        self.ready.mkdir()
        writer = RunWriter(self.ready)
        writer.write_manifest(manifest)
        for record in records:
            writer.append(record)
        return (
            f"{len(new):,} episodes: {len(self._reused):,} kept, {len(new) - len(self._reused):,} "
            f"asked of the model, {len(self._records.keys() - new.keys()):,} dropped."
        )

    def publish(self, new_baseline: Path, baseline: Path) -> None:
        """Move the new recording and its baseline into place."""
        staged = baseline.with_name(f".{baseline.name}.new")
        with naming(baseline):
            baseline.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(new_baseline, staged)
        moves = [(self.ready / name, self._folder / name) for name in (EPISODES, MANIFEST)]

        def replace_all() -> None:
            with naming(self._folder):
                self._folder.mkdir(parents=True, exist_ok=True)
                for source, target in [*moves, (staged, baseline)]:
                    source.replace(target)

        # Ctrl-C reaches only the main thread, and leaving the pool waits for this one.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(replace_all).result()
        shutil.rmtree(self.draft)

    def _kept(self, record: EpisodeRecord) -> EpisodeRecord:
        old = self._records.get(record.key)
        return old if old and without_times(old) == without_times(record) else record

    def _reuse(self, job: Job, manifest: Manifest) -> None:
        """Put into the draft each episode that still replays."""
        if any(EXTERNAL in plan.models for plan in manifest.plans):
            raise InputError("an agent that runs elsewhere leaves no replies to record")
        with open_run(self.draft) as writer:
            if (self.draft / MANIFEST).exists():
                begun = read_manifest(self.draft)
                if begun.plans != manifest.plans or changes(begun, manifest):
                    writer.clear()
            if not (old := self._old):
                return
            if differences := _server_side(old, manifest):
                self._console.print(
                    f"Asking everything again: {'; '.join(differences)}.", markup=False
                )
                return
            log = RunLog(writer, manifest, job, self._console)
            planned = manifest.planned()
            keys = [
                key
                for key in self._records
                if key in planned and _same_models(key, job, old, manifest)
            ]
            run_to_end(self._replay(keys, job, log))
            same_judge = old.judge == manifest.judge
            known = stored_judgements(self._records.values()) if same_judge else {}
            judging = Judging(None, self._console, known)
            run_to_end(judging.run(log.folder, log.regraded, bool(manifest.judge)))

    async def _replay(self, keys: list[EpisodeKey], job: Job, log: RunLog) -> None:
        """Store the episodes that the recording can answer in full."""
        async with aclosing(LocalExecutor(job, recording=self._records)) as executor:
            for key in keys:
                if not log.done([key]):
                    record = await executor.run(key, log.emit)
                    if record.outcome == "server_error":
                        continue
                    record.flags.remove("replayed")
                    log.regraded(record)
                self._reused.add(key)


def _server_side(old: Manifest, new: Manifest) -> list[str]:
    """Return the changes that could alter a reply to the very same request."""
    return [phrase for phrase in changes(old, new) if not phrase.startswith(SEEN_IN_REPLAY)]


def _same_models(key: EpisodeKey, job: Job, old: Manifest, new: Manifest) -> bool:
    return old.roles.get(key.pattern) == new.roles.get(key.pattern) and all(
        name in old.models and old.models[name].digest == new.models[name].digest
        for name in job.models_for(key.model, key.pattern)
    )
