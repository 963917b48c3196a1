"""A job: the settings, with their suites and patterns loaded and checked."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from pathlib import Path
from typing import TypeVar

from patternbench.base.pins import hash_path
from patternbench.base.redaction import mask_keys
from patternbench.base.source import fingerprint
from patternbench.base.threads import CallThread, CodeThreads
from patternbench.episode import PatternInputs
from patternbench.errors import InputError
from patternbench.job.borrowing import NO_TOOLS, check_equal_tools, with_borrowed_tools
from patternbench.job.patterns import Pattern, at_think_levels, pattern_specs, read_prose, resolve
from patternbench.records.answers import final_answer, format_for
from patternbench.records.episode import LAST_CALL_ROLE, Arm
from patternbench.records.manifest import Budget, Options
from patternbench.records.settings import Settings
from patternbench.records.setups import with_other_policy
from patternbench.records.task import Task
from patternbench.suite import builtin_suites, check_unanswered, find_suite
from patternbench.suite.examples import most_similar
from patternbench.suite.suite import Suite, ToolSources
from patternbench.suite.truth import Grading

Named = TypeVar("Named", Suite, Pattern)
# A plan takes about 60 tokens a step, and the default budget allows 40 tool calls.
LONG_NUM_PREDICT = 3072


@dataclass(frozen=True)
class Job:
    """The settings, with their suites and patterns loaded and checked. It needs no server."""

    settings: Settings
    suites: dict[str, Suite]
    patterns: dict[str, Pattern]
    # If users' code runs in this process and not in workers, the threads that imported it.
    threads: CodeThreads | None = None

    @cached_property
    def tasks(self) -> dict[str, list[Task]]:
        """The tasks to run from each suite that has any, in their seeded order."""
        tags, limit, seed = set(self.settings.tags), self.settings.limit, self.settings.seed
        chosen = {
            name: sample((task for task in suite.tasks if tags <= set(task.tags)), limit, seed)
            for name, suite in self.suites.items()
        }
        # Round-robin, so that shards differ in size by one task at most.
        index, shards = self.settings.shard or (1, 1)
        shard_of_next = cycle(range(1, shards + 1))
        chosen = {
            name: [t for t in chosen[name] if next(shard_of_next) == index]
            for name in sorted(chosen)
        }
        return {name: chosen[name] for name in self.suites if chosen[name]}

    @property
    def models(self) -> list[str]:
        """The run's models, and those that variants give to roles."""
        roles = (model for pattern in self.patterns.values() for model in pattern.models.values())
        return list(dict.fromkeys([*self.settings.models, *roles]))

    def models_for(self, model: str, pattern: str) -> list[str]:
        """Return the models that an arm needs in memory together."""
        return list(dict.fromkeys([model, *self.patterns[pattern].models.values()]))

    def model_of(self, arm: Arm, role: str) -> str:
        pattern = self.patterns[arm.pattern]
        if role == LAST_CALL_ROLE and pattern.answering_role:
            role = pattern.answering_role
        return pattern.models.get(role, arm.model)

    @cached_property
    def code_folders(self) -> dict[str, Path]:
        """By its name in a manifest, the folder of each pattern and suite that has users' code."""
        found = {f"pattern {name}": one.folder for name, one in self.patterns.items()}
        found |= {f"suite {n}": one.suite_tools.code.folder for n, one in self.suites.items()}
        return {owner: folder for owner, folder in found.items() if folder}

    def hashes_now(self, pinned: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
        """Hash again those of a manifest's `files` that belong to this job."""
        return {
            owner: {name: hash_path(folder / name) for name in pinned[owner]}
            for owner, folder in self.code_folders.items()
            if owner in pinned
        }

    def options_for(self, pattern: str) -> Options:
        return self.settings.options.model_copy(update=self.patterns[pattern].options)

    def budget_for(self, suite: str) -> Budget:
        """Return the run's budget, with the suite's values in place of any that is the default."""
        chosen = self.settings.budget.model_dump(exclude_defaults=True)
        return self.settings.budget.model_copy(update=self.suites[suite].budget | chosen)

    def inputs(self, pattern: str, suite: str, question: str) -> PatternInputs:
        """Return what a pattern is told in a conversation that begins with `question`."""
        its, given = self.patterns[pattern], self.suites[suite]
        limit, default = self.options_for(pattern).num_predict, Options().num_predict
        long_limit = max(LONG_NUM_PREDICT, limit, given.num_predict or 0)
        return PatternInputs(
            instructions=with_other_policy(given.instructions, given.policy, its.policy),
            examples=[*its.fixed_examples(given), *most_similar(question, its.similar_examples)],
            tool_groups=given.tool_groups,
            answer_format=format_for(self.settings.format, question),
            configurable=self.settings.configurable,
            options=its.options,
            prompts=its.prompts,
            needs_approval={*self.settings.needs_approval, *given.needs_approval},
            num_predict=given.num_predict if limit == default else None,
            long_num_predict=long_limit if limit >= default else None,
            answering_role=its.answering_role,
        )

    def format_of(self, suite: str, task: str) -> str:
        return format_for(self.settings.format, self.task(suite, task).question)

    def marked_answer(self, reply: str) -> str:
        """Return the marked answer, or the whole reply if arms were not asked to mark one."""
        return final_answer(reply) if self.settings.format else reply

    def task(self, suite: str, task: str) -> Task:
        return self._by_id[suite][task]

    @cached_property
    def _by_id(self) -> dict[str, dict[str, Task]]:
        return {name: {t.id: t for t in suite.tasks} for name, suite in self.suites.items()}


@contextmanager
def open_job(settings: Settings) -> Iterator[Job]:
    with ExitStack() as stack:
        patterns = load_patterns(settings)
        settings = with_borrowed_tools(settings, patterns)
        specs = settings.suites or builtin_suites()
        extra = tool_sources(settings)
        own_tools = any(pattern.own for pattern in patterns.values())
        grading = Grading(settings.grader, settings.no_answers, bool(settings.judge), own_tools)
        if extra.give_tools and not settings.suites:
            raise InputError("tools and data need questions to serve: name their file with -s")
        suites = []
        for spec in specs:
            suites.append(find_suite(spec, extra, grading))
            stack.callback(suites[-1].close)
            check_unanswered(suites[-1])
        check_equal_tools(settings, patterns, suites)
        check_approvals(settings, suites)
        for pattern in patterns.values():
            pattern.check_fits(suites)
        suites = [with_policy(suite, settings) for suite in suites]
        job = Job(settings, _by_name(suites, specs), patterns)
        if not any(set(settings.tags) <= set(t.tags) for suite in suites for t in suite.tasks):
            raise InputError(f"no task has all of these tags: {', '.join(settings.tags)}")
        yield job


def tool_sources(settings: Settings) -> ToolSources:
    tools = [path for path in settings.tools if path.name != NO_TOOLS.name]
    return ToolSources(tools, settings.data, settings.mcp, docs=settings.docs, files=settings.files)


def with_policy(suite: Suite, settings: Settings) -> Suite:
    """Add the file of instructions, if there is one, to the suite's own."""
    if not (path := settings.instructions):
        return suite
    policy = read_prose(path)
    return replace(suite, instructions=f"{suite.instructions}\n{policy}".strip(), policy=policy)


def check_approvals(settings: Settings, suites: Sequence[Suite]) -> None:
    known = [name for suite in suites for name in suite.suite_tools.names]
    if unknown := [name for name in settings.needs_approval if name not in known]:
        tools = ", ".join(dict.fromkeys(known)) or "none"
        raise InputError(f"needs_approval: no tool is named {unknown[0]!r}. The tools: {tools}")


def load_patterns(settings: Settings, thread: CallThread | None = None) -> dict[str, Pattern]:
    found = [
        (pattern, spec)
        for spec in pattern_specs(settings)
        for pattern in at_think_levels(resolve(spec, settings, thread), settings.think_levels)
    ]
    return _by_name([pattern for pattern, _ in found], [spec for _, spec in found])


def _by_name(items: list[Named], specs: Sequence[str]) -> dict[str, Named]:
    given: dict[str, str] = {}
    for item, spec in zip(items, specs, strict=True):
        if given.setdefault(item.name, spec) != spec:
            both = mask_keys(f"{given[item.name]} and {spec}")
            raise InputError(f"{both} would both be recorded as {item.name!r}: rename one")
    return {item.name: item for item in items}


def sample(tasks: Iterable[Task], limit: int | None, seed: int) -> list[Task]:
    """Take one task of every template, then a second of each, and so on, cut at `limit`.

    Hashes decide the order, so it is the same on every Python and for any order of the file,
    and a larger limit extends a smaller one.
    """
    taken: Counter[tuple[str, str]] = Counter()
    places: dict[str, tuple[int, str]] = {}
    shuffled = sorted(tasks, key=lambda task: fingerprint([seed, task.id]))
    for task in shuffled:
        group = ("group", task.group) if task.group else ("task", task.id)
        places[task.id] = (taken[group], fingerprint([seed, *group]))
        taken[group] += 1
    return sorted(shuffled, key=lambda task: places[task.id])[:limit]
