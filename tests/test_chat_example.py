"""`examples/chat`, followed as its README says, on a fake server."""

import io
import runpy
import shutil
from pathlib import Path

from bench import call
from click.testing import CliRunner
from fake_ollama import FakeOllama, reply

from patternbench.cli import cli

EXAMPLE = Path(__file__).parents[1] / "examples/chat"


def clerk(body):
    last = body["messages"][-1]
    if last["role"] == "tool":
        return reply(f"I have tried. {last['content']}\nAnswer: kettle")
    return call("refund" if "efund" in last["content"] else "get_order", number=1001)


def test_it_streams_the_pick_keeps_the_history_and_asks_before_a_refund(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "chat"))
    with FakeOllama(clerk, {"qwen3.5:2b": ["completion", "tools"]}) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        for command in ("run -p react --out runs/shop", "recommend runs/shop --save agent.toml"):
            result = CliRunner().invoke(cli, command, catch_exceptions=False)
            assert result.exit_code == 0, result.output
        monkeypatch.setattr("sys.stdin", io.StringIO("Order 1001?\nRefund it.\nn\nRefund it.\ny\n"))
        runpy.run_path("chat.py", run_name="__main__")
    _, looked, refused, refunded, _ = capsys.readouterr().out.split("> ")
    assert looked.startswith("[get_order: done]\nI have tried.")
    assert "Allow refund(number=1001)? [y/N] [refund: declined]" in refused
    assert "Refunded 35 dollars." in refunded
    asked = [m["content"] for m in server.requests[-1]["messages"] if m["role"] == "user"]
    assert asked == ["Order 1001?", "Refund it.", "Refund it."]
