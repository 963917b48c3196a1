import pytest
from fake_ollama import FakeOllama

from patternbench.errors import IncompleteError, InputError
from patternbench.servers.ollama.api import OllamaApi


def test_a_model_is_described_under_any_of_its_spellings():
    with FakeOllama() as fake:
        server = OllamaApi(fake.url)
        info = server.describe("fake")
        assert info == server.describe("Fake:latest") == server.describe("library/fake")
        assert (len(info.digest), info.family, info.quantization) == (64, "llama", "Q8_0")
        assert info.capabilities == ["completion", "tools"]
        with pytest.raises(InputError, match="no model 'fake:7b'"):
            server.describe("fake:7b")


@pytest.mark.parametrize(
    ("fields", "context", "share"),
    [
        ({}, 2048, 0),
        ({"size_vram": 250}, 2048, 0.25),
        ({"size_vram": None, "context_length": None}, None, None),
        ({"name": "alias:latest"}, 2048, 0),
    ],
)
def test_context_and_spill_come_from_the_loaded_model(fields, context, share):
    with FakeOllama() as fake:
        fake.running["fake:latest"], fake.ps = 2048, fields
        server = OllamaApi(fake.url)
        info = server.loaded("fake")
        assert (info.context_size, info.gpu_share) == (context, share)
        server.unload("fake")
        assert server.loaded("fake").context_size is None


def test_a_proxy_does_not_apply_to_loopback(monkeypatch, dead_url):
    monkeypatch.setenv("HTTP_PROXY", dead_url)
    monkeypatch.setenv("NO_PROXY", "")
    with FakeOllama() as fake:
        assert OllamaApi(fake.url).info().version == "0.24.0"


def test_an_unreachable_server_says_how_to_fix_it_and_hides_the_login(dead_url):
    with pytest.raises(IncompleteError, match="ollama serve") as caught:
        OllamaApi(dead_url.replace("//", "//ann:secret@")).info()
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("body", ["<html>", {}])
def test_another_service_is_not_taken_for_ollama(body):
    with FakeOllama() as fake:
        fake.answer = lambda *request: body
        with pytest.raises(IncompleteError, match="Check the address"):
            OllamaApi(fake.url).info()
