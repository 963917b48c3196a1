"""Decide on the answers that are no value: yes, no and unknown."""

import re

from patternbench.graders.auto import names, parts
from patternbench.graders.auto.reply import (
    CLAUSE_END,
    GUESS,
    IGNORANCE,
    NEGATION,
    TURN,
    Reply,
    abstains,
    keywords,
    length,
)
from patternbench.graders.auto.values import Part

UNKNOWN = f"{IGNORANCE}|not found|不知道|查无此人"
YES = "yes|yeah|yep|true|correct|是的|对的|没错|正确|有的|可以|是|对|有|会|能"
NO = "no|nope|false|incorrect|不是的?|不对|不正确|不可以|不会|不能|不行|没有|错误|否|不|错"
# The word must stand alone: "No idea" and "是否" say neither.
_YES_OR_NO = (
    r"""(?:^|[,.:;!?。\n—(/] ?|\b(?:is|so|or|and|say) |或是?|还是)["'*]?"""
    rf"""(?:(?P<yes>{YES})|(?P<no>{NO}))["'*]?"""
    r"(?=$|\. ?(?! ?\d)| ?[,:;!。\n—()/}-]|或|还是"
    r"| (?:or|and|but|because|it|he|she|they|there|i)\b)"
)
# A word that has its capital only because it opens a sentence.
_FIRST_WORD = r"(?:^|(?<=[.!?:] )|(?<=\n))[A-Z][a-z']*\b(?! [A-Z])"


def closed_answer(text: str) -> str | None:
    """Return `unknown`, `yes` or `no`, if folded text says that in any language, and no more."""
    word = text.lower().strip(" .。!*\"'")
    kinds = {"unknown": UNKNOWN, "yes": YES, "no": NO}
    return next((kind for kind, words in kinds.items() if re.fullmatch(words, word)), None)


def gives_yes_or_no(reply: Reply, yes: bool) -> bool | None:
    said = {match.lastgroup == "yes" for match in re.finditer(_YES_OR_NO, reply.text)}
    if not said:
        # A name or a number alone answers some other question.
        rest = re.sub(r"(?<!^)\b[A-Z]\w*|\d+", "", reply.cased)
        is_value = rest != reply.cased and not keywords(rest)
        return False if is_value or abstains(reply.text) else None
    if len(said) == 1 and not re.search(IGNORANCE, reply.text):
        return said.pop() is yes
    return False if len(keywords(reply.text)) <= names.SHORT else None


def gives_unknown(reply: Reply, rivals: list[Part]) -> bool | None:
    """Decide on a task that has no answer, where the reply must say so and offer none."""
    if re.fullmatch(r"(?:none|null|无|没有)[.。]?", reply.text):
        return True
    # What is not found is no offer, as in "Order K8367 was not found".
    clauses = re.split(f"({CLAUSE_END})", reply.cased)
    rest = Reply("".join(one for one in clauses if not abstains(one.lower())), reply.question)
    offers = (
        names.new_names(rest, re.sub(_FIRST_WORD, "", rest.cased))
        or any(parts.places(reply, rival) for rival in rivals)
        or any(
            not rest.repeats_question(mention)
            and not re.match(r"none|一|0 [a-z]", rest.text[mention.start : mention.end + 2])
            for mention in rest.mentions
        )
    )
    if abstains(reply.text):
        said = re.sub(r"(?:sorry|抱歉),? (?:but|但)", "", reply.text)
        return None if offers or re.search(f"{TURN}|{GUESS}[是为 ]", said) else True
    if re.search(NEGATION, reply.text):
        return None
    return False if offers or length(reply.new_words(reply.text)) <= 2 else None
