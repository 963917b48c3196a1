"""Load a suite's tools into the test's own process, as a worker would into its."""

from contextlib import ExitStack
from functools import cache

from patternbench.tools.loading import LoadedTools

_loaded = cache(LoadedTools)
_last_task = ExitStack()


def tools_of(suite):
    """By name. A World's tools have no instance."""
    own = _loaded(suite.suite_tools.code).tools
    return {tool.name: tool for tool, _ in own} | suite.suite_tools.shared


def episode_tools(suite, task):
    """Return a task's tools by name, and what reads their state. They last until the next call."""
    _last_task.close()
    tools, state = _loaded(suite.suite_tools.code).for_episode(task.setup)
    return tools | _last_task.enter_context(suite.suite_tools.shared_for(task)), state or dict
