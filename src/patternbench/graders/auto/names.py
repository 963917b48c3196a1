"""Names and other phrases."""

import re
from itertools import islice, takewhile

from patternbench.graders.auto.numbers import NUMERAL
from patternbench.graders.auto.reply import (
    AFTERTHOUGHT,
    GUESS,
    REACH,
    SENTENCE_END,
    Answer,
    keywords,
)
from patternbench.graders.auto.text import ALNUM, HAN, Span, cue
from patternbench.graders.auto.values import MOST_MENTIONS

_TOKEN = rf"(?<![\w-])-?\d+(?:\.\d+)+|(?<![\w-])-\d+|{ALNUM}+(?:\+\+|#|(?<=\b[a-z])[+-]$)?|[^\W_]"
_TITLES = r"""mr|mrs|ms|miss|dr|prof|professor|sir|president|manager|director|employee|the|an?|in|at
    |on|by|to|is|was|it|its|s|yes|so|then|thus|only|just|maybe|perhaps|call|contact|ask|answer|name
    |from|for|both|i|\w+ly"""
_OPTIONAL = r"^the (?=\w)|(?<=\w\w),? (?:inc|ltd|llc|plc|gmbh|corp)\.?$"
# A list is one of guesses where it stands as the answer, and not in "written by Ann and Bo".
_LIST_OPENS = (
    r"(?:[:|\[]|\b(?:is|are|was|were|be|it's))(?: the)?\W*"
    r"(?:(?!(?:by|in|at|on|of|from)\b)\w+\W*){0,2}$|[^\x00-\u036f]"
)
_ASKS_SEVERAL = (
    r"^(?:what|who|which) (?:are|were)\b(?! (?:you|we|they) )|\bnames of\b"
    r"|^name (?:an?|one|any)\b|哪些"
)
_UNSURE = (
    rf"{GUESS}|either|one of|candidate|option|possib|choose|pick|search|look|quer[yi]|returned"
    r"|results\b|\brows\b"
)
_PLACE_PREFIX = r"(?:\b(?:New|North|South|East|West) |\b(?:[Nn]on|[Uu]n|[Ee]x|[Aa]nti)-|新)$"
# These negate a word, as in 不合格, but say nothing of a number that follows.
_NEGATION = (
    r"(?:\b(?:no|without) |(?:不[再能可会太]?|不可以|未[能曾]?|没有?|无法?|(?<![南除])非) ?)$"
)
SURNAMES = "王李张刘陈杨黄赵吴周徐孙马朱胡郭何林罗郑梁谢宋唐许韩冯邓曹彭曾萧蔡潘董袁叶苏吕洪邱廖赖"
_SEPARATOR = rf"(?<!\d),|,(?!\d{{3}})|[、;|\n/&]|{cue('and', '以及|和|与|及')}"
LEAD_IN = cue("is|are|was|were|includes?", "是|为|有|包括")
_PROSE = cue(
    r"is|are|was|were|has|have|had|with|at|in|of|by|as|to|for|it|not|who|which|yes|sure|ok|okay|so"
    r"|however|therefore|thanks|i|the|\w+ly|\w+est|\w+ed|\w+ing\b \w+",
    "是|为|的|了|在|不|非|最|有|根据|所以|因此|查询|你好|您好|[共约达占] ?[\\d$]",
)
# In lower case only, since Will and May are names.
_MODAL = r"\b(?:will|would|shall|should|can|could|may|might|must) \w"


def pattern(phrase: str) -> str | None:
    """Return a regex for the phrase's words in order, with any punctuation. None if it is blank."""
    phrase = phrase.lower()
    tokens = re.findall(_TOKEN, re.sub(_OPTIONAL, "", phrase))
    if not tokens:
        return re.escape(phrase) if phrase.strip() else None
    body = ""
    for left, right in zip(["", *tokens], tokens, strict=False):
        # "1-2" is not "12" or "1.2".
        digits = left[-1:].isdigit() and right[0].isdigit()
        gap = r"(?!\.\d)[\W_]{1,4}" if digits else r"[\W_]{0,4}"
        body += (gap if left else "") + ("(?:and|&)" if right == "and" else re.escape(right))
    opening = rf"(?<!{ALNUM})" if re.match(ALNUM, tokens[0]) else ""
    opening += r"(?<!\d[.,])(?<!(?<!\w)-)" if tokens[0][0].isdigit() else ""
    opening += f"(?<!{NUMERAL})" if re.match(NUMERAL, tokens[0]) else ""
    closing = rf"(?!{ALNUM}|\+|#|(?<=\d)[.,]\d)" if re.match(f"-?{ALNUM}", tokens[-1]) else ""
    return opening + body + closing


