"""Find out which agent pattern to ship on your local Ollama model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from patternbench.analysis.load import load_runs
    from patternbench.deploy.agent import agent
    from patternbench.deploy.reply import AgentReply
    from patternbench.deploy.runnable import EpisodeError
    from patternbench.episode import Episode
    from patternbench.episode.examples import example_turn
    from patternbench.episode.failures import InvalidOutput
    from patternbench.graders import grade
    from patternbench.job.pattern_code import load_pattern
    from patternbench.records.answers import final_answer
    from patternbench.records.task import Example
    from patternbench.runner import run

__all__ = [
    "AgentReply",
    "Episode",
    "EpisodeError",
    "Example",
    "InvalidOutput",
    "agent",
    "example_turn",
    "final_answer",
    "grade",
    "load_pattern",
    "load_runs",
    "run",
]

# Imported on first use: LangGraph and pandas take seconds, and `--help` needs neither.
_MODULES = {
    "AgentReply": "deploy.reply",
    "Episode": "episode",
    "EpisodeError": "deploy.runnable",
    "Example": "records.task",
    "InvalidOutput": "episode.failures",
    "agent": "deploy.agent",
    "example_turn": "episode.examples",
    "final_answer": "records.answers",
    "grade": "graders",
    "load_pattern": "job.pattern_code",
    "load_runs": "analysis.load",
    "run": "runner",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'patternbench' has no attribute {name!r}")
    return getattr(import_module(f"patternbench.{_MODULES[name]}"), name)
