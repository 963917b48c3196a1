"""Rewrite any JSON Schema of a tool's arguments as one object, with no references or booleans."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]
# References that are expanded in one schema. They can nest so that each level doubles its size.
MOST_REFERENCES = 500
ONE = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
SEVERAL = ("allOf", "anyOf", "oneOf", "prefixItems", "items")
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")


def simplify(schema: Schema) -> Schema:
    """Raises ValueError for a reference to nothing."""
    return _as_object(_Inliner(schema).inline(schema, schema, ()))


class _Inliner:
    """The `referencing` library takes one draft at a time, and servers mix them."""

    def __init__(self, root: Schema) -> None:
        self._left = MOST_REFERENCES
        marks = {"$id": "", "$anchor": "#", "$dynamicAnchor": "#"}
        self._named = {
            (mark + part[keyword]).rpartition("/")[2]: part
            for part in nested_objects(root)
            for keyword, mark in marks.items()
            if isinstance(part.get(keyword), str)
        }

    def inline(self, given: Any, root: Schema, within: tuple[int, ...]) -> Schema:
        """`within` has the schemas being expanded. A reference to one of them allows any value."""
        if not isinstance(given, dict):
            return {}
        root = given if str(given.get("$id", "#"))[:1] != "#" else root
        within = (*within, id(given))
        schema: Schema = {}
        for keyword, value in given.items():
            if keyword in SEVERAL and isinstance(value, list):
                kept = [one for one in value if one is not False or keyword.endswith("tems")]
                schema[keyword] = [self.inline(one, root, within) for one in kept]
            elif keyword == "items" or (keyword in ONE and isinstance(value, dict)):
                schema[keyword] = self.inline(value, root, within)
            elif keyword in ("properties", "patternProperties"):
                allowed = {name: one for name, one in value.items() if one is not False}
                schema[keyword] = {n: self.inline(one, root, within) for n, one in allowed.items()}
            elif keyword not in (*REFERENCES, "$defs", "definitions"):
                schema[keyword] = value
        if given.get("items") is False:
            del schema["items"]
        for reference in (given[keyword] for keyword in REFERENCES if keyword in given):
            schema = self._follow(reference, root, within) | schema
        return schema

    def _follow(self, reference: str, root: Schema, within: tuple[int, ...]) -> Schema:
        address, _, fragment = unquote(reference).partition("#")
        found: Any = self._named.get(address.rpartition("/")[2]) if address else root
        if found is None:
            return {}  # It is in another document, which is never fetched.
        root = found
        try:
            if fragment and not fragment.startswith("/"):
                found = self._named[f"#{fragment}"]
            for step in fragment.split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                found = found[int(key) if isinstance(found, list) else key]
        except (LookupError, ValueError, TypeError) as error:
            raise ValueError(f"its schema refers to {reference!r}, which it lacks") from error
        self._left -= 1
        return {} if id(found) in within or self._left < 0 else self.inline(found, root, within)


def nested_objects(value: object) -> Iterator[dict[str, Any]]:
    """Yield every object in a JSON value, outer ones first."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from nested_objects(inner)


def _as_object(schema: Schema) -> Schema:
    """Gather the arguments of `allOf`, `anyOf` and `oneOf`. The server checks how they combine."""
    properties, required = dict(schema.get("properties", {})), list(schema.get("required", []))
    for keyword in ("allOf", "anyOf", "oneOf"):
        parts = [_as_object(part) for part in schema.pop(keyword, [])]
        for part in parts:
            for name, one in part["properties"].items():
                known = properties.setdefault(name, one)
                if known != one:
                    properties[name] = one | known if keyword == "allOf" else _either(known, one)
        needed = [name for part in parts for name in part["required"]]
        always = (n for n in needed if all(n in part["required"] for part in parts))
        required += needed if keyword == "allOf" else always
    required = list(dict.fromkeys(required))
    properties |= {name: {} for name in required if name not in properties}
    return schema | {"properties": properties, "required": required}


def _either(known: Schema, other: Schema) -> Schema:
    return {"anyOf": [*(known["anyOf"] if known.keys() == {"anyOf"} else [known]), other]}
