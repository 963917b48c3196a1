"""A compiled LangGraph graph, or another Runnable, as a pattern."""

import reprlib
from contextlib import suppress
from typing import Any
from uuid import uuid4

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ensure_config
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command
from pydantic import BaseModel, ValidationError

from patternbench.agents.callbacks import StepRecorder
from patternbench.agents.endpoint import Endpoint, Response
from patternbench.agents.redirect import redirected
from patternbench.episode import Episode
from patternbench.episode.approvals import DECLINED, new_checkpointer
from patternbench.episode.failures import MISCONFIGURED, ServerError
from patternbench.errors import InputError

QUESTION_KEYS = ("question", "query", "input", "text", "prompt", "user_input", "task")
ANSWER_KEYS = ("final_answer", "answer")
# These may hold a step's working, so a last message from the model comes before them.
OUTPUT_KEYS = ("output", "response", "result", "generation")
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
        is_first = not calls.kept
        if is_first:
            calls.kept |= {"runnable": _with_checkpointer(self._runnable), "thread": uuid4().hex}
        runnable, recorder, endpoint = calls.kept["runnable"], StepRecorder(calls), Endpoint(calls)
        config: RunnableConfig = {
            "callbacks": [recorder],
            "configurable": {"thread_id": calls.kept["thread"]},
        }

        def respond(path: str, data: bytes) -> Response:
            recorder.mark_redirected()
            node = ensure_config().get("metadata", {}).get("langgraph_node", "agent")
            return endpoint.respond(path, data, node)

        def respond_to_thread(path: str, data: bytes) -> Response:
            recorder.mark_redirected(any_branch=True)
            return respond(path, data)

        remembers = isinstance(runnable, Pregel) and not is_first
        given = self._input(question, episode, remembers)
        try:
            with redirected(respond, respond_to_thread):
                output = await runnable.ainvoke(given, config)
                while waiting := await self._resume(runnable, output, config, episode, recorder):
                    output = await runnable.ainvoke(*waiting, config)
        except Exception as error:
            if calls.failure:
                raise calls.failure from error
            if not calls.meter.steps and isinstance(error, KeyError | ValidationError):
                cause = f"it failed on the input {reprlib.repr(given)}, with {error!r}"
                raise ServerError(f"{cause}. {self._example}", MISCONFIGURED) from error
            raise
        if (answer := _answer_in(output, self._key)) is None:
            shown = (
                f"keys {', '.join(output)}" if isinstance(output, dict) else reprlib.repr(output)
            )
            raise ServerError(
                f"its output has no plain answer: {shown}. {self._example}", MISCONFIGURED
            )
        return answer

    def _input(self, question: str, episode: Episode, remembers: bool) -> object:
        if self._key == "messages":
            return {"messages": [*([] if remembers else episode.history), HumanMessage(question)]}
        text = episode.in_context(question) if episode.history else question
        return {self._key: text} if self._key else text

    async def _resume(
        self,
        runnable: Any,
        output: Any,
        config: RunnableConfig,
        episode: Episode,
        recorder: StepRecorder,
    ) -> list[Command[Any] | None]:
        """Return the input that takes a waiting graph further, in a list, or else an empty list."""
        if not isinstance(runnable, Pregel):
            if isinstance(output, dict) and output.get("__interrupt__"):
                cause = "it was interrupted, and only a graph that is named itself can be resumed"
                raise ServerError(cause, MISCONFIGURED)
            return []
        state = await runnable.aget_state(config)
        if state.interrupts:
            answers = {}
            for interrupt in state.interrupts:
                approved, answers[interrupt.id] = await episode.own_calls.resume(interrupt.value)
                waited = recorder.interrupted[:1]
                del recorder.interrupted[:1]
                recorder.refused += [] if approved else waited
            return [Command(resume=answers)]
        if not state.next:
            return []
        # It was compiled with `interrupt_before` or `interrupt_after`.
        approved, _ = await episode.own_calls.resume({"next": state.next})
        if not approved:
            last = (state.values.get("messages") or [None])[-1]
            asked = getattr(last, "tool_calls", [])
            if not asked:
                return []
            refusals = [ToolMessage(DECLINED, tool_call_id=call["id"]) for call in asked]
            await runnable.aupdate_state(config, {"messages": refusals}, as_node=state.next[0])
        return [None]


def _input_schema(runnable: Runnable[Any, Any]) -> dict[str, Any]:
    with suppress(Exception):  # A state may have types that JSON Schema lacks.
        schema = runnable.get_input_jsonschema()
        return schema if schema.get("properties", {}).keys() != {"root"} else {}
    builder = getattr(runnable, "builder", None)
    names = builder.schemas[builder.input_schema] if builder else []
    return {"properties": {name: {} for name in names}}


def _with_checkpointer(runnable: Runnable[Any, Any]) -> Runnable[Any, Any]:
    """Give a graph a checkpointer for this episode alone, so that its own stays untouched."""
    return (
        runnable.copy({"checkpointer": new_checkpointer()})
        if isinstance(runnable, Pregel)
        else runnable
    )


def _answer_in(output: object, input_key: str | None) -> str | None:
    if isinstance(output, str | int | float):
        return str(output)
    if isinstance(output, BaseMessage):
        return str(output.text)
    if isinstance(output, list) and output:
        with suppress(ValueError, NotImplementedError):
            last = convert_to_messages(output[-1:])[0]
            # A graph that ends on the user's own message has given no answer.
            return str(last.text) if isinstance(last, AIMessage | ToolMessage) else ""
    fields = dict(output) if isinstance(output, dict | BaseModel) else {}
    fields = {key: value for key, value in fields.items() if key == "messages" or key != input_key}
    final = (
        messages[-1]
        if (messages := fields.get("messages")) and isinstance(messages, list)
        else None
    )
    replied = (
        ["messages"] if isinstance(final, AIMessage) and final.text and not final.tool_calls else []
    )
    keys = (*ANSWER_KEYS, *replied, *OUTPUT_KEYS, "messages")
    known = [key for key in keys if fields.get(key) not in (None, "")]
    if known or len(fields) == 1:
        return _answer_in(fields[known[0] if known else next(iter(fields))], None)
    return "" if fields.keys() & {*ANSWER_KEYS, *OUTPUT_KEYS} else None
