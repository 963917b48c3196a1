"""Run episodes on a Ray cluster. Ray places them, and runs again those whose process dies."""

import asyncio
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.placement_group import PlacementGroup, placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from rich.console import Console

from patternbench.base.source import fingerprint
from patternbench.base.threads import EventLoops
from patternbench.errors import IncompleteError, InputError
from patternbench.executors.host import EpisodeRunner, HostRunner
from patternbench.job.connect import (
    Prepared,
    open_server,
    prepare,
    shared_manifest,
    with_thinking_token_limit,
)
from patternbench.job.plan import Job, open_job
from patternbench.records.episode import EXTERNAL, EpisodeKey, EpisodeRecord
from patternbench.records.events import Observer
from patternbench.records.manifest import Hardware, ModelInfo, Plan
from patternbench.records.settings import Settings
from patternbench.runner.log import RunLog
from patternbench.runner.scheduler import schedule
from patternbench.servers import ServerLost
from patternbench.servers.hardware import describe_hardware

RETRIES = 3
PLACEMENT_TIMEOUT_S = 120
# Episodes handed to Ray for each that can run, so that no node waits for the next.
AHEAD = 3


@dataclass(frozen=True)
class JobSpec:
    """What a node needs to load the job for itself."""

    settings: Settings = field(hash=False)
    # What the paths in the settings are relative to.
    folder: Path


class NodeInfo(NamedTuple):
    label: str
    prepared: Prepared
    hardware: Hardware
    files: str
    # Whether its server is on another machine.
    is_remote: bool = False


class Cluster:
    """One place on each node, and the manifest that all nodes share."""

    def __init__(self, job: Job, console: Console) -> None:
        self.spec = JobSpec(job.settings, Path.cwd())
        self.group = _one_place_on_each_node()
        describe = ray.remote(_describe_node)
        with _as_our_errors():
            nodes: list[NodeInfo] = ray.get(
                [
                    describe.options(**self.placement(index, cpus=1)).remote(self.spec)
                    for index in range(self.group.bundle_count)
                ]
            )
        for node in nodes:
            if node.files != _hash_files(job):
                raise InputError(
                    f"the Ray node {node.label} has other patterns or suites than these"
                )
        found = {node.label: node.prepared for node in nodes}
        job = with_thinking_token_limit(job, list(found.values()), console)
        self.spec = replace(self.spec, settings=job.settings)
        self.manifest = shared_manifest(job, found, console)
        self.manifest.hardware = min((node.hardware for node in nodes), key=str)
        self.manifest.remote_hosts = sorted(node.label for node in nodes if node.is_remote)
        console.print(f"Using {self.manifest.server} on {len(nodes)} Ray nodes.", markup=False)

    def placement(self, index: int, cpus: float) -> dict[str, Any]:
        strategy = PlacementGroupSchedulingStrategy(self.group, index)
        return {"num_cpus": cpus, "max_retries": RETRIES, "scheduling_strategy": strategy}


