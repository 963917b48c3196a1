"""Replies that must be JSON of a given shape."""

import json
import re
from functools import cache
from typing import Any, TypeVar

from langchain_core.utils.json_schema import dereference_refs
from pydantic import BaseModel, ValidationError

from patternbench.episode.failures import InvalidOutput
from patternbench.errors import explain

Shape = TypeVar("Shape", bound=BaseModel)


def read_object(text: str) -> dict[str, Any]:
    """The JSON object in a reply. A server may ignore `format`, so words may surround it."""
    start = re.search(r'\{\s*["}]', text)
    try:
        if start:
            found, _ = json.JSONDecoder(strict=False).raw_decode(text, start.start())
            # Half a surrogate pair is valid JSON, but could not be sent back to the server.
            return dict(json.loads(json.dumps(found, ensure_ascii=False).encode(errors="replace")))
    except (ValueError, RecursionError):
        pass
    raise InvalidOutput("Your reply was not one valid JSON object.", "not_json")


def read_shape(shape: type[Shape], text: str) -> Shape:
    try:
        return shape.model_validate(read_object(text))
    except ValidationError as error:
        message = f"Your JSON had the wrong shape. {explain(error)}."
        raise InvalidOutput(message, "wrong_shape") from error


@cache
def schema_of(shape: type[BaseModel]) -> dict[str, Any]:
    schema = dereference_refs(shape.model_json_schema())
    schema.pop("$defs", None)
    return schema


def describe_shape(schema: dict[str, Any]) -> str:
    """The model never sees `format`, so the prompt sketches it."""
    return f"Reply with one JSON object: {_sketch(schema)}\n{schema.get('description', '')}".strip()


def _sketch(schema: dict[str, Any]) -> str:
    outline, note = _outline(schema), schema.get("description")
    if outline is None:
        kind = schema.get("type", "value")
        return f"<{note or kind}>" if kind == "string" or not note else f"<{kind}: {note}>"
    return f"{outline} ({note})" if note and "properties" not in schema else outline


def _outline(schema: dict[str, Any]) -> str | None:
    if "anyOf" in schema:
        return " or ".join(_sketch(choice) for choice in schema["anyOf"])
    if "properties" in schema:
        fields = (f'"{name}": {_sketch(value)}' for name, value in schema["properties"].items())
        return "{" + ", ".join(fields) + "}"
    if "items" in schema:
        return f"[{_sketch(schema['items'])}, ...]"
    if "enum" in schema:
        return " or ".join(json.dumps(value, ensure_ascii=False) for value in schema["enum"])
    if schema.get("type") == "boolean":
        return "true or false"
    return None
