"""Make ready for a job: the server, the models, the plan and the manifest."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from rich.console import Console

from patternbench.errors import InputError
from patternbench.ollama.api import Server
from patternbench.ollama.models import STARTER, default_models, ensure_model
from patternbench.ollama.server import connect
from patternbench.records.manifest import Manifest
from patternbench.runner.job import Job
from patternbench.runner.manifest import make_manifest
from patternbench.runner.plan import make_plan
from patternbench.runner.station import Host

# With five arms, this sample takes the starter model about a quarter of an hour on 2 cores.
STARTER_SUITES = ("directory", "tables")
STARTER_TASKS = 3


@dataclass(frozen=True)
class Stage:
    job: Job
    host: Host
    manifest: Manifest


@contextmanager
def open_stage(job: Job, console: Console) -> Iterator[Stage]:
    with connect(next(iter(job.settings.hosts), None), console) as server:
        job = job if job.settings.models else _with_default_models(job, server, console)
        wire_names = {model: ensure_model(server, model, console) for model in job.settings.models}
        infos = {model: server.describe(name) for model, name in wire_names.items()}
        plan, unsupported = make_plan(job, infos)
        if not plan.arms:
            raise InputError(f"nothing can run: {'; '.join(unsupported)}")
        for reason in unsupported:
            console.print(f"Left out: {reason}.", markup=False)
        manifest = make_manifest(job, server.info(), infos, [plan], unsupported)
        yield Stage(job, Host(server, wire_names), manifest)


def _with_default_models(job: Job, server: Server, console: Console) -> Job:
    settings, models = job.settings, default_models(server)
    on_cpu = models == [STARTER]
    choice = f"No model was named and {'no' if on_cpu else 'a'} GPU was found, so this runs "
    choice += " and ".join(models)
    if on_cpu and job.tasks and not (settings.suites or settings.limit or settings.tags):
        settings = settings.model_copy(update={"tags": ["easy"], "limit": STARTER_TASKS})
        job = replace(job, suites={name: job.suites[name] for name in STARTER_SUITES})
        choice += f" on {STARTER_TASKS} easy tasks each from {' and '.join(STARTER_SUITES)}"
    console.print(f"{choice}.", markup=False)
    return replace(job, settings=settings.model_copy(update={"models": models}))
