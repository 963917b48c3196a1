"""Answer an agent's HTTP requests, in Ollama's or OpenAI's form, with metered model calls."""

import json
import re
from collections.abc import Callable
from concurrent.futures import CancelledError
from itertools import groupby
from typing import Any, NamedTuple
from uuid import uuid4

from pydantic import ValidationError

from patternbench.episode.failures import Failure, InvalidOutput, PatternError
from patternbench.episode.own_calls import OwnCalls
from patternbench.episode.replies import plain_json
from patternbench.records.episode import Call, Message, ModelStep, Request
from patternbench.records.manifest import Options

Json = dict[str, Any]
CHAT = re.compile(r"/(?:api/chat|api/generate|chat/completions)$")
MODEL = "patternbench"
# OpenAI's names for the run's options.
RENAMED = {"max_tokens": "num_predict", "max_completion_tokens": "num_predict"}
SAMPLERS = ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty", *RENAMED)
# So that a client which checks its server first finds one.
FIXED = {
    "/api/version": {"version": "0.24.0"},
    "/api/tags": {"models": [{"name": MODEL, "model": MODEL}]},
    "/api/show": {"capabilities": ["completion", "tools"], "model_info": {}, "template": ""},
    "/models": {"object": "list", "data": [{"id": MODEL, "object": "model"}]},
}


class Response(NamedTuple):
    status: int
    content_type: str
    body: bytes


class Endpoint:
    """`seen` gets each request with the step that answered it."""

    def __init__(
        self, calls: OwnCalls, seen: Callable[[Request, ModelStep], None] = lambda *_: None
    ) -> None:
        self._calls, self._seen = calls, seen

    def respond(self, path: str, data: bytes, role: str = "agent") -> Response:
        """Block until the model has replied. Every failure becomes an HTTP error."""
        if not CHAT.search(path):
            known = (body for end, body in FIXED.items() if path.endswith(end))
            if body := next(known, None):
                return _json(200, body)
            return self._error(
                404, PatternError(f"it asked for {path}, and only chat is forwarded")
            )
        try:
            asked = plain_json(json.loads(data))
            request = self._request(asked, role)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return self._error(400, PatternError(f"its request cannot be forwarded: {error}"))
        try:
            step = self._calls.model(request).result()
            self._seen(request, step)
        except (Failure, CancelledError) as error:
            return self._error(400, error if isinstance(error, Failure) else None)
        if step.error:
            unreadable = InvalidOutput(f"error parsing tool call: {step.content}", "bad_tool_call")
            return self._error(500, unreadable)
        self._calls.failure = None
        return _as_openai(step, asked) if path.endswith("completions") else _as_ollama(step, asked)

    def _error(self, status: int, failure: Failure | None) -> Response:
        self._calls.failure = failure
        return _json(status, {"error": str(failure or "the episode is over")})

    def _request(self, body: Json, role: str) -> Request:
        turns = body.get("messages")
        if "prompt" in body:
            system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
            turns = [
                *system,
                {"role": "user", "content": body["prompt"], "images": body.get("images")},
            ]
        options = {name: body[name] for name in SAMPLERS if name in body} | (
            body.get("options") or {}
        )
        stop = options.pop("stop", None) or body.get("stop") or []
        think = body.get("think", body.get("reasoning_effort"))
        return Request(
            role=role,
            messages=[_message(turn) for turn in _in_call_order(turns or [])],
            tools=[_tool(tool["function"]) for tool in body.get("tools") or []],
            format=_format(body),
            stop=[stop] if isinstance(stop, str) else stop,
            options=self._options(options | {"think": False if think == "none" else think}),
        )

    def _options(self, given: Json) -> Json:
        """Return the options that a run has too, and note the others."""
        options, setup = {}, self._calls.meter.own_setup
        for name, value in given.items():
            if value is not None:
                try:
                    known = RENAMED.get(name, name)
                    options[known] = getattr(Options.model_validate({known: value}), known)
                except ValidationError:
                    setup.ignored = sorted({*setup.ignored, name})
        return options


