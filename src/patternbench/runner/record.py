"""Make or refresh a recording, asking the model only where the old one has no reply."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from pathlib import Path

from rich.console import Console

from patternbench.base.threads import run_to_end
from patternbench.episode.replay import CLOCK_MOVED
from patternbench.errors import IncompleteError, InputError, naming
from patternbench.executors.local import LocalExecutor
from patternbench.job import Job
from patternbench.records.episode import EXTERNAL, LOST, EpisodeKey, EpisodeRecord, ModelStep
from patternbench.records.manifest import Manifest, changes
from patternbench.records.recording import draft_of, recording_hash, without_times
from patternbench.records.settings import Settings
from patternbench.records.store import (
    EPISODES,
    LOCK,
    MANIFEST,
    RunWriter,
    latest_episodes,
    open_run,
    read_manifest,
)
from patternbench.runner.execute import execute
from patternbench.runner.judging import Judging, replayed_judgements
from patternbench.runner.log import RunLog
from patternbench.runner.replay import timed_as

# A change in these shows in the requests, or is weighed for each episode, or alters no reply.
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

    def __init__(
        self, folder: Path, settings: Settings, console: Console, paired: str | None, accept: bool
    ) -> None:
        """`paired` is the hash of the recording that the old baseline was made from."""
        for name in ("replay", "race"):
            if getattr(settings, name):
                raise InputError(f"record does not combine with {name}")
        self._folder, self._console = folder.resolve(), console
        self.draft = draft_of(folder)
        self.ready = self.draft / "ready"
        self._settings = settings.model_copy(update={"out": self.draft, "time": None})
        self._old = read_manifest(folder) if (folder / MANIFEST).exists() else None
        self._records = {r.key: r for r in latest_episodes(folder)} if self._old else {}
        self.old_hash, self._accept = recording_hash(self._records.values()), accept
        is_taken = self._old or (folder / EPISODES).exists()
        if is_taken and not (self._old and self._is_recording(self._old, paired)):
            raise InputError(
                f"{folder}: holds episodes that `record` did not write. Choose another folder."
            )
        # The tasks, as SUITE/ID, whose verdicts are worse on the very same replies.
        self.broke: set[str] = set()

    def run(self) -> str:
        """Write the new recording to `ready`, and say what it took. Raises IncompleteError."""
        if problem := execute(self._settings, self._console, self._reuse).problem:
            raise IncompleteError(f"{problem} The old recording is unchanged.")
        manifest = read_manifest(self.draft)
        new = {record.key: record for record in latest_episodes(self.draft)}
        reused = [record for record in new.values() if "replayed" in record.flags]
        self.broke = {
            f"{record.suite}/{record.task}"
            for record in reused
            if _standing(record) < _standing(self._records[record.key])
        }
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
        for record in records:
            writer.append(record)
        manifest.recording = recording_hash(latest_episodes(self.ready))
        writer.write_manifest(manifest)
        return (
            f"{len(new):,} episodes: {len(reused):,} kept, {len(new) - len(reused):,} "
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

    def _is_recording(self, old: Manifest, paired: str | None) -> bool:
        """Say whether `record` wrote the old run, and nothing has been added to it."""
        if old.replay_of or old.rescored:
            return False
        if old.recording:
            return old.recording == self.old_hash
        # An earlier release left the hash only in the baseline. It is `run` that leaves a lock.
        return paired == self.old_hash and not (self._folder / LOCK).exists()

    def _kept(self, record: EpisodeRecord) -> EpisodeRecord:
        old = self._records.get(record.key)
        flags = [flag for flag in record.flags if flag not in ("replayed", CLOCK_MOVED)]
        new = record.model_copy(update={"flags": flags})
        if not old:
            return new
        alike = new.model_copy(update={"steps": old.steps}) if CLOCK_MOVED in record.flags else new
        return old if without_times(old) == without_times(alike) else new

    def _reuse(self, job: Job, manifest: Manifest) -> None:
        """Put into the draft each episode that still replays."""
        if any(EXTERNAL in plan.models for plan in manifest.plans):
            raise InputError("an agent that runs elsewhere leaves no replies to record")
        with open_run(self.draft) as writer:
            if (self.draft / MANIFEST).exists():
                begun = read_manifest(self.draft)
                # A finished draft was refused, and stands only for someone who accepts it.
                was_refused = begun.finished and not self._accept
                if was_refused or begun.plans != manifest.plans or changes(begun, manifest):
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
                for key, record in self._records.items()
                if key in planned and _replies_hold(record, job, old, manifest)
            ]
            run_to_end(self._replay(keys, job, log))
            same_judge = old.judge == manifest.judge
            known = replayed_judgements(self._records, log.folder) if same_judge else {}
            judging = Judging(None, self._console, known)
            run_to_end(judging.run(log.folder, log.regraded, bool(manifest.judge)))

    async def _replay(self, keys: list[EpisodeKey], job: Job, log: RunLog) -> None:
        """Store the episodes that the recording can answer in full."""
        async with aclosing(LocalExecutor(job, recording=self._records)) as executor:
            for key in keys:
                if not log.done([key]):
                    record = await executor.run(key, log.emit)
                    if record.outcome not in LOST:
                        log.regraded(timed_as(record, self._records[key]))


def _standing(record: EpisodeRecord) -> tuple[bool, bool]:
    """Order verdicts: wrong, unsure, right."""
    return bool(record.correct), record.is_unsure


def _server_side(old: Manifest, new: Manifest) -> list[str]:
    """Return the changes that could alter a reply to the very same request."""
    return [phrase for phrase in changes(old, new) if not phrase.startswith(SEEN_IN_REPLAY)]


def _replies_hold(record: EpisodeRecord, job: Job, old: Manifest, new: Manifest) -> bool:
    """Say whether the episode's models would still reply as they did."""
    met_limit = any(
        step.error == "context_overflow" or step.done_reason == "length"
        for step in record.steps
        if isinstance(step, ModelStep)
    )
    for name in job.models_for(record.model, record.pattern):
        if name not in old.models or old.models[name].digest != new.models[name].digest:
            return False
        was, now = old.models[name].context_size, new.models[name].context_size
        # Ollama's context is an option. Another server's may have grown, even if it does not say.
        may_differ = now != was if now else new.server.kind != "ollama"
        if (met_limit and may_differ) or (was and now and now < was):
            return False
    return old.roles.get(record.pattern) == new.roles.get(record.pattern)
