"""Keep one executor busy, and notice when its server or the user's set-up has failed."""

from collections.abc import Callable

from patternbench.base.threads import together
from patternbench.episode.failures import (
    CHANGED,
    MACHINE,
    QUEUED,
    SETUP_FAILED,
    SETUP_HUNG,
    WRONG_THREAD,
    ServerError,
)
from patternbench.episode.record import as_server_error, with_outside_fault
from patternbench.errors import MISCONFIGURED, ConditionsChanged, IncompleteError, InputError
from patternbench.executors import Executor
from patternbench.records.episode import (
    EXTERNAL,
    RERUN_ALONE,
    Arm,
    EpisodeKey,
    EpisodeRecord,
    ToolStep,
)
from patternbench.runner.log import RunLog
from patternbench.servers import ServerLost

# A server is given up after this many failed episodes in a row.
MAX_FAILURES = 3
# Other episodes did not cause the time-out of one that spent this share of its time in tools.
IN_TOOLS = 0.9


class Host:
    def __init__(self, executor: Executor, log: RunLog) -> None:
        self.executor, self._log = executor, log
        # By model, how many episodes at once were measured to pay.
        self.measured: dict[str, int] = {}
        # The episodes in a row that had no reply, which tell a failing server from a slow pattern.
        self._unanswered: list[EpisodeRecord] = []
        # The model whose arms are being run.
        self._model: str | None = None
        # Episodes under way, and those that the server failed since it last served one.
        self._running: list[EpisodeKey] = []
        self._failed: list[EpisodeKey] = []
        # How many episodes in a row the machine or the user's set-up has failed.
        self._faults = 0
        # Why no more episodes may start. Those that are under way may still finish.
        self._stop: IncompleteError | None = None

    @property
    def unfinished(self) -> list[EpisodeKey]:
        return list(dict.fromkeys([*self._failed, *self._running]))

    async def switch_to(self, model: str) -> None:
        """Unload what the previous model's arms used. Raises ServerLost."""
        if model != self._model:
            # First, or the previous model's failed episodes would be scheduled among this one's.
            self._model, self._unanswered, self._failed = model, [], []
            await self.executor.unload()

    async def best_concurrency(self, arm: Arm) -> int:
        if arm.model not in self.measured:
            best = self.measured[arm.model] = await self.executor.best_concurrency(
                arm, self._log.emit
            )
            found = f"{best} episodes at once pay" if best > 1 else "no gain from several at once"
            self._log.say(f"Measured for {arm.model}, on the host {self.executor.label}: {found}.")
        return self.measured[arm.model]

    async def run_all(self, take: Callable[[], EpisodeKey | None], concurrency: int) -> None:
        """Run what `take` returns, `concurrency` at a time, until None. Raises ServerLost.

        A time-out counts only if it happens alone, where no queue can have caused it.
        """
        alone: list[EpisodeKey] = []

        async def work() -> None:
            while not self._stop and (key := take()):
                self._running.append(key)
                if key not in self._log.queued:
                    await self._run(key, concurrency)
                if key in self._log.queued:
                    alone.append(key)

        await together(work() for _ in range(concurrency))
        for key in alone:
            if not self._stop:
                await self._run(key, 1)
        if self._stop:
            raise self._stop

    async def _run(self, key: EpisodeKey, concurrency: int) -> None:
        try:
            record = await self.executor.run(key, self._log.emit, concurrency)
        except ConditionsChanged as change:
            self._stop = change
            return
        if concurrency > 1 and _may_have_queued(record):
            cause = ServerError("it timed out beside other episodes", QUEUED)
            self._log.finished(with_outside_fault(record, cause))
            return
        if is_rerun := key in self._log.queued:
            record.flags.append(RERUN_ALONE)
        self._log.finished(record)
        self._running.remove(key)
        # Such episodes run in a row, so their time-outs say nothing of the server.
        if not (is_rerun and record.timed_out):
            self._check_health(record)

    async def check_server(self) -> None:
        """Raise ServerLost if the last episodes failed because the server is gone."""
        if self._failed:
            await self.executor.load(self._failed[-1].arm, self._log.emit)

    def _check_health(self, record: EpisodeRecord) -> None:
        self._failed = [*self._failed, record.key] if record.outcome == "server_error" else []
        if record.failure == MISCONFIGURED:
            raise InputError(f"{record.pattern}: {record.error}")
        if record.failure == CHANGED:
            self._stop = ConditionsChanged(record.error)
        is_local = record.failure in (MACHINE, WRONG_THREAD, SETUP_HUNG, SETUP_FAILED)
        self._faults = self._faults + 1 if is_local else 0
        if self._faults >= MAX_FAILURES:
            self._stop = IncompleteError(
                f"{MAX_FAILURES} episodes in a row were lost: {record.error}"
            )
        self._check_replies(record)

    def _check_replies(self, record: EpisodeRecord) -> None:
        if record.stalled and (record.model_calls or 0) > 1:
            # A slow model still answers some calls. One that is hung answers none.
            self._unanswered = [record]
        elif record.stalled or record.failure in ("unavailable", "stalled"):
            self._unanswered.append(record)
        elif record.model_calls or record.model == EXTERNAL:
            self._unanswered = []
        if len(self._unanswered) < MAX_FAILURES:
            return
        for timed_out in (one for one in self._unanswered if one.timed_out):
            self._log.finished(as_server_error(timed_out))
            self._failed.append(timed_out.key)
        if (last := self._unanswered[-1]).failure == "unavailable":
            raise ServerLost(f"the server failed {MAX_FAILURES} episodes in a row: {last.error!r}")
        raise ServerLost(
            f"{MAX_FAILURES} episodes in a row timed out with no reply from the server. "
            "Restart it, or start a new run with a longer --timeout"
        )


def _may_have_queued(record: EpisodeRecord) -> bool:
    in_tools = sum(step.duration_s for step in record.steps if isinstance(step, ToolStep))
    return record.timed_out and in_tools < IN_TOOLS * record.latency_s
