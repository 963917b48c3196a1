"""`Agent`: the LangChain Runnable that `patternbench.agent` returns."""

import asyncio
import contextvars
import logging
import os
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, aclosing, contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from langchain_core.messages import AIMessage
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableConfig, get_config_list

from patternbench.base.threads import CallThread, run_to_end
from patternbench.deploy.call import AgentCall
from patternbench.deploy.conversation import BLANK, Conversation
from patternbench.deploy.history import Chat, messages_of_state, read_chat
from patternbench.deploy.reply import AgentReply, ShownText, readable
from patternbench.episode.approvals import Approver
from patternbench.errors import IncompleteError, InputError, OutsideFault
from patternbench.executors.local import LocalExecutor
from patternbench.job.connect import Connection
from patternbench.records.episode import EpisodeRecord, Outcome

# A question, a conversation that ends with one, or a graph's state with such `messages`.
Question = str | PromptValue | list[Any] | Mapping[str, Any]
Result = TypeVar("Result")
# How many Worlds are kept for calls that wait at an interrupt.
MAX_WAITING_WORLDS = 100


class EpisodeError(Exception):
    """An episode ended with no answer. `record` has its steps, unless it could not start."""

    def __init__(self, outcome: Outcome, cause: str, record: EpisodeRecord | None = None) -> None:
        super().__init__(outcome, cause, record)
        self.outcome, self.cause, self.record = outcome, cause, record

    def __str__(self) -> str:
        return f"{self.outcome}: {self.cause}"


