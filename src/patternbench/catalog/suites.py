"""Find a suite by its built-in name, its folder or its file of questions."""

import os
from pathlib import Path

from patternbench.catalog.builtin import builtin
from patternbench.errors import InputError
from patternbench.suite.load import load_folder, load_questions
from patternbench.suite.suite import Suite
from patternbench.suite.toolkit import Supplies


def builtin_suites() -> list[str]:
    return sorted(path.parent.name for path in builtin("tasks").glob("*/suite.toml"))


def find_suite(spec: str, extra: Supplies | None = None) -> Suite:
    """Load `FILE`, `NAME`, `FOLDER`, or the development split of the last two: `NAME:dev`.

    A built-in name wins over a folder of that name, which `./NAME` selects.
    """
    target, extra = spec.removesuffix(":dev"), extra or Supplies()
    dev = target != spec
    # Unlike pathlib's, os.path's functions do not raise for an unknown user or an overlong name.
    path = Path(os.path.expanduser(target))  # noqa: PTH111
    if target in builtin_suites():
        path = builtin("tasks") / target
    elif path.name == "suite.toml":
        path = path.parent
    if os.path.isfile(path) and not dev:  # noqa: PTH113
        return load_questions(path, extra)
    if not target or not os.path.isdir(path):  # noqa: PTH112
        raise InputError(
            f"No suite {spec!r}. Give a file of questions, a folder that holds a suite.toml, "
            f"or a built-in name: {', '.join(builtin_suites())}."
        )
    name = path.resolve().name
    return load_folder(path, f"{name}:dev" if dev else name, dev, extra)