def find(phrase: str, text: str, start: int = 0) -> list[Span]:
    if (regex := pattern(phrase)) is None:
        return []
    matches = islice(re.compile(regex).finditer(text, start), MOST_MENTIONS)
    return [Span(*match.span()) for match in matches]


def claimed(reply: Answer, phrase: str, others: list[str]) -> list[Span]:
    """Find where the reply gives the phrase as its answer, whose other parts are `others`."""
    spans = [
        span
        for span in find(phrase, reply.text, reply.start) or _inflected(phrase, reply)
        if not is_denied(reply, span) and not _inside_a_name(reply, span, phrase, others)
    ]
    # "Biology or Physics" is a hedge, unless the reply goes on to choose, or has long since chosen.
    if spans and _is_hedged(reply, spans[-1]):
        spans = [
            s for s in spans if s.end + AFTERTHOUGHT < spans[-1].start and not _is_hedged(reply, s)
        ]
    return [span for span in spans if not _in_a_list(reply, span, others)]


def _inflected(phrase: str, reply: Answer) -> list[Span]:
    """Find a common noun with an ending, as in "tissues". In a name, an ending makes another."""
    *start, last = phrase.lower().split() or [""]
    if not re.fullmatch("[a-z]{3,}", last):
        return []
    ending = "(?:e?s|a|al|ic|ure|ing)" if len(last) > 4 else "s"
    words = set(re.findall(rf"\b{last}{ending}\b", reply.cased[reply.start :]))
    return [
        span for word in words for span in find(" ".join([*start, word]), reply.text, reply.start)
    ]


def _is_hedged(reply: Answer, span: Span) -> bool:
    """Return whether it is one of two alternatives. "The uvea or uveal tract" names one thing."""
    if not (reply.alternative_before(span) or reply.alternative_after(span)):
        return False
    before, after = reply.before(span, SENTENCE_END), reply.after(span, SENTENCE_END)
    if re.search(rf"{GUESS}|either", before + after):
        return True
    naming = r"\b(?:called|known as|termed|referred to as) "
    if re.search(
        naming if reply.is_essay else rf"(?:also|\w\wly|often|sometimes) {naming}", before
    ):
        return False
    # "Lignite, or brown coal, is soft."
    gloss = "" if before.endswith(", or ") else r", or [\w -]+"
    if re.match(
        rf"{gloss}, (?:(?:is|are|was|were|has|have|which|that|an?|the)\b|\w+(?:s|ed) )", after
    ):
        return False
    neighbours = re.findall(r"(\w+),? or (?:the |an? )?$", before)
    neighbours += re.findall(r"^,? or (?:the |an? )?(\w+)", after)
    own = reply.cased[span.start : span.end].split()[0]
    # The question's own term is no second guess, unless the question offers both.
    if (
        neighbours
        and all(_is_asked(reply, word) for word in neighbours)
        and not _is_asked(reply, own)
    ):
        return False
    alone = " " not in reply.cased[span.start : span.end]
    # "Room east or room west" shares a word too, but adds to it on both sides.
    same_stem = any(_share_a_stem(word, own) and (alone or word != own) for word in neighbours)
    return not (own.islower() and len(own) > 3 and same_stem)


def _share_a_stem(one: str, other: str) -> bool:
    length = max(4, min(len(one), len(other)) - 3)
    return one[:length] == other[:length]


def is_denied(reply: Answer, span: Span) -> bool:
    return reply.denies(span) or bool(re.search(_NEGATION, reply.before(span)))


