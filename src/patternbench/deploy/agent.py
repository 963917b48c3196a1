"""`patternbench.agent`: a measured pattern as a LangChain Runnable in the user's own program."""

import reprlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from pydantic import BaseModel, ValidationError

from patternbench.base.source import OBJECT
from patternbench.base.threads import CallThread, CodeThreads
from patternbench.deploy.conversation import check_deployable
from patternbench.deploy.runnable import Agent
from patternbench.deploy.saved import open_saved
from patternbench.errors import InputError, explain
from patternbench.job import Job, check_approvals, load_patterns, with_policy
from patternbench.job.connect import connect, connect_to
from patternbench.records.episode import Call
from patternbench.records.events import progress_console
from patternbench.records.settings import Settings, load_settings
from patternbench.records.task import Example
from patternbench.servers.chat_model import ChatModelServer
from patternbench.suite import builtin_suites, check_example, find_suite, tools_alone
from patternbench.suite.suite import Suite, ToolSources
from patternbench.suite.truth import Grading
from patternbench.tools.functions import as_tools


def agent(
    pattern: str | Path | None = None,
    *,
    model: str | BaseChatModel | None = None,
    tools: Iterable[Any] | None = None,
    host: str | None = None,
    protocol: str = "auto",
    instructions: str | None = None,
    examples: Iterable[Example | Mapping[str, Any]] | None = None,
    config: str | Path | Mapping[str, Any] | None = None,
    needs_approval: Iterable[str] | None = None,
    approve: Callable[[Call], object] | None = None,
) -> Agent:
    """Return a Runnable that answers questions as this arm did in a run.

    Args:
        pattern: A built-in name, a variant from `config`, or a `.py` file.
        model: A name as for `-m`, or a LangChain chat model.
        tools: Functions and LangChain tools. A string or a path is a suite, a tools file,
            `package.module:NAME`, a data file, `docs:FOLDER` or `mcp:COMMAND_OR_URL`. A suite also
            brings its instructions and examples.
        config: An `agent.toml`, or a run's folder, which needs no other argument. Any that is
            given replaces what was measured, except `needs_approval`, which adds to it. Or a
            settings file in place of `bench.toml`, or a dict of settings that override it.
        needs_approval: Names of tools that run only if `approve` allows the call.
        approve: Takes a call that needs approval, or whose tool calls LangGraph's `interrupt`, and
            returns whether it may go ahead. Without it, no such call does.

    Raises InputError for bad arguments, and IncompleteError if the server cannot be reached.
    """
    server = ChatModelServer(model) if isinstance(model, BaseChatModel) else None
    if not server and not (model is None or (isinstance(model, str) and model)):
        raise InputError(f"model: give a name or a chat model, and not {reprlib.repr(model)}")
    if not isinstance(instructions, str | None):
        raise InputError("instructions: give one text")
    if not isinstance(config, str | Path | Mapping | None):
        raise InputError("config: give a file or a dict")
    approvals = [] if needs_approval is None else _listed("needs_approval", needs_approval)
    given = {
        "pattern": pattern and str(pattern),
        "model": server.default_models()[0] if server else model,
        "protocol": None if protocol == "auto" else protocol,
        "host": "" if server else host,
        "tools": tools,
        "instructions": instructions,
        "examples": examples,
        "needs_approval": needs_approval,
    }
    saved = open_saved(config, {key: value for key, value in given.items() if value is not None})
    if not saved and not (pattern and model):
        raise InputError('give a pattern and a model, or config="agent.toml"')
    chosen = {"patterns": [pattern], "models": [given["model"]], "hosts": host}
    settings = saved.settings() if saved else _settings(config, protocol, chosen)
    settings = settings.model_copy(update={"needs_approval": settings.needs_approval + approvals})
    if server:  # Its calls may cost money, and there is no digest to cache a check-up by.
        settings = settings.model_copy(update={"checkup": False})
    console = progress_console()
    with ExitStack() as opened:
        threads = opened.enter_context(closing(CodeThreads.start()))
        patterns = saved.patterns(threads.pattern) if saved else None
        patterns = patterns or load_patterns(settings, threads.pattern)
        if len(patterns) > 1:
            raise InputError("an agent has one pattern: name it")
        if saved and tools is None:
            suite = saved.tools(threads.tools)
        else:
            suite = _suite(() if tools is None else tools, threads.tools)
        opened.callback(suite.close)
        suite = _with_guidance(saved.guide(suite) if saved else suite, instructions, examples)
        job = Job(settings, {suite.name: with_policy(suite, settings)}, patterns, threads)
        check_approvals(settings, [suite])
        for one in patterns.values():
            one.check_fits([suite])
        check_deployable(job)
        if not server:
            connection = opened.enter_context(connect(job, console))
        elif host or len(job.models) > 1:
            raise InputError("a host, or a variant with models for its roles, needs a model's name")
        else:
            connection = connect_to([server], job, console)
        if saved:
            saved.set_thoughts(connection)
            saved.warn_of_changes(connection)
        return Agent(connection, opened.pop_all(), approve)


