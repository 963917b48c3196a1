"""Charts of accuracy against cost: each arm's mean cost, and a cap on each episode."""

import math
from collections.abc import Iterator
from itertools import chain, count, cycle
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter
from matplotlib.transforms import Bbox
from rich.cells import cell_len

from patternbench.analysis.summary import ArmSummary, frontier
from patternbench.report import text
from patternbench.report.charts.grids import grid
from patternbench.report.charts.style import FAINT, PICK_INK, colours, frame, range_note, wrap

# Past these, points get numbers and a key in place of their names.
MOST_NAMES, LONGEST_NAME = 16, 40
FEW_POINTS = 6
# Typographic points from a marker's centre to a label that needs no leader line.
NEAREST = 11
# The radius of the ring around the pick.
RING = 10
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


class Pick(NamedTuple):
    label: str
    # A word or two, such as `not sure`.
    confidence: str


def against_tokens(
    arms: list[ArmSummary], caption: list[str], comparable: bool, pick: Pick | None
) -> Axes:
    points = [
        Point(arm, arm.tokens_mean, arm.accuracy, arm.contends and not arm.tokens_lower_bound)
        for arm in arms
        if arm.tokens_mean is not None and arm.accuracy is not None
    ]
    if unknown := [text.name(a) for a in arms if a.tokens_mean is None and a.accuracy is not None]:
        caption = [f"Not drawn, for lack of token counts: {text.listed(unknown)}.", *caption]
    axes = _draw("Accuracy against tokens", points, colours(arms), caption, comparable, pick)
    axes.set_xlabel("Mean tokens per task (fewer is cheaper)")
    return axes


def against_latency(
    arms: list[ArmSummary], caption: list[str], comparable: bool, pick: Pick | None
) -> Axes:
    points = [
        Point(arm, arm.latency_p50_s, arm.accuracy, arm.contends)
        for arm in arms
        if arm.latency_p50_s is not None and arm.accuracy is not None
    ]
    axes = _draw("Accuracy against latency", points, colours(arms), caption, comparable, pick)
    axes.set_xlabel("Median seconds per task")
    return axes


def _key(points: list[Point], has_frontier: bool) -> list[str]:
    """Explain only the marks that the chart has."""
    marks = ["Upright lines: 95% intervals."]
    if has_frontier:
        marks.append("Dashes: the best accuracy for the cost.")
    if any(point.arm.unsure for point in points):
        marks.append("Thick bar: from all unsure answers wrong to all right.")
    if not all(point.arm.contends for point in points):
        marks.append("Hollow: short of tasks, verdicts or token counts, or an upper bound.")
    elif not all(point.firm for point in points):
        marks.append("Hollow: it used at least this many tokens.")
    return marks


def _draw(
    title: str,
    points: list[Point],
    inks: dict[str, str],
    caption: list[str],
    comparable: bool,
    pick: Pick | None,
) -> Axes:
    firm = [(point.cost, point.accuracy) for point in points if point.firm]
    best = [firm[index] for index in frontier(firm)] if comparable and len(firm) > 1 else []
    # A small figure has large text once it is scaled to half a screen.
    size = (6.4, 3.7) if len(points) <= FEW_POINTS else (8, max(5.2, 0.22 * len(points)))
    axes = frame(title, [" ".join(_key(points, len(set(best)) > 1)), *caption], *size)
    right = 1.25 * (max((point.cost for point in points), default=0) or 1)
    # Low scores get the whole height, so that their labels have room.
    top = min(1, 0.1 + max((point.arm.ci_high or 1 for point in points), default=1))
    axes.set(xlim=(0, right), ylim=(-0.04 * top, 1.04 * top), ylabel="Tasks answered correctly")
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.locator_params(axis="x", nbins=6)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.locator_params(axis="y", steps=[1, 2, 5, 10])
    axes.grid()
    if best:
        costs, scores = zip(*best, strict=True)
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
    _label(axes, points, [str(n + 1) for n in range(len(points))] if keyed else names, pick)
    return axes


def _label(axes: Axes, points: list[Point], labels: list[str], pick: Pick | None) -> None:
    """Put each label at the nearest spot that is clear of every point and every earlier label."""
    scale = axes.figure.dpi / 72
    centres = [axes.transData.transform((point.cost, point.accuracy)) for point in points]
    picked = pick and pick.label
    radii = [RING if point.arm.label == picked else 8 for point in points]
    taken = [Bbox([at, at]).padded(r * scale) for at, r in zip(centres, radii, strict=True)]
    # The pick goes first, and so gets the nearest spot.
    named = zip(points, centres, labels, strict=True)
    for point, (x, y), label in sorted(named, key=lambda one: one[0].arm.label != picked):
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
        if pick and point.arm.label == pick.label:
            note.set(text=f"{label}\nship this ({pick.confidence})", weight="bold", color=PICK_INK)
            axes.scatter(
                point.cost, point.accuracy, (2 * RING) ** 2, "none", edgecolors=PICK_INK, lw=2
            )
        size = note.get_window_extent().padded(1.5 * scale)
        # A label beside another point, or across its interval, may be read as that point's.
        rivals = [_reach(axes, other, scale) for other in points if other is not point]
        for is_choosy, gap, across, up in _spots():
            dx = across * (gap * scale + size.width / 2)
            dy = up * (gap * scale + size.height / 2)
            spot = size.translated(dx, dy)
            inside = all(axes.bbox.contains(*corner) for corner in spot.corners())
            if is_choosy and spot.count_overlaps(rivals):
                continue
            # Once the whole plot is full, the margin is better than an overlap.
            if (inside or gap * scale > axes.bbox.width) and not spot.count_overlaps(taken):
                break
        taken.append(spot)
        note.set(position=(dx / scale, dy / scale), multialignment="left" if dx > 0 else "right")
        if gap > NEAREST or spot.padded(8 * scale).count_overlaps(taken[: len(points)]) > 1:
            edge = (min(max(x, spot.x0), spot.x1), min(max(y, spot.y0), spot.y1))
            end_x, end_y = axes.transData.inverted().transform(edge)
            axes.plot([point.cost, end_x], [point.accuracy, end_y], color=FAINT, linewidth=0.7)


def _reach(axes: Axes, point: Point, scale: float) -> Bbox:
    """Return the box around a point's interval, with a margin."""
    ends = [(point.cost, end or 0) for end in (point.arm.ci_low, point.arm.ci_high)]
    return Bbox(axes.transData.transform(ends)).padded(3 * scale)


def _spots() -> Iterator[tuple[bool, int, float, float]]:
    """Yield whether to be choosy, a gap in points and a direction, in widening rings."""
    for ring, gap in enumerate(chain([NEAREST], count(NEAREST, 7))):
        # Diagonals come first, since they miss the point's own interval.
        for degrees in (45, 135, -45, -135, 0, 180, 20, 160, -20, -160, 90, -90):
            across, up = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
            longer = max(abs(across), abs(up))
            yield ring == 0, gap, across / longer, up / longer * (0.6 if abs(degrees) != 90 else 1)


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
