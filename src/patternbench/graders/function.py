"""A user's own grader, `FILE.py:FUNC`, called as `FUNC(answer, expected)`."""

import re
from functools import cache
from pathlib import Path, PureWindowsPath

from patternbench.errors import InputError
from patternbench.graders import process
from patternbench.graders.key import GraderError, Judge, Key
from patternbench.siblings import find_siblings, read_code
from patternbench.source import fingerprint

LIMIT_S = 10.0
LOAD_LIMIT_S = 60.0
# A suite's parts hold the hash of each grader's file under this prefix.
PART = "grader/"


def parse(grader: str) -> tuple[str, str] | None:
    """The file and the function. None for a built-in grader."""
    match = re.fullmatch(r"(?!regex\s*[:：])(.+\.py)\s*(?:[:：]\s*(\w*))?", grader.strip(), re.I)
    return (match[1].replace("\\", "/"), match[2] or "") if match else None


def build(key: Key) -> Judge:
    path = (key.folder / key.grader).resolve()
    if not key.argument:
        raise InputError(f"name the grader's function too, as in {key.grader}:is_right")
    place = (str(path), digest(path), key.argument)
    try:
        _check(place)
    except GraderError as error:
        raise InputError(f"grader {key.grader}:{key.argument}: {error}") from error

    def judge(answer: str) -> bool:
        process.ask("load", place, LOAD_LIMIT_S, "loading its file")  # after a hang, once more
        arguments = [*place, answer, key.expected, key.question]
        return process.ask("call", arguments, LIMIT_S, f"{path.name}: {key.argument}()")

    return judge


def grader_files(grader: str, folder: Path) -> dict[str, str]:
    """The hash of the grader's file, if it has one, by its name among a suite's parts."""
    if not (named := parse(grader)):
        return {}
    return {PART + _shareable(named[0]): digest(folder / named[0])}


def recorded_name(grader: str) -> str:
    """The grader as a run stores it: runs are shared, so they hold no absolute path."""
    named = parse(grader)
    return f"{_shareable(named[0])}:{named[1]}" if named else grader.strip()


def _shareable(file: str) -> str:
    path = PureWindowsPath(file)  # which knows the roots of every system
    return path.name if path.root else path.as_posix()


@cache
def _check(place: tuple[str, str, str]) -> None:
    process.stop()  # The worker may hold an earlier version of a module that the file imports.
    process.ask("load", place, LOAD_LIMIT_S, "loading its file")


def digest(path: Path) -> str:
    """A hash of the file and of the modules beside it that it imports."""
    code = read_code(path)
    siblings = find_siblings(path.resolve(), code)
    return fingerprint(b"\0".join([code, *(siblings[name] for name in sorted(siblings))]))
