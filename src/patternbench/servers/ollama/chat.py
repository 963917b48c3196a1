"""Answer an episode's model calls from Ollama, through ChatOllama."""

import json
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

import httpx
import ollama
from langchain_core.messages import AIMessage, BaseMessage, ChatMessage
from langchain_ollama import ChatOllama
from pydantic_core import to_jsonable_python

from patternbench.base.hosts import bypasses_proxy, tls_context
from patternbench.records.episode import Message, Reply, Request
from patternbench.records.manifest import ModelInfo, Options
from patternbench.servers.chat import call_ids, error_reply, with_calls
from patternbench.servers.grammar import within_grammar
from patternbench.servers.streams import listener, whole_ollama

# ChatOllama evaluates string arguments, so "[1,2]" becomes a list and "{{1}}" raises. It leaves
# nested values alone, so a call's arguments pass through it under this key.
VERBATIM = "verbatim"
TIMEOUT = httpx.Timeout(None, connect=10)
# Of an own agent's other fields, those that Ollama reads among its options, and beside them.
SAMPLERS = {*ollama.Options.model_fields, "min_p"}
FIELDS = {"logprobs", "top_logprobs", "options"}

# The request under way, for the transport to add what ChatOllama drops of it.
_sending: ContextVar[Request] = ContextVar("sending")


def thinking(options: Options, model: ModelInfo) -> bool | str:
    """Return what to send as `think`. gpt-oss takes levels only, and cannot stop thinking."""
    if model.family in ("gptoss", "gpt-oss") and isinstance(options.think, bool):
        return "medium" if options.think else "low"
    return options.think


class OllamaChat:
    """A `Backend` for one model on one server. It is slow to build, so keep it.

    `two_passes` says that with a format and thinking, the server generates twice and counts once.
    """

    def __init__(
        self, url: str, name: str, options: Options, think: bool | str, two_passes: bool = True
    ) -> None:
        self._two_passes = two_passes
        self._options = options.model_dump(exclude={"think"})
        self._transport = ChatTransport(url, think)
        self._chat = ChatOllama(
            base_url=url,
            model=name,
            # Or it would drop what a model thinks unasked. The transport sends the real setting.
            reasoning=True,
            # Longer than any tool should take, so that the model is never loaded on the clock.
            keep_alive="30m",
            cache=False,
            client_kwargs={"verify": tls_context()},
            async_client_kwargs={"transport": self._transport},
        )

    async def __call__(self, request: Request, seed: int) -> Reply:
        _sending.set(request)
        try:
            message = await self._chat.ainvoke(
                [_to_langchain(message) for message in request.messages],
                # A pattern's callbacks have already seen this call, as `episode.model`'s.
                {"callbacks": []},
                stream=False,
                options=request_options(request, self._options | {"seed": seed}),
                format=within_grammar(request.format),
            )
        except _ReadByTransport as read:
            return read.reply
        except (httpx.HTTPError, ConnectionError, ValueError) as error:
            return error_reply(str(error) or type(error).__name__, None)
        reply = _to_reply(message)
        reply.undercounted = bool(self._two_passes and request.format and reply.thinking)
        reply.ignored = sorted(request.extra.keys() - SAMPLERS - FIELDS)
        return reply

    async def close(self) -> None:
        await self._transport.aclose()


def request_options(request: Request, options: dict[str, object]) -> dict[str, object]:
    """Return the run's options, with those that are set for this one call."""
    own = {
        "stop": request.stop or None,
        "temperature": request.temperature,
        "num_predict": request.max_tokens,
    }
    return options | {name: value for name, value in own.items() if value is not None}


def _to_langchain(message: Message) -> BaseMessage:
    if not message.calls:
        return ChatMessage(role=message.role, content=message.content)
    calls = [{"name": call.tool, "args": call.arguments, "id": None} for call in message.calls]
    return AIMessage(message.content, tool_calls=calls)


