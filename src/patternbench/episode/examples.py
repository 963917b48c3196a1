"""Label worked examples in a prompt, and notice when an agent copies a value from one."""

import re
from collections.abc import Sequence

from langchain_core.messages import BaseMessage, HumanMessage

from patternbench.records.answers import final_answer
from patternbench.records.episode import EpisodeRecord, ToolStep
from patternbench.records.task import Example

# The name of a message that belongs to a worked example.
EXAMPLE = "example"
LABEL = "Example:\n"
AFTER = "The examples end here. Copy no answer from them.\n\n"

# A shorter value, such as 75, is too easily a slip of arithmetic.
SHORTEST = 3


def example_turn(text: str) -> HumanMessage:
    """Return the user's turn of a worked example. The model is told that it is one."""
    return HumanMessage(text, name=EXAMPLE)


def labelled(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Mark the start of each example, and the user's first turn after them."""
    marked: list[BaseMessage] = []
    after_example = False
    for message in messages:
        if message.type == "human":
            is_example = message.name == EXAMPLE
            label = LABEL if is_example else AFTER if after_example else ""
            marked.append(HumanMessage(label + message.text))
            after_example = is_example
        else:
            marked.append(message)
    return marked


def copied_from(examples: Sequence[Example], record: EpisodeRecord, told: str) -> bool:
    """`told` is what else the agent was given, such as its instructions and its tools."""
    values = [example.answer for example in examples] + [
        value
        for example in examples
        for call in example.calls
        for value in (call.result, *call.arguments.values())
        if isinstance(value, str)
    ]
    unseen = {_whole(value.strip()) for value in values if len(value.strip()) >= SHORTEST}

    def not_in(text: str) -> set[re.Pattern[str]]:
        return {value for value in unseen if not value.search(text)}

    unseen = not_in("\n".join([told, record.question, *record.follow_ups]))
    for step in record.steps:
        if isinstance(step, ToolStep):
            if not_in("\n".join(map(str, step.arguments.values()))) != unseen:
                return True
            unseen = not_in(step.content)
    return not_in(final_answer(record.answer or "")) != unseen


def _whole(value: str) -> re.Pattern[str]:
    before, after = r"(?<![a-z0-9])(?<!\d[.,])", r"(?![a-z0-9]|[.,]\d)"
    return re.compile(before + re.escape(value) + after, re.IGNORECASE)
