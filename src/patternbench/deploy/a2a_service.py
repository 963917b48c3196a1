"""Answer each A2A message with an episode, under the same budget and seeds as a run."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from a2a.helpers import get_message_text, new_task, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext, SimpleRequestContextBuilder
from a2a.server.context import ServerCallContext
from a2a.server.events import EventQueue
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import ListTasksRequest, ListTasksResponse, Task, TaskState
from a2a.utils.constants import TERMINAL_TASK_STATES
from a2a.utils.errors import (
    ContentTypeNotSupportedError,
    InvalidParamsError,
    UnsupportedOperationError,
)
from rich.console import Console

from patternbench.agents.a2a import EPISODE, USAGE
from patternbench.deploy.conversation import BLANK, Conversation
from patternbench.deploy.reply import readable
from patternbench.errors import IncompleteError
from patternbench.executors.local import LocalExecutor
from patternbench.job.connect import Connection
from patternbench.records.episode import EpisodeRecord, ModelStep, OutputStep, Step, Usage
from patternbench.records.events import Observer

# Limits on what callers can make the server hold. First, messages besides those being answered.
MAX_WAITING = 32
MAX_CONTEXTS = 100
MAX_IDLE_WORKERS = 8
# The earlier turns of a context that its pattern is given.
MAX_TURNS = 20
MAX_FINISHED_TASKS = 1000


class Busy(IncompleteError):
    """Too many messages are waiting."""


@dataclass
class Context:
    conversation: Conversation
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    # The messages that hold the lock or wait for it.
    users: int = 0


class Service:
    def __init__(self, connection: Connection) -> None:
        self.job, [self.arm] = connection.job, connection.manifest.plans[0].arms
        self.executor = LocalExecutor(self.job, connection.servers[0])
        self._has_world = any(suite.suite_tools.world for suite in self.job.suites.values())
        self._concurrency = self.job.settings.concurrency
        self._slots, self._admitted = asyncio.Semaphore(self._concurrency), 0
        # The one that was used longest ago comes first.
        self._contexts: dict[str, Context] = {}

    async def answer(
        self, context_id: str, question: str, observer: Observer
    ) -> tuple[EpisodeRecord, int]:
        """Return the episode, and which turn of its context it was. Raises IncompleteError."""
        if self._admitted >= self._concurrency + MAX_WAITING:
            raise Busy(f"{MAX_WAITING} messages are waiting already")
        self._admitted += 1
        try:
            async with self._hold(context_id) as conversation, self._slots:
                turn = conversation.turns + 1
                del conversation.history[: -2 * MAX_TURNS]
                # Nobody is there to approve a call.
                task = BLANK.model_copy(update={"question": question, "approval": False})
                record = await conversation.ask(task, observer)
                return await self.executor.checked_for_stall(record), turn
        finally:
            self._admitted -= 1

    @asynccontextmanager
    async def _hold(self, name: str) -> AsyncIterator[Conversation]:
        """Yield a context, to one message at a time. An unknown or a lost one begins anew."""
        new = Conversation(self.executor, self.arm)
        context = self._contexts[name] = self._contexts.pop(name, Context(new))
        context.users += 1
        try:
            idle = [other for other, kept in self._contexts.items() if not kept.users]
            surplus = idle[: max(0, len(self._contexts) - MAX_CONTEXTS)]
            for forgotten in [self._contexts.pop(other) for other in surplus]:
                await forgotten.conversation.aclose()
            # A World's state has to last. For other contexts, the history is enough.
            for other in [] if self._has_world else idle[len(surplus) : -MAX_IDLE_WORKERS]:
                if (kept := self._contexts.get(other)) and not kept.users:
                    await kept.conversation.aclose()
            async with context.lock:
                if await context.conversation.is_lost():
                    await context.conversation.aclose()
                    context.conversation = new
                yield context.conversation
        finally:
            context.users -= 1

    async def aclose(self) -> None:
        await asyncio.gather(*(kept.conversation.aclose() for kept in self._contexts.values()))
        await self.executor.aclose()


class StepQueue(Observer, asyncio.Queue[Step | None]):
    def step(self, step: Step) -> None:
        self.put_nowait(step)


class TaskExecutor(AgentExecutor):
    """Shows an episode as an A2A task. Callers learn what kind of step ran, not its content."""

    def __init__(self, service: Service, console: Console) -> None:
        self._service, self._console = service, console

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        task = _updater(context, event_queue)
        asked = [context.message] if context.message else []
        submitted = TaskState.TASK_STATE_SUBMITTED
        await event_queue.enqueue_event(
            new_task(task.task_id, task.context_id, submitted, history=asked)
        )
        lost = {EPISODE: {"outcome": "server_error"}}
        try:
            record, turn = await self._work(task, context.get_user_input())
        except Busy as error:
            await _set_status(task, TaskState.TASK_STATE_REJECTED, f"Busy: {error}.", lost)
        except Exception as error:
            await self._fail(task, "server_error", str(error), lost)
        else:
            metadata = _metadata(record, turn)
            if record.answer is None:
                await self._fail(task, record.outcome, record.error, metadata)
                return
            answer = self._service.job.marked_answer(record.answer)
            await task.add_artifact([new_text_part(answer)], name="answer", last_chunk=True)
            whole = readable(record.answer)
            said = None if whole == answer else task.new_agent_message([new_text_part(whole)])
            await task.update_status(TaskState.TASK_STATE_COMPLETED, said, metadata=metadata)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        # The SDK then cancels `execute`, and with it the episode.
        await _updater(context, event_queue).cancel()

    async def _work(self, task: TaskUpdater, question: str) -> tuple[EpisodeRecord, int]:
        await task.start_work()
        steps = StepQueue()
        running = asyncio.create_task(self._service.answer(task.context_id, question, steps))
        running.add_done_callback(lambda _: steps.put_nowait(None))
        try:
            while step := await steps.get():
                await _set_status(task, TaskState.TASK_STATE_WORKING, _describe(step))
            return running.result()
        finally:
            running.cancel()
            await asyncio.wait([running])

    async def _fail(
        self, task: TaskUpdater, outcome: str, cause: str | None, metadata: dict[str, Any]
    ) -> None:
        # The cause may quote a tool's result, a path or a host.
        self._console.print(f"Task {task.task_id}: {outcome}: {cause!r}", markup=False)
        await _set_status(task, TaskState.TASK_STATE_FAILED, f"No answer: {outcome}.", metadata)


def _updater(context: RequestContext, queue: EventQueue) -> TaskUpdater:
    assert context.task_id and context.context_id
    return TaskUpdater(queue, context.task_id, context.context_id)


async def _set_status(
    task: TaskUpdater, state: TaskState, text: str, metadata: dict[str, Any] | None = None
) -> None:
    message = task.new_agent_message([new_text_part(text)])
    await task.update_status(state, message, metadata=metadata)


def _describe(step: Step) -> str:
    if isinstance(step, ModelStep):
        return f"Called the model as {step.role}."
    if isinstance(step, OutputStep):
        return "Ran the model's code."
    # The name of a tool that does not exist is the model's own text.
    return f"Called {'an unknown tool' if step.error == 'unknown_tool' else step.tool}."


def _metadata(record: EpisodeRecord, turn: int) -> dict[str, Any]:
    usage = record.model_dump(include=set(Usage.model_fields))
    if "undercounted" in record.flags:
        usage |= {"input_tokens": None, "output_tokens": None}
    ending = {"outcome": record.outcome, "failure": record.failure, "turn": turn}
    if record.stuck_on:
        ending["stuck"] = ", ".join(record.stuck_on)
    return {USAGE: usage, EPISODE: ending}


class Questions(SimpleRequestContextBuilder):
    """Refuses messages that are not a question in text."""

    async def build(self, *arguments: Any, **named: Any) -> RequestContext:
        message = named["params"].message
        if message.task_id:
            raise UnsupportedOperationError("A task takes one message. Send its contextId alone.")
        # To answer without a file that was sent would be to answer another question.
        if not all(part.HasField("text") for part in message.parts):
            raise ContentTypeNotSupportedError("This agent reads text only.")
        if not get_message_text(message).strip():
            raise InvalidParamsError("The message is empty.")
        return await super().build(*arguments, **named)


class RecentTasks(InMemoryTaskStore):
    def __init__(self) -> None:
        super().__init__()
        self._finished: dict[str, ServerCallContext] = {}

    async def save(self, task: Task, context: ServerCallContext) -> None:
        await super().save(task, context)
        if task.status.state in TERMINAL_TASK_STATES:
            self._finished[task.id] = context
        if len(self._finished) > MAX_FINISHED_TASKS:
            oldest = next(iter(self._finished))
            await self.delete(oldest, self._finished.pop(oldest))

    async def list(self, params: ListTasksRequest, context: ServerCallContext) -> ListTasksResponse:
        # Callers are not told apart, so only a context's id shows whose tasks they are.
        if not params.context_id:
            raise InvalidParamsError("Give the contextId whose tasks you want.")
        return await super().list(params, context)
