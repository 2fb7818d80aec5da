"""Prediction intervals from held-out errors, which cover for low and high predictions alike.

Each error is standardised by the bias and the size that are typical of its prediction (Lei et al., 2018), and the
limits are conformal quantiles of those ratios among similar predictions (Boström and Johansson, 2020). The first step
follows what changes smoothly, even in few rows. The second follows what is left, such as skew, where rows are many.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from lineal.numerics.arrays import Array, Codes, Mask
from lineal.schema import saved

MOST_ERRORS = 20_000  # For each outcome of each group. Of more, a random sample is kept.

_MOST_CELLS = 40
_ROWS_A_CELL = 5
_MOST_BINS = 20
_MISSES_A_BIN = 15  # A bin has enough rows that so many are expected outside its limits.
_FEWEST_FOR_TAILS = 4  # With fewer expected outside, the two tails are pooled.
_ROWS_FOR_DEGREE = (50, 200, 800, 2000)  # The fewest rows whose typical error may follow a line, a parabola, and so on.
_ROWS_FOR_BIAS = 200
_STEPS = 30


def conformal_rank(n: float, level: float) -> int:
    """The rank, among `n` held-out scores, that a new one stays within with at least this chance. It may exceed n."""
    return math.ceil((n + 1) * level - 1e-9)


@saved("held_out_errors", "centres sizes biases spreads ratios")
@dataclass(frozen=True, eq=False)
class HeldOutErrors:
    """Errors in cells of similar predictions. They are sorted within a cell, so no row can be told from them."""

    centres: Array  # Each cell's median prediction, rising.
    sizes: Codes
    biases: Array  # The typical error in each cell.
    spreads: Array  # The typical size of an error about that.
    ratios: Array  # Each error, less its bias and over its typical size, cell after cell.

    @staticmethod
    def of(predictions: Array, errors: Array) -> HeldOutErrors:
        order = np.argsort(predictions, kind="stable")
        predictions, errors, n = predictions[order], errors[order], len(order)
        count = min(max(n // _ROWS_A_CELL, 1), _MOST_CELLS)
        starts = np.unique(np.searchsorted(predictions, predictions[np.arange(count) * n // count]))  # Ties stay whole.
        sizes = np.diff(starts, append=n)
        centres = predictions[starts + sizes // 2]
        cells = np.repeat(np.arange(len(sizes)), sizes)
        ranks = (starts + sizes / 2) / n
        biases = np.zeros(len(sizes))
        degree = min(sum(n >= rows for rows in _ROWS_FOR_DEGREE), len(sizes) - 1)
        basis = np.vander(np.log(ranks / (1 - ranks)), degree + 1)
        spreads = _typical_sizes(np.abs(errors), cells, basis)
        if n >= _ROWS_FOR_BIAS:
            medians = np.array(list(map(np.median, np.split(errors, starts[1:]))))
            root = np.sqrt(sizes) / spreads
            biases = basis @ np.linalg.lstsq(basis * root[:, None], medians * root, rcond=None)[0]
            errors = errors - np.interp(predictions, centres, biases)
            spreads = _typical_sizes(np.abs(errors), cells, basis)
        ratios = errors / np.interp(predictions, centres, spreads)
        return HeldOutErrors(centres, sizes, biases, spreads, ratios[np.lexsort((ratios, cells))])

    def margins(self, predictions: Array, level: float) -> Array:
        """What to add to each prediction for its lower limit, and for its upper. NaN if the errors are too few."""
        n, ends = len(self.ratios), np.cumsum(self.sizes)
        count = min(max(int(n * (1 - level) / _MISSES_A_BIN), 1), _MOST_BINS)
        bins = ((ends - self.sizes / 2) * count / n).astype(int)
        bins = _without_small_bins(bins, self.sizes, n / count / 2)
        centres, quantiles = [], []
        for cells in (np.flatnonzero(bins == each) for each in np.unique(bins)):
            centres.append(self.centres[cells[len(cells) // 2]])
            quantiles.append(_quantiles(self.ratios[ends[cells[0]] - self.sizes[cells[0]] : ends[cells[-1]]], level))
        bias, spread = (np.interp(predictions, self.centres, each) for each in (self.biases, self.spreads))
        return np.array([bias + spread * np.interp(predictions, centres, each) for each in np.transpose(quantiles)])


@saved("calibration", "errors method low high is_whole")
@dataclass(frozen=True, eq=False)
class Calibration:
    """The held-out errors of a fit, on the scale of its formula's left side and for rows of weight 1."""

    errors: dict[str, HeldOutErrors]  # By `key`.
    method: str  # Where they came from, such as "10-fold cross-validation".
    low: float = -math.inf  # The least and greatest responses that can occur.
    high: float = math.inf
    is_whole: bool = False  # Whether responses are whole numbers.

    @staticmethod
    def key(member: int, outcome: int, in_new_group: bool) -> str:
        return f"{member} {outcome} {'new' if in_new_group else 'known'}"

    def of_member(self, member: int) -> Calibration:
        """That of one group of a fit by groups, as a fit of its own."""
        start = f"{member} "
        own = {f"0 {key.removeprefix(start)}": each for key, each in self.errors.items() if key.startswith(start)}
        return replace(self, errors=own)

    def limits(
        self, outcome: int, members: Codes, in_new_group: Mask, predictions: Array, unit: Array, level: float
    ) -> Array:
        """The lower and upper limits of each row, whose errors are `unit` times those of a row of weight 1."""
        limits = np.full((2, len(predictions)), np.nan)
        strata = 2 * members + in_new_group
        order = np.argsort(strata, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1) if len(order) else ():
            if errors := self.errors.get(self.key(members[rows[0]], outcome, in_new_group[rows[0]])):
                limits[:, rows] = predictions[rows] + unit[rows] * errors.margins(predictions[rows], level)
        return np.clip(np.rint(limits) if self.is_whole else limits, self.low, self.high) + 0.0


def _quantiles(ratios: Array, level: float) -> tuple[float, float]:
    n = len(ratios)
    if n * (1 - level) >= _FEWEST_FOR_TAILS:
        rank, rising = conformal_rank(n, (1 + level) / 2), np.sort(ratios)
        return rising[n - rank], rising[rank - 1]
    rank = conformal_rank(n, level)
    size = np.sort(np.abs(ratios))[max(rank, 1) - 1] if rank <= n else np.nan
    return -size, size


def _without_small_bins(bins: Codes, sizes: Codes, fewest: float) -> Codes:
    """Ties can leave a bin with few rows. It joins the one before it, or at the start the one after."""
    large = np.flatnonzero(np.bincount(bins, sizes) >= fewest)
    return np.maximum(np.searchsorted(large, bins, side="right") - 1, 0)


def _typical_sizes(sizes: Array, cells: Codes, basis: Array) -> Array:
    """Each cell's mean absolute error, by a gamma regression on the `basis`, which has a row for each cell."""
    capped = np.minimum(sizes, np.quantile(sizes, 0.99))
    if not capped.any():
        return np.ones(len(basis))
    counts = np.bincount(cells)
    means, root = np.bincount(cells, capped / capped.mean()) / counts, np.sqrt(counts)
    basis, _ = np.linalg.qr(basis * root[:, None])
    logarithms = np.zeros(len(basis))
    for _ in range(_STEPS):  # Fisher's scoring, in short steps. Cells without any error stop at a small size.
        step = basis @ (basis.T @ (root * (np.maximum(means, 1e-3) * np.exp(-logarithms) - 1))) / root
        logarithms += step / max(np.abs(step).max(), 1)
    spreads: Array = capped.mean() * np.exp(logarithms)
    return spreads
