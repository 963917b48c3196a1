"""The executor's hold on a session: in a `WorkerHandle` that it can kill, or `InProcessHandle`."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from patternbench.base.channel import ProcessDied
from patternbench.base.threads import CodeThreads, in_thread, run_on
from patternbench.base.workers import (
    IMPORT_LIMIT_S,
    Preload,
    end_worker,
    how_it_ended,
    start_worker,
)
from patternbench.episode.failures import (
    MACHINE,
    SETUP_FAILED,
    SETUP_HUNG,
    TOOL_LOST,
    Failure,
    PatternError,
    ServerError,
)
from patternbench.episode.run import EpisodeSpec
from patternbench.episode.state import STATE_LIMIT_S, FinalState
from patternbench.errors import OutsideFault
from patternbench.executors.services import GRACE_S, Services
from patternbench.executors.session import Caller, Session
from patternbench.executors.worker import loaded_pattern, loaded_tools
from patternbench.graders.actions import CallRules
from patternbench.graders.base import Verdict
from patternbench.job.patterns import Pattern
from patternbench.records.episode import EpisodeRecord, Step, ToolStep
from patternbench.suite.suite import SuiteTools
from patternbench.tools.loading import LoadedTools, ToolCode


class WorkerHandle:
    """A worker process. All but `run` block. Only with `reuse_worker` is it opened twice."""

    def __init__(self, preload: Preload = ()) -> None:
        self._process = start_worker(self._handle, preload)
        # The project's modules that it has imported, each with whether its tools did so.
        self.imports: list[tuple[bool, tuple[Path, str, bool]]] = []
        # If its last episode did not, code of that episode may still be running.
        self.ended_in_time = True

    def open(
        self, pattern: Pattern, tools: SuiteTools, setup: dict[str, Any], limit_s: float
    ) -> None:
        self._pattern, began = pattern, time.monotonic()
        try:
            self._process.call("open", pattern.code, tools.code, setup, seconds=limit_s)
            self.setup_s = time.monotonic() - began
        except TimeoutError:
            raise _setup_hung(limit_s) from None
        except ProcessDied:
            message = f"its set-up ended the worker: {how_it_ended(self._process)}"
            raise OutsideFault(message, SETUP_FAILED) from None

    async def run(self, spec: EpisodeSpec, services: Services) -> EpisodeRecord:
        self._services, self._loop = services, asyncio.get_running_loop()
        self.ended_in_time = False
        services.deliver = partial(self._process.channel.notify, "deliver")
        running = asyncio.wrap_future(self._process.channel.call("run", spec))
        try:
            if await services.ends_in_time(running):
                record: EpisodeRecord = running.result()
                self.ended_in_time = not record.timed_out
                return record
            await in_thread(self._process.kill)
            return services.lost_record(None)
        except ProcessDied:
            return services.lost_record(
                self._crash(await in_thread(partial(how_it_ended, self._process)))
            )
        finally:
            running.cancel()

    def _handle(self, name: str, arguments: tuple[Any, ...]) -> Future[Any]:
        """Take a message from the worker."""
        with suppress(RuntimeError):  # The run is over, and its loop is closed.
            if name == "note_import":
                self.imports.append(arguments)
            elif name == "note":
                self._loop.call_soon_threadsafe(self._services.note, *arguments)
            else:
                return run_on(self._loop, partial(self._services.serve, name, *arguments))
        return Future()

    def _crash(self, ending: str) -> Failure:
        """Say whose failure it is that the worker died."""
        if ending.endswith("SIGKILL"):
            return ServerError("the worker process was killed. Is memory short?", MACHINE)
        calls = [s.tool for s in self._services.open_steps.values() if isinstance(s, ToolStep)]
        # The tools of a user's own agent are part of that agent.
        if not self._pattern.own and (calls or self._pattern.code.is_builtin):
            tool = f"the tool {calls[0]}" if calls else "a tool"
            return ServerError(f"{tool} ended its process: {ending}", TOOL_LOST)
        return PatternError(f"{self._pattern.name} ended its process: {ending}")

    def read_state(self) -> FinalState:
        try:
            state: FinalState = self._process.call("read_state", seconds=STATE_LIMIT_S)
        except TimeoutError:
            return FinalState(None, f"state() took over {STATE_LIMIT_S:g} s")
        except ProcessDied:
            return FinalState(None, "the worker ended before state() was read")
        return state

    def grade_calls(self, tools: SuiteTools, rules: CallRules, steps: Sequence[Step]) -> Verdict:
        """Grade calls where the tools' own types can read their arguments."""
        if not self.is_usable():
            self._process.kill()
            self._process = start_worker(self._handle)
        shared = [
            tool.model_copy(update={"func": None, "args_schema": {"properties": tool.args}})
            for tool in tools.shared.values()
        ]
        job = "grade_calls", tools.code, shared, rules, steps
        verdict: Verdict = self._process.call(*job, seconds=IMPORT_LIMIT_S)
        return verdict

    def is_usable(self) -> bool:
        """Say whether it is alive, with no code that hung on its threads."""
        with suppress(TimeoutError, ProcessDied):
            return self._process.alive and self._process.call("responds", seconds=GRACE_S)
        return False

    def close(self) -> None:
        end_worker(self._process)


def preload_for(pattern: Pattern, tools: ToolCode) -> Preload:
    """Return what a worker can start with, since it is ours and no user's."""
    own_pattern = [partial(loaded_pattern, pattern.code)] if pattern.code.is_builtin else []
    return [*own_pattern, *([partial(loaded_tools, tools)] if tools.is_builtin else [])]


class InProcessHandle:
    """A session in this process: for `agent()`, and for the client of a remote agent.

    It has the threads that imported the code, unless episodes overlap or code has hung on those.
    """

    def __init__(self, imported_on: CodeThreads | None, overlaps: bool) -> None:
        free = imported_on if imported_on and imported_on.respond() else None
        self._threads = free if free and not overlaps else CodeThreads.start()
        self._has_own_threads = self._threads is not free
        # Where async tools run. An async client belongs to the loop that first used it.
        self._tool_loop = free.tools.loop if free else None
        self.caller: Caller | None = None

    def open(
        self, pattern: Pattern, tools: SuiteTools, setup: dict[str, Any], limit_s: float
    ) -> None:
        assert pattern.loaded
        if tools.world:
            self._tool_loop = None
        loaded = tools.loaded if tools.loaded and not pattern.remote else LoadedTools(ToolCode())
        making = partial(Session, pattern.loaded, loaded, setup, self._threads)
        try:
            self._session = self._threads.tools.call(making).result(limit_s)
        except TimeoutError:
            raise _setup_hung(limit_s) from None

    async def run(self, spec: EpisodeSpec, services: Services) -> EpisodeRecord:
        serve, note = services.serve, services.note
        return await self._session.run(spec, serve, note, self._tool_loop, self.caller)

    def is_usable(self) -> bool:
        return self._threads.respond()

    def close(self) -> None:
        if self._has_own_threads:
            self._threads.close()


def _setup_hung(limit_s: float) -> OutsideFault:
    message = f"importing the code and making a World took over {limit_s:.0f} s"
    return OutsideFault(message, SETUP_HUNG)
