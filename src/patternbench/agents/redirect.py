"""Send the chat requests that a Runnable makes during an episode to that episode's endpoint.

Ollama's and OpenAI's clients both send through httpx, and a graph may hide its model in a closure.
So `send` is wrapped. Outside an episode, and for any other request, it is unchanged.
"""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from patternbench.agents.endpoint import CHAT, EMBEDDINGS, Response
from patternbench.base.hosts import is_loopback

Responder = Callable[[str, bytes], Response]
DEFAULT_PORTS = (None, 80, 443)


class Redirection(NamedTuple):
    responder: Responder
    # The run's server, as in a record's `host`.
    host: str | None


_current: ContextVar[Redirection | None] = ContextVar("redirection", default=None)
# A plain thread does not inherit the context, but its worker runs only one episode.
_for_threads: list[Redirection] = []


@contextmanager
def redirected(
    responder: Responder, for_threads: Responder, host: str | None = None
) -> Iterator[None]:
    """Requests for embeddings are redirected only if they were meant for `host`."""
    import httpx  # noqa: F401

    for name in sys.modules.keys() & {"httpx", "httpx2"}:
        _wrap(sys.modules[name])
    token = _current.set(Redirection(responder, host))
    _for_threads.append(fallback := Redirection(for_threads, host))
    try:
        yield
    finally:
        _for_threads.remove(fallback)
        _current.reset(token)


def _responder_for(request: Any) -> Responder | None:
    if not (found := _current.get() or next(reversed(_for_threads), None)):
        return None
    url = request.url
    if EMBEDDINGS.search(url.path) and found.host:
        server = urlsplit(f"//{found.host}")
        is_ours = _place(url.host, url.port) == _place(server.hostname or "", server.port)
        return found.responder if is_ours else None
    return found.responder if CHAT.search(url.path) else None


def _place(name: str, port: int | None) -> tuple[str, int | None]:
    return "localhost" if is_loopback(name) else name, None if port in DEFAULT_PORTS else port


async def _without_blocking(parts: Iterator[bytes]) -> AsyncIterator[bytes]:
    while part := await asyncio.to_thread(next, parts, b""):
        yield part


@cache
def _wrap(library: Any) -> None:
    send, send_async = library.Client.send, library.AsyncClient.send

    def answer(request: Any, status: int, kind: str, body: object) -> Any:
        return library.Response(
            status, headers={"content-type": kind}, content=body, request=request
        )

    @wraps(send)
    def redirect(client: Any, request: Any, **options: Any) -> Any:
        if not (responder := _responder_for(request)):
            return send(client, request, **options)
        response = answer(request, *responder(request.url.path, request.content))
        if not options.get("stream"):
            response.read()
        return response

    @wraps(send_async)
    async def redirect_async(client: Any, request: Any, **options: Any) -> Any:
        if not (responder := _responder_for(request)):
            return await send_async(client, request, **options)
        status, kind, body = await asyncio.to_thread(responder, request.url.path, request.content)
        parts = body if isinstance(body, bytes) else _without_blocking(body)
        response = answer(request, status, kind, parts)
        if not options.get("stream"):
            await response.aread()
        return response

    library.Client.send, library.AsyncClient.send = redirect, redirect_async
