"""The default grader. It decides only where it is sure, and otherwise returns None."""

from collections.abc import Callable
from functools import partial

from patternbench.graders.auto import closed, names, parts, values
from patternbench.graders.auto.reply import Reply, keywords
from patternbench.graders.auto.text import fold
from patternbench.graders.auto.values import Part
from patternbench.graders.base import AnswerKey, Rule


def auto_rule(key: AnswerKey) -> Rule:
    key.refuse_argument()
    if not (expected := fold(key.expected)):
        raise key.nothing_to_compare()
    if (word := closed.closed_answer(expected)) == "unknown":
        return _rule(key, partial(closed.gives_unknown, rivals=_rivals(key)))
    if word:
        return _rule(key, partial(closed.gives_yes_or_no, yes=word == "yes"))
    return value_rule(key, values.split_parts(expected, fold(key.question).lower()))


def value_rule(key: AnswerKey, wanted: list[Part]) -> Rule:
    """Return the rule for a reply that must give all these parts of the expected answer."""
    expected = fold(key.expected)
    return _rule(key, partial(parts.gives, expected=expected, wanted=wanted, rivals=_rivals(key)))


def _rivals(key: AnswerKey) -> list[Part]:
    return [values.read_part(text) for one in key.distractors if (text := fold(one))]


def _rule(key: AnswerKey, decide: Callable[[Reply], bool | None]) -> Rule:
    """Apply `decide` to the marked answer, and if it is unsure, to the line that sums it up."""
    expected = fold(key.expected).lower()

    def rule(answer: str) -> bool | None:
        if fold(answer).lower() == expected:
            return True
        whole = Reply.read(answer, key.question)
        reply = whole.marked or whole
        if not reply.text or len(reply.mentions) >= values.MOST_MENTIONS:
            return False
        if (verdict := decide(reply)) is None:
            return any(part and decide(part) for part in (reply.headline, reply.conclusion)) or None
        # In "It is Ann. The answer is based on the table", what is marked is no answer.
        is_value = reply.mentions or names.new_names(reply, reply.cased)
        if verdict or reply is whole or is_value or len(keywords(reply.text)) <= 1:
            return verdict
        return False if decide(whole) is False else None

    return rule
