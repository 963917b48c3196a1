"""Read the state that an episode's tools have left."""

import json
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from patternbench.episode.failures import ServerError, outside_fault

STATE_LIMIT_S = 5.0


class FinalState(NamedTuple):
    value: dict[str, Any] | None
    # Why there is no value.
    error: str | None = None
    fault: ServerError | None = None


def read_state(state: Callable[[], object] | None) -> FinalState:
    if not state:
        return FinalState(None)
    try:
        return FinalState(_as_stored(state()))
    except (Exception, SystemExit) as error:
        if fault := outside_fault(error):
            return FinalState(None, str(fault), fault)
        return FinalState(None, f"state() failed: {type(error).__name__}: {error}")


def _as_stored(state: object) -> dict[str, Any]:
    """Return a copy in JSON's types, so that it compares alike before and after it is stored."""
    if not isinstance(state, dict):
        raise TypeError(f"it returned {type(state).__name__}, not a dict")
    return dict(json.loads(json.dumps(state, default=_as_json, allow_nan=False)))


def _as_json(value: object) -> object:
    if isinstance(value, set | frozenset):
        return sorted(value)
    return float(value) if isinstance(value, Decimal) else to_jsonable_python(value)
