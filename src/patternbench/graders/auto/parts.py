"""Decide whether a reply gives every part of the expected answer, and none of its distractors."""

import re
from collections.abc import Iterable, Sequence

from patternbench.graders.auto import figures, names, values
from patternbench.graders.auto.reply import Reply, keywords, length
from patternbench.graders.auto.text import Span, cue
from patternbench.graders.auto.values import Part

_ASKS_ORDER = cue(
    "respectively|order|rank|sort|sequence|first|top", "各自|分别|依次|依序|顺序|排|前"
)


def gives(reply: Reply, expected: str, wanted: list[Part], rivals: list[Part]) -> bool | None:
    if reply.text.strip(" .。\"'") == expected.lower().strip(" .。\"'"):
        return True
    if len(wanted) == 1:
        verdict = _gives_one(reply, wanted[0])
    else:
        verdict = _gives_several(reply, expected, wanted)
    if verdict is False or not (named := _rivals_named(reply, wanted, rivals)):
        return verdict
    if not all(places(reply, part) for part in wanted):
        return False if any(_gives_one(reply, rival) for rival in named) else None
    is_bare_list = not keywords(_without(reply, named + wanted).text)
    return False if is_bare_list else None


def places(reply: Reply, part: Part) -> Sequence[Span]:
    if part.value is None:
        return names.places(reply, part.text)
    alike = values.like(part.value, reply.mentions, reply.text)
    return [mention for mention in alike if part.value.accepts(mention.value)]


def _gives_one(reply: Reply, part: Part) -> bool | None:
    return figures.gives(reply, part.value) if part.value else names.gives(reply, part.text)


def _without(reply: Reply, parts: Iterable[Part]) -> Reply:
    text = list(reply.cased)
    for span in (span for part in parts for span in places(reply, part)):
        text[span.start : span.end] = " " * (span.end - span.start)
    return Reply(re.sub(" +", " ", "".join(text)).strip(), reply.question)


def _rivals_named(reply: Reply, wanted: list[Part], rivals: list[Part]) -> list[Part]:
    """Return the distractors that the reply brings up, and does not deny."""
    named = []
    for rival in rivals:
        # The distractor Ann is not named by the answer Ann Lee.
        longer = [part for part in wanted if names.find(rival.text, part.text.lower())]
        rest = _without(reply, longer) if longer else reply
        is_named = any(not rest.denies(span) for span in places(rest, rival))
        if is_named and not names.find(rival.text, reply.question):
            named.append(rival)
    return named


def _gives_several(reply: Reply, expected: str, wanted: list[Part]) -> bool | None:
    """Decide on an answer of several parts, or on one name that holds a comma."""
    as_one = names.gives(reply, expected)
    if as_one and not any(part.value for part in wanted):
        return True
    found = [[span for span in places(reply, part) if not reply.denies(span)] for part in wanted]
    rest = _without(reply, wanted)
    if missing := [part for part, spans in zip(wanted, found, strict=True) if not spans]:
        # "Tulsa" may be all that is needed of "Tulsa, Oklahoma".
        is_place = missing == wanted[1:] and re.fullmatch(r"[^\d,]+, [^\d,]+", expected)
        is_phrase = any(not part.value and re.search(r"\b[a-z]+ ", part.text) for part in wanted)
        if is_place or is_phrase:
            return as_one if missing == wanted else None
        return False if any(_gives_one(rest, part) is False for part in missing) else None
    extra = [
        Part("", mention.value)
        for kind in {part.value.kind for part in wanted if part.value}
        for mention in rest.mentions
        if mention.value.kind == kind and not rest.repeats_question(mention)
    ]
    if extra:
        return False if len(extra) < 20 and not keywords(_without(rest, extra).text) else None
    says_more = names.new_names(rest, rest.cased) or length(rest.new_words(rest.text)) > names.SHORT
    spans = [spans[0] for spans in found]
    if any(map(reply.doubts, spans)) or (says_more and not all(part.value for part in wanted)):
        return None
    return _is_in_order(reply, wanted, spans)


def _is_in_order(reply: Reply, wanted: list[Part], spans: list[Span]) -> bool | None:
    """Compare the order of parts that could be swapped, going by their labels if they have any."""
    kinds = [part.value.kind if part.value else "name" for part in wanted]
    is_asked = bool(re.search(_ASKS_ORDER, reply.question))
    if len(set(kinds)) == len(kinds) or (set(kinds) == {"name"} and not is_asked):
        return True
    labels = [set(keywords(reply.beside(span, reply.clause(span))[0])) for span in spans]
    own = [label.difference(*(other for other in labels if other is not label)) for label in labels]
    asked = keywords(reply.question)
    order = [next((n for n, word in enumerate(asked) if word in label), -1) for label in own]
    if -1 in order:
        order = [span.start for span in spans]
    elif order != sorted(order) and is_asked and "name" not in kinds:
        return False
    return order == sorted(order) or None
