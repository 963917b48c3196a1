import asyncio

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
    monkeypatch.setattr(launch, "_install", unpack)
    assert asyncio.run(cell()) == str(tmp_path / "ollama/bin/ollama")
