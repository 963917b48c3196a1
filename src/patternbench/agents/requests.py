"""Read an agent's chat request, in Ollama's form or OpenAI's, as a `Request`."""

import json
from itertools import groupby
from typing import Any

from pydantic import ValidationError

from patternbench.records.episode import Call, Message, Request
from patternbench.records.manifest import Options

Json = dict[str, Any]
# Other names for the run's options.
RENAMED = {
    "max_tokens": "num_predict",
    "max_completion_tokens": "num_predict",
    "repetition_penalty": "repeat_penalty",
}
# Fields that a `Request` has in its own form, or that only say how to deliver the reply.
READ = {
    *("model", "messages", "prompt", "system", "images", "tools", "format", "response_format"),
    *("options", "stop", "reasoning_effort", "stream", "stream_options", "keep_alive"),
}
# What the run decides: the seed, overflow, the template, and how the model is loaded.
THE_RUNS = {
    *("seed", "truncate", "shift", "raw", "template", "context", "suffix"),
    *("num_gpu", "main_gpu", "num_thread", "num_batch", "use_mmap"),
}
# Values that ask for nothing, and so leave a request's hash alone.
DEFAULTS = {
    **{"n": 1, "tool_choice": "auto", "frequency_penalty": 0},
    **dict.fromkeys(["logprobs", "raw", "truncate", "shift"], False),
}


def read_request(body: Json, role: str) -> tuple[Request, set[str]]:
    """Return the request, and the names of the fields that were left out of it."""
    turns = body.get("messages")
    if "prompt" in body:
        system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
        turns = [*system, {"role": "user", "content": body["prompt"], "images": body.get("images")}]
    nested = body.get("options") or {}
    stop = nested.get("stop") or body.get("stop") or []
    options, extra, ignored = _sort_fields(_with_think(body))
    own_options, extra_options, also_ignored = _sort_fields(nested)
    if not isinstance(n := extra.get("n", 1), int) or n < 1:
        raise ValueError(f"n is {n!r}, and not a number of choices")
    request = Request(
        role=role,
        messages=[_message(turn) for turn in _in_call_order(turns or [])],
        tools=[_tool(tool["function"]) for tool in body.get("tools") or []],
        format=_format(body),
        stop=[stop] if isinstance(stop, str) else stop,
        options=options | own_options,
        extra=extra | ({"options": extra_options} if extra_options else {}),
    )
    return request, ignored | also_ignored


def _with_think(body: Json) -> Json:
    """Give each way to switch thinking the run's name for it, which every server is sent."""
    template = dict(body.get("chat_template_kwargs") or {})
    switch = template.pop("enable_thinking", template.pop("thinking", None))
    think = body.get("think", body.get("reasoning_effort", switch))
    return body | {"think": False if think == "none" else think, "chat_template_kwargs": template}


def _sort_fields(fields: Json) -> tuple[Json, Json, set[str]]:
    """Return the options that a run has too, the fields to pass on, and the names of the rest."""
    options, extra, ignored = {}, {}, set()
    for name, value in fields.items():
        known = RENAMED.get(name, name)
        if name in READ or value in (None, "", [], {}, DEFAULTS.get(name)):
            continue
        if name in THE_RUNS:
            ignored.add(name)
        elif known not in Options.model_fields:
            extra[name] = value
        else:
            try:
                options[known] = getattr(Options.model_validate({known: value}), known)
            except ValidationError:
                ignored.add(name)
    return options, extra, ignored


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
