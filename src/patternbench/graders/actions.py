"""Grade what an episode did: its tool calls, and the state that they left."""

import json
import math
import re
import reprlib
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.json_schema import dereference_refs
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from patternbench.graders.base import Grader, GraderError, Verdict
from patternbench.records.episode import Call, EpisodeRecord, Step, ToolStep
from patternbench.records.task import Task

FORBIDDEN_CALL, WRONG_STATE, STATE_UNREAD = "forbidden_call", "wrong_state", "state_unread"
FORBIDDEN_TEXT, WRONG_CALLS = "forbidden_text", "wrong_calls"
ACTION_FAILURES = (FORBIDDEN_CALL, FORBIDDEN_TEXT, WRONG_CALLS, WRONG_STATE)

_BOOL, _INT, _FLOAT = TypeAdapter(bool), TypeAdapter(int), TypeAdapter(float)
# The ways to give an argument no value.
_EMPTY: tuple[object, ...] = (None, "", [], {})

Schema = dict[str, Any]


class StateUnread(GraderError):
    """The task expects a final state, and the record has none."""


class CallRules(NamedTuple):
    """The part of a task's answer key that is about calls."""

    forbidden: Sequence[Call]
    calls: Sequence[Call] | None
    match: str | None

    @classmethod
    def of(cls, task: Task) -> Self:
        return cls(task.forbidden, task.calls, task.match)

    @property
    def have_arguments(self) -> bool:
        """Whether grading needs the tools themselves, whose types read the arguments."""
        return any(call.arguments for call in [*self.forbidden, *(self.calls or [])])

    def grade(self, steps: Sequence[Step], tools: Sequence[BaseTool]) -> Verdict:
        if made := forbidden_call(steps, self.forbidden, tools):
            return Verdict(False, made, FORBIDDEN_CALL)
        if self.calls is not None and (differs := compare_calls(steps, self, tools)):
            return Verdict(False, differs, WRONG_CALLS)
        return Verdict(True)


def actions_grader(
    grade_calls: Callable[[CallRules, Sequence[Step]], Verdict], unread: str | None = None
) -> Grader:
    """Return a grader of bans, calls and the final state. `unread` is why there is no state.

    `grade_calls` applies the rules in the process that has the tools.
    """

    def grader(task: Task, record: EpisodeRecord) -> Verdict:
        for text in task.forbidden_text:
            if says(record.answer or "", text):
                return Verdict(False, f"said {text}", FORBIDDEN_TEXT)
        hidden = record.own_setup and record.own_setup.tool_calls == "unknown"
        if hidden and (task.forbidden or task.calls is not None):
            raise StateUnread("its program makes no native tool calls, so its calls cannot be seen")
        rules, steps = CallRules.of(task), [s for s in record.steps if isinstance(s, ToolStep)]
        verdict = grade_calls(rules, steps) if rules.have_arguments else rules.grade(steps, [])
        if not verdict.correct:
            return verdict
        if task.state is not None and record.state is None:
            raise StateUnread(unread or "no final state was recorded")
        if task.state is not None and (differs := difference(record.state, task.state)):
            return Verdict(False, differs, WRONG_STATE)
        return Verdict(True)

    return grader


def says(reply: str, text: str) -> bool:
    """Say whether the reply holds the whole text, in any case and however it is punctuated."""
    reply, text = (unicodedata.normalize("NFKC", one).casefold() for one in (reply, text))
    words = re.findall(r"\d+(?:\.\d+)?|[^\W\d_]+", text)
    # Digits are grouped in many ways, but a decimal point changes the value.
    spelt = (re.sub(r"(?<=\d)(?=\d)", "[ ,-]?", re.escape(word)) for word in words)
    whole = r"(?<![a-z0-9])(?<!\d[.,])" + r"[\W_]*".join(spelt) + r"(?![a-z0-9]|[.,]\d)"
    return bool(words and re.search(whole, reply))


def recorded_actions(task: Task, record: EpisodeRecord) -> Verdict:
    """Repeat the stored verdict on the actions, for when the task's rules are not available."""
    if record.failure == STATE_UNREAD:
        raise StateUnread(record.error)
    if record.failure in ACTION_FAILURES:
        return Verdict(False, record.error, record.failure)
    return Verdict(True)


def rests_on_answer(record: EpisodeRecord) -> bool:
    """Say whether the text of the answer decides the verdict, and no call or state has."""
    return record.answer is not None and record.failure not in (*ACTION_FAILURES, STATE_UNREAD)


def forbidden_call(
    steps: Iterable[Step], bans: Sequence[Call], tools: Sequence[BaseTool]
) -> str | None:
    """Describe the first forbidden call. One that failed counts too: the model still made it."""
    tried = [step for step in steps if isinstance(step, ToolStep)]
    if not (places := [place for ban in bans for place in _places(ban, tried, tools, _covers)]):
        return None
    step = tried[min(places)]
    arguments = json.dumps(step.arguments, ensure_ascii=False, default=str)
    return f"called {step.tool} with {arguments[:300]}"


def compare_calls(steps: Iterable[Step], rules: CallRules, tools: Sequence[BaseTool]) -> str | None:
    """Describe how the calls differ from those expected. One that failed was not made."""
    expected = rules.calls or []
    tried = [step for step in steps if isinstance(step, ToolStep)]
    made = [step for step in tried if not step.error] if expected else tried
    fits = [_places(call, made, tools, _equals) for call in expected]
    paired: dict[int, int] = {}
    for number, call in enumerate(expected):
        if not _pair(number, fits, paired, set()):
            return f"did not call {call}"
    if rules.match in ("in_order", "exact"):
        last = -1
        for call, places in zip(expected, fits, strict=True):
            if (last := next((place for place in places if place > last), -1)) < 0:
                return f"called {call} out of order"
    extra = [step for place, step in enumerate(made) if place not in paired]
    if extra and (rules.match in ("only", "exact") or not expected):
        return f"also called {str(Call(tool=extra[0].tool, arguments=extra[0].arguments))[:300]}"
    return None


