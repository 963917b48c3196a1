import asyncio
from types import SimpleNamespace

import pytest
from rattler.exceptions import SolverError
from rich.console import Console

from patternbench.servers.ollama import launch


def test_the_first_install_works_in_a_running_loop_as_in_a_notebook(tmp_path, monkeypatch):
    async def unpack(prefix, console):
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin/ollama").touch(0o755)
        (prefix / ".complete").touch()

    async def cell():
        return launch.ensure_program(Console(quiet=True))

    monkeypatch.setenv("PATTERNBENCH_CACHE", str(tmp_path))
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(launch.hardware, "nvidia_gpus", list)
    monkeypatch.setattr(launch, "_install", unpack)
    assert asyncio.run(cell()) == str(tmp_path / "ollama/bin/ollama")


@pytest.mark.parametrize(
    ("gpus", "wanted", "folder"),
    [
        ([], ["ollama >=0.24"], "ollama"),
        (["RTX"], ["ollama >=0.24 cuda*"], "ollama-cuda"),
        (["Old"], ["ollama >=0.24 cuda*", "ollama >=0.24"], "ollama-cuda"),
    ],
)
def test_an_nvidia_gpu_gets_the_cuda_build_or_a_warning(monkeypatch, console, gpus, wanted, folder):
    asked = []

    async def solve(channels, specs, **rest):
        asked.extend(specs)
        if gpus == ["Old"] and "cuda" in specs[0]:
            raise SolverError("no candidates")
        return [SimpleNamespace(name=SimpleNamespace(normalized="ollama"), version="1", size=1)]

    async def install(packages, target_prefix, **rest):
        (target_prefix / "bin").mkdir(parents=True)
        (target_prefix / "bin/ollama").touch(0o755)

    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(launch.hardware, "nvidia_gpus", lambda: gpus)
    monkeypatch.setattr("rattler.solve", solve)
    monkeypatch.setattr("rattler.install", install)
    assert launch.ensure_program(console).endswith(f"/{folder}/bin/ollama")
    assert asked == wanted
    assert ("the CPU build" in console.file.getvalue()) == (gpus == ["Old"])
