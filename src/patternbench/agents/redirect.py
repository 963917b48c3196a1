"""Send the chat requests that a Runnable makes during an episode to that episode's endpoint.

Ollama's and OpenAI's clients both send through httpx, and a graph may hide its model in a closure.
So `send` is wrapped. Outside an episode, and for any other request, it is unchanged.
"""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from patternbench.agents.endpoint import CHAT, Response

Responder = Callable[[str, bytes], Response]
_responder: ContextVar[Responder | None] = ContextVar("responder", default=None)
# A plain thread does not inherit the context, but its worker runs only one episode.
_for_threads: list[Responder] = []


@contextmanager
def redirected(responder: Responder, for_threads: Responder) -> Iterator[None]:
    import httpx  # noqa: F401

    for name in sys.modules.keys() & {"httpx", "httpx2"}:
        _wrap(sys.modules[name])
    token = _responder.set(responder)
    _for_threads.append(for_threads)
    try:
        yield
    finally:
        _for_threads.remove(for_threads)
        _responder.reset(token)


def _responder_for(request: Any) -> Responder | None:
    responder = _responder.get() or next(reversed(_for_threads), None)
    return responder if CHAT.search(request.url.path) else None


@cache
def _wrap(library: Any) -> None:
    send, send_async = library.Client.send, library.AsyncClient.send

    def answer(request: Any, responder: Responder) -> Any:
        status, kind, body = responder(request.url.path, request.content)
        return library.Response(
            status, headers={"content-type": kind}, content=body, request=request
        )

    @wraps(send)
    def redirect(client: Any, request: Any, **options: Any) -> Any:
        if responder := _responder_for(request):
            return answer(request, responder)
        return send(client, request, **options)

    @wraps(send_async)
    async def redirect_async(client: Any, request: Any, **options: Any) -> Any:
        if responder := _responder_for(request):
            return await asyncio.to_thread(answer, request, responder)
        return await send_async(client, request, **options)

    library.Client.send, library.AsyncClient.send = redirect, redirect_async
