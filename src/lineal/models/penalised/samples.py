"""The rows to fit and the folds to test on: as moments where the data are tall, and held in memory where wide."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.lazy import cached_property
from lineal.numerics.arrays import EPSILON, Array, Codes, Mask
from lineal.numerics.double_double import to_float
from lineal.rows.design import Design
from lineal.rows.rows import Rows
from lineal.rows.sparse import sparse_predictors
from lineal.solvers.folds import Folds, fold_moments
from lineal.solvers.moments import MAX_COLUMNS, Moments, moments_of
from lineal.solvers.spectrum import Root
from lineal.solvers.standardised import Scaling, Standardised

_FEW_COLUMNS = 256  # Up to this many, moments are cheap whatever the rows.
_MANY_COLUMNS = 2000  # Beyond this many, a matrix of cross-products for each fold takes gigabytes.


class Path(NamedTuple):
    """Coefficients of Z: a row for each of `columns`, the others being zero, and a column per penalty."""

    columns: Codes
    beta: Array

    def whole(self, width: int) -> Array:
        beta = np.zeros((width, self.beta.shape[1]))
        beta[self.columns] = self.beta
        return beta


class Errors(Protocol):
    def __call__(self, path: Path) -> Array:
        """Σ w (y - ŷ)² over some rows, for each penalty."""


class Summarised:
    """Rows known by their moments. Z has unit variance, and its products are means over the rows."""

    def __init__(self, moments: Moments, encoding: Encoding) -> None:
        self.moments, self.encoding = moments, encoding
        self.products = own = Standardised.of(moments, encoding, standardize=True)
        self.scaling, self.weight, self.yy = own.scaling, own.weight, float(own.yy[0, 0])

    def gram(self, columns: Codes) -> tuple[Array, Array]:
        """Z'Z and Z'y on these columns."""
        ZZ = self.products.ZZ
        return np.ascontiguousarray(ZZ if len(columns) == len(ZZ) else ZZ[columns][:, columns]), self.Zy[columns]

    @property
    def Zy(self) -> Array:
        return self.products.Zy[:, 0]

    def correlations(self, path: Path) -> Array:
        """Z'(y - Zβ), with a row per penalty."""
        return self.Zy - path.beta.T @ self.products.ZZ[path.columns]

    def root(self) -> Root:
        return Root.of(self.moments, self.encoding)

    def errors(self, path: Path, held_out: Moments | None = None) -> Array:
        return self.scaling.squared_errors(held_out or self.moments, path.whole(len(self.Zy)))


@dataclass(frozen=True, eq=False)
class Table:
    """`X` has a row per column of the design, less its `shift`; it is a NumPy array or a SciPy CSR array."""

    X: Any
    shift: Array
    y: Array
    weights: Array
    intercept: bool

    @staticmethod
    def of(X: Any, rows: Rows) -> Table:
        """The shift is a typical value: it keeps the digits of a column far from zero, and leaves zeros alone."""
        shift, n = np.zeros(X.shape[0]), len(rows)
        if rows.intercept and isinstance(X, np.ndarray):
            shift = np.median(X[:, np.linspace(0, n - 1, 9).astype(int)], axis=1)
            X = np.subtract(X, shift[:, None], order="C")
        elif rows.intercept and (full := np.diff(X.indptr) > n / 2).any():
            from scipy.sparse import csr_array

            shift[full] = np.median(X[np.flatnonzero(full)].toarray(), axis=1)
            X = X - csr_array(shift[:, None]) @ csr_array(np.ones((1, n)))
        weights = np.ones(n) if rows.total_weights is None else rows.total_weights
        return Table(X, shift, rows.y[0].copy(), weights, rows.intercept)

    @cached_property
    def squares(self) -> Any:
        return self.X * self.X


