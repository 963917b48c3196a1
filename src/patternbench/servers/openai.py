"""A server with OpenAI's API as a `ModelServer`: llama-server, vLLM, SGLang or LM Studio."""

import asyncio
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
from patternbench.records.episode import Embeddings, Piece, Reply, Request
from patternbench.records.manifest import ModelInfo, Options, ServerInfo
from patternbench.servers import ModelServer
from patternbench.servers.chat import LOAD_TIMEOUT_S, QUOTED_CHARS, error_reply, responds, warm_up
from patternbench.servers.embeddings import no_embeddings, read_embeddings
from patternbench.servers.grammar import within_grammar
from patternbench.servers.openai_bodies import count, extra_fields, standard_fields, to_reply
from patternbench.servers.streams import listener, whole_openai

Json = dict[str, Any]

QUICK = httpx.Timeout(30, connect=5)
# The episode's deadline is the only limit on a reply.
NO_LIMIT = httpx.Timeout(None, connect=10)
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
        self._root = self._url.removesuffix("/v1")
        self.address = display_host(self._url)
        self.label = self.address.partition("://")[2]
        self.is_remote = not bypasses_proxy(self._url)
        self._client: httpx.AsyncClient | None = None
        # The models for which the server refuses fields that OpenAI's own API lacks.
        self._standard_only: set[str] = set()
        self._listed = self._list_models()
        self._details = self._read_details()
        # By model, what a router said of it when it was first seen in memory.
        self._when_loaded: dict[str, Json] = {}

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
        # A router describes a model only while it is loaded, and a digest must not move.
        entry = {} if self._details.get("router") else self._listed[model]
        meta = _meta(entry)
        context = (
            meta.pop("n_ctx", None) or entry.get("max_model_len") or self._details.get("n_ctx")
        )
        # No server gives a digest of the weights, so this covers what it does say of them.
        identity = [model, entry.get("root"), meta, self._details.get("template")]
        return ModelInfo(
            digest=fingerprint(identity),
            # Whether they work is for the check-up to find.
            capabilities=["completion", "tools", "thinking"],
            context_size=count(context),
        )

    def tune(self, groups: Sequence[Sequence[str]], options: Options, concurrency: int) -> None:
        """Find out whether the server refuses fields that OpenAI's API lacks."""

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
            # llama-server takes any field. vLLM refuses some for Mistral's models.
            if self._maker(model) != "llamacpp":
                with suppress(TimeoutError):  # Loading the model reports that.
                    run_to_end(try_fields(model))

    async def load(self, models: Sequence[str], options: Options) -> dict[str, ModelInfo]:
        for model in models:
            await warm_up(model, self.backend(model, options))
        described = {model: self.fetch(model) for model in models}
        if self._details.get("router"):
            with suppress(IncompleteError):
                listed = await asyncio.to_thread(self._list_models)
                for model, info in described.items():
                    if meta := _meta(listed.get(model, {})):
                        self._when_loaded.setdefault(model, meta)
                        info.context_size = count(meta.get("n_ctx"))
        return described

    async def probe(self, model: str, options: Options) -> bool:
        return await responds(self.backend(model, options))

    async def unload(self, model: str) -> None:
        """Only a router can. A model that it held before the run may not load on demand."""
        if self._details.get("router") and not _is_loaded(self._listed[model]):
            with suppress(httpx.HTTPError):
                url = f"{self._root}/models/unload"
                await self._connection().post(url, json={"model": model}, timeout=QUICK)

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
            return no_embeddings(self._error_text(response), response)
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
                if now._listed and (model not in now._listed or self._differs(model, now)):
                    return f"{model} on {self.label} was replaced, or given another context size"
        return None

    async def aclose(self) -> None:
        if client := self._client:
            self._client = None
            await client.aclose()

    def _maker(self, model: str) -> str | None:
        return self._listed.get(model, {}).get("owned_by")

    def _differs(self, model: str, now: "OpenAIServer") -> bool:
        was, meta = self._when_loaded.get(model), _meta(now._listed[model])
        return now.fetch(model) != self.fetch(model) or bool(was and meta and meta != was)

    async def _complete(self, model: str, options: Options, request: Request, seed: int) -> Reply:
        body = self._body(model, options, request, seed)
        if request.render_only:
            return await self._render(body)
        reply = await self._post(body)
        if reply.error == "context_overflow" and "exceed_context_size" not in reply.content:
            # Unlike llama-server, vLLM and SGLang count the reply's limit against the context in
            # advance. With no limit, the reply gets the room that is left.
            del body["max_tokens"]
            reply = await self._post(body)
            reply.retries += 1
        if model in self._standard_only:
            reply.ignored = sorted(request.extra.get("options", {}))
        return reply

    def _body(self, model: str, options: Options, request: Request, seed: int) -> Json:
        if self._maker(model) == "llamacpp":
            request = request.model_copy(update={"format": within_grammar(request.format)})
        body = {"model": model, "seed": seed} | standard_fields(request, options)
        own = dict(request.extra)
        ollamas_options = own.pop("options", {})
        if model not in self._standard_only:
            body |= extra_fields(options, own.pop("chat_template_kwargs", {})) | ollamas_options
        return body | own

    async def _render(self, body: Json) -> Reply:
        """Return the prompt as the reply's text, or no text if the server does not show it."""

        async def post(path: str, **fields: bool) -> Any:
            response = await self._connection().post(self._root + path, json=body | fields)
            return response.raise_for_status().json()

        with suppress(httpx.HTTPError, ValueError, LookupError, TypeError):
            match self._maker(body["model"]):
                case "llamacpp":
                    return Reply(content=(await post("/apply-template"))["prompt"])
                case "vllm":
                    tokens = await post("/tokenize", return_token_strs=True)
                    return Reply(content="".join(tokens["token_strs"]))
                case _:  # It may be Ollama.
                    said = await post("/v1/chat/completions", _debug_render_only=True)
                    return Reply(content=said["_debug_info"]["rendered_template"])
        return Reply()

    async def _post(self, body: Json) -> Reply:
        if report := listener.get():
            body = body | {"stream": True, "stream_options": {"include_usage": True}}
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
            return error_reply(self._error_text(response), response.status_code, response.headers)
        try:
            reply = to_reply(response.json())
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
        makers = {entry.get("owned_by") for entry in self._listed.values()}
        with suppress(httpx.HTTPError, ValueError, LookupError, TypeError):
            if "vllm" in makers:
                return {"build": str(self._get(f"{self._root}/version").json()["version"])}
            if "llamacpp" in makers:
                props = self._get(f"{self._root}/props").json()
                if "role" in props and props["role"] == "router":
                    return {"build": str(props.get("build_info", "")), "router": True}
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


def _meta(entry: Json) -> Json:
    return dict(entry["meta"]) if isinstance(entry.get("meta"), dict) else {}


def _is_loaded(entry: Json) -> bool:
    return (entry.get("status") or {}).get("value") != "unloaded"
