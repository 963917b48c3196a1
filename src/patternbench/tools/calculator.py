"""A calculator for model-written input. It works in fractions, so 0.1 + 0.2 is 0.3.

It reads `$1,200 × 2^3`, `（１２＋３）÷５＝`, `2(3 + 4)`, `5²` and `15% of 80`, and refuses what has
two readings, such as `200 + 10%`, `max(1,200)`, `6/2(3)` or `$5 + €3`. It shows 12 significant
digits, or more to keep four decimals. `round` takes halves away from zero.
"""

import ast
import math
import operator
import re
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal, DecimalException, Underflow, localcontext
from fractions import Fraction
from typing import Any, TypeGuard

from simpleeval import InvalidExpression, SimpleEval  # type: ignore[import-untyped]

MAX_CHARS = 1000
MAX_DIGITS = 100
# A fraction that outgrows this is rounded to the working precision.
EXACT_BITS = 4000
WORKING_DIGITS = 150
SHOWN_DIGITS = 12
PI = Fraction("3.14159265358979323846264338327950288419716939937510")
OUT_OF_RANGE = f"Numbers must lie between 1e-{MAX_DIGITS} and 1e{MAX_DIGITS} in size, or be 0."


def calculator(expression: str) -> str:
    """Work out one arithmetic expression, such as (12 + 3.5) * 4 / 2."""
    if len(expression) > MAX_CHARS:
        raise ValueError(f"The expression is longer than {MAX_CHARS} characters.")
    try:
        with localcontext(Context(WORKING_DIGITS, ROUND_HALF_UP, -999, 999)) as context:
            context.traps[Underflow] = True
            return _show(_checked(_evaluate(as_python(expression))))
    except ZeroDivisionError as error:
        raise ValueError("Division by zero.") from error
    except DecimalException as error:
        raise ValueError(f"There is no real result in range. {OUT_OF_RANGE}") from error
    except (SyntaxError, TypeError, InvalidExpression, RecursionError, MemoryError) as error:
        raise ValueError(
            "Write one expression with only numbers, + - * / ^ ( ) and the functions "
            "sqrt, round, floor, ceil, abs, min, max and sum, as in (12 + 3.5) * 4."
        ) from error


def _evaluate(text: str) -> object:
    tree = ast.parse(text, mode="eval").body
    for node in ast.walk(tree):
        # On a desk calculator 200 + 10% is 220, and in a spreadsheet 200.1.
        if _is_sum(node) and _is_percent(node.right) and not _is_share(node.left):
            raise ValueError("Say what the percentage is of, as in 200 + 10% * 200.")
    evaluator = SimpleEval(
        operators={kind: _bounded(function) for kind, function in OPERATORS.items()},
        functions={name: _bounded(function) for name, function in FUNCTIONS.items()},
        names={"pi": PI},
    )
    kept = (ast.BinOp, ast.UnaryOp, ast.Call, ast.Name)
    evaluator.nodes = {kind: evaluator.nodes[kind] for kind in kept} | {
        # From the digits as typed, which a float has already lost.
        ast.Constant: lambda node: _checked(+Decimal(ast.get_source_segment(text, node) or "")),
        ast.Tuple: lambda node: tuple(evaluator.eval(text, item) for item in node.elts),
    }
    return evaluator.eval(text, tree)


def _is_percent(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") == "percent"


def _is_sum(node: ast.AST) -> TypeGuard[ast.BinOp]:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)


def _is_share(node: ast.AST) -> bool:
    if _is_sum(node):
        return _is_share(node.left) and _is_share(node.right)
    return _is_percent(node) or (isinstance(node, ast.Constant) and node.value == 1)


def _bounded(function: Callable[..., object]) -> Callable[..., Fraction]:
    return lambda *values: _checked(function(*values))


def _checked(result: object) -> Fraction:
    """Check the size of an intermediate value, which bounds time and memory."""
    if not isinstance(result, Fraction | Decimal | int):
        raise TypeError
    value = Fraction(result)
    if value and not Fraction(1, 10**MAX_DIGITS) <= abs(value) <= 10**MAX_DIGITS:
        raise ValueError(OUT_OF_RANGE)
    return value if value.denominator.bit_length() < EXACT_BITS else Fraction(_decimal(value))


def _decimal(value: Fraction) -> Decimal:
    if not isinstance(value, Fraction):
        raise TypeError
    return Decimal(value.numerator) / value.denominator


