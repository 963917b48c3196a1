"""Where the built-in patterns and suites are."""

from pathlib import Path
from typing import Literal


def builtin(kind: Literal["patterns", "tasks"]) -> Path:
    """The folder inside the installed wheel, or the checkout's own in an editable install."""
    package = Path(__file__).resolve().parents[1]
    packaged = package / "_builtin" / kind
    return packaged if packaged.is_dir() else package.parents[1] / kind
