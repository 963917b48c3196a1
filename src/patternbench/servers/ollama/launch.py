"""Get an Ollama server: the named one, else a local one, else a private one that is installed."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.filesize import decimal

from patternbench.base.hosts import PORT, display_host, normalise_host
from patternbench.base.threads import run_to_end
from patternbench.base.watchdog import OWN_GROUP, stop_watched, watched
from patternbench.errors import IncompleteError, InputError
from patternbench.servers import hardware
from patternbench.servers.cache import cache, cache_lock
from patternbench.servers.ollama.api import OllamaApi
from patternbench.servers.ollama.tuning import users_tuning

# The first release that is known to honour `truncate` and `shift`.
PACKAGE = "ollama >=0.24"
LOCAL = f"http://127.0.0.1:{PORT}"
START_TIMEOUT_S = 120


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


class PrivateOllama(OllamaApi):
    """An Ollama that patternbench runs. Its log is `ollama.log` in the cache."""

    def __init__(self, program: str) -> None:
        super().__init__(f"http://127.0.0.1:{_free_port()}")
        self._program = program
        self._running = ExitStack()

    def restart(self, tuning: dict[str, str]) -> None:
        """Start the server with these settings, unless it is running with them."""
        if tuning == self.tuning:
            return
        self.close()
        self.tuning = tuning
        own = {"OLLAMA_HOST": self.url, "OLLAMA_MODELS": str(model_store()), "OLLAMA_NO_CLOUD": "1"}
        path = cache() / "ollama.log"
        with cache_lock("log"), suppress(OSError):
            path.unlink()  # A server that is still running keeps the old file.
        log = self._running.enter_context(path.open("a+b"))
        watchdog = subprocess.Popen(
            watched([self._program, "serve"]),
            env=os.environ | own | tuning,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            **OWN_GROUP,
        )
        self._running.callback(stop_watched, watchdog)
        deadline = time.monotonic() + START_TIMEOUT_S
        while not self.responds():
            if watchdog.poll() is not None or time.monotonic() > deadline:
                log.seek(0)
                tail = "\n".join(log.read().decode(errors="replace").splitlines()[-5:])
                raise IncompleteError(f"`{self._program} serve` did not start. It said:\n{tail}")
            time.sleep(0.05)

    def close(self) -> None:
        self._running.close()


@contextmanager
def private_server(program: str) -> Iterator[OllamaApi]:
    with closing(PrivateOllama(program)) as server:
        server.restart(users_tuning())
        yield server


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def model_store() -> Path:
    return cache() / "models"


def _prefix() -> Path:
    # Apart, so that a CPU build from before the machine had a GPU is not used.
    return cache() / ("ollama-cuda" if hardware.nvidia_gpus() else "ollama")


def find_program() -> str | None:
    """Return Ollama from PATH, or else from a finished installation in the cache."""
    prefix = _prefix()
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
                run_to_end(_install(_prefix(), console))
            except Exception as error:  # rattler's exceptions share no base class
                raise IncompleteError(
                    f"cannot install Ollama from conda-forge: {str(error).strip()}\n"
                    "Check the network and free disk space, install it from "
                    "https://ollama.com/download, or name a running server with --host."
                ) from error
    if program := find_program():
        return program
    raise IncompleteError(f"{_prefix()} holds no Ollama. Delete it and run again.")


async def _install(prefix: Path, console: Console) -> None:
    from rattler import Gateway, VirtualPackage, install, solve
    from rattler.exceptions import SolverError

    console.print("Ollama is not installed. Looking it up on conda-forge.")
    gateway = Gateway(cache_dir=cache() / "conda" / "index")
    find = partial(
        solve, ["conda-forge"], gateway=gateway, virtual_packages=VirtualPackage.detect()
    )
    try:
        # conda-forge ranks its CUDA build last, so it has to be asked for.
        packages = await find([f"{PACKAGE} cuda*" if hardware.nvidia_gpus() else PACKAGE])
    except SolverError:
        packages = await find([PACKAGE])
        console.print(
            "Warning: conda-forge has no CUDA build of Ollama for this NVIDIA driver, so this is "
            "the CPU build. To use the GPU, install Ollama from https://ollama.com/download, "
            f"or update the driver and delete {prefix}.",
            markup=False,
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
