"""The user's cache folder, which holds Ollama, its models and the results of check-ups."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from patternbench.errors import IncompleteError


def cache() -> Path:
    named = os.environ.get("PATTERNBENCH_CACHE")
    return Path(named).expanduser().resolve() if named else user_cache_path("patternbench")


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