def _in_call_order(turns: list[Json]) -> list[Json]:
    """Sort tool results by their calls, since a `Request` pairs them by position."""
    places: dict[object, int] = {}
    ordered: list[Json] = []
    for is_result, group in groupby(turns, lambda turn: turn["role"] == "tool"):
        if is_result:
            ordered += sorted(group, key=lambda turn: places.get(turn.get("tool_call_id"), 0))
        else:
            ordered += group
            calls = ordered[-1].get("tool_calls") or []
            places = {call.get("id"): place for place, call in enumerate(calls)}
    return ordered


def _message(turn: Json) -> Message:
    content = turn.get("content") or ""
    parts = content if isinstance(content, list) else [{"text": content}]
    if turn.get("images") or not all("text" in part for part in parts):
        raise ValueError("only text is forwarded, and it has an image or a file")
    calls = []
    for function in (call["function"] for call in turn.get("tool_calls") or []):
        given = function.get("arguments") or {}
        calls.append(
            Call(
                tool=function["name"],
                arguments=json.loads(given) if isinstance(given, str) else given,
            )
        )
    return Message(
        role="system" if turn["role"] == "developer" else turn["role"],
        content="\n".join(part["text"] for part in parts),
        calls=calls,
        thinking=turn.get("thinking") or turn.get("reasoning_content") or "",
    )


def _tool(function: Json) -> Json:
    kept = {
        name: function[name] for name in ("name", "description", "parameters") if name in function
    }
    return {"type": "function", "function": {"name": function["name"]} | kept}


def _format(body: Json) -> Json | None:
    wanted = body.get("response_format") or {}
    if body.get("format") == "json" or wanted.get("type") == "json_object":
        return {"type": "object"}
    return body.get("format") or wanted.get("json_schema", {}).get("schema") or None


def _json(status: int, body: object) -> Response:
    return Response(status, "application/json", json.dumps(body).encode())


def _as_ollama(step: ModelStep, asked: Json) -> Response:
    calls = [{"function": {"name": call.tool, "arguments": call.arguments}} for call in step.calls]
    said = {"content": step.content, "thinking": step.thinking or None, "tool_calls": calls or None}
    start = {"model": asked.get("model", MODEL), "created_at": "1970-01-01T00:00:00Z"}
    end = start | {
        "done": True,
        "done_reason": step.done_reason or "stop",
        "prompt_eval_count": step.input_tokens,
        "eval_count": step.output_tokens,
    }

    def part(fields: Json) -> Json:
        if "prompt" in asked:
            return {"response": fields["content"]}
        return {
            "message": {"role": "assistant"} | {k: v for k, v in fields.items() if v is not None}
        }

    if asked.get("stream") is False:
        return _json(200, end | part(said))
    lines = [start | part(said) | {"done": False}, end | part({"content": ""})]
    return Response(
        200, "application/x-ndjson", "".join(f"{json.dumps(one)}\n" for one in lines).encode()
    )


def _as_openai(step: ModelStep, asked: Json) -> Response:
    message: Json = {"role": "assistant", "content": step.content}
    if step.thinking:
        message["reasoning_content"] = step.thinking
    if step.calls:
        message["tool_calls"] = [
            {
                "index": place,
                # From the request, since an agent may quote it in a prompt that a replay must
                # match.
                "id": f"call_{step.request[:8]}{place}",
                "type": "function",
                "function": {"name": call.tool, "arguments": json.dumps(call.arguments)},
            }
            for place, call in enumerate(step.calls)
        ]
    reason = "length" if step.done_reason == "length" else "tool_calls" if step.calls else "stop"
    inputs, outputs = step.input_tokens or 0, step.output_tokens or 0
    usage = {
        "prompt_tokens": inputs,
        "completion_tokens": outputs,
        "total_tokens": inputs + outputs,
    }
    start = {"id": f"chatcmpl-{uuid4().hex}", "created": 1, "model": asked.get("model", MODEL)}
    if not asked.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": reason}
        return _json(
            200, start | {"object": "chat.completion", "choices": [choice], "usage": usage}
        )
    chunks: list[Json] = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
    ]
    if (asked.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    events = [json.dumps(start | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    return Response(
        200, "text/event-stream", "".join(f"data: {e}\n\n" for e in [*events, "[DONE]"]).encode()
    )
