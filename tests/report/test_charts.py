import json
from itertools import combinations
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from made_runs import PATTERNS, episode, lost, make_run, manifest_for, write_run
from matplotlib.text import Text

from patternbench.analysis.arms import BUILT_IN
from patternbench.analysis.load import load_runs
from patternbench.analysis.summary import summarise
from patternbench.cli.report import report
from patternbench.errors import IncompleteError, InputError
from patternbench.report import style
from patternbench.report.charts import draw_charts
from patternbench.report.write import write_report

MODELS = [f"hf:HuggingFaceTB/SmolLM{n}-1.7B-Instruct" for n in range(6)]


def charts(run):
    runs = load_runs(run)
    with style.chart_style(""):
        return dict(draw_charts(runs, summarise(runs)))


def test_report_writes_charts_and_summary(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(style.font_manager, "findSystemFonts", list)
    episodes = [episode(pattern="模式 $a^$ <b>\x1b"), lost(pattern="rewoo")]
    result = CliRunner().invoke(report, [str(write_run(tmp_path / "週一", episodes))])
    assert result.exit_code == 0, result.exception
    out = tmp_path / "reports" / "週一"
    assert [path.read_bytes()[1:4] for path in out.glob("*.png")] == [b"PNG"] * 6
    assert [ElementTree.parse(p).getroot().tag[-3:] for p in out.glob("*.svg")] == ["svg"] * 6
    arms = json.loads((out / "summary.json").read_bytes())["arms"]
    assert [(arm["accuracy"], arm["pass_hat_k"]) for arm in arms] == [(None, {}), (1, {"1": 1})]
    [message] = caplog.messages
    assert "Noto Sans CJK" in message


@pytest.mark.parametrize("shape", ["one", "five", "thirty", "thirty at one spot"])
def test_labels_do_not_overlap(tmp_path, shape):
    if shape == "thirty at one spot":
        write_run(tmp_path, [episode(pattern=p, model=m) for p in PATTERNS for m in MODELS])
    else:
        patterns = ["react"] if shape == "one" else PATTERNS
        make_run(
            tmp_path, patterns=patterns, models=MODELS[: 6 if shape == "thirty" else 1], tasks=4
        )
    for name, axes in charts(tmp_path).items():
        axes.figure.draw_without_rendering()
        key = axes.get_legend()
        texts = [*axes.texts, *(key.texts if key else []), axes.xaxis.label]
        if "-vs-" not in name:
            texts += axes.get_yticklabels()
        boxes = [(text.get_text(), Text.get_window_extent(text)) for text in texts]
        assert not [(a, b) for (a, x), (b, y) in combinations(boxes, 2) if x.overlaps(y)], name


def frontier_of(run):
    lines = charts(run)["accuracy-vs-tokens"].lines
    return [
        xy for line in lines if line.get_gid() == "frontier" for xy in line.get_xydata().tolist()
    ]


def test_a_lower_bound_is_never_on_the_frontier(tmp_path):
    episodes = [
        episode(pattern="direct", correct=False, input_tokens=40),
        episode(pattern="react"),
        episode(pattern="rewoo", input_tokens=None),
        episode(pattern="reflexion", input_tokens=900),
    ]
    assert frontier_of(write_run(tmp_path, episodes)) == [[50, 0], [110, 1]]


def test_arms_on_different_tasks_have_no_frontier(tmp_path):
    episodes = [episode("a"), episode("b", pattern="rewoo")]
    assert frontier_of(write_run(tmp_path, episodes, plans=[])) == []


def test_each_built_in_pattern_has_a_colour_of_its_own():
    colours = {style.colour(pattern) for pattern in BUILT_IN}
    assert len(colours) == len(BUILT_IN)
    assert colours.isdisjoint(style.OWN_COLOURS)


def test_nothing_to_report_or_nowhere_to_put_it(tmp_path):
    empty = write_run(tmp_path / "a", [], manifest_for([episode()]))
    with pytest.raises(IncompleteError, match="no episodes"):
        write_report(load_runs(empty), tmp_path / "out")
    with pytest.raises(InputError, match="cannot write the report"):
        write_report(load_runs(write_run(tmp_path / "b", [episode()])), empty / "manifest.json")
