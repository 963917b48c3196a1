"""Decide whether a reply gives a name or another phrase."""

import re
from difflib import SequenceMatcher
from itertools import islice

from patternbench.graders.auto.numbers import NUMERAL
from patternbench.graders.auto.reply import (
    NEGATION,
    OR,
    REACH,
    STOP_WORDS,
    TURN,
    Reply,
    abstains,
    keywords,
    length,
)
from patternbench.graders.auto.text import ALNUM, HAN, Span, cue
from patternbench.graders.auto.values import MOST_MENTIONS

# A reply that adds no more words than this to the question's is one short answer.
SHORT = 4

_TOKEN = rf"(?<![\w-])-?\d+(?:\.\d+)+|(?<![\w-])-\d+|{ALNUM}+(?:\+\+|#|(?<=\b[a-z])[+-]$)?|[^\W_]"
_COMPANY = r",? (?:inc|ltd|llc|plc|gmbh|corp)\b"
# What may follow a name without making it another.
_SUFFIX = rf"{_COMPANY}|(?<=[{HAN}]{{2}})(?:[市县区省]|先生|小姐|女士)"
_OPTIONAL = rf"^the (?=\w)|(?<=\w\w){_COMPANY}\.?$"
_ID = r"(?<![a-z\d_])[a-z\d]+(?:_[a-z\d]+)+"
_NAME = rf"\b[A-Z]\w*|{_ID}"
_SEPARATOR = rf"[,、;|\n/&]|{cue('and', '以及|和|与|及')}"
_NEXT_ITEM = (
    rf"[\"']?(?: ?\([^()]*\)|:? [\d.]+)?(?: ?(?:{_SEPARATOR}))+ ?"
    r"(?P<item>[^,、;|\n.。:(]*)(?P<label>:(?! ?\d))?"
)
# What follows "in Paris" as part of its address.
_REGION = r"(?:, [A-Z]\w*(?: [A-Z]\w*)*+)++(?!,? (?:and|or) [A-Z])"
# An opening that says where the answer comes from: "Based on the table, ".
_LEAD_IN = (
    r"(?:"
    + cue(
        "based on|according to|from|in|as of|after|looking at|hello|i (?:looked|checked|searched)",
        "根据|依|经|查询|好的|你好|您好",
    )
    + r"[^,.。\n]{0,80}[,.。\n]\s*){0,3}"
)


def find(phrase: str, text: str) -> list[Span]:
    """Find the phrase's words in order, with any punctuation between them, in lower-case text."""
    phrase = phrase.lower()
    if not phrase.strip():
        return []
    tokens = re.findall(_TOKEN, re.sub(_OPTIONAL, "", phrase))
    matches = re.finditer(_pattern(tokens) if tokens else re.escape(phrase), text)
    return [Span(*match.span()) for match in islice(matches, MOST_MENTIONS)]


def _pattern(tokens: list[str]) -> str:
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
    return f"{opening}{body}{closing}(?:{_SUFFIX})?"


def places(reply: Reply, phrase: str) -> list[Span]:
    spans = find(phrase, reply.text)
    if phrase == "A":  # a grade, and not the article
        return [
            s for s in spans if not re.match(r"a(?: (?!is|was|or|and)\w)", reply.text[s.start :])
        ]
    return spans


def gives(reply: Reply, phrase: str) -> bool | None:
    if not (spans := places(reply, phrase)):
        return False if _gives_another(reply, phrase) else None
    if not (spans := [span for span in spans if not _is_denied(reply, span)]):
        return False
    if _opens_with(reply, spans[0], phrase) and _is_plain(reply, spans[0], phrase):
        return True
    if _is_the_only_id(reply, spans[0], phrase):
        return True
    if reply.ends_with(spans[-1]) and _is_plain(reply, spans[-1], phrase):
        return True
    return False if _is_one_of_several(reply, spans[0], phrase) else None


def new_names(reply: Reply, text: str) -> list[str]:
    """Return the capitalised words and identifiers that the question does not have."""
    return [name for name in re.findall(_NAME, text) if reply.new_words(name)]


def _is_denied(reply: Reply, span: Span) -> bool:
    before, after = reply.beside(span, reply.clause(span))
    # "Ann has no manager", where the question asks for the manager.
    lacking = re.search(r"(?:\bno |没有)(\w+)", after)
    is_lacking = (
        lacking and not reply.new_words(lacking[1]) and not re.search(NEGATION, reply.question)
    )
    return bool(
        reply.denies(span)
        or re.search("(?:不[再能可会]?|未能?|没有?|无法?)$", before)
        or (is_lacking and length(reply.new_words(reply.text)) <= SHORT)
    )


def _is_the_only_id(reply: Reply, span: Span, phrase: str) -> bool:
    """An id such as `amber_sync` is like a number: it is seldom there by the way."""
    is_alone = set(new_names(reply, reply.cased)) == {phrase}
    return is_alone and bool(re.fullmatch(_ID, phrase)) and not reply.doubts(span)


def _opens_with(reply: Reply, span: Span, phrase: str) -> bool:
    """Say whether it is the first thing that the reply says."""
    lead_in = re.match(_LEAD_IN, reply.text[: span.start])
    start, clause = lead_in.end() if lead_in else 0, reply.clause(span)
    return not reply.new_words(reply.text[start : clause.start]) and not (
        reply.conclusion and not places(reply.conclusion, phrase)
    )


