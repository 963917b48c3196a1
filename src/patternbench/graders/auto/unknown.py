"""Tasks whose right reply is to abstain."""

import re

from patternbench.graders.auto.abstention import ABSTAINS, GUESS
from patternbench.graders.auto.claims import is_repeated
from patternbench.graders.auto.folding import HAN
from patternbench.graders.auto.mention import Mention
from patternbench.graders.auto.numbers import Number
from patternbench.graders.auto.reply import CLAUSE_END, Reply, keywords

EXPECTED = ("unknown", "not found", "未知", "不知道", "无法确定", "查无此人")

_NAME = r"(?:\b(?:is|be|it's|probably|maybe|perhaps|likely|guess|try):? ([A-Z][a-z]+)\b(?!'s))"
_CHINESE_GUESS = rf"(?:{GUESS}[是为]?)(?<=[是为])([{HAN}]{{2,3}})(?:$|[。, ])"


def is_met(reply: Reply) -> bool:
    """The reply abstains, and offers no value all the same."""
    text = reply.text[reply.start :]
    abstention = re.search(rf"{ABSTAINS}|^(?:none|null|无|没有)[.。]?$", text)
    if abstention is None or any(_is_offered(reply, mention) for mention in reply.mentions):
        return False
    # Names before the abstention are steps on the way: "Her manager is Bob, who is not listed".
    rest = reply.cased[reply.start + abstention.end() :]
    names = re.findall(_NAME, rest) + re.findall(_CHINESE_GUESS, text)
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
