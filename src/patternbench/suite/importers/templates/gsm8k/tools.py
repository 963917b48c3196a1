from patternbench.tools import calculator as _arithmetic


def calculator(expression: str) -> str:
    """Work out one arithmetic expression, such as (12 + 3.5) * 4 / 2."""
    return _arithmetic.calculator(expression)
