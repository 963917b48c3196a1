import pytest
from bench import call, script
from click.testing import CliRunner
from made_runs import episode, write_run

from patternbench.cli.results import show
from patternbench.cli.run import ask
from patternbench.errors import IncompleteError, InputError
from patternbench.records.episode import ToolStep


def printed(command, *arguments):
    arguments = list(map(str, arguments))
    return CliRunner().invoke(command, arguments, env={"COLUMNS": "120"}, catch_exceptions=False)


def test_show_sets_patterns_side_by_side(bench):
    bench.run(patterns=["rewoo", "react"])
    shown = printed(show, bench.out, "t0").stdout
    assert any(0 < line.find("rewoo") < line.find("react") for line in shown.splitlines())
    assert shown.count("Answer: 42") == 2
    assert "Do sums." not in shown
    alone = printed(show, bench.out, "40 PLUS", "-p", "react", "--prompts").stdout
    assert (alone.count("Do sums."), alone.count("Answer: 42")) == (2, 1)


def test_show_keeps_text_as_text(tmp_path):
    steps = [ToolStep(tool="t", content="[/red]\x1b]0;x\x07")]
    write_run(tmp_path, [episode(question="[bold]台北\x1b[2J", steps=steps)])
    shown = printed(show, tmp_path, "s/t0").stdout
    assert r"[bold]台北\x1b[2J" in shown
    assert r"[/red]\x1b]0;x\x07" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["t0"], "2 tasks match 't0'. Try one of .'a/t0', 'b/t0'"),
        (["nope"], "no task matches"),
        (["a/t0", "-p", "rewoo"], "'rewoo' did not run"),
    ],
)
def test_show_says_what_it_cannot_find(tmp_path, arguments, message):
    write_run(tmp_path, [episode(suite="a"), episode(suite="b")])
    with pytest.raises(InputError, match=message):
        printed(show, tmp_path, *arguments)


def where(bench):
    return ["-m", "fake", "--host", bench.server.url]


def test_ask_runs_each_pattern_and_stores_nothing(bench):
    patterns = ["-p", "react", "-p", "rewoo"]
    shown = printed(ask, "40 and 2?", "-s", bench.suite, *patterns, *where(bench)).stdout
    assert shown.count("add(a=40, b=2)\n→ 42") == shown.count("Answer: 42") == 2
    assert shown.index("== react") < shown.index("Answer") < shown.index("== rewoo")
    assert "40 and 2?" in bench.prompt()
    assert [path.name for path in bench.folder.iterdir()] == ["sums"]


def test_ask_shows_each_step_before_the_next_begins(bench, capsys):
    seen, replies = [], script(call("add", a=1, b=2), "3")
    bench.server.chat = lambda body: (seen.append(capsys.readouterr().out), replies(body))[1]
    tools = ["--tools", str(bench.suite / "tools.py")]
    ask.main(["1+2?", "-p", "react", *tools, *where(bench)], standalone_mode=False)
    assert "→ 3" in seen[1]


def test_ask_fails_when_the_server_does(bench):
    bench.server.chat = script((500, "runner died"))
    with pytest.raises(IncompleteError, match="runner died"):
        printed(ask, "1+2?", "-s", bench.suite, *where(bench))


def test_ask_needs_one_suite(bench):
    with pytest.raises(InputError, match="one suite"):
        printed(ask, "1+2?", *where(bench))


@pytest.mark.parametrize(("flags", "shown"), [([], "110"), (["undercounted"], "unknown")])
def test_show_gives_a_token_total_only_if_it_is_whole(tmp_path, flags, shown):
    write_run(tmp_path, [episode(flags=flags)])
    assert f"{shown} tokens" in printed(show, tmp_path, "t0").stdout


def test_ask_leaves_out_a_pattern_that_would_repeat_changes(bench):
    patterns = ["-p", "vote", "-p", "direct"]
    shown = printed(ask, "Cancel it.", "-s", "orders", *patterns, *where(bench)).stdout
    assert ("== direct" in shown, "== vote" in shown) == (True, False)
