"""Find by a few short calls what works for a model on a server. A model's skill is not tested."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from patternbench.base.source import fingerprint
from patternbench.episode.model import Backend
from patternbench.episode.schemas import in_key_order
from patternbench.records.episode import Piece, Reply, Request, split_thinking
from patternbench.records.manifest import ModelCapabilities, ModelInfo, Options
from patternbench.servers import ModelServer
from patternbench.servers.cache import cache
from patternbench.servers.checks import QUESTION, RESULT, SHAPE, Checks
from patternbench.servers.roles import alternating, one_call_a_turn, without_system
from patternbench.servers.streams import listener

# Part of the cache's key. Raise it when a check changes.
VERSION = 3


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
    found = ModelCapabilities()
    # Each check is adapted to what the earlier ones found.
    backend = adapted_backend(server.backend(model, options), found, options)
    calls = Checks(backend, bool(options.think))
    found.system_in_prompt = await calls.shows_system([QUESTION])
    found.replies_in_content = await calls.replies_in_content()
    if "tools" in info.capabilities:
        found.tools_in_prompt = await calls.shows_tools([QUESTION])
    has_tools = "tools" in info.capabilities and found.tools_in_prompt is not False
    if has_tools:
        # Some of Mistral's templates show the system message only if the user spoke last.
        if found.system_in_prompt and await calls.shows_system([QUESTION, *RESULT]) is False:
            found.system_in_prompt = False
        found.tools_after_result = await calls.shows_tools([QUESTION, *RESULT])
        found.calls_parsed = await calls.parses_calls()
        found.calls_beside_text = await calls.shows_calls_beside_text()
        found.several_calls = await calls.shows_several_calls()
    found.any_role_order = await calls.takes_any_order(has_tools)

    found.schema_binds, found.keys_in_order = await calls.follows(SHAPE)
    if found.schema_binds:
        found.sorts_keys = not found.keys_in_order
    if found.sorts_keys:
        _, found.keys_in_order = await calls.follows(in_key_order(SHAPE))
    if (thinks := await calls.thinks()) is not None:
        found.thinks_as_asked = thinks == bool(options.think)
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


def adapted(request: Request, found: ModelCapabilities) -> Request:
    """Return a request in the form that works on this set-up."""
    shape, messages = request.format, request.messages
    if shape and found.sorts_keys and found.keys_in_order:
        shape = in_key_order(shape)
    # Some templates would show the text alone, and the model would learn to leave out the call.
    is_at_risk = request.thoughts_as_text and found.calls_beside_text is None
    is_own_agents = request.thoughts_as_text is None
    if is_at_risk or (found.calls_beside_text is False and not is_own_agents):
        messages = [m.model_copy(update={"content": ""}) if m.calls else m for m in messages]
    if found.several_calls is False:
        messages = one_call_a_turn(messages)
    if found.system_in_prompt is False:
        messages = without_system(messages)
    if found.any_role_order is False:
        messages = alternating(messages)
    return request.model_copy(update={"format": shape, "messages": messages})


def adapted_backend(backend: Backend, found: ModelCapabilities, options: Options) -> Backend:
    """Adapt each request to this set-up, and each reply to what a sound one would give."""

    async def send(request: Request, seed: int) -> Reply:
        stops, is_misfiled = request.stop, found.replies_in_content is False
        # A server applies stop strings to thinking too.
        holds_stops = stops and (options.think or found.thinks_as_asked is False)
        request = adapted(request, found).model_copy(update={"stop": [] if holds_stops else stops})
        # A reply that has yet to be put right is not streamed.
        report = listener.get()
        earlier = listener.set(None if holds_stops or is_misfiled else report)
        try:
            reply = await backend(request, seed)
        finally:
            listener.reset(earlier)
        for choice in (one for one in (reply, *reply.other_choices) if not one.error):
            if is_misfiled and not choice.content.strip():
                choice.content, choice.thinking = choice.thinking, ""
            _end_at_stop(choice, stops)
        if report and (holds_stops or is_misfiled) and not reply.error:
            report(Piece(reply.content, reply.thinking))
        return reply

    return send


def _end_at_stop(reply: Reply, stops: list[str]) -> None:
    """Apply the stop strings that the server was not sent, or ignored, to all but the thinking."""
    if not any(stop in reply.content for stop in stops):
        return
    thinking, text = split_thinking(reply.content)
    if ends := [text.index(stop) for stop in stops if stop and stop in text]:
        reply.thinking = "\n".join(filter(None, [reply.thinking, thinking]))
        reply.content, reply.done_reason = text[: min(ends)], "stop"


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
        drops = "may drop" if found.calls_beside_text is None else "drops or misplaces"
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
