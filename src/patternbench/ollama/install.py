"""The user's cache, and the copy of Ollama that is installed there when PATH has none."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path
from rich.console import Console
from rich.filesize import decimal

from patternbench.errors import IncompleteError
from patternbench.threads import run_to_end

# The first release that is known to honour `truncate` and `shift`.
PACKAGE = "ollama >=0.24"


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
    """Ollama from PATH, or else from a finished installation in the cache."""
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
