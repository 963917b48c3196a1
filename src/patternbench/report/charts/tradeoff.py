"""Charts of accuracy against cost: each arm's mean cost, and a cap on each episode."""

import math
from collections.abc import Iterator
from itertools import count, cycle
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter
from matplotlib.transforms import Bbox
from rich.cells import cell_len

from patternbench.analysis.summary import ArmSummary, frontier
from patternbench.report import text
from patternbench.report.charts.grids import grid
from patternbench.report.charts.style import FAINT, colours, frame, range_note, wrap

# Past these, points get numbers and a key in place of their names.
MOST_NAMES, LONGEST_NAME = 16, 40
# Typographic points from a marker's centre to a label that needs no leader line.
NEAREST = 9
# Colour tells patterns apart, and shape tells models apart.
MARKERS = "os^DvP"

# Past this, lines are unreadable, and a grid replaces them.
MOST_LINES, MOST_CAPS = 8, 12
LINE_MARKERS = "osD^vP<>"


class Point(NamedTuple):
    arm: ArmSummary
    cost: float
    accuracy: float
    # A lower bound, or an unfinished arm, cannot be shown to beat another.
    firm: bool


def against_tokens(arms: list[ArmSummary], caption: list[str], comparable: bool) -> Axes:
    points = [
        Point(arm, arm.tokens_mean, arm.accuracy, arm.contends and not arm.tokens_lower_bound)
        for arm in arms
        if arm.tokens_mean is not None and arm.accuracy is not None
    ]
    measure = "Mean tokens per episode, input and output"
    return _draw("Accuracy against tokens", measure, points, colours(arms), caption, comparable)


def against_latency(arms: list[ArmSummary], caption: list[str], comparable: bool) -> Axes:
    points = [
        Point(arm, arm.latency_p50_s, arm.accuracy, arm.contends)
        for arm in arms
        if arm.latency_p50_s is not None and arm.accuracy is not None
    ]
    measure = "Median seconds per episode"
    return _draw("Accuracy against latency", measure, points, colours(arms), caption, comparable)


def _draw(
    title: str,
    measure: str,
    points: list[Point],
    inks: dict[str, str],
    caption: list[str],
    comparable: bool,
) -> Axes:
    firm = [(point.cost, point.accuracy) for point in points if point.firm]
    best = [firm[index] for index in frontier(firm)] if comparable and len(firm) > 1 else []
    legend = "Bars are 95% intervals."
    if best:
        legend += " Ringed: the Pareto frontier, which no arm beats on both counts."
    if len(firm) < len(points):
        legend += " Hollow: on fewer tasks, an upper bound, or of unknown cost, so not ringed."
    if unsure := range_note([point.arm for point in points], "A thick bar"):
        caption = [*unsure, "Its point takes them to be right as often as the rest.", *caption]
    axes = frame(
        title, [legend, *caption], 8.5, max(4.5, min(6.5, 0.6 * len(points)), 0.22 * len(points))
    )
    right = 1.12 * (max((point.cost for point in points), default=0) or 1)
    # Low scores get the whole height, so that their labels have room.
    top = min(1, 0.1 + max((point.arm.ci_high or 1 for point in points), default=1))
    axes.set(xlim=(0, right), ylim=(-0.04 * top, 1.04 * top), xlabel=measure, ylabel="Accuracy")
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.locator_params(axis="y", steps=[1, 2, 5, 10])
    axes.grid()
    if best:
        costs, scores = zip(*best, strict=True)
        axes.plot(costs, scores, "o", markersize=19, fillstyle="none", color=FAINT, clip_on=False)
        axes.step(costs, scores, "--", where="post", color=FAINT, linewidth=1.2, gid="frontier")

    names = [text.name(point.arm) for point in points]
    keyed = len(names) > MOST_NAMES or any(cell_len(name) > LONGEST_NAME for name in names)
    markers = dict(zip(dict.fromkeys(p.arm.model for p in points), cycle(MARKERS)))
    for number, (arm, cost, accuracy, is_firm) in enumerate(points, 1):
        ink = inks[arm.pattern]
        axes.vlines(
            cost, arm.ci_low or 0, arm.ci_high or 0, color=ink, alpha=0.25 if keyed else 0.5
        )
        if arm.unsure:
            ends = arm.accuracy_low or 0, arm.accuracy_high or 0
            axes.vlines(cost, *ends, color=ink, alpha=0.35, linewidth=8)
        axes.plot(
            cost,
            accuracy,
            marker=markers[arm.model],
            linestyle="none",
            color=ink,
            markersize=10,
            markerfacecolor=ink if is_firm else "white",
            markeredgewidth=1.8,
            clip_on=False,
            zorder=4,
            label=f"{number}\u2002{wrap(names[number - 1])}",
        )
    if keyed:
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), fontsize=10, handletextpad=0.2)
    _label(axes, points, [str(n + 1) for n in range(len(points))] if keyed else names)
    return axes