def _without_noise(value: Decimal) -> Fraction:
    """Drop the last, inexact digits, so that 27^(1/3) is 3."""
    return Fraction(Context(WORKING_DIGITS - 20).plus(value))


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    start, times = _decimal(base), _decimal(exponent)
    size = max(base.numerator.bit_length(), base.denominator.bit_length())
    if exponent.denominator == 1 and size * abs(exponent) < EXACT_BITS:
        return base**exponent.numerator
    if not base and exponent < 0:
        raise ZeroDivisionError
    return _without_noise(start**times)


def _round(value: Fraction, places: Fraction = Fraction(0)) -> Fraction:
    """Round halves away from zero."""
    step = _checked(_power(Fraction(10), Fraction(-int(places))))
    return int(_decimal(value / step).to_integral_value()) * step


def _over_all(function: Callable[[Any], object]) -> Callable[..., object]:
    """Make a function accept both max(1, 2) and max([1, 2])."""
    return lambda first, *rest: function(
        map(_checked, first if isinstance(first, tuple) and not rest else (first, *rest))
    )


def _show(value: Fraction) -> str:
    digits = max(SHOWN_DIGITS, len(str(abs(int(value)))) + 4)
    return format(Context(digits, ROUND_HALF_UP).normalize(_decimal(value)), "f")


OPERATORS: dict[type, Callable[..., object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
FUNCTIONS: dict[str, Callable[..., object]] = {
    "percent": lambda value: value / 100,
    "sqrt": lambda value: _power(value, Fraction(1, 2)),
    "pow": _power,
    "round": _round,
    "floor": math.floor,
    "ceil": math.ceil,
    "int": math.trunc,
    "abs": abs,
    "min": _over_all(min),
    "max": _over_all(max),
    "sum": _over_all(sum),
}


NUMBER = r"(?<![\w.])(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
GROUPED = r"(?<![\w.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)"
DATE = r"(?<![\d.])(?:19|20)\d\d([-/])(?:0\d|1[0-2])\1[0-3]\d(?![\d.])"
CURRENCY = r"(?:nt|us|hk)?\$|[€£¥￥]"
RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
# Not NFKC, which would turn 2² into 22.
SYMBOLS = {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    {"×": "*", "⋅": "*", "÷": "/", "−": "-", "–": "-", "[": "(", "]": ")", "π": " pi "}
    | {"\u00a0": " ", "\u3000": " "}
)


def as_python(expression: str) -> str:
    """Rewrite `15%` as `percent(15)`, and so on. Raises ValueError with advice for the model."""
    text = expression.translate(SYMBOLS).lower().strip().strip("`\"'")
    text = text.rstrip("=? ").removeprefix("=").replace("math.", "").replace("^", "**")
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda run: f"**({run[0].translate(RAISED)})", text)
    if len(set(re.findall(CURRENCY, text))) > 1:
        raise ValueError("Convert the amounts to one currency first.")
    text = re.sub(CURRENCY, " ", text)
    if re.search(DATE, text):
        raise ValueError("Dates are not supported. If this is no date, put spaces around signs.")
    text = _percentages(_ungrouped(text))
    text = re.sub(r"(?<=[\d)]) *x *(?=[-\d.(]|percent)", "*", text)
    # Whether 6/2(3) is 9 or 1 is a matter of opinion.
    if not set("/%") & set(text):
        text = re.sub(rf"({NUMBER}|\)) *\(", r"\1*(", text)
    # To Python, 0o17 is 15 and the rest of a line after # is a comment.
    if stray := re.search(r"[^0-9a-z\s.,()*/%+-]|(?<=\d)[a-df-z]", text):
        raise ValueError(f"Cannot read {stray[0]!r}. Write only numbers and + - * / ^ ( ).")
    return text.strip()


def _ungrouped(text: str) -> str:
    if re.search(r"min|max|sum|round|pow", text) and (number := re.search(GROUPED, text)):
        raise ValueError(
            f"Is {number[0]} one number? Write numbers without commas, "
            "and a space after each comma between arguments."
        )
    return re.sub(GROUPED, lambda number: number[0].replace(",", ""), text)


def _percentages(text: str) -> str:
    if re.search(r"/ *[\d.]+ ?% *of", text):
        raise ValueError("Put brackets around the divisor, as in 30 / (15% of 80).")
    text = re.sub(rf"({NUMBER})(?: ?% *of\b)", r"percent(\1)*", text)
    text = re.sub(rf"({NUMBER})(?:%(?=\s*[-+])| ?%(?=\s*(?:[*/),x]|$)))", r"percent(\1)", text)
    # A remainder is 7%2 or 7 % 2. Any other % may be meant as a percentage.
    if "%" in re.sub(r"(?<=\S)%(?=\d)|(?<= )% (?=[\d(])", "", text):
        raise ValueError("Write a percentage as a decimal, as in 0.15 * 80, a remainder as 7 % 2.")
    return text
