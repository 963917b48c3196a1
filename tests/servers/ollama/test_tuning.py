from types import SimpleNamespace

import pytest
from fake_ollama import FakeOllama

from patternbench.servers import hardware
from patternbench.servers.ollama.api import Footprint, OllamaApi
from patternbench.servers.ollama.tuning import tuning_for

# 1.5 GiB a slot, at 8,192 tokens.
STARTER = Footprint("llama", False, 1_820_000_000, 196_608)


def tuned(*models, version=(0, 24, 0), num_ctx=8192, concurrency=1):
    return tuning_for(version, [[model] for model in models], num_ctx, concurrency, hardware.gpus())


@pytest.fixture(autouse=True)
def gpus(monkeypatch):
    found = ["A GPU, 24576 MiB"]
    monkeypatch.setattr(hardware, "gpus", lambda: found)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2**35))
    return found


def test_a_footprint_comes_from_the_models_sizes():
    sizes = {"block_count": 24, "embedding_length": 2048, "attention.head_count": 32}
    with FakeOllama() as fake:
        fake.facts = {"general.architecture": "llama"} | {f"llama.{k}": v for k, v in sizes.items()}
        assert OllamaApi(fake.url).footprint("fake") == STARTER._replace(weight_bytes=1000)


def test_slots_fit_the_gpu_the_context_and_models_that_share_them(gpus):
    def slots(tuning):
        return int(tuning["OLLAMA_NUM_PARALLEL"])

    assert (slots(tuned(STARTER)), slots(tuned(STARTER, num_ctx=32768))) == (8, 2)
    gpus[:] = ["A GPU, 8192 MiB"]
    assert slots(tuned(STARTER, STARTER)) == 2
    assert slots(tuning_for((0, 24), [[STARTER, STARTER]], 8192, 1, gpus)) == 1
    assert slots(tuned(STARTER._replace(cache_bytes=None))) == 1


@pytest.mark.parametrize("other", [{"architecture": "smollm3"}, {"has_experts": True}])
def test_one_model_that_the_new_engine_lacks_turns_the_cache_settings_off(other, gpus):
    assert tuned(STARTER, STARTER._replace(**other)) == {"OLLAMA_NUM_PARALLEL": "8"}
    gpus.clear()
    assert tuned(STARTER, STARTER._replace(**other)) == {}
    assert tuned(STARTER._replace(**other), concurrency=3) == {"OLLAMA_NUM_PARALLEL": "3"}


def test_other_versions_get_only_a_gpus_slots_and_the_user_wins(monkeypatch, gpus):
    assert tuned(STARTER, version=(0, 30)) == {"OLLAMA_NUM_PARALLEL": "8"}
    gpus.clear()
    assert [tuned(STARTER, version=v) for v in [(0, 30), (0, 9), ()]] == [{}] * 3
    monkeypatch.setenv("OLLAMA_NEW_ENGINE", "0")
    assert tuned(STARTER) == {"OLLAMA_NEW_ENGINE": "0"}
