"""What a run stores of its patterns and suites so that an arm can be built again.

Runs are shared, so paths are relative to the working directory, and keys are hidden.
"""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from patternbench.base.pins import name_from
from patternbench.base.redaction import (
    MASK,
    hide_keys,
    is_surely_key,
    known_keys,
    mask_command,
    mask_keys,
    replaced,
    restore_keys,
)
from patternbench.base.source import OBJECT
from patternbench.records.task import Example

HOME = "[hidden HOME]"
URL = re.compile(r"\s*https?://", re.IGNORECASE)


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Changes(Table):
    """What a variant, or a think level, changes. `models` and `prompts` go by role."""

    settings: dict[str, Any] = {}
    models: dict[str, str] = {}
    options: dict[str, Any] = {}
    prompts: dict[str, str] = {}
    tool_descriptions: dict[str, str] = {}
    similar_examples: list[Example] = []


class PatternSetup(Table):
    # A built-in name or a file. None for the user's own agent, and for a remote one.
    pattern: str | None
    variant: Changes = Changes()
    # Whether it has the suite's, or its own.
    examples: bool | list[Example] = True
    # In place of `Setups.policy`.
    policy: str | None = None


class SuiteSetup(Table):
    # A built-in suite, whose tools come before the others.
    suite: str | None = None
    tools: list[str] = []
    data: list[str] = []
    docs: list[str] = []
    mcp: list[str] = []
    instructions: str = ""
    needs_approval: list[str] = []
    tool_groups: dict[str, list[str]] = {}
    configurable: dict[str, Any] = {}
    examples: list[Example] = []


class Setups(Table):
    patterns: dict[str, PatternSetup] = {}
    suites: dict[str, SuiteSetup] = {}
    # By suite, those of its parts that the tools of its setup hash to.
    tool_hashes: dict[str, dict[str, str]] = {}
    # The suites in which tasks bring their own tables.
    task_data: list[str] = []
    # The first host that was named.
    host: str | None = None
    # The run's file of instructions, with which those of every suite end.
    policy: str = ""

    def __or__(self, new: "Setups") -> "Setups":
        return Setups(
            patterns=self.patterns | new.patterns,
            suites=self.suites | new.suites,
            tool_hashes=self.tool_hashes | new.tool_hashes,
            task_data=sorted({*self.task_data, *new.task_data}),
            host=new.host,
            policy=new.policy,
        )


def with_other_policy(instructions: str, policy: str, other: str | None) -> str:
    """Replace the policy that the instructions end with, if there is another."""
    own = instructions.removesuffix(policy).strip()
    return instructions if other is None else f"{own}\n{other}".strip()


def is_module(name: str) -> bool:
    """Say whether a path ends in `package.module:NAME`, which is imported from its folder."""
    return bool(OBJECT.fullmatch(Path(name).name)) and ".py:" not in name


def is_in(folder: Path, name: str) -> bool:
    """Say whether a folder has the file or the module that a stored path names."""
    path = folder / Path(name).expanduser()
    if is_module(name):
        top = re.split("[.:]", path.name)[0]
        return any((path.parent / place).exists() for place in (top, f"{top}.py", f"src/{top}"))
    return path.exists() or (path.parent / path.name.partition(":")[0]).exists()


def stored_path(path: Path, start: Path = Path()) -> str:
    """Name a path from `start`, or from `~` if the way there would spell out the home folder."""
    # Links are not followed: a virtual environment's Python is one.
    path, start = Path(os.path.normpath(path.expanduser().absolute())), start.resolve()
    if path.drive != start.drive:  # On Windows, no relative path leads there.
        return path.name
    if path.is_relative_to(Path.home()) and not start.is_relative_to(Path.home()):
        return f"~/{name_from(Path.home(), path)}"
    return name_from(start, path)


def stored_address(address: str) -> str:
    """Mask the user name too, which may be a token."""
    return mask_keys(re.sub(r"^(\s*\w+://)?[^/]*@", rf"\1{MASK}@", address))


def stored_server(spec: str) -> str:
    """Return an MCP server's command or address, with no key and no absolute path."""

    def relative(word: str) -> str:
        # `/api` may be no path at all.
        is_path = os.path.exists(word) or Path(word).is_relative_to(Path.home())  # noqa: PTH110
        if not (is_path and Path(word).is_absolute()):
            return word
        name = stored_path(Path(word))
        # From a folder that shares only the root with it, the way there is the absolute path.
        if name.endswith(f"..{Path(word).as_posix()}") and word != sys.executable:
            return f"{MASK}/{Path(word).name}"
        return name if name.startswith(("~/", "../")) else f"./{name}"

    if URL.match(spec):
        return stored_address(spec)
    return mask_command(map_words(spec, relative), in_doubt=True)


def map_words(command: str, change: Callable[[str], str]) -> list[str]:
    """Split a command, and change each word, or the value of each `--flag=value`."""
    words = shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
    parts = (word.partition("=") if word.startswith("-") else ("", "", word) for word in words)
    return [flag + equals + (value and change(value)) for flag, equals, value in parts]


def hidden_text(data: Any) -> Any:
    """Hide the known keys in prose, where a word that only looks like a key has to stay."""
    return hide_keys(data, {v: name for v, name in known_keys().items() if is_surely_key(v, name)})


def hidden_examples(examples: Iterable[Example]) -> list[Example]:
    return [Example.model_validate(hidden_text(example.model_dump())) for example in examples]


def hidden_values(data: Any, name: str = "", by_variable: bool = True) -> Any:
    """Hide the keys and the home folder in settings. `by_variable` names a key where it can."""
    if isinstance(data, dict):
        return {key: hidden_values(value, str(key), by_variable) for key, value in data.items()}
    if isinstance(data, list):
        return [hidden_values(value, name, by_variable) for value in data]
    if isinstance(data, bool) or not isinstance(data, str | int):
        return data
    if by_variable and (variable := known_keys().get(str(data))) and variable in os.environ:
        return f"[hidden {variable}]"
    # The name alone may say that it is a key.
    if mask_keys(f"{name}={data}") != f"{name}={data}":
        return MASK
    home = f"{Path.home()}{os.sep}"
    is_at_home = isinstance(data, str) and data.startswith(home)
    return f"{HOME}/{str(data).removeprefix(home)}" if is_at_home else data


def restored(data: Any) -> Any:
    """Put back what was hidden, as far as this process knows it."""
    return restore_keys(replaced(data, {HOME: str(Path.home())}))
