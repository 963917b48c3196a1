"""JSON schemas of tools and of replies: describe them to a model, and read what it writes."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.json_schema import dereference_refs
from pydantic import BaseModel, ValidationError

from patternbench.episode.failures import InvalidOutput
from patternbench.errors import explain
from patternbench.records.episode import Call

Shape = TypeVar("Shape", bound=BaseModel)


class ToolSpec(BaseModel):
    name: str
    description: str
    parameters: dict[str, Any]

    @classmethod
    def of(cls, tool: Any) -> "ToolSpec":
        """Describe anything that LangChain accepts as a tool."""
        function = convert_to_openai_tool(tool)["function"]
        schema = function.get("parameters", {})
        properties = {name: _flat(value) for name, value in schema.get("properties", {}).items()}
        return cls(
            name=function["name"],
            description=function.get("description", ""),
            parameters={
                "type": "object",
                "properties": properties,
                "required": schema.get("required", []),
            },
        )

    @property
    def arguments(self) -> dict[str, dict[str, Any]]:
        return dict(self.parameters["properties"])

    def signature(self) -> str:
        typed = ", ".join(f"{name}: {_type_name(value)}" for name, value in self.arguments.items())
        return f"{self.name}({typed})"

    def fit(self, arguments: dict[str, Any]) -> Call:
        """Convert what differs only in spelling: 7 for a string, "7" or "[7]" for anything else."""
        fitted = dict(arguments)
        for name, value in arguments.items():
            wanted = self.arguments.get(name, {}).get("type")
            if wanted == "string" and type(value) in (int, float):
                fitted[name] = str(value)
            elif isinstance(wanted, str) and wanted != "string" and isinstance(value, str):
                with suppress(ValueError, RecursionError):
                    fitted[name] = json.loads(value)
        return Call(tool=self.name, arguments=fitted)


def describe_tools(specs: Sequence[ToolSpec]) -> str:
    lines = []
    for spec in specs:
        lines.append(f"- {spec.signature()}: {spec.description}")
        for name, value in spec.arguments.items():
            if "description" in value:
                lines.append(f"  {name}: {value['description']}")
    return "\n".join(lines)


def _flat(schema: dict[str, Any]) -> dict[str, Any]:
    """Rewrite `anyOf` and `default`, which Ollama's client drops, in fields that it keeps."""
    flat = {key: value for key, value in schema.items() if key not in ("anyOf", "default")}
    choices = [choice for choice in schema.get("anyOf", []) if choice.get("type") != "null"]
    if len(choices) == 1:
        flat = choices[0] | flat
    elif choices and all("type" in choice for choice in choices):
        flat["type"] = [choice["type"] for choice in choices]
    if "default" in schema:
        default = json.dumps(schema["default"], ensure_ascii=False, default=str)
        flat["description"] = f"{flat.get('description', '')} Default: {default}.".strip()
    return flat


def _type_name(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return " | ".join(json.dumps(value, ensure_ascii=False) for value in schema["enum"])
    if "items" in schema:
        return f"list of {_type_name(schema['items'])}"
    if "properties" in schema:
        fields = (f"{name}: {_type_name(value)}" for name, value in schema["properties"].items())
        return "{" + ", ".join(fields) + "}"
    kind = schema.get("type", "any")
    return " | ".join(kind) if isinstance(kind, list) else str(kind)


def read_object(text: str) -> dict[str, Any]:
    """Return the JSON object in a reply. A server may ignore `format`, so text may surround it."""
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
    """Describe the reply's schema for the prompt, since the model never sees `format`."""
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
