"""Fit a reply's schema to the grammars of llama.cpp, which Ollama uses too."""

import re
from typing import Any

# It refuses a pattern with no anchors. For these, or a longer limit, it drops the whole grammar.
UNKNOWN_SYNTAX = re.compile(r"\\[dDsSwWbBpP]|\(\?")
MOST_REPEATS = 1999


def within_grammar(schema: Any) -> Any:
    """Leave out the limits on a text that no grammar can hold, so that the rest still binds."""
    if isinstance(schema, list):
        return [within_grammar(one) for one in schema]
    if not isinstance(schema, dict):
        return schema
    return {key: within_grammar(value) for key, value in schema.items() if _is_held(key, value)}


def _is_held(key: str, value: object) -> bool:
    if key == "pattern" and isinstance(value, str):
        return value.startswith("^") and value.endswith("$") and not UNKNOWN_SYNTAX.search(value)
    return not (key == "maxLength" and isinstance(value, int) and value > MOST_REPEATS)
