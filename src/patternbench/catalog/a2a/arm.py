"""Put a task's turns to an agent, in one context."""

import asyncio
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import httpx
from a2a.client import Client
from a2a.helpers import new_text_message
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    Role,
    SendMessageRequest,
    StreamResponse,
    Task,
)
from a2a.utils.errors import A2AError, InvalidParamsError, TaskNotFoundError

from patternbench.catalog.a2a.agent import Agent
from patternbench.catalog.a2a.turn import QUOTED_CHARS, Turn
from patternbench.catalog.patterns import Pattern
from patternbench.episode.episode import Episode
from patternbench.episode.failures import Failure, InvalidOutput, PatternError, ServerError

CANCEL_TIMEOUT_S = 2
# Polls are this share of the time so far apart, which bounds what they add to the latency.
POLL_SHARE, POLL_LEAST_S, POLL_MOST_S = 0.05, 0.02, 1.0
# With these the agent itself fails a message. Any other status means that it never got it.
ITS_OWN_STATUSES = (400, 413, 422, 500)


def find_agent(address: str) -> Pattern:
    agent = Agent(address)
    conversations: dict[int, Conversation] = {}

    async def solve(question: str, episode: Episode) -> str:
        if id(episode) not in conversations:
            conversations[id(episode)] = Conversation(agent)
            weakref.finalize(episode, conversations.pop, id(episode))
        turn = await conversations[id(episode)].say(question)
        episode.report_usage(turn.usage())
        return turn.answer()

    return Pattern(agent.name, Path(__file__), solve, {"agent card": agent.card_hash}, remote=True)


class Conversation:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._context_id = ""
        # The task in which the agent has asked a question, or an empty one.
        self._waiting = Task()

    async def say(self, text: str) -> Turn:
        turn = Turn(self._waiting)
        try:
            async with self._agent.connect() as client:
                await self._open(client, text, turn)
                await _poll(client, turn)
        except A2AError as error:
            raise self._as_failure(error) from error
        finally:
            if turn.task.id and not turn.settled:
                # On a thread, since the episode's loop stops with the run's last episode.
                work = self._cancel(turn.task.id)
                threading.Thread(target=asyncio.run, args=[work], daemon=False).start()
        self._context_id = turn.context_id or self._context_id
        self._waiting = turn.task if turn.asks else Task()
        return turn

    async def _open(self, client: Client, text: str, turn: Turn) -> None:
        # Many agents do not say which context they made, so one is proposed. Some refuse that.
        proposed, self._context_id = not self._context_id, self._context_id or str(uuid4())
        try:
            await self._send(client, text, turn)
        except InvalidParamsError:
            if not proposed or turn.task.id:
                raise
            self._context_id = ""
            await self._send(client, text, turn)

    async def _send(self, client: Client, text: str, turn: Turn) -> None:
        message = new_text_message(
            text, context_id=self._context_id, task_id=self._waiting.id, role=Role.ROLE_USER
        )
        async for event in client.send_message(SendMessageRequest(message=message)):
            turn.hear(event)
            if turn.settled:
                return

    async def _cancel(self, task_id: str) -> None:
        with suppress(A2AError, TimeoutError):
            async with asyncio.timeout(CANCEL_TIMEOUT_S), self._agent.connect() as client:
                await client.cancel_task(CancelTaskRequest(id=task_id))

    def _as_failure(self, error: A2AError) -> Failure:
        cause = error.__cause__
        if isinstance(cause, httpx.RequestError):
            return ServerError(f"cannot reach {self._agent.name}: {cause!r}", "unavailable")
        if isinstance(error, TaskNotFoundError):
            return ServerError(f"{self._agent.name} has lost the task", "unavailable")
        if isinstance(cause, httpx.HTTPStatusError):
            status = cause.response.status_code
            advice = f": {self._agent.login_advice}" if status in (401, 403) else ""
            if status not in ITS_OWN_STATUSES:
                return ServerError(f"{self._agent.name} gave HTTP {status}{advice}", "unavailable")
        return PatternError(f"{type(error).__name__}: {error}"[:QUOTED_CHARS], "agent_error")


async def _poll(client: Client, turn: Turn) -> None:
    """For an agent that does not stream, or whose stream ended before its task did."""
    began = time.perf_counter()
    while not turn.settled:
        if not turn.task.id:
            raise InvalidOutput("the agent sent neither a message nor a task", "empty")
        pause = POLL_SHARE * (time.perf_counter() - began)
        await asyncio.sleep(min(max(pause, POLL_LEAST_S), POLL_MOST_S))
        task = await client.get_task(GetTaskRequest(id=turn.task.id, history_length=0))
        turn.hear(StreamResponse(task=task))
