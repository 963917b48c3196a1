"""Which of the numbers, dates or codes in a reply is the one that it gives as the answer."""

import re
from itertools import pairwise, takewhile

from patternbench.graders.auto import numbers, values
from patternbench.graders.auto.numbers import Number
from patternbench.graders.auto.reply import (
    CLAUSE_END,
    GUESS,
    SENTENCE_END,
    SO,
    Answer,
    keywords,
    offers_choice,
)
from patternbench.graders.auto.text import Mention, Value, cue
from patternbench.graders.auto.values import Code

_OPERATOR = r"(?:[+×÷*/x]|(?<=[\d )])-|plus|minus|times|divided by|[加减乘除][以上去]?)"
_EQUALS = r"(?:[=≈]|equals|等于)[ $€£¥]{0,3}$"
_ASIDE = cue(
    "because|since|of which|including|based on|note|followed by"
    "|(?:calculated|computed) (?:by|from)",
    "因为|其中|包括|其次",
)
_BACKGROUND = (
    cue(
        "over|under|above|below|across|among|from|out of|in|for|per|the|all|on|row",
        "第|在",
    )
    + " ?$"
)
_PREDICATE = cue("is|are|was|were|be|of|has|have|had|get|gives", "是|为|有|共|:") + r"[ $€£¥]{0,3}$"
_SUBTOTAL = cue("sum|total|adds? up", "总和|总分|合计|加总|总计")
_ASKS_TOTAL = cue("sum|total|how many|how much|combined|altogether", "总|共|合计|几")
_ASKS_YEAR = cue("when|(?:what|which) year", "哪一?年|何时|什么时候")
_ASKS_AMOUNT = r"^(?!.*(?:how many|number of)).*\b(?:amount|how much)\b"
_OTHER_EVENT = r"\b(?:after|before|following)\b"
_DATED = r"\b(?:in|since|until|from|as of|\d{4} (?:to|and)) $"
_LIST_GAP = r"""[ ,、;|\n"'()\[\]$]*(?:(?:and|和|与|及)[ $€£¥]*)?"""
_BOUND = cue("at least|at most|up to", "至少|至多") + "[ $€£¥]{0,2}$"
_BOUND_AFTER = r" or (?:more|less|fewer)\b|[^\W\d]? ?以[上下内]|多(?:[万亿元个人件。,]|$)|个半"


def claimed(reply: Answer, expected: Value, others: list[Value]) -> list[Mention]:
    """Return the mentions given as the answer. `others` are the expected answer's other parts."""
    mentions = values.like(expected, reply.mentions, reply.text)
    if _asks_a_year(reply, expected):
        mentions = [m for m in mentions if _is_year(m.value) and not reply.after(m).startswith("s")]
    elif not _is_year(expected):
        mentions = [
            m for m in mentions if not (_is_year(m.value) and re.search(_DATED, reply.before(m)))
        ]
    unasked = _in_other_units(reply, mentions)
    choices, listed = _grouped(reply, mentions, [expected, *others], unasked)
    stated = [m for m in mentions if is_stated(reply, m)]
    if any(m in choices and expected.accepts(m.value) for m in stated):
        return []
    if any(other.kind == expected.kind for other in others):
        if isinstance(expected, Code) and any(
            _is_extra(reply, m, [expected, *others]) for m in stated
        ):
            return []
        return [m for m in stated if m not in listed and expected.accepts(m.value)]
    stated = [m for m in stated if m not in unasked and not _echoes_question(reply, m, expected)]
    if (
        reply.marked
        and stated
        and not re.search(r"\w \w", reply.text[reply.start : stated[0].start])
    ):
        return [m for m in stated[:1] if m not in listed]
    stated = [m for m in stated if m not in listed]
    if not stated:
        return []
    if any(re.search(_EQUALS, reply.before(m)) for m in stated):
        return [_end_of_working(reply, stated)]
    best, first = _most_prominent(reply, stated), _first_sentence(reply, stated)
    # A history gives several dates, and those that it opens with bear on the question.
    opening = first if len(first) <= 2 and _in_prose(reply, first[0]) else []
    if _asks_a_year(reply, expected) and reply.conclusion < first[-1].end:
        dates = stated if reply.is_essay else [*opening, *best]
        # In "it sank in 1914, two years after its launch in 1912", 1912 dates something else.
        return [
            m
            for m in dates
            if m is first[0] or not re.search(_OTHER_EVENT, reply.before(m, CLAUSE_END))
        ] or first[:1]
    if reply.is_essay and reply.conclusion < first[-1].end and len(first) == 1:
        return [*opening, *best]
    return best or (opening[:1] if expected.kind == "date" else [])


