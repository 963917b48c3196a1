"""`RunLog`: write a run's records and manifest, and say what the run still lacks."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path

from rich.console import Console

from patternbench.base.pins import name_from
from patternbench.base.redaction import mask_keys
from patternbench.episode.failures import QUEUED, TOOL_LOST
from patternbench.errors import ConditionsChanged, InputError
from patternbench.graders.judge import UNREADABLE
from patternbench.job import Job
from patternbench.records.episode import EpisodeKey, EpisodeRecord
from patternbench.records.events import Event, Imported, Loaded, Observer
from patternbench.records.manifest import (
    Drop,
    JudgeInfo,
    Manifest,
    ModelCapabilities,
    Plan,
    changes,
)
from patternbench.records.store import RunWriter, read_episodes, read_manifest
from patternbench.records.tool_failures import ToolFailures
from patternbench.runner.versions import earlier_names, renamed


class RunLog(Observer):
    """Stores each finished episode, and then passes it to `observers`."""

    def __init__(self, writer: RunWriter, manifest: Manifest, job: Job, console: Console) -> None:
        self._folders = job.code_folders
        self._writer, self._console, self.folder = writer, console, writer.path
        self._tool_failures = ToolFailures()
        self.observers: list[Callable[[EpisodeRecord], None]] = []
        self._warned_of_retries = False
        # The host that each suite and task ran on.
        self.hosts: dict[tuple[str, str], str] = {}
        # For each episode on disk, whether it is kept. One that the server failed is not.
        self._kept: dict[EpisodeKey, bool] = {}
        # The episodes that timed out beside others, and have yet to run alone.
        self.queued: set[EpisodeKey] = set()
        if any(read_episodes(writer.path)):
            self._keep_earlier_versions(manifest)
        for record in read_episodes(writer.path):
            self._track(record)
        if self._kept:
            stored = read_manifest(writer.path)
            self._name_libraries(stored, manifest)
            manifest = continued(stored, manifest, writer.path)
        self.manifest = manifest
        manifest.finished = False
        writer.write_manifest(manifest)

    def _keep_earlier_versions(self, new: Manifest) -> None:
        old = read_manifest(self.folder)
        if names := earlier_names(old, new):
            continued(kept := renamed(old, names), new, self.folder)  # It may refuse.
            # In this order, a crash between the two is mended by doing both again.
            self._writer.rename_patterns(names)
            self._writer.write_manifest(kept)
        for name, earlier in names.items():
            self.say(f"{name} was edited, so it runs again. Its old episodes are now {earlier}.")

    def _track(self, record: EpisodeRecord) -> None:
        self._tool_failures.add(record)
        self._kept[record.key] = record.outcome != "server_error"
        if record.failure == QUEUED:
            self.queued.add(record.key)
        elif self._kept[record.key]:
            self.queued.discard(record.key)
            if record.host:
                self.hosts[record.suite, record.task] = record.host

    def _name_libraries(self, old: Manifest, new: Manifest) -> None:
        others = [
            f"{name} {new.libraries[name]} in place of {was}"
            for name, was in old.libraries.items()
            if new.libraries.get(name, was) != was and name != "patternbench"
        ]
        if others:
            line = f"the run is continued with other libraries: {', '.join(others)}"
            self.warning(f"{line}.")
            if not all(self._kept.get(key) for plan in new.plans for key in plan.episodes()):
                new.warnings.append(line)

    def done(self, keys: Iterable[EpisodeKey]) -> int:
        """Count those of these episodes that are stored, and need no retry."""
        return sum(self._kept.get(key, False) for key in keys)

    def missing(self, blocks: Iterable[list[EpisodeKey]]) -> Iterator[list[EpisodeKey]]:
        """Yield the episodes to run. Retries go last, so that they cannot hold up the rest."""
        retries = []
        for block in blocks:
            retries.append([key for key in block if self._kept.get(key) is False])
            yield [key for key in block if key not in self._kept]
        yield from retries

    def finished(self, record: EpisodeRecord) -> None:
        self._writer.append(record)
        if (record.retries or record.reloads) and not self._warned_of_retries:
            self._warned_of_retries = True
            self.warning(
                "the server failed a request, or loaded the model again, during an episode. "
                "That time is left out of latency. If it goes on, read the server's log."
            )
        if record.failure == QUEUED and not self.queued:
            self.warning("an episode timed out beside others, so it will be run again alone.")
        warned_of = self._tool_failures.warnings()
        self._track(record)
        for tool, warning in self._tool_failures.warnings().items():
            if tool not in warned_of:
                self.warning(f"so far, {warning}")
        for observe in self.observers:
            observe(record)

    def regraded(self, record: EpisodeRecord) -> None:
        """Store an episode's later verdict, which is no new episode to the observers."""
        self._writer.append(record)

    def emit(self, event: Event) -> None:
        if isinstance(event, Loaded):  # Some facts are known only once a model is loaded.
            seen = self.manifest.model_copy(update={"models": {event.model: event.info}})
            self.manifest = continued(self.manifest, seen, self.folder)
            self._writer.write_manifest(self.manifest)
        elif isinstance(event, Imported):
            self._pin(event)
        else:
            super().emit(event)

    def _pin(self, module: Imported) -> None:
        # Arms that share a module must all have had the same one.
        for owner, folder in self._folders.items():
            name = name_from(folder, module.path)
            if self.manifest.files.get(owner, {}).get(name, module.hash) != module.hash:
                raise ConditionsChanged(f"{name}, which {owner} imports, changed during the run")
        name = name_from(self._folders[module.owner], module.path)
        pinned = self.manifest.files.get(module.owner, {})
        if name not in pinned and not module.is_new:
            pinned = dict(sorted((pinned | {name: module.hash}).items()))
            self.manifest.files = dict(
                sorted((self.manifest.files | {module.owner: pinned}).items())
            )
            self._writer.write_manifest(self.manifest)

    def record_finished(self) -> None:
        self.manifest.finished = True
        self._writer.write_manifest(self.manifest)

    def record_judge(self, judge: JudgeInfo | None) -> None:
        self.manifest.judge = judge
        self._writer.write_manifest(self.manifest)

    def record_drops(self, plan: Plan, drops: list[Drop]) -> None:
        """Record which of the plan's arms are out of the race, and that the others are in."""
        others = [drop for drop in self.manifest.dropped if drop.arm not in plan.arms]
        self.manifest.dropped = others + drops
        self._writer.write_manifest(self.manifest)

    def warning(self, message: str) -> None:
        self.say(f"Warning: {message}")

    def say(self, line: str) -> None:
        self._console.print(line, markup=False)


