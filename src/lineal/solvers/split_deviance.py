"""The deviance of every split of a cross-validation, and its derivatives, from one pass over the rows.

Each split has its own coefficients, and one matrix product gives all their linear predictors.
Split 0 trains on all rows.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.canonical import canonical_sums
from lineal.numerics.double_double import to_float
from lineal.numerics.tiles import self_product
from lineal.rows.folds import Folds
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.runtime.threads import in_parallel
from lineal.solvers.data import ColumnTable, Path
from lineal.solvers.deviance import has_kernel
from lineal.solvers.families import Family
from lineal.solvers.mean_variance import whole_columns
from lineal.solvers.refill import Refill
from lineal.solvers.responses import with_trials
from lineal.solvers.standardised import Scaling

_BATCH_ROWS, _BATCH_CELLS = 4096, 2**18  # The larger, so that a batch is still in cache for its second product.
_WORTH_THREADS = 2**21  # Cells in a pass, where each split counts as so many columns:
_COLUMNS_A_SPLIT = 16
_WORTH_COMPILING = 4000  # Linear predictors in a batch.
_CELLS = 2**18  # Of the held-out predictions that are made at once.


@dataclass(frozen=True, eq=False)
class Batch:
    """Some rows. `X` is a NumPy or SciPy array with a row for each shifted column, the intercept's included."""

    X: Any
    y: Array
    weights: Array
    offset: Array | None
    fold: Codes  # A row for each repeat of the cross-validation.

    @staticmethod
    def of(X: Any, rows: Rows, folds: Folds | None) -> Batch:
        weights = np.ones(len(rows)) if rows.total_weights is None else rows.total_weights
        fold = np.atleast_2d(folds.of(rows)) if folds else np.zeros((1, len(rows)), dtype=np.int16)
        return Batch(X, rows.response[0].copy(), weights, rows.offset, fold)

    def predictors(self, coef: Array) -> Array:
        """η, with a row for each row of `coef`."""
        used = np.flatnonzero(coef.any(axis=0))
        eta: Array = coef[:, used] @ self.X[used] if 4 * len(used) < coef.shape[1] else coef @ self.X
        return np.ascontiguousarray(eta if self.offset is None else eta + self.offset)

    def times(self, values: Array) -> Array:
        """X'v for each row v of `values`."""
        return np.asarray(values @ self.X.T)


class Splits(NamedTuple):
    """For each split: the repeat that it belongs to, and which of the folds it trains on and holds out."""

    repeat: Codes
    trains: Mask
    holds_out: Mask

    @staticmethod
    def of(folds: Folds | None, present: Mask) -> Splits:
        """`present` says which folds of each repeat have rows."""
        every = np.ones(present.shape[1], dtype=bool)
        found = [(0, every, ~every)]
        for repeat, codes in enumerate(map(np.flatnonzero, present)):
            for masks in folds.masks(codes) if folds else ():
                trains, holds_out = (np.isin(np.arange(len(every)), codes[mask]) for mask in masks)
                found.append((repeat, trains, holds_out))
        return Splits(*map(np.array, zip(*found, strict=True)))

    def weights(self, batch: Batch, which: Sequence[int]) -> Array:
        """The rows' weights in each of these splits, which are zero outside its training rows."""
        if len(self.trains) == 1:
            return batch.weights[None]
        if len(batch.fold) == 1:
            return np.asarray(self.trains[list(which)].take(batch.fold[0], axis=1) * batch.weights)
        return np.array([self.trains[k].take(batch.fold[self.repeat[k]]) * batch.weights for k in which])


class Training(NamedTuple):
    """What a split learns from its training rows before any fit."""

    scaling: Scaling
    weight: float
    refill: Refill | None


class Probe(NamedTuple):
    """The coefficients at which a split asks for its sums."""

    split: int
    coef: Array
    with_hessian: bool


class Sums(NamedTuple):
    """The deviance, and the gradient and Hessian of minus half of it. Wide rows give each row's part of the two."""

    deviance: float
    gradient: Array
    hessian: Array | None
    by_row: tuple[Array, Array] | None = None


