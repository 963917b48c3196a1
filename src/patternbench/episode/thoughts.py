"""Recognise a reply that only says what the model will do next. In doubt, a reply is an answer."""

import re
from collections.abc import Collection

from patternbench.records.answers import MARKER

LABEL = re.compile(r"[ \t*#]*(?:thought|思考) ?\d*\**[:：]", re.IGNORECASE)
SENTENCE_END = re.compile(r"[.!…]+(?:\s|$)|[。！]|[:：]$")
# A sentence that announces a look-up, in the order of its parts.
LEAD_IN = (
    r"(?:(?:sure|ok|okay|certainly|alright|so|好的|(?P<order>first|next|now|then"
    r"|首先|接下[来來]|然[后後]|[现現]在))[,，]? ?|(?:to |[为為]了|要)[^,，]+[,，] ?)*"
)
# The worked examples teach thoughts that begin "Look up".
INTENT = (
    r"(?:let me|let's|i should|(?P<need>i(?:'ll| will)? (?:need|have) to|i must|我?需要"
    r"|(?=look up ))"
    r"|(?P<promise>i'll|i will|i(?:'m| am) going to|我[会會将將])|[让讓]我|我[来來要]|我(?=先)"
    r"|我[应應][该該])"
)
WHEN = r" ?(?P<at_once>(?:first|now|just) |先|再)?"
LOOK_UP = (
    r"(?:(?:look (?:\w+ )?up|look (?:for|at)|check(?! (?:with|in|out)\b)|search|find|query|fetch"
    r"|retrieve|calculate|compute|determine)\b|查|搜|[检檢]索|[获獲]取|[计計]算"
    r"|(?P<uses>(?:call|use|run) |[调調使]用|呼叫))"
)
STEP = re.compile(f"{LEAD_IN}{INTENT}{WHEN}{LOOK_UP}(?P<rest>.*)")
# After the verb, these may bring a result, a condition, a refusal or a question to the user.
SAYS_MORE = re.compile(
    r"[?？:：;；=—–(（]| - |(?:,(?! (?:and )?then)|，(?!然[后後]|再))"
    r"|\b(?:but|because|so|please|once|unless|(?:if|when|after|as soon as) you"
    r"|and (?:it|the \w+) (?:is|was)|gives|equals|to get \d+)\b"
    r"|[但请請吗嗎了已才]|[结結]果[是为為]|等[于於]"
)
CONCLUSION = re.compile(
    r"(?:[.,:] |\b(?:so|thus|therefore) )the (?:final )?answer is (?!not\b)"
    r"|(?:[。，：]|所以|因此)答案[是为為](?!否|什|多少)",
    re.IGNORECASE,
)
THE_USER = re.compile(r"\byour?\b|[你您]")


def only_a_thought(text: str, tools: Collection[str], has_called: bool) -> bool:
    """Say whether a reply marks no answer, and holds nothing but thoughts and next steps."""
    if MARKER.search(text) or CONCLUSION.search(text):
        return False
    lines = [line.strip() for line in text.lower().replace("’", "'").splitlines()]
    sentences = [
        sentence.strip()
        for line in lines
        if not LABEL.match(line)
        for sentence in SENTENCE_END.split(line)
    ]
    said = [sentence for sentence in sentences if not re.fullmatch(LEAD_IN, sentence)]
    if not said:
        return any(map(LABEL.match, lines))
    # With no tools there is no step to take, and the words may be a translation or a quotation.
    return bool(tools) and all(_is_next_step(sentence, tools, has_called) for sentence in said)


def _is_next_step(sentence: str, tools: Collection[str], has_called: bool) -> bool:
    step = STEP.fullmatch(sentence)
    if not step or SAYS_MORE.search(rest := step["rest"]):
        return False
    if step["uses"] and not any(name.lower() in rest for name in [*tools, "tool", "工具"]):
        return False
    if step["need"] is not None and THE_USER.search(rest):
        return False  # "I need to check your order number" asks for it.
    # After a call, "I'll check on it tomorrow" tells the user what follows from that call.
    return not (step["promise"] and has_called) or bool(step["order"] or step["at_once"])
