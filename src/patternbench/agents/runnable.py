"""A compiled LangGraph graph, or another Runnable, as a pattern."""

import reprlib
from contextlib import suppress
from typing import Any

from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ensure_config
from langgraph.errors import GraphRecursionError, InvalidUpdateError
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, StateSnapshot
from pydantic import ValidationError

from patternbench.agents.callbacks import StepRecorder
from patternbench.agents.endpoint import Endpoint, Response
from patternbench.agents.interrupts import awaits_message
from patternbench.agents.outputs import answer_in, answer_of_graph
from patternbench.agents.redirect import redirected
from patternbench.episode import Episode
from patternbench.episode.approvals import DECLINED, new_checkpointer, refused_calls
from patternbench.episode.failures import Failure, ServerError, outside_fault
from patternbench.episode.own_calls import OwnCalls
from patternbench.errors import MISCONFIGURED, InputError
from patternbench.records.episode import ToolStep
from patternbench.tools.graphs import Graph, graph_values, outermost
from patternbench.tools.runtime import run_config

QUESTION_KEYS = ("question", "query", "input", "text", "prompt", "user_input", "task")
EXAMPLE = """\
Wrap it in a Runnable that takes the question and returns the answer, and name that:
    from langchain_core.runnables import RunnableLambda
    arm = RunnableLambda(lambda text: {{"topic": text}}) | {name} | (lambda out: out["report"])"""


class RunnableAgent:
    def __init__(self, spec: str, found: object) -> None:
        self._example = EXAMPLE.format(name=spec.rpartition(":")[2])
        runnable = found.compile() if isinstance(found, StateGraph) else found
        if not isinstance(runnable, Runnable):
            raise InputError(
                f"{spec} is a {type(found).__name__}, and not a Runnable. {self._example}"
            )
        self._runnable: Runnable[Any, Any] = runnable
        schema = _input_schema(runnable)
        keys = list(schema.get("properties", {}))
        known = [key for key in ("messages", *QUESTION_KEYS) if key in keys]
        texts = [key for key in keys if schema["properties"][key].get("type") in ("string", None)]
        # The key of its input that takes the question. None means that it takes the text itself.
        self._key = known[0] if known else keys[0] if len(keys) == 1 and texts else None
        if keys and not self._key:
            raise InputError(
                f"{spec}: none of its inputs ({', '.join(keys)}) is plainly the "
                f"question. {self._example}"
            )

    async def solve(self, question: str, episode: Episode) -> str:
        calls = episode.own_calls
        calls.meter.own_setup.own_prompt = True
        if not calls.kept:
            calls.kept["runnable"] = _for_episode(self._runnable)
            calls.kept["values"] = graph_values(self._runnable)
        runnable, recorder, endpoint = calls.kept["runnable"], StepRecorder(calls), Endpoint(calls)
        config = _config(runnable, calls)
        config["callbacks"] = [recorder]

        def respond(path: str, data: bytes) -> Response:
            recorder.mark_redirected()
            node = ensure_config().get("metadata", {}).get("langgraph_node", "agent")
            return endpoint.respond(path, data, node)

        def respond_to_thread(path: str, data: bytes) -> Response:
            recorder.mark_redirected(any_branch=True)
            return respond(path, data)

        given = self._input(question, episode, remembers=isinstance(runnable, Pregel))
        try:
            with redirected(respond, respond_to_thread, calls.meter.host):
                if isinstance(runnable, Pregel):
                    given = Command(resume=question) if calls.kept.pop("listens", False) else given
                    output, answer = await self._run_graph(runnable, given, config, calls, recorder)
                else:
                    output = await runnable.ainvoke(given, config)
                    answer = answer_in(output, self._key)
        except Exception as error:
            raise self._blame(error, given, calls) from error
        if isinstance(output, dict) and output.get("__interrupt__"):
            cause = "it was interrupted, and only a graph that is named itself can be resumed"
            raise ServerError(cause, MISCONFIGURED)
        if answer is None:
            keys = f"keys {', '.join(output)}" if isinstance(output, dict) else ""
            cause = f"its output has no plain answer: {keys or reprlib.repr(output)}"
            raise ServerError(f"{cause}. {self._example}", MISCONFIGURED)
        return answer

    def _blame(self, error: Exception, given: object, calls: OwnCalls) -> Exception:
        """Return the failure behind a crash. One before any step is no doing of the model's."""
        if fault := calls.failure or outside_fault(error):
            return fault
        if (
            calls.meter.steps
            or calls.meter.stopped
            or isinstance(error, Failure | GraphRecursionError)
        ):
            return error
        cause = f"it failed before its first call, with {error!r}"
        if isinstance(error, KeyError | TypeError | ValidationError | InvalidUpdateError):
            cause += f", on the input {reprlib.repr(given)}. {self._example}"
        return ServerError(cause, MISCONFIGURED)

    def _input(self, question: str, episode: Episode, remembers: bool) -> object:
        if self._key == "messages":
            return {"messages": [*([] if remembers else episode.history), HumanMessage(question)]}
        text = episode.in_context(question) if episode.history else question
        return {self._key: text} if self._key else text

    async def _run_graph(
        self,
        graph: Graph,
        given: Any,
        config: RunnableConfig,
        calls: OwnCalls,
        recorder: StepRecorder,
    ) -> tuple[Any, str | None]:
        """Run a graph until it ends or waits for the next message. Return its output and answer."""
        output: Any = None
        writes: list[set[str]] = []
        inputs = [given]
        while inputs:
            stream: Any = graph.astream(inputs.pop(), config, stream_mode=["updates", "values"])
            async for mode, chunk in stream:
                if mode == "updates":
                    updates = (one for value in chunk.values() for one in _listed(value))
                    writes.append({key for one in updates if isinstance(one, dict) for key in one})
                elif not isinstance(chunk, dict):
                    output = chunk
                else:
                    recorder.note_results(chunk)
                    output = {k: v for k, v in chunk.items() if k != "__interrupt__"} or output
            state = await graph.aget_state(config)
            if any("messages" in keys for keys in writes) and awaits_message(graph, state):
                calls.kept["listens"] = bool(state.interrupts)
            else:
                inputs = await _resume(graph, state, config, calls, recorder)
        if isinstance(output, dict) and not isinstance(graph.output_channels, str):
            output = {key: output.get(key) for key in graph.output_channels}
            return output, answer_of_graph(output, writes, self._key)
        return output, answer_in(output, self._key)


