"""Charts with a row for each arm, and a figure in each cell."""

import textwrap
from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from rich.cells import cell_len

from patternbench.analysis.breakdown import MEANINGS, Slices
from patternbench.analysis.comparisons import Comparison
from patternbench.analysis.lengths import Lengths
from patternbench.analysis.summary import ArmSummary
from patternbench.report import text
from patternbench.report.charts.style import BASE_FONT, INK, range_note, rows, set_title, wrap

INCHES_PER_CELL = 0.095
LENGTH = "Calls in the task's reference"


def slices(title: str, arms: list[ArmSummary], caption: list[str], found: Slices) -> Axes:
    legend = "Bold: the highest score in its column, which on few tasks may be luck."
    heads = [
        f"{wrap(text.plain(str(name)), 12)}\n({_span(found.tasks[name])})"
        for name in found.accuracy
    ]
    low, high = found.accuracy.round(9), found.accuracy_high.round(9)
    # Bold only where no other arm's unsure answers could pass it.
    rivals = pd.DataFrame([high.drop(index=arm).max() for arm in high.index], high.index)
    best = (low >= rivals) & (low > low.min())
    caption = [legend, *range_note(arms, "A range"), *caption]
    axes = grid(title, caption, _names(arms), heads, low, text.share, bold=best, high=high)
    axes.set_xlabel("Accuracy, with the number of tasks in brackets")
    return axes


def accuracy_by_length(arms: list[ArmSummary], caption: list[str], found: Lengths) -> Axes:
    axes = slices("Accuracy by task length", arms, caption, found)
    axes.set_xlabel(f"{LENGTH}, and the number of tasks")
    return axes


def tokens_by_length(arms: list[ArmSummary], caption: list[str], found: Lengths) -> Axes:
    # A lower bound is passed as a negative number, so that its cell can be marked.
    signed = found.tokens.mask(found.lower_bound, -found.tokens)
    axes = grid(
        "Tokens by task length",
        ["Mean tokens per episode, input and output. An empty cell is not known.", *caption],
        _names(arms),
        list(found.tokens.columns),
        signed,
        lambda mean: text.tokens(abs(mean), mean < 0),
        shade=found.tokens / found.tokens.max().max(),
        colours="Oranges",
    )
    axes.set_xlabel(LENGTH)
    return axes


def causes(arms: list[ArmSummary], caption: list[str], counts: pd.DataFrame) -> Axes:
    heads = [textwrap.fill(name, 10) for name in counts.columns]
    meanings = [f"{name.capitalize()}: {MEANINGS[name]}." for name in counts.columns]
    shares = counts.div([arm.episodes or 1 for arm in arms], axis="index")
    axes = grid(
        "Why episodes fail",
        meanings + caption,
        _names(arms),
        heads,
        counts.where(counts > 0),
        lambda count: f"{count:,.0f}",
        shade=shares / shares.max().max(),
        colours="Oranges",
    )
    axes.set_xlabel("Episodes, each under the first cause that fits")
    return axes


def pairs(arms: list[ArmSummary], caption: list[str], comparisons: list[Comparison]) -> Axes:
    place = {arm.label: number for number, arm in enumerate(arms)}
    wins = np.full((len(arms), len(arms)), np.nan)
    lead, resolved = wins.copy(), np.zeros_like(wins, dtype=bool)
    for found in comparisons:
        a, b = place[found.a], place[found.b]
        wins[a, b], wins[b, a] = found.wins, found.losses
        lead[a, b], lead[b, a] = found.difference, -found.difference
        resolved[a, b], resolved[b, a] = found.lead(found.a)[0] > 0, found.lead(found.b)[0] > 0
        resolved[[a, b], [b, a]] &= found.resolved
    numbers = [str(number + 1) for number in range(len(arms))]
    legend = "Blue: the row leads. Bold: a lead that the paired test supports, after correction."
    axes = grid(
        "Wins and losses",
        [legend, *caption],
        [f"{name}\u2002{number}" for name, number in zip(_names(arms), numbers, strict=True)],
        numbers,
        pd.DataFrame(wins),
        lambda count: f"{count:.0f}",
        shade=pd.DataFrame(0.5 + lead / 2),
        bold=pd.DataFrame(resolved),
        colours="RdBu",
    )
    axes.set_xlabel("Shared tasks on which the row did better than the column")
    return axes


def grid(
    title: str,
    caption: list[str],
    labels: list[str],
    heads: list[str],
    values: pd.DataFrame,
    show: Callable[[float], str],
    *,
    shade: pd.DataFrame | None = None,
    bold: pd.DataFrame | None = None,
    high: pd.DataFrame | None = None,
    colours: str = "Blues",
) -> Axes:
    """Draw a shaded grid of `values`. `shade` runs from 0 to 1, and is `values` unless given.

    With `high`, each cell is a range of shares.
    """
    cells = {place: show(v) for place, v in np.ndenumerate(values.to_numpy(float)) if v == v}
    if high is not None:
        lows, highs = values.to_numpy(float), high.to_numpy(float)
        cells = {at: text.share_range(lows.item(at), highs.item(at)) for at in cells}
    widest = max(cell_len(line) for said in [*heads, *cells.values()] for line in said.split("\n"))
    width = max(4, len(heads) * (0.18 + INCHES_PER_CELL * widest))
    axes = rows(title, caption, labels, width, pitch=0.45)
    depth = (values if shade is None else shade).to_numpy(float)
    edges = np.arange(len(heads) + 1) - 0.5, np.arange(len(labels) + 1) - 0.5
    mesh = axes.pcolormesh(*edges, depth, cmap=colours, vmin=0, vmax=1, ec="white", lw=1)
    for (row, column), said in cells.items():
        red, green, blue, _ = mesh.cmap(depth[row, column])
        axes.text(
            column,
            row,
            said,
            ha="center",
            va="center",
            size=11,
            family=BASE_FONT,
            color="white" if 0.3 * red + 0.6 * green + 0.1 * blue < 0.5 else INK,
            weight="bold" if bold is not None and bold.iat[row, column] else "normal",
            in_layout=False,
        )
    axes.set_xticks(range(len(heads)), heads, size=11)
    axes.tick_params(axis="x", length=0, labeltop=True, labelbottom=False)
    set_title(axes, title, 14 * max(head.count("\n") + 1 for head in heads))
    axes.xaxis.labelpad = 12
    axes.spines[:].set_visible(False)
    return axes


def _names(arms: list[ArmSummary]) -> list[str]:
    return [text.name(arm) for arm in arms]


def _span(counts: pd.Series) -> str:
    least, most = counts[counts > 0].min(), counts.max()
    return f"{least:,}-{most:,}" if least < most else f"{most:,}"
