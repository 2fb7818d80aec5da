"""The rows that plots show. One pass keeps an even sample of them, and all the most extreme."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.fit.base import Fit
from lineal.fit.residuals import Membership, Residuals, reduce_residuals
from lineal.inference.averages import Predictors
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.rows.sampling import lowest_draws, row_draws
from lineal.sources.columns import as_series, as_text
from lineal.sources.source import Source

MOST_ROWS = 10_000
TAIL = 100  # So many of the largest values of each diagnostic are kept, and of the smallest residuals.
MOST_COLUMNS = 200  # The columns of a wider model are not kept.
_THINNED = (*range(10), 14, 22, 35, 60, 99)
_FIGURES = ("fitted", "residual", "leverage", "std_residual", "cooks_d", "quantile_residual")
_SIGNED = ("weighted", "std_residual", "quantile_residual")
_SIZES = ("leverage", "cooks_d", "t2", "q")


@dataclass(frozen=True)
class PlotSample:
    """`figures` are `augment`'s, with each row's `row` number, `count`, `weighted` residual and place in a `draw`."""

    figures: Mapping[str, Array]
    columns: pl.DataFrame  # Those that the model reads: numbers as floats, and labels as text.
    rows: int  # Of all from which these were taken.
    n: float

    def merge(self, later: PlotSample) -> PlotSample:
        figures = {name: np.concatenate([x, later.figures[name]]) for name, x in self.figures.items()}
        both = PlotSample(figures, pl.concat([self.columns, later.columns]), self.rows + later.rows, self.n + later.n)
        return both._take(_worth_keeping(figures))

    def thinned(self) -> PlotSample:
        """With ever fewer of the less extreme rows. All of them would look like a second cloud around the first."""
        return self._take(_worth_keeping(self.figures, _THINNED))

    def _take(self, kept: Codes) -> PlotSample:
        figures = {name: x[kept] for name, x in self.figures.items()}
        return replace(self, figures=figures, columns=self.columns[kept] if self.columns.width else self.columns)

    @property
    def is_drawn(self) -> Mask:
        """Which rows were taken by chance, and so stand for the rest."""
        draw = self.figures["draw"]
        return draw <= np.sort(draw)[:MOST_ROWS][-1]

    @property
    def note(self) -> str:
        if len(self.figures["row"]) == self.rows:
            return ""
        return f"Shown are {MOST_ROWS:,} of {self.rows:,} rows at random, and the most extreme of all."


def samples(
    fits: Mapping[int, Fit],
    suffixes: Sequence[str],
    source: Source,
    members: Membership | None = None,
    subject: str | None = None,
) -> dict[int, PlotSample]:
    """A sample for each fit, of the outcomes whose columns end in `suffixes`. `members` gives each row's fit.

    A `subject` is a column that is kept as labels, whether or not the model reads it.
    """

    def summarise(batch: Residuals) -> dict[int, PlotSample]:
        used = batch.used(suffixes[0])
        return {batch.member: _sampled(batch, used, suffixes, subject)} if used.any() else {}

    found = reduce_residuals(
        fits, source, summarise, PlotSample.merge, members, also={subject: "label"} if subject else {}
    )
    if not found:
        raise LinealError("No row of the data has a residual to plot.")
    return found


def _sampled(batch: Residuals, used: Mask, suffixes: Sequence[str], subject: str | None) -> PlotSample:
    places = batch.places
    positions = batch.part_positions[places]
    figures = _figures(batch, suffixes) | {"row": positions + 1.0, "draw": row_draws(positions)}
    if not used.all():
        figures = {name: x[used] for name, x in figures.items()}
        places = places[used]
    kept = _worth_keeping(figures)
    n = float(figures["count"].sum())
    columns = _columns(batch, places[kept], subject)
    return PlotSample({name: x[kept] for name, x in figures.items()}, columns, len(places), n)


def _columns(batch: Residuals, places: Codes, subject: str | None) -> pl.DataFrame:
    """The predictors and groups of these rows of the batch's table."""
    encoding = batch.fit.encoding
    needs = batch.reader.needs
    names = Predictors(encoding).columns() if len(needs) <= MOST_COLUMNS else []
    names = [name for name in (*names, *(name for node in encoding.groups for name in node.columns)) if name in needs]
    names += [subject] if subject else []
    columns = {}
    for name in dict.fromkeys(names):
        column = batch.part.columns[name][places]
        if needs.get(name, "label") == "label":
            columns[name] = as_text(encoding.labels(name, column))
        else:
            numbers = encoding.numbers(name, column, batch.part.place).astype(float)
            if encoding.fills and name in encoding.fills.values:
                numbers = np.nan_to_num(numbers, nan=encoding.fills.values[name])
            columns[name] = as_series(numbers)
    return pl.DataFrame(columns)


def _figures(batch: Residuals, suffixes: Sequence[str]) -> dict[str, Array]:
    rows = batch.new.rows
    every = batch.columns
    wanted = [name + end for name in _FIGURES for end in suffixes]
    figures = {name: every[name] for name in wanted if name in every}
    figures |= batch.fit._plotted_figures(batch.new)
    roots = 1.0 if rows.weights is None else np.sqrt(rows.weights)
    figures |= {f"weighted{end}": every[f"residual{end}"] * roots for end in suffixes}
    return figures | {"count": np.ones(len(rows)) if rows.counts is None else rows.counts}


def _worth_keeping(figures: Mapping[str, Array], ranks: Sequence[int] = range(TAIL)) -> Codes:
    """The rows first in the draw, and those of these `ranks` from each end that is watched."""
    kept = np.zeros(len(figures["draw"]), dtype=bool)
    if len(kept) <= MOST_ROWS:
        return np.arange(len(kept))
    kept[lowest_draws(figures["draw"], MOST_ROWS)] = True
    for name, values in figures.items():
        for sign in _watched_ends(name):
            tail = np.argpartition(sign * values, TAIL)[:TAIL]
            kept[tail[np.argsort(sign * values[tail])[list(ranks)]]] = True
    return np.flatnonzero(kept)


def _watched_ends(name: str) -> tuple[int, ...]:
    """Which extremes of a figure are kept: 1 stands for its smallest values, and -1 for its largest."""
    if name.startswith(_SIGNED):
        return (1, -1)
    return (-1,) if name.startswith(_SIZES) else ()
