"""Users' code behaves as in their own program."""

from pathlib import Path
from textwrap import dedent

import pytest
from bench import call
from items import colours, looker, verdicts

from patternbench.errors import InputError

LOOK = 'def look(item: int) -> str:\n    "The colour."\n'
WORLD = """
    import sqlite3
    class World:
        def __init__(self):
            self._db = sqlite3.connect(":memory:")
        {kind} look(self, item: int) -> str:
            "The colour."
            return self._db.execute("select 'blue'").fetchone()[0]
        def state(self):
            return dict(self._db.execute("select 'n', 1"))
"""


@pytest.mark.parametrize("concurrency", [1, 4])
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_world_is_made_and_used_on_one_thread(bench, kind, concurrency):
    colours(bench, 4, WORLD.format(kind=kind), state={"n": 1})
    assert verdicts(bench.run(looker, concurrency=concurrency)) == [True] * 4


@pytest.mark.parametrize("concurrency", [1, 4])
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_connection_that_is_opened_on_import_works(bench, kind, concurrency):
    code = f"""
        import sqlite3, time
        _db = sqlite3.connect(":memory:")
        {kind} look(item: int) -> str:
            "The colour."
            time.sleep(0.02)
            return _db.execute("select 'blue'").fetchone()[0]
    """
    colours(bench, 4, code)
    assert verdicts(bench.run(looker, concurrency=concurrency)) == [True] * 4


def test_a_tool_that_returns_its_errors_keeps_its_connection(bench):
    code = """
        import sqlite3, time
        _db = sqlite3.connect(":memory:")
        def look(item: int) -> str:
            "The colour."
            time.sleep(0.05)
            try:
                return _db.execute("select 'blue'").fetchone()[0]
            except sqlite3.Error as error:
                return f"Error: {error}"
    """
    colours(bench, 6, code)
    assert verdicts(bench.run(looker, concurrency=3)) == [True] * 6


def test_a_pattern_runs_on_the_thread_that_imported_it(bench):
    code = """
        import sqlite3
        db = sqlite3.connect(":memory:")
        async def solve(question, episode):
            return db.execute("select 42").fetchone()[0]
    """
    assert bench.one(patterns=bench.pattern(code)).correct


def test_another_episodes_blocking_coroutine_is_off_the_clock(bench):
    colours(bench, 4, f"import time\nasync {LOOK}    time.sleep(1)\n    return 'blue'")
    assert verdicts(bench.run(looker, concurrency=4, timeout=3)) == [True] * 4


def test_an_import_that_needs_the_main_thread_works(bench):
    start = "import asyncio, signal\nsignal.signal(signal.SIGUSR1, signal.SIG_DFL)\n"
    start += "asyncio.get_event_loop().run_until_complete(asyncio.sleep(0))\n"
    colours(bench, 1, start + LOOK + "    return 'blue'")
    mine = bench.pattern(start + "async def solve(question, episode): return 'blue'")
    assert verdicts(bench.run(looker, patterns=["react", mine])) == [True, True]


def test_exit_in_an_async_tool_is_one_observation(bench):
    colours(bench, 4, f"import sys\nasync {LOOK}    return sys.exit(1) if item == 1 else 'blue'")
    assert verdicts(bench.run(looker)) == [True, False, True, True]


@pytest.mark.parametrize("reuse", [False, True])
def test_a_change_of_directory_stays_in_its_episode(bench, reuse):
    Path("other").mkdir()
    Path("colour.txt").write_text("blue")
    code = "    if item % 2: os.chdir('other'); return 'blue'\n    return open('colour.txt').read()"
    colours(bench, 6, "import os\n" + LOOK + code)
    assert verdicts(bench.run(looker, out="run", reuse_worker=reuse)) == [True] * 6
    assert Path.cwd() == bench.folder


def test_tools_keep_the_directory_that_their_import_chose(bench):
    start = "import os\nos.chdir(os.path.dirname(__file__))\n"
    colours(bench, 2, start + LOOK + "    return open('colour.txt').read()")
    (bench.suite / "colour.txt").write_text("blue")
    assert verdicts(bench.run(looker, suites="sums", out="run")) == [True] * 2
    assert Path.cwd() == bench.folder


def test_a_machine_that_is_out_of_files_is_not_scored(bench):
    colours(bench, 6, LOOK + "    raise OSError(24, 'Too many open files')")
    assert [(r.correct, r.failure) for r in bench.run(looker)] == [(None, "machine")] * 3
    assert "Too many open files" in bench.result.problem


