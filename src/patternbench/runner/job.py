"""Load and check the suites and patterns of a run, before any server is touched."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import TypeVar

from patternbench.catalog.patterns import Pattern
from patternbench.catalog.variants import pattern_specs, resolve
from patternbench.errors import InputError
from patternbench.records.task import Task
from patternbench.settings import Settings
from patternbench.suite import builtin_suites, find_suite, tools_alone
from patternbench.suite.sample import sample
from patternbench.suite.suite import Suite, ToolSources

Named = TypeVar("Named", Suite, Pattern)


@dataclass(frozen=True)
class Job:
    settings: Settings
    suites: dict[str, Suite]
    patterns: dict[str, Pattern]

    @cached_property
    def tasks(self) -> dict[str, list[Task]]:
        """The tasks to run from each suite that has any, in their seeded order."""
        tags, limit, seed = set(self.settings.tags), self.settings.limit, self.settings.seed
        chosen = {
            name: sample((task for task in suite.tasks if tags <= set(task.tags)), limit, seed)
            for name, suite in self.suites.items()
        }
        # Dealt like cards, so that shards differ in size by one task at most.
        index, shards = self.settings.shard or (1, 1)
        deal = cycle(range(1, shards + 1))
        chosen = {name: [t for t in chosen[name] if next(deal) == index] for name in sorted(chosen)}
        return {name: chosen[name] for name in self.suites if chosen[name]}

    @property
    def models(self) -> list[str]:
        """The run's own, and those that variants give to roles."""
        roles = (model for pattern in self.patterns.values() for model in pattern.models.values())
        return list(dict.fromkeys([*self.settings.models, *roles]))

    def task(self, suite: str, task: str) -> Task:
        return self._by_id[suite][task]

    @cached_property
    def _by_id(self) -> dict[str, dict[str, Task]]:
        return {name: {t.id: t for t in suite.tasks} for name, suite in self.suites.items()}


@contextmanager
def open_job(settings: Settings) -> Iterator[Job]:
    with ExitStack() as stack:
        patterns = _patterns(settings)
        specs = settings.suites or builtin_suites()
        extra = ToolSources(settings.tools, settings.data, settings.mcp)
        if extra and not settings.suites:
            raise InputError("tools and data need questions to serve: name their file with -s")
        suites = []
        for spec in specs:
            suites.append(find_suite(spec, extra))
            stack.callback(suites[-1].close)
        job = Job(settings, _by_name(suites, specs), patterns)
        if not any(set(settings.tags) <= set(t.tags) for suite in suites for t in suite.tasks):
            raise InputError(f"no task has all of these tags: {', '.join(settings.tags)}")
        yield job


@contextmanager
def open_lone_job(settings: Settings) -> Iterator[Job]:
    """For questions that come from a person: the tools of one suite, or of none."""
    extra = ToolSources(settings.tools, settings.data, settings.mcp)
    if len(settings.suites) > 1 or not (settings.suites or extra):
        raise InputError("name one suite with -s, or give tools with --tools, --data or --mcp")
    patterns = _patterns(settings)
    suite = find_suite(settings.suites[0], extra) if settings.suites else tools_alone(extra)
    with closing(suite):
        yield Job(settings, {suite.name: suite}, patterns)


def _patterns(settings: Settings) -> dict[str, Pattern]:
    specs = pattern_specs(settings)
    return _by_name([resolve(spec, settings) for spec in specs], specs)


def _by_name(items: list[Named], specs: Sequence[str]) -> dict[str, Named]:
    given: dict[str, str] = {}
    for item, spec in zip(items, specs, strict=True):
        if given.setdefault(item.name, spec) != spec:
            raise InputError(
                f"{given[item.name]} and {spec} would both be recorded as {item.name!r}: rename one"
            )
    return {item.name: item for item in items}
