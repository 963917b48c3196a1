"""The default grader: the reply states the expected value, every part of it, and no rival."""

import re
from collections.abc import Sequence

from patternbench.graders.auto import claims, names, values
from patternbench.graders.auto.claims import is_repeated
from patternbench.graders.auto.names import SURNAMES
from patternbench.graders.auto.numbers import Number
from patternbench.graders.auto.reply import (
    ABSTAINS,
    AFTERTHOUGHT,
    CLAUSE_END,
    GUESS,
    IGNORANCE,
    NOT,
    SENTENCE_END,
    Answer,
    abstains,
    keywords,
)
from patternbench.graders.auto.text import HAN, Mention, Span, cue, fold
from patternbench.graders.auto.values import Part
from patternbench.graders.base import AnswerKey, Rule

_ASKS_WHO = cue("who|whom|whose", "谁")
_RESPECTIVELY = cue("respectively|in (?:that|this|the same) order", "各自|分别|依次|依序")
_NONE_AT_ALL = r"^(?:there (?:are|is|were|was) no|no [a-z]+s\b|没有)"


def auto_rule(key: AnswerKey) -> Rule:
    key.refuse_argument()
    expected = fold(key.expected)
    if not expected:
        raise key.nothing_to_compare()
    rivals = read_rivals(key)
    return lambda answer: _is_right(Answer(answer, key.question), expected, rivals)


def read_rivals(key: AnswerKey) -> list[Part]:
    return [values.read_part(fold(distractor)) for distractor in key.distractors]


def _is_right(reply: Answer, expected: str, rivals: list[Part]) -> bool | None:
    if re.fullmatch(_UNKNOWN, expected.lower().rstrip(".。")):
        return _only_abstains(reply) and not _states_rival(reply, rivals, [])
    if (verdict := _expected_yes_no(expected.lower())) is not None:
        return _stated_yes_no(reply) is verdict
    if reply.text.strip() == expected.lower():
        return True
    if reply.text.strip() in expected.split()[-1].lower().split() and expected.istitle():
        return None
    return states(reply, expected, values.split_parts(expected, reply.question), rivals)


def states(reply: Answer, expected: str, wanted: list[Part], rivals: list[Part]) -> bool:
    """Return whether the reply states `wanted`, the folded `expected`'s parts, and no rival."""
    if len(reply.mentions) >= values.MOST_MENTIONS:
        return False
    is_zero = [p.value.amount if isinstance(p.value, Number) else None for p in wanted] == [0]
    answer = reply.text[reply.start :]
    doubt = None if abstains(expected.lower()) else re.search(ABSTAINS, answer)
    if doubt and is_zero:
        return False
    if is_zero and not reply.mentions:
        return bool(re.search(_NONE_AT_ALL, answer))
    spans = _claimed(reply, wanted)
    if not spans and len(wanted) > 1:
        spans = names.claimed(reply, expected, [])  # one title that holds a comma
    if not spans and (
        name := re.fullmatch(r"([A-Z][a-z]+) [A-Z](?:[a-z]+|\.) ([A-Z][a-z]+)", expected)
    ):
        shorter = names.claimed(reply, f"{name[1]} {name[2]}", [])  # without the middle name
        spans = shorter if re.search(_ASKS_WHO, reply.question) or not reply.question else []
    if doubt and re.search(rf"{GUESS}|\?$", answer):
        spans = (
            spans
            if all(s.end + AFTERTHOUGHT < reply.start + doubt.start() for s in spans[:1])
            else []
        )
    if _swaps_parts(reply, wanted, spans):
        return False
    return bool(spans) and not _states_rival(reply, rivals, spans)


def _swaps_parts(reply: Answer, wanted: list[Part], spans: list[Span]) -> bool:
    """Return whether values asked for "respectively" are labelled in another order."""
    if not 1 < len(wanted) == len(spans) or not re.search(_RESPECTIVELY, reply.question):
        return False
    labels = [set(keywords(reply.before(span, CLAUSE_END))) for span in spans]
    asked, places = keywords(reply.question), []
    for label in labels:
        own = label.difference(*(other for other in labels if other is not label))
        if not (found := [place for place, word in enumerate(asked) if word in own]):
            return False
        places.append(found[0])
    return places != sorted(places)


def is_stated(reply: Answer, text: str) -> bool:
    """Return whether the reply asserts this value or phrase, whatever else it says."""
    return bool(_asserted(reply, values.read_part(text), []))


def _claimed(reply: Answer, wanted: list[Part]) -> list[Span]:
    """Return where the reply states the parts; empty unless it states them all."""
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


def _states_rival(reply: Answer, rivals: list[Part], own: list[Span]) -> bool:
    """Return whether a distractor is asserted. One in the working before a conclusion is not."""
    concludes = any(span.start >= reply.conclusion for span in own)
    start = reply.conclusion if concludes else reply.start
    inside = {place for span in own for place in range(span.start, span.end)}
    return any(
        span.start >= start and not inside.issuperset(range(span.start, span.end))
        for rival in rivals
        for span in _asserted(reply, rival, own)
    )


def _asserted(reply: Answer, rival: Part, own: list[Span]) -> Sequence[Span]:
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


_UNKNOWN = f"{IGNORANCE}|not found|不知道|查无此人"

