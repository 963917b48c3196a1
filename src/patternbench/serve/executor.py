"""An episode as an A2A task. Callers learn what kind of step ran, and never what it held."""

import asyncio
from typing import Any

from a2a.helpers import new_task, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.tasks import TaskUpdater
from a2a.types import TaskState
from rich.console import Console

from patternbench.catalog.a2a.conventions import EPISODE, USAGE
from patternbench.records.episode import EpisodeRecord, ModelStep, Step, Usage
from patternbench.serve.service import Busy, Service


class Executor(AgentExecutor):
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
            await _tell(task, TaskState.TASK_STATE_REJECTED, f"Busy: {error}.", lost)
        except Exception as error:
            await self._fail(task, "server_error", str(error), lost)
        else:
            metadata = _metadata(record, turn)
            if record.answer is None:
                await self._fail(task, record.outcome, record.error, metadata)
                return
            await task.add_artifact([new_text_part(record.answer)], name="answer", last_chunk=True)
            await task.update_status(TaskState.TASK_STATE_COMPLETED, metadata=metadata)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        # The SDK then cancels `execute`, and with it the episode.
        await _updater(context, event_queue).cancel()

    async def _work(self, task: TaskUpdater, question: str) -> tuple[EpisodeRecord, int]:
        await task.start_work()
        steps: asyncio.Queue[Step | None] = asyncio.Queue()
        playing = asyncio.create_task(
            self._service.answer(task.context_id, question, steps.put_nowait)
        )
        playing.add_done_callback(lambda _: steps.put_nowait(None))
        try:
            while step := await steps.get():
                await _tell(task, TaskState.TASK_STATE_WORKING, _describe(step))
            return playing.result()
        finally:
            playing.cancel()
            await asyncio.wait([playing])

    async def _fail(
        self, task: TaskUpdater, outcome: str, cause: str | None, metadata: dict[str, Any]
    ) -> None:
        # The cause may quote a tool's result, a path or a host.
        self._console.print(f"Task {task.task_id}: {outcome}: {cause!r}", markup=False)
        await _tell(task, TaskState.TASK_STATE_FAILED, f"No answer: {outcome}.", metadata)


def _updater(context: RequestContext, queue: EventQueue) -> TaskUpdater:
    assert context.task_id and context.context_id
    return TaskUpdater(queue, context.task_id, context.context_id)


async def _tell(
    task: TaskUpdater, state: TaskState, text: str, metadata: dict[str, Any] | None = None
) -> None:
    message = task.new_agent_message([new_text_part(text)])
    await task.update_status(state, message, metadata=metadata)


def _describe(step: Step) -> str:
    if isinstance(step, ModelStep):
        return f"Called the model as {step.role}."
    # The name of a tool that does not exist is the model's own text.
    return f"Called {'an unknown tool' if step.error == 'unknown_tool' else step.tool}."


def _metadata(record: EpisodeRecord, turn: int) -> dict[str, Any]:
    usage = record.model_dump(include=set(Usage.model_fields))
    if "undercounted" in record.flags:
        usage |= {"input_tokens": None, "output_tokens": None}
    ending = {"outcome": record.outcome, "failure": record.failure, "turn": turn}
    return {USAGE: usage, EPISODE: ending}
