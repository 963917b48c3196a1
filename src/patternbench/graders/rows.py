"""Read a reply for the expected rows: every row, with its values together, and no other row.

The expected answer has a row on each line, with ` | ` between its values.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise, permutations
from typing import NamedTuple

from patternbench.graders.auto import auto_rule, names, values
from patternbench.graders.auto.numbers import Number
from patternbench.graders.auto.reply import IGNORANCE, abstains
from patternbench.graders.auto.text import Mention, Span, Value, fold
from patternbench.graders.auto.values import Part
from patternbench.graders.base import AnswerKey
from patternbench.graders.remainder import NEGATION, ROW, Remainder, states_count

NO_ROWS = "(no rows)"
Row = tuple[Part, ...]
_EMPTY = (
    r"\b(?:no(?!,)|none|null|nobody|nothing|empty|zero|(?:not|\w+n't) (?:\w+ )?any)\b"
    r"|\b0(?: [a-z]|\.?$)|^\[]$|没有|无|为空"
)
_FAILED = rf"{IGNORANCE}|cannot|can't|unable|no (?:access|such (?:table|column))|无法"
# What may tell of a failure, or of an exception to "none".
_NOT_EMPTY = (
    r"error|fail|\b(?:others?|more(?! than)|else|except|besides|apart)\b|错误|失败|其他|除了"
)
_ONE_ROW = r"(?i)\b(?:1|one) (?:row|result|record)(?:s|\(s\))?(?!\w)"


class Reading(NamedTuple):
    """What a reply says of the expected rows."""

    verdict: bool | None
    # Whether it has every expected value.
    complete: bool = False
    # Whether nothing in it speaks against the rows, though it may not give them all.
    consistent: bool = False
    # Whether it names one of the values, or says how many rows there are.
    specific: bool = False
    # Whether it has a name or a value that is neither expected nor in the question.
    names_others: bool = False


class Found(NamedTuple):
    span: Span
    # All the expected values that this text could be.
    parts: frozenset[Part]


def expected_rows(key: AnswerKey) -> list[Row]:
    if key.expected.strip() == NO_ROWS:
        return []
    lines = (line.split(" | ") for line in key.expected.strip().splitlines())
    rows = [tuple(_part(cell, key.question) for cell in cells if fold(cell)) for cells in lines]
    if not any(rows):
        raise key.nothing_to_compare()
    return list(dict.fromkeys(filter(None, rows)))


def _part(cell: str, question: str) -> Part:
    part = values.read_part(fold(cell), question)
    if isinstance(part.value, Number):
        return replace(part, value=replace(part.value, computed=True))
    return part


def read_result(key: AnswerKey, reply: str, counts: Collection[int] = ()) -> Reading:
    """Read a reply for a query's result, which may also be one value, or empty."""
    if _lines(reply) == _lines(key.expected):
        return Reading(True, True, True, True)
    if not (rows := expected_rows(key)):
        return _read_none(reply, key.question)
    reading = read_rows(rows, reply, key.question, counts)
    if len(rows) > 1 or len(rows[0]) > 1 or (reading.specific and not reading.complete):
        return reading
    (cell,), text = rows[0], fold(re.sub(_ONE_ROW, "this", reply))
    if isinstance(cell.value, Number) and (found := find_parts(text, [cell])):
        # The reply may have rounded it, which `auto` does not allow.
        key = replace(key, expected=text[found[-1].span.start : found[-1].span.end])
    verdict = auto_rule(key)(text)
    # "Japan, 7" has another column, but "Japan, Italy" has another row.
    if reading.complete and reading.verdict is False and not re.search(r"\d", text):
        verdict = False
    return reading._replace(verdict=verdict, consistent=reading.consistent and reading.complete)


def _lines(text: str) -> set[str]:
    rows = (line.strip().split(" | ") for line in text.splitlines())
    return {" | ".join(cell for cell in row if cell != "NULL") for row in rows} - {""}


def _read_none(reply: str, question: str) -> Reading:
    rest = Remainder(fold(reply), fold(question), {0})
    text = rest.text.lower()
    if re.search(_FAILED, text):
        return Reading(None if rest.is_long else False)
    if not re.search(_EMPTY, text):
        return Reading(None if rest.is_long or re.search(NEGATION, text) else False)
    if re.search(_NOT_EMPTY, text):
        opens = re.search(f"^(?:{_EMPTY})", text) or not rest.has_other_values
        return Reading(None if rest.is_long or opens else False, complete=True)
    return Reading(None if rest.has_other_values else True, complete=True)


