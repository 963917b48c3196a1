"""The bodies of a chat completion in OpenAI's API: the request's fields, and the reply."""

import json
from collections.abc import Sequence
from typing import Any

from patternbench.records.episode import Message, Reply, Request
from patternbench.records.manifest import Options
from patternbench.servers.chat import call_ids, error_reply, read_content, with_calls

Json = dict[str, Any]

# Finish reasons with which a server says that it gave up.
ABORTED = ("abort", "error", "server_interrupted", "content_filter")


def standard_fields(request: Request, options: Options) -> Json:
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


def extra_fields(options: Options, template_kwargs: Json) -> Json:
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


def to_reply(body: Json) -> Reply:
    for reason in (choice.get("finish_reason") for choice in body["choices"]):
        if reason in ABORTED:
            return error_reply(f"the server ended the reply with {reason!r}", None)
    reply, *others = map(_read_choice, body["choices"])
    reply.other_choices = others
    usage = body.get("usage") or {}
    reply.input_tokens = count(usage.get("prompt_tokens"))
    reply.output_tokens = count(usage.get("completion_tokens"))
    # llama-server's and vLLM's own times, in milliseconds.
    times = (body.get("timings") or {}) | (body.get("metrics") or {})
    prefill = times.get("prompt_ms") or times.get("time_to_first_token_ms")
    decode = times.get("predicted_ms") or times.get("generation_time_ms")
    reply.prefill_s = prefill / 1000 if prefill else None
    reply.decode_s = decode / 1000 if decode else None
    return reply


def _read_choice(choice: Json) -> Reply:
    message, reason = choice["message"], choice.get("finish_reason")
    content, thinking = read_content(message)
    reply = Reply(
        content=content,
        thinking=thinking,
        done_reason=reason,
        logprobs=(choice.get("logprobs") or {}).get("content") or [],
        error="repetition" if reason == "repetition" else None,
    )
    functions = [call.get("function") or {} for call in message.get("tool_calls") or []]
    if reason == "length":
        return reply  # Its last call is unfinished, and the reply counts as cut off.
    return with_calls(reply, [(one.get("name"), one.get("arguments")) for one in functions])


def count(value: object) -> int | None:
    return value if isinstance(value, int) and value > 0 else None
