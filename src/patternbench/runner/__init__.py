"""The run side: suites, patterns and models in, records out."""

from pathlib import Path
from typing import Any

from patternbench.errors import IncompleteError
from patternbench.records.events import progress_console
from patternbench.records.settings import load_settings


def run(*, config: str | Path | None = None, **settings: Any) -> Path:
    """Start or continue a run, and return its folder.

    The keywords are those of `bench.toml`, plus `temperature`, `think`, `num_ctx` and `timeout`.
    Raises InputError for bad input, and IncompleteError when an episode has no verdict.
    """
    # Late, or `list` would load LangGraph and never use it.
    from patternbench.runner.execute import execute

    result = execute(load_settings(config, **settings), progress_console())
    if result.problem:
        raise IncompleteError(f"{result.folder}: {result.problem}")
    return result.folder
