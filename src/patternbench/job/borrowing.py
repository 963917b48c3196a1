"""Give the built-in arms the tools of the user's own graph, so that like is compared with like."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from patternbench.errors import InputError
from patternbench.job.patterns import Pattern
from patternbench.records.settings import Settings
from patternbench.suite import has_own_tools
from patternbench.suite.suite import Suite

# As `--tools`, it says that the built-in arms are meant to have none.
NO_TOOLS = Path("none")


def with_borrowed_tools(settings: Settings, patterns: Mapping[str, Pattern]) -> Settings:
    """Return the settings, with a graph as their `tools` if nothing else gives any."""
    lenders = [pattern for pattern in patterns.values() if pattern.tools]
    if not (lenders and _may_lack_tools(settings, patterns)):
        return settings
    if any(map(has_own_tools, settings.suites)):
        return settings
    if other := next((one for one in lenders if one.tools != lenders[0].tools), None):
        raise InputError(
            f"{lenders[0].name} and {other.name} have different tools. Say which the built-in "
            f"arms get, as in --tools {lenders[0].code.spec}"
        )
    return settings.model_copy(update={"tools": [Path(lenders[0].code.spec)]})


def check_equal_tools(
    settings: Settings, patterns: Mapping[str, Pattern], suites: Iterable[Suite]
) -> None:
    bare = [suite.name for suite in suites if not suite.suite_tools.names]
    if bare and _may_lack_tools(settings, patterns):
        own = next(pattern for pattern in patterns.values() if pattern.own)
        cause = "another suite has its own" if own.tools else "it has no ToolNode that holds them"
        raise InputError(
            f"the tools of {own.name} cannot be lent to the other arms, since {cause}. They would "
            f"compete on {bare[0]} with none. Name them with --tools FILE.py or "
            "--tools package.module:NAME, or give --tools none if it has none."
        )


def _may_lack_tools(settings: Settings, patterns: Mapping[str, Pattern]) -> bool:
    is_given = settings.tools or settings.data or settings.mcp or settings.docs
    own = [pattern for pattern in patterns.values() if pattern.own]
    rivals = [p for p in patterns.values() if not (p.own or p.remote or p.code.spec == "direct")]
    return bool(own and rivals and settings.suites and not is_given)
