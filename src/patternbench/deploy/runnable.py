"""`Agent`: the LangChain Runnable that `patternbench.agent` returns."""

import asyncio
import contextvars
import logging
import os
import weakref
from collections.abc import Coroutine, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, aclosing, contextmanager
from functools import partial
from typing import Any, Self, TypeVar

from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableConfig, get_config_list

from patternbench.base.threads import CallThread, run_to_end
from patternbench.deploy.conversation import BLANK, Conversation
from patternbench.episode.approvals import Approver
from patternbench.errors import IncompleteError, InputError, OutsideFault
from patternbench.executors.local import LocalExecutor
from patternbench.job.connect import Connection
from patternbench.records.episode import EpisodeRecord, Outcome
from patternbench.records.events import Observer

# A question, or a conversation that ends with one, in any form that LangChain takes for messages.
Question = str | PromptValue | list[Any]
Result = TypeVar("Result")


class EpisodeError(Exception):
    """An episode ended with no answer. `record` has its steps, unless it could not start."""

    def __init__(self, outcome: Outcome, cause: str, record: EpisodeRecord | None = None) -> None:
        super().__init__(outcome, cause, record)
        self.outcome, self.cause, self.record = outcome, cause, record

    def __str__(self) -> str:
        return f"{self.outcome}: {self.cause}"


class Agent(Runnable[Question, str]):
    """Each call is one episode, with fresh tools. It returns the answer, or raises EpisodeError."""

    def __init__(
        self, connection: Connection, opened: ExitStack, approve: Approver | None = None
    ) -> None:
        self._approve = approve or (lambda call: False)
        job = self._job = connection.job
        [self._arm] = connection.manifest.plans[0].arms
        self.name = self._arm.pattern
        # One loop for all calls, since the server's connections belong to the loop that made them.
        self._thread = CallThread().start()
        self._executor = LocalExecutor(job, connection.servers[0])
        # An episode's clock must not run while it waits in the server's queue.
        self._slots = asyncio.Semaphore(job.settings.concurrency)
        self._calls: set[Future[str]] = set()
        self._process = os.getpid()
        opened.callback(_stop, self._thread, self._executor, self._calls)
        self._close = weakref.finalize(self, _close_in, self._process, opened)

    def invoke(self, input: Question, config: RunnableConfig | None = None, **kwargs: Any) -> str:
        def answer(question: Question) -> str:
            with self._call(question, None) as future:
                return future.result()

        return self._call_with_config(answer, input, config)

    async def ainvoke(
        self, input: Question, config: RunnableConfig | None = None, **kwargs: Any
    ) -> str:
        # Async tools may use clients that belong to the caller's loop.
        return await self._ainvoke(input, config, asyncio.get_running_loop())

    def batch(
        self,
        inputs: list[Question],
        config: RunnableConfig | list[RunnableConfig] | None = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[str]:
        """Answer each question. Unlike in LangChain's thread pool, Ctrl-C ends all of them."""
        results: list[Any] = []
        configs = get_config_list(config, len(inputs))

        async def answer_all() -> None:
            calls = map(partial(self._ainvoke, tool_loop=None), inputs, configs)
            results.extend(await asyncio.gather(*calls, return_exceptions=return_exceptions))

        run_to_end(answer_all())
        return results

    def close(self) -> None:
        """End running calls, and stop any private server. This also happens at exit."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def _ainvoke(
        self,
        input: Question,
        config: RunnableConfig | None,
        tool_loop: asyncio.AbstractEventLoop | None,
    ) -> str:
        async def answer(question: Question) -> str:
            with self._call(question, tool_loop) as future:
                return await asyncio.wrap_future(future)

        result: str = await self._acall_with_config(answer, input, config)
        return result

    @contextmanager
    def _call(
        self, question: Question, tool_loop: asyncio.AbstractEventLoop | None
    ) -> Iterator[Future[str]]:
        """Start an episode, and end it if the caller stops waiting."""
        if os.getpid() != self._process:
            raise InputError("an agent cannot be used after a fork: make one in each process")
        if not self._close.alive:
            raise InputError("this agent is closed")
        future = _run_on(self._thread.loop, self._answer(_as_messages(question), tool_loop))
        self._calls.add(future)
        try:
            if not self._close.alive:  # It was closed just now, before the call was listed.
                future.cancel()
            yield future
        except (CancelledError, asyncio.CancelledError):
            if self._close.alive:
                raise
            raise InputError("this agent was closed during the call") from None
        finally:
            future.cancel()
            self._calls.discard(future)

    async def _answer(
        self, messages: list[BaseMessage], tool_loop: asyncio.AbstractEventLoop | None
    ) -> str:
        task = BLANK.model_copy(update={"question": str(messages[-1].text)})
        conversation = Conversation(self._executor, self._arm, messages[:-1], self._approve)
        async with self._slots, aclosing(conversation):
            try:
                record = await conversation.ask(task, Observer(), tool_loop)
            except (IncompleteError, OutsideFault) as error:
                raise EpisodeError("server_error", str(error)) from error
        if record.stalled:
            self._executor.forget_loaded()
        if record.answer is None:
            raise EpisodeError(record.outcome, record.error or "", record)
        for name in record.stuck_on:
            logging.getLogger(__name__).warning(
                f"The agent was stuck ({name}), and answered from the tool results that it had."
            )
        return self._job.shipped(record.answer)


def _as_messages(question: Question) -> list[BaseMessage]:
    problem = InputError("give a question as text, or a list of messages that ends with the user's")
    if isinstance(question, PromptValue):
        question = question.to_messages()
    if not isinstance(question, str | list):
        raise problem
    try:
        messages = convert_to_messages([question] if isinstance(question, str) else question)
    except (ValueError, NotImplementedError) as error:
        raise problem from error
    if not messages or not isinstance(messages[-1], HumanMessage) or not messages[-1].text.strip():
        raise problem
    return messages


def _run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, Result]) -> Future[Result]:
    # In an empty context, or a calling graph's checkpointer and limits would apply to the pattern.
    return contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, loop)


def _stop(thread: CallThread, executor: LocalExecutor, calls: set[Future[str]]) -> None:
    for call in list(calls):
        call.cancel()
    _run_on(thread.loop, executor.aclose()).add_done_callback(lambda _: thread.close())


def _close_in(process: int, opened: ExitStack) -> None:
    # A forked child that exits must not stop its parent's server.
    if os.getpid() == process:
        opened.close()
