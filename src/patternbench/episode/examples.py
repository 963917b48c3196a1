"""Notice when an agent uses a value that it can only have copied from a worked example."""

import re
from collections.abc import Sequence

from patternbench.records.answers import final_answer
from patternbench.records.episode import EpisodeRecord, ToolStep
from patternbench.records.task import Example

# A shorter value, such as 75, is too easily a slip of arithmetic.
SHORTEST = 3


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