_IS = "(?:(?<![但可于只不])是|(?<!因)为)"
# A capitalised word, or an identifier such as amber_sync, that is given as what something is.
_NAME = (
    rf"(?:\b(?:is|was|be|it's|probably|maybe|perhaps|likely|guess|try|caused by):? |{_IS}:? ?)"
    r"""["']?([A-Z][a-z]+|[a-z\d]+(?:_[a-z\d]+)+)(?![a-z\d]|'s)"""
)
_CHINESE_NAME = rf"{_IS}([{SURNAMES}][{HAN}]{{1,2}})(?:$|[。, ])"
_CHINESE_GUESS = rf"(?:{GUESS}[是为]?)(?<=[是为])([{HAN}]{{2,3}})(?:$|[。, ])"
# An example in a request to the user: "If you have her full name (perhaps Dorothy)".
_SUGGESTION = (
    rf"(?i)({cue('if you|please', '请|如果')}[^.。()\n]{{0,80}})\((?:[^()\d]|(?<=\w)\d){{0,60}}\)"
)
_ASKS_WHEN = cue("when|date|day|time", "什么时候|何时|哪一?天|几[号点]|日期|时间")
_NO_DATE = cue(
    r"(?:no|(?:not|\w{2,6}n't) have (?:an?|any)) (?:[a-z]+ ){0,2}(?:date|eta|estimate)",
    rf"(?:没有|[尚暂]无)[{HAN}]{{0,6}}?(?:日期|(?:到货|送达|预计)时间)",
)


def _only_abstains(reply: Answer) -> bool:
    """Return whether the reply abstains and offers no value."""
    if (cut := re.sub(_SUGGESTION, r"\1", reply.cased[reply.start :])) != reply.cased[
        reply.start :
    ]:
        return _only_abstains(Answer(cut, reply.cased_question))
    text = reply.text[reply.start :]
    abstention = re.search(rf"{ABSTAINS}|^(?:none|null|无|没有)[.。]?$", text)
    if not abstention and re.search(_ASKS_WHEN, reply.question):
        abstention = re.search(_NO_DATE, text)
    if abstention is None or any(_is_offered(reply, mention) for mention in reply.mentions):
        return False
    # Names before the abstention are intermediate steps: "Her manager is Bob, who is not listed".
    rest = reply.cased[reply.start + abstention.end() :]
    names = re.findall(_NAME, rest) + re.findall(_CHINESE_NAME, rest)
    names += re.findall(_CHINESE_GUESS, text)
    names += re.findall(rf"{GUESS}[{HAN}]{{1,3}} ?([A-Z][a-z]+)", rest)
    return all(
        re.search(ABSTAINS, name.lower()) or reply.topic.issuperset(keywords(name.lower()))
        for name in names
    )


def _is_offered(reply: Answer, mention: Mention) -> bool:
    if is_repeated(reply, mention) or reply.denies(mention):
        return False
    if not isinstance(mention.value, Number):
        return True
    # "I searched 3 tables" and "0 rows" describe the search.
    after = reply.after(mention, CLAUSE_END)
    guessed = re.search(GUESS, reply.before(mention, CLAUSE_END))
    in_digits = reply.text[mention.start].isdigit()
    return in_digits and bool(guessed or not re.match(r" [a-z]|[个笔条次位张]", after))


_YES = "yes|yeah|yep|true|correct|是的|对的|没错|正确|有的|可以|是|对|有|会|能"
_NO = "no|nope|false|incorrect|不是的?|不对|不正确|不可以|不会|不能|不行|没有|错误|否|不|错"
# The word must stand alone: "No idea" and "是否" say neither.
_VERDICT = (
    r"""(?:^|[,.:;!?。\n—(/] ?|\b(?:is|so|or|and|say) |或是?|还是)["'*]?"""
    rf"""(?:(?P<yes>{_YES})|(?P<no>{_NO}))["'*]?"""
    r"(?=$|\. ?(?! ?\d)| ?[,:;!。\n—()/}-]|或|还是"
    r"| (?:or|and|but|because|it|he|she|they|there|i)\b)"
)


def _expected_yes_no(expected: str) -> bool | None:
    """Read the expected answer as yes or no, or return None if it is neither."""
    word = expected.strip(" .。!")
    return True if re.fullmatch(_YES, word) else False if re.fullmatch(_NO, word) else None


def _stated_yes_no(reply: Answer) -> bool | None:
    """Read the reply as yes or no, or return None if it says neither or both."""
    text = reply.text[reply.start :].strip()
    if re.search(IGNORANCE, text):
        return None
    said = {match.lastgroup == "yes" for match in re.finditer(_VERDICT, text)}
    if said:
        return said.pop() if len(said) == 1 else None
    return None if abstains(text) else _restated(text, reply.question)


def _restated(text: str, question: str) -> bool | None:
    """Read "Ann is not a manager" as no. Every keyword of the question must recur, in order."""
    sentence = re.split(SENTENCE_END, text, maxsplit=1)[0]
    if text[len(sentence) :].startswith("?") or re.search(
        r"\b(?:if|whether|may)\b|是否|吗", sentence
    ):
        return None
    negated = bool(re.search(rf"{NOT}|\bno\b", sentence))
    if re.fullmatch(r"(?:it|he|she|they) (?:is|are|was|were|do|does|did)(?: not|n't)?", sentence):
        return not negated
    question = re.sub(r"是否|(.)[不没]\1", "", question)
    asked, said = keywords(question), iter(keywords(sentence))
    if asked and not re.search(NOT, question) and all(word in said for word in asked):
        return not negated
    return None
