"""`run_episode`: run a pattern on a task under a budget and a deadline."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langgraph.errors import GraphRecursionError
from langsmith import tracing_context

from patternbench.base.source import describe_crash
from patternbench.base.threads import CallThread, LoopCaller, in_thread
from patternbench.episode import Episode, PatternInputs
from patternbench.episode.approvals import Approvals
from patternbench.episode.embeddings import Embedder, EmbeddingCaller
from patternbench.episode.examples import copied_from
from patternbench.episode.failures import (
    BudgetExceeded,
    Failure,
    InvalidOutput,
    PatternError,
    ServerError,
    Timeout,
    outside_fault,
)
from patternbench.episode.meter import Meter
from patternbench.episode.model import Backend, ModelCaller
from patternbench.episode.own_calls import OwnCalls
from patternbench.episode.record import Ending, build_record, ending_of
from patternbench.episode.replay import RecordedEpisode, Recording
from patternbench.episode.schemas import ToolSpec
from patternbench.episode.stuck import solve_with_last_call
from patternbench.episode.thoughts import only_a_thought
from patternbench.episode.tools import EpisodeTools, MeteredTools
from patternbench.episode.written_calls import only_a_call
from patternbench.errors import MISCONFIGURED
from patternbench.records.answers import final_answer
from patternbench.records.episode import COPIED_EXAMPLE, Call, EpisodeKey, EpisodeRecord, Request
from patternbench.records.manifest import Budget
from patternbench.records.task import Task

HEARTBEAT_S = 0.25
Solve = Callable[[str, Episode], Coroutine[Any, Any, object]]


@dataclass(frozen=True)
class EpisodeSpec:
    """All that a session is told of an episode. It is plain data, with no expected answer."""

    key: EpisodeKey
    task: Task
    seed: int
    inputs: PatternInputs
    tools: Sequence[ToolSpec]
    budget: Budget
    # The waits before each new try of a request that the server has failed.
    back_off_s: Sequence[float]
    host: str | None
    concurrency: int
    host_flags: Sequence[str]
    # In a replay, the episode whose replies replace the model's, if it was recorded.
    recorded: Recording | None = None
    # In a conversation: its earlier turns, and their model calls.
    history: Sequence[BaseMessage] = ()
    earlier_calls: int = 0
    # Whether the server reads each role's fixed prompt first, off the clock.
    warms: bool = False

    def new_meter(self) -> Meter:
        replays = "replayed" in self.host_flags
        meter = RecordedEpisode(self.budget, self.recorded) if replays else Meter(self.budget)
        meter.host, meter.concurrency = self.host, self.concurrency
        meter.host_flags, meter.earlier_calls = list(self.host_flags), self.earlier_calls
        return meter


@dataclass(frozen=True)
class EpisodeContext:
    """What an episode runs under, besides its pattern, task, tools, model and meter."""

    spec: EpisodeSpec
    # The pattern's file, whose line a crash is reported at, and the thread that it runs on.
    source: Path
    thread: CallThread
    # Shows the executor that the episode is alive, and takes its pauses off the clock.
    heartbeat: Callable[[], Awaitable[object]]
    embedder: Embedder
    # Grades the episode so far, for a pattern that is an upper bound.
    oracle: Callable[[EpisodeRecord], Awaitable[bool]] | None = None
    # Decides on requests for approval, in place of the task.
    approver: Callable[[Call], Awaitable[object]] | None = None


async def run_episode(
    solve: Solve,
    task: Task,
    tools: EpisodeTools,
    backend: Backend | None,
    meter: Meter,
    context: EpisodeContext,
) -> EpisodeRecord:
    """Return the episode's record, with no verdict. A failure is an outcome, and is not raised.

    `backend` answers the model calls. It is None for a remote agent, which reports its own usage.
    """
    episode, loop_caller = _new_episode(task, tools, backend, meter, context)
    spec, offered = context.spec, tools.specs if backend else []
    if spec.inputs.answering_role:
        solve = partial(solve_with_last_call, solve, meter, offered)
    turns = partial(_run_turns, solve, context.source, task, episode, meter, offered)
    meter.start()
    # LangChain would upload every prompt if the environment had tracing switched on.
    with tracing_context(enabled=False):
        running = asyncio.wrap_future(context.thread.run(turns))
    try:
        answer, failure = await _until_deadline(running, meter, context.heartbeat)
    finally:
        stopped = meter.stopped
        # Code that was abandoned may still be running, and must add no steps.
        meter.stopped = stopped or Timeout("the episode is over")
        running.cancel()
        await loop_caller.close()
        latency = meter.elapsed()
        if episode.own_calls.kept:
            await in_thread(episode.own_calls.opened.close)
    meter.close()

    ending = ending_of(answer, stopped or failure, meter, task)
    record = build_record(spec.key, task, meter, ending, latency, reported=backend is None)
    examples = spec.inputs.examples if backend and not meter.own_setup.own_prompt else []
    if examples and copied_from(examples, record, _told(episode)):
        record.flags.append(COPIED_EXAMPLE)
    return record


def _new_episode(
    task: Task, tools: EpisodeTools, backend: Backend | None, meter: Meter, context: EpisodeContext
) -> tuple[Episode, LoopCaller]:
    spec, loop_caller = context.spec, LoopCaller()
    key, inputs = spec.key, spec.inputs

    def with_prompt(request: Request) -> Request:
        if request.role in episode.prompted or not (prompt := inputs.prompts.get(request.role)):
            return request
        fields = {"instructions": inputs.full_instructions, "tools": episode.describe_tools()}
        if (messages := prompt.put_into(request.messages, fields)) is None:
            cause = f"the system message of its role {request.role} lacks the prompt to be replaced"
            meter.stop(ServerError(f"{cause}. Get it from `episode.prompt`", MISCONFIGURED))
        return request.model_copy(update={"messages": messages})

    async def is_right(answer: str) -> bool:
        assert context.oracle
        if meter.turn <= len(task.follow_ups):
            return True  # Only the last turn has an expected answer.
        so_far = build_record(key, task, meter, Ending(answer), meter.elapsed())
        with meter.excluding_time():
            return await context.oracle(so_far)

    approvals = Approvals(meter, context.approver or task.approval, inputs.needs_approval)
    metered = MeteredTools(tools, meter, loop_caller, approvals)
    caller = ModelCaller(backend, metered, spec, with_prompt)
    embeddings = EmbeddingCaller(context.embedder, meter, spec.back_off_s)
    own_calls = OwnCalls(caller, embeddings, inputs.configurable)
    episode = Episode(caller, own_calls, inputs, spec.history, is_right if context.oracle else None)
    return episode, loop_caller


def _told(episode: Episode) -> str:
    said = [message.text for message in episode.history if isinstance(message, HumanMessage)]
    return "\n".join([episode.instructions, episode.describe_tools(), *said])


async def _run_turns(
    solve: Solve,
    source: Path,
    task: Task,
    episode: Episode,
    meter: Meter,
    offered: Sequence[ToolSpec],
) -> str:
    """Ask each of the task's questions, and return the last answer."""
    for turn, question in enumerate([task.question, *task.follow_ups], 1):
        meter.turn, meter.attempt = turn, 1
        history = list(episode.history)
        try:
            answer = await solve(question, episode)
        except Exception as error:
            await episode.own_calls.finish_streams()
            raise _as_failure(error, source) from error
        await episode.own_calls.finish_streams()
        if not isinstance(answer, str | int | float):
            raise PatternError(f"{source.name}: solve returned {type(answer).__name__}, not text")
        # A program may log its calls before the line that has its answer.
        said = final_answer(str(answer)) if meter.own_setup.own_prompt else str(answer)
        if only_a_call(said, offered):
            raise InvalidOutput("The answer is a tool call written as text.", "bad_tool_call")
        # A user's own agent gets no repair, so only a labelled thought counts against it.
        names = [] if meter.own_setup.own_prompt else [tool.name for tool in offered]
        if only_a_thought(str(answer), names, bool(meter.tool_steps)):
            raise InvalidOutput("The answer is only a thought.", "only_thought")
        episode.history = [*history, HumanMessage(question), AIMessage(str(answer))]
    return str(answer)


def _as_failure(error: BaseException, source: Path) -> Failure:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, Failure):
        return error
    if fault := outside_fault(error):
        return fault
    if isinstance(error, GraphRecursionError):
        return BudgetExceeded("reached the graph's own recursion limit", "graph_steps")
    return PatternError(describe_crash(error, source))


async def _until_deadline(
    running: asyncio.Future[Any], meter: Meter, heartbeat: Callable[[], Awaitable[object]]
) -> tuple[str | None, Failure | None]:
    while not running.done() and meter.time_left() > 0:
        await asyncio.wait([running], timeout=min(meter.time_left(), HEARTBEAT_S))
        if not running.done():
            await heartbeat()
    if not running.done():
        return None, meter.out_of_time()
    try:
        return running.result(), None
    except Failure as failure:
        return None, failure
    except Exception as error:
        return None, outside_fault(error) or PatternError(str(error))