def read_rows(
    rows: Sequence[Row], reply: str, question: str, counts: Collection[int] = ()
) -> Reading:
    """Read a reply for these rows. `counts` are other true figures for how many there are."""
    text, question = _without_header(fold(reply), rows), fold(question)
    parts = {part for row in rows for part in row}
    found = find_parts(text, parts)
    given, loose = _group(found, rows)
    complete = {part for one in found for part in one.parts} == parts
    has_all = {row for row, _ in given} == set(rows)
    gaps = Counter(text[a.span.end : b.span.start] for _, row in given for a, b in pairwise(row))
    spans = [Span(cells[0].span.start, cells[-1].span.end) for _, cells in given]
    sizes = {len(rows), *counts}
    rest = Remainder(
        _masked(text, spans if has_all else [one.span for one in found]),
        question,
        sizes | {size - len(given) for size in sizes},
        frozenset(gaps),
        frozenset(part.text for part in parts),
    )
    is_counted = (
        states_count(_masked(text, spans), sizes) if rows[1:] else bool(re.search(_ONE_ROW, text))
    )
    reading = Reading(False, complete, specific=bool(found) or is_counted)
    if not found and abstains(text.lower()):
        return Reading(False)
    if _is_mismatched(found, rows) or (
        (has_all or not loose) and rest.has_extra_item(not complete)
    ):
        return reading
    # What stands once between a row's values may tell of something else: "Ann is 25 and Cy is 30".
    odd = [Remainder(gap, question, sizes) for gap in gaps if gaps[gap] < 2 and "|" not in gap]
    consistent = not any(one.has_other_values or one.has_doubt for one in [rest, *odd])
    is_repeated = bool(given and loose) and loose[-1].span.start > spans[0].start
    if has_all and consistent and rest.is_plain and not is_repeated:
        return Reading(True, True, True, True)
    if not has_all and not is_counted:
        if not complete and rest.is_only_a_list:
            return reading._replace(consistent=consistent)
        if rest.has_other_values and not rest.is_long and (not found or rest.is_only_values):
            return reading._replace(names_others=True)
    # Another name would go unseen among lower-case or Chinese words.
    shows = all(part.value or part.text[0].isupper() for part in parts) and text.isascii()
    if not is_counted:
        consistent &= (shows or rest.is_plain) if complete else (shows and len(rows) > 1)
    return reading._replace(verdict=None, consistent=consistent)


def _without_header(text: str, rows: Sequence[Row]) -> str:
    """Drop a first line of column names, if it lacks the number or the case that rows have."""
    first, _, rest = text.partition("\n")
    if not rest or not re.fullmatch(r"[A-Za-z_()*]+(?: \| [A-Za-z_()* ]+)*", first):
        return text
    has_numbers = all(any(isinstance(part.value, Number) for part in row) for row in rows)
    texts = [part.text for row in rows for part in row]
    is_unlike = first.islower() and all(one[0].isupper() for one in texts)
    is_value = first.lower().split(" | ")[0] in map(str.lower, texts)
    return rest if (has_numbers or is_unlike) and not is_value else text


def find_parts(text: str, parts: Collection[Part]) -> list[Found]:
    """Return the values that folded text has, in reading order. A longer one hides those in it."""
    text, by_span = text.lower(), defaultdict[Span, set[Part]](set)
    mentions, by_size = values.scan(text), defaultdict[int | None, list[Mention]](list)
    for mention in mentions:
        by_size[_size(mention.value)].append(mention)
    for part in parts:
        spans: Sequence[Span]
        if part.value is None:
            spans = names.find(part.text, text)
        else:
            near = mentions
            if size := _size(part.value):  # A long table has too many pairs to try them all.
                near = [one for key in (None, size - 1, size, size + 1) for one in by_size[key]]
            alike = values.like(part.value, near, text)
            spans = [mention for mention in alike if part.value.accepts(mention.value)]
        for span in spans:
            by_span[Span(span.start, span.end)].add(part)
    found: list[Found] = []
    for span in sorted(by_span, key=lambda span: (span.start, -span.end)):
        if not found or span.start >= found[-1].span.end:
            found.append(Found(span, frozenset(by_span[span])))
    return found


def _size(value: Value) -> int | None:
    return int(value.amount) if isinstance(value, Number) and not value.unit else None


def _group(
    found: list[Found], rows: Sequence[Row]
) -> tuple[list[tuple[Row, list[Found]]], list[Found]]:
    """Return each row that neighbouring values make up, and the values that are left over."""
    by_part = defaultdict[Part, list[Row]](list)
    for row in rows:
        for part in row:
            by_part[part].append(row)
    given, loose, times, at = [], [], Counter[Row](), 0
    while at < len(found):
        candidates = (row for part in found[at].parts for row in by_part[part])
        fitting = [row for row in candidates if _make_up(found[at : at + len(row)], row)]
        if fitting:
            row = min(fitting, key=lambda row: (times[row], -len(row), repr(row)))
            given.append((row, found[at : at + len(row)]))
            times[row] += 1
            at += len(row)
        else:
            loose.append(found[at])
            at += 1
    return given, loose


def _make_up(cells: list[Found], row: Row) -> bool:
    left = list(row)
    for one in sorted(cells, key=lambda one: len(one.parts)):
        if part := next((part for part in left if part in one.parts), None):
            left.remove(part)
    return not left


def _is_mismatched(found: list[Found], rows: Sequence[Row]) -> bool:
    """Say whether the values stand as rows do, one from each column, but in other company."""
    width = len(rows[0])
    if len(found) < width * len(rows) or len(found) % width or {*map(len, rows)} != {width}:
        return False
    columns = [set(column) for column in zip(*rows, strict=True)]
    is_table = any(
        all(one.parts & order[place % width] for place, one in enumerate(found))
        for order in (permutations(columns) if width < 5 else [tuple(columns)])
    )
    chunks = (found[at : at + width] for at in range(0, len(found), width))
    return is_table and not all(any(_make_up(chunk, row) for row in rows) for chunk in chunks)


def _masked(text: str, spans: list[Span]) -> str:
    starts, ends = [0, *(span.end for span in spans)], [*(span.start for span in spans), None]
    return ROW.join(text[a:b].replace(ROW, " ") for a, b in zip(starts, ends, strict=True))
