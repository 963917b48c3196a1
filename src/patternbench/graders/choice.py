"""Multiple choice. An option is written `B. Jupiter`, and the expected answer has one on each line.

A reply's choice is the one that it marks or opens with, or else the only one that it names.
"""

import re
import unicodedata
from dataclasses import replace
from itertools import pairwise
from string import ascii_uppercase

from patternbench.errors import InputError
from patternbench.graders.auto import values
from patternbench.graders.auto.reply import abstains
from patternbench.graders.auto.text import ALNUM, HAN, cue, fold
from patternbench.graders.base import AnswerKey, Rule
from patternbench.graders.remainder import NEGATION, is_translated
from patternbench.graders.rows import find_parts

OPTION = re.compile(r"^([A-Z])\. (.+)", re.MULTILINE)
_LABEL = re.compile(
    rf"[(\[【]([A-Z])[)\]】]|(?<!{ALNUM})(?:\(([a-z])\)|([A-Z])[.):、]|(?<!\S)([a-z])[.)](?= ))"
)
# A lone capital that is no word or initial: not in "A planet", "I think" or "J.S. Bach".
_LETTER = re.compile(
    rf"(?<![^\W{HAN}])(?<![-'.°])(?:[B-HJ-Z]|[AI](?! (?!(?:is|was|or|and|because)\b)[a-z]))"
    rf"(?![^\W{HAN}]|'\w|[+#]|\.[A-Z]\.|-[a-z])"
)
# In a reply, one private character stands for each option's letter, and another for its text.
_FIRST_LETTER, _FIRST_TEXT = 0xE000, 0xE020
_A_LETTER, _A_TEXT, _TOKEN = "[\ue000-\ue019]", "[\ue020-\ue039]", "[\ue000-\ue039]"
_ENDS = (
    r"(?= ?(?:$|[\n.。,:;!()—-]|because|since|as\b|因为"
    r"|(?:is|are) (?:the )?(?:correct|right)|正确))"
)
# What stands between a letter and a text, as in "B) Jupiter".
_LABELS = r"""[.):,、 (\]"-]{0,4}(?:is |是)?"""
_OR = cue("or", "或者?|还是")
_ITEM = (
    rf"""(?:(?:options?|choice|选项?) ?)?[(\["'*$]*+"""
    rf"""(?:{_A_LETTER}(?:{_LABELS}{_A_TEXT}(?:{_ENDS}|(?= ?{_OR})))?|{_A_TEXT})[)\]"'*$}}]*+"""
)
# A bracket that holds more than one option opens a remark.
_JOINER = rf"(?:[ ,、/&+]|{cue('and', '和|与|及')})*+(?!\({_TOKEN}[^)])"
_HEDGE = rf"[ ,.。(]*+{_OR} ?(?:[a-z]+ )?"
_CHOICE = rf"(?>{_ITEM}(?:(?:{_HEDGE}|{_JOINER}){_ITEM}|\.?[\n;]\s*{_ITEM}(?=\.?(?:[\n;]|$)))*)"
# In English it opens a clause, unlike "a tempting answer is" or "many think the answer is".
_MARKED = (
    r"(?:^|[\n.,;:!?。] ?|\b(?:so|thus|therefore|hence|i think|i believe) )"
    r"(?:(?:the|my|final|correct|right|best) ){0,3}(?:answers?|correct \w+) ?(?:is:?|are:?|:)"
    r"|(?<!错误)答案 ?(?:[是为]:?|:)|(?:故|应该?|所以)选"
)
_DENIED = rf"{cue('not', '不是|不选|而非')} ?{_CHOICE}"
_DOUBT = rf"{NEGATION}|{cue('wrong|incorrect|false', '错')}"
_SECOND_THOUGHT = (
    cue("actually|wait|correction|maybe|perhaps|so|therefore", "更正|不对|可能|所以|因此")
    + r"[,: ]*(?:it(?:'s| is| \w+ be) |(?:应该)?是)?"
)
_EXPLAINS = r"[ ,]*(?:[\n.。;!(]|because|since|not\b|因为|不是|(?:is|are) (?:correct|right)|正确)"
_COMPARISON = cue("than|but", "比|但")
# An option may be named by its place.
_PLACE = rf"{cue('first|second|third|fourth|last', '第|最后')}|^[1-9]\W*$"
_SHORT = 80


