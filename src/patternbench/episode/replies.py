"""Make a server's reply safe to store and to send back, and say what its error calls for."""

import json
import math
import re
from typing import Any

from patternbench.records.episode import Call, Embeddings, Reply

MOST_CHARS = 1_000_000
MOST_DEPTH = 50
# No count of tokens or of seconds is this large.
MOST = 10**9
# A server that asks for a longer wait has used up a quota, and the run is best continued later.
MOST_RETRY_AFTER_S = 120
# Causes of an error that no reply could be.
NOT_THE_REPLY = re.compile(
    r"runner|running the model|memory|CUDA|compute error|context size|template|jinja", re.IGNORECASE
)
# The model's own text in an error: what is quoted, and all that follows a parser's complaint.
QUOTED = re.compile(r"""'[^']*'|"[\w.-]+"|<[^<>]*>|\bpars(?:e|ing)\b.*""", re.DOTALL)


def names_a_crash(error: str) -> bool:
    return bool(NOT_THE_REPLY.search(QUOTED.sub("", error)))


def retry_delay(reply: Reply | Embeddings, back_off_s: float) -> float | None:
    """Return how long to wait before sending a failed request again, or None to give it up."""
    asked = reply.retry_after_s or 0
    return max(asked, back_off_s) if asked <= MOST_RETRY_AFTER_S else None


def checked(reply: Reply) -> Reply:
    """Return the reply with valid text, readable calls, and null for any impossible figure."""
    fields: dict[str, Any] = {
        name: value if value is not None and 0 <= value < MOST else None
        for name in ("input_tokens", "output_tokens", "load_s", "prefill_s", "decode_s")
        for value in [getattr(reply, name)]
    }
    for name in ("content", "thinking", "done_reason"):
        text = getattr(reply, name)
        fields[name] = text and valid_text(text[:MOST_CHARS])
    if max(len(reply.content), len(reply.thinking)) > MOST_CHARS:
        fields["done_reason"] = "length"
    fields["other_choices"] = [checked(choice) for choice in reply.other_choices]
    if reply.logprobs:
        # JSON has no infinity, so OpenAI gives this for a token that cannot occur.
        text = valid_text(json.dumps(reply.logprobs, ensure_ascii=False))
        fields["logprobs"] = json.loads(text, parse_constant=lambda name: -9999.0)
    try:
        plain = plain_json([[call.tool, call.arguments] for call in reply.calls])
        fields["calls"] = [Call(tool=tool, arguments=arguments) for tool, arguments in plain]
    except ValueError as error:
        fields |= {"error": "bad_tool_call", "content": str(error), "calls": []}
    return reply.model_copy(update=fields)


def valid_text(text: str) -> str:
    """Replace half surrogates, which are valid JSON but cannot be stored."""
    return text.encode(errors="replace").decode()


def plain_json(value: Any) -> Any:
    """Return a copy without half surrogates. Raises ValueError for what JSON cannot store."""
    _check(value, MOST_DEPTH)
    text = json.dumps(value, ensure_ascii=False, default=str)
    if len(text) > MOST_CHARS:
        raise ValueError("it is too long")
    return json.loads(text.encode(errors="replace"))


def _check(value: Any, depth: int) -> None:
    if not depth:
        raise ValueError("it is nested too deeply")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not a JSON number")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check(item, depth - 1)
