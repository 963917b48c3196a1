"""Read a question and its history from the messages that a chat application keeps."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.prompt_values import PromptValue

from patternbench.errors import InputError


class Chat(NamedTuple):
    question: str
    history: list[BaseMessage]
    # The system messages. Many chat templates take only one, so they join the pattern's own.
    instructions: str


def messages_of_state(given: object) -> Any:
    """Return the messages of a graph's state, or None for any other input."""
    if isinstance(given, Mapping):
        return given.get("messages")
    return None if isinstance(given, PromptValue) else getattr(given, "messages", None)


def read_chat(given: object) -> Chat:
    problem = InputError("give a question as text, or a list of messages that ends with the user's")
    given = given.to_messages() if isinstance(given, PromptValue) else given
    given = messages_of_state(given) or given
    if not isinstance(given, str | list):
        raise problem
    try:
        messages = convert_to_messages([given] if isinstance(given, str) else given)
    except (ValueError, KeyError, NotImplementedError) as error:
        raise problem from error
    system = [str(message.text) for message in messages if isinstance(message, SystemMessage)]
    turns = [message for message in messages if not isinstance(message, SystemMessage)]
    if not turns or not isinstance(last := turns.pop(), HumanMessage) or not last.text.strip():
        raise problem
    if others := [block["type"] for block in last.content_blocks if block["type"] != "text"]:
        raise InputError(f"an agent reads only text, and the question has a part of {others[0]}")
    return Chat(str(last.text), list(_with_paired_calls(turns)), "\n".join(system))


def _with_paired_calls(turns: Sequence[BaseMessage]) -> Iterator[BaseMessage]:
    """Put results in the order of their calls. Servers refuse either one without the other."""
    for number, message in enumerate(turns, 1):
        if isinstance(message, AIMessage):
            following = takewhile(lambda later: isinstance(later, ToolMessage), turns[number:])
            results = {getattr(result, "tool_call_id", None): result for result in following}
            calls = [call for call in message.tool_calls if call["id"] in results]
            if calls or message.text:
                yield message.model_copy(update={"tool_calls": calls})
            yield from (results[call["id"]] for call in calls)
        elif not isinstance(message, ToolMessage):
            yield message
