"""`patternbench.agent`: a measured pattern as a LangChain Runnable in the user's own program."""

import asyncio
import contextvars
import logging
import os
import reprlib
import weakref
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, aclosing, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableConfig, get_config_list
from pydantic import BaseModel, ValidationError

from patternbench.base.threads import CallThread, CodeThreads, run_to_end
from patternbench.deploy.conversation import BLANK, Conversation, check_deployable
from patternbench.episode.approvals import Approver
from patternbench.errors import IncompleteError, InputError, OutsideFault, explain
from patternbench.executors.local import LocalExecutor
from patternbench.job import Job, check_approvals, load_patterns, with_policy
from patternbench.job.connect import Connection, connect, connect_to
from patternbench.records.episode import Call, EpisodeRecord, Outcome
from patternbench.records.events import Observer, progress_console
from patternbench.records.settings import Settings, load_settings
from patternbench.records.task import Example
from patternbench.servers.chat_model import ChatModelServer
from patternbench.suite import builtin_suites, check_example, find_suite, tools_alone
from patternbench.suite.suite import Suite, ToolSources
from patternbench.suite.truth import Grading
from patternbench.tools.functions import as_tools

# A question, or a conversation that ends with one, in any form that LangChain takes for messages.
Question = str | PromptValue | list[Any]
Result = TypeVar("Result")


class EpisodeError(Exception):
    """An episode ended with no answer. `record` has its steps, unless it could not start."""

    def __init__(self, outcome: Outcome, cause: str, record: EpisodeRecord | None = None) -> None:
        super().__init__(outcome, cause, record)
        self.outcome, self.cause, self.record = outcome, cause, record

    def __str__(self) -> str:
        return f"{self.outcome}: {self.cause}"


def agent(
    pattern: str | Path,
    *,
    model: str | BaseChatModel,
    tools: Iterable[Any] = (),
    host: str | None = None,
    protocol: str = "auto",
    instructions: str = "",
    examples: Iterable[Example | Mapping[str, Any]] = (),
    config: str | Path | Mapping[str, Any] | None = None,
    needs_approval: Iterable[str] = (),
    approve: Callable[[Call], object] | None = None,
) -> "Agent":
    """Return a Runnable that answers questions as this arm did in a run.

    Args:
        pattern: A built-in name, a variant from `config`, or a `.py` file.
        model: A name as for `-m`, or a LangChain chat model.
        tools: Functions and LangChain tools. A string or a path is a suite, a tools file, a data
            file, `docs:FOLDER` or `mcp:COMMAND_OR_URL`. A suite also brings its instructions and
            examples.
        config: A settings file in place of `bench.toml`, or a dict of settings that override it.
        needs_approval: Names of tools that run only if `approve` allows the call.
        approve: Takes a call that needs approval, or whose tool calls LangGraph's `interrupt`, and
            returns whether it may go ahead. Without it, no such call does.

    Raises InputError for bad arguments, and IncompleteError if the server cannot be reached.
    """
    server = ChatModelServer(model) if isinstance(model, BaseChatModel) else None
    if not server and not (isinstance(model, str) and model):
        raise InputError(f"model: give a name or a chat model, and not {reprlib.repr(model)}")
    if not isinstance(instructions, str):
        raise InputError("instructions: give one text")
    if not isinstance(config, str | Path | Mapping | None):
        raise InputError("config: give a file or a dict")
    chosen = {"patterns": [pattern], "models": server.default_models() if server else [model]}
    settings = _settings(config, protocol, chosen | {"hosts": host})
    listed = [*settings.needs_approval, *_listed("needs_approval", needs_approval)]
    settings = settings.model_copy(update={"needs_approval": listed})
    if server:  # Its calls may cost money, and there is no digest to cache a check-up by.
        settings = settings.model_copy(update={"checkup": False})
    console = progress_console()
    with ExitStack() as opened:
        threads = opened.enter_context(closing(CodeThreads.start()))
        patterns = load_patterns(settings, threads.pattern)
        if len(patterns) > 1:
            raise InputError("an agent has one pattern: name it")
        suite = opened.enter_context(closing(_suite(tools, threads.tools)))
        suite = _with_guidance(suite, instructions, examples)
        job = Job(settings, {suite.name: with_policy(suite, settings)}, patterns, threads)
        check_approvals(settings, [suite])
        check_deployable(job)
        if not server:
            connection = opened.enter_context(connect(job, console))
        elif host or len(job.models) > 1:
            raise InputError("a host, or a variant with models for its roles, needs a model's name")
        else:
            connection = connect_to([server], job, console)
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
        elif (path := Path(name).expanduser()).suffix == ".py":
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


def _with_guidance(
    suite: Suite, instructions: str, examples: Iterable[Example | Mapping[str, Any]]
) -> Suite:
    checked = []
    for number, example in enumerate(_listed("examples", examples), 1):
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


