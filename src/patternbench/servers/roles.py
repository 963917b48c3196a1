"""Rewrite a conversation for a chat template that restricts its roles, or their order."""

from collections.abc import Sequence
from itertools import takewhile

from patternbench.records.episode import Message


def without_system(messages: Sequence[Message]) -> list[Message]:
    """Put each system message at the start of the user's next turn, or in a turn of its own."""
    turns: list[Message] = []
    for place, message in enumerate(messages):
        turn = _as_users(message)
        if place and messages[place - 1].role == "system" and turn.role == "user":
            turn = _joined(turns.pop(), turn)
        turns.append(turn)
    return turns


def alternating(messages: Sequence[Message]) -> list[Message]:
    """Join turns, so that the user speaks only first and after an answer. No words are added."""
    turns: list[Message] = []
    for message in messages:
        if message.role == "assistant" and not (message.content or message.calls):
            continue
        has_begun = bool(turns) and turns[-1].role != "system"
        turn = _as_users(message) if has_begun else message
        if turns and _belongs_to(turns[-1], turn):
            turn = _joined(turns.pop(), turn)
        turns.append(turn)
    return turns


def one_call_a_turn(messages: Sequence[Message]) -> list[Message]:
    """Put each call in a turn of its own, right before its result."""
    turns: list[Message] = []
    later: list[Message] = []
    for place, message in enumerate(messages):
        results = takewhile(lambda one: one.role == "tool", messages[place + 1 :])
        if len(message.calls) > 1 and len(list(results)) == len(message.calls):
            first, *others = message.calls
            turns.append(message.model_copy(update={"calls": [first]}))
            later = [Message(role="assistant", content="", calls=[call]) for call in others]
        else:
            turns.append(message)
            if later:
                turns.append(later.pop(0))
    return turns


def _as_users(message: Message) -> Message:
    return Message(role="user", content=message.content) if message.role == "system" else message


def _belongs_to(last: Message, turn: Message) -> bool:
    if turn.role == "user":
        return last.role in ("user", "tool")
    return turn.role == last.role != "tool" and not last.calls


def _joined(first: Message, second: Message) -> Message:
    content = "\n\n".join(filter(None, [first.content, second.content]))
    return second.model_copy(update={"role": first.role, "content": content})
