"""What runs on a Ray node. Ray reuses a worker process, so it loads the job once."""

import asyncio
import os
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import ray
from rich.console import Console

from patternbench.ollama.hardware import describe_hardware
from patternbench.ollama.models import ensure_model
from patternbench.ollama.server import find_server
from patternbench.records.episode import EpisodeKey, EpisodeRecord
from patternbench.records.manifest import Hardware, Manifest, ModelInfo, ServerInfo
from patternbench.runner.job import Job, open_job
from patternbench.runner.lane import Lane, Sink
from patternbench.runner.station import Host, ServerLost
from patternbench.settings import Settings
from patternbench.source import fingerprint
from patternbench.threads import LoopThread


@dataclass(frozen=True)
class Order:
    settings: Settings = field(hash=False)
    # What the paths in the settings are relative to.
    folder: Path


class Node(NamedTuple):
    label: str
    server: ServerInfo
    models: dict[str, ModelInfo]
    hardware: Hardware
    files: str


@dataclass
class Results:
    """A `Sink` that is carried back to the one process that writes the run."""

    records: list[EpisodeRecord] = field(default_factory=list)
    loaded: dict[str, ModelInfo] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    # Why the node's server can play no more.
    lost: str | None = None

    def append(self, record: EpisodeRecord) -> None:
        self.records.append(record)

    def pin(self, model: str, loaded: ModelInfo) -> None:
        self.loaded[model] = loaded

    def say(self, line: str) -> None:
        self.lines.append(line)

    def send_to(self, sink: Sink) -> None:
        for model, loaded in self.loaded.items():
            sink.pin(model, loaded)
        for line in self.lines:
            sink.say(line)
        for record in self.records:
            sink.append(record)
        if self.lost:
            raise ServerLost(self.lost)


class Worker:
    def __init__(self, order: Order) -> None:
        if order.folder.is_dir():
            os.chdir(order.folder)
        # Held for the life of the process. Ray runs several processes in place of `concurrency`.
        self._opened = ExitStack()
        job = self._opened.enter_context(open_job(order.settings))
        self.job = replace(job, settings=job.settings.model_copy(update={"concurrency": 1}))
        server = find_server(job.settings.first_host)
        if not server:
            raise ServerLost("no Ollama answers. Start one on every node that has a CPU.")
        quiet = Console(quiet=True)
        self.host = Host(server, {m: ensure_model(server, m, quiet) for m in job.models})
        address = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        self.label = f"{address}/{self.host.label}"
        self._loop, self._results = asyncio.Runner(), Results()
        self._lane: Lane | None = None

    def play(self, manifest: Manifest, key: EpisodeKey) -> Results:
        results, keys = self._results, iter([key])
        results.records, results.loaded, results.lines, results.lost = [], {}, [], None
        self._lane = self._lane or Lane(self.host, self.job, manifest, results, LoopThread())
        try:
            self._loop.run(self._lane.play(key.model, lambda: next(keys, None)))
            self._loop.run(self._lane.confirm())
        except ServerLost as error:
            # Ray places this episode again, but would drop corrections to earlier ones.
            if all(record.key == key for record in results.records):
                raise
            results.lost = str(error)
        return results


_worker = cache(Worker)


def files(job: Job) -> str:
    patterns = {name: pattern.files for name, pattern in job.patterns.items()}
    return fingerprint(
        [patterns, {n: suite.info().model_dump() for n, suite in job.suites.items()}]
    )


def survey(order: Order) -> Node:
    here = _worker(order)
    server, models = here.host.server.info(), here.host.describe()
    return Node(here.label, server, models, describe_hardware(), files(here.job))


def play(order: Order, manifest: Manifest, key: EpisodeKey) -> Results:
    here = _worker(order)
    results = here.play(manifest, key)
    for record in results.records:
        record.host, record.concurrency = here.label, order.settings.concurrency
    return results