class Agent(Runnable[Question, str]):
    """Each call is one episode, with fresh tools. It returns the answer, or raises EpisodeError."""

    def __init__(
        self, connection: Connection, opened: ExitStack, approve: Approver | None = None
    ) -> None:
        self._approve = approve or (lambda call: False)
        job = self._job = connection.job
        [self._arm] = connection.manifest.plans[0].arms
        self.name = self._arm.pattern
        # One loop for all calls, since the server's connections belong to the loop that made them.
        self._thread = CallThread().start()
        self._executor = LocalExecutor(job, connection.servers[0])
        # An episode's clock must not run while it waits in the server's queue.
        self._slots = asyncio.Semaphore(job.settings.concurrency)
        self._calls: set[Future[str]] = set()
        self._process = os.getpid()
        opened.callback(_stop, self._thread, self._executor, self._calls)
        self._close = weakref.finalize(self, _close_in, self._process, opened)

    def invoke(self, input: Question, config: RunnableConfig | None = None, **kwargs: Any) -> str:
        def answer(question: Question) -> str:
            with self._call(question, None) as future:
                return future.result()

        return self._call_with_config(answer, input, config)

    async def ainvoke(
        self, input: Question, config: RunnableConfig | None = None, **kwargs: Any
    ) -> str:
        # Async tools may use clients that belong to the caller's loop.
        return await self._ainvoke(input, config, asyncio.get_running_loop())

    def batch(
        self,
        inputs: list[Question],
        config: RunnableConfig | list[RunnableConfig] | None = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[str]:
        """Answer each question. Unlike in LangChain's thread pool, Ctrl-C ends all of them."""
        results: list[Any] = []
        configs = get_config_list(config, len(inputs))

        async def answer_all() -> None:
            calls = map(partial(self._ainvoke, tool_loop=None), inputs, configs)
            results.extend(await asyncio.gather(*calls, return_exceptions=return_exceptions))

        run_to_end(answer_all())
        return results

    def close(self) -> None:
        """End running calls, and stop any private server. This also happens at exit."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def _ainvoke(
        self,
        input: Question,
        config: RunnableConfig | None,
        tool_loop: asyncio.AbstractEventLoop | None,
    ) -> str:
        async def answer(question: Question) -> str:
            with self._call(question, tool_loop) as future:
                return await asyncio.wrap_future(future)

        result: str = await self._acall_with_config(answer, input, config)
        return result

    @contextmanager
    def _call(
        self, question: Question, tool_loop: asyncio.AbstractEventLoop | None
    ) -> Iterator[Future[str]]:
        """Start an episode, and end it if the caller stops waiting."""
        if os.getpid() != self._process:
            raise InputError("an agent cannot be used after a fork: make one in each process")
        if not self._close.alive:
            raise InputError("this agent is closed")
        future = _run_on(self._thread.loop, self._answer(_as_messages(question), tool_loop))
        self._calls.add(future)
        try:
            if not self._close.alive:  # It was closed just now, before the call was listed.
                future.cancel()
            yield future
        except (CancelledError, asyncio.CancelledError):
            if self._close.alive:
                raise
            raise InputError("this agent was closed during the call") from None
        finally:
            future.cancel()
            self._calls.discard(future)

    async def _answer(
        self, messages: list[BaseMessage], tool_loop: asyncio.AbstractEventLoop | None
    ) -> str:
        task = BLANK.model_copy(update={"question": str(messages[-1].text)})
        conversation = Conversation(self._executor, self._arm, messages[:-1], self._approve)
        async with self._slots, aclosing(conversation):
            try:
                record = await conversation.ask(task, Observer(), tool_loop)
            except (IncompleteError, OutsideFault) as error:
                raise EpisodeError("server_error", str(error)) from error
        if record.stalled:
            self._executor.forget_loaded()
        if record.answer is None:
            raise EpisodeError(record.outcome, record.error or "", record)
        for name in record.stuck_on:
            logging.getLogger(__name__).warning(
                f"The agent was stuck ({name}), and answered from the tool results that it had."
            )
        return self._job.shipped(record.answer)


def _as_messages(question: Question) -> list[BaseMessage]:
    problem = InputError("give a question as text, or a list of messages that ends with the user's")
    if isinstance(question, PromptValue):
        question = question.to_messages()
    if not isinstance(question, str | list):
        raise problem
    try:
        messages = convert_to_messages([question] if isinstance(question, str) else question)
    except (ValueError, NotImplementedError) as error:
        raise problem from error
    if not messages or not isinstance(messages[-1], HumanMessage) or not messages[-1].text.strip():
        raise problem
    return messages


def _run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, Result]) -> Future[Result]:
    # In an empty context, or a calling graph's checkpointer and limits would apply to the pattern.
    return contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, loop)


def _stop(thread: CallThread, executor: LocalExecutor, calls: set[Future[str]]) -> None:
    for call in list(calls):
        call.cancel()
    _run_on(thread.loop, executor.aclose()).add_done_callback(lambda _: thread.close())


def _close_in(process: int, opened: ExitStack) -> None:
    # A forked child that exits must not stop its parent's server.
    if os.getpid() == process:
        opened.close()
