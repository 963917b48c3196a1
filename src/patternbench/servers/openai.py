"""A server with OpenAI's API as a `ModelServer`: llama-server, vLLM, SGLang or LM Studio."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import aclosing, suppress
from copy import copy
from functools import partial
from typing import Any

import httpx

from patternbench.base.hosts import (
    TOKEN_ENV,
    bypasses_proxy,
    display_host,
    is_openai,
    normalise_host,
    tls_context,
    token_from,
)
from patternbench.base.source import fingerprint
from patternbench.base.threads import run_to_end
from patternbench.episode.model import WARM_UP, Backend
from patternbench.errors import IncompleteError, InputError
from patternbench.records.episode import Embeddings, Message, Piece, Reply, Request
from patternbench.records.manifest import ModelInfo, Options, ServerInfo
from patternbench.servers import ModelServer
from patternbench.servers.chat import (
    LOAD_TIMEOUT_S,
    QUOTED_CHARS,
    call_ids,
    error_reply,
    responds,
    warm_up,
    with_calls,
)
from patternbench.servers.embeddings import no_embeddings, read_embeddings
from patternbench.servers.streams import listener, whole_openai

Json = dict[str, Any]

QUICK = httpx.Timeout(30, connect=5)
# The episode's deadline is the only limit on a reply.
NO_LIMIT = httpx.Timeout(None, connect=10)
# Finish reasons with which a server says that it gave up.
ABORTED = ("abort", "error", "server_interrupted")
# Servers by the `owned_by` of their models.
KNOWN = ("llamacpp", "vllm", "sglang")


class OpenAIServer(ModelServer):
    """It needs only `/v1/models` and `/v1/chat/completions`, and manages its own memory."""

    def __init__(self, address: str) -> None:
        self._url, _, variable = address.partition(TOKEN_ENV)
        self._variable, self._token = variable, token_from(variable) if variable else None
        # The name is not quoted, since it may be a token that was pasted there.
        if variable and not self._token:
            raise InputError(f"the environment variable that follows {TOKEN_ENV} is not set")
        self.address = display_host(self._url)
        self.label = self.address.partition("://")[2]
        self.is_remote = not bypasses_proxy(self._url)
        self._client: httpx.AsyncClient | None = None
        # The models for which the server refuses fields that OpenAI's own API lacks.
        self._standard_only: set[str] = set()
        self._listed = self._list_models()
        self._details = self._read_details()

    def identify(self) -> ServerInfo:
        makers = sorted({str(entry.get("owned_by") or "") for entry in self._listed.values()})
        known = [maker for maker in makers if maker in KNOWN]
        name = " ".join(
            [*(known or ["an OpenAI-compatible server"]), self._details.get("build", "")]
        )
        return ServerInfo(kind="openai", version=name.strip())

    def default_models(self) -> list[str]:
        if len(self._listed) != 1:
            raise InputError(f"name a model with -m. {self.address} has: {self._names()}")
        return list(self._listed)

    def models(self) -> list[str]:
        return sorted(self._listed)

    def fetch(self, model: str) -> ModelInfo:
        if model not in self._listed:
            raise InputError(f"{self.address} has no model {model!r}. It has: {self._names()}")
        entry = self._listed[model]
        meta = dict(entry["meta"]) if isinstance(entry.get("meta"), dict) else {}
        context = (
            meta.pop("n_ctx", None) or entry.get("max_model_len") or self._details.get("n_ctx")
        )
        # No server gives a digest of the weights, so this covers what it does say of them.
        identity = [model, entry.get("root"), meta, self._details.get("template")]
        return ModelInfo(
            digest=fingerprint(identity),
            # Whether they work is for the check-up to find.
            capabilities=["completion", "tools", "thinking"],
            context_size=_count(context),
        )

    def tune(self, groups: Sequence[Sequence[str]], options: Options, concurrency: int) -> None:
        """Find out whether a server of an unknown make refuses fields that OpenAI's API lacks."""

        async def try_fields(model: str) -> None:
            backend = self.backend(model, options)
            async with aclosing(self), asyncio.timeout(LOAD_TIMEOUT_S):
                if (await backend(WARM_UP, 0)).status not in (400, 422):
                    return
                self._standard_only.add(model)
                if (await backend(WARM_UP, 0)).error:
                    self._standard_only.remove(model)
                    return
            self.warnings.append(
                f"{model}: the server takes only OpenAI's own fields, so top_k, repeat_penalty "
                "and think are left at its own settings"
            )

        for model in dict.fromkeys(model for group in groups for model in group):
            if self._listed[model].get("owned_by") not in KNOWN:
                with suppress(TimeoutError):  # Loading the model reports that.
                    run_to_end(try_fields(model))

    async def load(self, models: Sequence[str], options: Options) -> dict[str, ModelInfo]:
        for model in models:
            await warm_up(model, self.backend(model, options))
        return {model: self.fetch(model) for model in models}

    async def probe(self, model: str, options: Options) -> bool:
        return await responds(self.backend(model, options))

    async def unload(self, model: str) -> None:
        """Do nothing, since the API has no way to."""

    def backend(self, model: str, options: Options) -> Backend:
        return partial(self._complete, model, options)

    async def embed(self, request: Json) -> Embeddings:
        makers = {entry.get("owned_by") for entry in self._listed.values()}
        # llama-server answers under any name, with whatever model it has.
        if "llamacpp" in makers and request["model"] not in self._listed:
            return Embeddings(error="no_model", content=f"it has: {self._names()}")
        body = {"input" if name == "prompt" else name: value for name, value in request.items()}
        response = await self._connection().post(f"{self._url}/embeddings", json=body)
        if not response.is_success:
            return no_embeddings(self._error_text(response), response.status_code)
        return read_embeddings(response)

    def changed(self, models: Sequence[str]) -> str | None:
        with suppress(IncompleteError, InputError):
            now = copy(self)
            now._listed = now._list_models()
            now._details = now._read_details()
            if self._details and not now._details:
                return None  # It is starting, and does not describe itself yet.
            if now.identify() != self.identify():
                return f"the server {self.label} was {self.identify()}, and is now {now.identify()}"
            for model in models:
                # llama-server answers under any name, with whatever model it has.
                if now._listed and (
                    model not in now._listed or now.fetch(model) != self.fetch(model)
                ):
                    return f"{model} on {self.label} was replaced, or given another context size"
        return None

    async def aclose(self) -> None:
        if client := self._client:
            self._client = None
            await client.aclose()

    async def _complete(self, model: str, options: Options, request: Request, seed: int) -> Reply:
        reply = await self._post(model, options, request, seed)
        if reply.error == "context_overflow" and (request.max_tokens or 0) > options.num_predict:
            # vLLM counts a suite's room for long replies against the context in advance.
            usual = request.model_copy(update={"max_tokens": None})
            reply = await self._post(model, options, usual, seed)
            reply.retries += 1
        if model in self._standard_only:
            reply.ignored = sorted(request.extra.get("options", {}))
        return reply

    async def _post(self, model: str, options: Options, request: Request, seed: int) -> Reply:
        body = {"model": model, "seed": seed} | _standard_fields(request, options)
        own = dict(request.extra)
        ollamas_options = own.pop("options", {})
        if model not in self._standard_only:
            body |= _extra_fields(options, own.pop("chat_template_kwargs", {})) | ollamas_options
        body |= own
        if report := listener.get():
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        url = f"{self._url}/chat/completions"
        try:
            async with self._connection().stream("POST", url, json=body) as response:
                is_stream = "event-stream" in response.headers.get("content-type", "")
                if report and is_stream and response.is_success:
                    response = await whole_openai(response, report)
                    report = None
                await response.aread()
        except (httpx.HTTPError, ValueError) as error:
            return error_reply(str(error) or type(error).__name__, None)
        if not response.is_success:
            return error_reply(self._error_text(response), response.status_code)
        try:
            reply = _to_reply(response.json())
        except (ValueError, LookupError, TypeError, AttributeError):
            return error_reply(f"not a chat completion: {self._error_text(response)}", None)
        if report and not reply.error:  # The server does not stream.
            report(Piece(reply.content, reply.thinking))
        return reply

    def _connection(self) -> httpx.AsyncClient:
        self._client = self._client or httpx.AsyncClient(timeout=NO_LIMIT, **self._http_options())
        return self._client

    def _http_options(self) -> Json:
        return {
            "headers": {"Authorization": f"Bearer {self._token}"} if self._token else {},
            "verify": tls_context(),
            "trust_env": self.is_remote,
        }

    def _get(self, url: str) -> httpx.Response:
        return httpx.get(url, timeout=QUICK, **self._http_options())

    def _list_models(self) -> dict[str, Json]:
        try:
            response = self._get(f"{self._url}/models")
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise IncompleteError(f"cannot reach {self.address}: {cause}") from error
        if response.status_code in (401, 403):
            advice = (
                f"Check {self._variable}" if self._token else f"Add {TOKEN_ENV}NAME to the host"
            )
            raise InputError(f"{self.address} gave HTTP {response.status_code}. {advice}.")
        try:
            return {str(entry["id"]): entry for entry in response.raise_for_status().json()["data"]}
        except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
            raise IncompleteError(
                f"{self.address}/models gave no list of models: HTTP {response.status_code}, "
                f"{self._error_text(response)[:200]!r}"
            ) from error

    def _read_details(self) -> Json:
        """Return what llama-server or vLLM says of itself outside the API, if it does."""
        root, makers = (
            self._url.removesuffix("/v1"),
            {e.get("owned_by") for e in self._listed.values()},
        )
        with suppress(httpx.HTTPError, ValueError, LookupError, TypeError):
            if "vllm" in makers:
                return {"build": str(self._get(f"{root}/version").json()["version"])}
            if "llamacpp" in makers:
                props = self._get(f"{root}/props").json()
                return {
                    "build": str(props["build_info"]),
                    "n_ctx": props["default_generation_settings"]["n_ctx"],
                    "template": props["chat_template"],
                }
        return {}

    def _error_text(self, response: httpx.Response) -> str:
        text = response.text
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            body = response.json()
            error = body.get("error", body)  # SGLang's is flat.
            text = error if isinstance(error, str) else f"{error['message']} ({error.get('type')})"
        # A server may quote a token that it refuses, and this text is stored.
        return (text.replace(self._token, "[token]") if self._token else text)[:QUOTED_CHARS]

    def _names(self) -> str:
        return ", ".join(self.models()) or "none"