def _to_reply(message: AIMessage) -> Reply:
    facts = message.response_metadata

    def seconds(name: str) -> float | None:
        return facts[name] / 1e9 if facts.get(name) else None

    reply = Reply(
        content=str(message.text),
        thinking=message.additional_kwargs.get("reasoning_content", ""),
        done_reason=facts.get("done_reason"),
        input_tokens=facts.get("prompt_eval_count") or None,
        output_tokens=facts.get("eval_count") or None,
        load_s=seconds("load_duration"),
        prefill_s=seconds("prompt_eval_duration"),
        decode_s=seconds("eval_duration"),
        logprobs=to_jsonable_python(facts.get("logprobs") or [], exclude_none=True),
        error=None if facts.get("done") else "repetition",
    )
    return with_calls(
        reply, [(call["name"], call["args"][VERBATIM]) for call in message.tool_calls]
    )


class _ReadByTransport(Exception):
    """Carries a reply past ChatOllama, which would drop its headers or its rendered prompt."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class ChatTransport(httpx.AsyncBaseTransport):
    """Sends the fields that ChatOllama lacks, and keeps it from altering a call's arguments."""

    def __init__(self, url: str, think: bool | str) -> None:
        self._think = think
        # Only a whole client finds the environment's proxy.
        self._client = httpx.AsyncClient(verify=tls_context(), trust_env=not bypasses_proxy(url))

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        body = _complete(json.loads(request.content), _sending.get()) | {"think": self._think}
        # ChatOllama always gets a whole reply, so that it is read in one way.
        body["stream"] = bool(report := listener.get())
        del request.headers["content-length"]
        request = httpx.Request(
            "POST",
            request.url,
            json=body,
            headers=request.headers,
            extensions={"timeout": TIMEOUT.as_dict()},
        )
        response = await self._client.send(request, stream=True)
        async with aclosing(response):
            if report and response.is_success:
                response = await whole_ollama(response, report)
            await response.aread()
        if not response.is_success:
            error = str(ollama.ResponseError(response.text).error)
            raise _ReadByTransport(error_reply(error, response.status_code, response.headers))
        if _sending.get().render_only and (debug := response.json().get("_debug_info")):
            raise _ReadByTransport(Reply(content=debug["rendered_template"]))
        # Half a surrogate pair is valid JSON, but no valid message.
        text = json.dumps(_wrap_arguments(response.json()), ensure_ascii=False)
        return httpx.Response(200, content=text.encode(errors="replace"))

    async def aclose(self) -> None:
        await self._client.aclose()


def _complete(body: dict[str, Any], request: Request) -> dict[str, Any]:
    """Add whole tool schemas, each result's tool name, and the thinking before each call."""
    # Without these two, an overflow silently drops the oldest messages: the question.
    body |= {"truncate": False, "shift": False}
    if request.render_only:
        body["_debug_render_only"] = True
    paired = zip(body["messages"], request.messages, call_ids(request.messages), strict=True)
    for sent, message, calls in paired:
        if message.role == "tool":
            sent["tool_name"] = calls[0].tool
        if message.thinking:
            sent["thinking"] = message.thinking
    extra = request.extra
    samplers = {name: value for name, value in extra.items() if name in SAMPLERS}
    options = body["options"] | samplers | extra.get("options", {})
    rest = {name: value for name, value in extra.items() if name not in SAMPLERS}
    return rest | body | {"tools": request.tools, "options": options}


def _wrap_arguments(reply: object) -> dict[str, Any]:
    if not isinstance(reply, dict):
        raise httpx.RemoteProtocolError(f"not a chat reply: {json.dumps(reply)[:200]}")
    if "error" in reply:
        raise httpx.RemoteProtocolError(str(reply["error"]))
    for call in reply.get("message", {}).get("tool_calls") or []:
        call["function"]["arguments"] = {VERBATIM: call["function"].get("arguments") or {}}
    return reply
