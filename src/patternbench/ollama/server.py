"""Choose the server: the named one, else a local one that answers, else a private one."""

import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
from rich.console import Console

from patternbench.errors import IncompleteError, InputError
from patternbench.hosts import PORT, display_host, normalise_host
from patternbench.ollama.api import Server
from patternbench.ollama.install import ensure_program, model_store
from patternbench.watchdog import stop_children, watched

LOCAL = f"http://127.0.0.1:{PORT}"
START_TIMEOUT_S = 120
# Settings that change speed or answers. The user's own values win, and all are recorded.
TUNABLE = (
    "OLLAMA_NEW_ENGINE",
    "OLLAMA_NUM_PARALLEL",
    "OLLAMA_MULTIUSER_CACHE",
    "OLLAMA_FLASH_ATTENTION",
    "OLLAMA_KV_CACHE_TYPE",
)


def find_server(host: str | None) -> Server | None:
    """The named server, which must answer, or else a local one. Starts and installs nothing."""
    if host is not None:
        server = Server(normalise_host(host))
    elif named := os.environ.get("OLLAMA_HOST", "").strip():
        try:
            server = Server(normalise_host(named))
        except InputError as error:
            raise InputError(f"OLLAMA_HOST: {error}") from error
    else:
        server = Server(LOCAL)
        return server if server.answers() else None
    server.info()
    return server


@contextmanager
def connect(host: str | None, console: Console) -> Iterator[Server]:
    if server := find_server(host):
        where = display_host(server.url)
        console.print(f"Using Ollama {server.info().version} at {where}", markup=False)
        yield server
    else:
        with private_server(ensure_program(console)) as server:
            console.print(f"Started a private Ollama {server.info().version}", markup=False)
            yield server


def tuning_for(version: tuple[int, ...], memory_gib: float) -> dict[str, str]:
    """Give roles that alternate a prefix cache each, so that they do not evict one another."""
    # Only the new engine survives these settings, and 0.30 replaced it with llama-server.
    if not (0, 24) <= version < (0, 30) or os.environ.get("OLLAMA_NEW_ENGINE", "1") != "1":
        tuning = {}
    else:
        # Each slot holds a whole context: 1.5 GiB on the starter model.
        slots = 4 if memory_gib >= 12 else 2 if memory_gib >= 7 else 1
        tuning = {
            "OLLAMA_NEW_ENGINE": "1",
            "OLLAMA_NUM_PARALLEL": str(slots),
            "OLLAMA_MULTIUSER_CACHE": "1",
        }
    return tuning | {name: os.environ[name] for name in TUNABLE if os.environ.get(name)}


@contextmanager
def private_server(program: str) -> Iterator[Server]:
    address = f"127.0.0.1:{_free_port()}"
    environment = os.environ | {
        "OLLAMA_HOST": address,
        "OLLAMA_MODELS": str(model_store()),
        "OLLAMA_NO_CLOUD": "1",
    }
    tuning = tuning_for(_version(program, environment), psutil.virtual_memory().total / 2**30)
    server = Server(f"http://{address}", tuning)
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            watched([program, "serve"]),
            env=environment | tuning,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            # Out of reach of the terminal's Ctrl-C: the harness stops first, then the server.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        ) as watchdog,
    ):
        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while not server.answers():
                if watchdog.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    tail = "\n".join(log.read().decode(errors="replace").splitlines()[-5:])
                    raise IncompleteError(f"`{program} serve` did not start. It said:\n{tail}")
                time.sleep(0.05)
            yield server
        finally:
            stop_children(watchdog.pid)
            watchdog.terminate()  # It may not have started the server yet.


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _version(program: str, environment: dict[str, str]) -> tuple[int, ...]:
    try:
        result = subprocess.run(
            [program, "--version"], env=environment, capture_output=True, timeout=60, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise IncompleteError(
            f"cannot run {program}: {error}. Reinstall it, or name a server with --host."
        ) from error
    found = re.search(rb"version is (\d+)\.(\d+)", result.stdout + result.stderr)
    return tuple(map(int, found.groups())) if found else ()
