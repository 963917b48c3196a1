"""Run a job's episodes on one host, and notice when its server has failed."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from functools import partial

from langchain_core.messages import BaseMessage

from patternbench.base.threads import EventLoops, in_thread, together
from patternbench.episode.approvals import Approver
from patternbench.episode.failures import (
    MACHINE,
    MISCONFIGURED,
    SETUP_HUNG,
    WRONG_THREAD,
    outside_fault,
)
from patternbench.episode.meter import Meter
from patternbench.episode.model import Backend
from patternbench.episode.run import as_server_error, lost_episode, run_episode
from patternbench.errors import ConditionsChanged, IncompleteError, InputError, OutsideFault
from patternbench.graders import task_grader
from patternbench.job.plan import Job
from patternbench.records.episode import (
    EXTERNAL,
    LAST_CALL_ROLE,
    Arm,
    EpisodeKey,
    EpisodeRecord,
    Reply,
    Request,
)
from patternbench.records.events import Observer
from patternbench.records.manifest import ModelCapabilities
from patternbench.records.task import Task
from patternbench.servers import ModelServer, ServerLost, hardware
from patternbench.servers.checkup import adapted
from patternbench.tools import EpisodeTools
from patternbench.usercode import Scope

# A server is given up after this many failed episodes in a row.
MAX_FAILURES = 3
# The least time that making a World may take, however short the time-out.
SETUP_LIMIT_S = 10.0


class EpisodeRunner:
    """Runs episodes with no server, which is all that remote agents need."""

    def __init__(self, job: Job, observer: Observer, loops: EventLoops) -> None:
        self._job, self._observer, self._loops = job, observer, loops
        self._health = Health()
        # Episodes under way, and those that the server failed since it last served one.
        self._running: list[EpisodeKey] = []
        self._failed: list[EpisodeKey] = []
        # The errors of the last episodes that the machine or the tools' set-up failed.
        self._faults: list[str | None] = []
        # What is no longer as the run began with it.
        self._change: str | None = None

    @property
    def unfinished(self) -> list[EpisodeKey]:
        return list(dict.fromkeys([*self._failed, *self._running]))

    async def run_all(self, take: Callable[[], EpisodeKey | None]) -> None:
        """Run what `take` returns, `concurrency` at a time, until None. Raises ServerLost."""

        stopped: list[IncompleteError] = []

        async def work() -> None:
            while key := take():
                if reason := self._reason_to_stop():
                    stopped.append(reason)  # Episodes that are under way may still finish.
                    return
                self._running.append(key)
                await self.load(key.arm)
                record = await self.run_task(key)
                self._running.remove(key)
                self._check_health(record)

        await together(work() for _ in range(self._job.settings.concurrency))
        if stopped or self._change:
            raise stopped[0] if stopped else ConditionsChanged(self._change)

    def _reason_to_stop(self) -> IncompleteError | None:
        if self._change:
            return ConditionsChanged(self._change)
        if len(self._faults) >= MAX_FAILURES:
            return IncompleteError(
                f"{MAX_FAILURES} episodes in a row were lost: {self._faults[-1]}"
            )
        problem = self._loops.hangs.problem
        return IncompleteError(f"the run was stopped, since {problem}") if problem else None

    async def run_task(self, key: EpisodeKey) -> EpisodeRecord:
        """Run one of the suite's tasks with fresh tools, and grade it."""
        suite, task = self._job.suites[key.suite], self._job.task(key.suite, key.task)
        scope = suite.suite_tools.new_scope()
        scope.directory = scope.directory or self._job.patterns[key.pattern].directory
        limit_s = max(self._job.budget_for(key.suite).timeout, SETUP_LIMIT_S)
        try:
            # On a thread, since loading a task's data would count against other episodes' time.
            tools = await in_thread(lambda: suite.suite_tools.episode_tools(task, scope, limit_s))
        except (OutsideFault, InputError, OSError) as error:
            if not (fault := outside_fault(error)):
                raise
            await self._loops.hangs.end([scope], False, self._observer.warning)
            self._observer.finished(record := lost_episode(key, task, self._meter(key), fault))
            return record
        with closing(tools):
            return await self.run(key, task, tools, graded=True, probed=True)

    async def run(
        self,
        key: EpisodeKey,
        task: Task,
        tools: EpisodeTools,
        *,
        graded: bool = False,
        probed: bool = False,
        history: Sequence[BaseMessage] = (),
        earlier_calls: int = 0,
        observer: Observer | None = None,
        loops: EventLoops | None = None,
        approver: Approver | None = None,
    ) -> EpisodeRecord:
        """Call `run_episode` with the job's settings. `probed` checks the server on a time-out."""
        pattern, suite = self._job.patterns[key.pattern], self._job.suites[key.suite]
        grader = task_grader(suite.suite_tools.root, suite.suite_tools.files)
        first = str(history[0].text) if history else task.question
        meter = self._meter(key)
        meter.earlier_calls = earlier_calls
        return await run_episode(
            pattern.solve,
            task,
            tools,
            self._backend(key.arm),
            key=key,
            meter=meter,
            loops=loops or self._loops,
            source=pattern.path,
            seed=self._job.settings.seed,
            inputs=self._job.inputs(key.pattern, key.suite, first),
            history=history,
            grader=grader if graded else None,
            oracle=grader if pattern.upper_bound else None,
            probe=self._probe(key.arm) if probed else None,
            observer=observer or self._observer,
            scope=Scope(
                "pattern", pattern.project_files, tools.scope.directory or pattern.directory
            ),
            home=pattern.thread,
            approver=approver,
            changed=partial(self._changed, key) if graded else None,
        )

    async def _changed(self, key: EpisodeKey) -> str | None:
        """Pin the files that an episode read, and say whether its conditions changed under it."""
        for owner in (f"pattern {key.pattern}", f"suite {key.suite}"):
            if files := self._job.project_files.get(owner):
                self._observer.read_files(owner, await in_thread(files.hashes))
                if files.edited:
                    self._change = f"{files.edited}, which {owner} reads, changed during the run"
        self._change = self._change or await self._server_changed(key.arm)
        return self._change

    async def _server_changed(self, arm: Arm) -> str | None:
        return None

    async def load(self, arm: Arm) -> None:
        """Get ready for the arm's episodes."""

    async def aclose(self) -> None:
        """Close any connections to the server."""

    def _meter(self, key: EpisodeKey) -> Meter:
        return Meter(self._job.budget_for(key.suite), concurrency=self._job.settings.concurrency)

    def _backend(self, arm: Arm) -> Backend | None:
        return None

    def _probe(self, arm: Arm) -> Callable[[str], Awaitable[bool]] | None:
        return None

    def _check_health(self, record: EpisodeRecord) -> None:
        self._failed = [*self._failed, record.key] if record.outcome == "server_error" else []
        if record.failure == MISCONFIGURED:
            raise InputError(f"{record.pattern}: {record.error}")
        is_local = record.failure in (MACHINE, WRONG_THREAD, SETUP_HUNG)
        self._faults = [*self._faults, record.error] if is_local else []
        self._health.observe(record)
        if problem := self._health.problem():
            for relabelled in self._health.timeouts_as_server_errors():
                self._observer.finished(relabelled)
                self._failed.append(relabelled.key)
            raise ServerLost(problem)


