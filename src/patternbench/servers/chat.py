"""What all chat servers share: warming a model up, naming errors, and reading replies."""

import asyncio
import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

from patternbench.episode.model import WARM_UP, Backend
from patternbench.episode.replies import retry_delay
from patternbench.records.episode import Call, Message, Piece, Reply, ReplyError, Request
from patternbench.servers import ServerLost

# The waits before each new try of a request that the server has failed.
BACK_OFF_S = (0.5, 2.0, 6.0)
LOAD_TIMEOUT_S = 600
# Ollama's older runner reads an abandoned prompt to its end first, which takes minutes on a CPU.
PROBE_TIMEOUT_S = 300
QUOTED_CHARS = 1000
# Errors for which sending the request again would not help.
CAUSES: dict[ReplyError, str] = {
    "context_overflow": r"exceeds the (available )?context|exceed_context_size"
    r"|context_length_exceeded|(maximum|model's) context length"
    r"|context length of only|maximum model length",
    "repetition": r"repeat limit",
    "bad_tool_call": r"pars(e|ing).{0,40}tool.?call|tool.?call.{0,40}pars|XML syntax error"
    r"|parse input at pos",
    # The set-up does not take the request. llama-server and Ollama say so with a 500.
    "refused": r"--(tool-call-parser|jinja)|While executing \w+ at line|Jinja Exception"
    r"|raise_exception|TemplateError|^template: "
    r"|parse grammar|JSON schema conversion failed|invalid JSON schema in format",
}


async def warm_up(model: str, backend: Backend) -> None:
    """Make the server load a model with the run's options, since a change would load it again."""
    try:
        async with asyncio.timeout(LOAD_TIMEOUT_S):
            reply = await with_retries(backend, WARM_UP)
    except TimeoutError as error:
        raise ServerLost(f"{model} did not load in {LOAD_TIMEOUT_S} s") from error
    if reply.error in ("unavailable", "refused"):
        raise ServerLost(f"the server could not load {model}: {reply.content!r}")


async def with_retries(backend: Backend, request: Request) -> Reply:
    """Send one of the harness's own requests, and again while the server is unavailable."""
    reply = await backend(request, 0)
    for back_off in BACK_OFF_S:
        if reply.error != "unavailable" or (delay := retry_delay(reply, back_off)) is None:
            break
        await asyncio.sleep(delay)
        reply = await backend(request, 0)
    return reply


async def responds(backend: Backend) -> bool:
    # Waiting for this reply also keeps an abandoned call off the next episode's clock.
    try:
        async with asyncio.timeout(PROBE_TIMEOUT_S):
            return (await backend(WARM_UP, 0)).error != "unavailable"
    except TimeoutError:
        return False


def error_reply(text: str, status: int | None, headers: Mapping[str, str] | None = None) -> Reply:
    """Name a server's error. No `status` means that no response came."""
    places = {
        cause: found.start()
        for cause, pattern in CAUSES.items()
        if (found := re.search(pattern, text, re.IGNORECASE))
    }
    if places:
        # A server's own words come before the reply or the template that it quotes.
        return Reply(error=min(places, key=places.__getitem__), content=text, status=status)
    if status is None or status in (408, 429) or status >= 500:
        wait_s = _retry_after(headers or {})
        return Reply(error="unavailable", content=text, status=status, retry_after_s=wait_s)
    return Reply(error="refused", content=text, status=status)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """Read the header as seconds, or as a date by the server's own clock."""
    given = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", given):
        return float(given)
    with suppress(ValueError, OverflowError):
        if until := parsedate_tz(given):
            now = parsedate_tz(headers.get("date", ""))
            return max(0, mktime_tz(until) - (mktime_tz(now) if now else time.time()))
    return None


def read_content(message: dict[str, Any]) -> Piece:
    """Return the text and the thinking of a message in OpenAI's form. Its content may be parts."""
    content = message.get("content") or ""
    thinking = message.get("reasoning_content") or message.get("reasoning") or ""
    if isinstance(content, list):
        for part in content:
            if part.get("type") in ("thinking", "reasoning"):
                thinking += _text_of(part.get(part["type"]) or part.get("text") or "")
    return Piece(_text_of(content), thinking)


def _text_of(content: str | list[dict[str, Any]]) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part.get("type") in ("text", "output_text"))


def with_calls(reply: Reply, calls: Sequence[tuple[Any, Any]]) -> Reply:
    """Add a reply's calls, as names and arguments. One that is unreadable makes it a bad call."""
    for name, arguments in calls:
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
        if not isinstance(name, str) or not isinstance(arguments, dict | None):
            written = json.dumps(calls, ensure_ascii=False)
            return reply.model_copy(
                update={"error": "bad_tool_call", "content": written, "calls": []}
            )
        reply.calls.append(Call(tool=name, arguments=arguments or {}))
    return reply


class CallId(NamedTuple):
    id: str
    tool: str


def call_ids(messages: Sequence[Message]) -> Iterator[list[CallId]]:
    """Yield for each message the calls that it makes or, for a tool result, the one it answers."""
    unanswered: list[CallId] = []
    for number, message in enumerate(messages):
        if message.role == "tool":
            yield [unanswered.pop(0) if unanswered else CallId("0" * 9, "")]
        else:
            # Nine letters and digits, as Mistral's templates require.
            made = [CallId(f"c{number:05}{n:03}", c.tool) for n, c in enumerate(message.calls)]
            unanswered = list(made)
            yield made
