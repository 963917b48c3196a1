"""Describe a job's patterns and suites, for its manifest."""

from pathlib import Path

from patternbench.base.source import builtin
from patternbench.job import Job
from patternbench.job.patterns import Pattern
from patternbench.records.settings import Settings
from patternbench.records.setups import (
    Changes,
    PatternSetup,
    Setups,
    SuiteSetup,
    hidden_examples,
    hidden_text,
    hidden_values,
    stored_address,
    stored_path,
    stored_server,
)
from patternbench.suite.suite import Suite


def describe_setups(job: Job) -> Setups:
    suites, host = job.suites.items(), job.settings.first_host
    return Setups(
        patterns={name: _pattern(pattern) for name, pattern in job.patterns.items()},
        suites={name: _suite(suite, job.settings) for name, suite in suites},
        tool_hashes={name: tool_hashes(suite) for name, suite in suites},
        task_data=[name for name, suite in suites if any(task.data for task in suite.tasks)],
        host=host and stored_address(host),
        policy=hidden_text(next((suite.policy for _, suite in suites), "")),
    )


def tool_hashes(suite: Suite) -> dict[str, str]:
    """Return the hashes of the code, tables and documents that all of a suite's tasks have."""
    tools = suite.suite_tools
    names = {*dict(tools.code.hashes), "documents", *(f"data/{p.name}" for p in tools.data)}
    return {name: digest for name, digest in tools.files.items() if name in names}


def _pattern(pattern: Pattern) -> PatternSetup:
    if pattern.own or pattern.remote:
        return PatternSetup(pattern=None)
    code, examples = pattern.code, pattern.examples
    return PatternSetup(
        pattern=code.spec if code.is_builtin else stored_path(pattern.path),
        variant=Changes(
            settings=hidden_values(code.settings),
            models=pattern.models,
            options=pattern.options,
            prompts=hidden_text({role: prompt.text for role, prompt in pattern.prompts.items()}),
            tool_descriptions=hidden_text(pattern.tool_descriptions),
            similar_examples=hidden_examples(pattern.similar_examples),
        ),
        examples=examples if isinstance(examples, bool) else hidden_examples(examples),
        policy=hidden_text(pattern.policy),
    )


def _suite(suite: Suite, settings: Settings) -> SuiteSetup:
    tools, folder = suite.suite_tools, suite.suite_tools.folder.resolve()
    # A built-in suite goes by name, since its files move with the installation.
    is_builtin = folder.parent == builtin("tasks") and suite.name.partition(":")[0] == folder.name

    def named(paths: list[Path]) -> list[str]:
        others = (p for p in paths if not (is_builtin and p.resolve().is_relative_to(folder)))
        return list(map(stored_path, others))

    return SuiteSetup(
        suite=folder.name if is_builtin else None,
        tools=named(list(tools.code.files)),
        data=named(tools.data),
        docs=named(settings.docs),
        mcp=list(map(stored_server, tools.code.mcp)),
        instructions=hidden_text(suite.instructions),
        needs_approval=sorted({*settings.needs_approval, *suite.needs_approval}),
        tool_groups=suite.tool_groups,
        configurable=hidden_values(settings.configurable),
        examples=hidden_examples(suite.examples),
    )
