"""What an episode cost at most, and the unit in which arms' costs compare."""

import math
from collections.abc import Iterable
from itertools import takewhile
from operator import eq
from typing import Literal

from patternbench.records.episode import OWN_MODEL, EpisodeRecord, Message, ModelStep, prompts
from patternbench.records.manifest import Manifest

CostUnit = Literal["tokens", "model time", "money"]
# A generous allowance for what a template puts around one message and its calls.
TOKENS_AROUND_MESSAGE = 32


def cost_unit(priced: bool, models: Iterable[str]) -> CostUnit:
    """Tokens compare only on one model, since a larger model works harder for each."""
    return "money" if priced else "model time" if len(set(models)) > 1 else "tokens"


def model_seconds(record: EpisodeRecord) -> float:
    """Return the time in model calls, less the queue. If no call was seen, return the latency."""
    calls = [step.duration_s for step in record.steps if isinstance(step, ModelStep)]
    return max(0, sum(calls) - record.waiting_s) if calls else record.latency_s


class TokenBounds:
    """Bounds the calls of a run that have no counts, by those that have."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        # The longest prompt that a role began with. Its count includes the template and the tools.
        self._openings: dict[tuple[object, ...], tuple[int, list[Message]]] = {}

    def add(self, record: EpisodeRecord) -> None:
        for call in record.steps:
            if isinstance(call, ModelStep) and call.input_tokens and not call.prompt_kept:
                key = _role_key(record, call)
                if key not in self._openings or call.input_tokens > self._openings[key][0]:
                    self._openings[key] = call.input_tokens, call.prompt

    def most(self, record: EpisodeRecord) -> tuple[float, float]:
        """Return the most input and output tokens that an episode can have used, or infinity."""
        calls = [step for step in record.steps if isinstance(step, ModelStep)]
        undercounted = "undercounted" in record.flags
        if not calls or any(flag.startswith(OWN_MODEL) for flag in record.flags):
            outputs = None if undercounted else record.output_tokens
            return record.input_tokens or math.inf, outputs or math.inf
        context, reply = _call_limits(record, self._manifest)
        sent = list(zip(calls, prompts(calls), strict=True))
        most_in = most_out = 0.0
        for place, (call, prompt) in enumerate(sent):
            # A prompt is no longer than a later one that begins with it, as a repair's does.
            counts = (
                later.input_tokens
                for later, longer in sent[place:]
                if later.input_tokens is not None
                and (later.role, longer[: len(prompt)]) == (call.role, prompt)
            )
            if (count := next(counts, None)) is None:
                opening = self._openings.get(_role_key(record, call))
                by_size = _most_given(prompt, *opening) if opening and prompt else math.inf
                most_in += min(context, by_size)
            else:
                most_in += count
            limit = (isinstance(call, ModelStep) and call.max_tokens) or reply
            most_out += limit if call.output_tokens is None else call.output_tokens
            # Such a server leaves out the pass in which the model thought.
            most_out += limit if undercounted and call.thinking else 0
        return most_in, most_out


def _role_key(record: EpisodeRecord, call: ModelStep) -> tuple[object, ...]:
    """Name the calls that share a template and tools, which no record stores."""
    return record.key.arm, record.suite, record.setup_hash, call.role


def _most_given(prompt: list[Message], tokens: int, counted: list[Message]) -> int:
    """Bound a prompt by the `tokens` of another, and one for each byte of the messages it adds."""
    shared = sum(takewhile(bool, map(eq, prompt, counted)))
    sizes = (len(f"{one}{one.thinking}".encode(errors="replace")) for one in prompt[shared:])
    return tokens + sum(size + TOKENS_AROUND_MESSAGE for size in sizes)


def _call_limits(record: EpisodeRecord, manifest: Manifest) -> tuple[float, float]:
    """Return the longest prompt, and the longest reply, that the episode's calls could have."""
    own = record.own_setup.options if record.own_setup else {}
    names = [record.model, *manifest.roles.get(record.pattern, {}).values()]
    served = [manifest.models[name].context_size for name in names if name in manifest.models]
    # Only Ollama takes its context size from the request.
    asked = manifest.options.num_ctx if manifest.server.kind == "ollama" else math.inf
    context = max([own.get("num_ctx", 0), *(size or asked for size in served or [None])])
    suite = manifest.suites[record.suite].defaults if record.suite in manifest.suites else {}
    reply = own.get("num_predict", max(manifest.options.num_predict, suite.get("num_predict", 0)))
    return context, reply if reply > 0 else math.inf