def _settings(
    config: str | Path | Mapping[str, Any] | None, protocol: str, chosen: dict[str, Any]
) -> Settings:
    file, overrides = (None, dict(config)) if isinstance(config, Mapping) else (config, {})
    if misplaced := overrides.keys() & {"suites", "tools", "data", "mcp", "docs"}:
        raise InputError(f"config: give {min(misplaced)} in the argument `tools`")
    if protocol != "auto":
        overrides["protocols"] = [protocol]
    settings = load_settings(file, **overrides | {k: v for k, v in chosen.items() if v})
    protocols = settings.protocols if len(settings.protocols) == 1 else ["auto"]
    one_arm = {"protocols": protocols, "hosts": settings.hosts[:1]}
    # The choice of tasks for a run has no meaning here.
    return settings.model_copy(update=one_arm | {"tags": [], "limit": None, "shard": None})


def _suite(tools: Iterable[Any], thread: CallThread) -> Suite:
    """Return the suite that `tools` names, or an empty one, with all the other tools added."""
    suites, sources = [], ToolSources(thread=thread)
    for item in [tools] if isinstance(tools, str | Path) else _listed("tools", tools):
        if not isinstance(item, str | Path):
            sources += ToolSources(objects=as_tools(item))
        elif (name := str(item)).startswith("mcp:"):
            sources += ToolSources(mcp=[name.removeprefix("mcp:")])
        elif name.startswith("docs:"):
            sources += ToolSources(docs=[Path(name.removeprefix("docs:")).expanduser()])
        elif (path := Path(name).expanduser()).suffix == ".py" or _names_object(name):
            sources += ToolSources(tools=[path])
        elif name in builtin_suites() or path.is_dir() or path.suffix in ("", ".toml"):
            suites.append(name)
        else:
            sources += ToolSources(data=[path])
    if len(suites) > 1:
        raise InputError(f"tools: give one suite, and not both {suites[0]} and {suites[1]}")
    return (
        find_suite(suites[0], sources, Grading(no_answers=True)) if suites else tools_alone(sources)
    )


def _names_object(name: str) -> bool:
    # `orders:dev` is a suite's split.
    place = name.rpartition(":")[0]
    is_split = place in builtin_suites() or (name.endswith(":dev") and Path(place).is_dir())
    return bool(OBJECT.fullmatch(name)) and not is_split


def _with_guidance(
    suite: Suite, instructions: str | None, examples: Iterable[Example | Mapping[str, Any]] | None
) -> Suite:
    checked = []
    for number, example in enumerate([] if examples is None else _listed("examples", examples), 1):
        try:
            checked.append(Example.model_validate(example))
            check_example(checked[-1], suite.suite_tools)
        except (ValidationError, InputError) as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            raise InputError(f"example {number}: {cause}") from error
    instructions = instructions or suite.instructions
    return replace(suite, instructions=instructions, examples=checked or suite.examples)


def _listed(name: str, given: Iterable[Any]) -> list[Any]:
    if not isinstance(given, Iterable) or isinstance(given, str | Mapping | BaseModel):
        raise InputError(f"{name}: give a list, even of one")
    return list(given)
