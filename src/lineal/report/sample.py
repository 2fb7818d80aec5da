"""The rows that plots show. One pass keeps an even sample of them, and all the most extreme."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.fit.base import Fit
from lineal.inference.averages import Predictors
from lineal.models.pls.fit import PLSFit
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.rows.design import require_columns
from lineal.rows.grouping import Subset, taken
from lineal.rows.new_rows import NewRows, read_new
from lineal.rows.reader import Reader
from lineal.rows.request import run_of
from lineal.sources.columns import as_series, as_text
from lineal.sources.source import Needs, Source, Table

MOST_ROWS = 10_000
TAIL = 100  # So many of the largest values of each diagnostic are kept, and of the smallest residuals.
MOST_COLUMNS = 200  # The columns of a wider model are not kept.
_THINNED = (*range(10), 14, 22, 35, 60, 99)
_SIGNED = ("weighted", "std_residual")
_SIZES = ("leverage", "cooks_d", "t2", "q")


@dataclass(frozen=True)
class PlotSample:
    """`figures` are `augment`'s, with each row's `row` number, `count`, `weighted` residual and place in a `draw`."""

    figures: Mapping[str, Array]
    columns: pl.DataFrame  # The model's own: numbers as floats, and labels as text.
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
        sentence = f"Shown are {MOST_ROWS:,} of {self.rows:,} rows at random, and the most extreme of all."
        return sentence * (len(self.figures["row"]) < self.rows)


def samples(
    fits: Mapping[int, Fit],
    suffixes: Sequence[str],
    source: Source,
    members: tuple[Needs, Callable[[Table], Codes]] | None = None,
) -> dict[int, PlotSample]:
    """For each fit, of the outcomes whose columns end in `suffixes`. `members` tells which fit a row belongs to."""
    fits = {k: fit._detached() for k, fit in fits.items()}
    readers = {k: fit._reader(source, responses=True, weights=True) for k, fit in fits.items()}
    first, reader = next(zip(fits.values(), readers.values(), strict=True))
    needs = {**reader.needs, **(members[0] if members else {})}
    require_columns([*needs, *(name for node in first.encoding.formula.responses for name in node.columns)], source)
    kinds = {name: source.kind(name) for name in needs}

    def on_part(part: Table) -> dict[int, PlotSample]:
        codes, found = members[1](part) if members else None, {}
        for k, fit in fits.items():
            places = np.arange(part.rows) if codes is None else np.flatnonzero(codes == k)
            own = part if codes is None else Subset(taken(part, places), kinds)
            if len(places) and (each := list(_sampled(fit, readers[k], own, part.start + places, suffixes))):
                found[k] = functools.reduce(PlotSample.merge, each)
        return found

    def merged(earlier: dict[int, PlotSample], later: dict[int, PlotSample]) -> dict[int, PlotSample]:
        return earlier | {k: earlier[k].merge(each) if k in earlier else each for k, each in later.items()}

    run = run_of(first.options)
    found = source.reduce(needs, on_part, merged, replace(run, batch_rows=max(run.batch_rows, first._rows_together)))
    if not found:
        raise LinealError("No row of the data has a residual to plot.")
    return found


def _sampled(fit: Fit, reader: Reader, part: Table, positions: Codes, suffixes: Sequence[str]) -> Iterator[PlotSample]:
    names = Predictors(fit.encoding).columns() if len(reader.needs) <= MOST_COLUMNS else []
    names += [name for node in fit.encoding.groups for name in node.columns if name in reader.needs]
    for new in read_new(reader, part, fit.tally, fit._is_extended, fit._rows_together):
        figures, weights = _figures(fit, new, suffixes), new.rows.total_weights
        used = new.complete & np.isfinite(figures[f"residual{suffixes[0]}"]) & (weights is None or weights > 0)
        if not used.any():
            continue
        places = new.rows.position - part.start
        figures |= {"row": positions[places] + 1.0, "draw": _scrambled(positions[places])}
        if not used.all():
            figures, places = {name: x[used] for name, x in figures.items()}, places[used]
        kept, columns = _worth_keeping(figures), {}
        for name in dict.fromkeys(names):
            column = part.columns[name][places[kept]]
            if reader.needs[name] == "label":
                columns[name] = as_text(fit.encoding.labels(name, column))
            else:
                values = fit.encoding.numbers(name, column, part.place)
                columns[name] = as_series(values.astype(float))
        n = float(figures["count"].sum())
        yield PlotSample({name: x[kept] for name, x in figures.items()}, pl.DataFrame(columns), len(places), n)


def _figures(fit: Fit, new: NewRows, suffixes: Sequence[str]) -> dict[str, Array]:
    rows, every = new.rows, dict(fit._augment(new))
    wanted = [name + end for name in ("fitted", "residual", "leverage", "std_residual", "cooks_d") for end in suffixes]
    if isinstance(fit, PLSFit):
        every |= fit._scores(new)
        wanted += ["t2", "q", "score_1", "score_2"]
    figures = {name: every[name] for name in wanted if name in every}
    roots = 1.0 if rows.weights is None else np.sqrt(rows.weights)
    figures |= {f"weighted{end}": every[f"residual{end}"] * roots for end in suffixes}
    return figures | {"count": np.ones(len(rows)) if rows.counts is None else rows.counts}


def _worth_keeping(figures: Mapping[str, Array], ranks: Sequence[int] = range(TAIL)) -> Codes:
    """The rows first in the draw, and those of these `ranks` from each end that is watched."""
    kept = np.zeros(len(figures["draw"]), dtype=bool)
    if len(kept) <= MOST_ROWS:
        return np.arange(len(kept))
    kept[np.argpartition(figures["draw"], MOST_ROWS)[:MOST_ROWS]] = True
    for name, values in figures.items():
        for sign in (1, -1) if name.startswith(_SIGNED) else (-1,) if name.startswith(_SIZES) else ():
            tail = np.argpartition(sign * values, TAIL)[:TAIL]
            kept[tail[np.argsort(sign * values[tail])[list(ranks)]]] = True
    return np.flatnonzero(kept)


def _scrambled(positions: Codes) -> Array:
    """A number that looks random and depends on the position alone, so batches and threads change nothing."""
    bits = (positions.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return bits.astype(float)