class Held:
    """Some of a table's rows, with the methods of `Summarised`. It never forms Z, nor Z'Z for all columns."""

    def __init__(self, table: Table, rows: Mask) -> None:
        self.table, self.weight = table, float(table.weights @ rows)
        shares = table.weights * rows / self.weight
        mean, second = table.X @ shares, table.squares @ shares
        variance = second - mean**2
        if len(unsure := np.flatnonzero(variance < 1e-4 * second)):
            values = _dense(table.X[unsure])
            values = values - values[:, [shares.argmax()]]
            variance[unsure] = np.square(values - (values @ shares)[:, None]) @ shares
        first = table.y[shares.argmax()]
        level = np.array([first + (table.y - first) @ shares])
        self.scaling = Scaling.of(table.shift + mean, variance, level, table.intercept, standardize=True)
        self.mean, self.factor = mean * table.intercept, self.scaling.usable / self.scaling.scale
        self.roots = np.sqrt(shares)
        self.y = (table.y - self.scaling.level[0]) * self.roots
        self.yy = float(self.y @ self.y)

    def block(self, columns: Codes) -> tuple[Any, Array]:
        """A and m, where A - m·`roots`' has a row for each of these columns of Z, times the weights' roots."""
        A, factor, mean = self.table.X[columns], self.factor[columns], self.mean[columns]
        if isinstance(A, np.ndarray):
            A -= mean[:, None]
            A *= factor[:, None]
            A *= self.roots
            return A, np.zeros(len(columns))
        A.data = A.data * self.roots[A.indices] * np.repeat(factor, np.diff(A.indptr))
        A.eliminate_zeros()
        return A, mean * factor

    def gram(self, columns: Codes) -> tuple[Array, Array]:
        A, means = self.block(columns)
        G = A @ A.T
        return G if isinstance(G, np.ndarray) else G.toarray(order="C") - means * means[:, None], A @ self.y

    def correlations(self, path: Path) -> Array:
        residuals = self._residuals(path) * self.roots**2
        products = (self.table.X @ residuals.T).T
        return (products - residuals.sum(axis=1, keepdims=True) * self.mean) * self.factor

    def root(self) -> Root:
        A, means = self.block(np.arange(len(self.mean)))
        R, used = A.T if isinstance(A, np.ndarray) else A.T.toarray() - self.roots[:, None] * means, self.roots > 0
        size = np.sqrt(self.weight)
        return Root(self.scaling, R[used] * size, self.y[used] * size, 0.0, is_extended=True)

    def errors(self, path: Path, held_out: Mask | None = None) -> Array:
        return np.square(self._residuals(path)) @ (
            self.table.weights * (self.roots > 0 if held_out is None else held_out)
        )

    def _residuals(self, path: Path) -> Array:
        """Of all the table's rows, with a row per penalty."""
        slopes = path.beta.T * self.factor[path.columns]
        level = self.table.y - self.scaling.level[0] + (slopes @ self.mean[path.columns])[:, None]
        return level - slopes @ self.table.X[path.columns]


Sample = Summarised | Held


class Trial(NamedTuple):
    """One split: the rows to train on, and the errors and total weight of those held out."""

    training: Sample
    errors: Errors
    weight: float


def samples(design: Design, folds: Folds | None, held: tuple[Any, Rows] | None) -> tuple[Sample, Iterator[Trial]]:
    """All rows, and with `folds` each split. They come from `held` if there is one, else from one pass."""
    if held is not None:
        table, rows = Table.of(*held), held[1]
        masks = folds.masks(folds.of(rows)) if folds else ()
        each = ((Held(table, training), held_out) for training, held_out in masks)
        trials = (Trial(own, partial(own.errors, held_out=out), table.weights[out].sum()) for own, out in each)
        return Held(table, np.ones(len(rows), dtype=bool)), trials
    if folds is None:
        return Summarised(moments_of(design), design.encoding), iter(())
    moments = fold_moments(design, folds)
    splits = ((Summarised(training, design.encoding), held_out) for training, held_out in moments.splits())
    trials = (Trial(own, partial(own.errors, held_out=out), out.weight) for own, out in splits)
    return Summarised(moments.total, design.encoding), trials


def row_count(design: Design) -> int:
    """At least the number of complete rows. It takes a pass only where nothing else tells it."""
    if hasattr(design, "tally"):
        return design.tally.used
    return design.source.rows or design.reduce(len, int.__add__)


def is_wide(design: Design) -> bool:
    """Whether the rows take less room than their cross-products would."""
    p = design.encoding.fixed.width
    if p <= _FEW_COLUMNS:
        return False
    cells = row_count(design) * sum(design.encoding.fixed.vector_counts)
    return p > MAX_COLUMNS or cells < p**2 * (30 if p > _MANY_COLUMNS else 1)


def hold(design: Design, wide: bool) -> tuple[Any, Rows] | None:
    """The predictors, a row for each, and the other numbers: always for sparse input, else only if `wide`."""
    if sparse := sparse_predictors(design):
        from scipy.sparse import csr_array

        return csr_array(sparse[0].T), sparse[1]
    if not wide:
        return None
    rows = design.collect("A fit to so many columns")
    X, first = rows.X, int(rows.intercept)
    if not len(X.index):
        return X.dense().T[first:], rows
    from scipy.sparse import coo_array

    columns = np.vstack([np.broadcast_to(X.places[:, None], (len(X.places), len(X))), X.index]).ravel()
    values = to_float(X.vectors)
    matrix = coo_array((values.ravel(), (columns, np.tile(np.arange(len(X)), len(values)))), (X.width, len(X))).tocsr()
    matrix.eliminate_zeros()
    return matrix[first:], rows


def is_flat(sample: Sample) -> bool:
    """Whether the response is constant."""
    return bool(np.sqrt(sample.yy) <= EPSILON * abs(sample.scaling.level[0]))


def _dense(X: Any) -> Array:
    return X if isinstance(X, np.ndarray) else X.toarray()