def observed(bench, code, **arguments):
    (bench.suite / "tools.py").write_text(dedent(code))
    return bench.one(call("look", **arguments), "42").steps[1].content


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("pd.DataFrame({'n': range(100), 'x': 1234567.891})", "\n50,1234567.891\n"),
        ("pd.Series(['a' * 80], ['key'])", f"key,{'a' * 80}"),
        ("{'rows': np.arange(1001) % 10}", '{"rows": [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 0'),
        ("np.array(['2026-01-02'], 'datetime64[ns]')", '["2026-01-02T00'),
        ("(n for n in 'ab')", '["a", "b"]'),
        ("{'b', 'a'}", '["a", "b"]'),
        ("sqlite3.connect(':memory:').execute('select 1, 2')", "[[1, 2]]"),
        ("_Plain()", '{"size": 3}'),
        ("np.float64(1.5)", "1.5"),
        ("pd.Series({2020: 5, 2021: 7})", "2020,5\n2021,7"),
    ],
)
def test_the_model_sees_the_whole_value(bench, value, text):
    code = f"""
        import sqlite3, numpy as np, pandas as pd
        class _Plain:
            def __init__(self): self.size = 3
        def look():
            "Doc."
            return {value}
    """
    assert text in observed(bench, code)


OPTIONAL = """
    from typing import Literal
    def look(city: str | None = None, most: int = 10, cover: Literal["none", "all"] = "all",
             prefix: str = "x"):
        "Doc."
        return repr((city, most, cover, prefix))
"""


@pytest.mark.parametrize("nothing", [None, "", "null", "None", "N/A", "<nil>", [], "無"])
def test_ways_of_writing_no_value(bench, nothing):
    assert observed(bench, OPTIONAL, city=nothing, most=nothing) == "(None, 10, 'all', 'x')"


def test_values_that_only_look_like_none(bench):
    assert observed(bench, OPTIONAL, city=">", cover="none", prefix="") == "('>', 10, 'none', '')"


INJECTED = """
    from typing import Annotated
    from langchain_core.tools import InjectedToolArg, InjectedToolCallId, tool
    from langgraph.prebuilt import InjectedState, ToolRuntime
    {decorator}
    def look(item: str, hidden: {kind}) -> int:
        "Doc."
        return 42
"""


@pytest.mark.parametrize("decorator", ["@tool", ""])
def test_an_argument_from_a_graphs_state_is_refused_by_name(bench, decorator):
    with pytest.raises(InputError, match=r"tools\.py.*look"):
        observed(bench, INJECTED.format(decorator=decorator, kind="Annotated[dict, InjectedState]"))
    assert not bench.server.requests


@pytest.mark.parametrize(
    ("decorator", "kind"), [("@tool", "Annotated[str, InjectedToolCallId]"), ("", "ToolRuntime")]
)
def test_other_injected_arguments_are_filled_in(bench, decorator, kind):
    assert observed(bench, INJECTED.format(decorator=decorator, kind=kind), item="bolt") == "42"


def test_an_injected_argument_with_a_default_works(bench):
    code = INJECTED.format(decorator="@tool", kind="Annotated[str, InjectedToolArg] = ''")
    assert observed(bench, code, item="bolt") == "42"


METHOD = """
    from langchain_core.tools import tool
    class {name}:
        count = 42
        @tool
        def look(self, item: str) -> int:
            "Doc."
            return self.count
"""


def test_a_decorated_method_works_in_a_world_and_is_refused_elsewhere(bench):
    assert observed(bench, METHOD.format(name="World"), item="bolt") == "42"
    with pytest.raises(InputError, match="'look' is a method"):
        observed(bench, METHOD.format(name="Shelf") + "    tools = [Shelf().look]")


def test_callables_that_are_left_out_are_named(bench, caplog):
    (bench.suite / "left_helpers.py").write_text("def sibling(): pass")
    code = """
        from functools import partial
        from statistics import mean
        from typing import Literal
        from left_helpers import sibling
        class Shelf:
            def __call__(self): pass
            def count(self): pass
        shelf, double = Shelf(), partial(pow, 2)
        count = shelf.count
        def look() -> str:
            "Doc."
            return "ok"
    """
    assert observed(bench, code) == "ok"
    named = [message.rpartition(": ")[2] for message in caplog.messages]
    assert named == ["mean, sibling.", "Shelf.", "shelf, double, count."]


def test_a_broken_tool_is_named_early_and_again_in_the_results(bench):
    from patternbench import load_runs
    from patternbench.analysis import Findings
    from patternbench.gate import gate, write_baseline
    from patternbench.report.notes import notes

    colours(bench, 8, LOOK + "    raise ConnectionError(f'no route to /items/{item}')")
    bench.run(looker)
    assert "look failed on all 5 of its calls" in bench.console.export_text()
    assert "look failed on all 8" in " ".join(notes(Findings(load_runs(bench.out))))
    write_baseline(bench.out, "baseline.json")
    assert "look failed on all 8" in str(gate(bench.out, "baseline.json"))
