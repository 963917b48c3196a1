"""Multiple choice. The expected answer and each distractor are an option, such as `B. Jupiter`."""

import re

from patternbench.errors import InputError
from patternbench.graders import auto
from patternbench.graders.auto.reply import GUESS, Answer, abstains
from patternbench.graders.auto.text import HAN, Span, fold
from patternbench.graders.base import AnswerKey, Rule

OPTION = re.compile(r"([A-Z])\. (.+)", re.DOTALL)
# A lone capital that is no word or initial: not in "A planet", "I think" or "J. Smith wrote".
LETTER = re.compile(
    rf"(?<![^\W{HAN}])(?<![-'.°])(?:[B-HJ-Z]|[AI](?! (?!(?:is|was|or|and|because)\b)[a-z]))"
    rf"(?![^\W{HAN}]|['+#]|\.[A-Z]|-[a-z])"
)


def choice_rule(key: AnswerKey) -> Rule:
    key.refuse_argument()
    found = [OPTION.fullmatch(option.strip()) for option in (key.expected, *key.distractors)]
    if not found[0]:
        raise InputError("grader 'choice' needs a task with choices")
    options = {option[1]: fold(option[2]) for option in found if option}
    return lambda answer: _chosen(answer, options) == {key.expected.strip()[0]}


def is_bare_choice(answer: str, expected: str) -> bool:
    letter, text = expected[0], expected[3:]
    return _bare(answer) in map(_bare, (letter, text, expected))


def _bare(text: str) -> str:
    return re.sub(r"""[\s()\[\]"'*:,、。]|\.(?!\d)|(?<=^[A-Z])\.""", "", text).casefold()


def _chosen(answer: str, options: dict[str, str]) -> set[str]:
    """Return the letters of the options that the answer gives, by letter or by text."""
    reply = Answer(answer, "")
    said = reply.cased[reply.start :]
    if exact := {k for k, text in options.items() if said.strip() == text and said not in options}:
        return exact
    for forms in (lambda k, text: [k, f"{k}. {text}"], lambda k, text: [text]):
        if same := {k for k, text in options.items() if _bare(said) in map(_bare, forms(k, text))}:
            return same
    if abstains(said.lower()) and re.search(GUESS, said.lower()):
        return set()
    # A letter inside an option's own text, as in "Vitamin C", chooses nothing.
    masked = said
    for text in sorted((text for text in options.values() if len(text) > 1), key=len, reverse=True):
        masked = re.sub(re.escape(text), lambda m: "_" * len(m[0]), masked, flags=re.IGNORECASE)
    letters = {
        found[0]: masked[found.end() :]
        for found in LETTER.finditer(masked)
        for span in [Span(reply.start + found.start(), reply.start + found.end())]
        if found[0] in options and not reply.denies(span)
    }
    stated = {k for k, text in options.items() if auto.is_stated(reply, text)}
    # "It is Sirius B" gives that option, and not the option "Sirius" as well.
    stated -= {
        k for k in stated for j in stated if j != k and options[k].lower() in options[j].lower()
    }
    if not letters:
        return stated
    # "B. Mars" and "B or Mars" give two options if Mars is A.
    return set(letters) | (stated if stated.isdisjoint(letters) and _has_text(letters) else set())


def _has_text(letters: dict[str, str]) -> bool:
    return any(
        re.match(r"[.):,、 (-]{0,4}(?:(?:is|or|是|或者?) ?)?_", after) for after in letters.values()
    )
