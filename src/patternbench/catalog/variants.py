"""A run's patterns: those named, `all`, and the variants that `bench.toml` defines."""

import inspect
import json
from dataclasses import replace
from functools import partial

from pydantic import TypeAdapter, ValidationError

from patternbench.catalog.patterns import ORACLE, Pattern, builtin_patterns, find_pattern
from patternbench.errors import InputError, explain
from patternbench.settings import Settings, Variant


def pattern_specs(settings: Settings) -> list[str]:
    variants = settings.variants
    if clash := variants.keys() & {"all", *builtin_patterns()}:
        raise InputError(f"variants.{min(clash)}: that is a built-in name. Choose another.")
    # Someone who defines a variant and lists no patterns means to run it.
    named = [*settings.patterns, *(() if "patterns" in settings.model_fields_set else variants)]
    deployable = [name for name in builtin_patterns() if name != ORACLE]
    deployable += [name for name, variant in variants.items() if variant.pattern != ORACLE]
    return list(
        dict.fromkeys(s for spec in named for s in (deployable if spec == "all" else [spec]))
    )


def resolve(spec: str, settings: Settings) -> Pattern:
    if spec not in settings.variants:
        return find_pattern(spec)
    try:
        return _vary(spec, settings.variants[spec])
    except InputError as error:
        raise InputError(f"variants.{spec}: {error}") from error


def _vary(name: str, variant: Variant) -> Pattern:
    base = find_pattern(variant.pattern)
    _, _, *takes = inspect.signature(base.solve, eval_str=True).parameters.values()
    known = {parameter.name: parameter.annotation for parameter in takes}
    values = {}
    for key, value in variant.settings.items():
        if key not in known:
            names = ", ".join(known) or "none"
            raise InputError(f"{base.name} has no setting {key!r}. It has: {names}.")
        kind = object if known[key] is inspect.Parameter.empty else known[key]
        try:
            values[key] = TypeAdapter(kind).validate_python(value)
        except ValidationError as error:
            raise InputError(f"{key}: {explain(error)}") from error
    # A misspelt role would run the plain pattern under the variant's name.
    if strangers := variant.models.keys() - set(base.roles):
        roles = ", ".join(base.roles) or "none"
        raise InputError(f"{base.name} has no role {min(strangers)!r}. Its ROLES: {roles}.")
    pinned = json.dumps([variant.settings, variant.models], sort_keys=True, default=str)
    files = base.files | {"its settings": pinned}
    solve = partial(base.solve, **values)
    return replace(base, name=name, solve=solve, files=files, models=variant.models)
