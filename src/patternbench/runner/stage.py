"""Make ready for a job: the servers, the models, the plan and the manifest."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from rich.console import Console

from patternbench.errors import IncompleteError, InputError
from patternbench.hosts import bypasses_proxy, normalise_host
from patternbench.ollama.api import Server
from patternbench.ollama.models import STARTER, default_models, ensure_model
from patternbench.ollama.server import connect
from patternbench.records.manifest import Manifest, ModelInfo, ServerInfo
from patternbench.runner.job import Job
from patternbench.runner.manifest import make_manifest
from patternbench.runner.plan import make_plan
from patternbench.runner.station import NO_HOST, Host

# With five arms, this sample takes the starter model about a quarter of an hour on 2 cores.
STARTER_SUITES = ("directory", "tables")
STARTER_TASKS = 3


@dataclass(frozen=True)
class Stage:
    job: Job
    hosts: list[Host]
    manifest: Manifest


@contextmanager
def open_stage(job: Job, console: Console) -> Iterator[Stage]:
    if all(pattern.remote for pattern in job.patterns.values()):
        yield Stage(job, [NO_HOST], agree_on(job, {"": (ServerInfo(version=""), {})}, console))
        return
    with ExitStack() as stack:
        servers = _connect(job.settings.hosts, console, stack)
        job = job if job.settings.models else _with_default_models(job, servers[0], console)
        hosts = [
            Host(server, {name: ensure_model(server, name, console) for name in job.models})
            for server in servers
        ]
        found = {host.label: (host.server.info(), host.describe()) for host in hosts}
        manifest = agree_on(job, found, console)
        manifest.remote_hosts = sorted(h.label for h in hosts if not bypasses_proxy(h.server.url))
        yield Stage(job, hosts, manifest)


def agree_on(
    job: Job, found: dict[str, tuple[ServerInfo, dict[str, ModelInfo]]], console: Console
) -> Manifest:
    """The manifest of a job on these hosts, which must hold the same models."""
    (first, (server, models)), *others = found.items()
    for label, (other, its_models) in others:
        for name, model in models.items():
            if (digest := its_models[name].digest) != model.digest:
                raise InputError(
                    f"{name} is not the same model on every host: its digest is "
                    f"{model.digest[:12]} on {first} and {digest[:12]} on {label}. Pull it again."
                )
        if other.version != server.version:
            raise InputError(
                f"{first} has Ollama {server.version}, and {label} has {other.version}. "
                "Versions count tokens and answer differently, so give every host the same."
            )
    plan, unsupported = make_plan(job, models)
    if not plan.arms or (plan.tasks and not any(plan.episodes())):
        raise InputError(f"nothing can run: {'; '.join(unsupported)}")
    for reason in unsupported:
        console.print(f"Left out: {reason}.", markup=False)
    return make_manifest(job, server, models, [plan], unsupported)


def _connect(named: list[str], console: Console, stack: ExitStack) -> list[Server]:
    """Those that answer. A run that lost a host must be able to continue without it."""
    servers, errors = [], []
    for host in dict.fromkeys(map(normalise_host, named)) or [None]:
        try:
            servers.append(stack.enter_context(connect(host, console)))
        except IncompleteError as error:
            errors.append(error)
    if not servers:
        raise errors[0]
    for failure in errors:
        console.print(f"Warning: going on without one host: {failure}", markup=False)
    return servers


def _with_default_models(job: Job, server: Server, console: Console) -> Job:
    settings, models = job.settings, default_models(server)
    on_cpu = models == [STARTER]
    choice = f"No model was named and {'no' if on_cpu else 'a'} GPU was found, so this runs "
    choice += " and ".join(models)
    if on_cpu and len(job.suites) > 1 and not (settings.suites or settings.limit or settings.tags):
        settings = settings.model_copy(update={"tags": ["easy"], "limit": STARTER_TASKS})
        job = replace(job, suites={name: job.suites[name] for name in STARTER_SUITES})
        choice += f" on {STARTER_TASKS} easy tasks each from {' and '.join(STARTER_SUITES)}"
    console.print(f"{choice}.", markup=False)
    return replace(job, settings=settings.model_copy(update={"models": models}))