class Agent(Runnable[Question, Any]):
    """Each call is one episode, with fresh tools.

    It returns an `AgentReply` or, for a graph's state, an update. Or it raises EpisodeError.
    """

    def __init__(
        self, connection: Connection, opened: ExitStack, approve: Approver | None = None
    ) -> None:
        self._approve = approve
        job = self._job = connection.job
        [self._arm] = connection.manifest.plans[0].arms
        self.name = self._arm.pattern
        pattern = job.patterns[self.name]
        # Anyone else's pattern may change what its model wrote.
        self._answering_role = pattern.answering_role if pattern.code.is_builtin else None
        self._has_world = any(suite.suite_tools.world for suite in job.suites.values())
        # One loop for all calls, since the server's connections belong to the loop that made them.
        self._thread = CallThread().start()
        self._executor = LocalExecutor(job, connection.servers[0])
        # An episode's clock must not run while it waits in the server's queue.
        self._slots = asyncio.Semaphore(job.settings.concurrency)
        self._calls: set[Future[Any]] = set()
        # A checkpointer cannot hold a World. These are by `Interrupts.key`, the oldest first.
        self._waiting: dict[str, Conversation] = {}
        self._process = os.getpid()
        opened.callback(_stop, self._thread, self._executor, self._calls, self._waiting)
        self._close = weakref.finalize(self, _close_in, self._process, opened)

    def invoke(self, input: Question, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        def answer(question: Question, run_manager: object, config: RunnableConfig) -> Any:
            with self._start(question, config, None) as future:
                return future.result()

        return self._call_with_config(answer, input, config)

    async def ainvoke(
        self, input: Question, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        # Async tools and callbacks may use clients that belong to the caller's loop.
        return await self._ainvoke(input, config, asyncio.get_running_loop())

    def stream(
        self, input: Question, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        """Yield the reply in pieces. One that only reports a step or a raw token is empty."""

        def pieces(_: object, run_manager: object, config: RunnableConfig) -> Iterator[Any]:
            queue: SimpleQueue[Any] = SimpleQueue()
            with self._start(input, config, None, queue.put) as future:
                future.add_done_callback(lambda _: queue.put(None))
                yield from iter(queue.get, None)
                yield future.result()

        yield from self._transform_stream_with_config(iter([input]), pieces, config)

    async def astream(
        self, input: Question, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        async def inputs() -> AsyncIterator[Question]:
            yield input

        async def pieces(
            _: object, run_manager: object, config: RunnableConfig
        ) -> AsyncIterator[Any]:
            loop, queue = asyncio.get_running_loop(), asyncio.Queue[Any]()

            def put(piece: AgentReply) -> None:
                loop.call_soon_threadsafe(queue.put_nowait, piece)

            with self._start(input, config, loop, put) as future:
                result = asyncio.wrap_future(future)
                result.add_done_callback(lambda _: queue.put_nowait(None))
                while (piece := await queue.get()) is not None:
                    yield piece
                yield await result

        stream: Any = self._atransform_stream_with_config(inputs(), pieces, config)
        async with aclosing(stream):
            async for piece in stream:
                yield piece

    def batch(
        self,
        inputs: list[Question],
        config: RunnableConfig | list[RunnableConfig] | None = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[Any]:
        """Answer each question. Unlike in LangChain's thread pool, Ctrl-C ends all of them."""
        results: list[Any] = []
        configs = get_config_list(config, len(inputs))

        async def answer_all() -> None:
            calls = map(partial(self._ainvoke, loop=None), inputs, configs)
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
        self, input: Question, config: RunnableConfig | None, loop: asyncio.AbstractEventLoop | None
    ) -> Any:
        async def answer(question: Question, run_manager: object, config: RunnableConfig) -> Any:
            with self._start(question, config, loop) as future:
                return await asyncio.wrap_future(future)

        return await self._acall_with_config(answer, input, config)

    @contextmanager
    def _start(
        self,
        question: Question,
        config: RunnableConfig,
        loop: asyncio.AbstractEventLoop | None,
        put: Callable[[AgentReply], object] | None = None,
    ) -> Iterator[Future[Any]]:
        """Start an episode, and end it if the caller stops waiting.

        `put` gets each piece of the reply but the last, which is then the result.
        """
        if os.getpid() != self._process:
            raise InputError("an agent cannot be used after a fork: make one in each process")
        if not self._close.alive:
            raise InputError("this agent is closed")
        chat, is_node = read_chat(question), messages_of_state(question) is not None
        shown = ShownText(self._answering_role)
        put = None if is_node else put
        model_of = partial(self._job.model_of, self._arm)
        call = AgentCall(config, loop, self._approve, model_of, shown, put, self._slots)
        future = _run_on(self._thread.loop, self._answer(chat, call, is_node))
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
            if call.interrupts:
                call.interrupts.close()

    async def _answer(self, chat: Chat, call: AgentCall, is_node: bool) -> Any:
        await call.resume(chat.question)
        try:
            record = await self._run(chat, call)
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
        text, value = readable(record.answer), self._job.marked_answer(record.answer)
        rest = await call.finish(text)
        if is_node:
            name = call.callbacks.message_id
            message = AIMessage(text, id=name, response_metadata={"value": value})
            return {"messages": [message]}
        return AgentReply.of(rest if call.put else text, value=value, record=record)

    async def _run(self, chat: Chat, call: AgentCall) -> EpisodeRecord:
        """Run the episode to its end, or raise the interrupt at which it waits."""
        task = BLANK.model_copy(update={"question": chat.question})
        key = call.interrupts.key if call.interrupts else ""
        conversation = self._waiting.pop(key, None)
        if not conversation and self._has_world and call.journal.has_tool_results:
            raise InputError("this call cannot be resumed: its World is not in this process")
        conversation = conversation or Conversation(
            self._executor, self._arm, chat.history, chat.instructions
        )
        try:
            await call.take_slot()
            record = await call.journal.until_paused(conversation.ask(task, call, call))
            if not record and self._has_world:
                self._waiting[key] = conversation
                if len(self._waiting) > MAX_WAITING_WORLDS:
                    await self._waiting.pop(next(iter(self._waiting))).aclose()
        finally:
            call.free_slot()
            if key not in self._waiting:
                await conversation.aclose()
            await call.save()
        return record or await call.interrupt()


def _run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, Result]) -> Future[Result]:
    # In an empty context, or a calling graph's checkpointer and limits would apply to the pattern.
    return contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, loop)


def _stop(
    thread: CallThread,
    executor: LocalExecutor,
    calls: set[Future[Any]],
    waiting: dict[str, Conversation],
) -> None:
    async def close() -> None:
        while waiting:
            await waiting.popitem()[1].aclose()
        await executor.aclose()

    for call in list(calls):
        call.cancel()
    _run_on(thread.loop, close()).add_done_callback(lambda _: thread.close())


def _close_in(process: int, opened: ExitStack) -> None:
    # A forked child that exits must not stop its parent's server.
    if os.getpid() == process:
        opened.close()
