import json
from types import SimpleNamespace

import gguf
import huggingface_hub
import numpy as np
import pytest
from fake_ollama import FakeOllama

from patternbench.errors import IncompleteError, InputError
from patternbench.runner.doctor import ready_models
from patternbench.servers import hardware
from patternbench.servers.ollama.api import OllamaApi
from patternbench.servers.ollama.launch import model_store
from patternbench.servers.ollama.models import (
    GPU_MODELS,
    STARTER,
    default_models,
    ensure_model,
    wire_name,
)

LAYER = {"status": "pulling", "digest": "sha256:1", "total": 2_000_000_000, "completed": 5}


@pytest.fixture
def fake():
    with FakeOllama() as fake:
        yield fake


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The file names of every repository on a fake Hugging Face."""
    names = ["config.json", "model.safetensors", "onnx/model.onnx", "README.md"]

    def info(repo):
        return SimpleNamespace(sha="1", siblings=[SimpleNamespace(rfilename=n) for n in names])

    def download(repo, name, revision, dry_run=False):
        if dry_run:
            return SimpleNamespace(file_size=1_000_000, will_download=True)
        if not (tmp_path / name).exists():
            (tmp_path / name).write_text("{}" if name == "config.json" else name)
        return tmp_path / name

    monkeypatch.setattr(huggingface_hub, "model_info", info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return names


def test_only_a_missing_model_is_pulled(fake, console):
    fake.registry["new:1b"] = [LAYER, {"status": "success"}]
    for name in ["fake", "new:1b", "new:1b"]:
        assert ensure_model(OllamaApi(fake.url), name, console) == name
    assert fake.pulls == ["new:1b"]
    assert "Downloading 2.0 GB" in console.file.getvalue()


@pytest.mark.parametrize(
    ("lines", "cause"), [([LAYER], "before it was complete"), ([{"error": "no space"}], "no space")]
)
def test_a_pull_needs_the_success_line(fake, console, lines, cause):
    fake.registry["new:1b"] = lines
    with pytest.raises(IncompleteError, match=cause):
        ensure_model(OllamaApi(fake.url), "new:1b", console)


@pytest.mark.parametrize("name", ["nonesuch", "", "a b", "[red]", "hf:", "hf:name", "hf:../x"])
def test_an_unknown_name_is_bad_input(fake, console, name):
    with pytest.raises(InputError, match="model '"):
        ensure_model(OllamaApi(fake.url), name, console)


def test_the_starter_is_imported_once_with_a_tool_template(fake, console, hub):
    server = OllamaApi(fake.url)
    server_name = ensure_model(server, STARTER, console)
    assert ensure_model(server, STARTER, console) == server_name
    [created] = fake.creates
    assert (created["model"], created["quantize"]) == (server_name, "q8_0")
    assert ".ToolCalls" in created["template"]
    assert {name: fake.blobs[digest] for name, digest in created["files"].items()} == {
        "config.json": b"{}",
        "model.safetensors": b"model.safetensors",
    }
    assert "(2.0 MB)" in console.file.getvalue()
    assert ready_models(fake.url) == ["fake:latest", STARTER]


def test_other_imports_keep_their_own_template(fake, console, hub):
    ensure_model(OllamaApi(fake.url), "hf:org/model", console)
    assert "template" not in fake.creates[0]


def test_a_repository_without_safetensors_is_refused(fake, console, hub):
    hub[:] = ["model.gguf"]
    with pytest.raises(InputError, match=r"hf\.co/org/model"):
        ensure_model(OllamaApi(fake.url), "hf:org/model", console)


def test_the_private_store_is_listed_without_a_server():
    assert ready_models(None) == []
    for name in [wire_name(STARTER), "registry.ollama.ai/library/llama3.2:3b"]:
        manifest = model_store() / "manifests" / name.replace(":", "/")
        manifest.parent.mkdir(parents=True)
        manifest.touch()
    assert ready_models(None) == [STARTER, "llama3.2:3b"]


def test_defaults_follow_the_gpu(fake, monkeypatch):
    server = OllamaApi(fake.url)
    monkeypatch.setattr(hardware, "gpus", lambda: ["A GPU"])
    assert default_models(server) == GPU_MODELS
    monkeypatch.setattr(hardware, "gpus", list)
    assert default_models(server) == [STARTER]
    fake.running["fake:latest"], fake.ps = 2048, {"size_vram": 1000}
    assert default_models(server) == GPU_MODELS


WEIGHTS = np.repeat(np.arange(64, dtype=np.float32), 64).reshape(64, 64)


def write_tiny_model(folder, **changes):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 8}
    config = {"model_type": "llama", "vocab_size": 5, "num_hidden_layers": 1, "rms_norm_eps": 1e-5}
    tokenizer = {
        "model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
        "added_tokens": [{"id": 3, "content": "<end>", "special": True}],
        "pre_tokenizer": {"type": "ByteLevel"},
    }
    config |= sizes | {"max_position_embeddings": 512, "eos_token_id": 3} | changes
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    data = (WEIGHTS.view(np.uint32) >> 16).astype(np.uint16).tobytes()
    entry = {"dtype": "BF16", "shape": [64, 64], "data_offsets": [0, len(data)]}
    header = {f"model.layers.0.self_attn.{name}_proj.weight": entry for name in "qv"}
    header = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data)


def imported(fake, console, tmp_path):
    ensure_model(OllamaApi(fake.url), "hf:org/model", console)
    created = fake.creates[-1]
    assert "quantize" not in created
    (tmp_path / "sent.gguf").write_bytes(fake.blobs[created["files"]["model.gguf"]])
    reader = gguf.GGUFReader(tmp_path / "sent.gguf")
    tensors = {one.name: gguf.dequantize(one.data, one.tensor_type) for one in reader.tensors}
    return {name: field.contents() for name, field in reader.fields.items()}, tensors


@pytest.mark.parametrize(("version", "architecture"), [("0.34.1", "llama"), ("0.24.0", "smollm3")])
def test_a_gguf_is_written_where_the_server_cannot_convert(
    fake, console, hub, tmp_path, version, architecture
):
    fake.version = version
    write_tiny_model(tmp_path, model_type=architecture)
    fields, tensors = imported(fake, console, tmp_path)
    assert fields["general.architecture"] == architecture
    assert fields["tokenizer.ggml.tokens"] == ["a", "b", "ab", "<end>", "[PAD4]"]
    assert (fields["tokenizer.ggml.merges"], fields["tokenizer.ggml.eos_token_id"]) == (["a b"], 3)
    assert tensors["blk.0.attn_v.weight"] == pytest.approx(WEIGHTS, abs=0.05)
    assert tensors["blk.0.attn_q.weight"][:9, 0].round().tolist() == [0, 4, 1, 5, 2, 6, 3, 7, 8]


def test_llama_3_gets_its_rope_factors(fake, console, hub, tmp_path):
    fake.version = "0.40.0"
    rope = {"rope_type": "llama3", "factor": 32, "low_freq_factor": 1, "high_freq_factor": 4}
    rope["original_max_position_embeddings"] = 8192
    write_tiny_model(tmp_path, rope_scaling=rope, rope_theta=500_000)
    factors = imported(fake, console, tmp_path)[1]["rope_freqs.weight"]
    assert factors == pytest.approx([1, 1, 3.29, 32], abs=0.01)


def test_a_server_that_refuses_to_convert_gets_a_gguf(fake, console, hub, tmp_path):
    answer = fake.answer
    fake.answer = lambda path, body: (
        (400, "unsupported quantize type") if "quantize" in body else answer(path, body)
    )
    write_tiny_model(tmp_path)
    assert "blk.0.attn_q.weight" in imported(fake, console, tmp_path)[1]


def test_an_architecture_that_cannot_be_converted_is_named_before_the_download(
    fake, console, hub, tmp_path
):
    fake.version = "0.35.0"
    (tmp_path / "config.json").write_text('{"model_type": "qwen3"}')
    with pytest.raises(InputError, match=r"architecture is qwen3.*hf\.co/"):
        ensure_model(OllamaApi(fake.url), "hf:org/model", console)
    assert not (tmp_path / "model.safetensors").exists()
