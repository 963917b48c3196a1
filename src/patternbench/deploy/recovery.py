"""Find the setups that an old run did not store, among the built-ins and in today's settings."""

from collections.abc import Sequence
from contextlib import closing, suppress

from patternbench.errors import InputError
from patternbench.job import Job, tool_sources, with_policy
from patternbench.job.pattern_code import builtin_patterns
from patternbench.job.patterns import Pattern, at_think_levels, resolve
from patternbench.job.plan import suite_info
from patternbench.job.setups import describe_setups
from patternbench.records.manifest import Manifest
from patternbench.records.settings import Settings, load_settings
from patternbench.records.setups import Setups
from patternbench.suite import builtin_suites, find_suite
from patternbench.suite.truth import Grading

THINK_LEVELS = (False, True, "low", "medium", "high")


def recover(pattern: str, suites: Sequence[str], manifest: Manifest, config: str | None) -> Setups:
    """Return only what hashes to what the run had."""
    found, today = Setups(), load_settings(config)
    # A report starts no server. And an old run had no `configurable`.
    today = today.model_copy(update={"mcp": [], "configurable": {}, "hosts": []})
    if same := _same_pattern(pattern, manifest, today):
        found |= describe_setups(Job(today, {}, {pattern: same}))
    built_in = [name for name in suites if name.partition(":")[0] in builtin_suites()]
    candidates = [(Settings(), name) for name in built_in]
    named = [s for s in today.suites if any(name.partition(":")[0] in s for name in suites)]
    candidates += [(today, spec) for spec in dict.fromkeys([*built_in, *named])]
    for settings, spec in candidates:
        if found.suites.keys() >= set(suites):
            break
        grading = Grading(settings.grader, no_answers=True, own_tools=True)
        with (
            suppress(InputError),
            closing(find_suite(spec, tool_sources(settings), grading)) as suite,
        ):
            job = Job(settings, {suite.name: with_policy(suite, settings)}, {})
            stored = manifest.suites.get(suite.name)
            if stored and stored.parts == suite_info(job, suite.name).parts:
                found |= describe_setups(job)
    return found


def _same_pattern(name: str, manifest: Manifest, settings: Settings) -> Pattern | None:
    base = name.rpartition("-think-")[0] or name
    files = (spec for spec in settings.patterns if spec.endswith(f"{base}.py"))
    # The name comes from the run, so it must never be taken for a file or an address.
    local = (name for name, one in settings.variants.items() if not one.pattern.startswith("a2a:"))
    names = {base} & {*builtin_patterns(), *local}
    for spec in [*names, *files]:
        with suppress(InputError):
            plain = resolve(spec, settings)
            for pattern in [plain, *at_think_levels(plain, THINK_LEVELS)]:
                if pattern.files == manifest.patterns.get(name):
                    return pattern
    return None
