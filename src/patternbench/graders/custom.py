"""Rules that the user writes: a regular expression, or a function named as `FILE.py:FUNC`.

Both may hang, so they run in one reused worker process.
"""

import ast
import asyncio
import inspect
import re
import reprlib
import threading
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any

from patternbench.base.channel import ProcessDied
from patternbench.base.process import KillableProcess, python_running, serve, spawn
from patternbench.base.source import (
    describe_crash,
    find_siblings,
    fingerprint,
    load_source,
    read_code,
)
from patternbench.errors import InputError
from patternbench.graders.base import AnswerKey, GraderError, Rule
from patternbench.records.answers import names_marker

REGEX_LIMIT_S = 2.0
FUNCTION_LIMIT_S = 10.0
LOAD_LIMIT_S = 60.0
# A suite's parts hold the hash of each grader's file under this prefix.
PART = "grader/"

_lock = threading.Lock()


def regex_rule(key: AnswerKey) -> Rule:
    """Search the answer for the expected answer, or for the PATTERN of `regex:PATTERN`."""
    pattern = key.argument.strip() or key.expected.strip()

    def rule(answer: str) -> bool:
        arguments = [pattern, answer.strip()]
        return _in_worker("search", arguments, REGEX_LIMIT_S, "the regular expression")

    try:
        re.compile(pattern)
        accepts_nothing = rule("")
    except (re.error, OverflowError, RecursionError, GraderError) as error:
        raise InputError(f"grader 'regex' cannot use {pattern!r}: {error}") from error
    if accepts_nothing:
        raise InputError(f"grader 'regex': {pattern!r} would accept an empty answer")
    return rule


def function_rule(key: AnswerKey) -> Rule:
    """Call the user's function as `FUNC(answer, expected)`."""
    path = (key.folder / key.grader).resolve()
    if not key.argument:
        raise InputError(f"name the grader's function too, as in {key.grader}:is_right")
    function = (str(path), _hash(path), key.argument)
    try:
        _check_function(function)
    except GraderError as error:
        raise InputError(f"grader {key.grader}:{key.argument}: {error}") from error

    def rule(answer: str) -> bool:
        # After a hang the worker is new, and loading must not count against the call's limit.
        _in_worker("load", function, LOAD_LIMIT_S, "loading its file")
        extras = {"question": key.question, "steps": key.steps}
        arguments = [*function, answer, key.expected, extras]
        return _in_worker("call", arguments, FUNCTION_LIMIT_S, f"{path.name}: {key.argument}()")

    return rule


def looks_for_marker(key: AnswerKey) -> bool:
    """Say whether a user's own rule has a marker such as `Answer:` among its strings."""
    if key.grader == "regex":
        return names_marker(key.argument or key.expected)
    return key.grader.lower().endswith(".py") and _has_marker(read_code(key.folder / key.grader))


@cache
def _has_marker(code: bytes) -> bool:
    nodes = list(ast.walk(ast.parse(code)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    strings = (n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings)
    return any(isinstance(text, str) and names_marker(text) for text in strings)


def parse_function(grader: str) -> tuple[str, str] | None:
    """Return the file and the function, or None for a built-in grader."""
    match = re.fullmatch(r"(?!regex\s*[:：])(.+\.py)\s*(?:[:：]\s*(\w*))?", grader.strip(), re.I)
    return (match[1].replace("\\", "/"), match[2] or "") if match else None


def grader_files(grader: str, folder: Path) -> dict[str, str]:
    """Return the hash of the grader's file, if it has one, by its name among a suite's parts."""
    if not (named := parse_function(grader)):
        return {}
    return {PART + _shareable(named[0]): _hash(folder / named[0])}


def recorded_name(grader: str) -> str:
    """Return the grader as a run stores it. Runs are shared, so they hold no absolute path."""
    named = parse_function(grader)
    return f"{_shareable(named[0])}:{named[1]}" if named else grader.strip()


def _shareable(file: str) -> str:
    path = PureWindowsPath(file)  # This class parses the roots of every system.
    return path.name if path.root else path.as_posix()


def _hash(path: Path) -> str:
    """Hash the file and the modules beside it that it imports."""
    code = read_code(path)
    siblings = find_siblings(path.resolve(), code)
    return fingerprint(b"\0".join([code, *(siblings[name] for name in sorted(siblings))]))


@cache
def _check_function(function: tuple[str, str, str]) -> None:
    with _lock:
        if _worker.cache_info().currsize:
            _worker().kill()  # It may hold an earlier version of a module that the file imports.
    _in_worker("load", function, LOAD_LIMIT_S, "loading its file")


@cache
def _worker() -> KillableProcess:
    worker = KillableProcess(spawn(python_running(__name__)))
    worker.call("search", "", "")  # So that its start counts against no job's time limit.
    return worker


def _in_worker(job: str, arguments: Sequence[object], limit_s: float, subject: str) -> bool:
    """Run one of `main`'s jobs. `subject` names it in an error."""
    with _lock:
        try:
            if not _worker().alive:
                _worker.cache_clear()
            return bool(_worker().call(job, *arguments, seconds=limit_s))
        except TimeoutError as error:
            raise GraderError(f"{subject} took over {limit_s:g} s") from error
        except ProcessDied as error:
            raise GraderError(f"{subject} ended its process") from error
        except Exception as error:
            raise GraderError(str(error)) from error


def main() -> None:
    """Run the worker process. The functions below run only there."""
    jobs: dict[str, Callable[..., bool]] = {
        "search": lambda pattern, answer: bool(re.search(pattern, answer)),
        "load": lambda file, pinned, name: bool(_load(file, pinned, name)),
        "call": _call,
    }
    serve(jobs, {"search": REGEX_LIMIT_S, "load": LOAD_LIMIT_S, "call": FUNCTION_LIMIT_S})


def _call(
    file: str, pinned: str, name: str, answer: str, expected: str, extras: dict[str, Any]
) -> bool:
    function, path = _load(file, pinned, name), Path(file)
    taken = {extra: extras[extra] for extra in _extras(function)}
    if taken.get("steps", []) is None:
        raise InputError(f"{path.name}: {name}() takes steps, and the tool calls are not known")
    try:
        result = function(answer, expected, **taken)
        if inspect.iscoroutine(result):
            result = _loop().run_until_complete(result)
    except BaseException as error:
        raise InputError(describe_crash(error, path)) from error
    # By name, so that NumPy's bool counts too.
    if type(result).__name__ not in ("bool", "bool_"):
        shown = reprlib.repr(result)
        raise InputError(f"{path.name}: {name}() returned {shown}, not True or False")
    return bool(result)


@cache
def _load(file: str, pinned: str, name: str) -> Callable[..., Any]:
    source = load_source(Path(file))
    if _hash(source.path) != pinned:
        raise InputError(f"{source.path.name} changed while it was in use")
    function: Callable[..., Any] | None = getattr(source.module, name, None)
    if not callable(function):
        raise InputError(f"{source.path.name} has no function {name!r}")
    try:
        inspect.signature(function).bind("", "", **dict.fromkeys(_extras(function)))
    except TypeError as error:
        raise InputError(f"{name}() must take (answer, expected): {error}") from error
    return function


def _extras(function: Callable[..., Any]) -> set[str]:
    return inspect.signature(function).parameters.keys() & {"question", "steps"}


@cache
def _loop() -> asyncio.AbstractEventLoop:
    return asyncio.new_event_loop()