def _inside_a_name(reply: Answer, span: Span, phrase: str, others: list[str]) -> bool:
    before, after = _surroundings(reply, span, others)
    if re.search(_PLACE_PREFIX, before) or re.match("-[A-Z]", after):
        return True
    if phrase == "A":  # a grade or an option, not the article
        return reply.cased[span.start] == "a" or bool(re.match(r" (?!is|was|and)[a-z]", after))
    if re.fullmatch(f"[{SURNAMES}][{HAN}]", phrase):
        return bool(re.match(rf"(?![的是了吧啊呢市县区省])[{HAN}](?:[的是]|(?![{HAN}]))", after))
    if not re.fullmatch(r"[A-Z][a-z]+(?: [A-Z][a-z]+)+", phrase):
        return False
    # In a sentence, a word beside a name is mostly a title or more of that name.
    neighbours = (
        re.findall(r"(?:^\W*|\bis )([A-Z][a-z]+) $", before) if not after.strip(" .") else []
    )
    neighbours += re.findall(r"^ ([A-Z][a-z]+)\W*$", after) if not before.strip() else []
    return any(
        not re.fullmatch(_TITLES, word.lower(), re.VERBOSE) and not _is_asked(reply, word)
        for word in neighbours
    )


def _in_a_list(reply: Answer, span: Span, others: list[str]) -> bool:
    """Return whether the span is in a list: three bare items in a row, or two joined by "and".

    Two with a comma are not a list, as in "Paris, France".
    """
    before, after = _surroundings(reply, span, others)
    before = re.split(r"[。!?]|[^\d\W]\. (?!,)", before)[-1]
    after = re.split(r"[。!?]|\.(?:\s|$)", after)[0]
    if not others and not re.search(_UNSURE, before.lower()) and _is_in_prose(reply, before):
        return False
    *left, own_start = re.split(_SEPARATOR, before)
    own_end, *right = re.split(_SEPARATOR, after)
    capital = reply.cased[span.start].isupper()
    count = 0
    if not _words(own_start):
        left[:1] = [re.split(rf"{LEAD_IN}|:(?! ?\d)", piece)[-1] for piece in left[:1]]
        count += _count_items(reply, left[::-1], capital, labelled=False)
    if not _words(own_end):
        count += _count_items(reply, right, capital, labelled=own_start.endswith(": "))
    joined = r"(?:\band|[、&/和与及\n])"
    paired = re.search(rf"{joined}\W*$", before) or re.match(rf"[\W\d]*?{joined}", after)
    return count >= (1 if paired else 2)


def _is_in_prose(reply: Answer, before: str) -> bool:
    """Return whether a list after `before` would be part of a statement, or what was asked for."""
    if re.search(_ASKS_SEVERAL, reply.question) or (reply.is_essay and "\n" not in before):
        return True
    # Walk back over the earlier items, to the words that introduce the list.
    pieces = re.split(_SEPARATOR, before.rpartition("\n")[2])
    opening = next(
        (
            piece
            for piece in pieces[::-1]
            if len(re.findall("[A-Za-z]+", piece)) > 2
            or re.search(_PROSE + "|includ", piece.lower())
        ),
        "",
    )
    return bool(opening.strip()) and not re.search(_LIST_OPENS, opening)


def _count_items(reply: Answer, pieces: list[str], capital: bool, labelled: bool) -> int:
    def is_item(piece: str) -> bool:
        words = _words(piece)
        return (
            len(words) <= 3
            and all(len(word) <= 6 or word.isascii() for word in words)
            and not (capital and words[0][0].islower())
            and not (labelled and ":" in piece)
            and not re.search(_MODAL, piece)
            and not re.search(rf"{_PROSE}|: ?[^\d ]|: ?$", piece.lower())
        )

    items = takewhile(is_item, (piece for piece in pieces if _words(piece)))
    return sum(1 for _ in items)


def _words(piece: str) -> list[str]:
    """Return the words of a list item, without its figures or a remark in brackets."""
    return re.findall(r"[^\W\d_]+", re.sub(r"\([^(),]*\)|\d ?分", "", piece))


def _is_asked(reply: Answer, word: str) -> bool:
    return reply.topic.issuperset(keywords(word.lower()))


def _surroundings(reply: Answer, span: Span, others: list[str]) -> tuple[str, str]:
    """Return the text on each side, with its case, and without the other parts of the answer."""
    before = reply.cased[max(reply.start, span.start - REACH) : span.start]
    after = reply.cased[span.end : span.end + REACH]
    for regex in filter(None, map(pattern, others)):
        before, after = (re.sub(regex, "0", side, flags=re.I) for side in (before, after))
    return before, after
