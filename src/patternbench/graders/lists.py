"""The `list` grader: every expected item and no other, read as rows of one value each."""

import re
from collections import Counter

from patternbench.graders.auto import values
from patternbench.graders.auto.reply import abstains
from patternbench.graders.auto.text import fold
from patternbench.graders.base import AnswerKey, Rule
from patternbench.graders.remainder import is_translated
from patternbench.graders.rows import find_parts, read_rows

# In a reply this much longer than the list, a missing item may be there in other words.
_PROSE_CHARS = 200


def list_rule(key: AnswerKey) -> Rule:
    key.refuse_argument()
    expected = fold(key.expected)
    if not _items(expected):
        raise key.nothing_to_compare()
    keys = _readings(expected) if re.fullmatch(r"[\d,]+", expected) else [expected]

    def rule(answer: str) -> bool | None:
        verdicts = {_verdict(reading, one, key) for reading in _readings(answer) for one in keys}
        return max(verdicts, key=[False, None, True].index)

    return rule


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


def _verdict(answer: str, expected: str, key: AnswerKey) -> bool | None:
    text = fold(answer)
    if is_bare_list(text, expected):
        return True
    times = Counter(values.split_parts(expected, key.question))
    reading = read_rows([(part,) for part in times], answer, key.question, [times.total()])
    if reading.verdict is False or not reading.complete:
        if not reading.specific and is_translated(text, expected) and not abstains(text.lower()):
            return None
        return reading.verdict if len(text) > len(expected) + _PROSE_CHARS else False
    rivals = {values.read_part(fold(rival)) for rival in key.distractors}
    found = Counter(part for one in find_parts(text, {*times, *rivals}) for part in one.parts)
    # Only a key that repeats an item, as the factors 2, 2, 3 do, asks for a count.
    if max(times.values()) > 1 and any(found[part] != count for part, count in times.items()):
        return False if reading.verdict else None
    return None if rivals & found.keys() else reading.verdict
