"""Metered calls for embeddings. They are on the clock, but spend no model calls and no tokens."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from patternbench.base.source import fingerprint
from patternbench.episode.failures import ContextOverflow, ServerError
from patternbench.episode.meter import Meter
from patternbench.episode.model import RELOAD_S
from patternbench.episode.replies import retry_delay
from patternbench.errors import MISCONFIGURED
from patternbench.records.episode import EmbeddingCall, Embeddings

# A report cannot read a line of any length. This is about 4,000 vectors of 768 numbers.
STORED_CHARS = 16 * 2**20
# Takes an agent's request. A failure comes back as `Embeddings.error`, never as an exception.
Embedder = Callable[[dict[str, Any]], Awaitable[Embeddings]]


class EmbeddingCaller:
    def __init__(self, embedder: Embedder, meter: Meter, back_off_s: Sequence[float]) -> None:
        self._embedder, self._meter, self._back_off_s = embedder, meter, back_off_s
        self._last_vectors: dict[str, list[str]] = {}
        self._room = STORED_CHARS
        # So that no two calls take the same wait off the clock.
        self._one_at_a_time = asyncio.Lock()

    async def embed(self, request: dict[str, Any]) -> Embeddings:
        async with self._one_at_a_time:
            reply = await self._record(request)
        match reply.error:
            case "no_model":
                cause = f"the run's server gives no embeddings from {request['model']!r}"
                advice = "Add that model to the server, or name another in the agent"
                message = f"{cause} ({reply.content}). {advice}"
                self._meter.stop(ServerError(message, MISCONFIGURED))
            case "context_overflow":
                raise ContextOverflow(f"a text is too long to embed: {reply.content}")
            case str():
                self._meter.stop(ServerError(f"no embeddings: {reply.content}", reply.error))
        return reply

    async def _record(self, request: dict[str, Any]) -> Embeddings:
        meter, model = self._meter, request["model"]
        if meter.stopped:
            raise meter.stopped
        meter.own_setup.embedding_models = sorted({*meter.own_setup.embedding_models, model})
        call = EmbeddingCall(model=model, request=fingerprint(request), start_s=meter.elapsed())
        try:
            reply = await self._send(request, call)
            call = call.model_copy(update=dict(reply))
            self._leave_out_vectors(call)
            return reply
        except BaseException:
            call.error = "abandoned"
            raise
        finally:
            call.duration_s = max(0.0, meter.elapsed() - call.start_s)
            meter.embeddings.append(call)
            meter.changed(embedding=call)

    def _leave_out_vectors(self, call: EmbeddingCall) -> None:
        size = sum(map(len, call.vectors))
        if call.vectors == self._last_vectors.get(call.request):
            call.vectors = []
        elif size > self._room:
            call.vectors, call.too_many = [], True
        elif size:
            self._last_vectors[call.request] = call.vectors
            self._room -= size

    async def _send(self, request: dict[str, Any], call: EmbeddingCall) -> Embeddings:
        """As for chat, failed tries and loading the model are off the clock."""
        meter = self._meter
        reply = await self._embedder(request)
        for back_off in self._back_off_s:
            if reply.error == "unavailable" and (delay := retry_delay(reply, back_off)) is not None:
                meter.pause_clock(meter.elapsed() - call.start_s + delay)
                await asyncio.sleep(delay)
                reply, call.retries = await self._embedder(request), call.retries + 1
        if reply.load_s > RELOAD_S:
            meter.pause_clock(min(reply.load_s, meter.elapsed() - call.start_s))
        return reply
