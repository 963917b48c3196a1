"""What ChatOllama cannot say to the server, and what it would garble in the reply."""

import json
from typing import Any

import httpx

from patternbench.ollama.host import bypasses_proxy

# ChatOllama evaluates string arguments, so "[1,2]" becomes a list and "{{1}}" raises. It leaves
# nested values alone, so a call's arguments pass through it under this key.
VERBATIM = "verbatim"


class ChatTransport(httpx.AsyncBaseTransport):
    def __init__(self, url: str) -> None:
        self._client = httpx.AsyncClient(trust_env=not bypasses_proxy(url))

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        # Without these two, an overflow silently drops the oldest messages: the question.
        body = json.loads(request.content) | {"truncate": False, "shift": False}
        headers = {name: v for name, v in request.headers.items() if name != "content-length"}
        timeout = httpx.Timeout(None, connect=10)
        response = await self._client.post(request.url, json=body, headers=headers, timeout=timeout)
        if not response.is_success:
            return httpx.Response(response.status_code, content=response.content)
        return httpx.Response(200, content=json.dumps(_shield(response.json())))

    async def aclose(self) -> None:
        await self._client.aclose()


def _shield(reply: dict[str, Any]) -> dict[str, Any]:
    if "error" in reply:
        raise httpx.RemoteProtocolError(str(reply["error"]))
    for call in reply.get("message", {}).get("tool_calls") or []:
        call["function"]["arguments"] = {VERBATIM: call["function"].get("arguments") or {}}
    return reply