def openai_server(host: str | None) -> OpenAIServer | None:
    """Connect to the host if its address is that of an OpenAI-compatible API."""
    address = normalise_host(host) if host else ""
    return OpenAIServer(address) if is_openai(address) else None


def _standard_fields(request: Request, options: Options) -> Json:
    schema = {"name": "reply", "schema": request.format}
    fields = {
        "messages": _to_messages(request.messages),
        "tools": request.tools or None,
        "response_format": request.format and {"type": "json_schema", "json_schema": schema},
        "stop": request.stop or None,
        "max_tokens": request.max_tokens or options.num_predict,
        "temperature": options.temperature if request.temperature is None else request.temperature,
        "top_p": options.top_p,
        "presence_penalty": options.presence_penalty,
        "frequency_penalty": 0,
        "stream": False,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _extra_fields(options: Options, template_kwargs: Json) -> Json:
    """Pin the other samplers and thinking, under each server's name for them."""
    think = options.think
    level = {"reasoning_effort": think} if isinstance(think, str) else {}
    switches = {"enable_thinking": bool(think), "thinking": bool(think)} | level
    return level | {
        "top_k": options.top_k or -1,
        "min_p": 0,
        "repeat_penalty": options.repeat_penalty,
        "repetition_penalty": options.repeat_penalty,
        "chat_template_kwargs": switches | template_kwargs,
    }


def _to_messages(messages: Sequence[Message]) -> list[Json]:
    converted = []
    for message, ids in zip(messages, call_ids(messages), strict=True):
        fields: Json = {"role": message.role, "content": message.content}
        if message.role == "tool":
            fields |= {"tool_call_id": ids[0].id, "name": ids[0].tool}
        elif message.calls:
            fields["tool_calls"] = [
                {
                    "id": made.id,
                    "type": "function",
                    "function": {
                        "name": call.tool,
                        "arguments": json.dumps(call.arguments, ensure_ascii=False),
                    },
                }
                for call, made in zip(message.calls, ids, strict=True)
            ]
        if message.thinking:
            fields["reasoning_content"] = message.thinking
        converted.append(fields)
    return converted


def _to_reply(body: Json) -> Reply:
    for reason in (choice.get("finish_reason") for choice in body["choices"]):
        if reason in ABORTED:
            return error_reply(f"the server ended the reply with {reason!r}", None)
    reply, *others = map(_read_choice, body["choices"])
    reply.other_choices = others
    usage = body.get("usage") or {}
    reply.input_tokens = _count(usage.get("prompt_tokens"))
    reply.output_tokens = _count(usage.get("completion_tokens"))
    # llama-server's and vLLM's own times, in milliseconds.
    times = (body.get("timings") or {}) | (body.get("metrics") or {})
    prefill = times.get("prompt_ms") or times.get("time_to_first_token_ms")
    decode = times.get("predicted_ms") or times.get("generation_time_ms")
    reply.prefill_s = prefill / 1000 if prefill else None
    reply.decode_s = decode / 1000 if decode else None
    return reply


def _read_choice(choice: Json) -> Reply:
    message, reason = choice["message"], choice.get("finish_reason")
    reply = Reply(
        content=message.get("content") or "",
        thinking=message.get("reasoning_content") or message.get("reasoning") or "",
        done_reason=reason,
        logprobs=(choice.get("logprobs") or {}).get("content") or [],
        error="repetition" if reason == "repetition" else None,
    )
    functions = [call.get("function") or {} for call in message.get("tool_calls") or []]
    if reason == "length":
        return reply  # Its last call is unfinished, and the reply counts as cut off.
    return with_calls(reply, [(one.get("name"), one.get("arguments")) for one in functions])


def _count(value: object) -> int | None:
    return value if isinstance(value, int) and value > 0 else None
