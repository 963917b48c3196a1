"""Which messages become tasks, and how long tasks are kept."""

from typing import Any

from a2a.helpers import get_message_text
from a2a.server.agent_execution import RequestContext, SimpleRequestContextBuilder
from a2a.server.context import ServerCallContext
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import Task
from a2a.utils.constants import TERMINAL_TASK_STATES
from a2a.utils.errors import (
    ContentTypeNotSupportedError,
    InvalidParamsError,
    UnsupportedOperationError,
)

from patternbench.serve import limits


class Questions(SimpleRequestContextBuilder):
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
        if len(self._finished) > limits.FINISHED_TASKS:
            oldest = next(iter(self._finished))
            await self.delete(oldest, self._finished.pop(oldest))
