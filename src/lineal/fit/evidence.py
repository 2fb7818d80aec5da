"""What one pass gathers for the checks: the most extreme of all the rows, and a sample of bounded size."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lineal.errors import LinealError
from lineal.fit.base import Fit
from lineal.fit.linear import LinearFit
from lineal.fit.residuals import Residuals, reduce_residuals
from lineal.fit.structure import Structure
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.row_hash import row_hashes
from lineal.sources.source import Source

MOST_COLUMNS = 500  # Beyond this the checks look at the fitted values alone.
_MOST_ROWS = 2**16
_MOST_CELLS = 2**22

Figures: TypeAlias = Mapping[Any, NDArray[Any]]  # Each has an entry, or a row, for each row of the data.


class Extreme(NamedTuple):
    """The row in which some diagnostic is largest."""

    size: float
    position: int
    place: str  # In the source's words.
    cooks_d: float


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows with the lowest draws. A stretch of a series shares one draw, so that neighbours stay together."""

    pieces: list[Figures]
    most: int
    is_whole: bool = True
    last_draw: float = np.inf  # No row with a higher draw can be among them.

    def merge(self, later: Sample) -> Sample:
        last_draw = min(self.last_draw, later.last_draw)
        added = later.pieces
        if last_draw < later.last_draw:
            added = [_taken(each, np.flatnonzero(each["draw"] <= last_draw)) for each in added]
        pieces = self.pieces + [each for each in added if len(each["draw"])]
        merged = Sample(pieces, self.most, self.is_whole and later.is_whole, last_draw)
        return merged.trimmed() if sum(len(each["draw"]) for each in pieces) > 2 * self.most else merged

    def trimmed(self) -> Sample:
        """The same sample as one piece of at most `most` rows."""
        rows = self.pieces[0]
        if len(self.pieces) > 1:
            rows = {name: np.concatenate([each[name] for each in self.pieces]) for name in rows}
        if len(rows["draw"]) <= self.most:
            return Sample([rows], self.most, self.is_whole, self.last_draw)
        kept = np.argsort(rows["draw"], kind="stable")[: self.most]
        return Sample([_taken(rows, np.sort(kept))], self.most, False, rows["draw"][kept[-1]])


@dataclass(frozen=True, eq=False)
class Evidence:
    """One outcome's sample, with totals and extremes over all of its rows."""

    sample: Sample
    totals: Array  # Of the counts, the leverages, the squared `noise`, and the squared residuals and fitted values.
    largest_residual: Extreme  # Over the root of one minus its leverage.
    largest_cooks_d: Extreme | None

    def merge(self, later: Evidence) -> Evidence:
        def larger(*both: Extreme) -> Extreme:
            return max(both, key=lambda each: each.size)

        residual = larger(self.largest_residual, later.largest_residual)
        cooks_d = None
        if self.largest_cooks_d and later.largest_cooks_d:
            cooks_d = larger(self.largest_cooks_d, later.largest_cooks_d)
        return Evidence(self.sample.merge(later.sample), self.totals + later.totals, residual, cooks_d)

    @property
    def is_exact(self) -> bool:
        """Whether the residuals lie within the rounding of the fitted values."""
        return bool(self.totals[3] <= 1e-26 * self.totals[4])


def gather(fit: Fit, source: Source, structure: Structure) -> dict[str, Evidence]:
    """The evidence on each outcome, by the outcome's label."""

    def on_batch(batch: Residuals) -> dict[str, Evidence]:
        outcomes = [(k, suffix) for k, suffix in enumerate(batch.suffixes) if batch.used(suffix).any()]
        common = _common_figures(batch, structure) if outcomes else {}
        return {suffix[1:]: _evidence(batch, k, suffix, common) for k, suffix in outcomes}

    found = reduce_residuals(
        {0: fit}, source, on_batch, Evidence.merge, columns=lambda fit, new: fit._checked(new), also=structure.needs
    )
    if not found:
        raise LinealError("No row of the data has a residual to check.")
    return found


def _common_figures(batch: Residuals, structure: Structure) -> Figures:
    """What is the same for every outcome."""
    rows, encoding = batch.new.rows, batch.fit.encoding
    codes, time, first = structure.codes(batch), structure.times(batch), structure.series[0]
    stretch = np.floor(np.nan_to_num(time) / structure.stretch).astype(np.int64)
    mixed = row_hashes(stretch, 0).astype(np.int64) ^ (0 if first is None else codes[first].astype(np.int64))
    ones = np.ones(len(rows))
    return {
        "draw": row_hashes(mixed, 1).astype(float),
        "position": rows.position,
        "time": time,
        "count": ones if rows.counts is None else rows.counts,
        "weight": ones if rows.weights is None else rows.weights,
        "X": rows.X.dense() if encoding.fixed.width <= MOST_COLUMNS else np.empty((len(rows), 0)),
        **{("group", text): each for text, each in codes.items()},
        **{("effects", k): each.dense() for k, each in enumerate(rows.effects)},
    }


def _evidence(batch: Residuals, outcome: int, suffix: str, common: Figures) -> Evidence:
    """One batch's evidence. Its `noise` is the residual on the scale on which it should be independent and normal."""
    fit, rows, used = batch.fit, batch.new.rows, np.flatnonzero(batch.used(suffix))
    names = ("fitted", "residual", "weight", "leverage", "cooks_d", "normal_residual")
    own = {name: batch.columns[name + suffix] for name in names if name + suffix in batch.columns}
    figures = {**common, **own, "response": rows.response[outcome % rows.responses]}
    if fit.encoding.groups and isinstance(fit, LinearFit):
        figures["fixed"] = fit.coefficients[outcome].predict(rows.X) + (0 if rows.offset is None else rows.offset)
    figures = _taken(figures, used) if len(used) < len(rows) else figures
    weighted = figures["residual"] * np.sqrt(figures["weight"])
    noise = figures["noise"] = np.nan_to_num(figures.get("normal_residual", weighted), posinf=40, neginf=-40)
    has_leverage = "leverage" in own and "normal_residual" not in own
    leverage = figures["leverage"] = np.nan_to_num(figures["leverage"]) if has_leverage else np.zeros(len(used))
    cooks_d = figures.pop("cooks_d", None)

    def largest(sizes: Array) -> Extreme:
        i = int(sizes.argmax())
        place = batch.part.place(int(batch.places[used[i]]))
        return Extreme(float(sizes[i]), int(figures["position"][i]), place, np.nan if cooks_d is None else cooks_d[i])

    summed = (np.ones(len(used)), leverage, noise**2, weighted**2, figures["weight"] * figures["fitted"] ** 2)
    sizes = None if cooks_d is None else np.where(leverage > 1 - 1e-9, np.inf, np.nan_to_num(cooks_d))
    return Evidence(
        Sample([figures], min(_MOST_ROWS, _MOST_CELLS // max(figures["X"].shape[1], 1))),
        np.array([figures["count"] @ each for each in summed]),
        largest(np.abs(noise) / np.sqrt((1 - leverage).clip(1e-9))),
        None if sizes is None else largest(sizes),
    )


def _taken(figures: Figures, rows: Codes) -> dict[Any, Any]:
    """The figures of these rows. Matrices stay in Fortran order."""
    return {name: each.T.take(rows, axis=-1).T for name, each in figures.items()}
