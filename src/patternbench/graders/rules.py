"""The built-in text rules besides `auto`: `exact`, `f1`, `number` and `list`."""

import math
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from patternbench.errors import InputError
from patternbench.graders import auto
from patternbench.graders.auto import names, numbers, values
from patternbench.graders.auto.reply import Answer
from patternbench.graders.auto.text import Span, cue, fold
from patternbench.graders.auto.values import Part
from patternbench.graders.base import AnswerKey, Rule

_NUMERIC_MARK = r"(?<=\d)[./:-](?=\d)|(?<![\w.])\.(?=\d)|(?<![\w-])-(?=[$.]?\d)"
_PUNCTUATION = rf"({_NUMERIC_MARK})|[{re.escape(string.punctuation)}]"


def exact_rule(key: AnswerKey) -> Rule:
    key.refuse_argument()
    expected = expected_words(key)
    return lambda answer: words(answer) == expected


def words(text: str) -> list[str]:
    """Lower the case, then drop ASCII punctuation and English articles."""
    text = re.sub(_PUNCTUATION, r"\1", text.lower())
    return re.sub(r"\b(?:a|an|the)\b", " ", text).split()


def expected_words(key: AnswerKey) -> list[str]:
    # With no word left, an empty answer would be right.
    if not (expected := words(key.expected)):
        raise key.nothing_to_compare()
    return expected


_DEFAULT_THRESHOLD = 0.5
_ALL_OR_NOTHING = (["yes"], ["no"], ["noanswer"])


def f1_rule(key: AnswerKey) -> Rule:
    threshold = _threshold(key.argument)
    expected = expected_words(key)

    def judge(answer: str) -> bool:
        given = words(answer)
        return _score(given, expected) >= threshold and not _swaps_a_number(given, expected)

    return judge


def _score(given: list[str], expected: list[str]) -> float:
    if given != expected and (given in _ALL_OR_NOTHING or expected in _ALL_OR_NOTHING):
        return 0.0
    shared = (Counter(given) & Counter(expected)).total()
    return 2 * shared / (len(given) + len(expected))


def _swaps_a_number(given: list[str], expected: list[str]) -> bool:
    """Detect a changed number, since the unit alone gives "35 km" half the score for "3.5 km"."""
    ours, theirs = ({w for w in side if any(map(str.isdigit, w))} for side in (expected, given))
    return bool(ours - theirs and theirs - ours)


def _threshold(argument: str) -> float:
    try:
        threshold = float(argument or _DEFAULT_THRESHOLD)
    except ValueError:
        threshold = math.nan
    if not 0 < threshold <= 1:
        raise InputError(f"grader 'f1' needs a threshold above 0 and up to 1, not {argument!r}")
    return threshold


_TOLERANCE = r"(?:±|\+/?-)? ?((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?) ?(%?)"


def number_rule(key: AnswerKey) -> Rule:
    expected = fold(key.expected)
    # Digits alone are a number here, even those that `auto` would take for a phone or an id.
    digits = re.fullmatch(r"\d+", expected)
    value = numbers.Number(Decimal(expected)) if digits else values.read_part(expected).value
    if not isinstance(value, numbers.Number):
        raise InputError(
            f"grader 'number' needs one number, such as 1200.5, as the expected answer, "
            f"not {key.expected!r}"
        )
    wanted = [values.Part(expected, replace(value, tolerance=_tolerance(key, value.amount)))]
    rivals = auto.read_rivals(key)
    return lambda answer: (
        fold(answer) == expected
        or auto.states(Answer(answer, key.question), expected, wanted, rivals)
    )


def _tolerance(key: AnswerKey, amount: Decimal) -> Decimal:
    written = unicodedata.normalize("NFKC", key.argument).strip().lower()
    if not (match := re.fullmatch(_TOLERANCE, written or "0")):
        raise InputError(
            f"grader 'number' needs a tolerance such as 0.01 or 2%, not {key.argument!r}"
        )
    return Decimal(match[1]) * (abs(amount) / 100 if match[2] else 1)


FOUND = "\0"
_SENTENCE_END = r"[。!?]|\.(?:\s|$)|\n\n"
_SEPARATOR = rf"[,、;|\n/&]|{cue('and|plus|as well as', '以及|还有|和|与|及')}"