class SplitRows:
    """The rows of a stream, or of a `table` if they are too wide for a Hessian, divided into splits."""

    def __init__(self, stream: RowStream, table: ColumnTable | None, folds: Folds | None) -> None:
        self.stream = stream
        self.intercept = stream.encoding.fixed.intercept
        self.table = table
        self.batches: list[Batch] | None = None
        if table is None:
            self.shift = stream.reduce(_typical_row, lambda earlier, _: earlier) * whole_columns(stream.encoding.fixed)
            self.shift[: self.intercept] = 0.0
        else:
            self.shift = np.append(np.zeros(int(self.intercept)), table.shift)
        count = folds.count if folds else 1
        row_cells = stream.design.cells() // stream.count_rows() + _COLUMNS_A_SPLIT * count
        self.threads = stream.design.run.threads if row_cells * stream.count_rows() > _WORTH_THREADS else 1
        batch_rows = max(_BATCH_CELLS // row_cells, _BATCH_ROWS)
        self._divide = functools.partial(_batches, shift=self.shift, folds=folds, batch_rows=batch_rows)
        if table is not None:
            X = _with_ones(table.X) if self.intercept else table.X
            self.batches = [Batch.of(X, with_trials(table.rows), folds)]
        elif stream.has_room:
            self.batches = stream.reduce(self._divide, operator.add)
        sizes = self.reduce(lambda batch: np.array([np.bincount(each, batch.weights, count) for each in batch.fold]))
        self.splits = Splits.of(folds, sizes > 0)
        self.held_out_weights: Array = (sizes[self.splits.repeat] * self.splits.holds_out).sum(axis=1)
        self.training = self._training((sizes[self.splits.repeat] * self.splits.trains).sum(axis=1))

    def reduce(self, summarise: Callable[[Batch], Any], merge: Callable[[Any, Any], Any] = operator.add) -> Any:
        """One pass. As for a stream, `summarise` may run on a worker."""
        if self.batches is not None:
            return functools.reduce(merge, in_parallel(summarise, self.batches, self.threads))
        divide = self._divide
        return self.stream.reduce(lambda rows: functools.reduce(merge, map(summarise, divide(rows))), merge)

    def sums(self, family: Family, probes: Sequence[Probe]) -> list[Sums]:
        """The answer to each probe, from one pass."""
        splits = self.splits
        is_wide = self.table is not None
        which = [probe.split for probe in probes]
        coef = np.array([probe.coef for probe in probes])
        curved = [i for i, probe in enumerate(probes) if probe.with_hessian or is_wide]
        all_need_hessians = not is_wide and len(curved) == len(splits.trains) > 2
        is_shared = all_need_hessians and not splits.repeat.any() and (coef == coef[0]).all()

        def summarise(batch: Batch) -> list[Array]:
            with np.errstate(all="ignore"):
                eta = batch.predictors(coef)
                weights = splits.weights(batch, which)
                deviance, score, curvature = _derivatives(family, batch.y, eta, weights)
                if is_wide:
                    return [deviance, batch.times(score), score, curvature]
                if is_shared:
                    return [deviance, batch.times(score), *_hessians_by_fold(batch, curvature[0], splits.trains)]
                return [deviance, batch.times(score), *(gram(batch.X, curvature[i]) for i in curved)]

        deviance, gradient, *rest = self.reduce(summarise, lambda a, b: list(map(operator.iadd, a, b)))
        if is_wide:
            return [Sums(deviance[i], gradient[i], None, (rest[0][i], rest[1][i])) for i in curved]
        hessians = dict(zip(curved, rest, strict=True))
        return [Sums(deviance[i], gradient[i], hessians.get(i)) for i in range(len(probes))]

    def held_out_deviances(self, family: Family, paths: Sequence[Path]) -> Array:
        """A row for each split but the first, from its path of coefficients. A mean out of range makes one infinite."""
        splits = self.splits

        def summarise(batch: Batch) -> Array:
            totals = np.zeros((len(paths), paths[0].beta.shape[1]))
            for k, path in enumerate(paths, 1):
                held_out = np.flatnonzero(splits.holds_out[k].take(batch.fold[splits.repeat[k]]) & (batch.weights > 0))
                X = batch.X if len(path.columns) == batch.X.shape[0] else batch.X[path.columns]
                for rows in np.array_split(held_out, len(held_out) * totals.shape[1] // _CELLS + 1):
                    eta = path.beta.T @ X[:, rows] + (0.0 if batch.offset is None else batch.offset[rows])
                    with np.errstate(all="ignore"):
                        totals[k - 1] += family.deviance(batch.y[rows], eta) @ batch.weights[rows]
            return totals

        totals = self.reduce(summarise)
        return np.where(np.isnan(totals), np.inf, totals)

    def _training(self, totals: Array) -> list[Training]:
        """Each split's scaling, from one pass. `totals` are the weights of their training rows."""
        splits = self.splits
        first = int(self.intercept)

        def summarise(batch: Batch) -> Array:
            shares = splits.weights(batch, range(len(totals))) / totals[:, None]
            return np.array([batch.times(shares), replace(batch, X=batch.X * batch.X).times(shares)])

        means, squares = self.reduce(summarise)
        variances = squares - means**2
        variances[variances < 1e-12 * squares] = 0.0
        found = []
        for split, (mean, variance) in enumerate(zip(self.shift + means, variances, strict=True)):
            refill = None
            if split:
                refill, variance = Refill.of(self.stream.encoding, mean, variance, first)
            scaling = Scaling.of(mean[first:], variance[first:], np.zeros(1), self.intercept, standardize=True)
            found.append(Training(scaling, float(totals[split]), refill))
        return found


def gram(X: Any, weights: Array) -> Array:
    """X'WX, for an X with a row for each column."""
    if not isinstance(X, np.ndarray) and 8 * X.nnz > X.shape[0] * X.shape[1]:
        X = X.toarray()
    if isinstance(X, np.ndarray):
        return self_product(X * np.sqrt(weights))
    return np.asarray(((X * weights).tocsr() @ X.T).toarray(order="C"))


def _hessians_by_fold(batch: Batch, weights: Array, trains: Mask) -> Array:
    """Splits that start from the same coefficients sum the Hessians of the same folds."""
    width = batch.X.shape[0]
    hessians = np.zeros((len(trains), width, width))
    for fold in np.unique(batch.fold):
        rows = np.flatnonzero(batch.fold[0] == fold)
        hessian = gram(batch.X[:, rows], weights[rows])
        for split in np.flatnonzero(trains[:, fold]):
            hessians[split] += hessian
    return hessians


def _derivatives(family: Family, y: Array, eta: Array, weights: Array) -> tuple[Array, Array, Array]:
    """For each row of η and of the weights: the deviance, and the weighted scores and curvatures. It overwrites η."""
    if eta.size >= _WORTH_COMPILING and has_kernel(family):
        is_logit = family.link.name == "logit"
        no_slots = np.empty((0, len(y)))
        no_index = no_slots.astype(np.int64)
        unused = np.empty(0)
        curvature = weights.copy()
        sums = [
            canonical_sums(is_logit, no_slots, no_index, unused, each, y, w, unused)
            for each, w in zip(eta, curvature, strict=True)
        ]
        return np.array(sums)[:, 0], eta, curvature
    # A row of weight zero counts for nothing, even if it has no valid mean.
    deviance, score, curvature = (np.where(weights > 0, each * weights, 0.0) for each in family.derivatives(y, eta))
    return deviance.sum(axis=1), score, curvature


def _typical_row(rows: Rows) -> Array:
    """A shift that keeps the digits of columns far from zero. There is none without an intercept."""
    some = rows.X.take(np.arange(31) * (len(rows) - 1) // 30)
    medians: Array = np.sort(some.dense(), axis=0)[15]
    return medians if rows.intercept else np.zeros_like(medians)


def _batches(rows: Rows, shift: Array, folds: Folds | None, batch_rows: int) -> list[Batch]:
    if not len(rows.X.index):
        pieces = [rows.view(slice(start, start + batch_rows)) for start in range(0, len(rows), batch_rows)]
        return [Batch.of(np.subtract(each.X.dense().T, shift[:, None], order="C"), each, folds) for each in pieces]
    from scipy.sparse import csc_array

    X, n = rows.X.shifted(shift), len(rows)
    values = to_float(X.vectors)
    columns = np.vstack([np.broadcast_to(X.places[:, None], (len(X.places), n)), X.index])
    matrix = csc_array((values.T.ravel(), columns.T.ravel(), np.arange(n + 1) * len(values)), (X.width, n))
    return [Batch.of(matrix, rows, folds)]


def _with_ones(X: Any) -> Any:
    ones = np.ones((1, X.shape[1]))
    if isinstance(X, np.ndarray):
        return np.vstack([ones, X])
    from scipy.sparse import csr_array, vstack

    return csr_array(vstack([csr_array(ones), X], format="csr"))