class HostRunner(EpisodeRunner):
    """Runs episodes on one `ModelServer`, and loads their models first, off the clock."""

    def __init__(
        self, server: ModelServer, job: Job, observer: Observer, loops: EventLoops
    ) -> None:
        super().__init__(job, observer, loops)
        self.server = server
        self._options = job.settings.options
        # The model whose arms are being run, and all that were loaded for those arms.
        self._model: str | None = None
        self._in_memory: dict[str, None] = {}
        # The models that were loaded last, and those that turned out not to fit together.
        self._loaded: list[str] = []
        self._context = 0
        self._swapping: list[list[str]] = []
        self._loading = asyncio.Lock()
        self._on_cpu: set[str] = set()
        self._spilled: set[str] = set()

    async def switch_to(self, model: str) -> None:
        """Unload what the previous model's arms used. Raises ServerLost."""
        if model != self._model:
            # First, or the previous model's failed episodes would be scheduled among this one's.
            self._model, self._loaded, self._health, self._failed = model, [], Health(), []
            used, self._in_memory = self._in_memory, {}
            for name in used:
                await self.server.unload(name)

    async def load(self, arm: Arm) -> None:
        """Load the arm's models, unless they were the last to be loaded. Raises ServerLost."""
        models = self._job.models_for(arm.model, arm.pattern)
        options = self._job.options_for(arm.pattern)
        async with self._loading:
            if self._loaded == models and self._context == options.num_ctx:
                return
            self._in_memory |= dict.fromkeys(models)
            loaded = await self.server.load(models, options)
            if self._running and (change := await self._server_changed(arm)):
                raise ConditionsChanged(change)
            for model, info in loaded.items():
                if options.num_ctx == self._options.num_ctx:  # The manifest has the run's size.
                    self._observer.loaded(model, info)
                if info.gpu_share == 0 and not self.server.is_remote:
                    self._warn_of_unused_gpu(model)
                if info.gpu_share and info.gpu_share < 1 and model not in self._spilled:
                    self._spilled.add(model)
                    self._observer.warning(
                        f"only {info.gpu_share:.0%} of {model} fits in GPU memory, "
                        "so latency includes work on the CPU."
                    )
            self._loaded, self._context = models, options.num_ctx
            resident = [bool(info.context_size) for info in loaded.values()]
            if any(resident) and not all(resident) and models not in self._swapping:
                self._swapping.append(models)
                self._observer.warning(
                    f"{' and '.join(models)} do not fit in memory together, "
                    "so latency will include loading them in turn."
                )

    async def _server_changed(self, arm: Arm) -> str | None:
        models = self._job.models_for(arm.model, arm.pattern)
        return await in_thread(lambda: self.server.changed(models))

    def _warn_of_unused_gpu(self, model: str) -> None:
        if model not in self._on_cpu and (gpus := hardware.gpus()):
            self._observer.warning(
                f"this machine has a GPU ({gpus[0]}), but {model} is running on the CPU. "
                "Free the GPU's memory, or install the Ollama for this GPU from "
                "https://ollama.com/download. The server's log says why it was not used."
            )
        self._on_cpu.add(model)

    def forget_loaded(self) -> None:
        """Make the next `load` ask the server again, since it may have restarted."""
        self._loaded = []

    async def check_server(self) -> None:
        """Raise ServerLost if the last episodes failed because the server is gone."""
        if self._failed:
            await self.load(self._failed[-1].arm)

    async def aclose(self) -> None:
        await self.server.aclose()

    def _meter(self, key: EpisodeKey) -> Meter:
        meter = self.server.meter(
            key, self._job.budget_for(key.suite), self._job.settings.concurrency
        )
        if self._job.models_for(key.model, key.pattern) in self._swapping:
            meter.host_flags.append("swapping")
        return meter

    def _model_of(self, arm: Arm, role: str) -> str:
        pattern = self._job.patterns[arm.pattern]
        if role == LAST_CALL_ROLE and pattern.answering_role:
            role = pattern.answering_role
        return pattern.models.get(role, arm.model)

    def _backend(self, arm: Arm) -> Backend:
        def send(request: Request, seed: int) -> Awaitable[Reply]:
            model = self._model_of(arm, request.role)
            if self.server.adapts_requests:
                request = adapted(request, self.server.checkups.get(model, ModelCapabilities()))
            return self.server.backend(model, self._options.model_copy(update=request.options))(
                request, seed
            )

        return send

    def _probe(self, arm: Arm) -> Callable[[str], Awaitable[bool]]:
        return lambda role: self.server.probe(
            self._model_of(arm, role), self._job.options_for(arm.pattern)
        )

    def _check_health(self, record: EpisodeRecord) -> None:
        if record.outcome == "server_error":
            self.forget_loaded()
        super()._check_health(record)


class Health:
    """Counts the episodes in a row that the server failed, to tell it from a failing pattern."""

    def __init__(self) -> None:
        self._streak: list[EpisodeRecord] = []

    def observe(self, record: EpisodeRecord) -> None:
        if record.stalled and (record.model_calls or 0) > 1:
            # A slow model still answers some calls. One that is hung answers none.
            self._streak = [record]
        elif record.stalled or record.failure in ("unavailable", "stalled"):
            self._streak.append(record)
        elif record.model_calls or record.model == EXTERNAL:
            self._streak = []

    def problem(self) -> str | None:
        if len(self._streak) < MAX_FAILURES:
            return None
        last = self._streak[-1]
        if last.failure == "unavailable":
            return f"the server failed {MAX_FAILURES} episodes in a row: {last.error!r}"
        return (
            f"{MAX_FAILURES} episodes in a row timed out with no reply from the server. "
            "Restart it, or start a new run with a longer --timeout"
        )

    def timeouts_as_server_errors(self) -> list[EpisodeRecord]:
        return [as_server_error(record) for record in self._streak if record.timed_out]
