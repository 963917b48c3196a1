"""Tell a caller's LangChain callbacks of an episode's model calls, tool calls and reply."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any
from uuid import uuid4

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManager
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import get_async_callback_manager_for_config
from langgraph.pregel._messages import StreamMessagesHandler

from patternbench.episode.model import ai_message
from patternbench.episode.tools import Observation, RunTool
from patternbench.records.episode import Call, Reply, Request
from patternbench.servers.chat_model import to_langchain

# Starts a coroutine where the caller's own code runs.
Dispatch = Callable[[Callable[[], Any]], Awaitable[Any]]
OnToken = Callable[[str], Awaitable[None]]


class Callbacks:
    def __init__(self, config: RunnableConfig, dispatch: Dispatch) -> None:
        self._dispatch = dispatch
        self._manager = get_async_callback_manager_for_config(config)
        self.listening = bool(self._manager.handlers)
        # A graph's stream of messages is read by end users, so it gets only the reply.
        self._readers = self._manager.copy()
        readers = [h for h in self._manager.handlers if isinstance(h, StreamMessagesHandler)]
        self._readers.set_handlers([*readers])
        self._manager.handlers = [h for h in self._manager.handlers if h not in readers]
        self._reply: AsyncCallbackManagerForLLMRun | None = None
        self.message_id = str(uuid4())

    async def show(self, text: str) -> None:
        """Add text to the reply in a calling graph's stream of messages."""
        if text and self._readers.handlers:
            if not self._reply:
                [self._reply] = await self._tell(self._readers.on_chat_model_start, {}, [[]])
            await self._token(self._reply, self.message_id, text)

    async def call_model(
        self, model: str, request: Request, send: Callable[[OnToken], Awaitable[Reply]]
    ) -> Reply:
        manager, messages = self._manager.copy(), [to_langchain(request.messages)]
        manager.add_metadata({"ls_model_type": "chat", "ls_model_name": model})
        [run] = await self._tell(
            manager.on_chat_model_start,
            {"name": request.role},
            messages,
            name=request.role,
            invocation_params=request.model_dump(include={"tools", "format", "stop"}),
        )
        async with self._reporting(run.on_llm_error):
            reply = await send(partial(self._token, run, str(run.run_id)))
        if reply.error:
            await self._tell(run.on_llm_error, RuntimeError(f"{reply.error}: {reply.content}"))
        else:
            message = ai_message(reply.content, reply.calls, reply)
            message.id = str(run.run_id)
            message.response_metadata = {"model_name": model, "done_reason": reply.done_reason}
            generation = ChatGeneration(message=message)
            await self._tell(run.on_llm_end, LLMResult(generations=[[generation]]))
        return reply

    async def call_tool(self, call: Call, make: RunTool) -> Observation:
        run = await self._tell(
            self._manager.on_tool_start,
            {"name": call.tool},
            str(call.arguments),
            name=call.tool,
            inputs=call.arguments,
        )
        # The tool's own run is this one, so the handlers hear only of its children.
        children = CallbackManager([], run.inheritable_handlers, run.parent_run_id)
        async with self._reporting(run.on_tool_error):
            text, error = await make({"callbacks": children, "run_id": run.run_id})
        if error:
            await self._tell(run.on_tool_error, RuntimeError(text))
        else:
            await self._tell(run.on_tool_end, text, name=call.tool)
        return text, error

    async def _tell(self, method: Callable[..., Any], *values: object, **named: object) -> Any:
        work = partial(method, *values, **named)
        return await (self._dispatch(work) if self.listening else work())

    async def _token(self, run: AsyncCallbackManagerForLLMRun, message: str, text: str) -> None:
        chunk = ChatGenerationChunk(message=AIMessageChunk(content=text, id=message))
        await self._tell(run.on_llm_new_token, text, chunk=chunk)

    @asynccontextmanager
    async def _reporting(self, on_error: Callable[..., Any]) -> AsyncIterator[None]:
        try:
            yield
        except (Exception, asyncio.CancelledError) as error:
            # A caller that has given up may have stopped or closed its loop.
            with suppress(RuntimeError, TimeoutError):
                await asyncio.wait_for(self._tell(on_error, error), 1)
            raise
