"""The checks of `patternbench doctor`: of the machine and the server, and of named models."""

import os
import shutil
from collections.abc import Iterator
from typing import Literal, NamedTuple

from rich.console import Console

from patternbench.base.hosts import display_host
from patternbench.errors import IncompleteError
from patternbench.job import Job
from patternbench.job.connect import open_server, prepare
from patternbench.job.plan import best_protocol
from patternbench.records.settings import Settings
from patternbench.servers.cache import cache
from patternbench.servers.checkup import general_faults, thought_faults
from patternbench.servers.hardware import describe_hardware
from patternbench.servers.ollama.api import OllamaApi
from patternbench.servers.ollama.launch import find_program, find_server
from patternbench.servers.ollama.models import default_models, models_on
from patternbench.servers.openai import openai_server

# At its peak, importing the starter model holds the download, the upload and two conversions.
SETUP_GB = 13
MEMORY_GIB = 4
CHECKS = {
    "system_in_prompt": "the system message reaches the prompt",
    "any_role_order": "a user's turn may follow another, or a tool result",
    "replies_in_content": "replies are not filed as reasoning",
    "tools_in_prompt": "tools reach the prompt",
    "tools_after_result": "tools reach the prompt after a tool result",
    "calls_parsed": "the server parses tool calls",
    "calls_beside_text": "a turn keeps both its text and its tool calls, in that order",
    "several_calls": "a turn keeps all of its tool calls",
    "schema_binds": "a schema binds",
    "keys_in_order": "a schema's keys keep their order",
    "thinks_as_asked": "thinking is on or off as asked",
    "overflow_refused": "a prompt that is too long is refused",
}


class Finding(NamedTuple):
    state: Literal["ok", "note", "problem"]
    subject: str
    text: str


def examine(host: str | None) -> list[Finding]:
    """Check what a run needs. This installs, starts and writes nothing."""
    machine = describe_hardware()
    gpus = "; ".join(machine.gpus) or "no GPU"
    summary = f"{machine.system}, {machine.cores} cores, {machine.memory_gib} GiB, {gpus}"
    findings = [Finding("ok", "machine", summary)]
    try:
        if other := openai_server(host):
            where = f"{other.identify()} at {display_host(host or '')}"
            names = ", ".join(other.models())
            listed = Finding("ok" if names else "problem", "models", names or "none")
            return [*findings, Finding("ok", "server", where), listed]
        server = find_server(host)
        findings.append(_running(server) if server else _private())
        present = models_on(server)
        missing = [name for name in default_models(server) if name not in present]
    except IncompleteError as error:
        return [*findings, Finding("problem", "server", str(error))]
    findings.append(Finding("ok" if present else "note", "models", ", ".join(present) or "none"))
    if missing:
        text = f"a run that names no model downloads {' and '.join(missing)}"
        findings.append(Finding("note", "models", text))
    if server is None:
        findings.extend(_cache(downloads=bool(missing), has_models=bool(present)))
        if machine.memory_gib < MEMORY_GIB:
            text = f"the default models need about {MEMORY_GIB} GiB: name a smaller one with -m"
            findings.append(Finding("note", "memory", text))
    return findings


def ready_models(host: str | None) -> list[str]:
    """Return the models that are ready to use. Starts and installs nothing."""
    other = openai_server(host)
    return other.models() if other else models_on(find_server(host))


def examine_models(settings: Settings, console: Console) -> Iterator[Finding]:
    """Give each model a new check-up. This fetches it, and starts a server, as a run would."""
    job = Job(settings.model_copy(update={"checkup": True}), {}, {})
    with open_server(settings.first_host, console) as server:
        _, models, checkups, warnings = prepare(server, job, console, use_cache=False)
    yield from (Finding("note", "model", warning) for warning in warnings)
    for model, info in models.items():
        if model not in checkups:
            thinks = "thinking" in info.capabilities or not settings.options.think
            cause = "the check-up failed" if thinks else "it does not support thinking"
            yield Finding("problem", "model", f"{model}: {cause}")
            continue
        found = checkups[model]
        protocol, reasons = best_protocol({model: info}, checkups)
        yield Finding("ok", "model", f"{model}: protocol auto is {protocol}")
        for name, subject in CHECKS.items():
            works = getattr(found, name)
            answer = {True: "yes", False: "no", None: "not shown"}[works]
            yield Finding("note" if works is False else "ok", "", f"{subject}: {answer}")
        reasons += thought_faults(found) if protocol == "native" else []
        for fault in [*reasons, *general_faults(found, settings.options)]:
            yield Finding("note", "", fault.removeprefix(f"{model}: "))


def _running(server: OllamaApi) -> Finding:
    version = server.info().version
    text = f"Ollama {version} at {display_host(server.url)}"
    # A build from source calls itself 0.0.0.
    if (0, 0) < server.version[:2] < (0, 24):
        advice = "before 0.24, it may cut long prompts silently: upgrade it"
        return Finding("note", "server", f"{text}; {advice}")
    if (0, 30) <= server.version <= (0, 30, 7):
        advice = "up to 0.30.7, it keeps no prefix cache for these requests: upgrade it"
        return Finding("note", "server", f"{text}; {advice}")
    return Finding("ok", "server", text)


def _private() -> Finding:
    if program := find_program():
        return Finding("ok", "server", f"none is running; a run starts its own, with {program}")
    return Finding("note", "server", "Ollama is not installed; a run installs it from conda-forge")


def _cache(downloads: bool, has_models: bool) -> Iterator[Finding]:
    folder = cache()
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    fix = "set PATTERNBENCH_CACHE to another folder"
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        yield Finding("problem", "cache", f"{folder} cannot be written: {fix}")
        return
    free = shutil.disk_usage(existing).free / 1e9
    text = f"{folder}, {free:.0f} GB free"
    if downloads and free < SETUP_GB:
        text += f"; setting up a default model takes up to {SETUP_GB} GB: free some, or {fix}"
        yield Finding("note" if has_models else "problem", "cache", text)
    else:
        yield Finding("ok", "cache", text)
