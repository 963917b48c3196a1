"""The default grader: the reply states the expected value, every part of it, and no rival."""

import re
from collections.abc import Sequence

from patternbench.graders.auto import claims, names, parts, unknown, values, yes_no
from patternbench.graders.auto.abstention import GUESS, abstains
from patternbench.graders.auto.folding import fold
from patternbench.graders.auto.mention import Span
from patternbench.graders.auto.numbers import Number
from patternbench.graders.auto.parts import Part
from patternbench.graders.auto.reply import Reply
from patternbench.graders.key import Judge, Key

_NONE_AT_ALL = r"^(?:there (?:are|is|were|was) no|no [a-z]+s\b|没有)"


def build(key: Key) -> Judge:
    key.refuse_argument()
    expected = fold(key.expected)
    if not expected:
        raise key.nothing_to_compare()
    rivals = read_rivals(key)
    return lambda answer: _is_right(Reply(answer, key.question), expected, rivals)


def read_rivals(key: Key) -> list[Part]:
    return [parts.read(fold(distractor)) for distractor in key.distractors]


def _is_right(reply: Reply, expected: str, rivals: list[Part]) -> bool:
    if re.fullmatch(unknown.EXPECTED, expected.lower().rstrip(".。")):
        return unknown.is_met(reply) and not _states_rival(reply, rivals, [])
    if (verdict := yes_no.parse(expected.lower())) is not None:
        return yes_no.verdict(reply) is verdict
    if reply.text.strip() == expected.lower():
        return True
    return states(reply, expected, parts.split(expected, reply.question), rivals)


def states(reply: Reply, expected: str, wanted: list[Part], rivals: list[Part]) -> bool:
    """Whether the reply states `wanted`, the parts of the folded `expected`, and no rival."""
    if len(reply.mentions) >= values.MOST_MENTIONS:
        return False
    is_zero = [p.value.amount if isinstance(p.value, Number) else None for p in wanted] == [0]
    answer = reply.text[reply.start :]
    if (
        abstains(answer)
        and not abstains(expected.lower())
        and (is_zero or re.search(rf"{GUESS}|\?$", answer))
    ):
        return False
    if is_zero and not reply.mentions:
        return bool(re.search(_NONE_AT_ALL, answer))
    spans = _claimed(reply, wanted)
    if not spans and len(wanted) > 1:
        spans = names.claimed(reply, expected, [])  # one title that holds a comma
    return bool(spans) and not _states_rival(reply, rivals, spans)


def _claimed(reply: Reply, wanted: list[Part]) -> list[Span]:
    """Where the reply states the parts; empty unless it states them all."""
    spans: list[Span] = []
    for part in wanted:
        others = [other for other in wanted if other is not part]
        found: Sequence[Span]
        if part.value is None:
            found = names.claimed(reply, part.text, [other.text for other in others])
        else:
            given = claims.claimed(reply, part.value, [o.value for o in others if o.value])
            found = [mention for mention in given if part.value.accepts(mention.value)]
        if not found:
            return []
        spans += found
    return spans


def _states_rival(reply: Reply, rivals: list[Part], own: list[Span]) -> bool:
    """Whether a distractor is asserted. One in the working before a conclusion is not."""
    concludes = any(span.start >= reply.conclusion for span in own)
    start = reply.conclusion if concludes else reply.start
    inside = {place for span in own for place in range(span.start, span.end)}
    return any(
        span.start >= start and not inside.issuperset(range(span.start, span.end))
        for rival in rivals
        for span in _asserted(reply, rival, own)
    )


def _asserted(reply: Reply, rival: Part, own: list[Span]) -> Sequence[Span]:
    if rival.value is not None:
        return [
            mention
            for mention in values.like(rival.value, reply.mentions, reply.text)
            if rival.value.accepts(mention.value)
            and claims.is_stated(reply, mention)
            and not claims.is_repeated(reply, mention)
        ]
    found = names.find(rival.text, reply.text, reply.start)
    spans = [span for span in found if not names.is_denied(reply, span)]
    if not names.find(rival.text, reply.question):
        return spans
    # The question names the rival, so the reply may too. If it names both, the first one counts.
    if own and names.find(reply.text[own[0].start : own[0].end], reply.question):
        chosen = names.claimed(reply, rival.text, [])
        return [span for span in chosen if span.start < own[0].start]
    return []
