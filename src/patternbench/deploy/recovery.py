"""Find the setups that an old run did not store, among the built-ins and in today's settings.

Loading a pattern or a suite imports LangGraph, which is slow. So their files are checked first.
"""

import tomllib
from collections.abc import Sequence
from contextlib import closing, suppress

from patternbench.base.source import builtin, find_siblings, fingerprint, read_code
from patternbench.errors import InputError, read_text
from patternbench.records.manifest import Manifest
from patternbench.records.settings import Settings, load_settings
from patternbench.records.setups import Setups

THINK_LEVELS = (False, True, "low", "medium", "high")


def recover(pattern: str, suites: Sequence[str], manifest: Manifest, config: str | None) -> Setups:
    """Return only what hashes to what the run had."""
    # A report starts no server. And an old run had no `configurable`.
    today = load_settings(config).model_copy(update={"mcp": [], "configurable": {}, "hosts": []})
    found = _same_pattern(pattern, manifest, today)
    # An agent needs what all its suites share, so with one lost the others are of no use.
    if any(_is_reworded(name, manifest, today) for name in {*suites} - {*manifest.setups.suites}):
        return found
    return found | _same_suites(suites, manifest, today)


def _is_reworded(name: str, manifest: Manifest, today: Settings) -> bool:
    """Say whether only a built-in suite could be this one, and its instructions are not these."""
    base = name.partition(":")[0]
    header = builtin("tasks") / base / "suite.toml"
    has_own = any(base in spec and spec.removesuffix(":dev") != base for spec in today.suites)
    if today.instructions or has_own or header not in builtin("tasks").glob("*/suite.toml"):
        return False
    instructions = tomllib.loads(read_text(header)).get("instructions", "").strip()
    return fingerprint(instructions) != manifest.suites[name].parts.get("instructions")


def _same_suites(suites: Sequence[str], manifest: Manifest, today: Settings) -> Setups:
    from patternbench.job import Job, tool_sources, with_policy
    from patternbench.job.plan import suite_info
    from patternbench.job.setups import describe_setups
    from patternbench.suite import builtin_suites, find_suite
    from patternbench.suite.truth import Grading

    found = Setups()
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


def _same_pattern(name: str, manifest: Manifest, today: Settings) -> Setups:
    base, hashes = name.rpartition("-think-")[0] or name, manifest.patterns.get(name, {})
    files = [spec for spec in today.patterns if spec.endswith(f"{base}.py")]
    if not (files or base in today.variants or _may_be_built_in(hashes)):
        return Setups()

    from patternbench.job import Job
    from patternbench.job.pattern_code import builtin_patterns
    from patternbench.job.patterns import at_think_levels, resolve
    from patternbench.job.setups import describe_setups

    # The name comes from the run, so it must never be taken for a file or an address.
    local = (name for name, one in today.variants.items() if not one.pattern.startswith("a2a:"))
    names = {base} & {*builtin_patterns(), *local}
    for spec in [*names, *files]:
        with suppress(InputError):
            plain = resolve(spec, today)
            for pattern in [plain, *at_think_levels(plain, THINK_LEVELS)]:
                if pattern.files == hashes:
                    return describe_setups(Job(today, {}, {name: pattern}))
    return Setups()


def _may_be_built_in(hashes: dict[str, str]) -> bool:
    """Say whether a run's pattern has built-in files, none of which is seen to have changed."""
    codes = {p: read_code(p) for p in builtin("patterns").glob("*.py") if p.name in hashes}
    # The hash of a file also covers the modules beside it that it imports.
    return bool(codes) and all(
        fingerprint(code) == hashes[path.name] or find_siblings(path, code)
        for path, code in codes.items()
    )
