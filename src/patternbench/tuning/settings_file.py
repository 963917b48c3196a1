"""Write a tuning's `bench.toml`: the user's settings, with the tuned patterns as variants."""

from pathlib import Path
from typing import Any

import tomli_w

from patternbench.records.agent_file import MASKED
from patternbench.records.settings import DEFAULT_FILE, Settings, Variant
from patternbench.records.setups import hidden_values, stored_address, stored_path, stored_server
from patternbench.records.store import replace_file
from patternbench.suite import builtin_suites

HEADER = "# Written by patternbench tune, and yours to edit. Paths start from this file.\n"
# These were for the one command.
NOT_KEPT = {"time", "out", "race", "patterns", "variants", "suites"}
MAY_HOLD_KEYS = ("hosts", "judge_host", "mcp", "configurable")


def write_settings(
    settings: Settings, variants: dict[str, Variant], patterns: list[str], folder: Path
) -> list[str]:
    """Return the settings that were left out, since they hold a key or a null."""

    def located(spec: str) -> str:
        is_builtin = spec.removesuffix(":dev") in builtin_suites()
        return spec if is_builtin else stored_path(Path(spec), folder)

    def located_pattern(spec: str) -> str:
        is_file = spec.endswith(".py") and spec not in variants
        return stored_path(Path(spec), folder) if is_file else spec

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(plain, value))
        return stored_path(value, folder) if isinstance(value, Path) else value

    fields = settings.model_dump(exclude_unset=True, exclude_none=True, exclude=NOT_KEPT)
    fields.pop("schema_", None)
    unsafe = [name for name in MAY_HOLD_KEYS if name in fields and not _is_safe(name, fields[name])]
    fields = {name: value for name, value in fields.items() if name not in unsafe}
    chosen = {
        "suites": list(map(located, settings.suites)),
        "patterns": list(map(located_pattern, patterns)),
    }
    tables = {}
    for name, one in variants.items():
        keys = [key for key, value in one.settings.items() if not _holds_no_key({key: value})]
        unsafe += [f"variants.{name}.settings.{key}" for key in keys]
        table = one.model_dump(exclude_defaults=True, exclude={"settings": set(keys)})
        tables[name] = table | {"pattern": located_pattern(one.pattern)}
    fields |= {"variants": tables} if tables else {}
    body = tomli_w.dumps(plain({"schema": 1} | chosen | fields))
    note = f"# Left out, for holding a key or a null: {', '.join(unsafe)}.\n" if unsafe else ""
    if not (path := folder / DEFAULT_FILE).exists():
        replace_file(path, [f"{HEADER}{note}\n{body}".encode()])
    return unsafe


def _holds_no_key(values: dict[str, Any]) -> bool:
    try:
        return tomli_w.dumps(values) == tomli_w.dumps(hidden_values(values))
    except TypeError:
        return False


def _is_safe(name: str, value: Any) -> bool:
    if name == "configurable":
        return _holds_no_key(value)
    stored = stored_server if name == "mcp" else stored_address
    values = [value] if isinstance(value, str) else value
    return not any(MASKED.search(stored(one)) for one in values)
