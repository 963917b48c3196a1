import ast

import pytest
from click.testing import CliRunner
from fake_ollama import reply
from made_runs import episode, write_run

from patternbench import load_runs
from patternbench.analysis import Findings
from patternbench.cli import cli
from patternbench.report.snippet import snippet
from patternbench.report.write import write_documents


@pytest.mark.parametrize("pattern", ["plan-execute", "mine.py", "short"])
def test_the_recommendation_ends_with_lines_that_repeat_the_episode(bench, monkeypatch, pattern):
    bench.pattern("from patternbench import load_pattern\nsolve = load_pattern('react').solve")
    (bench.folder / "bench.toml").write_text('[variants.short]\npattern = "rewoo"')
    changed = {"seed": 3, "temperature": 0.5, "budget": {"observation_chars": 1}}
    bench.run(patterns=pattern, protocols="text", **changed)
    measured, bench.server.requests = bench.server.requests, []
    printed = CliRunner().invoke(cli, ["recommend", str(bench.out)]).stdout
    code = printed.partition("To use it in your own program:")[2]
    assert "had another" not in code
    monkeypatch.setenv("OLLAMA_HOST", bench.server.url)
    exec(code.replace("Your question", "What is 40 plus 2?"), {"my_tools": [bench.suite]})
    assert bench.server.requests == measured


def test_a_repeated_think_makes_arms_and_the_lines_keep_its_value(bench):
    bench.server.models["fake:latest"] = ["completion", "tools", "thinking"]
    bench.server.chat = lambda body: reply("42" if body["think"] else "7")
    words = bench.command("-p", "direct", "--think", "off", "--think", "on", "--no-checkup")[3:]
    printed = CliRunner().invoke(cli, [*words, "--out", str(bench.out)]).stdout
    right = load_runs(bench.out).episodes.set_index("pattern")["correct"].to_dict()
    assert right == {"direct-think-off": False, "direct-think-on": True}
    assert '    "direct",\n' in printed
    assert '"think": True' in printed
    refused = CliRunner().invoke(cli, ["doctor", "--think", "off", "--think", "on"])
    assert "takes only one" in refused.output


def test_a_file_that_has_a_built_in_name_is_pointed_out(tmp_path):
    lines = snippet(Findings(load_runs(write_run(tmp_path, [episode()]))))
    assert "the run had another react.py" in lines[4]


@pytest.mark.parametrize("fields", [{"correct": False}, {"model": "external", "protocol": "a2a"}])
def test_there_are_no_lines_for_a_useless_or_remote_arm(tmp_path, fields):
    assert snippet(Findings(load_runs(write_run(tmp_path, [episode(**fields)])))) == []


def test_names_stay_text(tmp_path):
    name = '模型"\\\n```\n</code><b>\x1b\u202e'
    findings = Findings(load_runs(write_run(tmp_path, [episode(pattern=name, model=name)])))
    page, markdown = (path.read_text("utf-8") for path in write_documents(findings, {}, tmp_path))
    code = markdown.partition("```python\n")[2].partition("\n```\n")[0]
    made = ast.parse(code).body[1].value
    assert (made.args[0].value, made.keywords[0].value.value) == (f"{name}.py", name)
    assert "</code><b>" not in page
    assert "&lt;/code&gt;&lt;b&gt;" in page.partition("<pre><code>")[2].partition("</pre>")[0]
