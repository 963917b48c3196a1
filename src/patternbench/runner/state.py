"""Read the state that an episode leaves behind, and compare it with the task's."""

import asyncio
import json
import math
import reprlib
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from patternbench.threads import in_thread
from patternbench.tools import EpisodeTools

LIMIT_S = 5.0


class FinalState(NamedTuple):
    value: dict[str, Any] | None
    # Why there is no value.
    error: str | None = None


async def read_state(workspace: EpisodeTools) -> FinalState:
    if workspace.state is dict:  # the default, for tools that keep none
        return FinalState(None)
    reading = asyncio.ensure_future(in_thread(lambda: _snapshot(workspace.state())))
    try:
        await asyncio.wait([reading], timeout=LIMIT_S)
        if not reading.done():
            return FinalState(None, f"state() took over {LIMIT_S:g} s")
        return FinalState(reading.result())
    except Exception as error:
        return FinalState(None, f"state() failed: {type(error).__name__}: {error}")
    finally:
        reading.cancel()


def _snapshot(state: object) -> dict[str, Any]:
    """A copy in JSON's types, so that it compares alike before and after it is stored."""
    if not isinstance(state, dict):
        raise TypeError(f"it returned {type(state).__name__}, not a dict")
    return dict(json.loads(json.dumps(state, default=_as_json, allow_nan=False)))


def _as_json(value: object) -> object:
    if isinstance(value, set | frozenset):
        return sorted(value)
    return float(value) if isinstance(value, Decimal) else to_jsonable_python(value)


def difference(found: Any, wanted: Any, place: str = "state") -> str | None:
    """A sentence on the first place where the two differ."""
    if isinstance(found, dict) and isinstance(wanted, dict):
        if odd := sorted(found.keys() ^ wanted.keys()):
            return f"{place}.{odd[0]} is {'missing' if odd[0] in wanted else 'not expected'}"
        inner = (difference(found[key], wanted[key], f"{place}.{key}") for key in wanted)
        return next(filter(None, inner), None)
    if isinstance(found, list) and isinstance(wanted, list) and len(found) == len(wanted):
        inner = (difference(found[n], item, f"{place}[{n}]") for n, item in enumerate(wanted))
        return next(filter(None, inner), None)
    if found == wanted or _differs_by_noise(found, wanted):
        return None
    return f"{place} is {reprlib.repr(found)}, not {reprlib.repr(wanted)}"


def _differs_by_noise(found: Any, wanted: Any) -> bool:
    fractional = {type(found), type(wanted)} in ({float}, {float, int})
    return fractional and math.isclose(found, wanted, rel_tol=1e-12, abs_tol=1e-9)
