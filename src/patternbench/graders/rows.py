"""The result of a query: every row, with its values together, and no other row.

The expected answer has a row on each line, with ` | ` between its values.
"""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from patternbench.graders import auto, rules
from patternbench.graders.auto import values
from patternbench.graders.auto.numbers import Number
from patternbench.graders.auto.reply import IGNORANCE, Answer, abstains
from patternbench.graders.auto.text import Span, fold
from patternbench.graders.auto.values import Part
from patternbench.graders.base import AnswerKey, Rule

NO_ROWS = "(no rows)"
Row = tuple[Part, ...]
# All that may stand between rows which share a value, as in "USA: Ford and Dodge".
_SHARING = re.compile(r"""(?:[\s,;、*"'.:|()-]|and|和|与|及)*""")
_EMPTY = (
    r"\b(?:no|none|nobody|nothing|empty|zero|(?:not|\w+n't) (?:\w+ )?any)\b"
    r"|\b0(?: [a-z]|\.?$)|^\[]$|没有|无"
)
# A failure to find out, or an exception to "none".
_NOT_EMPTY = (
    rf"{IGNORANCE}|error|fail|cannot|can't|unable|no (?:access|such (?:table|column))"
    r"|\b(?:others?|else|except|besides|apart)\b|无法|错误|失败|其他|除了"
)
_SUMMARY = re.compile(r"\W*(?:total|count|note|rows?|sum|average|共|合计|总)")
_ITEM = re.compile(r"\s*(?:[-*•|]|\d+[.)]) ")


class Found(NamedTuple):
    span: Span
    # All the expected values that this text could be.
    parts: frozenset[Part]


def rows_rule(key: AnswerKey) -> Rule:
    key.refuse_argument()
    if key.expected.strip() == NO_ROWS:
        return _says_none
    lines = (line.split(" | ") for line in key.expected.strip().splitlines())
    rows = [tuple(_part(cell, key.question) for cell in cells if fold(cell)) for cells in lines]
    if not (rows := list(dict.fromkeys(filter(None, rows)))):
        raise key.nothing_to_compare()
    if len(rows) == 1:
        expected = fold(key.expected)
        wanted = list(dict.fromkeys(rows[0]))
        return lambda answer: (
            fold(answer).lower() == expected.lower()
            or (
                auto.states(Answer(answer, key.question), expected, wanted, [])
                and not (len(wanted) > 1 and _has_a_like_line(Answer(answer, ""), set(wanted)))
            )
        )
    return lambda answer: _has_rows(answer, rows)


def _part(cell: str, question: str) -> Part:
    part = values.read_part(fold(cell), question)
    if isinstance(part.value, Number):
        return replace(part, value=replace(part.value, computed=True))
    return replace(part, text=part.text.lower())


def _says_none(answer: str) -> bool:
    text = fold(answer).lower()
    return bool(re.search(_EMPTY, text)) and not re.search(_NOT_EMPTY, text)


def _has_rows(answer: str, rows: list[Row]) -> bool:
    # Each item of a list is marked, since folding drops its bullet and its number.
    items = (_ITEM.sub("¶ ", line, 1) if _is_item(line) else line for line in answer.splitlines())
    reply = Answer(re.sub(r"(?m)^.*\n.*-{3}[-:| ]*$", "", "\n".join(items)), "")
    found = _find(reply, {part for row in rows for part in row})
    places = max((_rows_in(order, rows, reply.text) for order in (found, found[::-1])), key=len)
    if len(places) < len(rows) or abstains(reply.text[reply.start :][:40]):
        return False
    if len(rows[0]) > 1 and _has_a_like_line(reply, {part for row in rows for part in row}):
        return False
    marks = list(reply.text)
    for span in (one.span for one in found) if len(rows[0]) == 1 else places.values():
        marks[span.start : span.end] = rules.FOUND * (span.end - span.start)
    return not _has_another_row("".join(marks[reply.start :]), wide=len(rows[0]) > 1)


def _has_a_like_line(reply: Answer, parts: set[Part]) -> bool:
    """Say whether a line that is laid out as the row beside it has values that no row has."""

    def shape(line: str) -> str:
        return re.sub(r"[^\W\d](?:[\w .'-]*[^\W\d])?", "x", re.sub(r"\d[\d.,-]*", "9", line)).strip(
            " ."
        )

    lines = [line for line in reply.text[reply.start :].splitlines() if line.strip()]
    counts = [len(_find(Answer(line, ""), parts)) for line in lines[: values.MOST_MENTIONS]]
    shapes = list(map(shape, lines))
    for before, after in pairwise(range(len(counts))):
        other, row = sorted((before, after), key=counts.__getitem__)
        is_header = other == before and "9" not in shapes[other]
        alike = shapes[other] == shapes[row] != "x" and counts[other] < counts[row] > 1
        if alike and counts[other] < 2 and not is_header and not _SUMMARY.match(lines[other]):
            return True
    return False


def _is_item(line: str) -> bool:
    return bool(_ITEM.match(line))


def _find(reply: Answer, parts: set[Part]) -> list[Found]:
    """Return the expected values in reading order. A longer one hides those inside it."""
    by_span: defaultdict[Span, set[Part]] = defaultdict(set)
    for part in parts:
        for span in rules.places(reply, part):
            if not reply.denies(span):
                by_span[Span(span.start, span.end)].add(part)
    found: list[Found] = []
    for span in sorted(by_span, key=lambda span: (span.start, -span.end)):
        if not found or span.start >= found[-1].span.end:
            found.append(Found(span, frozenset(by_span[span])))
    return found


def _rows_in(found: list[Found], rows: list[Row], text: str) -> dict[Row, Span]:
    """Read the values in the given order, and return each row that neighbours make up."""
    places: dict[Row, Span] = {}
    by_part: defaultdict[Part, list[Row]] = defaultdict(list)
    for row in rows:
        for part in row:
            by_part[part].append(row)
    # The values since the last row ended, and that row's own.
    fresh: list[Found] = []
    last: list[Found] = []
    for one in found:
        fresh.append(one)
        candidates = [row for part in one.parts for row in by_part[part]]
        for row in sorted(candidates, key=places.__contains__):
            group = fresh[-len(row) :]
            if (
                last
                and len(group) < len(row)
                and _SHARING.fullmatch(_between(last[-1], fresh[0], text))
            ):
                group = last[: len(row) - len(group)] + group
            if _make_up(group, row):
                own = [other.span for other in fresh[-len(row) :]]
                places.setdefault(row, Span(min(s.start for s in own), max(s.end for s in own)))
                fresh, last = [], group
                break
    return places


def _between(one: Found, other: Found, text: str) -> str:
    first, second = sorted((one.span, other.span), key=lambda span: span.start)
    return text[first.end : second.start].replace("¶", "")


def _make_up(group: list[Found], row: Row) -> bool:
    left = list(row)
    for one in sorted(group, key=lambda one: len(one.parts)):
        if part := next((part for part in left if part in one.parts), None):
            left.remove(part)
    return not left


def _has_another_row(text: str, wide: bool) -> bool:
    """Say whether a list has an item besides the rows, which `text` has marked as found."""
    lines = [line for line in text.splitlines() if line.strip()]
    for pair in pairwise(lines):
        if all(line.startswith("¶") for line in pair):
            stray = [line for line in pair if rules.FOUND not in line]
            if len(stray) == 1 and not stray[0].rstrip().endswith(":"):
                return True
    if sum(rules.FOUND in line for line in lines) > 1 and (wide or "¶" in text):
        return False  # What else stands on a row's line describes that row.
    return rules.lists_more(text.replace("¶", ""))