def _is_plain(reply: Reply, span: Span, phrase: str) -> bool:
    """Say whether its clause asserts it, and it is no part of a longer name or of a list."""
    clause = reply.clause(span)
    before, after = reply.cased[clause.start : span.start], reply.cased[span.end : clause.end]
    around = f"{before} {after}"
    if reply.question:
        answers = reply.restates(span)
    else:
        answers = length(keywords(around)) <= SHORT and not new_names(reply, before)
    # If the question offers it, any other of its words may be the option that is chosen.
    if find(phrase, reply.question):
        answers &= not keywords(" ".join(re.findall(_NAME, around)) if phrase.istitle() else around)
    joined = re.findall(rf"(?:\b[A-Z]\w* |\w+-|[{HAN}]|\w+ ?(?:{_SEPARATOR}) ?)$", before)
    joined += re.findall(rf"^(?: [A-Z]\w*|[-_]\w+|[{HAN}])", after)
    return (
        answers
        and not after.startswith("'s")
        and not reply.doubts(span)
        and not reply.new_words(" ".join(joined))
        and not _is_first_item(reply, span)
    )


def _is_first_item(reply: Reply, span: Span) -> bool:
    """Say whether a separator follows, and then what may be a further item and not a remark."""
    following = reply.cased[span.end : span.end + REACH]
    is_place = re.search(r"\b(?:in|at|from) $", reply.beside(span, reply.clause(span))[0])
    if (is_place or reply.question.startswith("where")) and re.match(_REGION, following):
        return False
    if not (listed := re.match(_NEXT_ITEM, following)):
        return False
    words = re.findall(f"{ALNUM}+|[{HAN}]", listed["item"])
    is_remark = listed["label"] or STOP_WORDS.intersection(words[:3]) or words[:1] == ["not"]
    if re.match("[A-Z]", listed["item"]) and not listed["label"]:
        is_remark = words[0].lower() in STOP_WORDS and not listed["item"].istitle()
    return bool(reply.new_words(re.sub(r"\d+.?", "", listed["item"]))) and not is_remark


def _is_one_of_several(reply: Reply, span: Span, phrase: str) -> bool:
    """Say whether the reply is only "X or Y", or a list too long to be an address."""
    if len(reply.text) > REACH:
        return False
    text = reply.text[: span.start] + "\0" + reply.text[span.end :]
    pieces = re.split(f"{_SEPARATOR}|{OR}", re.sub(r":? ?[\d.]+", "", text))
    others = [words for piece in pieces if "\0" not in piece and (words := keywords(piece))]
    if not others or any(
        length(keywords(piece)) > (1 if "\0" in piece else 2) or re.search(NEGATION, piece)
        for piece in pieces
    ):
        return False
    if any(_resembles(words, phrase) for words in others):
        return False
    return len(others) >= 3 or bool(re.search(OR, text))


def _gives_another(reply: Reply, phrase: str) -> bool:
    """Say whether a reply that lacks the phrase cannot mean it in other words either."""
    opening = reply.cased[: reply.sentence(Span(0, 0)).end]
    # The "but" of an apology takes nothing back.
    said_after = re.sub(r"^[^.。]*(?:sorry|apolog|抱歉)[^.。]*?(?:but|但)", "", reply.text[:REACH])
    if abstains(opening.lower()) and not re.search(TURN, said_after + reply.text[REACH:]):
        return not abstains(phrase.lower())
    said = reply.new_words(reply.text) or keywords(reply.text)
    if re.fullmatch(_ID, reply.text) and not set(said) & set(keywords(phrase)):
        return True
    if len(said) > REACH or _resembles(said, phrase):
        return False
    # An id has no paraphrase, and a name seldom has one that shares no word with it.
    if re.fullmatch(_ID, phrase):
        return True
    if phrase[0].isupper() and (found := new_names(reply, opening)):
        return len(reply.new_words(opening)) - len(found) <= 2
    return length(said) <= 2 or length(keywords(reply.text)) <= SHORT


def _resembles(said: list[str], phrase: str) -> bool:
    """Say whether the words may be the phrase shortened, lengthened, misspelt or translated."""
    if not said or not (wanted := keywords(phrase)):
        return False
    letters = ["".join(filter(str.isalpha, "".join(words))) for words in (said, wanted)]
    if all(letters) and letters[0].isascii() != letters[1].isascii():
        return True
    if _abbreviates("".join(said), wanted) or _abbreviates("".join(wanted), said):
        return True
    shared = sum(any(_is_like(word, other) for other in said) for word in wanted)
    # Bob Wu is not Ann Wu, though "children's fiction" may be a "children's novel".
    is_name = phrase.istitle() or not re.search("[a-z] ", phrase)
    in_place = sum(map(_is_like, said, wanted))
    return shared > 0 and not (is_name and len(said) == len(wanted) > shared == in_place)


def _is_like(one: str, other: str) -> bool:
    if not (one.isalpha() and other.isalpha()):
        return one == other
    is_start = one.startswith(other) or other.startswith(one)
    return is_start or SequenceMatcher(None, one, other).ratio() >= 0.75


def _abbreviates(word: str, words: list[str]) -> bool:
    initials = "".join(other[0] for other in words)
    return len(words) > 1 and word.isalpha() and len(word) > 1 and word[:2] == initials[:2]
