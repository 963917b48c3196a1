"""Find a run's patterns: built-in names, files, own and remote agents, and variants of those."""

import json
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from patternbench.base.sheets import decode
from patternbench.base.source import fingerprint
from patternbench.base.threads import CallThread
from patternbench.base.workers import call_in_worker
from patternbench.episode.prompts import RolePrompt
from patternbench.episode.schemas import ToolSpec
from patternbench.errors import InputError, check_size
from patternbench.job.pattern_code import (
    CODEACT,
    ORACLE,
    LoadedPattern,
    PatternCode,
    PatternDescription,
    builtin_patterns,
    describe_pattern,
    import_pattern,
    missing_extra,
)
from patternbench.records.episode import JUDGE, UNGRADED
from patternbench.records.manifest import THINK_LEVEL, VARIANT_SETTINGS
from patternbench.records.settings import Settings, Variant
from patternbench.records.task import Example, Task
from patternbench.suite import check_example
from patternbench.suite.examples import examples_text, read_examples
from patternbench.suite.suite import Suite
from patternbench.suite.truth import answered_by


@dataclass(frozen=True, kw_only=True)
class Pattern(PatternDescription):
    """A pattern as the harness knows it. A variant's `files` also have what it changes."""

    code: PatternCode
    import_s: float
    # The code itself, if it runs in this process.
    loaded: LoadedPattern | None = None
    # What a variant changes. `models` and `prompts` go by role.
    models: dict[str, str] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    prompts: dict[str, RolePrompt] = field(default_factory=dict)
    tool_descriptions: dict[str, str] = field(default_factory=dict)
    policy: str | None = None
    examples: bool | list[Example] = True
    similar_examples: list[Example] = field(default_factory=list)
    protocol: str | None = None

    @property
    def own_examples(self) -> list[Example]:
        return [*(self.examples if isinstance(self.examples, list) else []), *self.similar_examples]

    def fixed_examples(self, suite: Suite) -> list[Example]:
        return suite.examples if self.examples is True else self.examples or []

    def describe(self, tool: ToolSpec) -> ToolSpec:
        description = self.tool_descriptions.get(tool.name, tool.description)
        return tool.model_copy(update={"description": description})

    def check_fits(self, suites: Sequence[Suite]) -> None:
        """Raise InputError if a variant's texts name tools that the suites lack."""
        known = dict.fromkeys(name for suite in suites for name in suite.suite_tools.names)
        if unknown := self.tool_descriptions.keys() - known.keys():
            tools = ", ".join(known) or "none"
            raise InputError(
                f"{self.name}: tool_descriptions: no tool is named {min(unknown)!r}. "
                f"The tools: {tools}"
            )
        for suite, example in product(suites, self.own_examples):
            try:
                check_example(example, suite.suite_tools)
            except InputError as error:
                place = f"its example {example.question[:40]!r} does not fit {suite.name}"
                raise InputError(f"{self.name}: {place}: {error}") from error

    def cannot_run(self, task: Task, suite: Suite) -> str | None:
        """Describe the kind of task that this is, if the pattern cannot run it."""
        if any(answered_by(example, [task]) for example in self.own_examples):
            return "that its examples answer"
        if self.repeats_calls and suite.suite_tools.world:
            return "whose tools change state"
        if self.remote and (task.state is not None or task.setup or task.data or task.forbidden):
            return "that have their own state, data or forbidden calls"
        world = suite.suite_tools.world
        if self.own and task.data:
            return "that have their own data"
        if (
            self.own
            and (task.state is not None or task.setup)
            and world
            and world.path != self.world
        ):
            return f"that have their own state, since it holds no World of {world.path.name}"
        if self.remote and task.calls is not None:
            return "that expect calls"
        if self.upper_bound and task.grader in (JUDGE, UNGRADED):
            return "whose verdicts come later"
        return None


def find_pattern(code: PatternCode, thread: CallThread | None = None) -> Pattern:
    """Describe a pattern. With a `thread`, it is imported there, to run in this process."""
    began, loaded = time.monotonic(), None
    if code.spec.startswith("a2a:"):  # Its client is all ours.
        loaded = import_pattern(code)
    elif thread:
        loaded = thread.load(partial(import_pattern, code))
    if loaded:
        found = loaded.description
    elif code.is_builtin:
        found = describe_pattern(code)
    else:
        found = call_in_worker(code.spec, describe_pattern, code)
    code = replace(code, hashes=tuple(found.files.items()))
    return Pattern(**vars(found), code=code, import_s=time.monotonic() - began, loaded=loaded)


