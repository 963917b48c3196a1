"""`LocalExecutor`: run each episode in a worker on this machine, and grade it here."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial

from langchain_core.tools import BaseTool

from patternbench.base.threads import in_thread, on_new_thread
from patternbench.episode.failures import CHANGED, ServerError, outside_fault
from patternbench.episode.record import (
    Ending,
    as_server_error,
    build_record,
    task_labels,
    with_outside_fault,
)
from patternbench.episode.replay import Recording
from patternbench.episode.run import EpisodeSpec
from patternbench.episode.schemas import ToolSpec
from patternbench.episode.state import FinalState
from patternbench.errors import OutsideFault
from patternbench.executors import Executor
from patternbench.executors.handles import InProcessHandle, WorkerHandle, preload_for
from patternbench.executors.models import LoadedModels
from patternbench.executors.services import Services
from patternbench.graders import task_grader
from patternbench.graders.actions import CallRules, actions_grader
from patternbench.graders.base import Grader
from patternbench.graders.queries import run_queries
from patternbench.graders.record import grade_record, store_answer_key, would_pass
from patternbench.job import Job
from patternbench.records.episode import LOST, Arm, EpisodeKey, EpisodeRecord, ModelStep
from patternbench.records.events import Emit, Imported, Notice
from patternbench.records.task import Task
from patternbench.servers import ModelServer, chat
from patternbench.suite.suite import SQL
from patternbench.tools.sql.tool import SqlTool

# The least time that set-up may take, however short the time-out.
SETUP_LIMIT_S = 10.0
# Code that takes longer than this to import is worth `reuse_worker`.
SLOW_SETUP_S = 3.0


@dataclass(frozen=True)
class OpenSession:
    """A session that is ready for one task, with the shared tools for that task."""

    handle: WorkerHandle | InProcessHandle
    shared: dict[str, BaseTool]
    # All of the task's tools, as the model is shown them.
    specs: list[ToolSpec]
    # It blocks.
    close: Callable[[], None]

    def run_queries(self, task: Task, record: EpisodeRecord) -> None:
        if isinstance(sql := self.shared.get(SQL), SqlTool):
            run_queries(task, record, sql.rows_or_none)


class LocalExecutor(Executor):
    """With no `server`, it runs remote agents, or replays the episodes in `recording`."""

    def __init__(
        self,
        job: Job,
        server: ModelServer | None = None,
        recording: Mapping[EpisodeKey, EpisodeRecord] | None = None,
    ) -> None:
        self.job, self._recording, self.label = job, recording, server.label if server else ""
        self._models = LoadedModels(server, job) if server else None
        # With `reuse_worker`, the workers that are between episodes.
        self._idle: list[WorkerHandle] = []
        self._reuses, self._warned_of_setup = job.settings.reuse_worker, False

    async def run(self, key: EpisodeKey, emit: Emit, concurrency: int = 1) -> EpisodeRecord:
        warms = False
        if self._models:
            await self._models.load(key.arm, emit, pinned=True)
            warms = self._models.begin_episode(key, concurrency)
        task = self.job.task(key.suite, key.task)
        try:
            session = await self.open(key, task)
        except (OutsideFault, OSError) as error:
            if not (fault := outside_fault(error)):
                raise
            meter = self.spec(key, task, []).new_meter()
            record = build_record(key, task, meter, Ending(None, fault), 0.0)
            store_answer_key(record, task)
            return record.model_copy(update=task_labels(task))
        try:
            spec = replace(self.spec(key, task, session.specs), warms=warms)
            if self._recording is None:
                spec = replace(spec, concurrency=concurrency)
            record = await self.answer(session, spec, task, emit)
            record = await in_thread(partial(self._graded, record, task, session))
            self._report_imports(key, session, emit)
        finally:
            await in_thread(session.close)
        record = await self.checked_for_stall(record)
        if record.outcome not in LOST and (change := await self._changed(key)):
            record = with_outside_fault(record, ServerError(change, CHANGED))
        return record

    def spec(
        self, key: EpisodeKey, task: Task, specs: list[ToolSpec], first_question: str = ""
    ) -> EpisodeSpec:
        job, recorded = self.job, (self._recording or {}).get(key)
        flags = ["swapping"] if self._models and self._models.swaps(key.arm) else []
        inputs = job.inputs(key.pattern, key.suite, first_question or task.question)
        return EpisodeSpec(
            key,
            task.as_asked(),
            job.settings.seed,
            replace(inputs, configurable={**inputs.configurable, **task.configurable}),
            specs,
            job.budget_for(key.suite),
            chat.BACK_OFF_S,
            recorded.host if recorded else self.label or None,
            recorded.concurrency if recorded else job.settings.concurrency,
            flags if self._recording is None else ["replayed"],
            Recording.of(recorded) if recorded else None,
        )

    async def open(self, key: EpisodeKey, task: Task) -> OpenSession:
        """Start a worker, import the code and make a World, all before the clock starts."""
        opening = on_new_thread(partial(self._open, key, task))
        try:
            return await asyncio.shield(asyncio.wrap_future(opening))
        except asyncio.CancelledError:
            opening.add_done_callback(lambda f: None if f.exception() else f.result().close())
            raise

    def _open(self, key: EpisodeKey, task: Task) -> OpenSession:
        job = self.job
        pattern, tools = job.patterns[key.pattern], job.suites[key.suite].suite_tools
        limit_s = max(job.budget_for(key.suite).timeout, SETUP_LIMIT_S)
        limit_s += 3 * (pattern.import_s + tools.import_s)
        with ExitStack() as opened:
            shared = opened.enter_context(tools.shared_for(task))
            handle: WorkerHandle | InProcessHandle
            if pattern.loaded:
                overlaps = job.settings.concurrency > 1
                handle = opened.enter_context(closing(InProcessHandle(job.threads, overlaps)))
            else:
                handle = self._idle_worker() or WorkerHandle(preload_for(pattern, tools.code))
                opened.callback(self._release, handle)
            handle.open(pattern, tools, task.setup, limit_s)
            own_tables = {SQL: ToolSpec.of(shared[SQL])} if task.data else {}
            specs = list(map(pattern.describe, (tools.specs | own_tables).values()))
            return OpenSession(handle, shared, specs, opened.pop_all().close)

    def _idle_worker(self) -> WorkerHandle | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _release(self, worker: WorkerHandle) -> None:
        if self._reuses and worker.ended_in_time and worker.is_usable():
            self._idle.append(worker)
        else:
            worker.close()

    async def answer(
        self,
        session: OpenSession,
        spec: EpisodeSpec,
        task: Task,
        emit: Emit,
    ) -> EpisodeRecord:
        """Run one episode in a session, and return its record with no verdict."""

        def is_right(record: EpisodeRecord) -> bool:
            with suppress(OutsideFault):  # The episode's own grading reports it.
                session.run_queries(task, record)
            actions, grader, _ = self._read_state_for_graders(record, session)
            return would_pass(record, task, actions, grader)

        backend = self._models.backend(spec.key.arm) if self._models else None
        services = Services(spec, emit, backend, session.shared, is_right)
        if self._models:
            services.server = self._models.server
            services.warm = partial(self._models.warm, spec.key)
        record = await session.handle.run(spec, services)
        if self._models and record.outcome in LOST:
            self._models.forget()
        return record.model_copy(update=task_labels(task))

    def _graded(self, record: EpisodeRecord, task: Task, session: OpenSession) -> EpisodeRecord:
        actions, grader, state = self._read_state_for_graders(record, session)
        try:
            session.run_queries(task, record)
        except OutsideFault as error:
            store_answer_key(record, task)
            return with_outside_fault(record, ServerError(str(error), error.name))
        grade_record(record, task, actions, grader)
        if state.fault and record.outcome == "grader_error":
            return with_outside_fault(record, state.fault)
        return record

    def _read_state_for_graders(
        self, record: EpisodeRecord, session: OpenSession
    ) -> tuple[Grader, Grader, FinalState]:
        """Put the tools' state into the record, and return what grades its actions and answer."""
        tools, worker = self.job.suites[record.suite].suite_tools, session.handle
        state, grade_calls = FinalState(record.state), partial(CallRules.grade, tools=[])
        if isinstance(worker, WorkerHandle):
            grade_calls = partial(worker.grade_calls, tools)
            if tools.world and tools.world.has_state and record.state is None:
                state = worker.read_state()
        record.state = state.value
        actions = actions_grader(grade_calls, state.error)
        return actions, task_grader(tools.folder, tools.files), state

    def _report_imports(self, key: EpisodeKey, session: OpenSession, emit: Emit) -> None:
        if not isinstance(worker := session.handle, WorkerHandle):
            return
        folders = self.job.code_folders
        owners = [o for o in (f"suite {key.suite}", f"pattern {key.pattern}") if o in folders]
        while worker.imports and owners:
            by_tools, module = worker.imports.pop()
            emit(Imported(owners[0 if by_tools else -1], *module))
        if worker.setup_s > SLOW_SETUP_S and not (self._reuses or self._warned_of_setup):
            self._warned_of_setup = True
            cost = f"each episode takes {worker.setup_s:.0f} s to set up, which is off its clock"
            emit(Notice(f"{cost}. If your code keeps no state, --reuse-worker imports it once."))

    async def checked_for_stall(self, record: EpisodeRecord) -> EpisodeRecord:
        """Relabel a time-out as the server's failure, if the server no longer responds at all."""
        if not record.stalled:
            return record
        if self._models:
            role = [step.role for step in record.steps if isinstance(step, ModelStep)][-1]
            if await self._models.responds(record.key.arm, role):
                return record
            self._models.forget()
            return as_server_error(record)
        recorded = (self._recording or {}).get(record.key)
        return as_server_error(record) if recorded and recorded.failure == "stalled" else record

    async def _changed(self, key: EpisodeKey) -> str | None:
        """Say what is no longer as the run began with it."""
        if name := await in_thread(self.job.suites[key.suite].suite_tools.edited):
            return f"{name} changed during the run"
        return await self._models.changed(key.arm) if self._models else None

    async def load(self, arm: Arm, emit: Emit) -> None:
        if self._models:
            await self._models.load(arm, emit)

    async def best_concurrency(self, arm: Arm, emit: Emit) -> int:
        return await self._models.best_concurrency(arm, emit) if self._models else 1

    def forget_loaded(self) -> None:
        if self._models:
            self._models.forget()

    async def unload(self) -> None:
        if self._models:
            await self._models.unload()

    async def aclose(self) -> None:
        self._reuses = False
        while worker := self._idle_worker():
            await in_thread(worker.close)
        if self._models:
            await self._models.server.aclose()
