"""Every protocol shows the whole of a tool's schema."""

import json

import pytest

from patternbench.episode.schemas import ToolSpec, describe_tools

BOOKING = '''
from datetime import date
from typing import Annotated, Literal

from pydantic import BaseModel, Field


class Room(BaseModel):
    floor: int = Field(ge=1, description="Counted from the street.")
    view: Literal["sea", "yard"] | None = None


def book(rooms: list[Room], day: date, code: Annotated[str, Field(pattern=r"\\d+")]) -> str:
    """Book rooms."""
'''


def spec(**properties):
    shared = {"Seat": {"type": "object", "properties": {"row": {"type": "integer"}}}}
    return ToolSpec.of({"title": "pick", "properties": properties, "$defs": shared})


@pytest.mark.parametrize("protocol", ["native", "json", "text"])
def test_fields_formats_and_limits_reach_the_model(bench, protocol):
    (bench.suite / "tools.py").write_text(BOOKING)
    bench.run(protocols=protocol, budget={"model_calls": 1})
    body = bench.server.requests[0]
    shown = json.dumps(body["tools"]) if protocol == "native" else bench.prompt(0)
    for words in ("floor", "from the street", "Minimum: 1", "yard", "Format: date", "Pattern: "):
        assert words in shown
    # llama.cpp would refuse this pattern, or drop the grammar.
    assert '"pattern"' not in json.dumps([body["tools"], body.get("format")])


@pytest.mark.parametrize(
    ("schema", "shown"),
    [
        ({"$ref": "#/$defs/Seat"}, "{row: integer}"),
        ({"oneOf": [{"const": "a"}, {"const": "b"}]}, '"a" | "b"'),
        ({"anyOf": [{"type": "string", "enum": [name]} for name in "ab"]}, '"a" | "b"'),
        ({"anyOf": [{"type": "string"}, {"type": "integer"}]}, "string | integer"),
        (
            {"anyOf": [{"$ref": "#/$defs/Seat"}, {"type": "string"}]},
            "One of: {row: integer}; string",
        ),
        ({"type": "array", "prefixItems": [{"type": "number"}] * 2}, "In order: number, number"),
        ({"type": "object", "additionalProperties": {"type": "integer"}}, "Values: integer"),
        ({"type": "array", "items": True}, "list of any"),
    ],
)
def test_choices_and_references_are_spelt_out(schema, shown):
    assert shown in describe_tools([spec(x=schema)])
