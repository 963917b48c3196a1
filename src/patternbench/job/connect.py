"""Connect a job to its servers, fetch and check its models, and make its manifest."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, aclosing, contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from rich.console import Console

from patternbench.base.hosts import normalise_host
from patternbench.base.threads import run_to_end
from patternbench.errors import IncompleteError, InputError
from patternbench.job import Job
from patternbench.job.plan import make_manifest, make_plan
from patternbench.records.manifest import (
    Manifest,
    ModelCapabilities,
    ModelInfo,
    Options,
    ServerInfo,
)
from patternbench.servers import ModelServer, ServerLost, hardware
from patternbench.servers.checkup import cached_checkup, check_model, thought_faults, worst_of
from patternbench.servers.ollama import OllamaServer
from patternbench.servers.ollama.launch import find_or_start
from patternbench.servers.ollama.models import STARTER
from patternbench.servers.openai import openai_server

# A model that is small enough for a CPU solves only easy tasks, and each further suite costs it
# a minute of reading prompts.
CPU_SUITES, CPU_TAG = ("directory", "tables"), "easy"
# From each, if there is no time box.
CPU_TASKS = 3
THINKING_NUM_PREDICT = 4096


class Prepared(NamedTuple):
    """What one server has for a job."""

    server: ServerInfo
    models: dict[str, ModelInfo]
    checkups: dict[str, ModelCapabilities]
    warnings: Sequence[str] = ()


class Connection(NamedTuple):
    job: Job
    # Empty if every pattern is a remote agent.
    servers: Sequence[ModelServer]
    manifest: Manifest


@contextmanager
def connect(job: Job, console: Console, one_model: bool = False) -> Iterator[Connection]:
    """With `one_model`, a job that names no model gets only the first of the default ones."""
    with ExitStack() as stack:
        all_remote = all(pattern.remote for pattern in job.patterns.values())
        servers = [] if all_remote else _open_servers(job.settings.hosts, console, stack)
        yield connect_to(servers, job, console, one_model)


@contextmanager
def open_server(host: str | None, console: Console, start: bool = True) -> Iterator[ModelServer]:
    """Turn an address into a `ModelServer`. With no address, `start` allows a private Ollama."""
    if server := openai_server(host):
        console.print(f"Using {server.identify()} at {server.address}", markup=False)
        yield server
    else:
        with find_or_start(host, console, start) as api:
            yield OllamaServer(api, console)


def connect_to(
    servers: Sequence[ModelServer], job: Job, console: Console, one_model: bool = False
) -> Connection:
    misses_gpu = False
    if servers:
        models = job.settings.models or servers[0].default_models()
        misses_gpu = _misses_the_gpu(servers[0], models[0], job.settings.options, console)
        if not job.settings.models:
            on_cpu = misses_gpu or models == [STARTER]
            job = with_default_models(
                job, models[:1] if on_cpu or one_model else models, on_cpu, console
            )
    found = {server.label: prepare(server, job, console) for server in servers}
    job = with_thinking_token_limit(job, list(found.values()), console)
    manifest = shared_manifest(
        job, found or {"": Prepared(ServerInfo(version=""), {}, {})}, console
    )
    manifest.remote_hosts = sorted(server.label for server in servers if server.is_remote)
    if misses_gpu:
        manifest.models[job.settings.models[0]].gpu_share = 0
    return Connection(job, servers, manifest)


def _misses_the_gpu(server: ModelServer, model: str, options: Options, console: Console) -> bool:
    """Load one model before any other download or check-up, and say at once if the GPU is idle."""
    if not isinstance(server, OllamaServer) or server.is_remote or not hardware.gpus():
        return False

    async def load() -> ModelInfo:
        async with aclosing(server):
            return (await server.load([model], options.model_copy(update={"think": False})))[model]

    server.fetch(model)
    with suppress(ServerLost):  # The run's own load reports it, or goes on with other hosts.
        if (info := run_to_end(load())).gpu_share == 0:
            console.print(f"Warning: {server.gpu_warning(model, info)}", markup=False)
            server.misses_gpu = True
    return server.misses_gpu


def prepare(server: ModelServer, job: Job, console: Console, use_cache: bool = True) -> Prepared:
    """Fetch the job's models, tune the server for them, and give each its check-up."""
    settings = job.settings
    models = {model: server.fetch(model) for model in job.models}
    groups = [job.models_for(m, pattern) for m in settings.models for pattern in job.patterns]
    largest = max([settings.options, *map(job.options_for, job.patterns)], key=lambda o: o.num_ctx)
    server.tune(groups or [[model] for model in models], largest, settings.concurrency)
    if settings.checkup:
        run_to_end(_check_all(server, models, settings.options, console, use_cache))
    return Prepared(server.identify(), models, server.checkups, server.warnings)


