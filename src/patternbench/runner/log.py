"""`RunLog`: write a run's records and manifest, and say what the run still lacks."""

import json
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

from rich.console import Console

from patternbench.episode.failures import UNRECORDED
from patternbench.errors import InputError
from patternbench.events import Observer
from patternbench.records.episode import EpisodeKey, EpisodeRecord, ToolStep
from patternbench.records.manifest import Drop, Manifest, ModelInfo, Plan, changes
from patternbench.records.store import MANIFEST, RunWriter, read_episodes, read_manifest

# A tool that failed this often, and never worked, gets a warning.
MIN_TOOL_FAILURES = 5
QUOTED_CHARS = 300


class RunLog(Observer):
    """Stores each finished episode, and then passes it to `observers`."""

    def __init__(self, writer: RunWriter, manifest: Manifest, console: Console) -> None:
        self._writer, self._console, self.folder = writer, console, writer.run
        self.observers: list[Observer] = []
        self._warned_of_retries = False
        # The host that each suite and task ran on.
        self.hosts: dict[tuple[str, str], str] = {}
        # For each episode on disk, whether it is kept. One that the server failed is not.
        self._kept: dict[EpisodeKey, bool] = {}
        for record in read_episodes(writer.run):
            self._kept[record.key] = record.outcome != "server_error"
            if record.host and self._kept[record.key]:
                self.hosts[record.suite, record.task] = record.host
        if self._kept:
            manifest = continued(read_manifest(writer.run), manifest, writer.run)
        elif (writer.run / MANIFEST).exists():
            read_manifest(writer.run)  # An empty run starts afresh, but a foreign file is refused.
        self.manifest = manifest
        writer.write_manifest(manifest)

    def done(self, keys: Iterable[EpisodeKey]) -> int:
        """Count those of these episodes that were kept when the folder was opened."""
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
        for observer in self.observers:
            observer.finished(record)

    def loaded(self, model: str, info: ModelInfo) -> None:
        """Record what is only known of a model once it is loaded."""
        seen = self.manifest.model_copy(update={"models": {model: info}})
        self.manifest = continued(self.manifest, seen, self._writer.run)
        self._writer.write_manifest(self.manifest)
        if info.gpu_share and info.gpu_share < 1:
            self.warning(
                f"only {info.gpu_share:.0%} of {model} fits in GPU memory, "
                "so latency includes work on the CPU."
            )

    def record_drops(self, plan: Plan, drops: list[Drop]) -> None:
        """Record which of the plan's arms are out of the race, and that the others are in."""
        others = [drop for drop in self.manifest.dropped if drop.arm not in plan.arms]
        self.manifest.dropped = others + drops
        self._writer.write_manifest(self.manifest)

    def warning(self, message: str) -> None:
        self._console.print(f"Warning: {message}", markup=False)


def continued(old: Manifest, new: Manifest, run: Path) -> Manifest:
    """Return the old manifest with the new arms, tasks and repeats added."""
    if old.replay_of:
        raise InputError(f"{run} holds a replay, which a live run cannot join. Give a new --out.")
    if differences := changes(old, new):
        more = f"; and {len(differences) - 5} more" if len(differences) > 5 else ""
        raise InputError(
            f"{run} cannot be continued, since its results would not be comparable: "
            f"{'; '.join(differences[:5])}{more}. Undo that, or give a new --out."
        )
    if any(p.race and p.model_copy(update={"race": False}) in old.plans for p in new.plans):
        raise InputError(f"{run} was begun in full. Leave out --race, or give a new --out.")
    merged = old.model_copy(deep=True)
    merged.absorb(new)
    # A race that is then run in full is no longer a race.
    in_full = [plan.model_copy(update={"race": True}) for plan in new.plans if not plan.race]
    merged.plans = [plan for plan in merged.plans if plan not in in_full]
    merged.plans += [plan for plan in new.plans if plan not in old.plans]
    merged.unsupported += [line for line in new.unsupported if line not in old.unsupported]
    merged.warnings += [line for line in new.warnings if line not in old.warnings]
    merged.checkups |= new.checkups
    return merged


def shortfall(folder: Path, planned: Container[EpisodeKey], replayed: bool = False) -> str | None:
    """Describe the planned episodes that ended without a verdict."""
    lost: dict[EpisodeKey, tuple[str, str | None]] = {}
    for record in read_episodes(folder):
        lost.pop(record.key, None)
        if record.correct is None and record.key in planned:
            kind = UNRECORDED if record.failure == UNRECORDED else record.outcome
            lost[record.key] = kind, record.error
    counts = Counter(kind for kind, _ in lost.values())
    first = {kind: (key, error) for key, (kind, error) in reversed(lost.items())}
    if count := counts[UNRECORDED]:
        key, error = first[UNRECORDED]
        return (
            f"{count} episodes asked the model something that was not recorded. If that is meant, "
            f"record a live run again.\nIn {key.pattern} on {key.suite}/{key.task}, {error}"
        )
    if count := counts["server_error"]:
        remedy = "So they were in the recording." if replayed else "The same command retries them."
        return f"{count} episodes were lost to server errors. {remedy}"
    if count := counts["grader_error"]:
        return (
            f"{count} episodes could not be graded ({first['grader_error'][1]!r}). Their answers "
            f"are kept: fix the grader, then run `patternbench rescore {folder} -s SUITE`."
        )
    return None


def broken_tools(records: Iterable[EpisodeRecord]) -> Iterator[str]:
    """Yield a warning for each tool that failed on every call."""
    failures: Counter[tuple[str, str]] = Counter()
    last: dict[tuple[str, str], ToolStep] = {}
    working: set[tuple[str, str]] = set()
    for record in records:
        for step in record.steps:
            if not isinstance(step, ToolStep) or record.outcome == "server_error":
                continue
            # A call that was refused for its name or its arguments never reached the tool.
            if step.error is None:
                working.add((record.suite, step.tool))
            elif step.error in ("tool_error", "abandoned"):
                failures[record.suite, step.tool] += 1
                last[record.suite, step.tool] = step
    for (suite, tool), step in last.items():
        if failures[suite, tool] >= MIN_TOOL_FAILURES and (suite, tool) not in working:
            arguments = json.dumps(step.arguments, ensure_ascii=False)[:QUOTED_CHARS]
            result = repr(step.content[:QUOTED_CHARS]) if step.content else "no result in time"
            yield (
                f"the tool {tool} failed on all {failures[suite, tool]} of its calls in "
                f"{suite}, so the accuracy may measure a broken tool. "
                f"The last call, {arguments}, gave {result}."
            )
