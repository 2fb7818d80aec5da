"""From panels to a figure, and text that matplotlib leaves as it is."""

from __future__ import annotations

import io
import math
import sys
import textwrap
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from lineal.errors import LinealError, counted
from lineal.fit.printing import printable

GREY = "#6b7280"
_PADS = np.array([0.08, 0.07])  # Inches, at the sides and at the top and bottom.
_WIDE_FONTS = (  # For scripts that matplotlib's own font lacks.
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Noto Sans Devanagari", "Noto Sans Thai", "Arial Unicode MS"),
    *("PingFang SC", "Hiragino Sans", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI"),
)


@dataclass(frozen=True)
class Panel:
    """One pair of axes. `notes` say what is shown, and what is left out."""

    draw: Callable[[Axes], None]
    x: str
    y: str
    title: str = ""
    notes: Sequence[str] = ()
    rows: int = 0  # How many labelled rows it must have room for.
    is_wide: bool = False  # Whether it has labels or a legend at its sides.
    scale: str | None = None  # Panels that name the same scale share their limits.
    y_scale: str | None = None  # Likewise, for the vertical axis alone.


class Chart(Figure):
    """A figure that shows itself, whether or not pyplot knows of it."""

    def show(self, warn: bool = True) -> None:
        from matplotlib import pyplot

        if self.canvas.manager is None:  # pyplot adopts a figure only by making it.
            pyplot.figure(FigureClass=lambda **settings: self)  # type: ignore[arg-type]
        pyplot.show()

    def draw(self, renderer: RendererBase) -> None:
        if self.get_layout_engine() is None and len(self.axes) == 1:
            self._fit_margins(renderer)
        super().draw(renderer)

    def _fit_margins(self, renderer: RendererBase) -> None:
        """Let a lone panel fill the figure. A layout engine does the same, but doubles the time of drawing."""
        (ax,), to_shares = self.axes, self.transFigure.inverted()
        inner, outer = ax.bbox.transformed(to_shares), (ax.get_tightbbox(renderer) or ax.bbox).transformed(to_shares)
        low = _PADS * self.dpi / self.transFigure.transform_bbox(Bbox.unit()).size
        high = 1 - 2 * low  # Another last tick may stand out further.
        for text in (each.get_window_extent(renderer).transformed(to_shares) for each in self.texts):
            if text.y1 < 0.5:
                low[1] += text.y1
            else:
                high[1] -= 1 - text.y0
        low, high = low + inner.min - outer.min, high + inner.max - outer.max
        if (low < high).all():
            ax.set_position(Bbox([low, high]))
            ax.set_in_layout(True)

    def _ipython_display_(self) -> None:
        """Once: a notebook would show an open figure again at the end of the cell."""
        self.savefig(picture := io.BytesIO(), format="png", dpi=2 * self.dpi)
        size = {"image/png": {"width": round(self.bbox.width)}}
        sys.modules["IPython.display"].display({"image/png": picture.getvalue()}, metadata=size, raw=True)
        if self.canvas.manager is not None and "inline" in matplotlib.get_backend():
            sys.modules["matplotlib.pyplot"].close(self)


def figure_of(panels: Sequence[Panel], *, standalone: bool = True) -> Figure:
    """A `standalone` figure carries its notes, and joins pyplot where the program uses that."""
    down, across = _grid(panels)
    width = 7.0 if across == 1 else 9.6
    height = 4.2 if len(panels) == 1 else 3.3 if across < 3 else 2.6
    if rows := max(panel.rows for panel in panels):
        height = 1.0 + float(np.interp(rows, [2, 12, 40], [0.9, 3.2, 6.4]))
    foot = _foot(panels, width) if standalone else ""
    settings: dict[str, Any] = {"figsize": (width, down * height + 0.16 * len(foot.splitlines()))}
    is_lone = len(panels) == 1 and not panels[0].is_wide
    settings["layout"] = "none" if is_lone else ConstrainedLayoutEngine(w_pad=_PADS[0], h_pad=_PADS[1])
    pyplot = sys.modules.get("matplotlib.pyplot")
    if standalone and pyplot and threading.current_thread() is threading.main_thread():
        figure: Figure = pyplot.figure(FigureClass=Chart, **settings)
    else:
        figure = Chart(**settings)
    grid, first = figure.add_gridspec(down, across, wspace=0.04, hspace=0.05), dict[str | None, Axes]()
    axes = []
    for k, panel in enumerate(panels):
        like = first.get(panel.scale) if panel.scale else None
        ax = figure.add_subplot(grid[k], sharex=like, sharey=like)
        first.setdefault(panel.scale, ax)
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set_color(GREY)
        ax.tick_params(which="both", color=GREY, labelsize="small")
        if like is None:  # Shared axes share their labels too.
            ax.ticklabel_format(scilimits=(-4, 7), useOffset=False)
            ax.locator_params("x", nbins=6 if across < 3 else 4)
            ax.locator_params("y", nbins=6)
        _draw(panel, ax, 90 // across if across > 1 else 64)
        if like is not None:  # One panel's own limits would hide the rows of another.
            ax.autoscale(axis="y")
        axes.append(ax)
    _match_heights(axes, panels)
    if foot:
        plain(figure.supxlabel(foot, x=0.008, ha="left", size="small", color=GREY))
    return figure


def draw_on(given: Any, panels: Sequence[Panel]) -> Figure:
    """On one axes for each panel. A single subplot is divided among several."""
    axes = list(np.ravel(np.asarray(given, dtype=object)))
    if not axes or not all(isinstance(each, Axes) for each in axes):
        raise LinealError(f"ax must be matplotlib axes, or a list of them; got {given!r:.60}.")
    if len(axes) == 1 < len(panels) and (place := axes[0].get_subplotspec()):
        grid = place.subgridspec(*_grid(panels))
        axes[0].set_subplotspec(grid[0])
        axes += [axes[0].figure.add_subplot(grid[k]) for k in range(1, len(panels))]
    if len(axes) < len(panels):
        raise LinealError(f"This plot has {counted(len(panels), 'panel')}, and ax has {len(axes)}. Pass one for each.")
    for ax, panel in zip(axes, panels, strict=False):
        _draw(panel, ax, 48)
    _match_heights(axes, panels)
    last = axes[_grid(panels)[1] * (_grid(panels)[0] - 1)]
    if foot := _foot(panels, last.bbox.width / last.figure.dpi):
        below = {"xycoords": (last, last.xaxis.label), "xytext": (0, -6), "textcoords": "offset points"}
        plain(last.annotate(foot, (0, 0), va="top", size="small", color=GREY, **below))
    return last.figure.figure


def notes_of(panels: Sequence[Panel]) -> str:
    return " ".join(dict.fromkeys(note for panel in panels for note in panel.notes if note))


def short(text: object, most: int = 32) -> str:
    """Fit to show, and cut in the middle, since names that are alike mostly differ at one end."""
    whole = printable(str(text))
    return whole if len(whole) <= most else f"{whole[: most // 2]}…{whole[most // 2 + 1 - most :]}"


def plain(*texts: Text) -> None:
    """Dollar signs and backslashes stay what they are, and a script that the font lacks takes another."""
    for text in texts:
        text.set(parse_math=False, usetex=False)
        if not text.get_text().isascii():
            text.set_fontfamily([*text.get_fontfamily(), *_fallback_fonts()])


def legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[object], title: str | None = None) -> None:
    """Beside the axes, where it hides nothing."""
    where: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "alignment": "left", "frameon": False}
    sizes: dict[str, Any] = {"fontsize": "small", "title_fontsize": "small", "handlelength": 1.4}
    box = ax.legend(handles, ["-"] * len(handles), title=title and short(title, 20), **where, **sizes)
    for text, label in zip(box.get_texts(), labels, strict=True):  # Matplotlib would drop one that starts with "_".
        text.set_text(short(label, 24))
    plain(box.get_title(), *box.get_texts())


