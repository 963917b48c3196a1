"""Tools files as users write them, in whole runs."""

import subprocess
from pathlib import Path
from textwrap import dedent

import pytest
from bench import call, script
from made_runs import episode

from patternbench.base.source import load_source
from patternbench.errors import InputError
from patternbench.records.episode import Call, ToolStep
from patternbench.records.tool_failures import broken_tools


def write(name, code):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(dedent(code), encoding="utf-8")
    return path


def observations(record):
    return [step.content for step in record.steps if step.kind == "tool"]


def test_imported_tools_lists_toolkits_and_chinese_names(bench):
    write(
        "mine/shared_kit.py",
        """
        from langchain_core.tools import BaseTool, BaseToolkit, Tool, tool
        @tool
        def imported(text: str) -> str:
            "Doc."
            return "imported " + text
        class Classy(BaseTool):
            description: str = "Doc."
            def _run(self, text: str) -> str:
                return f"{self.name} {text}"
        class Kit(BaseToolkit):
            names: list[str]
            def get_tools(self):
                return [Classy(name=name) for name in self.names]
        """,
    )
    tools = write(
        "mine/我的 工具.py",
        """
        from shared_kit import Kit, Tool, imported
        whole = Kit(names=["kitted"])
        partly = Kit(names=["picked", "left"])
        tools = [imported, partly.get_tools()[0], Tool("old", str.upper, "Doc.")]
        async def 查天氣(城市: str) -> dict:
            "查詢天氣。"
            return {城市: "晴"}
        """,
    )
    calls = [call(name, text="x") for name in ("imported", "kitted", "picked")]
    calls += [call("old", **{"__arg1": "x"}), call("查天氣", 城市="台北")]
    record = bench.one(*calls, "42", tools=tools)
    assert observations(record) == ["imported x", "kitted x", "picked x", "X", '{"台北": "晴"}']
    offered = [tool["function"]["name"] for tool in bench.server.requests[-1]["tools"]]
    assert "left" not in offered


def test_each_folder_imports_its_own_siblings(bench):
    for name in "ab":
        write(f"{name}/own_rates.py", f"RATE = {name!r}")
        write(
            f"{name}/{name}.py", f'import own_rates\ndef {name}():\n "Doc."\n return own_rates.RATE'
        )
    record = bench.one(call("a"), call("b"), "42", tools=["a/a.py", "b/b.py"])
    assert observations(record) == ["a", "b"]


def test_a_changed_sibling_stops_a_run_from_continuing(bench):
    write("mine/own_package/__init__.py", "from .inner import *")
    write("mine/own_package/inner.py", "RATE = 1")
    tools = write("mine/mine.py", 'def f():\n "Doc."\n from own_package import RATE\n return RATE')
    bench.run(tools=tools)
    before = load_source(tools).hash
    write("mine/unrelated.py", "")
    assert load_source(tools).hash == before
    write("mine/own_package/inner.py", "RATE = 2")
    with pytest.raises(InputError, match=r"mine\.py changed"):
        bench.run(tools=tools)


def test_a_sync_tool_is_never_traced(bench):
    tools = write(
        "traced.py",
        """
        from langsmith import get_tracing_context
        def traced() -> str:
            "Doc."
            return str(get_tracing_context()["enabled"])
        """,
    )
    assert observations(bench.one(call("traced"), "42", tools=tools)) == ["False"]


def test_a_hang_on_a_worker_thread_blocks_neither_run_nor_exit(bench):
    write(
        "stuck.py",
        """
        import asyncio, time
        async def stuck() -> None:
            "Doc."
            await asyncio.to_thread(time.sleep, 3600)
        """,
    )
    bench.tasks(2)
    bench.server.chat = script(call("stuck"), "42")
    flags = ["-p", "react", "--tools", "stuck.py", "--timeout", "2", "--out", "out"]
    assert subprocess.run(bench.command(*flags), capture_output=True, timeout=120).returncode == 0
    hung, after = Path("out/episodes.jsonl").read_text().splitlines()
    assert '"timeout"' in hung
    assert '"answered"' in after


def test_a_tool_that_always_fails_is_named(bench):
    calls = [call("misbehave", how=str(number)) for number in range(5)]
    record = bench.one(*calls, call("add", a=40, b=2), "42")
    [warning] = broken_tools([record])
    assert "misbehave failed on all 5 of its calls in sums" in warning
    assert "it broke" in warning
    record.steps[1].error = None
    assert list(broken_tools([record])) == []


def test_a_tool_that_refuses_the_same_few_values_is_not_named():
    def refusals(values):
        for task, value in enumerate(values):
            failed = {"content": f"Error: There is no scan {value}.", "error": "tool_error"}
            yield episode(f"t{task}", steps=[ToolStep(tool="t", arguments={"id": value}, **failed)])

    assert broken_tools(refusals("121212")) == []
    [warning] = broken_tools(refusals("12345"))
    assert "broken" not in warning


@pytest.mark.parametrize(
    ("given", "error", "is_named"),
    [("s{}", "No scan {}.", True), ("x{}", "No scan {}.", False), ("x{}", "Disk full.", True)],
)
def test_refusing_a_value_that_the_reference_lacks_is_no_fault_of_a_tool(given, error, is_named):
    def failure(number):
        value, right = given.format(number), Call(tool="t", arguments={"id": f"s{number}"})
        failed = {"content": error.format(value), "error": "tool_error"}
        step = ToolStep(tool="t", arguments={"id": value}, **failed)
        return episode(f"t{number}", steps=[step], reference=[right])

    assert bool(broken_tools(map(failure, range(5)))) == is_named


@pytest.mark.parametrize("wording", ["cost of {}", "商品{}的价格"])
def test_a_tool_that_fails_on_free_text_is_named_whatever_the_reference_says(wording):
    def failure(number):
        failed = {"content": f"No connection: /search?q=price{number}", "error": "tool_error"}
        step = ToolStep(tool="t", arguments={"query": f"price{number}"}, **failed)
        right = Call(tool="t", arguments={"query": wording.format(number)})
        return episode(f"t{number}", steps=[step], reference=[right])

    [warning] = broken_tools(map(failure, range(5)))
    assert "failed on all 5 of its calls" in warning


def test_a_file_without_tools_is_refused(bench):
    with pytest.raises(InputError, match=r"empty\.py: no tools"):
        bench.run(tools=write("empty.py", "from os.path import join"))