def _first_sentence(reply: Answer, mentions: list[Mention]) -> list[Mention]:
    start = mentions[0].end
    return list(
        takewhile(lambda m: not re.search(SENTENCE_END, reply.text[start : m.start]), mentions)
    )


def _is_year(value: Value) -> bool:
    return isinstance(value, Number) and not value.unit and value.amount in range(1000, 2100)


def _asks_a_year(reply: Answer, expected: Value) -> bool:
    return _is_year(expected) and bool(re.search(_ASKS_YEAR, reply.question))


def _is_extra(reply: Answer, mention: Mention, wanted: list[Value]) -> bool:
    """Return whether it is one more phone number or id of the kind that was asked for."""
    given = mention.value
    shapes = {value.shape for value in wanted if isinstance(value, Code)}
    is_wanted = any(value.accepts(given) for value in wanted)
    alike = isinstance(given, Code) and given.shape in shapes
    return alike and not is_wanted and not is_repeated(reply, mention)


def is_stated(reply: Answer, mention: Mention) -> bool:
    """Return whether the mention is asserted: not denied, a bound or an operand."""
    before, after = reply.before(mention)[-24:], reply.after(mention)
    operand = mention.value.kind == "number" and (
        re.search(rf"[\d)%] ?{_OPERATOR} ?[($€£¥]{{0,2}}$", before)
        or re.match(rf"\)? ?{_OPERATOR} ?[($€£¥]{{0,2}}\.?\d", after)
    )
    bound = re.search(_BOUND, before) or re.match(_BOUND_AFTER, after)
    return not (operand or bound or reply.denies(mention))


def is_repeated(reply: Answer, mention: Mention) -> bool:
    return any(asked.value == mention.value for asked in reply.asked)


def _unit(mention: Mention) -> str:
    value = mention.value
    return value.unit or value.currency if isinstance(value, Number) else ""


def _in_other_units(reply: Answer, mentions: list[Mention]) -> set[Mention]:
    """Return the mentions in other units, which are working if the unit asked for is present."""
    named = {mention: _unit(mention) for mention in mentions}
    asked = numbers.asked_unit(reply.question)
    if not asked or asked not in named.values():
        return set()
    return {mention for mention, unit in named.items() if unit not in ("", asked)}


def _grouped(
    reply: Answer, mentions: list[Mention], wanted: list[Value], unasked: set[Mention]
) -> tuple[set[Mention], set[Mention]]:
    """Return the mentions offered as alternatives, and those listed with an unwanted value."""
    choices: set[Mention] = set()
    runs = [mentions[:1]]
    for left, right in pairwise(mentions):
        between = reply.text[left.end : right.start]
        differ = not (left.value.accepts(right.value) or right.value.accepts(left.value))
        ranged = between == " and " and reply.before(left).endswith("between ")
        # "From 1901 to 1903" and "(1865 - 1936)" are periods, and offer no choice.
        is_dated = left.value.kind == "date" or _is_year(left.value)
        period = (
            is_dated and re.search(r"(?:from |[(;] ?)$", reply.before(left)) and len(between) < 5
        )
        period = period and not re.search(
            rf"{GUESS}|(?:any|some)(?:where|time)", reply.before(left, SENTENCE_END)
        )
        if (
            differ
            and unasked.isdisjoint((left, right))
            and not period
            and (ranged or offers_choice(between))
        ):
            choices |= {left, right}
        # In "it is 75, and 2 marks were low" the second value opens a clause of its own.
        own_clause = "," in between and re.search(r"\w \w|[是为]", reply.after(right, CLAUSE_END))
        in_list = re.fullmatch(_LIST_GAP, between) and between.strip() != "("
        if differ and in_list and not (own_clause and len(runs[-1]) == 1):
            runs[-1].append(right)
        else:
            runs.append([right])
    listed: set[Mention] = set()
    for run in runs:
        fresh = [m for m in run if not is_repeated(reply, m)]
        if len(fresh) > 1 and not all(any(v.accepts(m.value) for v in wanted) for m in fresh):
            listed.update(run)
    return choices, listed