def colour_bar(ax: Axes, colours: Any, label: str) -> None:
    """Beside the axes. Its panel must be `is_wide`."""
    bar = ax.figure.colorbar(colours, ax=ax)
    bar.ax.tick_params(labelsize="small")
    plain(bar.ax.set_ylabel(short(label)))


def _draw(panel: Panel, ax: Axes, letters: int) -> None:
    panel.draw(ax)
    plain(ax.set_xlabel(short(panel.x, letters)), ax.set_ylabel(short(panel.y, min(letters, 40))))
    if panel.title:
        plain(ax.set_title(short(panel.title, letters), loc="left", y=1, size="medium", weight="bold"))


def _match_heights(axes: Sequence[Axes], panels: Sequence[Panel]) -> None:
    """Give the panels of one `y_scale` the same vertical limits, so that a small effect looks small."""
    for name in {panel.y_scale for panel in panels} - {None}:
        alike = [ax for ax, panel in zip(axes, panels, strict=False) if panel.y_scale == name]
        limits = [end for ax in alike for end in ax.get_ylim()]
        for ax in alike if len(alike) > 1 else ():
            ax.set_ylim(min(limits), max(limits))


def _grid(panels: Sequence[Panel]) -> tuple[int, int]:
    across = min(len(panels), 2 if len(panels) == 4 or any(panel.is_wide for panel in panels) else 3)
    return math.ceil(len(panels) / across), across


def _foot(panels: Sequence[Panel], inches: float) -> str:
    return textwrap.fill(printable(notes_of(panels)), max(int(15.5 * inches), 24))


@cache
def _fallback_fonts() -> list[str]:
    installed = {font.name for font in fontManager.ttflist}
    return [name for name in _WIDE_FONTS if name in installed]
