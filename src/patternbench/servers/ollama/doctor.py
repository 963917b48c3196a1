"""The checks of `patternbench doctor`. Nothing here installs, starts or writes anything."""

import os
import re
import shutil
from collections.abc import Iterator
from typing import Literal, NamedTuple

from patternbench.errors import IncompleteError
from patternbench.hosts import display_host
from patternbench.servers.hardware import describe_hardware
from patternbench.servers.ollama.api import OllamaApi
from patternbench.servers.ollama.launch import cache, find_program, find_server
from patternbench.servers.ollama.models import default_models, models_on

# At its peak, importing the starter model holds the download, the upload and two conversions.
SETUP_GB = 13
MEMORY_GIB = 4


class Finding(NamedTuple):
    state: Literal["ok", "note", "problem"]
    subject: str
    text: str


def examine(host: str | None) -> list[Finding]:
    machine = describe_hardware()
    gpus = "; ".join(machine.gpus) or "no GPU"
    summary = f"{machine.system}, {machine.cores} cores, {machine.memory_gib} GiB, {gpus}"
    findings = [Finding("ok", "machine", summary)]
    try:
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


def _running(server: OllamaApi) -> Finding:
    version = server.info().version
    text = f"Ollama {version} at {display_host(server.url)}"
    # A build from source calls itself 0.0.0.
    if [0, 0] < [int(part) for part in re.findall(r"\d+", version)[:2]] < [0, 24]:
        advice = "before 0.24, it may cut long prompts silently: upgrade it"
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
