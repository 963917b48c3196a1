import shutil
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from fake_ollama import FakeOllama

from patternbench.cli.setup import doctor
from patternbench.servers.cache import cache


@pytest.fixture(autouse=True)
def disk(monkeypatch, tmp_path):
    usage = SimpleNamespace(free=100e9)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    monkeypatch.setenv("PATH", str(tmp_path))
    return usage


def examine(*arguments):
    result = CliRunner().invoke(doctor, arguments, catch_exceptions=False)
    return result.exit_code, result.stdout


def test_a_fresh_machine_can_run_and_nothing_is_installed():
    code, text = examine()
    assert code == 0
    assert "installs it from conda-forge" in text
    assert not cache().exists()


def test_a_server_is_shown_with_its_models():
    with FakeOllama() as fake:
        fake.version = "0.9.1"
        code, text = examine("--host", fake.url)
    assert code == 0
    assert "fake:latest" in text
    assert "upgrade" in text
    assert fake.pulls == []


def test_a_dead_host_stops_a_run(dead_url):
    code, text = examine("--host", dead_url)
    assert code == 3
    assert "ollama serve" in text


def test_a_full_disk_stops_a_first_run(disk):
    disk.free = 1e9
    code, text = examine()
    assert code == 3
    assert "1 GB free" in text


def test_an_unusable_cache_stops_a_run():
    cache().touch()
    code, text = examine()
    assert code == 3
    assert "PATTERNBENCH_CACHE" in text


def test_the_host_of_the_settings_is_the_one_examined(dead_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bench.toml").write_text(f'hosts = ["{dead_url}"]')
    assert examine()[0] == 3
