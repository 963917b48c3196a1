import re
from pathlib import Path

import pytest
from bench import call
from click.testing import CliRunner
from fake_ollama import reply

from patternbench.cli.setup import init
from patternbench.errors import InputError

# For a word of each question, the call that answers it.
CALLS = {
    "bolts": call("sql", query="SELECT quantity FROM stock WHERE item = 'bolt'"),
    "highest": call("sql", query="SELECT item FROM stock ORDER BY price DESC LIMIT 1"),
    "Tainan": call("delivery_days", city="Tainan"),
    "hammer": call("sql", query="SELECT price + 4 FROM stock WHERE item = 'hammer'"),
    "螺帽": call("sql", query="SELECT quantity FROM stock WHERE item = 'nut'"),
    "花莲": call("delivery_fee", city="Hualien"),
}


def model(body):
    last = body["messages"][-1]
    if last["role"] == "tool":
        return reply(last["content"])
    if not body.get("tools"):
        return reply("unknown")
    return CALLS[re.search("|".join(CALLS), last["content"])[0]]


def start(*arguments):
    return CliRunner().invoke(init, arguments, catch_exceptions=False)


def test_the_starter_runs(bench, monkeypatch):
    assert "cd 'new shop' && patternbench run" in start("new shop").output
    monkeypatch.chdir("new shop")
    records = bench.run(model, suites=None, patterns=None)
    assert len(records) == 18
    assert all(record.correct == (record.pattern != "direct") for record in records)


def test_nothing_is_overwritten(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my_pattern.py").write_text("mine")
    with pytest.raises(InputError, match=r"would overwrite my_pattern\.py"):
        start()
    with pytest.raises(InputError, match=r"my_pattern\.py: File exists"):
        start("my_pattern.py")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
