"""A canvas that lays out each text once, since a report's charts repeat most of theirs."""

# Matplotlib's Agg backend has no annotations.
# mypy: allow-untyped-calls, no-warn-return-any

from functools import lru_cache
from typing import Any

from matplotlib.backend_bases import GraphicsContextBase
from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

MOST_TEXTS = 4096


@lru_cache(MOST_TEXTS)
def _size(text: str, font: FontProperties, dpi: float) -> tuple[float, float, float]:
    return RendererAgg(1, 1, dpi).get_text_width_height_descent(text, font, ismath=False)


@lru_cache(MOST_TEXTS)
def _outline(text: str, font: FontProperties) -> Path:
    return TextPath((0, 0), text, prop=font)


class Renderer(RendererAgg):
    def get_text_width_height_descent(
        self, s: str, prop: FontProperties, ismath: Any
    ) -> tuple[float, float, float]:
        return _size(s, prop.copy(), self.dpi)

    def draw_text(
        self,
        gc: GraphicsContextBase,
        x: float,
        y: float,
        s: str,
        prop: FontProperties,
        angle: float,
        ismath: Any = False,
        mtext: Any = None,
    ) -> None:
        place = Affine2D().scale(self.dpi / 72).rotate_deg(angle).translate(x, self.height - y)
        gc.set_linewidth(0)
        gc.set_snap(False)
        self.draw_path(gc, _outline(s, prop.copy()), place, gc.get_rgb())


class Canvas(FigureCanvasAgg):
    def get_renderer(self) -> RendererAgg:
        size = *self.get_width_height(physical=True), self.figure.dpi
        last = getattr(self, "renderer", None)
        if last is None or (last.width, last.height, last.dpi) != size:
            self.renderer = Renderer(*size)
        return self.renderer
