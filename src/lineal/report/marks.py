"""The marks that plots share: points, bands, rows of intervals, and their colours."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from lineal.numerics.arrays import Array, Codes
from lineal.report.canvas import GREY, plain, short
from lineal.sources.times import SECONDS_A_DAY

T = TypeVar("T")

# Okabe and Ito's colours, which colour-blind readers can tell apart; the yellow is left for a brown.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c613c", "#555555")
BLUE, RED = COLOURS[:2]
PALE, FAINT = "#b8bec8", "#7d8896"
MOST_LABELS = 40
DODGE_WIDTH = 0.7  # The share of a row that the marks set side by side in it take up.
_MOST_VECTORS = 1500  # More marks than this are kept as pixels in an SVG or a PDF.
_MOST_RANKS = 400
_CELLS = 50
_BACKING = {"facecolor": "white", "edgecolor": "none", "alpha": 0.75, "pad": 0.6}


def shades(count: int) -> list[str]:
    """Colours for things that have an order."""
    return [to_hex(each) for each in matplotlib.colormaps["viridis"](np.linspace(0.05, 0.85, count))]


def lighter(colours: Sequence[str], share: float) -> Array:
    """The colours mixed with this share of white."""
    return to_rgba_array(list(colours)) * (1 - share) + share


def dates(axis: Axis) -> None:
    """Label an axis, which counts days since 1970, with dates."""
    axis.set_major_locator(locator := AutoDateLocator(maxticks=8, minticks=3))  # type: ignore[no-untyped-call]
    axis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def in_days(values: Any, kind: str | None) -> Any:
    """Timestamps as matplotlib counts them, in days. A column of any other `kind` stays as it is."""
    return values / SECONDS_A_DAY if kind == "timestamp" else values


def logarithmic(ax: Axes, values: Array, along: str = "x") -> None:
    """Make an axis logarithmic if the values span enough, with room for a zero and plain numbers over a short range."""
    positive = values[(values > 0) & np.isfinite(values)]
    if not len(positive) or positive.max() < 6 * positive.min():
        return
    if (values == 0).any():
        (ax.set_xscale if along == "x" else ax.set_yscale)("symlog", linthresh=positive.min())
    elif positive.max() < 300 * positive.min():
        log_axes(ax, **{along: True})
    else:
        ax.set(**{f"{along}scale": "log"})


def log_axes(ax: Axes, *, x: bool = False, y: bool = False) -> None:
    """Make these axes logarithmic, with plain numbers at their ticks."""
    for is_wanted, axis, set_scale in ((x, ax.xaxis, ax.set_xscale), (y, ax.yaxis, ax.set_yscale)):
        if is_wanted:
            set_scale("log")
            axis.set_major_locator(_RoundLogLocator())
            axis.set_major_formatter(FuncFormatter(_plain_number))
            axis.set_minor_locator(NullLocator())


class _RoundLogLocator(LogLocator):
    """Up to about seven round numbers, whether the axis spans many powers of ten or part of one."""

    def tick_values(self, vmin: float, vmax: float) -> Any:
        decades = abs(np.log10(vmax / vmin))
        if decades < 0.8:
            ticks = np.asarray(MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(vmin, vmax))
            return ticks[ticks > 0]
        subs = (1, 2, 5) if decades < 2.2 else (1, 3) if decades < 3.2 else (1,)
        return LogLocator(subs=subs, numticks=8).tick_values(vmin, vmax)


def _plain_number(value: float, _: object) -> str:
    return f"{value:,.10g}" if 1e-4 <= value < 1e9 else f"{value:g}"


def points(ax: Axes, x: Array, y: Array, colours: Any = BLUE) -> None:
    """Draw points, fainter where they crowd, so that a dense core keeps its shape and a lone point stays visible."""
    shown = np.isfinite(x) & np.isfinite(y)
    if not shown.any():
        return
    tints = np.broadcast_to(to_rgba_array(colours), (len(x), 4))[shown]
    x, y = x[shown], y[shown]
    across, up = ax.transScale.transform(np.column_stack([x, y])).T  # Crowding is as it looks, on a log axis too.
    cells = _cell(across) * _CELLS + _cell(up)
    crowds, size = np.bincount(cells)[cells], float(np.interp(np.log10(len(x)), [1.5, 4], [24, 6]))
    is_stamped = len(x) > _MOST_VECTORS and isinstance(colours, str)  # Points of one tint are drawn much quicker.
    crowds = 2 ** np.log2(crowds).round() if is_stamped else crowds
    tints[:, 3] = 0.7 / ((crowds + 1) / 2) ** 0.45
    for rows in (crowds == each for each in np.unique(crowds)) if is_stamped else [np.ones(len(x), dtype=bool)]:
        tint = tints[rows][: 1 if is_stamped else None]
        ax.scatter(x[rows], y[rows], size, tint, linewidths=0, rasterized=len(x) > _MOST_VECTORS, zorder=1.5)


def curve(ax: Axes, x: Any, y: Any, band: Sequence[Any] = (), colour: str = BLUE, **style: Any) -> Line2D:
    """Draw a line, over the shaded `band` between a lower and an upper limit if there is one."""
    if len(band):
        ax.fill_between(x, band[0], band[1], color=colour, alpha=0.2, linewidth=0, zorder=1.8)
    style.setdefault("linewidth", 1.8)
    return ax.plot(x, y, color=colour, **style)[0]


def with_bars(ax: Axes, x: Any, y: Any, band: Sequence[Any] = (), colour: str = BLUE, joined: bool = True) -> Line2D:
    """Draw a dot at each place, on an upright bar for its interval."""
    if len(band):
        ax.vlines(x, band[0], band[1], color=colour, linewidth=1.8, zorder=3)
    style = "o-" if joined else "o"
    return ax.plot(x, y, style, color=colour, markeredgecolor="white", markersize=6.5, linewidth=1.3, zorder=4)[0]


def rule(ax: Axes, *, x: float | None = None, y: float | None = None, dashed: bool = False) -> None:
    """Draw a grey line to compare with, upright at `x` or level at `y`."""
    style: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": "--" if dashed else "-", "zorder": 1.6}
    if x is not None and np.isfinite(x):
        ax.axvline(x, **style)
    if y is not None and np.isfinite(y):
        ax.axhline(y, **style)


def zero_if_near(ax: Axes, upright: bool = False) -> None:
    """Draw a line at zero, unless making room for it would flatten the rest."""
    low, high = ax.get_xlim() if upright else ax.get_ylim()
    margin = (high - low) / 2
    if low - margin < 0 < high + margin:
        rule(ax, x=0 if upright else None, y=None if upright else 0)


def dodges(count: int) -> Array:
    """The offsets that set this many marks side by side within one row."""
    return (np.arange(count) - (count - 1) / 2) * DODGE_WIDTH / count


def intervals(ax: Axes, places: Any, values: Array, band: Sequence[Array] = (), colour: str = BLUE) -> Line2D:
    """Draw a dot for each row, on its interval."""
    if len(band):
        low, high = (np.where(np.isinf(ends), values, ends) for ends in band[:2])
        ax.hlines(places, low, high, color=colour, linewidth=1.6)
        arrow = {"arrowstyle": "->", "color": colour, "linewidth": 1.6, "shrinkA": 0, "shrinkB": 0}
        for edge, row in np.argwhere(np.isinf(band[:2])):  # An unbounded interval runs to the edge of the axes.
            tip, tail = (edge, places[row]), (values[row], places[row])
            ax.annotate("", tip, tail, xycoords=ax.get_yaxis_transform(), textcoords="data", arrowprops=arrow)
    return ax.plot(values, places, "o", color=colour, markersize=5 if len(values) <= 20 else 3.5)[0]


def label_rows(ax: Axes, labels: Sequence[object]) -> None:
    """Label the rows from the top down."""
    ax.set_yticks(range(len(labels)), [short(each) for each in labels])
    ax.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="y", color=PALE, alpha=0.35, linewidth=0.6)
    ax.set_axisbelow(True)
    plain(*ax.get_yticklabels())


def label_categories(ax: Axes, levels: list[str]) -> None:
    """Label the horizontal axis with a factor's levels."""
    is_long = sum(len(level) + 2 for level in levels) > 50
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_long else {}
    ax.set_xticks(range(len(levels)), [short(level, 20) for level in levels], **slanted)
    ax.set_xlim(-0.6, len(levels) - 0.4)
    plain(*ax.get_xticklabels())


