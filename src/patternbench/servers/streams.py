"""Read a server's stream into the body that it would have sent whole, reporting each piece."""

import json
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from typing import Any

import httpx

from patternbench.records.episode import Piece
from patternbench.servers.chat import read_content

Json = dict[str, Any]
Listener = Callable[[Piece], None]
# Where it is set, a backend asks for a stream, and calls this on the event loop with each piece.
listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
# The fields of a message or a call that arrive in pieces.
TEXTS = ("content", "thinking", "reasoning", "name", "arguments")


async def whole_ollama(response: httpx.Response, report: Listener) -> httpx.Response:
    message: Json = {"role": "assistant", "content": ""}
    last: Json = {}
    logprobs: list[Json] = []
    async for line in _lines(response):
        last = json.loads(line)
        if not isinstance(last, dict):
            return httpx.Response(200, content=line)
        if "error" in last:
            return httpx.Response(last.get("status") or 500, content=line)
        part = last.get("message") or {}
        report(Piece(part.get("content") or "", part.get("thinking") or ""))
        _add_texts(message, part)
        message.setdefault("tool_calls", []).extend(part.get("tool_calls") or [])
        logprobs += last.get("logprobs") or []
    if not last:
        raise httpx.RemoteProtocolError("the stream was empty")
    whole = last | {"message": message, "logprobs": logprobs or None}
    return httpx.Response(200, content=json.dumps(whole))


async def whole_openai(response: httpx.Response, report: Listener) -> httpx.Response:
    """Only the first choice is reported."""
    body: Json = {}
    choices: dict[int, Json] = {}
    async for line in _lines(response):
        field, _, data = (part.strip() for part in line.partition(b":"))
        if data == b"[DONE]":
            break
        if field not in (b"data", b"error"):
            continue
        chunk = json.loads(data)
        if field == b"error" or chunk.get("error") or chunk.get("object") == "error":
            error = chunk.get("error") or chunk
            code = error.get("code", 0) if isinstance(error, dict) else 0
            return httpx.Response(code if code in range(400, 600) else 500, content=data)
        body |= {name: value for name, value in chunk.items() if value}
        for part in chunk.get("choices") or []:
            index, delta = part.get("index") or 0, part.get("delta") or {}
            _add_to_choice(choices.setdefault(index, {"message": {}, "calls": {}}), part)
            if not index:
                report(read_content(delta))
    else:
        if not choices or not all(choice.get("finish_reason") for choice in choices.values()):
            raise httpx.RemoteProtocolError("the stream ended before the reply did")
    for choice in choices.values():
        choice["message"]["tool_calls"] = [{"function": one} for one in choice["calls"].values()]
    body["choices"] = [choices[index] for index in sorted(choices)]
    return httpx.Response(200, content=json.dumps(body))


def _add_to_choice(choice: Json, part: Json) -> None:
    delta, calls = part.get("delta") or {}, choice["calls"]
    content, thinking = read_content(delta)
    _add_texts(choice["message"], {"content": content, "reasoning": thinking})
    for call in delta.get("tool_calls") or []:
        _add_texts(calls.setdefault(call.get("index", len(calls)), {}), call.get("function") or {})
    if logprobs := (part.get("logprobs") or {}).get("content"):
        choice.setdefault("logprobs", {"content": []})["content"] += logprobs
    choice["finish_reason"] = part.get("finish_reason") or choice.get("finish_reason")


def _add_texts(whole: Json, part: Json) -> None:
    for name in TEXTS:
        if text := part.get(name):
            whole[name] = whole[name] + text if name in whole else text


async def _lines(response: httpx.Response) -> AsyncIterator[bytes]:
    """httpx's own `aiter_lines` also splits at U+2028 and the like, which a reply may hold."""
    rest = b""
    async for data in response.aiter_bytes():
        *lines, rest = (rest + data).split(b"\n")
        for line in filter(bytes.strip, lines):
            yield line
    if rest.strip():
        yield rest
