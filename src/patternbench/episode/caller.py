"""Metered model calls. The server's failures are retried; the model's get a repair."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from patternbench.episode.backend import Backend, Request
from patternbench.episode.failures import ContextOverflow, InvalidOutput, ServerError
from patternbench.episode.meter import Meter
from patternbench.records.episode import Message, ModelStep, Reply
from patternbench.source import fingerprint

BACK_OFF_S = (0.5, 2.0, 6.0)
# Enough of a bad reply for the model to see its mistake, without paying for a runaway again.
ECHO_CHARS = 600

Parsed = TypeVar("Parsed")


class Caller:
    def __init__(self, backend: Backend, meter: Meter, seed: object) -> None:
        self._backend = backend
        self._meter = meter
        self._seed = seed
        self._last_prompts: dict[str, list[Message]] = {}
        # One call at a time keeps the budget exact, and each call's position and seed stable.
        self._one_at_a_time = asyncio.Lock()

    async def ask(self, request: Request, parse: Callable[[Reply], Parsed]) -> tuple[Parsed, Reply]:
        """Call the model until `parse` takes its reply, or the repairs run out."""
        repairs = self._meter.budget.repairs
        async with self._one_at_a_time:
            while True:
                step = await self._call(request)
                try:
                    return parse(_usable(step, request)), step
                except InvalidOutput as problem:
                    step.rejected = str(problem)
                    if not repairs:
                        raise
                    repairs -= 1
                    request = _with_repair(request, step)

    async def _call(self, request: Request) -> ModelStep:
        step = self._new_step(request)
        place = self._meter.earlier_calls + len(self._meter.model_steps)
        seed = int(fingerprint([self._seed, place]), 16) % 2**31
        with self._meter.measure(step):
            reply = await self._send(request, seed)
            for field in Reply.model_fields:
                setattr(step, field, getattr(reply, field))
        if step.done_reason == "length":
            self._meter.flags.add("cut_off")
        if request.format and step.thinking:
            # Ollama then generates twice, and reports the counts of the second pass only.
            self._meter.flags.add("undercounted")
        match step.error:
            case "unavailable" | "refused":
                self._meter.stop(ServerError(step.content, step.error))
            case "context_overflow":
                raise ContextOverflow(step.content)
            case "repetition":
                raise InvalidOutput("The server ended a reply that repeated itself.", "repetition")
        return step

    def _new_step(self, request: Request) -> ModelStep:
        last = self._last_prompts.get(request.role, [])
        self._last_prompts[request.role] = prompt = request.messages
        kept = 0
        while kept < min(len(last), len(prompt)) and last[kept] == prompt[kept]:
            kept += 1
        return ModelStep(
            role=request.role, request=request.hash(), prompt_kept=kept, prompt=prompt[kept:]
        )

    async def _send(self, request: Request, seed: int) -> Reply:
        began = self._meter.elapsed()
        reply = await self._backend(request, seed)
        for delay in BACK_OFF_S:
            if reply.error != "unavailable":
                break
            self._meter.excuse(self._meter.elapsed() - began + delay)
            await asyncio.sleep(delay)
            reply = await self._backend(request, seed)
            # A runner that died loads the model again, and that is not the pattern's doing.
            self._meter.excuse(min(reply.load_s or 0.0, self._meter.elapsed() - began))
        return reply


def _usable(reply: Reply, request: Request) -> Reply:
    if reply.error == "bad_tool_call":
        raise InvalidOutput(f"Your tool call could not be read.{_hint(request)}", "bad_tool_call")
    if reply.done_reason == "length":
        raise InvalidOutput("Your reply was too long, and was cut off. Be brief.", "cut_off")
    if not reply.content.strip() and not reply.calls:
        message = f"Your reply was empty, or its tool call could not be read.{_hint(request)}"
        raise InvalidOutput(message, "empty")
    return reply


def _hint(request: Request) -> str:
    """Ollama drops a native call to an unknown tool, so the model needs the right names."""
    names = ", ".join(tool["function"]["name"] for tool in request.tools)
    return f" The tools are: {names}." if names else ""


def _with_repair(request: Request, step: ModelStep) -> Request:
    said = "" if step.error else step.content.strip()[:ECHO_CHARS]
    echo = [Message(role="assistant", content=said)] if said else []
    correction = Message(role="user", content=f"{step.rejected} Try again.")
    return request.model_copy(update={"messages": [*request.messages, *echo, correction]})
