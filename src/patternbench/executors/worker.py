"""A worker process. It imports users' code, and runs the episode that it is sent."""

import asyncio
import atexit
import gc
import inspect
import io
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from langchain_core.tools import BaseTool

from patternbench.base.pins import report_imports
from patternbench.base.process import connect_to_parent
from patternbench.base.source import is_installed
from patternbench.base.threads import CallThread, CodeThreads, in_thread, run_to_end
from patternbench.episode import Episode, PatternInputs
from patternbench.episode.failures import SETUP_FAILED, outside_fault
from patternbench.episode.run import EpisodeSpec
from patternbench.episode.schemas import ToolSpec
from patternbench.episode.state import FinalState, read_state
from patternbench.episode.streams import deliver
from patternbench.errors import ConditionsChanged, InputError, OutsideFault
from patternbench.executors.session import Session
from patternbench.graders.actions import CallRules
from patternbench.graders.base import Verdict
from patternbench.job.pattern_code import LoadedPattern, PatternCode, import_pattern
from patternbench.records.episode import EpisodeKey, EpisodeRecord, Step
from patternbench.records.manifest import Budget
from patternbench.records.task import Task
from patternbench.tools.calculator import calculator
from patternbench.tools.functions import as_tools
from patternbench.tools.loading import LoadedTools, ToolCode

THREAD_END_S = 1.0

Loaded = TypeVar("Loaded")


# The fork server calls these two for built-in code, so that each worker starts with it loaded.
@cache
def loaded_pattern(code: PatternCode) -> LoadedPattern:
    return import_pattern(code)


@cache
def loaded_tools(code: ToolCode) -> LoadedTools:
    return LoadedTools(code)