def choice_rule(key: AnswerKey) -> Rule:
    key.refuse_argument()
    if not OPTION.match(key.expected.strip()):
        raise InputError("grader 'choice' needs a task with choices")
    right = set(dict(OPTION.findall(key.expected.strip())))
    stored = OPTION.findall("\n".join([*key.distractors, key.expected.strip()]))
    options = {k: fold(text) for k, text in (_options_in(key.question) | dict(stored)).items()}
    return lambda answer: _verdict(fold(answer), options, right)


def as_choice(key: AnswerKey) -> AnswerKey | None:
    """Return the key as one of `choice`, if its question lists options and it expects some."""
    options = _options_in(key.question)
    if key.argument or not (right := named_by(key.expected, options)):
        return None
    letters = re.findall("[A-Z]", key.expected)
    if len(right) > 1 and (letters != sorted(letters) or right == set(options)):
        return None  # It may be a ranking.
    lines = {letter: f"{letter}. {text}" for letter, text in options.items()}
    expected = "\n".join(lines.pop(letter) for letter in sorted(right))
    return replace(key, grader="choice", expected=expected, distractors=tuple(lines.values()))


def _options_in(question: str) -> dict[str, str]:
    """Return the last options that a question lists, on lines of their own or in one line."""
    text = unicodedata.normalize("NFKC", question)
    found = list(_LABEL.finditer(text))
    opening = [one for one in found if not text[: one.start()].rpartition("\n")[2].strip()]
    if not (labels := _from_a(opening) or _from_a(found)):
        return {}
    texts = [text[one.end() : after.start()] for one, after in pairwise(labels)]
    ending = r"\n" if "\n" in texts[-1] else r"\n|[?。]|\. (?=[A-Z])"
    texts.append(re.split(ending, text[labels[-1].end() :].strip())[0])
    texts = [re.sub(r"[,;、]?(?: or)?$", "", " ".join(one.split())) for one in texts]
    return dict(zip(ascii_uppercase, texts, strict=False)) if all(texts) else {}


def _from_a(labels: list[re.Match[str]]) -> list[re.Match[str]]:
    """Return the last run of labels of one form that go A, B and so on."""
    runs: list[list[re.Match[str]]] = []
    for label in labels:
        place = ascii_uppercase.index(label[label.lastindex or 0].upper())
        if runs and (place, label.lastindex) == (len(runs[-1]), runs[-1][0].lastindex):
            runs[-1].append(label)
        elif place == 0:
            runs.append([label])
    return next((run for run in reversed(runs) if len(run) > 1), [])


def named_by(text: str, options: dict[str, str]) -> set[str]:
    """Return the options that the text consists of: one's letter or text, or several letters."""
    text = fold(text)
    texts = {letter: fold(option) for letter, option in options.items()}
    if text not in options and (same := {k for k in texts if texts[k] == text}):
        return same
    for forms in (lambda k: [k, f"{k}. {texts[k]}"], lambda k: [texts[k]]):
        if same := {k for k in texts if _bare(text) in map(_bare, forms(k))}:
            return same
    letters = re.sub(rf"{cue('and', '和|与|及')}|[\s,、;/&|()\[\]\"'.。]", "", text).upper()
    is_word = text.isalpha() and not text.isupper() and list(letters) != sorted(letters)
    is_set = len(set(letters)) == len(letters) and set(letters) <= set(options)
    return set(letters) if is_set and not is_word else set()


def is_bare_choice(answer: str, expected: str) -> bool:
    options = dict(OPTION.findall(expected))
    return _bare(answer) == _bare(expected) or named_by(answer, options) == set(options)


def _bare(text: str) -> str:
    return re.sub(r"""[\s()\[\]"'*:,、。]|\.(?!\d)|(?<=^[A-Z])\.""", "", text).casefold()


