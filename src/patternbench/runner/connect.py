"""Connect a job to its servers, fetch its models, and make its manifest."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from rich.console import Console

from patternbench.errors import IncompleteError, InputError
from patternbench.hosts import normalise_host
from patternbench.records.manifest import Manifest, ModelInfo, ServerInfo
from patternbench.runner.plan import Job, make_manifest, make_plan
from patternbench.servers import ModelServer
from patternbench.servers.ollama import OllamaServer
from patternbench.servers.ollama.launch import find_or_start
from patternbench.servers.ollama.models import STARTER

# With five arms, this sample takes the starter model about a quarter of an hour on 2 cores.
STARTER_SUITES = ("directory", "tables")
STARTER_TASKS = 3


@dataclass(frozen=True)
class Connection:
    job: Job
    # Empty if every pattern is a remote agent.
    servers: Sequence[ModelServer]
    manifest: Manifest


@contextmanager
def connect(job: Job, console: Console) -> Iterator[Connection]:
    with ExitStack() as stack:
        all_remote = all(pattern.remote for pattern in job.patterns.values())
        servers = [] if all_remote else _open_servers(job.settings.hosts, console, stack)
        yield connect_to(servers, job, console)


@contextmanager
def open_server(host: str | None, console: Console, start: bool = True) -> Iterator[ModelServer]:
    """Turn an address into a `ModelServer`. With no address, `start` allows a private one."""
    with find_or_start(host, console, start) as api:
        yield OllamaServer(api, console)


def connect_to(servers: Sequence[ModelServer], job: Job, console: Console) -> Connection:
    if servers and not job.settings.models:
        job = _with_default_models(job, servers[0], console)
    found = {server.label: fetch_models(server, job) for server in servers}
    manifest = shared_manifest(job, found or {"": (ServerInfo(version=""), {})}, console)
    manifest.remote_hosts = sorted(server.label for server in servers if server.is_remote)
    return Connection(job, servers, manifest)


def fetch_models(server: ModelServer, job: Job) -> tuple[ServerInfo, dict[str, ModelInfo]]:
    return server.identify(), {model: server.fetch(model) for model in job.models}


def shared_manifest(
    job: Job, found: dict[str, tuple[ServerInfo, dict[str, ModelInfo]]], console: Console
) -> Manifest:
    """Return the manifest of a job on these hosts, which must hold the same models."""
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


def _open_servers(named: list[str], console: Console, stack: ExitStack) -> list[ModelServer]:
    """Return the servers that respond, so that a run which lost one can be continued."""
    servers, errors = [], []
    for host in dict.fromkeys(map(normalise_host, named)) or [None]:
        try:
            servers.append(stack.enter_context(open_server(host, console)))
        except IncompleteError as error:
            errors.append(error)
    if not servers:
        raise errors[0]
    for failure in errors:
        console.print(f"Warning: going on without one host: {failure}", markup=False)
    return servers


def _with_default_models(job: Job, server: ModelServer, console: Console) -> Job:
    settings, models = job.settings, server.default_models()
    on_cpu = models == [STARTER]
    choice = f"No model was named and {'no' if on_cpu else 'a'} GPU was found, so this runs "
    choice += " and ".join(models)
    if on_cpu and len(job.suites) > 1 and not (settings.suites or settings.limit or settings.tags):
        settings = settings.model_copy(update={"tags": ["easy"], "limit": STARTER_TASKS})
        job = replace(job, suites={name: job.suites[name] for name in STARTER_SUITES})
        choice += f" on {STARTER_TASKS} easy tasks each from {' and '.join(STARTER_SUITES)}"
    console.print(f"{choice}.", markup=False)
    return replace(job, settings=settings.model_copy(update={"models": models}))
