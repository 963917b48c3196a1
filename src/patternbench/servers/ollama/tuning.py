"""Settings for a private Ollama that give each of a pattern's roles a prefix cache of its own."""

import os
from collections.abc import Sequence

from patternbench.records.manifest import WRAPS_LLAMA_SERVER
from patternbench.servers import hardware
from patternbench.servers.ollama.api import Footprint

# Settings that change speed or answers. The user's own values win, and all are recorded.
TUNABLE = (
    "OLLAMA_NEW_ENGINE",
    "OLLAMA_NUM_PARALLEL",
    "OLLAMA_MULTIUSER_CACHE",
    "OLLAMA_FLASH_ATTENTION",
    "OLLAMA_KV_CACHE_TYPE",
)
# The chat architectures of Ollama 0.24's own engine. Any other falls back to an older runner,
# which crashes with OLLAMA_MULTIUSER_CACHE. So does llama with experts.
NEW_ENGINE = {
    *("deepseek2", "gemma2", "gemma3", "gemma3n", "gemma4", "glm4moelite", "gptoss", "gpt-oss"),
    *("lfm2", "lfm2moe", "llama", "llama4", "mistral3", "mllama", "nemotron_h", "nemotron_h_moe"),
    *("olmo3", "qwen2", "qwen25vl", "qwen3", "qwen3moe", "qwen35", "qwen35moe", "qwen3next"),
    *("qwen3vl", "qwen3vlmoe"),
}
# A GPU serves its slots together. On a CPU they only keep prompts, and five keep most.
MOST_GPU_SLOTS, MOST_CPU_SLOTS = 8, 5
# The rest is left for the runner's buffers and for other programs.
MEMORY_SHARE = 0.7


def users_tuning() -> dict[str, str]:
    return {name: os.environ[name] for name in TUNABLE if os.environ.get(name)}


def tuning_for(
    version: tuple[int, ...],
    groups: Sequence[Sequence[Footprint]],
    num_ctx: int,
    concurrency: int,
    gpus: Sequence[str],
) -> dict[str, str]:
    """Return the settings for a run's models. Those of one group are in memory together."""
    slots = min((_slots_that_fit(group, num_ctx, gpus) for group in groups), default=1)
    allowed = os.environ.get("OLLAMA_NEW_ENGINE", "1") == "1"
    # llama-server keeps evicted prompts by itself.
    has_engine = allowed and (0, 24) <= version < WRAPS_LLAMA_SERVER
    tuning = {}
    if has_engine and all(_on_new_engine(model) for group in groups for model in group):
        tuning = {
            "OLLAMA_NEW_ENGINE": "1",
            "OLLAMA_NUM_PARALLEL": str(slots),
            "OLLAMA_MULTIUSER_CACHE": "1",
        }
    elif gpus:
        # With or without a time box, so that either command can continue the other's run.
        tuning = {"OLLAMA_NUM_PARALLEL": str(slots)}
    elif concurrency > 1:
        tuning = {"OLLAMA_NUM_PARALLEL": str(min(slots, concurrency))}
    return tuning | users_tuning()


def has_cache_for_each_role(tuning: dict[str, str]) -> bool:
    return "OLLAMA_MULTIUSER_CACHE" in tuning and tuning.get("OLLAMA_NUM_PARALLEL", "1") != "1"


def _on_new_engine(model: Footprint) -> bool:
    mixtral = model.architecture == "llama" and model.has_experts
    return model.architecture in NEW_ENGINE and not mixtral


def _slots_that_fit(group: Sequence[Footprint], num_ctx: int, gpus: Sequence[str]) -> int:
    if not all(model.cache_bytes for model in group):
        return 1
    # Of all memory and not of what is free, so that a continued run gets the same settings.
    room = MEMORY_SHARE * hardware.model_memory(gpus) - sum(model.weight_bytes for model in group)
    slot = num_ctx * sum(model.cache_bytes or 0 for model in group)
    return max(1, min(MOST_GPU_SLOTS if gpus else MOST_CPU_SLOTS, int(room / slot)))
