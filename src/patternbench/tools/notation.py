"""Rewrite arithmetic as models write it in Python's notation, and refuse what is ambiguous."""

import re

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
    """`15%` becomes `percent(15)`. Raises ValueError with advice for the model."""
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