async def _resume(
    graph: Graph,
    state: StateSnapshot,
    config: RunnableConfig,
    calls: OwnCalls,
    recorder: StepRecorder,
) -> list[Command[Any] | None]:
    """Return the input that takes a waiting graph further, in a list, or else an empty list."""
    if state.interrupts:
        answers = {}
        for interrupt in state.interrupts:
            approved, answers[interrupt.id] = await calls.resume(interrupt.value)
            _note_refusals(refused_calls(interrupt.value, answers[interrupt.id]), calls)
            waited = recorder.interrupted[:1]
            del recorder.interrupted[:1]
            recorder.refused += [] if approved else waited
        return [Command(resume=answers)]
    if not state.next:
        return []
    # It was compiled with `interrupt_before` or `interrupt_after`.
    approved, _ = await calls.resume({"next": state.next})
    if not approved:
        last = (state.values.get("messages") or [None])[-1]
        asked = getattr(last, "tool_calls", [])
        if not asked:
            return []
        _note_refusals(asked, calls)
        refusals = [ToolMessage(DECLINED, tool_call_id=call["id"]) for call in asked]
        await graph.aupdate_state(config, {"messages": refusals}, as_node=state.next[0])
    return [None]


def _note_refusals(requests: list[Any], calls: OwnCalls) -> None:
    """Record calls that were refused before they began, as other arms do, for `forbidden`."""
    for one in requests:
        step = ToolStep(tool=one.get("name", ""), arguments=one.get("args", {}), content=DECLINED)
        step.error = "declined"
        calls.add(step)


def _listed(update: object) -> list[Any]:
    return update if isinstance(update, list) else [update]


def _config(runnable: Runnable[Any, Any], calls: OwnCalls) -> RunnableConfig:
    """Return a config as LangGraph's server makes it, with the run's and the task's values."""
    graph = outermost(runnable)
    values = {**calls.kept["values"], **calls.configurable}
    if not graph:
        return {"configurable": values}
    store = calls.kept.setdefault("store", graph.store or InMemoryStore())
    return run_config(values, graph.context_schema, store)


def _input_schema(runnable: Runnable[Any, Any]) -> dict[str, Any]:
    with suppress(Exception):  # A state may have types that JSON Schema lacks.
        schema = runnable.get_input_jsonschema()
        return schema if schema.get("properties", {}).keys() != {"root"} else {}
    builder = getattr(runnable, "builder", None)
    names = builder.schemas[builder.input_schema] if builder else []
    return {"properties": {name: {} for name in names}}


def _for_episode(runnable: Runnable[Any, Any]) -> Runnable[Any, Any]:
    """Give a graph a checkpointer for this episode alone, so that its own stays untouched."""
    return (
        runnable.copy({"checkpointer": new_checkpointer()})
        if isinstance(runnable, Pregel)
        else runnable
    )
