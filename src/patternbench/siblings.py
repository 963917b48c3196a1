"""The modules that a user's file imports from its own folder."""

import ast
import sys
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path

from patternbench.files import naming

# The folders that loaded files have put on the import path, the latest first.
_folders: list[str] = []
# By folder, the code of each module when a file last imported it.
_seen: dict[Path, dict[str, bytes]] = {}


def read_code(path: Path) -> bytes:
    with naming(path):
        # What Windows adds on saving must not count as a change.
        return path.read_bytes().removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")


def find_siblings(path: Path, code: bytes) -> dict[str, bytes]:
    """The modules in the file's folder that it imports, directly or not, by dotted name."""
    found: dict[str, bytes] = {}
    waiting = list(_imports(code, []))
    while waiting:
        parts = waiting.pop()
        name, stem = ".".join(parts), path.parent.joinpath(*parts)
        for file in (stem / "__init__.py", stem.with_suffix(".py")):
            if name not in found and file.is_file():
                found[name] = read_code(file)
                waiting += _imports(found[name], list(file.parent.relative_to(path.parent).parts))
    return found


def _imports(code: bytes, package: list[str]) -> Iterator[list[str]]:
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError):
        return  # Running the file reports this, with its place.
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        base: list[str] = []
        if isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            base += node.module.split(".") if node.module else []
        for alias in node.names:
            parts = base + alias.name.removesuffix("*").split(".")
            yield from (parts[:end] for end in range(1, len(parts) + 1) if parts[end - 1])


def import_from(folder: Path, siblings: dict[str, bytes]) -> None:
    """Let a file import what is beside it: after installed modules, before other files' own."""
    _forget_edited(folder, siblings)
    if str(folder) in sys.path and str(folder) not in _folders:
        return
    _folders[:] = [str(folder), *(other for other in _folders if other != str(folder))]
    sys.path[:] = [*(entry for entry in sys.path if entry not in _folders), *_folders]
    for name in siblings.keys() & sys.modules.keys():
        file = Path(getattr(sys.modules[name], "__file__", None) or "")
        depth = name.count(".") + (file.name == "__init__.py")
        if any(str(home) in _folders[1:] for home in file.parents[depth : depth + 1]):
            del sys.modules[name]


def _forget_edited(folder: Path, siblings: dict[str, bytes]) -> None:
    """In a notebook, a module's old code would otherwise run under its new hash."""
    seen = _seen.setdefault(folder, {})
    if any(seen.get(name, code) != code for name, code in siblings.items()):
        for name in seen.keys() & sys.modules.keys():
            if Path(getattr(sys.modules[name], "__file__", None) or "").is_relative_to(folder):
                del sys.modules[name]
    seen |= siblings
