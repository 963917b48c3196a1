"""What all chat servers share: warming a model up, naming errors, and reading calls."""

import asyncio
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from patternbench.episode.model import WARM_UP, Backend
from patternbench.records.episode import Call, Message, Reply, ReplyError, Request
from patternbench.servers import ServerLost

# The waits before each new try of a request that the server has failed.
BACK_OFF_S = (0.5, 2.0, 6.0)
LOAD_TIMEOUT_S = 600
# Ollama's older runner reads an abandoned prompt to its end first, which takes minutes on a CPU.
PROBE_TIMEOUT_S = 300
QUOTED_CHARS = 1000
# Errors that are the model's or the pattern's doing. Sending the request again would not help.
CAUSES: dict[ReplyError, str] = {
    "context_overflow": r"exceeds the (available )?context|exceed_context_size"
    r"|context_length_exceeded|(maximum|model's) context length"
    r"|context length of only|maximum model length",
    "repetition": r"repeat limit",
    "bad_tool_call": r"pars(e|ing).{0,40}tool.?call|tool.?call.{0,40}pars|XML syntax error",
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
    for delay in BACK_OFF_S:
        if reply.error == "unavailable":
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


def error_reply(text: str, status: int | None) -> Reply:
    """Name a server's error. No `status` means that no response came."""
    # A server that is not set up for tools says so in a 400 that mentions its tool call parser.
    refuses_tools = re.search(r"--(tool-call-parser|jinja)", text)
    for cause, pattern in CAUSES.items():
        if re.search(pattern, text, re.IGNORECASE) and not refuses_tools:
            return Reply(error=cause, content=text, status=status)
    temporary = status is None or status in (408, 429) or status >= 500
    error: ReplyError = "unavailable" if temporary and not refuses_tools else "refused"
    return Reply(error=error, content=text, status=status)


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
