"""No key reaches a stored file, and hiding one changes no result."""

import shlex
import sys
from pathlib import Path

import pytest
from bench import call
from items import colours, looker

from patternbench.base import redaction
from patternbench.base.redaction import known_keys, mask_command, mask_keys
from patternbench.base.source import load_project_variables
from patternbench.errors import InputError

KEY = "made0up1for2this3test"


@pytest.fixture(autouse=True)
def no_given_keys(monkeypatch):
    monkeypatch.setattr(redaction, "_given", {})


def leaks(*folders):
    files = [file for folder in folders for file in Path(folder).iterdir()]
    return [file.name for file in files if KEY[-8:] in file.read_text()]


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("--api-key none --password 'two words'", "--api-key *** --password ***"),
        (f"--key={KEY} SHOP_TOKEN={KEY}", "--key=*** SHOP_TOKEN=***"),
        (f"-H 'Authorization: Bearer {KEY}'", "-H 'Authorization: Bearer ***'"),
        (f"sk-{KEY} db://me:pw@box", "*** 'db://me:***@box'"),
        (f"'http://box/?key={KEY}&n=1'", "'http://box/?key=***&n=1'"),
        ("--sort-key name --max-tokens 40 --key-file k1234567.pem --stop-token END", None),
    ],
)
def test_a_command_is_named_without_its_keys(given, shown):
    assert mask_command(shlex.split(given)) == (shown or given)


def test_commands_that_differ_in_a_random_word_stay_apart():
    first, second = (mask_command(["agent", f"{KEY}{end}"]) for end in ("1234", "5678"))
    assert first != second
    assert KEY not in first


def test_ordinary_words_are_no_keys(monkeypatch):
    plain = {"DB_PASSWORD": "postgres", "SORT_KEY": "customer_last_name", "SSH_KEY": "/k/id_25519"}
    for name, value in plain.items():
        monkeypatch.setenv(name, value)
    assert not known_keys().keys() & plain.values()
    assert mask_keys("unexpected token: else") == "unexpected token: else"


@pytest.mark.parametrize(
    ("line", "key"),
    [
        (f"  SHOP_KEY={KEY}  # indented", KEY),
        (f"SHOP_KEY={KEY}\nSHOP_KEY=later", KEY),
        (f"not a variable\nSHOP_KEY={KEY}", KEY),
        ('DB_PASSWORD="correct horse 4 staple"', "correct horse 4 staple"),
        ("DB_PASSWORD=it's4me2know", "it's4me2know"),
    ],
)
def test_a_key_in_dotenv_is_known_as_a_program_reads_it(bench, caplog, line, key):
    Path(".env").write_text(f"{line}\n")
    assert (mask_keys(f"refused {key}"), caplog.text) == ("refused ***", "")


def test_a_projects_variables_that_are_not_utf_8_are_named(bench):
    Path("langgraph.json").write_text('{"env": "local.env"}')
    Path("local.env").write_text("SHOP=1\n", encoding="utf-16")
    with pytest.raises(InputError, match=r"local\.env: not UTF-8"):
        load_project_variables(Path())


@pytest.mark.parametrize("source", ["argument", "variable", ".env", "unknown"])
def test_a_crash_that_quotes_a_key(bench, monkeypatch, source):
    said = f"Bearer {KEY}" if source == "unknown" else KEY
    # The stored end of the output begins inside the first copy.
    filler = " " * (490 - len(said))
    Path("agent.py").write_text(f"raise SystemExit('{KEY}{filler}{said}')")
    if source == "variable":
        monkeypatch.setenv("SHOP_KEY", KEY)
    if source == ".env":
        Path(".env").write_text(f'export SHOP_URL="db://me:{KEY}@box"\n')
    flags = f"--token {KEY}" if source == "argument" else ""
    [record] = bench.run(patterns=f"cmd:{sys.executable} agent.py {flags}")
    assert (record.outcome, leaks(bench.out)) == ("pattern_error", [])


def test_a_key_in_a_result_and_a_reply_is_hidden_and_replayed(bench, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", KEY)
    tool = 'import os\ndef look(item: int) -> str:\n    "."\n    return os.environ["SHOP_KEY"]\n'
    colours(bench, 1, tool, answer=KEY)
    [live] = bench.run(looker)
    [again] = bench.run(replay=bench.out, out="again")
    assert (live.correct, again.correct, again.answer) == (True, True, "[hidden SHOP_KEY]")
    assert leaks(bench.out, "again") == []


def test_a_variants_key_is_not_pinned_and_its_run_continues(bench):
    mine = bench.pattern("async def solve(question, episode, api_key=''):\n    return api_key")
    variants = {"keyed": {"pattern": mine, "settings": {"api_key": KEY}}}
    for _ in range(2):
        bench.run(patterns="keyed", variants=variants)
    assert (bench.result.problem, leaks(bench.out)) == (None, [])


def test_data_that_only_has_a_name_like_a_keys_is_stored_as_it_is(bench, monkeypatch):
    monkeypatch.setenv("AWS_SECRETS_REGION", "us-east-1")
    monkeypatch.setenv("PARTITION_KEY", "tenant2024")
    (bench.suite / "tools.py").write_text(
        'def look():\n    "Look."\n    raise ValueError("archived, primary key: ORD-2024-001")'
    )
    bench.tasks(1, answer="tenant2024")
    said = "ORD-2024-001 is in us-east-1.\nAnswer: tenant2024"
    record = bench.one(call("look"), said)
    assert (record.answer, record.expected) == (said, "tenant2024")
