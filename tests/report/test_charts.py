from itertools import islice

import numpy as np
import pytest
from made_runs import PATTERNS, episode, make_run, write_run
from matplotlib.colors import to_hex
from matplotlib.text import Text

from patternbench.analysis import Findings
from patternbench.analysis.load import load_runs
from patternbench.job.patterns import builtin_patterns
from patternbench.report.charts import draw_charts, style
from patternbench.report.page import page_data

MODELS = [f"hf:HuggingFaceTB/SmolLM{n}-1.7B-Instruct" for n in range(6)]


def charts(run, first=None):
    with style.chart_style(""):
        return dict(islice(draw_charts(Findings(load_runs(run))), first))


@pytest.mark.parametrize("shape", ["one", "five", "thirty", "thirty at one spot"])
def test_labels_do_not_overlap(tmp_path, shape):
    if shape == "thirty at one spot":
        write_run(tmp_path, [episode(pattern=p, model=m) for p in PATTERNS for m in MODELS])
    else:
        patterns = ["react"] if shape == "one" else PATTERNS
        make_run(
            tmp_path, patterns=patterns, models=MODELS[: 6 if shape == "thirty" else 1], tasks=4
        )
    # Only the scatter charts, which come early, depend on where the points are.
    for name, axes in charts(tmp_path, 3 if shape == "thirty at one spot" else None).items():
        axes.figure.draw_without_rendering()
        key = axes.get_legend()
        texts = [*axes.texts, *(key.texts if key else []), axes.xaxis.label, axes._left_title]
        if not axes.get_ylabel():
            texts += axes.get_yticklabels()
        if axes.xaxis.get_tick_params().get("labeltop"):
            texts += axes.get_xticklabels()
        left, low, right, high = np.array([Text.get_window_extent(t).extents for t in texts]).T
        meets = (left[:, None] < right) & (low[:, None] < high)
        assert [(texts[a], texts[b]) for a, b in np.argwhere(np.triu(meets & meets.T, 1))] == [], (
            name
        )


def frontier_of(run):
    drawn = draw_charts(Findings(load_runs(run)))
    lines = next(axes for stem, axes in drawn if stem == "accuracy-vs-tokens").lines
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


def test_there_is_a_colour_for_each_built_in_pattern():
    assert len(set(style.COLOURS)) == len(style.COLOURS) >= len(builtin_patterns())


def test_a_pattern_has_one_colour_in_the_charts_and_the_page(tmp_path):
    # The first arm has no tokens, and so no point in the scatter chart.
    unknown = episode(pattern="mine", input_tokens=None, output_tokens=None)
    run = write_run(tmp_path, [unknown, episode(pattern="rewoo"), episode(pattern="react")])
    shown = [arm["colour"].lower() for arm in page_data(Findings(load_runs(run)))["arms"]]
    drawn = charts(run, 2)
    points, _ = drawn["accuracy-vs-tokens"].get_legend_handles_labels()
    assert "lack of token counts: mine." in drawn["accuracy-vs-tokens"].texts[0].get_text()
    assert len(set(shown)) == 3
    assert [to_hex(bar.get_facecolor()) for bar in drawn["accuracy"].patches] == shown
    assert [to_hex(point.get_color()) for point in points] == shown[1:]


def test_each_model_has_a_shape(tmp_path):
    run = make_run(tmp_path, patterns=("react", "rewoo"), models=("a", "b"))
    points, _ = charts(run)["accuracy-vs-tokens"].get_legend_handles_labels()
    assert [point.get_marker() for point in points] == ["o", "o", "s", "s"]


def test_the_pick_is_named_with_how_sure_it_is_unless_there_is_none(tmp_path):
    def labels(name, correct):
        episodes = [episode(pattern="rewoo", correct=False), episode(correct=correct)]
        axes = charts(write_run(tmp_path / name, episodes), 2)["accuracy-vs-tokens"]
        return {label.get_text() for label in axes.texts[1:]}

    assert labels("one right", True) == {"rewoo", "react\nship this (a guess)"}
    assert labels("none right", False) == {"rewoo", "react"}
