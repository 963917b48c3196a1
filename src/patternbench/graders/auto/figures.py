"""Decide whether a reply gives a number, a date, a time or a code."""

import re
from dataclasses import replace
from itertools import pairwise

from patternbench.graders.auto import numbers, values
from patternbench.graders.auto.numbers import Number
from patternbench.graders.auto.reply import NEGATION, OR, VERB, Reply, abstains, keywords, length
from patternbench.graders.auto.text import Mention, Span, Value, cue
from patternbench.graders.auto.values import Code

_OPERATOR = r"(?:[+×÷*/x]|(?<=[\d )])-|plus|minus|times|divided by|[加减乘除][以上去]?)"
_ASKS_WHEN = cue("when|(?:what|which) year", "哪一?年|何时|什么时候")
_ASKS_A_COUNT = "how many (?!percent)|(?:多少|几)[个人件笔次](?!百分)"
_EQUALS = r"(?:[=≈]|equals|等于)[ $€£¥]{0,3}$"
# All that stands between the values of a list, a range or a choice.
_GAP = rf"""(?:[\s,、;|"'\[\]$€£¥~/-]|and|to|maybe|[和与及到至]|{OR}[者是]?)*"""
# What makes a number a bound or a part of something else: ">12", "12 or more", "1200多", "12b".
_UNREAD_BEFORE = r"(?:[<>≤≥√]=? ?|\b(?:under|over|above|below) |[a-z]\()[$€£¥]?$"
_UNREAD_AFTER = r" or (?:more|less|fewer)\b|[多几折+^]|个半|(?!st|nd|rd|th)[a-z]"
# Numbers that `scan` does not read, or reads in pieces: "3,5", "1 hour 30", "half", "III".
_OTHER_NOTATION = (
    rf"\d,\d\d?(?!\d)|\d \d{{3}}|\d ?{numbers.UNIT},? ?(?:and )?\d|[半折]"
    r"|\b(?:half|quarter|third|(?:\w*(?:four|fif|six|seven|eigh|nin|ten|teen))th|first$|second$)|^[ivxlc]+$"
)


def gives(reply: Reply, expected: Value) -> bool | None:
    alike = values.like(expected, reply.mentions, reply.text)
    stated = [mention for mention in alike if not reply.denies(mention)]
    if not any(expected.accepts(mention.value) for mention in stated):
        if isinstance(expected, Number) and expected.amount == 0 and not alike:
            return _gives_zero(reply)
        return None if _may_be_meant(reply, stated, expected) else False
    if _is_only_a_list(reply, stated, expected):
        return False
    if result := _result_of_working(reply, stated):
        verdicts = {expected.accepts(mention.value) for mention in result}
        return verdicts.pop() if len(verdicts) == 1 else None
    first, *others = _offered(reply, stated, expected)
    if others and reply.ends_with(others[-1]):
        first, others = others[-1], []
    rivals = [mention for mention in others if not expected.accepts(mention.value)]
    if not _is_plain(reply, first, stated):
        return None
    if not expected.accepts(first.value):
        is_bare = not keywords(" ".join(reply.beside(first, Span(0, reply.clause(first).end))))
        return False if is_bare and not expected.resembles(first.value) else None
    return True if not rivals or _only_explain(reply, first, rivals) else None


def _may_be_meant(reply: Reply, stated: list[Mention], expected: Value) -> bool:
    """Say whether the reply may have the value in another unit or notation."""
    if isinstance(expected, Number):
        if len(reply.text) < 40 and re.search(_OTHER_NOTATION, reply.text.strip(".。")):
            return True
        unit = _unit(expected) or reply.asked_unit
        currency = unit if unit in numbers.CURRENCIES else ""
        expected = replace(expected, unit=unit, currency=currency)
        if unit and any(_unit(mention.value) == unit for mention in stated):
            return False
    return any(expected.resembles(mention.value) for mention in stated)


def _unit(value: Value) -> str:
    return value.unit or value.currency if isinstance(value, Number) else ""


def _is_as_asked(reply: Reply, mention: Mention) -> bool:
    if _unit(mention.value) == "%" and re.search(_ASKS_A_COUNT, reply.question):
        return False
    return not reply.asked_unit or _unit(mention.value) in ("", reply.asked_unit)


def _gives_zero(reply: Reply) -> bool | None:
    if abstains(reply.text):
        return None if re.search(r"\bno(?:body)?\b|没有", reply.text) else False
    if re.fullmatch(r"(?:there (?:are|is|were|was) no|no|没有)[^,.。\n]*[.。]?", reply.text):
        return True
    return None if re.search(NEGATION, reply.text) else False


def _is_only_a_list(reply: Reply, stated: list[Mention], expected: Value) -> bool:
    """Say whether the reply is "4, 5 or 6", or "between 4 and 6", with hardly another word."""
    rivals = [m for m in stated if not (expected.accepts(m.value) or expected.resembles(m.value))]
    gaps = (reply.text[left.end : right.start] for left, right in pairwise(stated))
    around = f"{reply.text[: stated[0].start]} {reply.text[stated[-1].end :]}"
    return (
        bool(rivals)
        and all(_is_as_asked(reply, mention) for mention in stated)
        and all(re.fullmatch(_GAP, gap) for gap in gaps)
        and length(reply.new_words(around)) <= 2
        and not re.search(r"\bfrom $", reply.text[: stated[0].start])
    )


