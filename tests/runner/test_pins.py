"""A finished run is never reused unasked, and an unfinished one never mixes in an edit."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from bench import call
from fake_ollama import reply
from items import TOOL, colours, looker, verdicts

from patternbench import load_runs
from patternbench.errors import InputError
from patternbench.records.store import read_manifest

LOOK = 'def look(item: int) -> str:\n    "The colour."\n    '
BY_NAME = "return __import__('importlib').import_module('shade').COLOUR"


def failing_after(requests, bench):
    return lambda body: (404, "gone") if len(bench.server.requests) > requests else looker(body)


def test_the_same_command_starts_anew_once_a_run_has_finished(bench, monkeypatch):
    colours(bench, 1, f"import os\n{LOOK}return os.environ['COLOUR']")
    runs = []
    for colour in ("blue", "red", "blue"):
        monkeypatch.setenv("COLOUR", colour)
        runs.append((bench.run(looker, out=None)[0].answer, bench.result.folder.name))
    name = runs[0][1]
    assert runs == [("blue", name), ("red", f"{name}-2"), ("blue", f"{name}-3")]
    bench.server.requests.clear()
    assert bench.one(out=Path("runs", f"{name}-2")).answer == "red"
    assert not bench.server.requests


def test_the_same_command_continues_the_last_run_while_it_is_unfinished(bench):
    colours(bench, 2)
    bench.run(looker, out=None)
    assert [r.correct for r in bench.run(failing_after(6, bench), out=None)] == [True, None]
    second = bench.result.folder
    assert not read_manifest(second).finished
    bench.server.requests.clear()
    assert verdicts(bench.run(looker, out=None)) == [True, True]
    assert (bench.result.folder, len(bench.server.requests)) == (second, 2)
    assert read_manifest(second).finished


def tools_file(bench, monkeypatch, colour):
    (bench.suite / "tools.py").write_text(TOOL.replace("blue", colour))
    return {}


def sibling(bench, monkeypatch, colour):
    (bench.suite / "tools.py").write_text(f"import shade\n{LOOK}return shade.COLOUR")
    (bench.suite / "shade.py").write_text(f"COLOUR = {colour!r}")
    return {}


def module_imported_by_name_from_elsewhere(bench, monkeypatch, colour):
    (bench.suite / "tools.py").write_text(LOOK + BY_NAME)
    Path("lib").mkdir(exist_ok=True)
    Path("lib/shade.py").write_text(f"COLOUR = {colour!r}")
    monkeypatch.syspath_prepend(bench.folder / "lib")
    return {}


def module_of_a_pattern(bench, monkeypatch, colour):
    Path("shade.py").write_text(f"COLOUR = {colour!r}")
    asks = "async def solve(question, episode):\n    await episode.model.ainvoke(question)\n"
    asks += "    await episode.model.ainvoke(question)\n    "
    return {"patterns": bench.pattern(asks + BY_NAME)}


def listed_folder(bench, monkeypatch, colour):
    (bench.suite / "tools.py").write_text(f"{LOOK}return open('notes/new/a.txt').read()")
    Path("notes/new").mkdir(parents=True, exist_ok=True)
    Path("notes/new/a.txt").write_text(colour)
    return {"files": "notes"}


def file_of_the_suite(bench, monkeypatch, colour):
    (bench.suite / "tools.py").write_text(f"{LOOK}return open('sums/a.txt').read()")
    (bench.suite / "suite.toml").write_text('files = ["a.txt"]')
    (bench.suite / "a.txt").write_text(colour)
    return {}


EDITS = [
    *(tools_file, sibling, module_imported_by_name_from_elsewhere, module_of_a_pattern),
    *(listed_folder, file_of_the_suite),
]


@pytest.mark.parametrize("write", EDITS)
def test_an_edit_stops_a_run_and_keeps_it_from_being_continued(bench, monkeypatch, write):
    def model(body):
        if len(bench.server.requests) == 3:
            write(bench, monkeypatch, "pink")  # Of the same length, and within the same second.
        return looker(body)

    colours(bench, 3)
    settings = write(bench, monkeypatch, "blue")
    answers = {record.answer for record in bench.run(model, out=None, **settings)}
    assert answers - {None} == {"blue"}
    assert "changed during the run" in bench.result.problem
    begun = bench.result.folder
    assert str(bench.folder) not in (begun / "manifest.json").read_text()
    with pytest.raises(InputError, match="cannot be continued"):
        bench.run(looker, out=begun, **settings)
    assert [record.answer for record in bench.run(out=None, **settings)] == ["pink"] * 3
    assert len(load_runs(begun, bench.result.folder).arms) == 2
    write(bench, monkeypatch, "blue")
    assert verdicts(bench.run(out=begun, **settings)) == [True] * 3


def test_arms_that_share_a_module_all_have_the_same_one(bench):
    def edit(body):
        Path("shade.py").write_text("COLOUR = 'pink'")
        return reply("done")

    Path("shade.py").write_text("COLOUR = 'blue'")
    code = "shade = __import__('shade')\nasync def solve(question, episode):\n"
    code += "    await episode.model.ainvoke(question)\n    return shade.COLOUR"
    records = bench.run(edit, patterns=[bench.pattern(code, name) for name in "ab"])
    assert [record.answer for record in records] == ["blue"]
    assert "shade.py, which pattern a imports, changed" in bench.result.problem


def test_a_module_that_a_tool_writes_and_imports_is_no_edit(bench):
    writes = "open('sums/shade.py', 'w').write(f'COLOUR = \"blue\" # {item}')\n    "
    colours(bench, 3, LOOK + writes + BY_NAME)
    assert (verdicts(bench.run(looker)), bench.result.problem) == ([True] * 3, None)


def test_reading_a_database_in_a_listed_folder_is_no_edit(bench):
    Path("data").mkdir()
    with closing(sqlite3.connect("data/shop.db")) as app:
        app.executescript("PRAGMA journal_mode=WAL; create table items as select 'blue' colour")
    start = "import sqlite3\n_db = sqlite3.connect('data/shop.db')\n"
    colours(bench, 2, f"{start}{LOOK}return _db.execute('select * from items').fetchone()[0]")
    assert verdicts(bench.run(looker, files="data", reuse_worker=True)) == [True] * 2


def test_a_module_is_pinned_even_if_it_crashes_its_worker(bench):
    colours(bench, 1, LOOK + BY_NAME)
    (bench.suite / "shade.py").write_text("import os\nos.abort()")
    bench.run(looker)
    assert list(read_manifest(bench.out).files["suite sums"]) == ["shade.py"]


def test_a_change_that_is_still_in_sqlites_log_is_an_edit(bench):
    def model(body):
        last = body["messages"][-1]
        return reply(last["content"]) if last["role"] == "tool" else call("sql", query=query)

    query = "select colour from items"
    colours(bench, 1)
    with closing(sqlite3.connect("shop.sqlite", isolation_level=None)) as app:
        app.executescript("PRAGMA journal_mode=WAL; create table items as select 'blue' colour")
        app.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        assert verdicts(bench.run(model, data="shop.sqlite")) == [True]
        app.execute("update items set colour = 'red'")
        with pytest.raises(InputError, match=r"data/shop\.sqlite changed"):
            bench.run(data="shop.sqlite")


def test_a_listed_file_must_exist(bench):
    with pytest.raises(InputError, match=r"absent\.txt: no such file or folder"):
        bench.run(files="absent.txt")


def test_a_run_keeps_its_choice_of_reuse_worker(bench):
    bench.run()
    with pytest.raises(InputError, match="reuse_worker was False and is now True"):
        bench.run(reuse_worker=True)
