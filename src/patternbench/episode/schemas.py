"""JSON schemas of tools and of replies: describe them to a model, and read what it writes."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.json_schema import dereference_refs
from pydantic import BaseModel, Field, ValidationError

from patternbench.episode.failures import InvalidOutput
from patternbench.episode.replies import plain_json
from patternbench.errors import explain
from patternbench.records.episode import Call

# Keywords that Ollama drops or a text prompt lacks, with the words that say them in a description.
IN_WORDS = {
    "format": "Format",
    "pattern": "Pattern",
    "minimum": "Minimum",
    "maximum": "Maximum",
    "exclusiveMinimum": "Greater than",
    "exclusiveMaximum": "Less than",
    "multipleOf": "Multiple of",
    "minLength": "Least characters",
    "maxLength": "Most characters",
    "minItems": "Least items",
    "maxItems": "Most items",
    "default": "Default",
}
FORMATS = {
    "date": "date (YYYY-MM-DD)",
    "time": "time (hh:mm:ss)",
    "date-time": "date-time (YYYY-MM-DDThh:mm:ss)",
}
# These are said in words only, since llama.cpp refuses some values and drops a grammar for others.
WORDS_ONLY = ("default", "pattern", "maxLength", "maxItems")

NO_VALUE = {
    "",
    "null",
    "none",
    "nil",
    "n/a",
    "undefined",
    "not specified",
    "not provided",
    "无",
    "無",
}
ANY_TYPE = ["string", "number", "boolean", "object", "array", "null"]
Shape = TypeVar("Shape", bound=BaseModel)


class ToolSpec(BaseModel):
    name: str
    description: str
    parameters: dict[str, Any]
    # The schemas of the arguments that need no value, as the tool gave them.
    optional: dict[str, dict[str, Any]] = Field({}, exclude=True)

    @classmethod
    def of(cls, tool: Any) -> "ToolSpec":
        """Describe anything that LangChain accepts as a tool."""
        function = convert_to_openai_tool(tool)["function"]
        schema = function.get("parameters", {})
        if "$defs" in schema:
            schema = dereference_refs(schema)
        properties = {
            name: _portable(value) for name, value in schema.get("properties", {}).items()
        }
        optional = {
            name: value
            for name, value in schema.get("properties", {}).items()
            if isinstance(value, dict)
            if name not in schema.get("required", []) or _takes_null(value)
        }
        return cls(
            optional=optional,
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
            given = self.optional.get(name)
            if given is not None and _means_nothing(value, given, self.arguments[name]):
                fitted[name] = None
                if not _takes_null(given):
                    del fitted[name]
            elif wanted == "string" and type(value) in (int, float):
                fitted[name] = str(value)
            elif isinstance(wanted, str) and wanted != "string" and isinstance(value, str):
                with suppress(ValueError, RecursionError):
                    fitted[name] = plain_json(json.loads(value))
        return Call(tool=self.name, arguments=fitted)


def _takes_null(schema: dict[str, Any]) -> bool:
    choices = [schema, *schema.get("anyOf", []), *schema.get("oneOf", [])]
    kinds = [one.get("type") for one in choices if isinstance(one, dict)]
    return any(kind == "null" or (isinstance(kind, list) and "null" in kind) for kind in kinds)


def _means_nothing(value: object, given: dict[str, Any], shown: dict[str, Any]) -> bool:
    """Say whether the value of an optional argument is a model's way of writing "no value"."""
    if value is None:
        return "type" in shown or "enum" in shown
    if value in ([], {}):
        return shown.get("type") in ("string", "integer", "number", "boolean")
    if not isinstance(value, str) or value in shown.get("enum", []):
        return False
    word = re.sub(r"""^\s*[<'"]?(\w.*?)[>'"]?\s*$""", r"\1", value).casefold()
    # Where the tool's own default is a text, "" and "none" may be meant as they are.
    if isinstance(given.get("default"), str) and given["default"] and "enum" not in shown:
        return word in ("null", "undefined")
    return word in NO_VALUE


def describe_tools(specs: Sequence[ToolSpec]) -> str:
    lines = []
    for spec in specs:
        lines.append(f"- {spec.signature()}: {spec.description}")
        for name, value in spec.arguments.items():
            if "description" in value:
                lines.append(f"  {name}: {value['description']}")
    return "\n".join(lines)


