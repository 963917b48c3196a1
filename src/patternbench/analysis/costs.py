"""What an episode cost at most, and the unit in which arms' costs compare."""

import math
from collections.abc import Iterable
from typing import Literal

from patternbench.records.episode import OWN_MODEL, EpisodeRecord, ModelStep, prompts
from patternbench.records.manifest import Manifest

CostUnit = Literal["tokens", "model time", "money"]


def cost_unit(priced: bool, models: Iterable[str]) -> CostUnit:
    """Tokens compare only on one model, since a larger model works harder for each."""
    return "money" if priced else "model time" if len(set(models)) > 1 else "tokens"


def model_seconds(record: EpisodeRecord) -> float:
    """Return the time in model calls, less the queue. If no call was seen, return the latency."""
    calls = [step.duration_s for step in record.steps if isinstance(step, ModelStep)]
    return max(0, sum(calls) - record.waiting_s) if calls else record.latency_s


def most_tokens(record: EpisodeRecord, manifest: Manifest) -> tuple[float, float]:
    """Return the most input and output tokens that an episode can have used, or infinity."""
    calls = [step for step in record.steps if isinstance(step, ModelStep)]
    undercounted = "undercounted" in record.flags
    if not calls or any(flag.startswith(OWN_MODEL) for flag in record.flags):
        outputs = None if undercounted else record.output_tokens
        return record.input_tokens or math.inf, outputs or math.inf
    context, reply = _call_limits(record, manifest)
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
        most_in += next(counts, context)
        most_out += reply if call.output_tokens is None else call.output_tokens
        # Such a server leaves out the pass in which the model thought.
        most_out += reply if undercounted and call.thinking else 0
    return most_in, most_out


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