def ranked(ax: Axes, labels: pl.Series, values: Array, band: Sequence[Array] = (), by_size: bool = True) -> None:
    """Draw groups from the largest down: by name where they are few, and otherwise by rank.

    Without `by_size`, named groups keep their order.
    """
    order = np.argsort(-values, kind="stable")
    if len(order) <= MOST_LABELS:
        order = order if by_size else np.arange(len(order))
        intervals(ax, np.arange(len(order)), values[order], [each[order] for each in band])
        label_rows(ax, labels.gather(order).to_list())
        return
    ranks = evenly(int(np.isfinite(values).sum()), _MOST_RANKS)
    if len(band):
        ax.hlines(ranks + 1, band[0][order[ranks]], band[1][order[ranks]], color=BLUE, alpha=0.3, linewidth=0.7)
    ax.plot(values[order[ranks]], ranks + 1, "o", color=BLUE, markersize=2)
    ax.yaxis.set_inverted(True)


def ranked_note(count: int, noun: str) -> str:
    return f"{_MOST_RANKS} of {count:,} {noun}s are shown, evenly by rank." if count > _MOST_RANKS else ""


def name_points(ax: Axes, x: Array, y: Array, names: Sequence[object], taken: float = 0.05) -> None:
    """Name each point in turn, on the side that has room, unless an earlier name is in the way."""
    ax.autoscale_view()
    placed: list[Array] = []
    for at, name in zip(zip(x, y, strict=True), names, strict=True):
        place = (ax.transData + ax.transAxes.inverted()).transform(at)
        if np.isfinite(place).all() and all((np.abs(place - other) > (3 * taken, taken)).any() for other in placed):
            step, side = (4, "left") if place[0] < 0.7 else (-4, "right")
            offset: dict[str, Any] = {"xytext": (step, 0), "textcoords": "offset points", "ha": side, "va": "center"}
            plain(ax.annotate(short(name, 24), at, size="x-small", bbox=_BACKING, **offset))
            placed.append(place)


def evenly(count: int, most: int) -> Codes:
    """Up to `most` places among `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def spaced(values: Sequence[T], most: int) -> list[T]:
    """Up to `most` of the values, evenly spaced, with the first and the last."""
    return [values[k] for k in evenly(len(values), most)]


def numbers(table: pl.DataFrame, name: str) -> Array:
    return table[name].cast(pl.Float64).to_numpy()


def places(labels: pl.Series, levels: list[str]) -> Array:
    """Each label's place among the levels; NaN for one that is not there."""
    return labels.cast(pl.Enum(levels), strict=False).to_physical().cast(pl.Float64).to_numpy().copy()


def band_of(table: pl.DataFrame) -> list[Array]:
    """The intervals of a table such as `tidy`'s, where it has any."""
    has_any = "conf_low" in table.columns and table["conf_low"].null_count() < table.height
    return [numbers(table, "conf_low"), numbers(table, "conf_high")] if has_any else []


def _cell(x: Array) -> Codes:
    """Which of `_CELLS` equal parts of their range the values fall in."""
    return ((x - x.min()) / (np.ptp(x) or 1) * (_CELLS - 1)).astype(int)
