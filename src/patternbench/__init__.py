"""Find out which agent pattern to ship on your local Ollama model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from patternbench.analysis.load import load_runs
    from patternbench.catalog.patterns import load_pattern
    from patternbench.episode.episode import Episode
    from patternbench.episode.failures import InvalidOutput
    from patternbench.graders import grade
    from patternbench.records.task import Example
    from patternbench.runner import run

__all__ = ["Episode", "Example", "InvalidOutput", "grade", "load_pattern", "load_runs", "run"]

# Imported on first use: LangGraph and pandas take seconds, and `--help` needs neither.
_HOMES = {
    "Episode": "episode.episode",
    "Example": "records.task",
    "InvalidOutput": "episode.failures",
    "grade": "graders",
    "load_pattern": "catalog.patterns",
    "load_runs": "analysis.load",
    "run": "runner",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'patternbench' has no attribute {name!r}")
    return getattr(import_module(f"patternbench.{_HOMES[name]}"), name)
