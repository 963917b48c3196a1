"""Find the final answer in what a user's Runnable returns."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
from pydantic import BaseModel
from pydantic_core import to_json

STRUCTURED = "structured_response"
ANSWER_KEYS = (STRUCTURED, "final_answer", "answer")
# These may hold a step's working, so a message from the model comes first, unless it is older.
OUTPUT_KEYS = ("output", "response", "result", "generation")
OUTPUT_NAME = re.compile("final|answer|report|reply|" + "|".join(OUTPUT_KEYS))
# What a chat graph writes about its conversation.
NOTES = ("summary", "title")


def answer_of_graph(values: Any, writes: Sequence[set[str]], input_key: str | None) -> str | None:
    """Return a graph's answer, or None if that is in doubt. `writes` has each step's keys."""
    if not isinstance(values, dict):
        return answer_in(values, input_key)
    # What an earlier turn left in the state is not this turn's answer.
    written = {key: values[key] for key in values if any(key in keys for keys in writes)}
    if "messages" not in written:
        return answer_in(written or values, input_key)
    last = max(step for step, keys in enumerate(writes) if "messages" in keys)
    later = [key for keys in writes[last + 1 :] for key in keys if written.get(key)]
    if named := [key for key in later if OUTPUT_NAME.search(key) and key not in ANSWER_KEYS]:
        written |= {} if written.keys() & set(ANSWER_KEYS) else {"answer": written[named[-1]]}
    prose = [k for k in later if k not in NOTES and str(written[k]).count(" ") > 1]
    if any(isinstance(written[key], str) for key in prose) and not written.keys() & set(
        ANSWER_KEYS
    ):
        return None
    return answer_in(written, input_key)


def answer_in(output: object, input_key: str | None = None) -> str | None:
    if isinstance(output, str | int | float):
        return str(output)
    if isinstance(output, BaseMessage):
        return str(output.text)
    if isinstance(output, list) and output:
        return _in_list(output)
    fields = _fields(output)
    fields = {key: value for key, value in fields.items() if key == "messages" or key != input_key}
    replied = ["messages"] if is_reply(fields.get("messages")) else []
    keys = (*ANSWER_KEYS, *replied, *OUTPUT_KEYS, "messages")
    known = [key for key in keys if fields.get(key) not in (None, "")]
    known = known or [key for key in fields if len(fields) == 1 or OUTPUT_NAME.search(key)]
    if not known:
        return None
    if (value := fields[known[0]]) is None:
        return ""
    # A form of several fields is an answer as a whole.
    found = answer_in(value)
    return to_json(value, fallback=str).decode() if found is None else found


def is_reply(messages: object) -> bool:
    """Say whether a conversation ends with the model's words to the user."""
    last = messages[-1] if isinstance(messages, list) and messages else None
    return isinstance(last, AIMessage) and bool(last.text) and not last.tool_calls


def _fields(output: object) -> dict[str, Any]:
    if isinstance(output, dict | BaseModel):
        return dict(output)
    return dict(vars(output)) if is_dataclass(output) else {}


def _in_list(items: list[Any]) -> str | None:
    if all(isinstance(item, str | int | float) for item in items):
        return "\n".join(map(str, items))
    if any(isinstance(item, dict) and item.get("type") == "text" for item in items):
        return str(AIMessage(items).text)
    with suppress(ValueError, NotImplementedError):
        last = convert_to_messages(items[-1:])[0]
        # A graph that ends on the user's own message has given no answer.
        return str(last.text) if isinstance(last, AIMessage | ToolMessage) else ""
    return None
