"""The `list` grader: every expected item, in any order, and no other."""

import re
from collections import Counter
from collections.abc import Sequence

from patternbench.graders import auto
from patternbench.graders.auto import names, parts, values
from patternbench.graders.auto.folding import cue, fold
from patternbench.graders.auto.mention import Span
from patternbench.graders.auto.parts import Part
from patternbench.graders.auto.reply import Reply
from patternbench.graders.key import Judge, Key

_FOUND = "\0"
_SENTENCE_END = r"[。!?]|\.(?:\s|$)|\n\n"
_SEPARATOR = rf"[,、;|\n/&]|{cue('and|plus|as well as', '以及|还有|和|与|及')}"


def build(key: Key) -> Judge:
    key.refuse_argument()
    expected = fold(key.expected)
    if not _items(expected):
        raise key.nothing_to_compare()
    keys = _readings(expected) if re.fullmatch(r"[\d,]+", expected) else [expected]
    rivals = auto.read_rivals(key)
    return lambda answer: any(
        _is_right(Reply(reading, key.question), one, rivals)
        for reading in _readings(answer)
        for one in keys
    )


def is_bare(text: str, expected: str) -> bool:
    """Whether folded text is the expected items and nothing else. Long text is slow to split."""
    return len(text) <= 5 * len(expected) + 20 and _items(text) == _items(expected)


def _items(text: str) -> list[str]:
    items = (part.text.lower().rstrip(".。").strip("\"'[] ") for part in parts.split(text, ""))
    return sorted(filter(None, items))


def _readings(text: str) -> set[str]:
    """100,200 is one number or two."""
    return {text, re.sub(r"(?<=\d)[,，](?=\d)", ", ", text)}


def _is_right(reply: Reply, expected: str, rivals: list[Part]) -> bool:
    if is_bare(reply.cased[reply.start :], expected):
        return True
    times = Counter(parts.split(expected, reply.question))
    if not auto.states(reply, expected, list(times), rivals):
        return False
    places = {part: _places(reply, part) for part in times}
    # The "Ann" of "Ann Lee" does not count for both.
    owners = Counter(n for spans in places.values() for s in spans for n in range(s.start, s.end))
    for spans in places.values():
        if not any(owners[n] == 1 for span in spans for n in range(span.start, span.end)):
            return False
    # Only a key that repeats an item, as the factors 2, 2, 3 do, asks for a count.
    if max(times.values()) > 1 and any(len(places[part]) != n for part, n in times.items()):
        return False
    rest = [_FOUND if n in owners else char for n, char in enumerate(reply.text)]
    text = re.sub(r"\([^(),]*\)", "", "".join(rest[reply.start :]))
    return not any(map(_adds_an_item, re.split(_SENTENCE_END, text)))


def _places(reply: Reply, part: Part) -> Sequence[Span]:
    if part.value is None:
        return names.find(part.text, reply.text, reply.start)
    alike = values.like(part.value, reply.mentions, reply.text)
    return [mention for mention in alike if part.value.accepts(mention.value)]


def _adds_an_item(sentence: str) -> bool:
    """Whether a sentence that names expected items lists something else beside them."""
    if _FOUND not in sentence:
        return False
    lead_in = rf"{names.LEAD_IN}|:(?! ?\d)|:(?= )"
    start = max([0, *(m.end() for m in re.finditer(lead_in, sentence[: sentence.index(_FOUND)]))])
    end = sentence.rindex(_FOUND) + 1
    # In "Ann and Bob work in sales and marketing", the list has ended at Bob.
    tail = re.sub(rf"^ ?(?!{_SEPARATOR})(?:[a-z]+ (?!and)[a-z]|[是都在为的]).*", "", sentence[end:])
    pieces = [piece.strip() for piece in re.split(_SEPARATOR, sentence[start:end] + tail)]
    # The verb of "Ann, Bob and Cy are late" is no part of the last item.
    pieces[-1] = re.split(cue("are|were|have", "都|是"), pieces[-1])[0]
    return any(
        _FOUND not in piece and re.search(r"\w", piece) and not _is_remark(piece)
        for piece in pieces
    )


def _is_remark(piece: str) -> bool:
    """It opens as "which ..." or "based on ..." does, has a verb, or is long."""
    opening = cue(
        r"with|at|in|of|by|as|to|for|from|but|not|so|both|all|each|because|since|yes|sure|ok|okay"
        r"|however|therefore|based|according|looking|after|respectively|only|totall?ing",
        "根据|所以|因此|共|分别|其中|因为|好的",
    )
    verb = cue("is|are|was|were|has|have|had|who|which|i", "是|为|的|了")
    is_long = len(piece.split()) > 5
    return bool(is_long or re.match(opening, piece) or (len(piece) > 3 and re.search(verb, piece)))
