"""Answer an episode's model calls from Ollama, through ChatOllama."""

import json
import re
from contextlib import aclosing
from typing import Any

import httpx
from langchain_core.messages import AIMessage, BaseMessage, ChatMessage
from langchain_ollama import ChatOllama
from ollama import ResponseError

from patternbench.hosts import bypasses_proxy, tls_context
from patternbench.records.episode import Call, Message, Reply, ReplyError, Request
from patternbench.records.manifest import ModelInfo, Options

# ChatOllama evaluates string arguments, so "[1,2]" becomes a list and "{{1}}" raises. It leaves
# nested values alone, so a call's arguments pass through it under this key.
VERBATIM = "verbatim"
TIMEOUT = httpx.Timeout(None, connect=10).as_dict()
# Errors that are the model's or the pattern's doing. Sending the request again would not help.
CAUSES: dict[ReplyError, str] = {
    "context_overflow": r"exceeds the (available )?context|exceed_context_size",
    "repetition": r"repeat limit",
    "bad_tool_call": r"pars(e|ing).{0,40}tool.?call|tool.?call.{0,40}pars|XML syntax error",
}
WARM_UP = Request(role="warm-up", messages=[Message(role="user", content="Hi")])


def thinking(options: Options, model: ModelInfo) -> bool | str:
    """Return what to send as `think`. gpt-oss takes levels only, and cannot stop thinking."""
    if model.family == "gptoss" and isinstance(options.think, bool):
        return "medium" if options.think else "low"
    return options.think


class OllamaChat:
    """A `Backend` for one model on one server. It is slow to build, so keep it."""

    def __init__(self, url: str, name: str, options: Options, think: bool | str) -> None:
        self._options = options.model_dump(exclude={"think"})
        self._transport = ChatTransport(url)
        self._chat = ChatOllama(
            base_url=url,
            model=name,
            reasoning=think,
            # Longer than any tool should take, so that the model is never loaded on the clock.
            keep_alive="30m",
            cache=False,
            client_kwargs={"verify": tls_context()},
            async_client_kwargs={"transport": self._transport},
        )

    async def __call__(self, request: Request, seed: int) -> Reply:
        return await self._send(request, request_options(request, self._options | {"seed": seed}))

    async def warm_up(self) -> Reply:
        """Load the model with the run's own options, since a change would load it again."""
        return await self._send(WARM_UP, self._options | {"num_predict": 1})

    async def close(self) -> None:
        await self._transport.aclose()

    async def _send(self, request: Request, options: dict[str, object]) -> Reply:
        try:
            message = await self._chat.ainvoke(
                [_to_langchain(message) for message in request.messages],
                # A pattern's callbacks have already seen this call, as `episode.model`'s.
                {"callbacks": []},
                stream=False,
                options=options,
                format=request.format,
                tools=request.tools,
            )
        except ResponseError as error:
            return error_reply(
                str(error.error), error.status_code >= 500 or error.status_code == 429
            )
        except (httpx.HTTPError, ConnectionError, ValueError) as error:
            return error_reply(str(error) or type(error).__name__, temporary=True)
        return _to_reply(message)


def request_options(request: Request, options: dict[str, object]) -> dict[str, object]:
    """Return the run's options, with those that the pattern set for this one call."""
    own = {"stop": request.stop or None, "temperature": request.temperature}
    return options | {name: value for name, value in own.items() if value is not None}


def error_reply(text: str, temporary: bool) -> Reply:
    for cause, pattern in CAUSES.items():
        if re.search(pattern, text, re.IGNORECASE):
            return Reply(error=cause, content=text)
    return Reply(error="unavailable" if temporary else "refused", content=text)


def _to_langchain(message: Message) -> BaseMessage:
    if not message.calls:
        return ChatMessage(role=message.role, content=message.content)
    calls = [{"name": call.tool, "args": call.arguments, "id": None} for call in message.calls]
    return AIMessage(message.content, tool_calls=calls)


def _to_reply(message: AIMessage) -> Reply:
    facts = message.response_metadata

    def seconds(name: str) -> float | None:
        return facts[name] / 1e9 if facts.get(name) else None

    return Reply(
        content=str(message.text),
        thinking=message.additional_kwargs.get("reasoning_content", ""),
        calls=[Call(tool=c["name"], arguments=c["args"][VERBATIM]) for c in message.tool_calls],
        done_reason=facts.get("done_reason"),
        input_tokens=facts.get("prompt_eval_count") or None,
        output_tokens=facts.get("eval_count") or None,
        load_s=seconds("load_duration"),
        prefill_s=seconds("prompt_eval_duration"),
        decode_s=seconds("eval_duration"),
        error=None if facts.get("done") else "repetition",
    )


class ChatTransport(httpx.AsyncBaseTransport):
    """Sends the fields that ChatOllama lacks, and keeps it from altering a call's arguments."""

    def __init__(self, url: str) -> None:
        # Only a whole client finds the environment's proxy, and it costs far more per call.
        self._inner = (
            httpx.AsyncHTTPTransport(verify=tls_context())
            if bypasses_proxy(url)
            else httpx.AsyncClient(verify=tls_context())
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        # Without these two, an overflow silently drops the oldest messages: the question.
        body = json.loads(request.content) | {"truncate": False, "shift": False}
        del request.headers["content-length"]
        request = httpx.Request(
            "POST", request.url, json=body, headers=request.headers, extensions={"timeout": TIMEOUT}
        )
        inner = self._inner
        send = inner.send if isinstance(inner, httpx.AsyncClient) else inner.handle_async_request
        async with aclosing(await send(request)) as response:
            await response.aread()
        if not response.is_success:
            return httpx.Response(response.status_code, content=response.content)
        return httpx.Response(200, content=json.dumps(_wrap_arguments(response.json())))

    async def aclose(self) -> None:
        await self._inner.aclose()


def _wrap_arguments(reply: dict[str, Any]) -> dict[str, Any]:
    if "error" in reply:
        raise httpx.RemoteProtocolError(str(reply["error"]))
    for call in reply.get("message", {}).get("tool_calls") or []:
        call["function"]["arguments"] = {VERBATIM: call["function"].get("arguments") or {}}
    return reply
