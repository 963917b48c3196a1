"""Accuracy against a cap on what one episode may spend."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from patternbench.analysis.summary import ArmSummary
from patternbench.report import text
from patternbench.report.charts.grids import grid
from patternbench.report.charts.style import colour, frame, wrap

# Past this, lines are a tangle, and a grid takes their place.
MOST_LINES, MOST_CAPS = 8, 12
MARKERS = "osD^vP<>"


def under_caps(unit: str, arms: list[ArmSummary], caption: list[str], scores: pd.DataFrame) -> Axes:
    title, measure = f"Accuracy under a cap on {unit}", f"Cap on {unit} per episode"
    caption = ["An episode is cut off at the cap; an answer proposed before it stands.", *caption]
    names = [text.name(arm) for arm in arms]
    if len(arms) > MOST_LINES:
        scores = scores.iloc[:, :: -len(scores.columns) // MOST_CAPS].iloc[:, ::-1]
        axes = grid(title, caption, names, [f"{c:,.10g}" for c in scores], scores, text.share)
        axes.set_xlabel(measure)
        return axes
    axes = frame(title, caption, 8.5, 4.5)
    for number, (arm, name) in enumerate(zip(arms, names, strict=True)):
        # Hollow markers of several shapes and sizes keep lines that coincide apart.
        axes.plot(
            scores.loc[arm.label],
            marker=MARKERS[number],
            markersize=9 - 0.6 * number,
            fillstyle="none",
            color=colour(arm.pattern),
            label=f" {wrap(name, 40)}",
        )
    axes.set(xscale="log", ylim=(-0.04, 1.04), xlabel=measure, ylabel="Accuracy")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if scores.shape[1] < 28 else (1,)))
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid()
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), fontsize=11, handletextpad=0.2)
    return axes
