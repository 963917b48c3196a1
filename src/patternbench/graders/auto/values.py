"""Find the typed values in a text. The digits of a date or a code are not numbers."""

import re
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from itertools import islice

from patternbench.graders.auto import codes, moments, numbers
from patternbench.graders.auto.mention import Mention, Value

# A reply with this many values is a dump, whatever else it says.
MOST_MENTIONS = 2000


def scan(text: str) -> list[Mention]:
    """The values in lower-case folded text, in reading order."""
    found: list[Mention] = []
    for find in (moments.find_dates, moments.find_times, codes.find, numbers.find):
        rest = list(text)
        for mention in islice(find(text), MOST_MENTIONS):
            if "\0" not in rest[mention.start : mention.end]:
                rest[mention.start : mention.end] = "\0" * (mention.end - mention.start)
                found.append(mention)
        text = "".join(rest)
    return sorted(found, key=lambda mention: mention.start)


def like(expected: Value, mentions: Iterable[Mention], text: str) -> list[Mention]:
    """The mentions that are, or can be read as, values of the expected kind."""
    read = (
        replace(mention, value=_read_as(expected, mention.value, text[mention.start : mention.end]))
        for mention in mentions
    )
    return [mention for mention in read if mention.value.kind == expected.kind]


def _read_as(expected: Value, given: Value, written: str) -> Value:
    if expected.kind == "digits" and re.fullmatch(r"\d{7,}", written):
        return codes.Code("digits", written)
    if isinstance(expected, numbers.Number):
        if isinstance(given, codes.Code) and re.fullmatch(r"[1-9]\d{8,}", given.text):
            phone = numbers.Number(Decimal(given.text))
            return phone if expected.accepts(phone) else given
        if isinstance(given, moments.Moment) and given.kind == "date":
            year = given.fields[0]
            return expected if year and year == expected.amount else given
    return given
