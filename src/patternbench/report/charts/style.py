"""The look that all charts share: colours, fonts and the frame."""

import logging
import textwrap
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich.cells import cell_len, chop_cells

from patternbench.analysis.summary import ArmSummary
from patternbench.report.charts.canvas import Canvas

# Okabe and Ito's palette, then Paul Tol's: both were made for colour-blind readers.
COLOURS = (
    *("#999999", "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#882255"),
    *("#332288", "#DDCC77", "#117733", "#AA4499", "#999933", "#88CCEE", "#44AA99", "#CC6677"),
)
# For the parts of a bar, which must not be mistaken for patterns: Tol's light palette.
PART_COLOURS = (
    *("#77AADD", "#EE8866", "#EEDD88", "#44BB99"),
    *("#FFAABB", "#DDDDDD", "#99DDFF", "#BBCC33"),
)
INK, FAINT, PICK_INK = "#222222", "#666666", "#00694D"
# The first comes with matplotlib. A browser that lacks it takes the second, which is as wide.
SANS_FONTS = ["DejaVu Sans", "Verdana"]
BASE_FONT = "sans-serif"
DPI = 128
# Run-length coding suits flat colours, and is the quickest.
PNG_OPTIONS = {"compress_type": zlib.Z_RLE}


def range_note(arms: Sequence[ArmSummary], mark: str) -> list[str]:
    """Return the line of a caption that explains the `mark` of unsure answers, if there are any."""
    note = f"{mark} runs from every unsure answer wrong to every one right."
    return [note] if any(arm.unsure for arm in arms) else []


def colours(arms: Sequence[ArmSummary]) -> dict[str, str]:
    """Return each pattern's colour, by its place. Pass all arms, so that all charts agree."""
    return dict(zip(dict.fromkeys(arm.pattern for arm in arms), cycle(COLOURS)))


@contextmanager
def chart_style(names: str) -> Iterator[None]:
    """Draw and save inside this. `names` is all the text from users that the charts will show."""
    fonts, lacking = _fonts_for(names)
    if lacking:
        logging.getLogger(__name__).warning(
            "No installed font has %s, so the PNG charts show boxes there. For Chinese, install "
            "Noto Sans CJK (on Debian or Ubuntu: apt install fonts-noto-cjk) and report again.",
            "".join(sorted(lacking)[:10]),
        )
    settings: dict[Any, Any] = {
        **matplotlib.rcParamsDefault,
        "font.family": fonts,
        "font.sans-serif": SANS_FONTS,
        "font.size": 12,
        "text.parse_math": False,
        # At this resolution hinting is not seen, and it slows every glyph.
        "text.hinting": "no_hinting",
        "text.color": INK,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": FAINT,
        "axes.axisbelow": True,
        "grid.color": "#E5E5E5",
        "legend.frameon": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "patternbench",
    }
    with (
        matplotlib.rc_context(settings),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def _fonts_for(text: str) -> tuple[list[str], set[str]]:
    """Return the font families that draw `text`, and the characters that none has."""

    def absent(path: str, chars: set[str]) -> set[str]:
        font = font_manager.get_font(path)
        return {char for char in chars if not font.get_char_index(ord(char))}

    fonts, lacking = [BASE_FONT], absent(font_manager.findfont(SANS_FONTS[0]), set(text))
    if not lacking:
        return fonts, lacking
    # Ask the system, because matplotlib's cache misses any font installed after it was built.
    paths = font_manager.findSystemFonts()
    for path in sorted(paths, key=lambda p: ("Sans" not in p, "Regular" not in p, p)):
        # Bitmap and damaged fonts cannot be loaded, and macOS's last resort draws only boxes.
        with suppress(RuntimeError, OSError):
            if lacking and "LastResort" not in path and (left := absent(path, lacking)) != lacking:
                font_manager.fontManager.addfont(path)
                fonts.append(font_manager.get_font(path).family_name)
                lacking = left
    return fonts, lacking


def save(axes: Axes, paths: Sequence[Path]) -> None:
    """Write a chart to each file, in the format that its suffix names."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    # Laying out text is most of the work, so it is done once and not again for each file.
    figure.set_dpi(DPI)
    box = figure.get_tightbbox().padded(0.25)
    for path in paths:
        options: dict[str, Any] = {"pil_kwargs": PNG_OPTIONS} if path.suffix == ".png" else {}
        # With no date in them, the same runs give the same files.
        figure.savefig(path, dpi=DPI, bbox_inches=box, metadata={"Date": None}, **options)


def wrap(label: str, width: int = 64) -> str:
    """Break a long label into lines. A Chinese character takes two cells."""
    parts = [label] if cell_len(label) <= width else label.replace(" · ", " ·\n", 1).split("\n")
    return "\n".join(line for part in parts for line in chop_cells(part, width))


def rows(
    title: str, caption: list[str], labels: list[str], width: float = 7, pitch: float = 0.55
) -> Axes:
    """Return a frame with a row for each label, from the top down."""
    labels = [wrap(label) for label in labels]
    lines = max(label.count("\n") + 1 for label in labels)
    pitch = max(pitch if len(labels) <= 10 else 0.3, 0.22 * lines + 0.08)
    axes = frame(title, caption, width, pitch * (len(labels) + 0.4))
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.3, -0.7)
    axes.tick_params(axis="y", length=0, pad=8)
    axes.yaxis.set_label_coords(0, 0)  # It is empty, so no label need be measured to place it.
    return axes


def set_title(axes: Axes, title: str, clearance: float = 0) -> None:
    """Leave `clearance` points under the title. Placing it by measuring would slow every draw."""
    axes.set_title(title, loc="left", size=16, y=1, pad=14 + clearance)


def frame(title: str, caption: list[str], width: float, height: float) -> Axes:
    """Return axes of this size in inches. Saving grows the picture to hold the text around them."""
    figure = Figure(figsize=(width, height))
    Canvas(figure)
    axes = figure.add_axes((0, 0, 1, 1))
    set_title(axes, title)
    axes.annotate(
        "\n".join(textwrap.fill(line, int(max(width, 6) * 14)) for line in caption),
        (0, 0),
        xytext=(0, -48),
        xycoords="axes fraction",
        textcoords="offset points",
        va="top",
        size=10,
        color=FAINT,
        linespacing=1.4,
    )
    return axes
