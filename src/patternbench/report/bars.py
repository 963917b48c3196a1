"""Charts with a row for each arm: accuracy, latency, tool calls and tokens."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.ticker import PercentFormatter

from patternbench.analysis.summary import ArmSummary
from patternbench.report import text
from patternbench.report.style import INK, colour, frame, wrap


def accuracy(arms: list[ArmSummary], caption: list[str]) -> Axes:
    axes = _rows("Accuracy", "Share of tasks answered correctly, with 95% interval", arms, caption)
    _bars(axes, arms, [arm.accuracy for arm in arms], [text.accuracy(arm) for arm in arms])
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
    axes = _rows("Tool calls", "Mean per episode", arms, caption)
    means = [arm.tool_calls_mean for arm in arms]
    _bars(axes, arms, means, [text.amount(mean) for mean in means])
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
    labels = [wrap(text.name(arm)) for arm in arms]
    lines = max(label.count("\n") + 1 for label in labels)
    pitch = max(0.55 if len(arms) <= 10 else 0.3, 0.22 * lines + 0.08)
    axes = frame(title, caption, 7, pitch * (len(arms) + 0.4))
    axes.set_yticks(range(len(arms)), labels)
    axes.set_ylim(len(arms) - 0.3, -0.7)
    axes.tick_params(axis="y", length=0, pad=8)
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
    """Bars from zero, with their figures in a column to the right, where nothing can cover them."""
    for row, (arm, value, figure) in enumerate(zip(arms, solid, figures, strict=True)):
        if value is not None:
            if pale:
                axes.barh(row, pale[row] or 0, 0.66, color=to_rgba(colour(arm.pattern), 0.35))
            axes.barh(row, value, 0.66, color=colour(arm.pattern))
        shown = "no data" if value is None else figure
        axes.text(1.02, row, shown, va="center", transform=axes.get_yaxis_transform())
    axes.set_xlim(0, 1.03 * (max(value or 0 for value in [*solid, *pale]) or 1))
