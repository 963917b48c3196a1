"""A run's folder while it is being filled: what it has, and what arrives."""

from collections.abc import Callable, Iterable, Iterator

from rich.console import Console

from patternbench.records.episode import EpisodeKey, EpisodeRecord
from patternbench.records.manifest import Drop, Manifest, ModelInfo, Plan
from patternbench.records.store import MANIFEST, RunWriter, read_episodes, read_manifest
from patternbench.runner.manifest import continued


class Ledger:
    """`listeners` hear of each episode that arrives."""

    def __init__(self, writer: RunWriter, manifest: Manifest, console: Console) -> None:
        self._writer, self._console, self.folder = writer, console, writer.run
        self.listeners: list[Callable[[EpisodeRecord], None]] = []
        # The host that each suite and task ran on.
        self.owners: dict[tuple[str, str], str] = {}
        # For each episode on disk, whether it stands. One that the server failed does not.
        self._stands: dict[EpisodeKey, bool] = {}
        for record in read_episodes(writer.run):
            self._stands[record.key] = record.outcome != "server_error"
            if record.host and self._stands[record.key]:
                self.owners[record.suite, record.task] = record.host
        if self._stands:
            manifest = continued(read_manifest(writer.run), manifest, writer.run)
        elif (writer.run / MANIFEST).exists():
            read_manifest(writer.run)  # An empty run starts afresh, but a stranger's is refused.
        self.manifest = manifest
        writer.write_manifest(manifest)

    def done(self, keys: Iterable[EpisodeKey]) -> int:
        """How many of these stood when the folder was opened."""
        return sum(self._stands.get(key, False) for key in keys)

    def lacking(self, blocks: Iterable[list[EpisodeKey]]) -> Iterator[list[EpisodeKey]]:
        """Retries go last, so that episodes which always fail cannot hold up the rest."""
        retries = []
        for block in blocks:
            retries.append([key for key in block if self._stands.get(key) is False])
            yield [key for key in block if key not in self._stands]
        yield from retries

    def append(self, record: EpisodeRecord) -> None:
        self._writer.append(record)
        for listener in self.listeners:
            listener(record)

    def pin(self, model: str, loaded: ModelInfo) -> None:
        """Record what is only known of a model once it is loaded."""
        seen = self.manifest.model_copy(update={"models": {model: loaded}})
        self.manifest = continued(self.manifest, seen, self._writer.run)
        self._writer.write_manifest(self.manifest)
        if loaded.gpu_share and loaded.gpu_share < 1:
            self.say(
                f"Warning: only {loaded.gpu_share:.0%} of {model} fits in GPU memory, "
                "so latency includes work on the CPU."
            )

    def drop(self, plan: Plan, drops: list[Drop]) -> None:
        """Record which of the plan's arms are out of the race, and that the others are in."""
        others = [drop for drop in self.manifest.dropped if drop.arm not in plan.arms]
        self.manifest.dropped = others + drops
        self._writer.write_manifest(self.manifest)

    def say(self, line: str) -> None:
        self._console.print(line, markup=False)