def _portable(given: Any) -> dict[str, Any]:
    """Rewrite an argument's schema so that every server and protocol shows all of it.

    Types, fields and choices stay in the schema. The rest is also said in its description.
    """
    schema = _merge_choices(dict(given) if isinstance(given, dict) else {})
    notes = [schema.pop("description", "")]
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
    if "items" in schema:
        schema["items"] = _portable(schema["items"])
        notes.append(_take_note("Each item", schema["items"]))
    if "properties" in schema:
        schema["properties"] = {name: _portable(one) for name, one in schema["properties"].items()}
        notes += [_take_note(name, field) for name, field in schema["properties"].items()]
    if "prefixItems" in schema:
        schema["prefixItems"] = [_portable(item) for item in schema["prefixItems"]]
        notes.append(f"In order: {', '.join(map(_summary, schema['prefixItems']))}.")
    if isinstance(values := schema.get("additionalProperties"), dict) and values:
        schema["additionalProperties"] = _portable(values)
        notes.append(f"Values: {_summary(schema['additionalProperties'])}.")
    if "anyOf" in schema:
        notes.append(f"One of: {'; '.join(map(_summary, schema['anyOf']))}.")
    for keyword, words in IN_WORDS.items():
        if keyword in schema:
            value = schema.pop(keyword) if keyword in WORDS_ONLY else schema[keyword]
            as_is = keyword in ("format", "pattern")
            shown = value if as_is else json.dumps(value, ensure_ascii=False, default=str)
            shown = FORMATS.get(shown, shown) if keyword == "format" else shown
            notes.append(f"{words}: {shown}.")
    description = " ".join(filter(None, notes))
    return schema | {"description": description} if description else schema


def _merge_choices(schema: dict[str, Any]) -> dict[str, Any]:
    """Turn `oneOf` and `anyOf` into one type, one enum or a list of types, where that is all."""
    if len(schema.get("allOf", [])) == 1 and isinstance(schema["allOf"][0], dict):
        schema = schema.pop("allOf")[0] | schema
    given = [*schema.pop("anyOf", []), *schema.pop("oneOf", [])]
    given = [one for one in given if isinstance(one, dict) and one.get("type") != "null"]
    if len(given) <= 1:
        return _merge_choices(given[0] | schema) if given else schema
    choices = [_portable(one) for one in given]
    kinds = [[k] if isinstance(k := one.get("type", []), str) else k for one in choices]
    if all(kinds):
        types = list(dict.fromkeys(kind for several in kinds for kind in several))
        schema["type"] = types if len(types) > 1 else types[0]
    if all("enum" in one and one.keys() <= {"type", "enum"} for one in choices):
        schema["enum"] = [value for one in choices for value in one["enum"]]
    elif any(one.keys() != {"type"} for one in choices):
        schema["anyOf"] = choices
    return schema


def _take_note(name: str, schema: dict[str, Any]) -> str:
    """Move a description up from a field, since many templates show only an argument's own."""
    note = schema.pop("description", "")
    return f"({name}: {note})" if note else ""


def _summary(schema: dict[str, Any]) -> str:
    return f"{_type_name(schema)} {schema.get('description', '')}".strip()


def with_types(schema: Any) -> Any:
    """Name the types of each value that may be anything, which llama.cpp refuses or narrows."""
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    if "properties" in schema:
        schema["properties"] = {n: with_types(one) for n, one in schema["properties"].items()}
    for keyword in schema.keys() & {"anyOf", "prefixItems"}:
        schema[keyword] = [with_types(one) for one in schema[keyword]]
    if "items" in schema:
        schema["items"] = with_types(schema["items"])
    shaped = {"type", "enum", "anyOf", "allOf", "properties", "items", "prefixItems"}
    return schema if schema.keys() & shaped else {"type": ANY_TYPE}


def in_key_order(schema: Any) -> Any:
    """Rewrite a reply's schema so that its keys keep their order on a server that sorts them.

    Sorting leaves the list in `allOf` alone, and llama.cpp's grammar follows that list.
    """
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    if "items" in schema:
        schema["items"] = in_key_order(schema["items"])
    if "anyOf" in schema:
        schema["anyOf"] = [in_key_order(choice) for choice in schema["anyOf"]]
    fields = {name: in_key_order(one) for name, one in schema.get("properties", {}).items()}
    if list(fields) == sorted(fields):
        return schema | {"properties": fields} if fields else schema
    required = schema.get("required", [])
    parts = [
        {"properties": {name: field}, "required": [name]}
        if name in required
        else {"anyOf": [{"properties": {name: field}}]}
        for name, field in fields.items()
    ]
    others = {key: schema[key] for key in schema.keys() & {"$defs", "definitions"}}
    return others | {"type": "object", "allOf": parts}


def _type_name(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return " | ".join(json.dumps(value, ensure_ascii=False) for value in schema["enum"])
    if isinstance(schema.get("items"), dict):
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
            return dict(plain_json(found))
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
