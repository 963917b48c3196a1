import ast
from pathlib import Path

import pytest
from click.testing import CliRunner
from fake_ollama import reply
from made_runs import episode, write_run

from patternbench import load_runs
from patternbench.analysis import Findings
from patternbench.cli import cli
from patternbench.deploy.shipping import ship, ship_with_report
from patternbench.report.write import write_documents


def run_lines(bench, text):
    """Return the requests of the code that `text` holds, and those that were measured."""
    measured, bench.server.requests = bench.server.requests, []
    code = text[text.index("import patternbench") : text.index('question"))') + 11]
    exec(code.replace("Your question", "What is 40 plus 2?"), {})
    for body in [*measured, *bench.server.requests]:
        del body["options"]["seed"]
    return bench.server.requests, measured


@pytest.mark.parametrize("pattern", ["mine.py", "short"])
def test_the_recommendation_ends_with_lines_that_repeat_the_episode(bench, pattern):
    bench.pattern("from patternbench import load_pattern\nsolve = load_pattern('react').solve")
    (bench.folder / "bench.toml").write_text('[variants.short]\npattern = "rewoo"')
    changed = {"seed": 3, "temperature": 0.5, "budget": {"observation_chars": 1}}
    bench.run(patterns=pattern, protocols="text", **changed)
    sent, measured = run_lines(bench, CliRunner().invoke(cli, ["recommend", "run"]).stdout)
    assert sent == measured


def test_a_repeated_think_makes_arms_and_the_lines_keep_its_value(bench):
    bench.server.models["fake:latest"] = ["completion", "tools", "thinking"]
    bench.server.chat = lambda body: reply("42" if body["think"] else "7")
    words = bench.command("-p", "direct", "--think", "off", "--think", "on", "--no-checkup")[3:]
    printed = CliRunner().invoke(cli, [*words, "--out", str(bench.out)]).stdout
    right = load_runs(bench.out).episodes.set_index("pattern")["correct"].to_dict()
    assert right == {"direct-think-off": False, "direct-think-on": True}
    sent, measured = run_lines(bench, printed)
    assert sent == [body for body in measured if body["think"]]
    refused = CliRunner().invoke(cli, ["doctor", "--think", "off", "--think", "on"])
    assert "takes only one" in refused.output


def test_a_report_has_the_file_of_its_own_pick_or_none(bench):
    bench.run()
    findings, out = Findings(load_runs(bench.out)), Path("reports/run")
    _, markdown = write_documents(findings, {}, out, ship_with_report(findings, out))
    assert 'agent(config="reports/run/agent.toml")' in markdown.read_text("utf-8")
    sent, measured = run_lines(bench, markdown.read_text("utf-8"))
    assert sent == measured
    useless = Findings(load_runs(write_run(Path("useless"), [episode(correct=False)])))
    assert not ship_with_report(useless, out).code
    assert not (out / "agent.toml").exists()
    (out / "agent.toml").write_text("mine")
    assert "is kept" in ship_with_report(findings, out).notes[0]
    assert (out / "agent.toml").read_text() == "mine"


def test_a_file_that_has_a_built_in_name_is_not_taken_for_it(tmp_path):
    found = ship(Findings(load_runs(write_run(tmp_path, [episode()]))), None)
    assert not found.code
    assert found.details[1].startswith("pattern: ")


def test_names_stay_text(bench):
    name = '模型"\\\n```\n</code><b>\x1b\u202e'
    bench.run(out=name)
    findings = Findings(load_runs(name))
    written = write_documents(findings, {}, bench.folder, ship(findings, None))
    page, markdown = (path.read_text("utf-8") for path in written)
    code = markdown.partition("```python\n")[2].partition("\n```\n")[0]
    assert ast.parse(code).body[1].value.keywords[0].value.value == name
    assert "</code><b>" not in page
    assert "&lt;/code&gt;&lt;b&gt;" in page.partition("<pre><code>")[2].partition("</pre>")[0]
