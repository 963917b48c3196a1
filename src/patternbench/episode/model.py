"""Metered model calls. The server's failures are retried; the model's get a repair."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar
from uuid import uuid4

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_json_schema
from pydantic import BaseModel, Field, InstanceOf

from patternbench.base.source import fingerprint
from patternbench.episode.examples import EXAMPLE, labelled
from patternbench.episode.failures import ContextOverflow, InvalidOutput, ServerError
from patternbench.episode.protocols import PROTOCOLS, Protocol, unreadable_call, with_system
from patternbench.episode.replies import names_a_crash, retry_delay
from patternbench.episode.schemas import (
    ToolSpec,
    describe_shape,
    read_object,
    read_shape,
    schema_of,
)
from patternbench.episode.streams import ReplyStream, streamed
from patternbench.episode.stuck import keep_last_call, with_repeat_notices
from patternbench.episode.thoughts import only_a_thought
from patternbench.episode.tools import MeteredTools
from patternbench.episode.written_calls import written_call
from patternbench.records.episode import (
    LAST_CALL_ROLE,
    Call,
    Message,
    ModelStep,
    Reply,
    Request,
    split_thinking,
)

if TYPE_CHECKING:
    from patternbench.episode.run import EpisodeSpec

WARM_UP = Request(role="warm-up", messages=[Message(role="user", content="Hi")], max_tokens=1)
# An HTTP 500 that one request gets this often, while others are answered, is about its reply.
SAME_ERRORS = 3
CONTROL_S = 60
# A model that is in memory takes less than this to be made ready for a call.
RELOAD_S = 1.0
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
    """Makes an episode's model calls on the metering loop. With no `backend`, it makes none."""

    def __init__(
        self,
        backend: Backend | None,
        tools: MeteredTools,
        spec: "EpisodeSpec",
        with_prompt: Callable[[Request], Request],
    ) -> None:
        key, inputs = spec.key, spec.inputs
        self.protocol = PROTOCOLS[key.protocol if backend else "native"]
        self.tools, self.meter, self.loop_caller = tools, tools.meter, tools.loop_caller
        self._backend, self._back_off_s = backend, spec.back_off_s
        self._seed = [spec.seed, key.suite, key.task, key.repeat]
        self._options, self._with_prompt = dict(inputs.options), with_prompt
        self._num_predict, self._answering_role = inputs.num_predict, inputs.answering_role
        self._last_prompts: dict[str, list[Message]] = {}
        # One call at a time keeps the budget exact, and each call's position and seed stable.
        self._one_at_a_time = asyncio.Lock()

    async def chat(
        self,
        request: Request,
        tools: Sequence[ToolSpec],
        must_call: bool = False,
        thoughts: bool | None = None,
    ) -> tuple[Message, Reply]:
        protocol = self.protocol.with_thoughts(thoughts)
        if request.format and not tools:
            text, reply = await self.structured(
                request, lambda text: json.dumps(read_object(text), ensure_ascii=False)
            )
            return Message(role="assistant", content=text), reply

        answers = not tools and request.role in (self._answering_role, LAST_CALL_ROLE)

        def parse(reply: Reply) -> Message:
            if answers:
                self._refuse_thought(reply.content, tools)
            if not tools:
                return Message(role="assistant", content=reply.content.strip())
            message = protocol.decode(reply, tools)
            message.thinking = reply.thinking if message.calls else ""
            if not message.calls and written_call(message.content, tools, self.meter.tool_steps):
                raise unreadable_call()
            if must_call and not message.calls:
                names = ", ".join(tool.name for tool in tools)
                raise InvalidOutput(f"Reply by calling one of these tools: {names}.", "no_call")
            if not message.calls:
                self._refuse_thought(message.content, tools)
            return message

        if self._answering_role:
            request.messages = with_repeat_notices(request.messages, self.tools.specs)
        request = protocol.encode(self._with_prompt(request), tools)
        message, reply = await self._ask(request, parse, protocol.form(tools), answers)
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
        request = self.protocol.encode(self._with_prompt(request), [])
        form = describe_shape(request.format or {})
        request.messages = with_system(request.messages, form)
        request.format = grammar or request.format

        def parse(reply: Reply) -> Parsed:
            parsed = read(reply.content)
            if request.role == self._answering_role:
                self._refuse_thought(str(read_object(reply.content).get("answer", "")), [])
            return parsed

        return await self._ask(request, parse, form)

    async def parsed(self, request: Request, read: Callable[[Reply], Parsed], form: str) -> Parsed:
        """Ask for text in a form of the pattern's own, which is the same under every protocol."""
        request = self.protocol.encode(self._with_prompt(request), [])
        value, _ = await self._ask(request, read, form)
        return value

    def _refuse_thought(self, text: str, offered: Sequence[ToolSpec]) -> None:
        names = [*self.tools.specs, *(tool.name for tool in offered)]
        if only_a_thought(text, names, bool(self.meter.tool_steps)):
            wanted = "Make the call, or give" if offered else "No tool can be called now. Give"
            raise InvalidOutput(f"You wrote only a thought. {wanted} the answer.", "only_thought")

    async def send(self, request: Request, stream: ReplyStream | None) -> ModelStep:
        async with self._one_at_a_time:
            if not stream:
                return await self._call(request)
            with streamed(request, stream.add) as asked:
                return await self._call(asked, stream)

    async def _ask(
        self, request: Request, parse: Callable[[Reply], Parsed], form: str, answers: bool = False
    ) -> tuple[Parsed, Reply]:
        """Call the model until `parse` accepts its reply, or the repairs run out.

        `form` says what a reply should look like, and each repair shows it.
        """
        repairs = self.meter.budget.repairs
        async with self._one_at_a_time:
            while True:
                if self._answering_role and not answers:
                    keep_last_call(self.meter, request.role)
                step = await self._call(request)
                try:
                    return parse(_usable(step)), step
                except InvalidOutput as problem:
                    step.rejected = str(problem)
                    self.meter.changed(step)
                    if not repairs:
                        raise
                    repairs -= 1
                    request = _with_repair(request, step, form)

    async def _call(self, request: Request, stream: ReplyStream | None = None) -> ModelStep:
        request.options = request.options | self._options
        self.meter.own_setup.options |= request.options
        if "num_predict" not in request.options:
            request.max_tokens = request.max_tokens or self._num_predict
        step = self._new_step(request)
        place = self.meter.earlier_calls + len(self.meter.model_steps)
        seed = int(fingerprint([self._seed, place]), 16) % 2**31
        with self.meter.measure(step):
            reply = await self._send(request, seed)
            for field in Reply.model_fields:
                setattr(step, field, getattr(reply, field))
            for choice in (step, *step.other_choices):
                if not choice.error:
                    thinking, choice.content = split_thinking(choice.content)
                    choice.thinking = "\n".join(filter(None, [choice.thinking, thinking]))
            if stream and not stream.finish(step):
                step.error, step.content = "unavailable", "it failed while it streamed a reply"
        cut_off = step.done_reason == "length"
        flags = {
            "cut_off": cut_off,
            "thinking_cut_off": cut_off and step.thinking,
            "undercounted": step.undercounted,
        }
        self.meter.flags.update(name for name, applies in flags.items() if applies)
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
            role=request.role,
            request=request.hash(),
            prompt_kept=kept,
            prompt=prompt[kept:],
            max_tokens=request.max_tokens,
        )

    async def _send(self, request: Request, seed: int) -> Reply:
        """Send a request, and again while the server fails. Only the last try is on the clock."""
        began, excluded = self.meter.elapsed(), 0.0
        tries = [await self._try(request, seed)]
        for back_off in (*self._back_off_s, None):
            if tries[-1].error != "unavailable":
                break
            spent = self.meter.elapsed() - began
            if _fails_alike(tries[-SAME_ERRORS:]) and await self._answers_others(request):
                # These tries only confirmed whose failure it is, so they count as one.
                tries[-SAME_ERRORS:] = [tries[-1].model_copy(update={"error": "bad_tool_call"})]
                break
            if back_off is None or (delay := retry_delay(tries[-1], back_off)) is None:
                break
            self.meter.pause_clock(spent + delay)
            excluded += spent + delay
            await asyncio.sleep(delay)
            tries.append(await self._try(request, seed))
        reply = tries[-1]
        reply.retries += len(tries) - 1
        reply.excluded_s += excluded
        # An arm whose models take turns in memory pays for that. A replay has its recorded times.
        keeps_load = {"swapping", "replayed"}.intersection(self.meter.host_flags)
        if (reply.load_s or 0) > RELOAD_S and not keeps_load:
            self.meter.pause_clock(
                min(_exclude_reload(reply, request), self.meter.elapsed() - began)
            )
        return reply

    async def _try(self, request: Request, seed: int) -> Reply:
        assert self._backend, "a remote agent has its own model"
        return await self._backend(request, seed)

    async def _answers_others(self, like: Request) -> bool:
        """Say whether the server answers another request without loading the model again."""
        self.meter.pause_clock(CONTROL_S)  # In advance, so that the deadline cannot fall now.
        began = self.meter.elapsed()
        try:
            async with asyncio.timeout(CONTROL_S):
                reply = await self._try(
                    WARM_UP.model_copy(update={"role": like.role, "options": like.options}), 0
                )
        except TimeoutError:
            return False
        finally:
            self.meter.pause_clock(self.meter.elapsed() - began - CONTROL_S)
        return not reply.error and (reply.load_s or 0) <= RELOAD_S


