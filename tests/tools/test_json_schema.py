"""Any JSON Schema from an MCP server can be shown under every protocol."""

import json
import random

import pytest

from patternbench.episode.protocols import PROTOCOLS
from patternbench.episode.schemas import ToolSpec, in_key_order
from patternbench.records.episode import Reply, Request
from patternbench.tools.json_schema import simplify
from patternbench.tools.mcp import McpTool

DEFINITIONS = {
    "a/b": {"type": "integer"},
    "tree": {"$anchor": "tree", "properties": {"next": {"$ref": "#/$defs/tree"}}},
    "any": True,
}
LEAVES = [
    *(True, False, {}, {"const": None}, {"enum": [1, "a", None, [2]]}, {"type": "null"}),
    *({"type": ["string", "null"]}, {"type": "string", "format": "date"}, {"description": "Any."}),
    *(
        {"$ref": ref}
        for ref in ("#", "#tree", "#/$defs/a~1b", "#/$defs/any", "https://example.org/a")
    ),
]


def draw(rng, depth):
    if not depth or rng.random() < 0.3:
        return rng.choice(LEAVES)
    one, several = draw(rng, depth - 1), [draw(rng, depth - 1) for _ in range(rng.randint(1, 3))]
    names = rng.sample(["title", "type", "properties", "items", "名"], len(several))
    return rng.choice(
        [
            *(
                {keyword: several}
                for keyword in ("anyOf", "oneOf", "allOf", "prefixItems", "items")
            ),
            *({keyword: one} for keyword in ("items", "additionalProperties", "not")),
            {
                "type": "object",
                "properties": dict(zip(names, several, strict=True)),
                "required": names,
            },
        ]
    )


def spec_of(schema):
    tool = McpTool(name="stock", description="Doc.", args_schema=simplify(schema), call=print)
    return ToolSpec.of(tool)


@pytest.mark.parametrize("seed", range(5))
def test_any_valid_schema_is_shown_and_called(seed):
    rng = random.Random(seed)
    for _ in range(100):
        outer = draw(rng, 2)
        outer = {k: v for k, v in outer.items() if k != "$ref"} if isinstance(outer, dict) else {}
        schema = outer | {
            "$defs": DEFINITIONS,
            "properties": {"x": {"anyOf": [draw(rng, 3), True]}},
        }
        schema["properties"]["y"] = draw(rng, 3)
        spec = spec_of(schema)
        assert "x" in spec.arguments
        for protocol in PROTOCOLS.values():
            request = protocol.encode(Request(role="agent", messages=[]), [spec])
            assert "$ref" not in json.dumps([request.model_dump(), in_key_order(request.format)])
        written = Reply(content='Action: stock\nAction Input: {"x": 1, "y": "none"}')
        [call] = PROTOCOLS["text"].decode(written, [spec]).calls
        assert spec.fit(call.arguments).arguments["x"] in (1, "1")


def test_arguments_are_gathered_from_choices():
    by_id = {
        "properties": {"id": {"type": "integer"}, "kind": {"const": "a"}},
        "required": ["id", "kind"],
    }
    by_name = {"properties": {"kind": {"const": "b"}}, "required": ["kind"]}
    spec = spec_of({"oneOf": [by_id, by_name]})
    assert spec.signature() == 'stock(id: integer, kind: "a" | "b")'
    assert spec.parameters["required"] == ["kind"]


def test_a_reference_to_nothing_is_refused():
    with pytest.raises(ValueError, match="Missing"):
        simplify({"properties": {"filter": {"$ref": "#/$defs/Missing"}}})


def test_references_that_double_at_each_level_are_cut():
    levels = {f"l{n}": {"anyOf": [{"$ref": f"#/$defs/l{n + 1}"}] * 2} for n in range(40)}
    schema = {"$defs": levels | {"l40": {}}, "properties": {"x": {"$ref": "#/$defs/l0"}}}
    assert len(json.dumps(simplify(schema))) < 20_000