def _verdict(answer: str, options: dict[str, str], right: set[str]) -> bool | None:
    if chosen := named_by(answer, options):
        return chosen == right
    text = _with_tokens(answer, options, several=len(right) > 1)
    marked = list(re.finditer(rf"(?:{_MARKED})\s*({_CHOICE}){_ENDS}", text))
    if marked and not abstains(text):
        text = text[marked[-1].start(1) :]
    if opening := re.match(rf"{_CHOICE}{_ENDS}|(?=\(?{_A_LETTER}[.):、]){_CHOICE}", text):
        stands = _stands(opening[0], text[opening.end() :], right)
        return _is_right(opening[0], right) if stands else None
    if abstains(text):
        return False if len(text) <= _SHORT else None
    if closing := re.search(rf"{_SECOND_THOUGHT}({_CHOICE})\W*$", text):
        return _is_right(closing[1], right)
    text = re.sub(_DENIED, "", text)
    if not (named := _letters(text)):
        listed = " ".join(options.values())
        by_place = re.search(_PLACE, text) and not re.search(rf"\d|{_PLACE}", listed.lower())
        return None if len(text) > _SHORT or by_place or is_translated(text, listed) else False
    if re.search(f"{_DOUBT}|{_COMPARISON}", text):
        return None
    choices = re.findall(rf"({_CHOICE}){_ENDS}", text)
    if choices and _letters(choices[-1]) == named:
        return _is_right(choices[-1], right)
    # Several options in prose may be those that it rules out, and one may be only the first.
    return named == right if len(named) == len(right) == 1 or named == right else None


def _stands(opening: str, rest: str, right: set[str]) -> bool:
    """Say whether what follows the opening choice only explains it."""
    chosen, several = _letters(opening), len(right) > 1
    others = _letters(rest) - chosen
    if others and not re.match(_EXPLAINS, rest):
        # A sentence may only begin with it, as "Saturn, though large, is smaller than Jupiter".
        is_label = re.search(_A_LETTER, opening) and len(chosen) == 1
        if not is_label:
            return False
    if chosen < right and right & others:
        return False
    label = rf"\(?{_TOKEN}[.):、](?!{_TOKEN})"
    if others and re.search(rf"(?:\n|[.。;] ?){label}", rest):
        # It may be going through the options from the first, or giving more of them.
        is_alone = re.match(rf"[.。]?\n++(?!{label})", rest)
        if not is_alone and (several or "A" in chosen):
            return False
    if re.match(rf"[ .:—-]*(?:is )?(?:{_DOUBT})\W*(?:$|\n|{_TOKEN})", rest):
        return bool(re.search(_DENIED, rest))
    claim = rf"{_SECOND_THOUGHT}|(?:(?<!so) is |(?<!不)是)(?={_A_LETTER})"
    changes = re.findall(rf"(?:{claim})({_CHOICE}){_ENDS}", rest)
    return others.isdisjoint(_letters("".join(changes)))


def _is_right(choice: str, right: set[str]) -> bool:
    is_hedge = len(right) > 1 and re.search(_OR, choice)
    return _letters(choice) == right and not is_hedge


def _letters(text: str) -> set[str]:
    return {ascii_uppercase[ord(token) % 0x20] for token in re.findall(_TOKEN, text)}


def _with_tokens(text: str, options: dict[str, str], several: bool) -> str:
    """Return the reply in lower case, with a token for each option's text and letter."""

    def token(letter: str, first: int) -> str:
        return chr(first + ascii_uppercase.index(letter)) if letter in options else letter

    text = re.sub(_TOKEN, " ", text)
    # Texts come first, since the letter in "Vitamin C" chooses nothing.
    for letter, option in sorted(options.items(), key=lambda item: -len(item[1])):
        if (option := option.rstrip(".。")) and option.upper() not in options:
            body = rf"(?<!{ALNUM})(?<!\d[.,])(?<!-){re.escape(option)}(?!{ALNUM}|[.,]\d)"
            text = re.sub(body, token(letter, _FIRST_TEXT), text, flags=re.IGNORECASE)
    typed = {part: k for k in options if (part := values.read_part(options[k])).value}
    for span, parts in reversed(find_parts(text, typed) if typed else []):
        tokens = "".join(token(typed[part], _FIRST_TEXT) for part in parts)
        text = text[: span.start] + tokens + text[span.end :]
    text = re.sub(r"^\(?[a-z](?=[.)](?:\s|$)|\n)|\([a-z]\)", lambda m: m[0].upper(), text)
    if several:
        letters = rf"(?<![A-Za-z])[{''.join(options)}]{{2,}}(?![A-Za-z])"
        text = re.sub(letters, lambda match: ", ".join(match[0]), text)
    text = _LETTER.sub(lambda match: token(match[0], _FIRST_LETTER), text).lower()
    for letter in options:
        own = token(letter, _FIRST_LETTER)
        text = re.sub(f"{own}{_LABELS}{token(letter, _FIRST_TEXT)}", f"{own})", text)
    return text
