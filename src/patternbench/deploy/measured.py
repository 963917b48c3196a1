"""Describe an arm of stored runs as an `AgentFile`, and say what the runs cannot supply."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from patternbench.base.source import fingerprint
from patternbench.errors import InputError
from patternbench.records.agent_file import AgentFile, Measured
from patternbench.records.episode import EXTERNAL, Arm
from patternbench.records.manifest import Manifest
from patternbench.records.setups import PatternSetup, is_in, stored_path, with_other_policy

# What must be alike in all of an arm's suites, by the name that `[missing]` gives it.
GROUPS = {
    "tools": ("suite", "tools", "data", "docs", "mcp", "tool_groups", "hashes", "defaults"),
    "instructions": ("instructions",),
    "examples": ("examples",),
    "needs_approval": ("needs_approval",),
    "configurable": ("configurable",),
}
NOT_STORED = "the run stored only a hash"


class Source(NamedTuple):
    """A run, and the suites on which it has the arm."""

    run: Path
    manifest: Manifest
    suites: Sequence[str]


def is_own(arm: Arm, manifest: Manifest) -> bool:
    """Say whether this is the user's own agent or a remote one, which there is no need to build."""
    if setup := manifest.setups.patterns.get(arm.pattern):
        return setup.pattern is None
    # In an old run, only the name tells.
    files = manifest.patterns.get(arm.pattern, {})
    return arm.model == EXTERNAL or (":" in arm.pattern and f"{arm.pattern}.py" not in files)


def describe_arm(arm: Arm, sources: Sequence[Source], start: Path) -> AgentFile:
    """The file is for the folder `start`."""
    run, manifest, _ = sources[-1]
    missing: dict[str, str] = {}
    pattern = manifest.setups.patterns.get(arm.pattern)
    if not pattern:
        pattern, missing["pattern"] = PatternSetup(pattern=arm.pattern), NOT_STORED
    shared = _shared(sources, pattern, missing)
    shared["configurable"] = _without_nulls(shared.get("configurable", {}), "configurable", missing)
    settings = _without_nulls(pattern.variant.settings, "variant.settings", missing)
    if manifest.server.kind != "ollama" and not manifest.setups.host:
        missing["host"] = "the run was on a server that is not Ollama, and did not store which"

    # A suite's own limits count wherever the run has the default.
    budget = dict(shared.pop("defaults", {}))
    num_predict = budget.pop("num_predict", None)
    models = [arm.model, *pattern.variant.models.values()]
    files = manifest.patterns.get(arm.pattern, {})
    thoughts = manifest.thoughts_shown if arm.protocol == "native" else {}
    measured = Measured(
        revision=manifest.revision,
        pattern={name: digest for name, digest in files.items() if name.endswith(".py")},
        tools=shared.pop("hashes", {}),
        models={name: manifest.models[name].digest for name in models if name in manifest.models},
    )
    agent = AgentFile.model_validate(
        shared
        | {
            "pattern": pattern.pattern,
            "variant": pattern.variant.model_copy(update={"settings": settings}),
            "model": arm.model,
            "protocol": arm.protocol,
            "host": manifest.setups.host,
            "seed": manifest.seed,
            "checkup": arm.model in manifest.checkups,
            "show_thoughts": thoughts.get(arm.model),
            "answer_format": manifest.answer_format,
            "options": manifest.options,
            "suite_num_predict": num_predict,
            "budget": budget | manifest.budget.model_dump(exclude_defaults=True),
            "measured": measured,
            "missing": missing,
        }
    )
    return agent.model_copy(update={"folder": stored_path(_project(agent, run), start)})


def describe_run(run: Path, manifest: Manifest, wanted: dict[str, str]) -> AgentFile:
    """Describe the one arm of a run that has this pattern, model and protocol, as far as given."""
    arms = list(dict.fromkeys(arm for plan in manifest.plans for arm in plan.arms))
    found = [arm for arm in arms if wanted.items() <= arm._asdict().items()]
    if len(found) != 1:
        listed = "; ".join(map(str, arms))
        raise InputError(f"{run}: name one arm by its pattern, model and protocol: {listed}")
    if is_own(found[0], manifest):
        raise InputError(f"{found[0].pattern} is your own agent: use it as it is")
    suites = [suite for plan in manifest.plans if found[0] in plan.arms for suite in plan.tasks]
    return describe_arm(found[0], [Source(run, manifest, suites)], Path())


def _shared(
    sources: Sequence[Source], pattern: PatternSetup, missing: dict[str, str]
) -> dict[str, Any]:
    """Return what all the suites have alike, and add the rest to `missing`."""
    found = [(source.manifest, name) for source in sources for name in source.suites]
    if any(name not in manifest.setups.suites for manifest, name in found):
        missing |= {group: NOT_STORED for run, name in found for group in _had(run, name)}
        return {}
    suites = []
    for manifest, name in found:
        setup = manifest.setups
        if name in setup.task_data:
            missing["tools"] = f"tasks of {name} brought their own tables"
        suite = setup.suites[name].model_dump()
        suite |= {"hashes": setup.tool_hashes[name], "defaults": manifest.suites[name].defaults}
        told = with_other_policy(suite["instructions"], setup.policy, pattern.policy)
        examples = suite["examples"] if pattern.examples is True else pattern.examples or []
        suites.append(suite | {"instructions": told, "examples": examples})
    names = ", ".join(sorted({name for _, name in found}))
    shared: dict[str, Any] = {}
    for group, keys in GROUPS.items():
        values = [{key: suite[key] for key in keys} for suite in suites]
        if any(value != values[0] for value in values):
            missing.setdefault(group, f"not the same in all of the suites {names}")
        else:
            shared |= values[0]
    return shared


def _without_nulls(values: dict[str, Any], key: str, missing: dict[str, str]) -> dict[str, Any]:
    kept = {}
    for name, value in values.items():
        try:
            tomli_w.dumps({name: value})
            kept[name] = value
        except TypeError:
            missing[f"{key}.{name}"] = "it has a null, which TOML cannot hold"
    return kept


def _had(manifest: Manifest, suite: str) -> list[str]:
    """Return the groups that a suite's hashes do not show to be empty."""
    parts = manifest.suites[suite].parts
    had = {
        "tools": True,
        "instructions": parts.get("instructions") != fingerprint(""),
        "examples": parts.get("examples") != fingerprint([]),
        "needs_approval": "approvals" in parts,
    }
    return [group for group, was_there in had.items() if was_there]


def _project(agent: AgentFile, run: Path) -> Path:
    """Return the folder in which the run was made: here, or the one above it with its files."""
    names = [*agent.tools, *agent.data, *agent.docs]
    names += [agent.pattern] if agent.pattern.endswith(".py") else []
    run, here = run.resolve(), Path.cwd()
    folders = [here, *run.parents] if run.is_relative_to(here) else [*run.parents, here]
    whole = (folder for folder in folders if all(is_in(folder, name) for name in names))
    return next(whole, here) if names else here