def _label(axes: Axes, points: list[Point], labels: list[str]) -> None:
    """Put each label at the nearest spot that is clear of every point and every earlier label."""
    scale = axes.figure.dpi / 72
    centres = [axes.transData.transform((point.cost, point.accuracy)) for point in points]
    taken = [Bbox([centre, centre]).padded(8 * scale) for centre in centres]
    for point, (x, y), label in zip(points, centres, labels, strict=True):
        note = axes.annotate(
            label,
            (point.cost, point.accuracy),
            xytext=(0, 0),
            textcoords="offset points",
            ha="center",
            va="center",
            size=11,
            zorder=5,
            bbox={"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.5},
        )
        size = note.get_window_extent().padded(1.5 * scale)
        for gap, across, up in _spots():
            dx = across * (gap * scale + size.width / 2)
            dy = up * (gap * scale + size.height / 2)
            spot = size.translated(dx, dy)
            inside = all(axes.bbox.contains(*corner) for corner in spot.corners())
            # Once the whole plot is full, the margin is better than an overlap.
            if (inside or gap * scale > axes.bbox.width) and not spot.count_overlaps(taken):
                break
        taken.append(spot)
        note.set_position((dx / scale, dy / scale))
        if gap > NEAREST or spot.padded(8 * scale).count_overlaps(taken[: len(points)]) > 1:
            edge = (min(max(x, spot.x0), spot.x1), min(max(y, spot.y0), spot.y1))
            end_x, end_y = axes.transData.inverted().transform(edge)
            axes.plot([point.cost, end_x], [point.accuracy, end_y], color=FAINT, linewidth=0.7)


def _spots() -> Iterator[tuple[int, float, float]]:
    """Yield a gap in points and a direction, in widening rings. Diagonals miss the interval bar."""
    for gap in count(NEAREST, 7):
        for degrees in (45, 135, -45, -135, 0, 180, 20, 160, -20, -160, 90, -90):
            across, up = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
            longer = max(abs(across), abs(up))
            yield gap, across / longer, up / longer * (0.6 if abs(degrees) != 90 else 1)


def under_caps(
    unit: str, arms: list[ArmSummary], caption: list[str], scores: pd.DataFrame, high: pd.DataFrame
) -> Axes:
    title, measure = f"Accuracy under a cap on {unit}", f"Cap on {unit} per episode"
    caption = ["An episode is cut off at the cap; an earlier proposed answer is kept.", *caption]
    caption += range_note(arms, "A range" if len(arms) > MOST_LINES else "A band")
    names = [text.name(arm) for arm in arms]
    if len(arms) > MOST_LINES:
        scores = scores.iloc[:, :: -len(scores.columns) // MOST_CAPS].iloc[:, ::-1]
        heads = [f"{cap:,.10g}" for cap in scores]
        axes = grid(title, caption, names, heads, scores, text.share, high=high[scores.columns])
        axes.set_xlabel(measure)
        return axes
    axes = frame(title, caption, 8.5, 4.5)
    for number, (arm, name) in enumerate(zip(arms, names, strict=True)):
        if arm.unsure:
            band = scores.loc[arm.label], high.loc[arm.label]
            axes.fill_between(scores.columns, *band, color=colours(arms)[arm.pattern], alpha=0.15)
        # Hollow markers of several shapes and sizes keep lines that coincide apart.
        axes.plot(
            scores.loc[arm.label],
            marker=LINE_MARKERS[number],
            markersize=9 - 0.6 * number,
            fillstyle="none",
            color=colours(arms)[arm.pattern],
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
