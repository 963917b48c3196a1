"""Find a suite by its built-in name or its folder."""

import os
from pathlib import Path

from patternbench.catalog.builtin import builtin
from patternbench.errors import InputError
from patternbench.suite.folder import load_suite
from patternbench.suite.suite import Suite


def builtin_suites() -> list[str]:
    return sorted(path.parent.name for path in builtin("tasks").glob("*/suite.toml"))


def find_suite(spec: str) -> Suite:
    """Load `NAME`, `FOLDER`, or the development split of either: `NAME:dev`.

    A built-in name wins over a folder of that name, which `./NAME` selects.
    """
    target = spec.removesuffix(":dev")
    dev = target != spec
    folder = builtin("tasks") / target if target in builtin_suites() else _folder(target)
    name = folder.resolve().name
    return load_suite(folder, f"{name}:dev" if dev else name, dev)


def _folder(spec: str) -> Path:
    # Unlike pathlib's, these two do not raise for an unknown user or an overlong name.
    path = Path(os.path.expanduser(spec))  # noqa: PTH111
    if path.name == "suite.toml":
        path = path.parent
    if not spec or not os.path.isdir(path):  # noqa: PTH112
        raise InputError(
            f"No suite {spec!r}. Give a folder that holds a suite.toml, "
            f"or a built-in name: {', '.join(builtin_suites())}."
        )
    return path
