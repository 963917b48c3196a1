"""The process behind `process.ask`. For each line of JSON it writes a verdict, or why not."""

import asyncio
import faulthandler
import inspect
import json
import os
import re
import reprlib
import signal
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from patternbench.errors import InputError
from patternbench.graders.function import digest
from patternbench.source import describe_crash, load_source


def search(pattern: str, answer: str) -> bool:
    return bool(re.search(pattern, answer))


def load(file: str, pinned: str, name: str) -> bool:
    return bool(_function(file, pinned, name))


def call(file: str, pinned: str, name: str, answer: str, expected: str, question: str) -> bool:
    function, path = _function(file, pinned, name), Path(file)
    try:
        result = function(answer, expected, **_extras(function, question))
        if inspect.iscoroutine(result):
            result = _loop().run_until_complete(result)
    except BaseException as error:
        raise InputError(describe_crash(error, path)) from error
    # By name, so that NumPy's counts too.
    if type(result).__name__ not in ("bool", "bool_"):
        shown = reprlib.repr(result)
        raise InputError(f"{path.name}: {name}() returned {shown}, not True or False")
    return bool(result)


@cache
def _function(file: str, pinned: str, name: str) -> Callable[..., Any]:
    source = load_source(Path(file))
    if digest(source.path) != pinned:
        raise InputError(f"{source.path.name} changed while it was in use")
    function: Callable[..., Any] | None = getattr(source.module, name, None)
    if not callable(function):
        raise InputError(f"{source.path.name} has no function {name!r}")
    try:
        inspect.signature(function).bind("", "", **_extras(function, ""))
    except TypeError as error:
        raise InputError(f"{name}() must take (answer, expected): {error}") from error
    return function


def _extras(function: Callable[..., Any], question: str) -> dict[str, str]:
    return {"question": question} if "question" in inspect.signature(function).parameters else {}


@cache
def _loop() -> asyncio.AbstractEventLoop:
    return asyncio.new_event_loop()


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    jobs: dict[str, Callable[..., bool]] = {"search": search, "load": load, "call": call}
    with (
        os.fdopen(os.dup(0), "rb") as requests,
        os.fdopen(os.dup(1), "w") as replies,
        Path(os.devnull).open("r+") as nowhere,
    ):
        # A grader that prints or reads must not touch the conversation.
        os.dup2(nowhere.fileno(), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        for line in requests:
            job, arguments, limit_s = json.loads(line)
            # This watchdog needs no GIL, and ends the process even if its parent was killed.
            faulthandler.dump_traceback_later(limit_s, exit=True, file=nowhere)
            try:
                result: bool | str = jobs[job](*arguments)
            except Exception as error:
                result = str(error)
            faulthandler.cancel_dump_traceback_later()
            print(json.dumps(result), file=replies, flush=True)
    os._exit(0)  # whatever threads a grader has left


if __name__ == "__main__":
    main()
