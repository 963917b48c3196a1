"""Record a Runnable's tool calls, and calls to a model that could not be redirected."""

import json
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from pydantic import ValidationError

from patternbench.episode.approvals import DECLINED
from patternbench.episode.failures import ServerError, Unrecorded, outside_fault
from patternbench.episode.observations import for_model, plain_text
from patternbench.episode.own_calls import OwnCalls
from patternbench.errors import MISCONFIGURED
from patternbench.records.episode import OWN_MODEL, Call, ModelStep, ToolError, ToolStep

# The model calls under way in this branch of a graph. Parallel branches each have their own.
_branch_calls: ContextVar[tuple[UUID, ...]] = ContextVar("branch_calls", default=())


class StepRecorder(BaseCallbackHandler):
    # Or LangChain would swallow the end of the budget, and run these out of order.
    raise_error = run_inline = True

    def __init__(self, calls: OwnCalls) -> None:
        self._calls = calls
        self._tools: dict[UUID, tuple[Call, Callable[[str | None, ToolError | None], None]]] = {}
        self._models: dict[UUID, tuple[ModelStep, str]] = {}
        self._redirected: set[UUID] = set()
        # By tool, the calls whose results the graph's state has yet to show.
        self._heard: Counter[str] = Counter()
        # The calls whose approval is awaited or was refused.
        self.interrupted: list[Call] = []
        self.refused: list[Call] = []

    def mark_redirected(self, any_branch: bool = False) -> None:
        """Note that the model call under way is metered by the endpoint, and so not here."""
        self._redirected.update(list(self._models) if any_branch else _branch_calls.get())

    def note_results(self, state: dict[str, Any]) -> None:
        """Record the calls that a node answered with a plain function, which no callback hears."""
        messages = state.get("messages")
        if not isinstance(messages, list):
            return
        asked = {c["id"]: c for m in messages if isinstance(m, AIMessage) for c in m.tool_calls}
        noted = self._calls.kept.setdefault("noted", set())
        for result in messages:
            if not isinstance(result, ToolMessage) or result.tool_call_id in noted:
                continue
            noted.add(result.tool_call_id)
            if not (call := asked.get(result.tool_call_id)):
                continue
            # A `response_format` is filled in through a call, whose result says so.
            is_form = result.text.startswith("Returning structured response")
            if self._heard[call["name"]] > 0:
                self._heard[call["name"]] -= 1
            elif result.status != "error" and result.text != DECLINED and not is_form:
                content = self._calls.capped(result.text)
                self._calls.add(
                    ToolStep(tool=call["name"], arguments=call["args"], content=content)
                )

    def on_tool_start(
        self,
        serialized: dict[str, Any],
        input_str: str,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        inputs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if parent_run_id not in self._tools:  # What a tool calls is part of that tool.
            given = json.loads(
                json.dumps({"input": input_str} if inputs is None else inputs, default=str)
            )
            call = Call(tool=serialized["name"], arguments=given)
            self._heard[call.tool] += 1
            self._tools[run_id] = call, self._calls.start_tool(call)

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        # Converting a generator would use it up, so only a message's text is taken.
        text = plain_text(for_model(output))
        failed = isinstance(output, ToolMessage) and output.status == "error"
        self._end_tool(run_id, text, "tool_error" if failed else None)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if isinstance(error, GraphInterrupt) and run_id in self._tools:
            # It runs again once it is resumed, and that is the call which counts.
            self.interrupted.append(self._tools[run_id][0])
            self._end_tool(run_id, None, None)
        elif isinstance(error, GraphBubbleUp):
            self._end_tool(run_id, "(handed over)", None)
        elif fault := outside_fault(error):
            self._end_tool(run_id, f"Error: {error}", "tool_error")
            self._calls.meter.stop(fault)
        else:
            refused = isinstance(error, ValidationError)
            self._end_tool(run_id, f"Error: {error}", "bad_arguments" if refused else "tool_error")

    def _end_tool(self, run_id: UUID, text: str | None, error: ToolError | None) -> None:
        if run_id in self._tools:
            call, end = self._tools.pop(run_id)
            if text is not None and call in self.refused:
                self.refused.remove(call)
                error = "declined"
            end(text, error)

    def on_llm_start(
        self,
        serialized: dict[str, Any],
        prompts: object,
        *,
        run_id: UUID,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        facts, meter = metadata or {}, self._calls.meter
        step = ModelStep(role=facts.get("langgraph_node", "agent"), start_s=meter.elapsed())
        meter.admit(step)
        name = facts.get("ls_model_name") or (serialized or {}).get("name") or "unknown"
        self._models[run_id] = step, str(name)
        _branch_calls.set((*filter(self._models.__contains__, _branch_calls.get()), run_id))

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: object, **kwargs: Any
    ) -> None:
        self.on_llm_start(serialized, messages, **kwargs)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        _, name = self._models.pop(run_id)
        if run_id not in self._redirected and isinstance(error, Exception):
            self._calls.failure = ServerError(
                f"its own model, {name}, failed: {error}. To run on this run's model, it must use "
                "Ollama's or OpenAI's client. LangGraph's templates take --configurable "
                "model=ollama/any",
                MISCONFIGURED,
            )

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        step, name = self._models.pop(run_id)
        meter = self._calls.meter
        if run_id in self._redirected:
            return
        if "replayed" in meter.host_flags:
            meter.stop(Unrecorded(f"its own model, {name}, has no recording"))
        generation = response.generations[0][0]
        message = getattr(generation, "message", None)
        usage = getattr(message, "usage_metadata", None) or {}
        step.content, step.duration_s = generation.text, meter.elapsed() - step.start_s
        step.calls = [
            Call(tool=c["name"], arguments=c["args"]) for c in getattr(message, "tool_calls", [])
        ]
        step.input_tokens, step.output_tokens = (
            usage.get(f"{side}_tokens") or None for side in ("input", "output")
        )
        meter.flags.add(OWN_MODEL + name)
        self._calls.add(step)