async def _check_all(
    server: ModelServer,
    models: dict[str, ModelInfo],
    options: Options,
    console: Console,
    use_cache: bool,
) -> None:
    first = next(iter(models), None)
    async with aclosing(server):
        # In reverse, so that the model which runs first stays loaded.
        for model, info in reversed(models.items()):
            if options.think and "thinking" not in info.capabilities:
                continue  # The plan leaves it out.
            if use_cache and (found := cached_checkup(server, info, options)):
                console.print(f"Using the last check-up of {model}.", markup=False)
                server.checkups[model] = found
                continue
            console.print(f"Giving {model} a check-up.", markup=False)
            try:
                server.checkups[model] = await check_model(server, model, info, options)
                if model != first:
                    await server.unload(model)
            except ServerLost as error:
                server.warnings.append(
                    f"{model}: its check-up failed, so a fault may be unseen: {error}"
                )


def with_thinking_token_limit(job: Job, found: Sequence[Prepared], console: Console) -> Job:
    """Raise the default `num_predict` for all arms if any model thinks, asked to or not."""
    options = job.settings.options
    checkups = (checkup for one in found for checkup in one.checkups.values())
    thinks = any(pattern.options.get("think") for pattern in job.patterns.values())
    if "num_predict" in options.model_fields_set or not (thinks or any_thinks(options, checkups)):
        return job
    contexts = (
        info.context_size or options.num_ctx for one in found for info in one.models.values()
    )
    room = thinking_token_limit(min(contexts, default=0))
    console.print(f"Replies may have {room} tokens, to leave room for thinking.")
    options = options.model_copy(update={"num_predict": room})
    return replace(job, settings=job.settings.model_copy(update={"options": options}))


def any_thinks(options: Options, checkups: Iterable[ModelCapabilities]) -> bool:
    return bool(options.think) or any(checkup.thinks_as_asked is False for checkup in checkups)


def thinking_token_limit(context: int) -> int:
    # Some servers count it against the context before a token is generated.
    return max(Options().num_predict, min(THINKING_NUM_PREDICT, context // 2))


def shared_manifest(job: Job, found: dict[str, Prepared], console: Console) -> Manifest:
    """Return the manifest of a job on these hosts, which must hold the same models."""
    (first, (server, models, *_)), *others = found.items()
    for label, (other, its_models, *_) in others:
        if str(other) != str(server):
            raise InputError(
                f"{first} has {server}, and {label} has {other}. "
                "Versions count tokens and answer differently, so give every host the same."
            )
        for name, model in models.items():
            if (digest := its_models[name].digest) != model.digest:
                raise InputError(
                    f"{name} is not the same model on every host: its digest is "
                    f"{model.digest[:12]} on {first} and {digest[:12]} on {label}. Pull it again."
                )
    checked = {n: [one.checkups[n] for one in found.values() if n in one.checkups] for n in models}
    checkups = {name: worst_of(several) for name, several in checked.items() if several}
    plan, notes = make_plan(job, models, checkups)
    if not plan.arms or (plan.tasks and not any(plan.episodes())):
        raise InputError(f"nothing can run: {'; '.join(notes.unsupported)}")
    notes.warnings += dict.fromkeys(line for one in found.values() for line in one.warnings)
    native = sorted({a.model for a in plan.arms if a.protocol == "native"})
    notes.warnings += [
        f"{n}: {fault}" for n in native if n in checkups for fault in thought_faults(checkups[n])
    ]
    notes.warnings += _fixed_contexts(job.settings.options, server, models)
    for start, lines in (
        ("Left out: ", notes.unsupported),
        ("", notes.choices),
        ("Warning: ", notes.warnings),
    ):
        for line in lines:
            console.print(f"{start}{line}.", markup=False)
    manifest = make_manifest(job, server, models, [plan], notes.unsupported)
    manifest.checkups, manifest.warnings = checkups, notes.warnings
    manifest.thoughts_shown = {
        n: bool(checkups.get(n, ModelCapabilities()).calls_beside_text) for n in native
    }
    return manifest


def _fixed_contexts(
    options: Options, server: ServerInfo, models: dict[str, ModelInfo]
) -> list[str]:
    if server.kind == "ollama" or options.num_ctx == Options().num_ctx:
        return []
    return [
        f"{name}: num_ctx has no effect, since the server set its context to "
        f"{info.context_size or 'an unknown size'} when it started"
        for name, info in models.items()
        if info.context_size != options.num_ctx
    ]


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


def with_default_models(job: Job, models: list[str], on_cpu: bool, console: Console) -> Job:
    settings = job.settings
    chosen: dict[str, object] = {"models": models}
    choice = f"No model was named{' and no GPU is in use' if on_cpu else ''}, so this runs "
    choice += " and ".join(models)
    if on_cpu and len(job.suites) > 1 and not (settings.suites or settings.limit or settings.tags):
        chosen |= {"tags": [CPU_TAG], "limit": None if settings.time else CPU_TASKS}
        job = replace(job, suites={name: job.suites[name] for name in CPU_SUITES})
        choice += f" on {CPU_TAG} tasks of {' and '.join(CPU_SUITES)}"
    console.print(f"{choice}.", markup=False)
    return replace(job, settings=settings.model_copy(update=chosen))
