"""Keep an edited variant's earlier episodes in its run, as another arm to compare it with."""

from itertools import count
from typing import TypeVar

from patternbench.records.manifest import VARIANT_SETTINGS, Manifest

Value = TypeVar("Value")


def earlier_names(old: Manifest, new: Manifest) -> dict[str, str]:
    """Return, for each variant that was edited and whose code was not, a name such as `mine@1`."""

    def code(parts: dict[str, str]) -> dict[str, str]:
        return {name: digest for name, digest in parts.items() if name.endswith(".py")}

    return {
        name: next(f"{name}@{n}" for n in count(1) if f"{name}@{n}" not in old.patterns)
        for name, now in new.patterns.items()
        if (was := old.patterns.get(name, now)) != now
        and VARIANT_SETTINGS in was.keys() & now.keys()
        and code(was) == code(now)
    }


def renamed(manifest: Manifest, names: dict[str, str]) -> Manifest:
    def keys(by_pattern: dict[str, Value]) -> dict[str, Value]:
        return {names.get(name, name): value for name, value in by_pattern.items()}

    new = manifest.model_copy(deep=True)
    new.patterns, new.roles = keys(new.patterns), keys(new.roles)
    new.upper_bounds = [names.get(name, name) for name in new.upper_bounds]
    new.setups = new.setups.model_copy(update={"patterns": keys(new.setups.patterns)})
    # A race is judged again from its start.
    new.dropped = [drop for drop in new.dropped if drop.beaten_by.pattern not in names]
    for drop in new.dropped:
        drop.arm = drop.arm._replace(pattern=names.get(drop.arm.pattern, drop.arm.pattern))
    for plan in new.plans:
        plan.arms = [arm._replace(pattern=names.get(arm.pattern, arm.pattern)) for arm in plan.arms]
        plan.excluded = keys(plan.excluded)
    return new