def _is_aside(reply: Answer, mention: Mention) -> bool:
    sentence = re.split(SO, reply.before(mention, SENTENCE_END))[-1]
    if sentence.count("(") > sentence.count(")"):
        return True
    # An opening "Since ..., " or "Based on ..., " ends at its comma.
    sentence = re.sub(rf"(?:^|: ) ?(?:and |but )?{_ASIDE}.*, ", "", sentence)
    return bool(re.search(_ASIDE, sentence))


def _is_background(reply: Answer, mention: Mention) -> bool:
    """Return whether the value only gives context, as in "over 4 subjects"."""
    if mention.value.kind != "number" or _asks_a_year(reply, mention.value):
        return False
    counts = re.match(r" [a-z]+s\b", reply.after(mention)) and re.search(
        _ASKS_AMOUNT, reply.question
    )
    return bool(counts or re.search(_BACKGROUND, reply.before(mention)))


def _echoes_question(reply: Answer, mention: Mention, expected: Value) -> bool:
    """Return whether it only echoes the question: "the 4 subjects", or another series' id."""
    given = mention.value
    other = isinstance(given, Code) and isinstance(expected, Code) and given.shape != expected.shape
    points_back = (other and given.kind == "id") or re.search(r"\bthe $", reply.before(mention))
    return bool(points_back) and is_repeated(reply, mention)


def _end_of_working(reply: Answer, stated: list[Mention]) -> Mention:
    """Return a calculation's result, from the last sentence that has a value of its own."""
    stated = [m for m in stated if not _is_aside(reply, m)] or stated
    last = stated[-1:]
    for left, right in reversed(list(pairwise(stated))):
        if re.search(f"{SENTENCE_END}|{SO}", reply.text[left.end : right.start]):
            break
        last.append(left)
    results = [m for m in last if re.search(_EQUALS, reply.before(m))]
    return results[0] if results else max(reversed(last), key=lambda m: _prominence(reply, m))


def _most_prominent(reply: Answer, stated: list[Mention]) -> list[Mention]:
    ranks = [_prominence(reply, mention) for mention in stated]
    best = max(ranks)
    top = [mention for mention, rank in zip(stated, ranks, strict=True) if rank == best]
    # Of equal claims the first is the answer. More than two in a sentence, or rows, are a listing.
    rivals = len({mention.value for mention in top})
    prose = top[0].value.kind == "number" and _in_prose(reply, top[0])
    few = len({mention.value for mention in _first_sentence(reply, top)}) <= 2
    return top[:1] if rivals == 1 or (few and prose) else []


def _in_prose(reply: Answer, mention: Mention) -> bool:
    """Return whether the mention is in prose, not in a row like "Physics: 90" or "Physics 90"."""
    before, after = reply.before(mention, CLAUSE_END), reply.after(mention, CLAUSE_END)
    return not re.search(r"[:|] ?$", before) and bool(re.search(r"\w \w|[是为有]", before + after))


def _prominence(reply: Answer, mention: Mention) -> tuple[int, ...]:
    """Return signs that a mention is the answer, the strongest first."""
    before, after = reply.before(mention, CLAUSE_END), reply.after(mention, CLAUSE_END)
    predicate = bool(re.search(_PREDICATE, before))
    opens = not (reply.before(mention).strip(" *$") or after.strip(" *"))
    subtotal = re.search(_SUBTOTAL, before) and not re.search(_ASKS_TOTAL, reply.question)
    return (
        not _is_aside(reply, mention),
        bool(asked := numbers.asked_unit(reply.question)) and asked == _unit(mention),
        mention.value in reply.bold_values and not is_repeated(reply, mention),
        not is_repeated(reply, mention) or (predicate and not after.strip()) or opens,
        mention.start >= reply.conclusion,
        opens,
        mention.value in reply.bold_values,
        not subtotal,
        not _is_background(reply, mention),
        len(reply.topic.intersection(keywords(f"{before} {after}"))),
        predicate,
        predicate and not after.strip(),
    )
