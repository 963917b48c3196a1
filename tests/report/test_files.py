"""One report of awkward text, read by a Markdown renderer and a CSV reader."""

import csv
import json
from itertools import islice
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from made_runs import episode, lost, made_episodes, write_run
from markdown_it import MarkdownIt

from patternbench.analysis import Findings
from patternbench.analysis.load import load_runs
from patternbench.cli.results import report
from patternbench.errors import IncompleteError, InputError
from patternbench.records.episode import ModelStep, ToolStep
from patternbench.report import page, write
from patternbench.report.charts import STEMS, draw_charts, style
from patternbench.report.write import write_report

MARKUP = "</script><img src=x onerror=\"document.title='broken'\"> **$a^$** {{7*7}} [x](y) |"
NAME = "模式 $a^$ <b>|*x*"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    steps = [ModelStep(role=NAME, content=MARKUP), ToolStep(tool="sql", content="\x1b[2J台北")]
    odd = {"question": MARKUP, "expected": "007", "tags": [NAME], "suite": "週一"}
    odd["reference_calls"] = 9
    episodes = [
        *made_episodes(patterns=["react", "rewoo"], tasks=3),
        episode("=1+1", pattern=NAME, answer="=cmd()", correct=False, steps=steps, **odd),
        episode("=1+1", answer="-5", **odd),
        lost("=1+1", pattern="rewoo", **odd),
    ]
    write_run(folder / "run", episodes)
    result = CliRunner().invoke(report, [str(folder / "run"), "--out", str(folder / "out")])
    assert result.exit_code == 0, result.exception
    return folder / "out"


def test_every_chart_comes_as_png_and_svg(out):
    for stem in STEMS:
        assert (out / f"{stem}.png").read_bytes()[1:4] == b"PNG"
        assert ElementTree.parse(out / f"{stem}.svg").getroot().tag.endswith("svg")


def test_summary(out):
    summary = json.loads((out / "summary.json").read_bytes())
    assert [arm["pattern"] for arm in summary["arms"]] == ["react", "rewoo", NAME]
    assert summary["arms"][2]["failures"]["wrong answer"] == 1
    assert {"a", "b", "difference", "p_value", "p_adjusted"} <= summary["comparisons"][0].keys()


def test_a_spreadsheet_runs_nothing(out):
    with (out / "episodes.csv").open(encoding="utf-8-sig", newline="") as file:
        *_, wrong, right, gone = csv.DictReader(file)
    assert (wrong["task"], wrong["answer"], wrong["expected"]) == ("'=1+1", "'=cmd()", "'007")
    assert (wrong["question"], wrong["tags"], right["answer"]) == (MARKUP, NAME, "-5")
    assert (gone["correct"], gone["input_tokens"], right["input_tokens"]) == ("", "", "100")


def test_markdown_shows_names_as_they_are(out):
    html = MarkdownIt("commonmark").enable("table").render((out / "report.md").read_text("utf-8"))
    assert "<td>模式 $a^$ &lt;b&gt;|*x* *</td>" in html
    assert "<b>" not in html
    assert "<em>" not in html


def test_the_page_holds_a_bounded_number_of_whole_tasks(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MOST_TRACES", 5)
    huge = [ToolStep(tool="sql", content="x" * 5000)] * 300
    episodes = [
        episode(f"t{n}", pattern=pattern, correct=pattern == "react" or n not in (4, 7), steps=huge)
        for n in range(9)
        for pattern in ("react", "rewoo")
    ]
    data = page.page_data(Findings(load_runs(write_run(tmp_path, episodes))))
    assert [data["episodes"]["task"][row] for row in data["traces"]] == [4, 4, 7, 7]
    assert len(json.dumps(data)) < 4 * 25_000


def test_one_message_names_a_missing_font(monkeypatch, caplog):
    monkeypatch.setattr(style.font_manager, "findSystemFonts", list)
    with style.chart_style("模式"):
        [message] = caplog.messages
    assert "Noto Sans CJK" in message


def test_a_second_report_replaces_each_file_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(write, "draw_charts", lambda found: islice(draw_charts(found), 1))
    run, out = tmp_path / "run", tmp_path / "out"
    write_report(Findings(load_runs(write_run(run, [episode("a")]))), out)
    before = (out / "index.html").read_bytes()
    (out / "suites.png").touch()
    (tmp_path / "opened.html").hardlink_to(out / "index.html")
    written = write_report(Findings(load_runs(write_run(run, [episode("b")]))), out)
    assert (tmp_path / "opened.html").read_bytes() == before != (out / "index.html").read_bytes()
    assert set(out.iterdir()) == set(written)


def test_nothing_to_report_or_nowhere_to_put_it(tmp_path):
    run = write_run(tmp_path / "a", [episode()])
    with pytest.raises(InputError, match="cannot write the report"):
        write_report(Findings(load_runs(run)), run / "manifest.json")
    (run / "episodes.jsonl").write_text("")
    with pytest.raises(IncompleteError, match="no episodes"):
        write_report(Findings(load_runs(run)), tmp_path / "out")
