"""Run a model's Python in `pydantic-monty`, with the episode's tools as functions.

Each piece of code has a process of its own, and the variables pass between them as a dump. So
nothing runs while the model writes, and code that breaks a limit can be undone.
"""

import ast
import builtins
import json
import keyword
import re
import unicodedata
from collections.abc import AsyncIterator, Collection, Container
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, NamedTuple

import pydantic_monty as monty

from patternbench.episode import Episode
from patternbench.episode.failures import SETUP_FAILED
from patternbench.episode.replies import plain_json
from patternbench.episode.schemas import ToolSpec
from patternbench.episode.tools import MeteredTool
from patternbench.episode.written_code import parse
from patternbench.errors import OutsideFault
from patternbench.records.episode import ToolStep

MEMORY_BYTES = 128 * 2**20
# Calls out of the interpreter by one piece of code. Those to tools spend the budget long before.
MOST_SUSPENSIONS = 10_000
# With no real clock and no entropy, the same code prints the same in a replay.
POLICY: monty.OSPolicy = {"datetime": "call_host", "sleep": "zero", "random_start": {"seed": 0}}
# The interpreter's own words, since code and tools may raise these kinds too.
LIMIT = re.compile(r"(TimeoutError: feed time|MemoryError: memory|RuntimeError: suspension) limit")
# Which limit comes first, and after how much output, depends on the machine, so neither is said.
STOPPED = (
    "Error: the code was stopped, since it used too much time or memory, or printed too much. "
    "Its tool calls were made, but its output and its variables are lost."
)

# Values leave the interpreter as JSON, so that its limits cover the work of writing them out.
PRELUDE = """\
from json import dumps as _dumps

def _plain(value):
    try:
        return [*value]
    except TypeError:
        return f"{value}"

def _tool(name):
    return lambda *values, **named: _call_tool(_dumps([name, values, named], default=_plain))

def _show(value, print=print):
    if value is not None:
        print(value)

def final_answer(answer):
    _finish(_dumps(f"{answer}"))
"""
PRELUDE_FILE = "<python-input-0>"
LAST = "_last = "
RESERVED = {*dir(builtins), *re.findall(r"\b_\w+", PRELUDE + LAST)}


class Result(NamedTuple):
    printed: str
    error: str = ""
    # What the code gave to `final_answer`, as models that were trained on smolagents do.
    answer: str | None = None


class Sandbox:
    """`seconds` is how long one piece of code may run, apart from its waits for tools."""

    def __init__(self, episode: Episode, seconds: float) -> None:
        self._episode, self._seconds = episode, seconds
        specs = {tool.name: tool.spec for tool in episode.tools if isinstance(tool, MeteredTool)}
        self.names = python_names(specs, RESERVED)
        self._specs = {self.names[name]: spec for name, spec in specs.items()}
        # The tools, and the calls so far, under the names that they have in code.
        self.functions = [_renamed(spec, name) for name, spec in self._specs.items()]
        self.calls: list[ToolStep] = []
        self._dump: bytes | None = None
        self._answer: str | None = None

    async def run(self, code: str) -> Result:
        """Raises only what ends the episode, such as a spent budget, which the code never sees."""
        printed, problem, self._answer = monty.CollectString(), "", None
        async with self._session() as session:
            try:
                try:
                    await self._feed(session, _showing_last_value(code), printed)
                except (monty.MontySyntaxError, monty.MontyRuntimeError) as error:
                    if LIMIT.match(error.display("type-msg")):
                        raise
                    problem = _describe(error) if self._answer is None else ""
                self._dump = await session.dump()
            except monty.MontyError:
                return Result("", STOPPED, self._answer)
        return Result(printed.output.rstrip(), problem, self._answer)

    @asynccontextmanager
    async def _session(self) -> AsyncIterator[monty.AsyncMontySession]:
        limits = monty.ResourceLimits(
            max_feed_duration_secs=self._seconds,
            max_memory=MEMORY_BYTES,
            max_suspensions=MOST_SUSPENSIONS,
        )
        async with AsyncExitStack() as stack:
            try:
                pool = await stack.enter_async_context(monty.AsyncMonty(min_processes=0))
                checkout = pool.checkout(limits=limits, os_policy=POLICY)
                session = await stack.enter_async_context(checkout)
                if self._dump:
                    await session.load_session(self._dump)
                else:
                    tools = (f"{name} = _tool({name!r})" for name in self._specs)
                    await session.feed_run("\n".join([PRELUDE, *tools]))
            except (OSError, RuntimeError, monty.MontyError) as error:
                raise OutsideFault(f"the sandbox did not start: {error}", SETUP_FAILED) from error
            yield session

    async def _feed(
        self, session: monty.AsyncMontySession, code: str, printed: monty.CollectString
    ) -> None:
        paused = await session.feed_start(code, print_callback=printed)
        while not isinstance(paused, monty.MontyComplete):
            if isinstance(paused, monty.AsyncFunctionSnapshot) and not paused.is_os_function:
                paused = await paused.resume(await self._call(paused.function_name, paused.args))
            else:
                # With no mount and no handler, this refuses files, variables and the clock.
                paused = await paused.resume_auto()

    async def _call(self, function: str, given: tuple[Any, ...]) -> monty.ExternalResult:
        if self._answer is not None:
            return {"exception": SystemExit()}
        try:
            match function, given:
                case "_call_tool", [str(text)]:
                    name, values, named = plain_json(json.loads(text))
                    tool, arguments = self._specs[name], _bind(self._specs[name], values, named)
                case "_finish", [str(text)]:
                    self._answer = str(plain_json(json.loads(text))).strip()
                    return {"exception": SystemExit()}
                case _:
                    tools = f"The tools are: {', '.join(self._specs) or 'none'}."
                    return {"exception": NameError(f"name '{function}' is not defined. {tools}")}
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            return {"exception": TypeError(f"bad arguments: {error}")}
        result = await self._episode.call_tool(tool.name, arguments)
        self.calls.append(ToolStep(tool=name, arguments=arguments))
        if self._episode.is_error(result):
            return {"exception": RuntimeError(result.removeprefix("Error: "))}
        return {"return_value": result}


