"""Metered model calls. The server's failures are retried; the model's get a repair."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Literal, TypeVar
from uuid import uuid4

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_json_schema
from pydantic import BaseModel, Field, InstanceOf

from patternbench.episode.failures import ContextOverflow, InvalidOutput, ServerError
from patternbench.episode.meter import Meter
from patternbench.episode.protocols import Protocol, with_system
from patternbench.episode.schemas import (
    ToolSpec,
    describe_shape,
    read_object,
    read_shape,
    schema_of,
)
from patternbench.episode.tools import MeteredTools, specs_of
from patternbench.records.episode import Call, Message, ModelStep, Reply, Request
from patternbench.source import fingerprint
from patternbench.threads import Bridge

BACK_OFF_S = (0.5, 2.0, 6.0)
# Enough of a bad reply for the model to see its mistake, without paying for a very long one again.
ECHO_CHARS = 600
ROLES: dict[str, Literal["system", "user", "assistant", "tool"]] = {
    "system": "system",
    "ai": "assistant",
    "AIMessageChunk": "assistant",
    "assistant": "assistant",
    "tool": "tool",
}


# Takes a request and its seed. A failure comes back as `Reply.error`, never as an exception.
Backend = Callable[[Request, int], Awaitable[Reply]]
Parsed = TypeVar("Parsed")


class ModelCaller:
    """Makes an episode's model calls on the harness's loop. With no `backend`, it makes none."""

    def __init__(
        self,
        backend: Backend | None,
        protocol: Protocol,
        tools: MeteredTools,
        meter: Meter,
        seed: object,
        bridge: Bridge,
    ) -> None:
        self.protocol, self.tools, self.meter, self.bridge = protocol, tools, meter, bridge
        self._backend = backend
        self._seed = seed
        self._last_prompts: dict[str, list[Message]] = {}
        # One call at a time keeps the budget exact, and each call's position and seed stable.
        self._one_at_a_time = asyncio.Lock()

    async def chat(
        self, request: Request, tools: Sequence[ToolSpec], must_call: bool = False
    ) -> tuple[Message, Reply]:
        if request.format and not tools:
            text, reply = await self.structured(
                request, lambda text: json.dumps(read_object(text), ensure_ascii=False)
            )
            return Message(role="assistant", content=text), reply

        def parse(reply: Reply) -> Message:
            if not tools:
                return Message(role="assistant", content=reply.content.strip())
            message = self.protocol.decode(reply, tools)
            if must_call and not message.calls:
                names = ", ".join(tool.name for tool in tools)
                raise InvalidOutput(f"Reply by calling one of these tools: {names}.", "no_call")
            return message

        message, reply = await self._ask(self.protocol.encode(request, tools), parse)
        known = {tool.name for tool in tools} | self.tools.specs.keys()
        for call in message.calls:
            if call.tool not in known:
                await self.tools.refuse(call, [tool.name for tool in tools])
        return message, reply

    async def structured(
        self,
        request: Request,
        read: Callable[[str], Parsed],
        grammar: dict[str, Any] | None = None,
    ) -> tuple[Parsed, Reply]:
        """Ask for JSON in the shape of `request.format`, or of a tighter `grammar`."""
        request = self.protocol.encode(request, [])
        request.messages = with_system(request.messages, describe_shape(request.format or {}))
        request.format = grammar or request.format
        return await self._ask(request, lambda reply: read(reply.content))

    async def _ask(
        self, request: Request, parse: Callable[[Reply], Parsed]
    ) -> tuple[Parsed, Reply]:
        """Call the model until `parse` accepts its reply, or the repairs run out."""
        repairs = self.meter.budget.repairs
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
        place = self.meter.earlier_calls + len(self.meter.model_steps)
        seed = int(fingerprint([self._seed, place]), 16) % 2**31
        with self.meter.measure(step):
            reply = await self._send(request, seed)
            for field in Reply.model_fields:
                setattr(step, field, getattr(reply, field))
        if step.done_reason == "length":
            self.meter.flags.add("cut_off")
        if request.format and step.thinking:
            # Ollama then generates twice, and reports the counts of the second pass only.
            self.meter.flags.add("undercounted")
        match step.error:
            case "unavailable" | "refused":
                self.meter.stop(ServerError(step.content, step.error))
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
        assert self._backend, "a remote agent has its own model"
        began = self.meter.elapsed()
        reply = await self._backend(request, seed)
        for delay in BACK_OFF_S:
            if reply.error != "unavailable":
                break
            self.meter.pause_clock(self.meter.elapsed() - began + delay)
            await asyncio.sleep(delay)
            reply = await self._backend(request, seed)
            # A runner that died loads the model again, and that is not the pattern's doing.
            self.meter.pause_clock(min(reply.load_s or 0.0, self.meter.elapsed() - began))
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
    """List the tools' names, since Ollama drops a native call to an unknown tool."""
    names = ", ".join(tool["function"]["name"] for tool in request.tools)
    return f" The tools are: {names}." if names else ""


