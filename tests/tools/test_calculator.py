import contextlib
import re
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patternbench.tools.calculator import calculator

RESULTS = {
    "(12 + 3.5) * 4 / 2": "31",
    "0.1 + 0.2": "0.3",
    "1.1 * 1.1 - 1.21": "0",
    "floor(1 / 3 * 3)": "1",
    "10 / 3": "3.33333333333",
    "2 / 3 / 1e9": "0.000000000666666666667",
    "12345678901234567890.25 + 1": "12345678901234567891.25",
    "2^64": "18446744073709551616",
    "2^3^2": "512",
    "-2^2": "-4",
    "2² + 10⁻¹": "4.1",
    "floor(27^(1/3))": "3",
    "math.sqrt(2) * sqrt(2)": "2",
    "1000 * (1 + 0.05/365)^(365*30)": "4481.22868852",
    "$1,200.50 × 2": "2401",
    "1,000,000 ÷ 8 − 1": "124999",
    "（１２＋３）＊２＝？": "30",
    "3 x 4": "12",
    "0x10": "0",
    "2(3 + 4)(2)": "28",
    "[2 + 3] * 4 =": "20",
    "15% of 80": "12",
    "30 / (15% of 80)": "2.5",
    "80 * 15%": "12",
    "80 / 50%": "160",
    "200 * (1 + 10%)": "220",
    "200 - 10% * 200": "180",
    "100% - 20% - 30%": "0.5",
    "17 % 5 + 17%5 + 17 // 5": "7",
    "round(2.5) + round(-0.5)": "2",
    "round(2.675,2)": "2.68",
    "round(1250, -2)": "1300",
    "max(1, 200) + min([3, 4]) + sum([1,2])": "206",
    "round(π * 2^2, 2)": "12.57",
    "0 * -1": "0",
}
REFUSALS = {
    "Division by zero": ["1/0", "0/0", "1 % 0", "0^-1", "0^-0.5"],
    "must lie between": [
        *("9**9**9", "9^9^9^9", "0.1^9^9", "1e999999999", "1e-999999999", "1e99 * 1e99"),
        *("round(1, 10^99)", "sqrt(-1)"),
    ],
    "percentage is of": ["200 + 10%", "200 - 10%"],
    "percentage as a decimal": ["20% 50", "20%(50)", "20 % + 5", "(10 + 5)% * 2"],
    "brackets around": ["30 / 15% of 80"],
    "one number": ["max(1,200)", "round(1,234.5)"],
    "one currency": ["$5 + €3"],
    "Dates": ["2026-12-25 - 2026-11-10"],
    "Cannot read": ["5 + 3 #E1", "1½", "5k", "0o17", "2 + 2 = 5", "3 < 4", "5!", "3万", "1;2"],
    "one expression": [
        *("", "1,5", "0,125", "1.200,50", "1,2000", "2 1/2", "6/2(3)", "5 apples", "1\n-2"),
        *("(1, 2) * 3", "(1, 2)^2", "pi.real", "log(10)", "round(1, ndigits)", "-" * 999 + "1"),
    ],
    "longer than": ["1+" * 500 + "1"],
}


@pytest.mark.parametrize(("expression", "result"), RESULTS.items())
def test_results(expression, result):
    assert calculator(expression) == result


@pytest.mark.parametrize(
    ("expression", "cause"), [(one, cause) for cause, many in REFUSALS.items() for one in many]
)
def test_what_has_no_single_value_is_refused_with_its_cause(expression, cause):
    with pytest.raises(ValueError, match=cause):
        calculator(expression)


def _join(parts):
    (left, a), sign, (right, b) = parts
    return f"({left} {sign} {right})", {"+": a + b, "−": a - b, "×": a * b}[sign]


AMOUNTS = st.integers(0, 10**8).map(lambda n: (f"{n // 100:,}.{n % 100:02}", Fraction(n, 100)))
SUMS = st.recursive(
    AMOUNTS, lambda inner: st.tuples(inner, st.sampled_from("+−×"), inner).map(_join), max_leaves=6
)


@settings(derandomize=True, deadline=None)
@given(SUMS)
def test_agrees_with_exact_arithmetic(case):
    text, value = case
    assert abs(Fraction(calculator(text)) - value) <= min(abs(value) / 10**11, Fraction(1, 10**4))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*"0129.,()+-*/^%ex ", "max(", "round(", "sqrt(", "pi"])))
def test_any_text_gives_a_plain_number_or_advice(pieces):
    with contextlib.suppress(ValueError):
        assert re.fullmatch(r"-?\d+(\.\d+)?", calculator("".join(pieces)))
