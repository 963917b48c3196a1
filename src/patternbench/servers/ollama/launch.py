"""Get an Ollama server: the named one, else a local one, else a private one that is installed."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from filelock import FileLock
from platformdirs import user_cache_path
from rich.console import Console
from rich.filesize import decimal

from patternbench.errors import IncompleteError, InputError
from patternbench.hosts import PORT, display_host, normalise_host
from patternbench.servers.ollama.api import OllamaApi
from patternbench.threads import run_to_end
from patternbench.watchdog import stop_children, watched

# The first release that is known to honour `truncate` and `shift`.
PACKAGE = "ollama >=0.24"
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


def find_server(host: str | None) -> OllamaApi | None:
    """Return the named server, which must respond, or else a local one. Starts nothing."""
    if host is not None:
        server = OllamaApi(normalise_host(host))
    elif named := os.environ.get("OLLAMA_HOST", "").strip():
        try:
            server = OllamaApi(normalise_host(named))
        except InputError as error:
            raise InputError(f"OLLAMA_HOST: {error}") from error
    else:
        server = OllamaApi(LOCAL)
        return server if server.responds() else None
    server.info()
    return server


@contextmanager
def find_or_start(host: str | None, console: Console, start: bool = True) -> Iterator[OllamaApi]:
    if server := find_server(host):
        where = display_host(server.url)
        console.print(f"Using Ollama {server.info().version} at {where}", markup=False)
        yield server
    elif not start:
        raise IncompleteError(f"no Ollama answers at {LOCAL}. Start one with `ollama serve`.")
    else:
        with private_server(ensure_program(console)) as server:
            console.print(f"Started a private Ollama {server.info().version}", markup=False)
            yield server


def tuning_for(version: tuple[int, ...], memory_gib: float) -> dict[str, str]:
    """Give roles that alternate a prefix cache each, so that they do not evict one another."""
    # Only the new engine works with these settings, and 0.30 replaced it with llama-server.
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
def private_server(program: str) -> Iterator[OllamaApi]:
    address = f"127.0.0.1:{_free_port()}"
    environment = os.environ | {
        "OLLAMA_HOST": address,
        "OLLAMA_MODELS": str(model_store()),
        "OLLAMA_NO_CLOUD": "1",
    }
    tuning = tuning_for(_version(program, environment), psutil.virtual_memory().total / 2**30)
    server = OllamaApi(f"http://{address}", tuning)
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
            while not server.responds():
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


def cache() -> Path:
    named = os.environ.get("PATTERNBENCH_CACHE")
    return Path(named).expanduser().resolve() if named else user_cache_path("patternbench")


def model_store() -> Path:
    return cache() / "models"


@contextmanager
def cache_lock(name: str) -> Iterator[None]:
    """Keep two first runs from doing the same set-up at once."""
    try:
        cache().mkdir(parents=True, exist_ok=True)
        lock = FileLock(cache() / f"{name}.lock").acquire()
    except OSError as error:
        raise IncompleteError(
            f"{cache()}: cannot write: {error.strerror}. Set PATTERNBENCH_CACHE to another folder."
        ) from error
    with lock:
        yield


def find_program() -> str | None:
    """Return Ollama from PATH, or else from a finished installation in the cache."""
    prefix = cache() / "ollama"
    if found := shutil.which("ollama"):
        return found
    if not (prefix / ".complete").exists():
        return None
    folders = [str(prefix / "bin"), str(prefix / "Library" / "bin")]
    return shutil.which("ollama", path=os.pathsep.join(folders))


def ensure_program(console: Console) -> str:
    with cache_lock("install"):
        if not find_program():
            try:
                run_to_end(_install(cache() / "ollama", console))
            except Exception as error:  # rattler's exceptions share no base class
                raise IncompleteError(
                    f"cannot install Ollama from conda-forge: {str(error).strip()}\n"
                    "Check the network and free disk space, install it from "
                    "https://ollama.com/download, or name a running server with --host."
                ) from error
    if program := find_program():
        return program
    raise IncompleteError(f"{cache() / 'ollama'} holds no Ollama. Delete it and run again.")


async def _install(prefix: Path, console: Console) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    console.print("Ollama is not installed. Looking it up on conda-forge.")
    packages = await solve(
        ["conda-forge"],
        [PACKAGE],
        gateway=Gateway(cache_dir=cache() / "conda" / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    version = next(p.version for p in packages if p.name.normalized == "ollama")
    size = decimal(sum(package.size or 0 for package in packages))
    console.print(f"Downloading Ollama {version} ({size}) into {prefix}", markup=False)
    # An interrupted installation leaves files that the next one would trust.
    shutil.rmtree(prefix, ignore_errors=True)
    await install(
        packages,
        target_prefix=prefix,
        cache_dir=cache() / "conda" / "packages",
        show_progress=console.is_terminal,
    )
    (prefix / ".complete").touch()