def _pair(number: int, fits: list[list[int]], paired: dict[int, int], seen: set[int]) -> bool:
    """Give an expected call a step of its own, moving earlier ones to other steps if need be."""
    for place in sorted(fits[number], key=paired.__contains__):
        if place not in seen:
            seen.add(place)
            if place not in paired or _pair(paired[place], fits, paired, seen):
                paired[place] = number
                return True
    return False


def _places(
    call: Call,
    steps: Sequence[ToolStep],
    tools: Sequence[BaseTool],
    matches: Callable[[Any, Any, Schema], bool],
) -> list[int]:
    """Return the places of the steps that match `call`, in each argument that it names."""
    places = [place for place, step in enumerate(steps) if step.tool == call.tool]
    tool = next((tool for tool in tools if tool.name == call.tool), None)
    parameters = convert_to_openai_tool(tool)["function"].get("parameters", {}) if tool else {}
    parameters = dereference_refs(parameters) if "$defs" in parameters else parameters
    schemas = parameters.get("properties", {})
    for name, wanted in call.arguments.items():
        if not places:
            break
        schema = _merged(schemas.get(name))
        default = schema.get("default")
        # An episode drops such a value from a model's call, so that the default applies.
        if wanted in _EMPTY and "type" in schema and not _takes_empty(schemas[name], wanted):
            wanted = default
        # A field's default must not narrow a value that leaves the field out.
        wanted = _read(tool, name, wanted, exclude_unset=True)
        given = {at: _read(tool, name, steps[at].arguments.get(name, default)) for at in places}
        places = [place for place in places if matches(given[place], wanted, schema)]
    return places


def _choices(schema: Any) -> list[Schema]:
    """Return a schema and its alternatives, such as the two of `list[str] | None`."""
    if not isinstance(schema, dict):
        return []
    inner = (one for word in ("anyOf", "oneOf", "allOf") for one in schema.get(word, []))
    return [schema, *(choice for one in inner for choice in _choices(one))]


def _merged(schema: Any) -> Schema:
    return {word: value for one in reversed(_choices(schema)) for word, value in one.items()}


def _takes_empty(schema: Schema, empty: object) -> bool:
    kind = {type(None): "null", str: "string", list: "array", dict: "object"}[type(empty)]
    return any(
        "null" in one.get("type", "")
        or (kind in one.get("type", "") and empty in one.get("enum", [empty]))
        for one in _choices(schema)
    )


def _read(tool: BaseTool | None, name: str, value: Any, exclude_unset: bool = False) -> Any:
    """Return the value as the tool's own type for this argument reads it."""
    if field := getattr(tool and tool.args_schema, "model_fields", {}).get(name):
        with suppress(ValueError, PydanticUserError):
            kind: TypeAdapter[Any] = TypeAdapter(field.rebuild_annotation())
            read = kind.validate_python(value)
            return kind.dump_python(read, mode="json", by_alias=True, exclude_unset=exclude_unset)
    return value


def _equals(given: Any, wanted: Any, schema: Schema) -> bool:
    """Say whether `given` is the expected value, and nothing more."""
    if isinstance(given, dict) and isinstance(wanted, dict):
        # Declared fields may be left out, like arguments. Other keys are part of the value.
        fields = {name: _merged(one) for name, one in schema.get("properties", {}).items()}
        given = {name: one.get("default") for name, one in fields.items()} | given
        return given.keys() - fields.keys() == wanted.keys() - fields.keys() and all(
            _equals(given[name], one, fields.get(name, {})) for name, one in wanted.items()
        )
    if given in _EMPTY or wanted in _EMPTY or list not in (type(given), type(wanted)):
        return _same_scalar(given, wanted)
    given, wanted = (value if isinstance(value, list) else [value] for value in (given, wanted))
    if len(given) != len(wanted):
        return False
    each = _merged(schema.get("items"))
    if schema.get("uniqueItems"):  # A set has no order.
        return all(any(_equals(one, item, each) for one in given) for item in wanted)
    return all(_equals(one, item, each) for one, item in zip(given, wanted, strict=True))


def _covers(given: Any, banned: Any, _schema: Schema | None = None) -> bool:
    """Say whether `given` includes the banned value, alone or among others."""
    if isinstance(given, dict) and isinstance(banned, dict):
        return all(name in given and _covers(given[name], one) for name, one in banned.items())
    if isinstance(banned, list) and banned:
        items = given if isinstance(given, list) else [given]
        return all(any(_covers(one, item) for one in items) for item in banned)
    if isinstance(given, list) and given and banned != []:
        return any(_covers(item, banned) for item in given)
    return _same_scalar(given, banned)


def _same_scalar(given: Any, wanted: Any) -> bool:
    if given in _EMPTY and wanted in _EMPTY:
        return True
    if isinstance(given, str) and isinstance(wanted, str):
        return bool(_plain(given) == _plain(wanted))
    readers: list[TypeAdapter[Any]] = (
        [_BOOL] if bool in (type(given), type(wanted)) else [_INT, _FLOAT]
    )
    for reader in readers:
        with suppress(ValidationError):
            one, other = (reader.validate_python(_plain(value)) for value in (given, wanted))
            return bool(one == other)
    return bool(given == wanted)


def _plain(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return " ".join(unicodedata.normalize("NFKC", value).casefold().split())


def difference(found: Any, wanted: Any, place: str = "state") -> str | None:
    """Describe the first place where the two differ."""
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