def list_rule(key: AnswerKey) -> Rule:
    key.refuse_argument()
    expected = fold(key.expected)
    if not _items(expected):
        raise key.nothing_to_compare()
    keys = _readings(expected) if re.fullmatch(r"[\d,]+", expected) else [expected]
    rivals = auto.read_rivals(key)
    return lambda answer: any(
        _is_right(Answer(reading, key.question), one, rivals)
        for reading in _readings(answer)
        for one in keys
    )


def is_bare_list(text: str, expected: str) -> bool:
    """Return whether folded text is only the expected items. Long text is slow to split."""
    return len(text) <= 5 * len(expected) + 20 and _items(text) == _items(expected)


def _items(text: str) -> list[str]:
    items = (
        part.text.lower().rstrip(".。").strip("\"'[] ") for part in values.split_parts(text, "")
    )
    return sorted(filter(None, items))


def _readings(text: str) -> set[str]:
    """Return both readings of a comma between digits: 100,200 is one number or two."""
    return {text, re.sub(r"(?<=\d)[,，](?=\d)", ", ", text)}


def _is_right(reply: Answer, expected: str, rivals: list[Part]) -> bool:
    if is_bare_list(reply.cased[reply.start :], expected):
        return True
    times = Counter(values.split_parts(expected, reply.question))
    if not auto.states(reply, expected, list(times), rivals):
        return False
    found = {part: places(reply, part) for part in times}
    # The "Ann" of "Ann Lee" does not count for both.
    owners = Counter(n for spans in found.values() for s in spans for n in range(s.start, s.end))
    for spans in found.values():
        if not any(owners[n] == 1 for span in spans for n in range(span.start, span.end)):
            return False
    # Only a key that repeats an item, as the factors 2, 2, 3 do, asks for a count.
    if max(times.values()) > 1 and any(len(found[part]) != n for part, n in times.items()):
        return False
    rest = [FOUND if n in owners else char for n, char in enumerate(reply.text)]
    return not lists_more("".join(rest[reply.start :]))


def lists_more(text: str) -> bool:
    """Say whether a list has other items than those that are overwritten with FOUND."""
    text = re.sub(r"\([^(),]*\)", "", text)
    return any(map(_adds_an_item, re.split(_SENTENCE_END, text)))


def places(reply: Answer, part: Part) -> Sequence[Span]:
    if part.value is None:
        return names.find(part.text, reply.text, reply.start)
    alike = values.like(part.value, reply.mentions, reply.text)
    return [mention for mention in alike if part.value.accepts(mention.value)]


def _adds_an_item(sentence: str) -> bool:
    """Return whether a sentence that names expected items lists something else beside them."""
    if FOUND not in sentence:
        return False
    lead_in = rf"{names.LEAD_IN}|:(?! ?\d)|:(?= )"
    start = max([0, *(m.end() for m in re.finditer(lead_in, sentence[: sentence.index(FOUND)]))])
    end = sentence.rindex(FOUND) + 1
    # In "Ann and Bob work in sales and marketing", the list has ended at Bob.
    tail = re.sub(rf"^ ?(?!{_SEPARATOR})(?:[a-z]+ (?!and)[a-z]|[是都在为的]).*", "", sentence[end:])
    pieces = [piece.strip() for piece in re.split(_SEPARATOR, sentence[start:end] + tail)]
    # The verb of "Ann, Bob and Cy are late" is no part of the last item.
    pieces[-1] = re.split(cue("are|were|have", "都|是"), pieces[-1])[0]
    return any(
        FOUND not in piece and re.search(r"\w", piece) and not _is_remark(piece) for piece in pieces
    )


def _is_remark(piece: str) -> bool:
    """Return whether the piece opens like "which ..." or "based on ...", has a verb, or is long."""
    opening = cue(
        r"with|at|in|of|by|as|to|for|from|but|not|so|both|all|each|because|since|yes|sure|ok|okay"
        r"|however|therefore|based|according|looking|after|respectively|only|totall?ing",
        "根据|所以|因此|共|分别|其中|因为|好的",
    )
    verb = cue("is|are|was|were|has|have|had|who|which|i", "是|为|的|了")
    is_long = len(piece.split()) > 5
    return bool(is_long or re.match(opening, piece) or (len(piece) > 3 and re.search(verb, piece)))
