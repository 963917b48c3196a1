"""Load and check the suites and patterns of a run, before any server is touched."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from patternbench.catalog.patterns import Pattern, find_pattern
from patternbench.catalog.suites import builtin_suites, find_suite
from patternbench.errors import InputError
from patternbench.settings import Settings
from patternbench.suite.suite import Suite

Named = TypeVar("Named", Suite, Pattern)


@dataclass(frozen=True)
class Job:
    settings: Settings
    suites: dict[str, Suite]
    patterns: dict[str, Pattern]


@contextmanager
def open_job(settings: Settings) -> Iterator[Job]:
    with ExitStack() as stack:
        patterns = [find_pattern(spec) for spec in settings.patterns]
        specs = settings.suites or builtin_suites()
        suites = []
        for spec in specs:
            suites.append(find_suite(spec))
            stack.callback(suites[-1].close)
        yield Job(settings, _by_name(suites, specs), _by_name(patterns, settings.patterns))


def _by_name(items: list[Named], specs: Sequence[str]) -> dict[str, Named]:
    given: dict[str, str] = {}
    for item, spec in zip(items, specs, strict=True):
        if given.setdefault(item.name, spec) != spec:
            raise InputError(
                f"{given[item.name]} and {spec} would both be recorded as {item.name!r}: rename one"
            )
    return {item.name: item for item in items}
