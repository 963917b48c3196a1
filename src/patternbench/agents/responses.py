"""Write replies in the form that an agent asked in: Ollama's or OpenAI's, whole or streamed."""

import json
import struct
from base64 import b64decode
from collections.abc import Sequence
from typing import Any
from uuid import uuid4

from patternbench.records.episode import Embeddings, ModelStep, Piece, Reply

Json = dict[str, Any]
MODEL = "patternbench"


def choices_of(steps: Sequence[ModelStep]) -> list[Reply]:
    return [choice for step in steps for choice in (step, *step.other_choices)]


class OllamaForm:
    stream_type = "application/x-ndjson"

    def __init__(self, asked: Json) -> None:
        self.streams = asked.get("stream") is not False
        self._is_chat = "prompt" not in asked
        self._start = {"model": asked.get("model", MODEL), "created_at": "1970-01-01T00:00:00Z"}

    def whole(self, steps: Sequence[ModelStep]) -> Json:
        [step] = steps
        return self._line(Piece(step.content, step.thinking), step) | self._counts(step)

    def piece(self, piece: Piece) -> str:
        return self._event(self._line(piece))

    def end(self, steps: Sequence[ModelStep]) -> str:
        [step] = steps
        calls = self._event(self._line(Piece(), step)) if step.calls else ""
        return calls + self._event(self._line(Piece()) | self._counts(step))

    def error(self, message: str) -> str:
        return self._event({"error": message})

    def _line(self, piece: Piece, with_calls: Reply | None = None) -> Json:
        made = with_calls.calls if with_calls else []
        calls = [{"function": {"name": call.tool, "arguments": call.arguments}} for call in made]
        rest = _given(thinking=piece.thinking, tool_calls=calls)
        message = {"role": "assistant", "content": piece.content} | rest
        said = {"message": message} if self._is_chat else {"response": piece.content}
        return self._start | said | {"done": False}

    def _counts(self, step: ModelStep) -> Json:
        return _given(logprobs=step.logprobs) | {
            "done": True,
            "done_reason": step.done_reason or "stop",
            "prompt_eval_count": step.input_tokens,
            "eval_count": step.output_tokens,
        }

    def _event(self, line: Json) -> str:
        return f"{json.dumps(line)}\n"


class OpenAIForm:
    stream_type = "text/event-stream"

    def __init__(self, asked: Json) -> None:
        self.streams = bool(asked.get("stream"))
        self._with_usage = (asked.get("stream_options") or {}).get("include_usage")
        model = asked.get("model", MODEL)
        self._start = {"id": f"chatcmpl-{uuid4().hex}", "created": 1, "model": model}
        # Some clients join the roles of a stream's pieces, so only the first has one.
        self._has_role: set[int] = set()

    def whole(self, steps: Sequence[ModelStep]) -> Json:
        choices = [
            {"index": index, "message": {"role": "assistant"} | _said(one, steps[0])} | _ending(one)
            for index, one in enumerate(choices_of(steps))
        ]
        body = {"object": "chat.completion", "choices": choices, "usage": _usage(steps)}
        return self._start | body

    def piece(self, piece: Piece) -> str:
        return self._delta(0, _given(content=piece.content, reasoning_content=piece.thinking))

    def end(self, steps: Sequence[ModelStep]) -> str:
        events = []
        for index, choice in enumerate(choices_of(steps)):
            # The first choice's text has been sent.
            rest = choice if index else Reply(calls=choice.calls)
            events.append(self._delta(index, _said(rest, steps[0])))
            events.append(self._delta(index, {}, **_ending(choice)))
        if self._with_usage:
            events.append(self._chunk(choices=[], usage=_usage(steps)))
        return "".join([*events, "data: [DONE]\n\n"])

    def error(self, message: str) -> str:
        return f"data: {json.dumps({'error': {'message': message}})}\n\n"

    def _delta(self, index: int, delta: Json, **ending: object) -> str:
        role = {} if index in self._has_role else {"role": "assistant"}
        self._has_role.add(index)
        choice = {"index": index, "delta": role | delta, "finish_reason": None} | ending
        return self._chunk(choices=[choice])

    def _chunk(self, **fields: object) -> str:
        return f"data: {json.dumps(self._start | {'object': 'chat.completion.chunk'} | fields)}\n\n"


def _given(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}


def _said(choice: Reply, step: ModelStep) -> Json:
    calls = [
        {
            "index": place,
            # From the request, since an agent may quote it in a prompt that a replay must match.
            "id": f"call_{step.request[:8]}{place}",
            "type": "function",
            "function": {"name": call.tool, "arguments": json.dumps(call.arguments)},
        }
        for place, call in enumerate(choice.calls)
    ]
    return {"content": choice.content} | _given(reasoning_content=choice.thinking, tool_calls=calls)


def _ending(choice: Reply) -> Json:
    is_cut = choice.done_reason == "length"
    # Ollama leaves out what OpenAI's clients require.
    required: Json = {"bytes": None, "top_logprobs": []}
    tokens = [required | token for token in choice.logprobs]
    reason = "length" if is_cut else "tool_calls" if choice.calls else "stop"
    return {"finish_reason": reason} | _given(logprobs=tokens and {"content": tokens})


def _usage(steps: Sequence[ModelStep]) -> Json:
    inputs = sum(step.input_tokens or 0 for step in steps)
    outputs = sum(step.output_tokens or 0 for step in steps)
    return {"prompt_tokens": inputs, "completion_tokens": outputs, "total_tokens": inputs + outputs}


def embeddings_body(path: str, asked: Json, reply: Embeddings) -> Json:
    vectors = [
        [number for (number,) in struct.iter_unpack("<f", b64decode(packed))]
        for packed in reply.vectors
    ]
    if path.endswith("/api/embeddings"):
        return {"embedding": vectors[0] if vectors else []}
    if path.endswith("/api/embed"):
        return {"model": asked["model"], "embeddings": vectors, "prompt_eval_count": reply.tokens}
    written = reply.vectors if asked.get("encoding_format") == "base64" else vectors
    data = [{"object": "embedding", "index": n, "embedding": one} for n, one in enumerate(written)]
    usage = dict.fromkeys(["prompt_tokens", "total_tokens"], reply.tokens or 0)
    return {"object": "list", "model": asked["model"], "data": data, "usage": usage}
