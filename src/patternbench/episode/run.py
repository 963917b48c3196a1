"""`run_episode`: run a pattern on a task under a budget and a deadline, and build the record."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langgraph.errors import GraphRecursionError
from langsmith import tracing_context

from patternbench.base.source import describe_crash, fingerprint
from patternbench.base.threads import EventLoops, LoopCaller, in_thread
from patternbench.episode import Episode, PatternInputs
from patternbench.episode.approvals import Approvals, Approver
from patternbench.episode.examples import copied_from
from patternbench.episode.failures import (
    CHANGED,
    MISCONFIGURED,
    BudgetExceeded,
    ContextOverflow,
    Failure,
    InvalidOutput,
    PatternError,
    ServerError,
    Timeout,
    outside_fault,
)
from patternbench.episode.meter import Meter
from patternbench.episode.model import Backend, ModelCaller
from patternbench.episode.protocols import PROTOCOLS
from patternbench.episode.schemas import ToolSpec
from patternbench.episode.stuck import solve_with_last_call
from patternbench.episode.tools import MeteredTools
from patternbench.episode.written_calls import only_a_call
from patternbench.graders.actions import actions_grader
from patternbench.graders.base import Grader
from patternbench.graders.record import grade_record, read_state, store_answer_key, would_pass
from patternbench.records.episode import (
    COPIED_EXAMPLE,
    EpisodeKey,
    EpisodeRecord,
    OwnSetup,
    Request,
    Usage,
    total,
)
from patternbench.records.events import Observer
from patternbench.records.task import Task
from patternbench.tools import EpisodeTools
from patternbench.usercode import Scope
from patternbench.usercode.threads import BLOCKED, SharedThread

SLOW_FAILURE_S = 1.0
Solve = Callable[[str, Episode], Coroutine[Any, Any, object]]


class Ending(NamedTuple):
    answer: str | None
    failure: Failure | None = None
    flag: str | None = None


async def run_episode(
    solve: Solve,
    task: Task,
    tools: EpisodeTools,
    backend: Backend | None,
    *,
    key: EpisodeKey,
    meter: Meter,
    loops: EventLoops,
    source: Path,
    seed: int = 0,
    inputs: PatternInputs | None = None,
    history: Sequence[BaseMessage] = (),
    grader: Grader | None = None,
    oracle: Grader | None = None,
    probe: Callable[[str], Awaitable[bool]] | None = None,
    observer: Observer | None = None,
    scope: Scope | None = None,
    home: SharedThread | None = None,
    approver: Approver | None = None,
    changed: Callable[[], Awaitable[str | None]] | None = None,
) -> EpisodeRecord:
    """Run one episode and return its record. A failure is an outcome, and is not raised.

    Args:
        backend: Answers the model calls. None for a remote agent, which reports its own usage.
        key: Names the episode, and its protocol.
        source: The pattern's file, whose line a crash is reported at.
        history: What was said before the task's first question.
        grader: Gives the verdict. Without one, `correct` is None.
        oracle: Answers `episode.is_right`, for a pattern that is an upper bound.
        probe: Says whether a role's model still responds, after a call to it has timed out.
        scope: What the pattern's code runs in.
        home: The thread that the pattern was imported on.
        approver: Decides on requests for approval, in place of the task.
        changed: Says afterwards what is no longer as the run began with it, such as the model.
    """
    observer, loop_caller = observer or Observer(), LoopCaller()
    observer.started(key, oracle is not None)
    meter.on_step = observer.step
    inputs = inputs or PatternInputs()
    approvals = Approvals(meter, approver or task.approval, inputs.needs_approval)

    def with_prompt(request: Request) -> Request:
        if not (prompt := inputs.prompts.get(request.role)):
            return request
        known = {"instructions": inputs.full_instructions, "tools": episode.describe_tools()}
        if (messages := prompt.apply(request.messages, known)) is None:
            cause = f"the system message of its role {request.role} lacks the prompt to be replaced"
            meter.stop(ServerError(cause, MISCONFIGURED))
        return request.model_copy(update={"messages": messages})

    caller = ModelCaller(
        backend,
        PROTOCOLS[key.protocol if backend else "native"],
        MeteredTools(tools, meter, loops.tools, loop_caller, approvals),
        meter,
        [seed, key.suite, key.task, key.repeat],
        loop_caller,
        inputs.options,
        with_prompt,
        inputs.num_predict,
        inputs.answering_role,
    )

    async def is_right(answer: str) -> bool:
        assert oracle
        if meter.turn <= len(task.follow_ups):
            return True  # Only the last turn has an expected answer.
        so_far = _build_record(key, task, meter, Ending(answer), meter.elapsed())
        with meter.excluding_time():
            return await would_pass(so_far, task, tools, oracle)

    episode = Episode(caller, inputs, history, is_right if oracle else None)
    offered = list(caller.tools.specs.values()) if backend else []
    if inputs.answering_role:
        solve = partial(solve_with_last_call, solve, meter, offered)
    scope = scope or Scope("pattern")
    scope.excluding_time = tools.scope.excluding_time = meter.excluding_time
    loops.hangs.watch(scope, tools.scope)
    with loops.for_pattern(home) as thread:
        meter.start()
        # LangChain would upload every prompt if the environment had tracing switched on.
        with tracing_context(enabled=False):
            running = asyncio.wrap_future(
                thread.run(lambda: _run_turns(solve, source, task, episode, meter, offered), scope)
            )
        failure = None
        try:
            answer, failure = await _until_deadline(running, meter)
        finally:
            failure_of_meter = meter.stopped
            # Code that was abandoned may still be running, and must add no steps.
            meter.stopped = meter.stopped or Timeout("the episode is over")
            running.cancel()
            await loop_caller.close()
            latency, failure = meter.elapsed(), failure_of_meter or failure
            if episode.own_calls.kept:
                await in_thread(episode.own_calls.opened.close)
            waited = _waited_for_own_code(meter, failure)
            blocked = await loops.hangs.end([scope, tools.scope], waited, observer.warning)
    meter.close()

    ending = _ending(answer, ServerError(blocked, BLOCKED) if blocked else failure, meter, task)
    record = _build_record(key, task, meter, ending, latency, reported=backend is None)
    saw_examples = inputs.examples and backend and not meter.own_setup.own_prompt
    if saw_examples and copied_from(inputs.examples, record, _told(episode)):
        record.flags.append(COPIED_EXAMPLE)
    if grader:
        record.state, unread, fault = await read_state(tools)
        if unread:
            await loops.hangs.end([tools.scope], False, observer.warning)
        await grade_record(record, task, actions_grader(tools.tools, unread), grader)
        if fault and record.outcome == "grader_error":
            record = with_outside_fault(record, fault)
    if probe and record.stalled and not await probe(meter.model_steps[-1].role):
        record = as_server_error(record)
    if changed and record.outcome != "server_error" and (change := await changed()):
        record = with_outside_fault(record, ServerError(change, CHANGED))
    observer.finished(record)
    return record


def _told(episode: Episode) -> str:
    said = [message.text for message in episode.history if isinstance(message, HumanMessage)]
    return "\n".join([episode.instructions, episode.describe_tools(), *said])


def lost_episode(key: EpisodeKey, task: Task, meter: Meter, fault: ServerError) -> EpisodeRecord:
    """Return the record of an episode that an outside fault kept from starting."""
    record = _build_record(key, task, meter, Ending(None, fault), 0.0)
    store_answer_key(record, task)
    return record


def _waited_for_own_code(meter: Meter, failure: Failure | None) -> bool:
    """Say whether the deadline fell outside a model call, or a tool gave up waiting for a lock."""
    if isinstance(failure, Timeout) and not any(s.error == "abandoned" for s in meter.model_steps):
        return True
    slow = (
        s for s in meter.tool_steps if s.error == "tool_error" and s.duration_s > SLOW_FAILURE_S
    )
    return any(re.search("lock|busy|pool|time(d )?out|Empty", step.content, re.I) for step in slow)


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
            raise _as_failure(error, source) from error
        if not isinstance(answer, str | int | float):
            raise PatternError(f"{source.name}: solve returned {type(answer).__name__}, not text")
        if only_a_call(str(answer), offered):
            raise InvalidOutput("The answer is a tool call written as text.", "bad_tool_call")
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
    running: asyncio.Future[Any], meter: Meter
) -> tuple[str | None, Failure | None]:
    # The deadline moves while the server is being retried, so look at it again on waking.
    while not running.done() and (left := meter.budget.timeout - meter.elapsed()) > 0:
        await asyncio.wait([running], timeout=left)
    if not running.done():
        return None, meter.out_of_time()
    try:
        return running.result(), None
    except Failure as failure:
        return None, failure
    except Exception as error:
        return None, outside_fault(error) or PatternError(str(error))


def _ending(answer: str | None, failure: Failure | None, meter: Meter, task: Task) -> Ending:
    """Decide the ending. A failure discards the result, but keeps an answer proposed in time."""
    proposed = [a for a in meter.attempts if a.turn == 1 + len(task.follow_ups)]
    if proposed and isinstance(failure, BudgetExceeded | Timeout | ContextOverflow):
        return Ending(proposed[-1].answer, None, f"stood_at_{failure.outcome}")
    if failure:
        return Ending(None, failure)
    rejected = proposed and proposed[-1].answer == answer and proposed[-1].accepted is False
    return Ending(answer, None, "stood_at_attempt_cap" if rejected else None)


def _build_record(
    key: EpisodeKey,
    task: Task,
    meter: Meter,
    ending: Ending,
    latency: float,
    reported: bool = False,
) -> EpisodeRecord:
    """Return the record, with no verdict yet. `reported` takes the usage from the agent."""
    calls, failure = meter.model_steps, ending.failure
    usage = {
        "model_calls": len(calls),
        "tool_calls": len(meter.tool_steps),
        "input_tokens": total(call.input_tokens for call in calls),
        "output_tokens": total(call.output_tokens for call in calls),
    }
    if meter.own_setup.tool_calls == "unknown":
        usage["tool_calls"] = None
    if not calls and not reported:
        # It may have called a model of its own, so nothing shows that it cost nothing.
        usage = dict.fromkeys(usage) | {"tool_calls": usage["tool_calls"] or None}
    if reported:
        turns = [meter.reported.get(turn, Usage()) for turn in range(1, meter.turn + 1)]
        usage = {name: total(getattr(turn, name) for turn in turns) for name in usage}
    return EpisodeRecord(
        **key._asdict(),
        question=task.question,
        follow_ups=task.follow_ups,
        setup_hash=setup_hash(task),
        **task_labels(task),
        outcome=failure.outcome if failure else "answered",
        failure=failure.name if failure else None,
        error=str(failure) if failure else None,
        flags=[*sorted(meter.flags), *filter(None, [ending.flag]), *meter.host_flags],
        answer=ending.answer,
        correct=None,
        host=meter.host,
        concurrency=meter.concurrency,
        latency_s=latency,
        waiting_s=sum(call.waiting_s for call in calls),
        **usage,
        retries=sum(call.retries for call in calls),
        reloads=sum(call.reloaded for call in calls),
        own_setup=None if meter.own_setup == OwnSetup() else meter.own_setup,
        attempts=meter.attempts,
        steps=meter.steps,
    )


def task_labels(task: Task) -> dict[str, Any]:
    """Return the fields of a record that reports group it by."""
    reference_calls = None if task.reference is None else len(task.reference)
    return {"group": task.group, "tags": task.tags, "reference_calls": reference_calls}


def setup_hash(task: Task) -> str | None:
    return fingerprint([task.setup, task.data]) if task.setup or task.data else None


def as_server_error(record: EpisodeRecord) -> EpisodeRecord:
    """Relabel a time-out as a server error, so that it is retried and not scored."""
    return with_outside_fault(record, ServerError(record.error or "no reply in time", "stalled"))


def with_outside_fault(record: EpisodeRecord, fault: ServerError) -> EpisodeRecord:
    """Return the record without its answer and its verdict."""
    flags = [flag for flag in record.flags if not flag.startswith("stood_at_")]
    cause = {"outcome": fault.outcome, "failure": fault.name, "error": str(fault), "flags": flags}
    return record.model_copy(update=dict.fromkeys(["answer", "correct", "strict"]) | cause)