def _fails_alike(tries: list[Reply]) -> bool:
    """Say whether a request got the same internal error every time, with no sign of a crash."""
    same = {(reply.status, reply.content) for reply in tries} == {(500, tries[0].content)}
    return len(tries) == SAME_ERRORS and same and not names_a_crash(tries[0].content)


def _exclude_reload(reply: Reply, request: Request) -> float:
    """Take the cost of a reload out of a reply's times, and return it.

    A reload empties the prefix cache too. That part of the prefill is estimated by its length.
    """
    sizes = [len(str(request.tools)), *(len(str(message)) for message in request.messages)]
    cached = (reply.prefill_s or 0) * (1 - sizes[-1] / sum(sizes))
    cost = (reply.load_s or 0) + cached
    reply.reloaded, reply.load_s, reply.excluded_s = True, 0.0, reply.excluded_s + cost
    reply.prefill_s = reply.prefill_s and reply.prefill_s - cached
    return cost


def _usable(reply: Reply) -> Reply:
    if reply.error == "bad_tool_call":
        raise unreadable_call()
    if reply.done_reason == "length":
        raise InvalidOutput("Your reply was too long, and was cut off. Be brief.", "cut_off")
    if not reply.content.strip() and not reply.calls:
        raise InvalidOutput("Your reply was empty, or its tool call could not be read.", "empty")
    return reply