def _with_repair(request: Request, step: ModelStep) -> Request:
    said = "" if step.error else step.content.strip()[:ECHO_CHARS]
    echo = [Message(role="assistant", content=said)] if said else []
    correction = Message(role="user", content=f"{step.rejected} Try again.")
    return request.model_copy(update={"messages": [*request.messages, *echo, correction]})


class MeteredModel(BaseChatModel):
    """A `ModelCaller` as a LangChain chat model: sync or async, on any thread."""

    caller: InstanceOf[ModelCaller] = Field(exclude=True, repr=False)
    role: str
    temperature: float | None = None
    specs: Sequence[ToolSpec] = ()
    must_call: bool = False

    @property
    def _llm_type(self) -> str:
        return "patternbench"

    def bind_tools(
        self,
        tools: Sequence[dict[str, Any] | type | Callable[..., Any] | BaseTool],
        *,
        tool_choice: str | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        specs = specs_of(tools)
        # Ollama ignores `tool_choice`, so a reply without the call gets a repair instead.
        specs = [spec for spec in specs if spec.name == tool_choice] or specs
        must_call = bool(tool_choice) and tool_choice not in ("auto", "none")
        bound = self.model_copy(update={"specs": specs, "must_call": must_call})
        return bound.bind(**kwargs) if kwargs else bound

    def with_structured_output(
        self, schema: dict[str, Any] | type, *, include_raw: bool = False, **kwargs: Any
    ) -> Runnable[LanguageModelInput, dict[str, Any] | BaseModel]:
        shape = schema if isinstance(schema, type) and issubclass(schema, BaseModel) else None
        read: Callable[[str], Any] = partial(read_shape, shape) if shape else read_object
        if shape:
            schema = schema_of(shape)
        elif not isinstance(schema, dict):
            schema = convert_to_json_schema(schema)

        def ask(prompt: LanguageModelInput) -> Any:
            request = self.request(prompt, format=schema)
            work = self.caller.bridge.submit(lambda: self.caller.structured(request, read))
            parsed, reply = work.result()
            raw = {"raw": AIMessage(reply.content), "parsed": parsed, "parsing_error": None}
            return raw if include_raw else parsed

        return RunnableLambda(ask)

    def request(self, prompt: LanguageModelInput, **bound: Any) -> Request:
        """Build a request with a pattern's settings for one call, and refuse unsupported ones."""
        for hint in ("strict", "parallel_tool_calls"):
            bound.pop(hint, None)
        if refused := bound.keys() - {"stop", "temperature", "format"}:
            raise TypeError(
                f"episode.model takes stop, temperature and format, but not {', '.join(refused)}"
            )
        shape = {"type": "object"} if bound.get("format") == "json" else bound.get("format")
        if shape and self.specs:
            raise TypeError("Ollama makes no tool calls when a format is set")
        return Request(
            role=self.role,
            messages=[self._plain(m) for m in self._convert_input(prompt).to_messages()],
            format=shape,
            stop=bound.get("stop") or [],
            temperature=bound.get("temperature", self.temperature),
        )

    def _plain(self, message: BaseMessage) -> Message:
        role = ROLES.get(getattr(message, "role", message.type), "user")
        asked = message.tool_calls if isinstance(message, AIMessage) else []
        calls = [Call(tool=call["name"], arguments=call["args"]) for call in asked]
        silent = calls and message.name == "example" and not self.caller.protocol.writes_thoughts
        return Message(role=role, content="" if silent else str(message.text), calls=calls)

    def _submit(self, messages: list[BaseMessage], **bound: Any) -> Future[tuple[Message, Reply]]:
        request, caller = self.request(messages, **bound), self.caller
        return caller.bridge.submit(lambda: caller.chat(request, self.specs, self.must_call))

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: object = None,
        **kwargs: Any,
    ) -> ChatResult:
        return _result(*self._submit(messages, stop=stop, **kwargs).result())

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: object = None,
        **kwargs: Any,
    ) -> ChatResult:
        return _result(*await asyncio.wrap_future(self._submit(messages, stop=stop, **kwargs)))


def _result(message: Message, reply: Reply) -> ChatResult:
    calls = [{"name": c.tool, "args": c.arguments, "id": uuid4().hex} for c in message.calls]
    answer = AIMessage(message.content, tool_calls=calls)
    if reply.input_tokens and reply.output_tokens:
        answer.usage_metadata = UsageMetadata(
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            total_tokens=reply.input_tokens + reply.output_tokens,
        )
    return ChatResult(generations=[ChatGeneration(message=answer)])
