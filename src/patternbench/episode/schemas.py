"""Describe tools to a model, and fit the arguments that it writes to their types."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

from patternbench.records.episode import Call


class ToolSpec(BaseModel):
    name: str
    description: str
    parameters: dict[str, Any]

    @classmethod
    def of(cls, tool: Any) -> "ToolSpec":
        """From anything that LangChain takes for a tool."""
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
        """Mend what differs only in spelling: 7 for a string, "7" or "[7]" for anything else."""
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
    """Ollama's client drops `anyOf` and `default`, so say them in what it keeps."""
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