def _is_operand(reply: Reply, mention: Mention) -> bool:
    before = reply.text[max(0, mention.start - 24) : mention.start]
    after = reply.text[mention.end : mention.end + 24]
    return mention.value.kind == "number" and bool(
        re.search(rf"[\d)%] ?{_OPERATOR} ?[($€£¥]{{0,2}}$", before)
        or re.match(rf"\)? ?{_OPERATOR} ?[($€£¥]{{0,2}}\.?\d", after)
    )


def _result_of_working(reply: Reply, stated: list[Mention]) -> list[Mention]:
    """Return a calculation's last result, and whatever else may be meant as the answer."""
    own = [m for m in stated if not _is_operand(reply, m) and not reply.in_brackets(m)]
    results = [m for m in own if re.search(_EQUALS, reply.text[max(0, m.start - 12) : m.start])]
    if not results:
        return []
    later = [m for m in own if m.start > results[-1].start]
    later = [m for m in later if not reply.repeats_question(m)]
    # "It is 12. To check, 12 × 2 = 24."
    opening = reply.sentence(own[0])
    adds = reply.new_words(" ".join(reply.beside(own[0], opening)))
    if opening.start == 0 and not adds and not reply.repeats_question(own[0]):
        later.append(own[0])
    return [results[-1], *later]


def _offered(reply: Reply, stated: list[Mention], expected: Value) -> list[Mention]:
    """Narrow the values down to those that may be the answer. Each test leaves at least one."""
    for is_kept in (
        lambda m: _is_as_asked(reply, m) and not expected.resembles(m.value),
        lambda m: _has_the_form(reply, m, expected),
        lambda m: not _is_operand(reply, m),
        lambda m: not reply.in_brackets(m),
        lambda m: not reply.repeats_question(m),
        lambda m: not reply.text.endswith("the ", 0, m.start),
        lambda m: _unit(m.value) == reply.asked_unit != "",
    ):
        stated = list(filter(is_kept, stated)) or stated
    # "The average of the 4 subjects is 80.5."
    before, after = reply.beside(stated[-1], clause := reply.clause(stated[-1]))
    is_predicate = re.search(r"(?:\bis|[是为]) ?[$€£¥]?$", before) and not reply.new_words(after)
    is_alone = clause.start <= stated[0].start and len(re.findall(VERB, before)) == 1
    return stated[-1:] if is_predicate and is_alone else stated


def _has_the_form(reply: Reply, mention: Mention, expected: Value) -> bool:
    """Tell years from other numbers, and one series of ids from another."""
    given = mention.value
    if isinstance(given, Code) and isinstance(expected, Code):
        return given.kind != "id" or given.shape == expected.shape
    if _asks_a_year(reply, expected):
        return _is_year(given)
    before = reply.text[max(0, mention.start - 8) : mention.start]
    is_dated = _unit(given) == "year" or re.search(r"\b(?:in|since|as of) $", before)
    return not (_is_year(given) and is_dated)


def _is_year(value: Value) -> bool:
    return isinstance(value, Number) and value.unit in ("", "year") and 1000 <= value.amount < 2100


def _asks_a_year(reply: Reply, expected: Value) -> bool:
    return _is_year(expected) and bool(re.search(_ASKS_WHEN, reply.question))


def _is_plain(reply: Reply, mention: Mention, stated: list[Mention]) -> bool:
    """Say whether it is asserted alone, and not only repeated from the question."""
    _, after = reply.beside(mention, reply.clause(mention))
    place = stated.index(mention)
    neighbours = pairwise(stated[max(0, place - 1) : place + 2])
    return not (
        reply.doubts(mention)
        or not _is_as_asked(reply, mention)
        or re.search(_UNREAD_BEFORE, reply.text[max(0, mention.start - 8) : mention.start])
        or re.match(_UNREAD_AFTER, after)
        or _is_operand(reply, mention)
        or (reply.repeats_question(mention) and len(keywords(after)) > 1)
        or any(re.fullmatch(_GAP, reply.text[a.end : b.start]) for a, b in neighbours)
    )


def _only_explain(reply: Reply, first: Mention, rivals: list[Mention]) -> bool:
    """Say whether the other values only follow an opening clause that answers the question."""
    clause = reply.clause(first)
    said = keywords(" ".join(reply.beside(first, clause)))
    restates = reply.restates(first) and reply.sentence(first).start == 0
    # Numbers in later sentences may be steps to another result. Dates tell a history.
    is_date = first.value.kind == "date" or _asks_a_year(reply, first.value)
    goes_on = bool(said) and not is_date and rivals[-1].start >= reply.sentence(first).end
    return restates and rivals[0].start >= clause.end and not goes_on and not reply.conclusion