def pattern_specs(settings: Settings) -> list[str]:
    variants = settings.variants
    # A stored `bench.toml` may have a variant named `act`, which then wins.
    if clash := variants.keys() & {"all", *builtin_patterns()} - {"act"}:
        raise InputError(f"variants.{min(clash)}: that is a built-in name. Choose another.")
    # Someone who defines a variant and lists no patterns means to run it.
    named = [*settings.patterns, *(() if "patterns" in settings.model_fields_set else variants)]
    deployable = [name for name in builtin_patterns() if name not in (ORACLE, "act")]
    if "all" in named and (reason := missing_extra(CODEACT)):
        logging.getLogger(__name__).warning(f"`all` leaves out a pattern: {reason}")
        deployable.remove(CODEACT)
    deployable += [name for name, variant in variants.items() if variant.pattern != ORACLE]
    specs = [s for spec in named for s in (deployable if spec == "all" else [spec])]
    bases = (variants[spec].pattern if spec in variants else spec for spec in specs)
    if addresses := [base.removeprefix("a2a:") for base in bases if base.startswith("a2a:")]:
        from patternbench.agents.a2a.client import check_token_stays_private

        check_token_stays_private(addresses)
    return list(dict.fromkeys(specs))


def resolve(spec: str, settings: Settings, thread: CallThread | None = None) -> Pattern:
    if not (variant := settings.variants.get(spec)):
        return find_pattern(PatternCode(spec), thread)
    try:
        base = find_pattern(PatternCode(variant.pattern, variant.settings), thread)
        return _make_variant(spec, variant, base)
    except InputError as error:
        raise InputError(f"variants.{spec}: {error}") from error


def at_think_levels(pattern: Pattern, levels: Sequence[bool | str]) -> list[Pattern]:
    """Return the pattern at each level, unless it decides for itself whether to think."""
    if not levels or pattern.remote or "think" in pattern.options:
        return [pattern]
    words: dict[bool | str, str] = {True: "on", False: "off"}
    return [
        replace(
            pattern,
            name=f"{pattern.name}-think-{words.get(level, level)}",
            files=pattern.files | {THINK_LEVEL: json.dumps(level)},
            options=pattern.options | {"think": level},
        )
        for level in levels
    ]


def check_roles(pattern: Pattern, named: Sequence[str]) -> None:
    # A misspelt role would run the plain pattern under the variant's name.
    if unknown := set(named) - set(pattern.templates):
        roles = ", ".join(pattern.templates) or "none"
        raise InputError(f"{pattern.name} has no role {min(unknown)!r}. Its ROLES: {roles}.")


def read_prose(path: Path) -> str:
    check_size(path)
    if not (text := decode(path).replace("\r\n", "\n").strip()):
        raise InputError(f"{path}: the file is empty")
    return text


def _make_variant(name: str, variant: Variant, base: Pattern) -> Pattern:
    check_roles(base, [*variant.models, *variant.prompts])
    if base.remote and (variant.options or not variant.examples):
        raise InputError("an agent that runs elsewhere has its own options and examples")
    examples, similar = variant.examples, variant.similar_examples
    made = replace(
        base,
        name=name,
        models=variant.models,
        options=variant.options,
        prompts={role: _read_prompt(base, role, path) for role, path in variant.prompts.items()},
        tool_descriptions={t: read_prose(path) for t, path in variant.tool_descriptions.items()},
        policy=read_prose(variant.instructions) if variant.instructions else None,
        examples=read_examples(examples) if isinstance(examples, Path) else examples,
        similar_examples=read_examples(similar) if similar else [],
        protocol=variant.protocol,
    )
    if (base.own or base.remote) and (made.tool_descriptions or made.own_examples or made.protocol):
        raise InputError("your own agent has its own tools, examples and protocol")
    if base.remote and made.policy:
        raise InputError("an agent that runs elsewhere has its own instructions")
    return replace(made, files=base.files | _hashes(made, variant))


def _hashes(made: Pattern, variant: Variant) -> dict[str, str]:
    """Each is left out at its default, so that a variant which uses none keeps its hash."""
    texts = {
        **{f"the prompt of {role}": prompt.text for role, prompt in made.prompts.items()},
        **{f"the description of {tool}": text for tool, text in made.tool_descriptions.items()},
        "its instructions": made.policy,
        "its examples": isinstance(made.examples, list) and examples_text(made.examples),
        "its similar examples": examples_text(made.similar_examples),
    }
    values = {
        VARIANT_SETTINGS: json.dumps([variant.settings, made.models], sort_keys=True, default=str),
        **{name: text and fingerprint(text) for name, text in texts.items()},
        **({} if made.examples else {"its examples": "none"}),
        "its options": made.options and json.dumps(made.options, sort_keys=True),
        "its protocol": made.protocol,
    }
    return {name: str(value) for name, value in values.items() if value}


def _read_prompt(pattern: Pattern, role: str, path: Path) -> RolePrompt:
    prompt = RolePrompt(pattern.templates[role], read_prose(path))
    try:
        prompt.check()
    except InputError as error:
        start = f"patternbench prompt {pattern.name} {role}"
        raise InputError(f"{path}: {error}. `{start}` prints the pattern's own.") from error
    return prompt
