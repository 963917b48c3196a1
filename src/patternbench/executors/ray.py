"""Run episodes on a Ray cluster: each node has an actor, which holds a `LocalExecutor`."""

import asyncio
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.util.placement_group import PlacementGroup, placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from rich.console import Console

from patternbench.base.source import fingerprint
from patternbench.base.threads import in_thread, run_to_end
from patternbench.errors import IncompleteError, InputError
from patternbench.executors import Executor
from patternbench.executors.local import LocalExecutor
from patternbench.job import Job, open_job
from patternbench.job.connect import (
    Prepared,
    open_server,
    prepare,
    shared_manifest,
    with_thinking_token_limit,
)
from patternbench.records.episode import Arm, EpisodeKey, EpisodeRecord
from patternbench.records.events import Emit, Event
from patternbench.records.manifest import Hardware, Manifest
from patternbench.records.settings import Settings
from patternbench.servers import ServerLost
from patternbench.servers.hardware import describe_hardware

PLACEMENT_TIMEOUT_S = 120


class NodeInfo(NamedTuple):
    label: str
    prepared: Prepared
    hardware: Hardware
    files: str
    # Whether its server is on another machine.
    is_remote: bool


class Node:
    """The actor on one node. It loads the job for itself, from the same paths."""

    async def call(self, method: str, *arguments: object) -> tuple[Any, list[Event]]:
        """Return a method's result or its error, with the events on the way."""
        events: list[Event] = []
        try:
            return await getattr(self, method)(*arguments, events.append), events
        except (InputError, IncompleteError) as error:
            return error, events

    async def open(self, settings: Settings, folder: Path, emit: Emit) -> NodeInfo:
        return await in_thread(lambda: self._open(settings, folder))

    def _open(self, settings: Settings, folder: Path) -> NodeInfo:
        if folder.is_dir():
            os.chdir(folder)
        self._opened, quiet = ExitStack(), Console(quiet=True)  # It lasts as long as the actor.
        job = self._job = self._opened.enter_context(open_job(settings))
        server = self._opened.enter_context(open_server(settings.first_host, quiet, start=False))
        server.label = f"{ray.util.get_node_ip_address()}/{server.label}"  # type: ignore[no-untyped-call]
        self._server, found = server, prepare(server, job, quiet)
        return NodeInfo(
            server.label, found, describe_hardware(), _hash_files(job), server.is_remote
        )

    async def begin(self, settings: Settings, emit: Emit) -> None:
        """Take the settings that all nodes' check-ups have led to."""
        self._executor = LocalExecutor(replace(self._job, settings=settings), self._server)
        self.load, self.best_concurrency = self._executor.load, self._executor.best_concurrency

    async def run(self, key: EpisodeKey, concurrency: int, emit: Emit) -> EpisodeRecord:
        return await self._executor.run(key, emit, concurrency)

    async def unload(self, emit: Emit) -> None:
        await self._executor.unload()

    async def aclose(self, emit: Emit) -> None:
        await self._executor.aclose()


class RayExecutor(Executor):
    """The driver's side of a `Node`."""

    def __init__(self, group: PlacementGroup, index: int) -> None:
        place = PlacementGroupSchedulingStrategy(group, index)
        self._node: Any = ray.remote(Node).options(num_cpus=1, scheduling_strategy=place).remote()
        self.label = f"number {index + 1}"

    async def call(self, method: str, *arguments: object, emit: Emit = lambda event: None) -> Any:
        running = self._node.call.remote(method, *arguments)
        try:
            result, events = await running
        except asyncio.CancelledError:
            ray.cancel(running)
            raise
        except RayError as error:
            cause = str(getattr(error, "cause", None) or error).splitlines()[0]
            raise ServerLost(f"the Ray node {self.label} failed: {cause}") from error
        for event in events:
            emit(event)
        if isinstance(result, Exception):
            raise type(result)(f"on the Ray node {self.label}: {result}")
        return result

    async def run(self, key: EpisodeKey, emit: Emit, concurrency: int = 1) -> EpisodeRecord:
        record: EpisodeRecord = await self.call("run", key, concurrency, emit=emit)
        return record

    async def best_concurrency(self, arm: Arm, emit: Emit) -> int:
        return int(await self.call("best_concurrency", arm, emit=emit))

    async def load(self, arm: Arm, emit: Emit) -> None:
        await self.call("load", arm, emit=emit)

    async def unload(self) -> None:
        await self.call("unload")

    async def aclose(self) -> None:
        with suppress(ServerLost):
            await self.call("aclose")


@contextmanager
def join_cluster(
    address: str, job: Job, console: Console
) -> Iterator[tuple[Job, Manifest, list[Executor]]]:
    """Join a cluster that is running. Leaving it ends this run's actors, and nothing else."""
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise IncompleteError(f"cannot join Ray at {address}: {error}") from error
    try:
        group = _one_place_on_each_node()
        executors = [RayExecutor(group, index) for index in range(group.bundle_count)]
        nodes: list[NodeInfo] = _call_all(executors, "open", job.settings, Path.cwd())
        for executor, node in zip(executors, nodes, strict=True):
            executor.label = node.label
            if node.files != _hash_files(job):
                raise InputError(
                    f"the Ray node {node.label} has other patterns or suites than these"
                )
        found = {node.label: node.prepared for node in nodes}
        job = with_thinking_token_limit(job, list(found.values()), console)
        _call_all(executors, "begin", job.settings)
        manifest = shared_manifest(job, found, console)
        manifest.hardware = min((node.hardware for node in nodes), key=str)
        manifest.remote_hosts = sorted(node.label for node in nodes if node.is_remote)
        console.print(f"Using {manifest.server} on {len(nodes)} Ray nodes.", markup=False)
        yield job, manifest, list(executors)
    finally:
        ray.shutdown()


def _call_all(executors: list[RayExecutor], method: str, *arguments: object) -> list[Any]:
    async def gather() -> list[Any]:
        return await asyncio.gather(*(one.call(method, *arguments) for one in executors))

    return run_to_end(gather())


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


def _hash_files(job: Job) -> str:
    patterns = {name: pattern.files for name, pattern in job.patterns.items()}
    return fingerprint(
        [patterns, {n: suite.info().model_dump() for n, suite in job.suites.items()}]
    )
