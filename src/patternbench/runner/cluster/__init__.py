"""Play episodes on a Ray cluster. Ray places them, and runs again those whose worker dies."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.placement_group import PlacementGroup, placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from rich.console import Console

from patternbench.errors import IncompleteError, InputError
from patternbench.records.manifest import Plan
from patternbench.runner.cluster import worker
from patternbench.runner.job import Job
from patternbench.runner.ledger import Ledger
from patternbench.runner.plan import schedule
from patternbench.runner.stage import agree_on
from patternbench.runner.station import ServerLost

RETRIES = 3
PLACEMENT_TIMEOUT_S = 120
# Episodes handed to Ray for each that can run, so that no node waits for the next.
AHEAD = 3


class Cluster:
    def __init__(self, job: Job, console: Console) -> None:
        self._order = worker.Order(job.settings, Path.cwd())
        self._group = _one_place_on_each_node()
        survey = ray.remote(worker.survey)
        with _as_our_errors():
            nodes: list[worker.Node] = ray.get(
                [
                    survey.options(**self._placed(index, cpus=1)).remote(self._order)
                    for index in range(self._group.bundle_count)
                ]
            )
        for node in nodes:
            if node.files != worker.files(job):
                raise InputError(
                    f"the Ray node {node.label} has other patterns or suites than these"
                )
        manifest = agree_on(
            job, {node.label: (node.server, node.models) for node in nodes}, console
        )
        manifest.hardware = min((node.hardware for node in nodes), key=str)
        self.manifest = manifest
        console.print(f"Using Ollama on {len(nodes)} Ray nodes.")

    async def play(self, ledger: Ledger, plan: Plan, model: str, turn: int) -> None:
        concurrency = self._order.settings.concurrency
        # Ray counts CPUs to four decimals, so a share must not be rounded up.
        placed = self._placed(-1, cpus=10_000 // concurrency / 10_000)
        task = ray.remote(worker.play).options(retry_exceptions=[ServerLost], **placed)
        order, manifest = ray.put(self._order), ray.put(self.manifest)
        keys = chain.from_iterable(ledger.lacking(schedule(plan, model, turn=turn)))
        window = AHEAD * concurrency * self._group.bundle_count
        running: set[asyncio.Future[worker.Results]] = set()
        while True:
            for key in islice(keys, window - len(running)):
                running.add(asyncio.ensure_future(task.remote(order, manifest, key)))
            if not running:
                return
            done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            with _as_our_errors():
                for future in sorted(done, key=lambda future: future.exception() is not None):
                    future.result().send_to(ledger)

    def _placed(self, index: int, cpus: float) -> dict[str, Any]:
        strategy = PlacementGroupSchedulingStrategy(self._group, index)
        return {"num_cpus": cpus, "max_retries": RETRIES, "scheduling_strategy": strategy}


@contextmanager
def open_cluster(address: str, job: Job, console: Console) -> Iterator[Cluster]:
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
    """A node's Ollama must not be given more episodes at once for having more CPUs."""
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
