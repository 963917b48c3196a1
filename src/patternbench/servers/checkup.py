"""Find by a few short calls what works for a model on a server. A model's skill is not tested."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from patternbench.base.source import fingerprint
from patternbench.episode.failures import InvalidOutput
from patternbench.episode.model import Backend, names_a_crash
from patternbench.episode.protocols import MARKUP, PROTOCOLS
from patternbench.episode.schemas import ToolSpec, in_key_order, read_object
from patternbench.episode.written_calls import written_call
from patternbench.records.episode import Call, Message, Reply, Request, split_thinking
from patternbench.records.manifest import ModelCapabilities, ModelInfo, Options
from patternbench.servers import ModelServer, ServerLost
from patternbench.servers.cache import cache
from patternbench.servers.chat import with_retries

# Part of the cache's key. Raise it when a check changes.
VERSION = 2
CALL_TIMEOUT_S = 600
# A server that refuses a long prompt does so at once. One that cuts it may read for minutes.
OVERFLOW_TIMEOUT_S = 120
REPLY_TOKENS, THINKING_TOKENS = 64, 512

SYSTEM = Message(role="system", content="This is a check-up.")
# Each of its words is a token or more, which no template's own words about tools amount to.
DESCRIPTION = (
    "Look up the code of a city. Give the name of the city as it is written on a map, with no "
    "country and no region. The code is a short number that is kept in a private register, so it "
    "cannot be guessed or worked out from the name. Use this tool each time that someone asks for "
    "the code of a city, even if you have seen the codes of other cities before."
)
TOOL = ToolSpec(
    name="city_code",
    description=DESCRIPTION,
    parameters={"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)
QUESTION = Message(role="user", content="Call city_code for Oslo.")
RESULT = [
    Message(role="assistant", content="", calls=[Call(tool=TOOL.name, arguments={"city": "Oslo"})]),
    Message(role="tool", content="417"),
]
NEXT_QUESTION = [
    Message(role="assistant", content="417"),
    Message(role="user", content="Call city_code for Lima."),
]
PROSE = Message(role="user", content="Describe rain in one sentence.")
SHORT = Message(role="user", content="Is rain wet? Answer in one word.")
# Its keys are not in alphabetical order.
SHAPE: dict[str, Any] = {
    "type": "object",
    "properties": {"z": {"enum": ["one"]}, "a": {"enum": ["two"]}},
    "required": ["z", "a"],
}


def cached_checkup(
    server: ModelServer, info: ModelInfo, options: Options
) -> ModelCapabilities | None:
    with suppress(OSError, ValidationError):
        return ModelCapabilities.model_validate_json(
            _cache_file(server, info, options).read_bytes()
        )
    return None


async def check_model(
    server: ModelServer, model: str, info: ModelInfo, options: Options
) -> ModelCapabilities:
    """Load the model, check it and cache the result. Raises ServerLost."""
    context = (await server.load([model], options))[model].context_size
    calls = _Calls(
        server.backend(model, options), THINKING_TOKENS if options.think else REPLY_TOKENS
    )
    found = ModelCapabilities()
    if "tools" in info.capabilities:
        found.tools_in_prompt = await calls.shows_tools([QUESTION])
        if found.tools_in_prompt is not False:
            found.tools_after_result = await calls.shows_tools([QUESTION, *RESULT])
            found.calls_parsed = await calls.parses_calls()
            found.calls_beside_text = await calls.shows_calls_beside_text()

    found.schema_binds, found.keys_in_order = await calls.follows(SHAPE)
    if found.schema_binds:
        found.sorts_keys = not found.keys_in_order
    if found.sorts_keys:
        _, found.keys_in_order = await calls.follows(in_key_order(SHAPE))
    if (thinks := await calls.thinks()) is not None:
        found.thinks_as_asked = thinks == bool(options.think)
    if calls.counts_are_fixed:
        found.tools_in_prompt = found.tools_after_result = found.calls_beside_text = None
    found.overflow_refused = await calls.refuses_overflow(context, options.num_ctx)

    with suppress(OSError):  # A cache that cannot be written only means checking again.
        path = _cache_file(server, info, options)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(found.model_dump_json(), encoding="utf-8")
    return found


def _cache_file(server: ModelServer, info: ModelInfo, options: Options) -> Path:
    identity = [server.label, server.identify().model_dump(), info.digest]
    key = fingerprint([VERSION, *identity, options.model_dump(exclude={"num_predict"})])
    return cache() / "checkups" / f"{key}.json"


class _Calls:
    def __init__(self, backend: Backend, reply_tokens: int) -> None:
        self._backend, self._reply_tokens = backend, reply_tokens
        self._counts: list[int] = []
        self._thought = False

    @property
    def counts_are_fixed(self) -> bool:
        """Whether different prompts all had one count, which then shows nothing."""
        return len(self._counts) > 2 and len(set(self._counts)) == 1

    async def shows_tools(self, messages: list[Message]) -> bool | None:
        without = await self._ask(messages, max_tokens=1)
        offered = await self._ask(messages, max_tokens=1, tools=True)
        if offered.error == "refused":
            return False
        return _longer_by_description(offered, without)

    async def shows_calls_beside_text(self) -> bool | None:
        async def after(text: str, city: str) -> Reply:
            call = Call(tool=TOOL.name, arguments={"city": city})
            turn = Message(role="assistant", content=text, calls=[call])
            return await self._ask([QUESTION, turn, RESULT[-1]], max_tokens=1, tools=True)

        # Qwen's templates drop the calls of such a turn, and Llama's drop its text.
        short = await after("First", "Oslo")
        longer = await after("First", f"Oslo {DESCRIPTION}")
        return _longer_by_description(longer, short) and _longer_by_description(
            await after(f"First {DESCRIPTION}", "Oslo"), short
        )

    async def parses_calls(self) -> bool | None:
        """Fail only if the model wrote a whole call, and the server never passed one on."""
        unparsed = False
        for messages in [QUESTION], [QUESTION, *RESULT, *NEXT_QUESTION]:
            reply = await self._ask(messages, tools=True)
            if reply.calls:
                return True
            if not reply.error and reply.done_reason != "length":
                unparsed |= _is_whole_call(split_thinking(reply.content)[1])
        return False if unparsed else None

    async def follows(self, shape: dict[str, Any]) -> tuple[bool | None, bool | None]:
        """Say whether a schema binds a reply to a request for prose, and keeps its keys' order."""
        reply = await self._ask([PROSE], shape=shape)
        text = split_thinking(reply.content)[1].strip()
        if reply.error:
            return (False if reply.error == "refused" else None), None
        if not text or (reply.done_reason == "length" and text.startswith("{")):
            return None, None
        with suppress(InvalidOutput):
            if (fields := read_object(text)) == {"z": "one", "a": "two"}:
                return True, list(fields) == ["z", "a"]
        return False, None

    async def thinks(self) -> bool | None:
        # A schema may suppress thinking. And with no opening mark, it shows only once it ends.
        for max_tokens in REPLY_TOKENS, THINKING_TOKENS:
            if self._thought:
                break
            reply = await self._ask([SHORT], max_tokens=max_tokens)
            if not reply.error and reply.done_reason != "length":
                return self._thought
        return self._thought or None

    async def refuses_overflow(self, context: int | None, wanted: int) -> bool | None:
        words, counts_are_fixed = (context or wanted) + 100, self.counts_are_fixed
        long = Message(role="user", content="a b " * (words // 2))
        try:
            async with asyncio.timeout(OVERFLOW_TIMEOUT_S):
                reply = await self._ask([long], max_tokens=1)
        except TimeoutError:
            return None
        if reply.error:
            return True if reply.error in ("context_overflow", "refused") else None
        if reply.input_tokens and not counts_are_fixed and reply.input_tokens < words - 1:
            return False
        return None

    async def _ask(
        self,
        messages: list[Message],
        *,
        max_tokens: int | None = None,
        tools: bool = False,
        shape: dict[str, Any] | None = None,
    ) -> Reply:
        request = Request(
            role="check-up",
            messages=[SYSTEM, *messages],
            format=shape,
            temperature=0,
            max_tokens=max_tokens or self._reply_tokens,
        )
        request = PROTOCOLS["native"].encode(request, [TOOL] if tools else [])
        try:
            async with asyncio.timeout(CALL_TIMEOUT_S):
                reply = await with_retries(self._backend, request)
        except TimeoutError as error:
            raise ServerLost(f"no reply came in {CALL_TIMEOUT_S} s") from error
        # An HTTP 500 may be about the reply. Any other outage would leave a wrong result cached.
        if reply.error == "unavailable" and (reply.status != 500 or names_a_crash(reply.content)):
            raise ServerLost(reply.content)
        if reply.input_tokens:
            self._counts.append(reply.input_tokens)
        self._thought |= bool(reply.thinking.strip() or split_thinking(reply.content)[0])
        return reply


def _longer_by_description(longer: Reply, shorter: Reply) -> bool | None:
    if not (longer.input_tokens and shorter.input_tokens):
        return None
    return longer.input_tokens - shorter.input_tokens >= len(DESCRIPTION.split())


def adapted(request: Request, found: ModelCapabilities) -> Request:
    """Return a request in the form that works on this set-up."""
    if request.format and found.sorts_keys and found.keys_in_order:
        request = request.model_copy(update={"format": in_key_order(request.format)})
    # Some templates would show the thought alone, and the model would learn to leave out the call.
    if request.thoughts_as_text and not found.calls_beside_text:
        messages = [
            message.model_copy(update={"content": ""}) if message.calls else message
            for message in request.messages
        ]
        request = request.model_copy(update={"messages": messages})
    return request


def _is_whole_call(text: str) -> bool:
    """Say whether text is a call that a parser could read, and not a weak model's attempt."""
    with suppress(InvalidOutput):
        fields = read_object(text)
        if fields.get("name") == TOOL.name:
            return isinstance(fields.get("arguments", fields.get("parameters")), dict)
    marked = MARKUP.search(text) or re.search(r"<\||\[ARGS]|```tool|^\[\w+\(", text)
    return bool(marked) and '"name"' not in text and written_call(text, [TOOL])


def protocol_faults(found: ModelCapabilities, protocol: str) -> Iterator[str]:
    """Yield what keeps a protocol from working, as phrases."""
    faults = {
        "native": {
            "its tools do not reach the prompt": found.tools_in_prompt,
            "its tools leave the prompt after a tool result": found.tools_after_result,
            "the server does not parse its tool calls": found.calls_parsed,
        },
        "json": {"the server does not hold its replies to a schema": found.schema_binds},
    }
    return (fault for fault, works in faults.get(protocol, {}).items() if works is False)


def thought_faults(found: ModelCapabilities) -> Iterator[str]:
    """Yield what handicaps ReAct under the native protocol, without ruling it out."""
    if not found.calls_beside_text:
        drops = "may drop" if found.calls_beside_text is None else "drops"
        yield (
            f"its template {drops} the text or the calls of a turn that has both, so under native "
            "ReAct is shown no thought, its own or an example's. Protocol json shows them"
        )


def general_faults(found: ModelCapabilities, options: Options) -> Iterator[str]:
    """Yield what affects every protocol, as phrases."""
    if found.schema_binds is False:
        yield "the server ignores schemas, which handicaps patterns that plan or judge in JSON"
    if found.schema_binds and not found.keys_in_order:
        yield "the server sorts a schema's keys, so actions and verdicts come before their reasons"
    if found.thinks_as_asked is False:
        yield (
            "it did not think when asked to"
            if options.think
            else "its thinking cannot be turned off"
        )
    if found.overflow_refused is False:
        yield "the server cuts a prompt that is too long, so an overflow looks like a wrong answer"


def worst_of(checkups: list[ModelCapabilities]) -> ModelCapabilities:
    """Combine one model's check-ups on several hosts. What fails on any of them fails."""
    combined = {}
    for name in ModelCapabilities.model_fields:
        known = [value for one in checkups if (value := getattr(one, name)) is not None]
        combined[name] = (any if name == "sorts_keys" else all)(known) if known else None
    return ModelCapabilities(**combined)
