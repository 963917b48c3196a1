"""What LangGraph's server gives a graph and its tools: `configurable`, a context and a store."""

import inspect
import re
import traceback
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, get_type_hints

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONFIG_KEY_RUNTIME
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from patternbench.errors import MISCONFIGURED, OutsideFault, explain

# A bare `ToolRuntime` declares no context, so pydantic would warn of ours at every call.
warnings.filterwarnings("ignore", r"(?s)Pydantic serializer warnings.*input_type=Values\]")


class MissingValue(OutsideFault, KeyError, AttributeError):  # type: ignore[misc]
    """It is those two as well, so that code with a default of its own still gets that."""

    def __init__(self, key: str) -> None:
        how = f"--configurable {key}=VALUE, under [configurable] in bench.toml, or in the task"
        super().__init__(f"it needs a value for {key!r}. Give it with {how}", MISCONFIGURED)

    def __str__(self) -> str:
        return str(self.args[0])


class Values(dict[str, Any]):
    """A context for code whose graph declares no class for it."""

    def __bool__(self) -> bool:
        # Code such as `runtime.context or Context()` gets its own defaults.
        return bool(self.keys() - {"thread_id"})

    def __missing__(self, key: str) -> Any:
        raise MissingValue(key)

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_"):
            raise AttributeError(key)
        return self[key]


class NoModelCalls(BaseCallbackHandler):
    """Stops a lent tool that calls a model: that call is metered only in the graph's own arm."""

    raise_error = run_inline = True

    def on_llm_start(self, *arguments: Any, **keywords: Any) -> None:
        raise OutsideFault(
            "a tool of the graph calls a model, as a subagent does, and under another pattern that "
            "call would be neither counted nor sent to the run's model. Name the tools that do "
            "the work, with --tools package.module:NAME",
            MISCONFIGURED,
        )


def run_config(values: Mapping[str, Any], schema: type | None, store: BaseStore) -> RunnableConfig:
    """Return a config that has these values, also as a context of the class `schema`."""
    context = _context(values, schema)
    defaults = context_values(context)
    runtime = Runtime(context=context, store=store)
    return {"configurable": {**defaults, **values, CONFIG_KEY_RUNTIME: runtime}}


def runtime_of(config: RunnableConfig) -> Runtime[Any]:
    runtime: Runtime[Any] = config["configurable"][CONFIG_KEY_RUNTIME]
    return runtime


def context_values(context: object) -> dict[str, Any]:
    if is_dataclass(context):
        return {field.name: getattr(context, field.name, None) for field in fields(context)}
    return dict(context) if isinstance(context, Mapping | BaseModel) else {}


def in_calling_graph(config: RunnableConfig, calling: Runtime[Any]) -> RunnableConfig:
    """Add a calling graph's context, store and stream writer. Lent tools keep their class."""
    own = runtime_of(config)
    fits = isinstance(own.context, Values) or isinstance(calling.context, type(own.context))
    runtime = own.merge(calling if fits else calling.override(context=None))
    return {**config, "configurable": {**config["configurable"], CONFIG_KEY_RUNTIME: runtime}}


def _context(values: Mapping[str, Any], schema: type | None) -> Any:
    if schema and issubclass(schema, BaseModel):
        required = {name: field.is_required() for name, field in schema.model_fields.items()}
    elif schema and is_dataclass(schema):
        taken = (field for field in fields(schema) if field.init)
        required = {f.name: f.default is MISSING and f.default_factory is MISSING for f in taken}
    else:
        return Values(values)
    if missing := [name for name in required if required[name] and name not in values]:
        raise MissingValue(missing[0])
    return schema(**{key: _typed(schema, key, values[key]) for key in required.keys() & values})


def _typed(schema: type, key: str, value: object) -> object:
    # A type that pydantic cannot build or check takes the value as it is.
    with suppress(NameError, PydanticUserError):
        kind = get_type_hints(schema)[key]
        config = None if is_dataclass(kind) else ConfigDict(coerce_numbers_to_str=True)
        try:
            return TypeAdapter(kind, config=config).validate_python(value)
        except ValidationError as error:
            raise OutsideFault(f"configurable {key!r}: {explain(error)}", MISCONFIGURED) from error
    return value


def missing_value(error: BaseException) -> MissingValue | None:
    """Name the key of `config["configurable"]` whose absence is behind an error, if one is.

    LangChain copies that mapping into plain dicts, so only the failing code shows which it was.
    """
    said = re.sub(r"[\W_]", "", str(error).lower())
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for frame in frames:
        if "configurable" not in frame.f_code.co_consts:
            continue
        with suppress(OSError):
            for key, is_optional in _keys_read(inspect.getsource(frame.f_code)):
                # Code that calls `get_config` holds no config, but its callers do.
                is_absent = all(
                    key not in value["configurable"]
                    for caller in frames
                    for value in caller.f_locals.values()
                    if type(value) is dict and isinstance(value.get("configurable"), dict)
                )
                is_cause = key.replace("_", "").lower() in said or (is_optional and "none" in said)
                if is_absent and is_cause:
                    return MissingValue(key)
    return None


def _keys_read(code: str) -> list[tuple[str, str]]:
    """Return each key that code reads with no default, and `get` if it reads it that way."""
    whole = r"""["']configurable["'](?:\]|, ?\{\}\)|\))"""
    aliases = re.findall(rf"(\w+) = .*{whole}(?: or \{{\}})?$", code, re.MULTILINE)
    mapping = "|".join([whole, *(rf"\b{alias}" for alias in aliases)])
    read = rf"""(?:{mapping})(?:\[|\.(get)\()["'](\w+)["'](?:\]|\)|, ?None\))"""
    return [(key, get) for get, key in re.findall(read, code)]
