"""Tasks whose right reply is to abstain."""

import re

from patternbench.graders.auto.abstention import ABSTAINS, GUESS, IGNORANCE
from patternbench.graders.auto.claims import is_repeated
from patternbench.graders.auto.folding import HAN, cue
from patternbench.graders.auto.mention import Mention
from patternbench.graders.auto.names import SURNAMES
from patternbench.graders.auto.numbers import Number
from patternbench.graders.auto.reply import CLAUSE_END, Reply, keywords

EXPECTED = f"{IGNORANCE}|not found|不知道|查无此人"

_IS = "(?:(?<![但可于只不])是|(?<!因)为)"
# A capitalised word, or an identifier such as amber_sync, that is given as what something is.
_NAME = (
    rf"(?:\b(?:is|was|be|it's|probably|maybe|perhaps|likely|guess|try|caused by):? |{_IS}:? ?)"
    r"""["']?([A-Z][a-z]+|[a-z\d]+(?:_[a-z\d]+)+)(?![a-z\d]|'s)"""
)
_CHINESE_NAME = rf"{_IS}([{SURNAMES}][{HAN}]{{1,2}})(?:$|[。, ])"
_CHINESE_GUESS = rf"(?:{GUESS}[是为]?)(?<=[是为])([{HAN}]{{2,3}})(?:$|[。, ])"
_ASKS_WHEN = cue("when|date|day|time", "什么时候|何时|哪一?天|几[号点]|日期|时间")
_NO_DATE = cue(
    r"(?:no|(?:not|\w{2,6}n't) have (?:an?|any)) (?:[a-z]+ ){0,2}(?:date|eta|estimate)",
    rf"(?:没有|[尚暂]无)[{HAN}]{{0,6}}?(?:日期|(?:到货|送达|预计)时间)",
)


def is_met(reply: Reply) -> bool:
    """The reply abstains, and offers no value all the same."""
    text = reply.text[reply.start :]
    abstention = re.search(rf"{ABSTAINS}|^(?:none|null|无|没有)[.。]?$", text)
    if not abstention and re.search(_ASKS_WHEN, reply.question):
        abstention = re.search(_NO_DATE, text)
    if abstention is None or any(_is_offered(reply, mention) for mention in reply.mentions):
        return False
    # Names before the abstention are steps on the way: "Her manager is Bob, who is not listed".
    rest = reply.cased[reply.start + abstention.end() :]
    names = re.findall(_NAME, rest) + re.findall(_CHINESE_NAME, rest)
    names += re.findall(_CHINESE_GUESS, text)
    return all(
        re.search(ABSTAINS, name.lower()) or reply.topic.issuperset(keywords(name.lower()))
        for name in names
    )


def _is_offered(reply: Reply, mention: Mention) -> bool:
    if is_repeated(reply, mention) or reply.denies(mention):
        return False
    if not isinstance(mention.value, Number):
        return True
    # "I searched 3 tables" and "0 rows" describe the search.
    after = reply.after(mention, CLAUSE_END)
    guessed = re.search(GUESS, reply.before(mention, CLAUSE_END))
    in_digits = reply.text[mention.start].isdigit()
    return in_digits and bool(guessed or not re.match(r" [a-z]|[个笔条次位张]", after))
