"""Load a trusted Python file by its path, and fingerprint what results depend on."""

import hashlib
import json
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from patternbench.errors import InputError
from patternbench.siblings import find_siblings, import_from, read_code


def fingerprint(value: object) -> str:
    """A short, stable hash of bytes or of JSON data."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:16]


@dataclass(frozen=True)
class Source:
    path: Path
    module: ModuleType
    hash: str


def load_source(path: Path) -> Source:
    """Execute the very bytes that are hashed, so that a stale `.pyc` can never run instead."""
    code = read_code(path)
    path = path.resolve()
    module = ModuleType(f"patternbench_file_{fingerprint(str(path))}")
    module.__file__ = str(path)
    # Dataclasses, pydantic and LangGraph resolve type hints through sys.modules.
    sys.modules[module.__name__] = module
    siblings = find_siblings(path, code)
    import_from(path.parent, siblings)
    try:
        exec(compile(code, path, "exec"), module.__dict__)
    except InputError:
        raise
    except SyntaxError as error:
        raise InputError(f"{error.filename}, line {error.lineno}: {error.msg}") from error
    except (Exception, SystemExit) as error:
        raise InputError(describe_crash(error, path)) from error
    hashes = [fingerprint(siblings[name]) for name in sorted(siblings)]
    return Source(path, module, fingerprint(code + "".join(hashes).encode()))


def describe_crash(error: BaseException, path: Path) -> str:
    """Name the last line of `path` that ran, and the exception."""
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
    place = f"{path.name}, line {lines[-1]}" if lines else path.name
    return f"{place}: {type(error).__name__}: {error}"
