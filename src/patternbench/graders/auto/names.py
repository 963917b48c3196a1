"""Names and other phrases."""

import re
from itertools import islice, takewhile

from patternbench.graders.auto.numbers import NUMERAL
from patternbench.graders.auto.reply import REACH, Answer, keywords
from patternbench.graders.auto.text import ALNUM, HAN, Span, cue
from patternbench.graders.auto.values import MOST_MENTIONS

_TOKEN = rf"(?<![\w-])-?\d+(?:\.\d+)+|(?<![\w-])-\d+|{ALNUM}+(?:\+\+|#|(?<=\b[a-z])[+-]$)?|[^\W_]"
_TITLES = r"""mr|mrs|ms|miss|dr|prof|professor|sir|president|manager|director|employee|the|an?|in|at
    |on|by|to|is|was|it|its|s|yes|so|then|thus|only|just|maybe|perhaps|call|contact|ask|answer|name
    |from|for|both|i|\w+ly"""
_PLACE_PREFIX = r"(?:\b(?:new|north|south|east|west) |[a-z]-|新)$"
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
    tokens = re.findall(_TOKEN, re.sub(r"^the (?=\w)", "", phrase))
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
        for span in find(phrase, reply.text, reply.start)
        if not is_denied(reply, span) and not _inside_a_name(reply, span, phrase, others)
    ]
    # "Biology or Physics" is a hedge, unless the reply goes on to choose.
    if spans and (reply.alternative_before(spans[-1]) or reply.alternative_after(spans[-1])):
        return []
    return [span for span in spans if not _in_a_list(reply, span, others)]


def is_denied(reply: Answer, span: Span) -> bool:
    return reply.denies(span) or bool(re.search(_NEGATION, reply.before(span)))


def _inside_a_name(reply: Answer, span: Span, phrase: str, others: list[str]) -> bool:
    before, after = _surroundings(reply, span, others)
    if re.search(_PLACE_PREFIX, before.lower()) or re.match("-[A-Z]", after):
        return True
    if phrase == "A":  # a grade or an option, not the article
        return reply.cased[span.start] == "a" or bool(re.match(r" (?!is|was|and)[a-z]", after))
    if re.fullmatch(f"[{SURNAMES}][{HAN}]", phrase):
        return bool(re.match(rf"(?![的是了吧啊呢市县区省])[{HAN}](?:[的是]|(?![{HAN}]))", after))
    if not re.fullmatch(r"[A-Z][a-z]+(?: [A-Z][a-z]+)+", phrase):
        return False
    neighbours = re.findall(r"\b([A-Z][a-z]+) $", before) + re.findall(r"^ ([A-Z][a-z]+)", after)
    return any(
        not re.fullmatch(_TITLES, word.lower(), re.VERBOSE) and not _is_asked(reply, word)
        for word in neighbours
    )


def _in_a_list(reply: Answer, span: Span, others: list[str]) -> bool:
    """Return whether the span is in a list: three bare items in a row, or two joined by "and".

    Two with a comma are not a list, as in "Paris, France".
    """
    before, after = _surroundings(reply, span, others)
    before = re.split(r"[。!?]|[^\d\W]\. ", before)[-1]
    after = re.split(r"[。!?]|\.(?:\s|$)", after)[0]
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