def continued(old: Manifest, new: Manifest, run: Path) -> Manifest:
    """Return the old manifest with the new arms, tasks and repeats added."""
    if old.replay_of:
        raise InputError(f"{run} holds a replay, which a live run cannot join. Give a new --out.")
    if differences := changes(old, new) + _adapted_otherwise(old, new):
        more = f"; and {len(differences) - 5} more" if len(differences) > 5 else ""
        raise InputError(
            f"{run} cannot be continued, since its results would not be comparable: "
            f"{'; '.join(differences[:5])}{more}. Undo that, or give a new --out."
        )
    if any(plan.race and _in_full(plan) in old.plans for plan in new.plans):
        raise InputError(
            f"{run} was begun in full. Continue it with `run` and no --race, or give a new --out."
        )
    merged = old.model_copy(deep=True)
    merged.absorb(new)
    # The last command decides whether the same episodes are raced, time-boxed or run in full.
    again = [_in_full(plan) for plan in new.plans]
    merged.plans = [p for p in merged.plans if p in new.plans or _in_full(p) not in again]
    merged.plans += [plan for plan in new.plans if plan not in old.plans]
    merged.unsupported += [line for line in new.unsupported if line not in old.unsupported]
    merged.warnings = list(dict.fromkeys(map(mask_keys, [*old.warnings, *new.warnings])))
    merged.checkups |= new.checkups
    merged.setups |= new.setups
    merged.no_answers |= new.no_answers
    return merged


def _adapted_otherwise(old: Manifest, new: Manifest) -> list[str]:
    def adaptations(manifest: Manifest, model: str) -> list[bool]:
        return manifest.checkups.get(model, ModelCapabilities()).adaptations

    return [
        f"the check-up of {model} calls for other changes to its requests and replies"
        for model in new.models
        if model in old.models and adaptations(old, model) != adaptations(new, model)
    ]


def _in_full(plan: Plan) -> Plan:
    return plan.model_copy(update={"race": False, "chosen": False, "time_boxed": False})


def lost_to_a_tool_twice(folder: Path) -> set[EpisodeKey]:
    """Return the episodes whose last two tries a tool ended alike, as a third would."""
    errors: dict[EpisodeKey, list[str | None]] = {}
    for record in read_episodes(folder):
        if record.failure == TOOL_LOST:
            errors[record.key] = [*errors.get(record.key, [])[-1:], record.error]
        else:
            errors.pop(record.key, None)
    return {key for key, last in errors.items() if last[:1] == last[1:]}


def shortfall(folder: Path, planned: Container[EpisodeKey], replayed: bool = False) -> str | None:
    """Describe the planned episodes that ended without a verdict."""
    lost: dict[EpisodeKey, tuple[str, str | None]] = {}
    has_judge = bool(read_manifest(folder).judge)
    for record in read_episodes(folder):
        lost.pop(record.key, None)
        if (record.lacks_verdict or (has_judge and record.is_unsure)) and record.key in planned:
            kind = UNREADABLE if record.failure == UNREADABLE else record.outcome
            lost[record.key] = kind, record.error
    counts = Counter(kind for kind, _ in lost.values())
    first = {kind: (key, error) for key, (kind, error) in reversed(lost.items())}
    if count := counts["unrecorded"]:
        key, error = first["unrecorded"]
        return (
            f"{count} episodes asked the model something that was not recorded. If that is meant, "
            "run `patternbench record` again. If not, mend your code."
            f"\nIn {key.pattern} on {key.suite}/{key.task}, {error}"
        )
    if count := counts["server_error"]:
        remedy = "So they were in the recording." if replayed else "The same command retries them."
        if not replayed and count == len(lost.keys() & lost_to_a_tool_twice(folder)):
            remedy = "A second try ended alike, so fix the tool."
        cause = f"The first: {first['server_error'][1]!r}."
        return (
            f"{count} episodes were lost to server errors or other outside faults. {cause} {remedy}"
        )
    if count := counts["answered"]:
        return f"{count} answers have not been judged. Give --judge MODEL."
    if count := counts[UNREADABLE]:
        return (
            f"{count} answers have no verdict, since {first[UNREADABLE][1]}. The same command asks "
            f"again. For another judge, run `patternbench rescore {folder} --judge MODEL`."
        )
    if count := counts["grader_error"]:
        return (
            f"{count} episodes could not be graded ({first['grader_error'][1]!r}). Their answers "
            f"are kept: fix the grader, then run `patternbench rescore {folder} -s SUITE`."
        )
    return None
