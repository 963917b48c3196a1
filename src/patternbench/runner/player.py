"""Play one episode: a pattern on a task, under the meter and the deadline."""

import asyncio
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langgraph.errors import GraphRecursionError
from langsmith import tracing_context

from patternbench.catalog.patterns import Pattern
from patternbench.episode.backend import Backend
from patternbench.episode.caller import Caller
from patternbench.episode.episode import Episode
from patternbench.episode.failures import (
    BudgetExceeded,
    ContextOverflow,
    Failure,
    PatternError,
    Timeout,
)
from patternbench.episode.meter import Meter
from patternbench.episode.protocols import PROTOCOLS
from patternbench.episode.schemas import ToolSpec
from patternbench.episode.session import Session
from patternbench.episode.toolbox import Toolbox
from patternbench.records.episode import EpisodeKey, EpisodeRecord
from patternbench.records.task import Task
from patternbench.runner.job import Job
from patternbench.runner.oracle import consult
from patternbench.runner.scoring import Ending, check_conduct, give_verdict, make_record
from patternbench.runner.state import read_state
from patternbench.source import describe_crash
from patternbench.threads import LoopThread, in_thread
from patternbench.tools import EpisodeTools


class Player:
    """Plays one episode at a time. Several players may share a loop for async `tools`."""

    def __init__(self, job: Job, tools: LoopThread | None = None) -> None:
        self._job = job
        self._patterns = LoopThread()
        self._tools, self._owns_tools = tools or LoopThread(), tools is None

    async def play(
        self, key: EpisodeKey, backend: Backend, meter: Meter | None = None
    ) -> EpisodeRecord:
        suite, task = self._job.suites[key.suite], self._job.task(key.suite, key.task)
        # On a thread, since loading a task's data would stall other episodes on their clocks.
        with closing(await in_thread(lambda: suite.episode_tools(task))) as workspace:
            meter = meter or Meter(self._job.settings.budget)
            record = await self.perform(key, task, workspace, backend, meter)
            record.state, unread = await read_state(workspace)
            check_conduct(record, task, workspace.tools, unread)
        toolkit = suite.suite_tools
        # On a thread, so that a slow grader cannot hold up an interrupt.
        await in_thread(lambda: give_verdict(record, task, toolkit.folder, toolkit.files))
        return record

    async def perform(
        self,
        key: EpisodeKey,
        task: Task,
        workspace: EpisodeTools,
        backend: Backend,
        meter: Meter,
        history: Sequence[BaseMessage] = (),
    ) -> EpisodeRecord:
        """The episode, as yet without a verdict. `history` is what was said before the task."""
        pattern = self._job.patterns[key.pattern]
        suite, settings = self._job.suites[key.suite], self._job.settings
        specs = [ToolSpec.of(tool) for tool in workspace.tools]
        await self._patterns.ready()
        await self._tools.ready()

        meter.start()
        session = Session(
            meter,
            Caller(backend, meter, seed=[settings.seed, key.suite, key.task, key.repeat]),
            Toolbox(workspace.tools, specs, meter, self._tools),
            PROTOCOLS["native" if pattern.remote else key.protocol],
        )
        if pattern.upper_bound:
            session.oracle = partial(consult, task, workspace, meter, suite.suite_tools.folder)
        episode = Episode(session, suite.instructions, suite.examples, suite.tool_groups)
        episode.history = list(history)
        dialogue = Dialogue(pattern, episode, meter)
        # LangChain would upload every prompt if the environment had tracing switched on.
        with tracing_context(enabled=False):
            playing = asyncio.ensure_future(self._patterns.run(lambda: dialogue.hold(task)))
        try:
            answer, failure = await _until_deadline(playing, meter)
        finally:
            failure_of_meter = meter.stopped
            # Code that was abandoned may still be running, and must add no steps.
            meter.stopped = meter.stopped or Timeout("the episode is over")
            playing.cancel()
            await session.bridge.close()
        latency = meter.elapsed()
        ending = _ending(answer, failure_of_meter or failure, meter, task)
        return make_record(key, task, meter, ending, latency)

    def close(self) -> None:
        self._patterns.close()
        if self._owns_tools:
            self._tools.close()


@dataclass
class Dialogue:
    pattern: Pattern
    episode: Episode
    meter: Meter

    async def hold(self, task: Task) -> str:
        answer = ""
        for turn, question in enumerate([task.question, *task.follow_ups], 1):
            self.meter.turn, self.meter.attempt = turn, 1
            history = list(self.episode.history)
            answer = await self._solve(question)
            self.episode.history = [*history, HumanMessage(question), AIMessage(answer)]
        return answer

    async def _solve(self, question: str) -> str:
        try:
            answer = await self.pattern.solve(question, self.episode)
        except Exception as error:
            raise self._as_failure(error) from error
        if not isinstance(answer, str | int | float):
            kind = type(answer).__name__
            raise PatternError(f"{self.pattern.path.name}: solve returned {kind}, not text")
        return str(answer)

    def _as_failure(self, error: BaseException) -> Failure:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, Failure):
            return error
        if isinstance(error, GraphRecursionError):
            return BudgetExceeded("reached the graph's own recursion limit", "graph_steps")
        return PatternError(describe_crash(error, self.pattern.path))


async def _until_deadline(
    playing: asyncio.Future[Any], meter: Meter
) -> tuple[str | None, Failure | None]:
    # The deadline moves while the server is being retried, so look at it again on waking.
    while not playing.done() and (left := meter.budget.timeout - meter.elapsed()) > 0:
        await asyncio.wait([playing], timeout=left)
    if not playing.done():
        return None, meter.out_of_time()
    try:
        return playing.result(), None
    except Failure as failure:
        return None, failure
    except Exception as error:
        return None, PatternError(str(error))


def _ending(answer: str | None, failure: Failure | None, meter: Meter, task: Task) -> Ending:
    """A failure voids whatever the pattern returned, but an answer proposed in time stands."""
    proposed = [a for a in meter.attempts if a.turn == 1 + len(task.follow_ups)]
    if proposed and isinstance(failure, BudgetExceeded | Timeout | ContextOverflow):
        return Ending(proposed[-1].answer, None, f"stood_at_{failure.outcome}")
    if failure:
        return Ending(None, failure)
    rejected = proposed and proposed[-1].answer == answer and proposed[-1].accepted is False
    return Ending(answer, None, "stood_at_attempt_cap" if rejected else None)
