"""Find the final answer in what a user's Runnable returns."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
from pydantic import BaseModel
from pydantic_core import to_json

FINAL_KEYS = ("final_report", "final_reply", "final_response", "final_output", "final_result")
ANSWER_KEYS = ("structured_response", "final_answer", "answer", *FINAL_KEYS)
# These may hold a step's working, so a message from the model comes first, unless it is older.
OUTPUT_KEYS = ("output", "response", "result", "generation")
# Such as `research_report`, but not `search_results` or `answer_quality`.
OUTPUT_NAME = re.compile(
    r"(?i)\w*(answer|report|reply|response|output)(_text)?|final(_text|_summary)?"
)
# What a chat graph writes about its conversation.
NOTES = ("summary", "title")
PROSE = re.compile(r"\S +\S+ +\S|[，。！？]|[\u4e00-\u9fff]{8}")


def answer_of_graph(
    values: dict[str, Any], writes: Sequence[set[str]], input_key: str | None
) -> str | None:
    """Return a graph's answer, or None if that is in doubt. `writes` has each step's keys."""
    # What an earlier turn left in the state is not this turn's answer.
    written = {key: values[key] for key in values if any(key in keys for keys in writes)}
    if input_key and input_key != "messages":
        written.pop(input_key, None)
    if any(_is_given(written.get(key)) for key in ANSWER_KEYS):
        return answer_in(written)
    is_chat = "messages" in written
    last = max(step for step, keys in enumerate(writes) if "messages" in keys) if is_chat else -1
    later = [key for keys in writes[last + 1 :] for key in sorted(keys & written.keys())]
    prose = {k for k in later if isinstance(written[k], str) and PROSE.search(written[k])}
    prose -= set(NOTES if is_chat else ())
    if named := [k for k in later if _is_output(k, written[k]) and _is_given(written[k])]:
        step = max(step for step, keys in enumerate(writes) if named[-1] in keys)
        is_last = prose.isdisjoint(key for keys in writes[step + 1 :] for key in keys)
        return _as_answer(written[named[-1]]) if is_last or named[-1] in OUTPUT_KEYS else None
    if is_chat:
        return None if prose else answer_in(written)
    # A graph that has a key for its answer, and has left it empty, has given up.
    gave_up = not written or values.keys() & {*ANSWER_KEYS, "generation"}
    answer = answer_in(written)
    return "" if answer is None and gave_up else answer


def answer_in(output: object, input_key: str | None = None, is_form: bool = False) -> str | None:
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
    known = [key for key in keys if _is_given(fields.get(key))][:1]
    if not known and len(fields) > 1 and not is_form:
        known = [key for key in fields if _is_output(key, fields[key])]
        known = [key for key in known if _is_given(fields[key])] or known[:1]
    known = known or list(fields)
    return _as_answer(fields[known[0]]) if len(known) == 1 else None


def _as_answer(value: object) -> str:
    # A form of several fields is an answer as a whole.
    found = "" if value is None else answer_in(value, is_form=True)
    return to_json(value, fallback=str).decode() if found is None else found


def _is_output(key: str, value: object) -> bool:
    # Under a name that is only a guess, a flag is no answer.
    is_guessed = bool(OUTPUT_NAME.fullmatch(key)) and not isinstance(value, bool)
    return is_guessed or key in (*ANSWER_KEYS, *OUTPUT_KEYS)


def _is_given(value: object) -> bool:
    # Zero is an answer, and a table has no truth value.
    return bool(value) if isinstance(value, str | list | dict | None) else True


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
    if isinstance(items[-1], str):
        return items[-1]
    with suppress(ValueError, NotImplementedError):
        last = convert_to_messages(items[-1:])[0]
        # The user's own message is no answer. A supervisor's workers reply as users with names.
        return str(last.text) if isinstance(last, AIMessage | ToolMessage) or last.name else ""
    return None