class RayScheduler:
    def __init__(self, cluster: Cluster, log: RunLog) -> None:
        self._cluster, self._log = cluster, log

    async def run(self, plan: Plan, model: str, rotation: int) -> None:
        cluster, concurrency = self._cluster, self._cluster.spec.settings.concurrency
        # Ray counts CPUs to four decimals, so a share must not be rounded up.
        placement = cluster.placement(-1, cpus=10_000 // concurrency / 10_000)
        task = ray.remote(_run_on_node).options(retry_exceptions=[ServerLost], **placement)
        spec = ray.put(cluster.spec)
        keys = chain.from_iterable(self._log.missing(schedule(plan, model, rotation=rotation)))
        window = AHEAD * concurrency * cluster.group.bundle_count
        running: set[asyncio.Future[NodeEvents]] = set()
        while True:
            for key in islice(keys, window - len(running)):
                running.add(asyncio.ensure_future(task.remote(spec, key)))
            if not running:
                return
            done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            with _as_our_errors():
                for future in sorted(done, key=lambda future: future.exception() is not None):
                    future.result().send_to(self._log)

    async def unload(self) -> None:
        """Do nothing: the judge is not on the nodes."""

    async def aclose(self) -> None:
        """Do nothing: leaving the cluster ends this run's tasks."""


@contextmanager
def join_cluster(address: str, job: Job, console: Console) -> Iterator[Cluster]:
    """Join a cluster that is running. Leaving it ends this run's tasks, and nothing else."""
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise IncompleteError(f"cannot join Ray at {address}: {error}") from error
    try:
        yield Cluster(job, console)
    finally:
        ray.shutdown()


def _one_place_on_each_node() -> PlacementGroup:
    """Reserve one CPU on each node, so that more CPUs do not mean more episodes at once."""
    nodes = [n for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU", 0) >= 1]  # type: ignore[no-untyped-call]
    if not nodes:
        raise IncompleteError("the Ray cluster has no node with a CPU")
    group: PlacementGroup = placement_group([{"CPU": 1} for _ in nodes], "STRICT_SPREAD")
    try:
        ray.get(group.ready(), timeout=PLACEMENT_TIMEOUT_S)
    except GetTimeoutError as error:
        raise IncompleteError("the Ray cluster is busy: each node needs one free CPU") from error
    return group


@contextmanager
def _as_our_errors() -> Iterator[None]:
    try:
        yield
    except RayTaskError as error:
        kind = InputError if isinstance(error.cause, InputError) else IncompleteError
        raise kind(f"on the Ray node {error.ip}: {error.cause}") from error
    except RayError as error:
        raise IncompleteError(f"Ray gave up: {str(error).splitlines()[0]}") from error


@dataclass
class NodeEvents(Observer):
    """What happened on a node, to be sent back to the one process that writes the run."""

    records: list[EpisodeRecord] = field(default_factory=list)
    models: dict[str, ModelInfo] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    files: dict[str, dict[str, str | None]] = field(default_factory=dict)
    # Why the node can run no more episodes.
    lost: IncompleteError | None = None

    def finished(self, record: EpisodeRecord) -> None:
        self.records.append(record)

    def loaded(self, model: str, info: ModelInfo) -> None:
        self.models[model] = info

    def read_files(self, owner: str, hashes: dict[str, str | None]) -> None:
        self.files[owner] = hashes

    def warning(self, message: str) -> None:
        self.warnings.append(message)

    def send_to(self, observer: Observer) -> None:
        for model, info in self.models.items():
            observer.loaded(model, info)
        for message in self.warnings:
            observer.warning(message)
        for owner, hashes in self.files.items():
            observer.read_files(owner, hashes)
        for record in self.records:
            observer.finished(record)
        if self.lost:
            raise self.lost


class NodeRunner:
    """Runs one episode at a time in a Ray process. Ray reuses it, so the job is loaded once."""

    def __init__(self, spec: JobSpec) -> None:
        if spec.folder.is_dir():
            os.chdir(spec.folder)
        # Held for the life of the process.
        self._opened = ExitStack()
        job = self._opened.enter_context(open_job(spec.settings))
        opening = open_server(job.settings.first_host, Console(quiet=True), start=False)
        server = self._opened.enter_context(opening)
        server.label = f"{ray.util.get_node_ip_address()}/{server.label}"  # type: ignore[no-untyped-call]
        found = prepare(server, job, Console(quiet=True))
        self.info = NodeInfo(
            server.label, found, describe_hardware(), _hash_files(job), server.is_remote
        )
        self._loop, self._events, loops = asyncio.Runner(), NodeEvents(), EventLoops()
        self._host = HostRunner(server, job, self._events, loops)
        self._remote = EpisodeRunner(job, self._events, loops)

    def run(self, key: EpisodeKey) -> NodeEvents:
        events = self._events
        events.records, events.models, events.warnings, events.lost = [], {}, [], None
        try:
            self._loop.run(self._run(key))
        except IncompleteError as error:
            # Ray places this episode again, but would drop corrections to earlier ones.
            if isinstance(error, ServerLost) and all(
                record.key == key for record in events.records
            ):
                raise
            events.lost = error
        return events

    async def _run(self, key: EpisodeKey) -> None:
        keys = iter([key])
        await self._host.switch_to(key.model)
        runner = self._remote if key.model == EXTERNAL else self._host
        await runner.run_all(lambda: next(keys, None))
        await self._host.check_server()


_node_runner = cache(NodeRunner)


def _describe_node(spec: JobSpec) -> NodeInfo:
    return _node_runner(spec).info


def _run_on_node(spec: JobSpec, key: EpisodeKey) -> NodeEvents:
    return _node_runner(spec).run(key)


def _hash_files(job: Job) -> str:
    patterns = {name: pattern.files for name, pattern in job.patterns.items()}
    return fingerprint(
        [patterns, {n: suite.info().model_dump() for n, suite in job.suites.items()}]
    )