def _with_repair(request: Request, step: ModelStep, form: str) -> Request:
    said = "" if step.error else step.content.strip()[:ECHO_CHARS]
    echo = [Message(role="assistant", content=said)] if said else []
    correction = Message(role="user", content=f"{step.rejected} Try again.\n{form}".strip())
    repair = request.model_copy(update={"messages": [*request.messages, *echo, correction]})
    if step.done_reason == "length":
        repair.max_tokens = None  # A reply that ran on for ever gets a long limit only once.
    return repair


class MeteredModel(BaseChatModel):
    """A `ModelCaller` as a LangChain chat model: sync or async, on any thread."""

    caller: InstanceOf[ModelCaller] = Field(exclude=True, repr=False)
    # A cache that users' code sets for the process would make repeated calls free.
    cache: bool = False
    role: str
    temperature: float | None = None
    specs: Sequence[ToolSpec] = ()
    must_call: bool = False
    # Whether each tool call comes with a thought. None leaves that to the protocol.
    thoughts: bool | None = None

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
        specs = self.caller.tools.specs_of(tools)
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
            work = self.caller.loop_caller.submit(lambda: self.caller.structured(request, read))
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
        messages = labelled(self._convert_input(prompt).to_messages())
        protocol = self.caller.protocol.with_thoughts(self.thoughts)
        return Request(
            role=self.role,
            messages=[self._plain(message, protocol) for message in messages],
            format=shape,
            stop=bound.get("stop") or [],
            temperature=bound.get("temperature", self.temperature),
        )

    def _plain(self, message: BaseMessage, protocol: Protocol) -> Message:
        role = ROLES.get(getattr(message, "role", message.type), "user")
        asked = message.tool_calls if isinstance(message, AIMessage) else []
        calls = [Call(tool=call["name"], arguments=call["args"]) for call in asked]
        silent = calls and message.name == EXAMPLE and not protocol.writes_thoughts
        thinking = message.additional_kwargs.get("reasoning_content", "") if calls else ""
        content = "" if silent else str(message.text)
        return Message(role=role, content=content, calls=calls, thinking=thinking)

    def _submit(self, messages: list[BaseMessage], **bound: Any) -> Future[tuple[Message, Reply]]:
        request, caller = self.request(messages, **bound), self.caller
        chat = partial(caller.chat, request, self.specs, self.must_call, self.thoughts)
        return caller.loop_caller.submit(chat)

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
    answer = ai_message(message.content, message.calls, reply)
    if message.thinking:
        answer.additional_kwargs["reasoning_content"] = message.thinking
    return ChatResult(generations=[ChatGeneration(message=answer)])


def ai_message(text: str, calls: Sequence[Call], reply: Reply) -> AIMessage:
    """Return LangChain's message, with the reply's token counts."""
    asked = [{"name": call.tool, "args": call.arguments, "id": uuid4().hex} for call in calls]
    message = AIMessage(text, tool_calls=asked)
    if reply.input_tokens and reply.output_tokens:
        message.usage_metadata = {
            "input_tokens": reply.input_tokens,
            "output_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
        }
    return message
