"""What ChatOllama cannot say to the server, and what it would garble in the reply."""

import json
from contextlib import aclosing
from typing import Any

import httpx

from patternbench.hosts import bypasses_proxy

# ChatOllama evaluates string arguments, so "[1,2]" becomes a list and "{{1}}" raises. It leaves
# nested values alone, so a call's arguments pass through it under this key.
VERBATIM = "verbatim"
TIMEOUT = httpx.Timeout(None, connect=10).as_dict()


class ChatTransport(httpx.AsyncBaseTransport):
    def __init__(self, url: str) -> None:
        # Only a whole client finds the environment's proxy, and it costs far more per call.
        self._inner = (
            httpx.AsyncHTTPTransport(trust_env=False)
            if bypasses_proxy(url)
            else httpx.AsyncClient()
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
        return httpx.Response(200, content=json.dumps(_shield(response.json())))

    async def aclose(self) -> None:
        await self._inner.aclose()


def _shield(reply: dict[str, Any]) -> dict[str, Any]:
    if "error" in reply:
        raise httpx.RemoteProtocolError(str(reply["error"]))
    for call in reply.get("message", {}).get("tool_calls") or []:
        call["function"]["arguments"] = {VERBATIM: call["function"].get("arguments") or {}}
    return reply
