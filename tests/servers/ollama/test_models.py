from types import SimpleNamespace

import huggingface_hub
import pytest
from fake_ollama import FakeOllama

from patternbench.errors import IncompleteError, InputError
from patternbench.servers import hardware
from patternbench.servers.ollama.api import OllamaApi
from patternbench.servers.ollama.launch import model_store
from patternbench.servers.ollama.models import (
    GPU_MODELS,
    STARTER,
    available_models,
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
        (tmp_path / name).write_text(name)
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
        "config.json": b"config.json",
        "model.safetensors": b"model.safetensors",
    }
    assert "(2.0 MB)" in console.file.getvalue()
    assert available_models(fake.url) == ["fake:latest", STARTER]


def test_other_imports_keep_their_own_template(fake, console, hub):
    ensure_model(OllamaApi(fake.url), "hf:org/model", console)
    assert "template" not in fake.creates[0]


def test_a_repository_without_safetensors_is_refused(fake, console, hub):
    hub[:] = ["model.gguf"]
    with pytest.raises(InputError, match=r"hf\.co/org/model"):
        ensure_model(OllamaApi(fake.url), "hf:org/model", console)


def test_the_private_store_is_listed_without_a_server():
    assert available_models(None) == []
    for name in [wire_name(STARTER), "registry.ollama.ai/library/llama3.2:3b"]:
        manifest = model_store() / "manifests" / name.replace(":", "/")
        manifest.parent.mkdir(parents=True)
        manifest.touch()
    assert available_models(None) == [STARTER, "llama3.2:3b"]


def test_defaults_follow_the_gpu(fake, monkeypatch):
    server = OllamaApi(fake.url)
    monkeypatch.setattr(hardware, "gpus", lambda: ["A GPU"])
    assert default_models(server) == GPU_MODELS
    monkeypatch.setattr(hardware, "gpus", list)
    assert default_models(server) == [STARTER]
    fake.running["fake:latest"], fake.ps = 2048, {"size_vram": 1000}
    assert default_models(server) == GPU_MODELS
