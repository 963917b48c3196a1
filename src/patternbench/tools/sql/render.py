"""Turn a query's result into short text for a model."""

import json
from collections.abc import Sequence
from ctypes import c_float
from decimal import Decimal

from patternbench.tools.sql import limits


def render(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    if not rows:
        return "(no rows)"
    if len(rows) == len(columns) == 1:
        # Bare, so that a plan can put it into a later call.
        return shorten(show(rows[0][0]), limits.OUTPUT_CHARS) or "(empty text)"
    lines = [shorten(_line(columns), limits.OUTPUT_CHARS // 3)]
    room = limits.OUTPUT_CHARS - len(lines[0]) - 100  # The rest is for the closing note.
    for row in rows[: limits.ROWS]:
        line = _line(row)
        if len(line) > room and len(lines) > 1:
            break
        lines.append(shorten(line, room))
        room -= len(line) + 1
    if (shown := len(lines) - 1) < len(rows):
        lines.append(f"(cut: more rows follow these {shown}; filter or aggregate)")
    return "\n".join(lines)


def _line(values: Sequence[object]) -> str:
    cells = (shorten(show(value), limits.CELL_CHARS) for value in values)
    return " | ".join(
        json.dumps(cell, ensure_ascii=False) if set(cell) & set("|\r\n") else cell for cell in cells
    )


def narrow(value: object) -> object:
    """A 32-bit float as its shortest decimal: Python widens 80.1 to 80.0999984741211."""
    if isinstance(value, float):
        for digits in range(1, 10):
            short = float(f"{value:.{digits}g}")
            if c_float(short).value == value:
                return short
    return value


def show(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case float():
            return _float(value)
        case Decimal():
            return f"{value:f}"
        case list() | tuple():
            return f"[{', '.join(map(show, value))}]"
        case dict():
            return "{" + ", ".join(f"{key}: {show(item)}" for key, item in value.items()) + "}"
    return str(value)


def _float(value: float) -> str:
    """Twelve significant digits hide binary noise; a large amount still keeps its cents."""
    if 1e10 <= abs(value) < 1e16:
        return f"{value:.2f}".rstrip("0").rstrip(".")
    text = f"{value + 0.0:.12g}"  # Adding zero turns -0 into 0.
    return f"{Decimal(text):f}" if 1e-9 <= abs(value) < 1 else text


def shorten(text: str, limit: int) -> str:
    mark = "… (cut)"
    return text if len(text) <= limit else text[: limit - len(mark)] + mark