class WorkerCalls:
    """What the harness may ask for. Async calls run on the metering loop, others with the tools.

    Tools have the main thread, as they would in a script.
    """

    def __init__(self) -> None:
        self._threads = CodeThreads(CallThread(), CallThread().start())
        self._metering = CallThread().start()
        # By code, the working directory that its import moved to.
        self._moved: dict[object, Path] = {}
        self._opened_at, self._inherited = time.time(), set(sys.modules)
        self._opened: set[LoadedTools] = set()

    def serve(self) -> None:
        self._parent = connect_to_parent(self._start)
        self._threads.tools.serve()

    def _start(self, name: str, arguments: tuple[Any, ...]) -> Future[Any]:
        if name == "deliver":  # At once, so that a reply cannot overtake its own pieces.
            deliver(*arguments)
            return Future()
        job = partial(getattr(self, name), *arguments)
        is_async = inspect.iscoroutinefunction(job)
        return self._metering.run(job) if is_async else self._threads.tools.call(job)

    def enter(self, folder: Path, variables: dict[str, str], import_path: list[str]) -> None:
        """Take on the harness's surroundings, as they are now."""
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(variables)
        self._folder, sys.path[:] = folder, import_path

        def report(path: Path, digest: str) -> None:
            by_tools = threading.current_thread() is threading.main_thread()
            is_new = self._opened_at <= path.stat().st_mtime <= time.time()
            self._parent.notify("note_import", by_tools, (path, digest, is_new))

        report_imports(report)

    def call(self, function: Callable[..., object], *arguments: object) -> object:
        return function(*arguments)

    def open(self, pattern_code: PatternCode, tool_code: ToolCode, setup: dict[str, Any]) -> None:
        """Import the code, unless an earlier episode did, and make a World."""
        self._opened_at = time.time()
        load = partial(self._threads.pattern.load, partial(loaded_pattern, pattern_code))
        pattern = self._load(pattern_code, load)
        tools = self._load(tool_code, partial(loaded_tools, tool_code))
        self._opened.add(tools)
        now = {*tools.hashes, *pattern.description.files.items()}
        if edited := now ^ {*tool_code.hashes, *pattern_code.hashes}:
            raise ConditionsChanged(f"{min(edited)[0]} changed during the run")
        os.chdir(self._moved.get(tool_code) or self._moved.get(pattern_code) or self._folder)
        try:
            self._session = Session(pattern, tools, setup, self._threads)
        except InputError as error:
            if fault := outside_fault(error):
                raise OutsideFault(str(fault), str(fault.name)) from error
            raise

    def _load(self, code: object, load: Callable[[], Loaded]) -> Loaded:
        os.chdir(self._folder)
        try:
            loaded = load()
        except InputError as error:  # It worked when the run began.
            raise OutsideFault(str(error), SETUP_FAILED) from error
        if Path.cwd() != self._folder:
            self._moved[code] = Path.cwd()
        return loaded

    async def run(self, spec: EpisodeSpec) -> EpisodeRecord:
        def ask(*call: Any) -> asyncio.Future[Any]:
            return asyncio.wrap_future(self._parent.call(*call))

        return await self._session.run(spec, ask, partial(self._parent.notify, "note"))

    async def read_state(self) -> FinalState:
        read, thread = partial(read_state, self._session.state), self._threads.tools
        # A tool that hung still has the thread, but an answer that was kept needs its state.
        return await in_thread(lambda: thread.call(read).result() if thread.responds() else read())

    def grade_calls(
        self, code: ToolCode, others: list[BaseTool], rules: CallRules, steps: Sequence[Step]
    ) -> Verdict:
        own = self._load(code, partial(loaded_tools, code)).tools
        return rules.grade(steps, [*(tool for tool, _ in own), *others])

    async def responds(self) -> bool:
        return await in_thread(self._threads.respond)

    async def leave(self, libraries: Sequence[str]) -> list[str]:
        """Clean up, unless a tool has hung. Return those of the libraries that were needed."""
        if await in_thread(self._threads.tools.responds):
            await asyncio.wrap_future(self._threads.tools.call(self._clean_up))
        return [name for name in libraries if name in sys.modules]

    def _clean_up(self) -> None:
        """Do what the end of a script would, so that nothing which users' code wrote is lost."""
        for finish_pool in reversed(threading._threading_atexits):  # type: ignore[attr-defined]
            finish_pool()
        for thread in threading.enumerate():
            if not thread.daemon and thread is not threading.main_thread():
                thread.join(THREAD_END_S)
        atexit._run_exitfuncs()
        for tools in self._opened:
            tools.close()
        # Files close, and are flushed, as their last references go.
        vars(self).pop("_session", None)
        for name in sys.modules.keys() - self._inherited:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if file and not is_installed(Path(file).resolve()):
                vars(sys.modules[name]).clear()
        for value in gc.get_objects():
            if issubclass(type(value), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
                with suppress(OSError, ValueError):
                    value.flush()
        gc.collect()


def warm_up() -> None:
    """In the fork server: start an episode with no model, so that no worker's is the first."""
    description, react, _ = import_pattern(PatternCode("react"))

    async def solve(question: str, episode: Episode) -> object:
        await episode.call_tool("calculator", {"expression": question})
        return await react(question, episode)

    async def ask(*call: object) -> tuple[None, float]:
        return None, 0

    [tool], key = as_tools(calculator), EpisodeKey("", "", "", "", "native", 0)
    task, tools = Task(id="", question="1"), [ToolSpec.of(tool)]
    spec = EpisodeSpec(key, task, 0, PatternInputs(), tools, Budget(), (), None, 1, ["replayed"])
    with closing(CodeThreads.start()) as threads:
        loaded = LoadedTools(ToolCode(), [tool])
        session = Session(LoadedPattern(description, solve), loaded, {}, threads)
        run_to_end(session.run(spec, ask, lambda snapshot: None))
    for ending in threads:
        ending.thread.join()  # A fork would copy any lock that it holds.


def main() -> None:
    WorkerCalls().serve()