def python_names(names: Collection[str], reserved: Container[str] = ()) -> dict[str, str]:
    """Give each name an identifier of its own, which is the name itself where Python allows."""
    chosen: dict[str, str] = {}
    for name in sorted(names, key=lambda name: (_identifier(name) != name, name in reserved)):
        new = _identifier(name)
        while new in reserved or new in chosen.values():
            new += "_"
        chosen[name] = new
    return chosen


def _identifier(name: str) -> str:
    letters = unicodedata.normalize("NFKC", name)  # As the parser reads it.
    new = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in letters)
    new = new if new.isidentifier() else f"_{new}"
    return f"{new}_" if keyword.iskeyword(new) else new


def _renamed(spec: ToolSpec, name: str) -> ToolSpec:
    names = python_names(spec.arguments)
    properties = {names[argument]: schema for argument, schema in spec.arguments.items()}
    return ToolSpec(name=name, description=spec.description, parameters={"properties": properties})


def _bind(spec: ToolSpec, values: list[Any], named: dict[str, Any]) -> dict[str, Any]:
    """Return a call's arguments under the tool's own names. The tool checks the rest."""
    if len(values) > len(spec.arguments):
        raise TypeError(f"too many for {spec.signature()}")
    arguments = dict(zip(spec.arguments, values, strict=False))
    own = {new: name for name, new in python_names(spec.arguments).items()}
    for name, value in dict(named).items():
        if own.get(name, name) in arguments:
            raise TypeError(f"{name} is given twice")
        arguments[own.get(name, name)] = value
    return arguments


def _showing_last_value(code: str) -> str:
    """Print the value of a last expression, as a notebook does."""
    statements = parse(code)
    if not statements or not isinstance(last := statements[-1], ast.Expr):
        return code
    source = code.encode()
    start = sum(map(len, source.splitlines(keepends=True)[: last.lineno - 1])) + last.col_offset
    return f"{source[:start].decode()}{LAST}{source[start:].decode()}\n_show(_last)"


def _describe(error: monty.MontySyntaxError | monty.MontyRuntimeError) -> str:
    """Quote the line that failed, but none of the prelude's."""
    own = [frame.source_line for frame in error.traceback() if frame.filename != PRELUDE_FILE]
    place = f"\nIn: {own[-1].strip().replace(LAST, '', 1)}" if own and own[-1] else ""
    return error.display("type-msg") + place
