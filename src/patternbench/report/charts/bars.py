"""Charts with a bar for each arm."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from patternbench.analysis.summary import ArmSummary
from patternbench.report import text
from patternbench.report.charts.style import (
    INK,
    PART_COLOURS,
    colours,
    range_note,
    rows,
    set_title,
    wrap,
)

SPREAD = [0.05, 0.25, 0.5, 0.75, 0.95, 1]


def accuracy(arms: list[ArmSummary], caption: list[str]) -> Axes:
    caption = [*range_note(arms, "A bar's pale end"), *caption]
    axes = _rows("Accuracy", "Share of tasks answered correctly, with 95% interval", arms, caption)
    pale = [arm.accuracy_high for arm in arms] if any(arm.unsure for arm in arms) else []
    _bars(axes, arms, [a.accuracy_low for a in arms], [text.accuracy(a) for a in arms], pale)
    for row, arm in enumerate(arms):
        if arm.ci_low is not None and arm.ci_high is not None:
            ends = [arm.ci_low, arm.ci_high]
            # A white line beneath keeps the interval visible on a dark bar.
            axes.plot(ends, [row, row], "|-", color="white", linewidth=3, markeredgewidth=2.5)
            axes.plot(ends, [row, row], "|-", color=INK, clip_on=False)
    axes.set_xlim(0, 1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return axes


def latency(arms: list[ArmSummary], caption: list[str]) -> Axes:
    measure = "Seconds per episode: median (solid) and 95th percentile (pale)"
    axes = _rows("Latency", measure, arms, caption)
    figures = [f"{text.amount(a.latency_p50_s)} / {text.amount(a.latency_p95_s)} s" for a in arms]
    _bars(axes, arms, [a.latency_p50_s for a in arms], figures, [a.latency_p95_s for a in arms])
    return axes


def tool_calls(arms: list[ArmSummary], caption: list[str]) -> Axes:
    references = {
        row: arm.reference_calls_mean
        for row, arm in enumerate(arms)
        if arm.reference_calls_mean is not None
    }
    if references:
        caption = ["Line: the calls in a task's reference solution, where it has one.", *caption]
    axes = _rows("Tool calls", "Mean calls per episode", arms, caption)
    figures = [text.amount(arm.tool_calls_mean) for arm in arms]
    for row, reference in references.items():
        figures[row] += f" (reference {text.amount(reference)})"
    _bars(axes, arms, [arm.tool_calls_mean for arm in arms], figures)
    for row, reference in references.items():
        axes.vlines(reference, row - 0.45, row + 0.45, color=INK, lw=2, gid=f"reference-{row}")
        axes.set_xlim(right=max(axes.get_xlim()[1], 1.03 * reference))
    return axes


def latency_spread(arms: list[ArmSummary], caption: list[str], episodes: pd.DataFrame) -> Axes:
    legend = "Box: the middle half, and the median. Whiskers: 5th to 95th percentile. ×: slowest."
    axes = _rows("Latency distribution", "Seconds per episode", arms, [legend, *caption])
    ran = episodes[episodes["timed"]].groupby("arm")["latency_s"]
    inks = colours(arms)
    for row, arm in enumerate(arms):
        if arm.label in ran.groups:
            low, q1, median, q3, high, most = ran.get_group(arm.label).quantile(SPREAD)
            ink = inks[arm.pattern]
            axes.plot([low, high], [row, row], "|-", color=ink, zorder=1)
            axes.barh(row, q3 - q1, 0.6, q1, color=ink)
            axes.vlines(median, row - 0.38, row + 0.38, color=INK, linewidth=2)
            axes.plot(most, row, "x", color=ink, clip_on=False)
    axes.set_xlim(0, 1.03 * (ran.max().max() if ran.groups else 0) or 1)
    return axes


def parts(
    title: str,
    measure: str,
    arms: list[ArmSummary],
    caption: list[str],
    table: pd.DataFrame,
    figures: list[str],
) -> Axes:
    """Draw stacked bars of `table`, which has a row for each arm."""
    axes = _rows(title, measure, arms, caption)
    if len(table.columns) > len(PART_COLOURS):
        named = table.iloc[:, : len(PART_COLOURS) - 1]
        table = named.assign(**{"(the rest)": table.drop(columns=named.columns).sum(axis=1)})
    table, places = table.fillna(0), range(len(arms))
    starts = table.cumsum(axis=1) - table
    key = []
    for part, ink in zip(table, PART_COLOURS, strict=False):
        axes.barh(places, table[part], 0.66, starts[part], color=ink, edgecolor="white", lw=0.5)
        key.append(Patch(color=ink, label=f" {wrap(text.plain(str(part)), 24)}"))
    _figures(axes, figures)
    axes.set_xlim(0, 1.03 * (table.sum(axis=1).max() or 1))
    set_title(axes, title, 22 * -(-len(key) // 6))
    look = {"fontsize": 11, "handlelength": 1, "handletextpad": 0.1, "borderaxespad": 0.1}
    axes.legend(handles=key, loc="lower left", bbox_to_anchor=(0, 1), ncols=6, **look)
    return axes


def tokens(arms: list[ArmSummary], caption: list[str]) -> Axes:
    axes = _rows("Tokens", "Mean per episode: input (solid) and output (pale)", arms, caption)
    figures = [
        f"{text.tokens(arm.input_tokens_mean, arm.input_tokens_lower_bound)} in, "
        f"{text.tokens(arm.output_tokens_mean, arm.output_tokens_lower_bound)} out"
        for arm in arms
    ]
    _bars(axes, arms, [a.input_tokens_mean for a in arms], figures, [a.tokens_mean for a in arms])
    return axes


def _rows(title: str, measure: str, arms: list[ArmSummary], caption: list[str]) -> Axes:
    axes = rows(title, caption, [text.name(arm) for arm in arms])
    axes.set_xlabel(measure)
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.locator_params(axis="x", nbins=6)
    axes.grid(axis="x")
    return axes


def _bars(
    axes: Axes,
    arms: list[ArmSummary],
    solid: Sequence[float | None],
    figures: list[str],
    pale: Sequence[float | None] = (),
) -> None:
    inks = colours(arms)
    for row, (arm, value) in enumerate(zip(arms, solid, strict=True)):
        if value is not None:
            if pale:
                axes.barh(row, pale[row] or 0, 0.66, color=to_rgba(inks[arm.pattern], 0.35))
            axes.barh(row, value, 0.66, color=inks[arm.pattern], gid=f"bar-{row}")
    _figures(axes, ["no data" if v is None else f for v, f in zip(solid, figures, strict=True)])
    axes.set_xlim(0, 1.03 * (max(value or 0 for value in [*solid, *pale]) or 1))


def _figures(axes: Axes, figures: list[str]) -> None:
    """Write the figures in a column to the right, where nothing can cover them."""
    for row, figure in enumerate(figures):
        axes.text(1.02, row, figure, va="center", transform=axes.get_yaxis_transform())
