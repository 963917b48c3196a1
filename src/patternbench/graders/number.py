"""One number, read as `auto` reads it: `number`, `number:0.01` or `number:2%`."""

import re
import unicodedata
from dataclasses import replace
from decimal import Decimal

from patternbench.errors import InputError
from patternbench.graders import auto
from patternbench.graders.auto import numbers, parts
from patternbench.graders.auto.folding import fold
from patternbench.graders.auto.reply import Reply
from patternbench.graders.key import Judge, Key

_TOLERANCE = r"(?:±|\+/?-)? ?((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?) ?(%?)"


def build(key: Key) -> Judge:
    expected = fold(key.expected)
    # Digits alone are a number here, even those that `auto` would take for a phone or an id.
    digits = re.fullmatch(r"\d+", expected)
    value = numbers.Number(Decimal(expected)) if digits else parts.read(expected).value
    if not isinstance(value, numbers.Number):
        raise InputError(
            f"grader 'number' needs one number, such as 1200.5, as the expected answer, "
            f"not {key.expected!r}"
        )
    wanted = [parts.Part(expected, replace(value, tolerance=_tolerance(key, value.amount)))]
    rivals = auto.read_rivals(key)
    return lambda answer: (
        fold(answer) == expected
        or auto.states(Reply(answer, key.question), expected, wanted, rivals)
    )


def _tolerance(key: Key, amount: Decimal) -> Decimal:
    written = unicodedata.normalize("NFKC", key.argument).strip().lower()
    if not (match := re.fullmatch(_TOLERANCE, written or "0")):
        raise InputError(
            f"grader 'number' needs a tolerance such as 0.01 or 2%, not {key.argument!r}"
        )
    return Decimal(match[1]) * (abs(amount) / 100 if match[2] else 1)
