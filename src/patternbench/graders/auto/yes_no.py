"""Yes and no, as a word or as the question restated."""

import re

from patternbench.graders.auto.abstention import IGNORANCE, abstains
from patternbench.graders.auto.reply import NOT, SENTENCE_END, Reply, keywords

_YES = "yes|yeah|yep|true|correct|是的|对的|没错|正确|有的|可以|是|对|有|会|能"
_NO = "no|nope|false|incorrect|不是的?|不对|不正确|不可以|不会|不能|不行|没有|错误|否|不|错"
# The word must stand alone: "No idea" and "是否" say neither.
_VERDICT = (
    r"""(?:^|[,.:;!?。\n—(/] ?|\b(?:is|so|or|and|say) |或是?|还是)["'*]?"""
    rf"""(?:(?P<yes>{_YES})|(?P<no>{_NO}))["'*]?"""
    r"(?=$|\. ?(?! ?\d)| ?[,:;!。\n—()/}-]|或|还是"
    r"| (?:or|and|but|because|it|he|she|they|there|i)\b)"
)


def parse(expected: str) -> bool | None:
    """None if the expected answer is not a yes or a no."""
    word = expected.strip(" .。!")
    return True if re.fullmatch(_YES, word) else False if re.fullmatch(_NO, word) else None


def verdict(reply: Reply) -> bool | None:
    """None if the reply says neither, or both."""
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
