"""A LangChain chat model from the user's program as a `ModelServer`."""

import asyncio
import json
from collections.abc import Iterable, Sequence
from functools import partial
from http import HTTPStatus
from typing import Any

import ollama
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.messages.tool import default_tool_parser
from langchain_core.runnables import Runnable
from langchain_ollama import ChatOllama
from langsmith import tracing_context

from patternbench.base.threads import in_thread
from patternbench.episode.model import Backend
from patternbench.records.episode import Call, Message, Piece, Reply, Request
from patternbench.records.manifest import ModelInfo, Options, ServerInfo
from patternbench.servers import ModelServer
from patternbench.servers.chat import call_ids, error_reply
from patternbench.servers.ollama.chat import request_options
from patternbench.servers.streams import Listener, listener

MESSAGE_TYPES = {"system": SystemMessage, "user": HumanMessage}


class ChatModelServer(ModelServer):
    """The user's program owns the model, so nothing is fetched, loaded or unloaded."""

    label = "chat model"

    def __init__(self, chat: BaseChatModel) -> None:
        self._chat = chat

    def identify(self) -> ServerInfo:
        return ServerInfo(version="")

    def default_models(self) -> list[str]:
        return [self._chat.get_name()]

    def fetch(self, model: str) -> ModelInfo:
        has_tools = type(self._chat).bind_tools is not BaseChatModel.bind_tools
        return ModelInfo(
            digest="", capabilities=["thinking", "tools"] if has_tools else ["thinking"]
        )

    async def load(self, models: Sequence[str], options: Options) -> dict[str, ModelInfo]:
        return {model: self.fetch(model) for model in models}

    async def probe(self, model: str, options: Options) -> bool:
        return True

    async def unload(self, model: str) -> None:
        """Do nothing."""

    def backend(self, model: str, options: Options) -> Backend:
        async def send(request: Request, seed: int) -> Reply:
            loop, report = asyncio.get_running_loop(), listener.get()

            def report_on_loop(piece: Piece) -> None:
                assert report
                loop.call_soon_threadsafe(report, piece)

            # On a thread, since the model's async client may belong to the user's own event loop.
            call = partial(self._call, request, seed, options, report_on_loop if report else None)
            return (await in_thread(call)).model_copy(update={"ignored": request.extra_names})

        return send

    def _call(
        self, request: Request, seed: int, options: Options, report: Listener | None
    ) -> Reply:
        try:
            chat: Runnable[Any, AIMessage] = self._chat
            if request.tools:
                chat = self._chat.bind_tools(request.tools)
            with tracing_context(enabled=False):
                arguments = self._arguments(request, seed, options)
                messages = to_langchain(request.messages)
                if not report:
                    return _to_reply(chat.invoke(messages, **arguments))
                arguments.pop("stream", None)
                if hasattr(self._chat, "stream_usage"):  # ChatOpenAI counts only if asked to.
                    arguments["stream_usage"] = True
                return _to_reply(_joined(chat.stream(messages, **arguments), report))
        except Exception as error:
            # Clients share no base class for their errors, and have done their own retries.
            return error_reply(f"{type(error).__name__}: {error}", HTTPStatus.BAD_REQUEST)

    def _arguments(self, request: Request, seed: int, options: Options) -> dict[str, Any]:
        chat = self._chat
        if not isinstance(chat, ChatOllama):
            given = {"stop": request.stop or None, "temperature": request.temperature}
            return {name: value for name, value in given.items() if value is not None}
        # What the user set on the model overrides the run's options.
        own = {name: getattr(chat, name, None) for name in ollama.Options.model_fields}
        own = {name: value for name, value in own.items() if value is not None}
        chosen = options.model_dump(exclude={"think"}) | {"seed": seed} | own
        request = request.model_copy(update={"stop": [*(chat.stop or []), *request.stop]})
        return {
            "options": request_options(request, chosen),
            "format": request.format,
            "reasoning": options.think if chat.reasoning is None else chat.reasoning,
            "stream": False,
        }


def to_langchain(messages: Sequence[Message]) -> list[BaseMessage]:
    converted: list[BaseMessage] = []
    for message, ids in zip(messages, call_ids(messages), strict=True):
        if message.role == "assistant":
            calls = [
                {"name": call.tool, "args": call.arguments, "id": made.id}
                for call, made in zip(message.calls, ids, strict=True)
            ]
            extra = {"reasoning_content": message.thinking} if message.thinking else {}
            converted.append(AIMessage(message.content, tool_calls=calls, additional_kwargs=extra))
        elif message.role == "tool":
            converted.append(ToolMessage(message.content, tool_call_id=ids[0].id, name=ids[0].tool))
        else:
            converted.append(MESSAGE_TYPES[message.role](message.content))
    return converted


def _joined(stream: Iterable[AIMessage], report: Listener) -> AIMessage:
    chunks = []
    for chunk in stream:
        report(Piece(str(chunk.text), chunk.additional_kwargs.get("reasoning_content") or ""))
        if not isinstance(chunk, AIMessageChunk):
            return chunk  # The model cannot stream.
        chunks.append(chunk)
    whole = add_ai_message_chunks(*chunks)
    # A chunk would complete arguments that were cut off, so they are read again.
    written = [
        {"function": {"name": call["name"], "arguments": call["args"] or "{}"}}
        for call in whole.tool_call_chunks
    ]
    whole.tool_calls, whole.invalid_tool_calls = default_tool_parser(written)
    return whole


def _to_reply(message: AIMessage) -> Reply:
    facts, usage = message.response_metadata, message.usage_metadata
    unreadable = message.invalid_tool_calls and not message.tool_calls
    return Reply(
        content=json.dumps(message.invalid_tool_calls) if unreadable else str(message.text),
        thinking=message.additional_kwargs.get("reasoning_content") or "",
        calls=[Call(tool=call["name"], arguments=call["args"]) for call in message.tool_calls],
        done_reason=facts.get("done_reason") or facts.get("finish_reason"),
        input_tokens=usage["input_tokens"] or None if usage else None,
        output_tokens=usage["output_tokens"] or None if usage else None,
        error="bad_tool_call" if unreadable else None,
    )
