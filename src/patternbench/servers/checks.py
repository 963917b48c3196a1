"""The check-up's calls. Each check says yes or no, or None if it cannot tell."""

import asyncio
import re
from contextlib import suppress
from typing import Any

from patternbench.episode.failures import InvalidOutput
from patternbench.episode.model import Backend
from patternbench.episode.protocols import MARKUP, PROTOCOLS
from patternbench.episode.replies import names_a_crash
from patternbench.episode.schemas import ToolSpec, read_object
from patternbench.episode.written_calls import written_call
from patternbench.records.episode import Call, Message, Reply, Request, split_thinking
from patternbench.servers import ServerLost
from patternbench.servers.chat import with_retries
from patternbench.servers.roles import without_system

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


class Checks:
    def __init__(self, backend: Backend, thinks: bool) -> None:
        self._backend = backend
        self._reply_tokens = THINKING_TOKENS if thinks else REPLY_TOKENS
        self._counts: list[int] = []
        self._thought = False

    @property
    def _counts_are_fixed(self) -> bool:
        """Whether different prompts all had one count, which then shows nothing."""
        return len(self._counts) > 2 and len(set(self._counts)) == 1

    async def shows_system(self, messages: list[Message]) -> bool | None:
        """Fail if the template drops the system message, or refuses it."""
        short = await self._ask(messages, max_tokens=1)
        if short.error == "refused":
            folded = await self._ask(without_system([SYSTEM, *messages]), max_tokens=1, system=None)
            return None if folded.error else False
        system = Message(role="system", content=f"{SYSTEM.content} {DESCRIPTION}")
        return await self._is_longer(await self._ask(messages, max_tokens=1, system=system), short)

    async def takes_any_order(self, tools: bool) -> bool:
        turns = [QUESTION, *RESULT] if tools else [QUESTION]
        reply = await self._ask([*turns, PROSE, SHORT], max_tokens=1, tools=tools)
        return reply.error not in ("refused", "unavailable")

    async def replies_in_content(self) -> bool | None:
        """Fail only if whole replies have nothing but thinking, twice over."""
        for question in SHORT, PROSE:
            reply = await self._ask([question])
            is_unfinished = reply.done_reason == "length" and not reply.content.strip()
            if is_unfinished and self._reply_tokens < THINKING_TOKENS:
                reply = await self._ask([question], max_tokens=THINKING_TOKENS)
            if not reply.error and reply.content.strip():
                return True
            if reply.error or reply.done_reason == "length" or not reply.thinking.strip():
                return None
        self._thought = False  # What seemed to be thinking was the reply.
        return False

    async def shows_tools(self, messages: list[Message]) -> bool | None:
        without = await self._ask(messages, max_tokens=1)
        offered = await self._ask(messages, max_tokens=1, tools=True)
        if offered.error == "refused":
            return False
        return await self._is_longer(offered, without)

    async def shows_calls_beside_text(self) -> bool | None:
        async def after(text: str, city: str, render_only: bool = False) -> Reply:
            turns = [QUESTION, _calling([city], text), RESULT[-1]]
            return await self._ask(turns, max_tokens=1, tools=True, render_only=render_only)

        short = await after("First", "Oslo")
        if short.error == "refused":
            return False
        # Gemma 4's template shows the text after the result, and gpt-oss's as the final answer.
        prompt = (await after("Firstly", "Bergen", render_only=True)).content
        if re.search(r"(?s)Bergen.*Firstly|final<\|message\|>Firstly", prompt):
            return False
        # Qwen's templates drop the calls of such a turn, and Llama's drop its text.
        longer = await after("First", f"Oslo {DESCRIPTION}")
        return await self._is_longer(longer, short) and await self._is_longer(
            await after(f"First {DESCRIPTION}", "Oslo"), short
        )

    async def shows_several_calls(self) -> bool | None:
        async def after(city: str) -> Reply:
            turns = [QUESTION, _calling(["Oslo", city]), RESULT[-1], RESULT[-1]]
            return await self._ask(turns, max_tokens=1, tools=True)

        # Llama 3's templates refuse a second call, and gpt-oss's Jinja template drops it.
        short = await after("Lima")
        if short.error == "refused":
            return False
        return await self._is_longer(await after(f"Lima {DESCRIPTION}"), short)

    async def parses_calls(self) -> bool | None:
        """Fail only if the model wrote a whole call, and the server never passed one on."""
        unparsed = False
        for messages in [QUESTION], [QUESTION, *RESULT, *NEXT_QUESTION]:
            reply = await self._ask(messages, tools=True)
            if reply.calls:
                return True
            # A parser's error may quote the call.
            if reply.error in (None, "bad_tool_call") and reply.done_reason != "length":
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
        words, counts_are_fixed = (context or wanted) + 100, self._counts_are_fixed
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

    async def _is_longer(self, longer: Reply, shorter: Reply) -> bool | None:
        """Say whether one prompt has `DESCRIPTION` more than the other."""
        if not (longer.input_tokens and shorter.input_tokens):
            return None
        if len(set(self._counts)) == 1:  # No template drops the user's words.
            await self._ask([Message(role="user", content=DESCRIPTION)], max_tokens=1)
        if self._counts_are_fixed:
            return None
        return longer.input_tokens - shorter.input_tokens >= len(DESCRIPTION.split())

    async def _ask(
        self,
        messages: list[Message],
        *,
        max_tokens: int | None = None,
        tools: bool = False,
        shape: dict[str, Any] | None = None,
        system: Message | None = SYSTEM,
        render_only: bool = False,
    ) -> Reply:
        request = Request(
            role="check-up",
            messages=[system, *messages] if system else messages,
            render_only=render_only,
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
        if render_only:
            return reply
        if reply.input_tokens:
            self._counts.append(reply.input_tokens)
        self._thought |= bool(reply.thinking.strip() or split_thinking(reply.content)[0])
        return reply


def _calling(cities: list[str], text: str = "") -> Message:
    calls = [Call(tool=TOOL.name, arguments={"city": city}) for city in cities]
    return Message(role="assistant", content=text, calls=calls)


def _is_whole_call(text: str) -> bool:
    """Say whether text is a call that a parser could read, and not a weak model's attempt."""
    with suppress(InvalidOutput):
        fields = read_object(text)
        if fields.get("name") == TOOL.name:
            return isinstance(fields.get("arguments", fields.get("parameters")), dict)
    marked = MARKUP.search(text) or re.search(r"<\||\[ARGS]|```tool|^\[\w+\(", text)
    return bool(marked) and '"name"' not in text and written_call(text, [TOOL])
