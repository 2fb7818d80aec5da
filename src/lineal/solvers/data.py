"""The data of a regression as a solver sees them: by their cross-products if tall, and by their rows if wide.

`GramData` and `RowData` answer the same questions about Z, the centred and scaled predictors, and y, the centred
response, so a solver is written once for both. Every product is a weighted mean over the rows, such as Z'WZ / Σw.
Where there are several responses, y is the first.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from lineal.errors import LinealError
from lineal.formula.encoding import Encoding
from lineal.lazy import cached_property
from lineal.numerics.arrays import EPSILON, Array, Codes, Mask
from lineal.numerics.mean_variance import MeanVariance
from lineal.rows.design import Design
from lineal.rows.folds import Folds
from lineal.rows.rows import Rows
from lineal.rows.sparse import sparse_if_possible
from lineal.rows.stream import RowStream
from lineal.runtime.threads import in_parallel
from lineal.solvers.folds import fold_moments
from lineal.solvers.moments import MAX_COLUMNS, Moments, moments_of, require_cross_products
from lineal.solvers.refill import Refill
from lineal.solvers.spectrum import Root
from lineal.solvers.standardised import Scaling, Standardised

_FEW_COLUMNS = 256  # Up to this many, moments are cheap whatever the rows.
_MANY_COLUMNS = 2000  # Beyond this many, a matrix of cross-products for each fold takes gigabytes.
_CELLS_A_TASK = 2**19


class Path(NamedTuple):
    """The coefficients of Z in a series of fits: a row for each of `columns`, and a column for each fit.

    The columns are in order. The coefficients of all other columns are zero.
    """

    columns: Codes
    beta: Array

    @staticmethod
    def single(beta: Array) -> Path:
        """The path of one fit, from a coefficient for every column."""
        nonzero = beta.nonzero()[0]
        return Path(nonzero, beta[nonzero, None])

    @staticmethod
    def joined(paths: Sequence[Path]) -> Path:
        """The fits of several paths, one after another."""
        if len(paths) == 1:
            return paths[0]
        is_used = np.bincount(np.concatenate([path.columns for path in paths])) > 0
        place = np.cumsum(is_used) - 1
        beta = np.zeros((np.count_nonzero(is_used), sum(path.beta.shape[1] for path in paths)))
        start = 0
        for columns, values in paths:
            beta[place[columns], start : start + values.shape[1]] = values
            start += values.shape[1]
        return Path(np.flatnonzero(is_used), beta)

    def part(self, start: int, stop: int | None = None) -> Path:
        """Some of the fits, on the columns that are nonzero in any of them."""
        beta = self.beta[:, start:stop]
        is_used = beta.any(axis=1)
        return Path(self.columns[is_used], beta[is_used])

    def dense(self, width: int) -> Array:
        """The coefficients with a row for every column."""
        beta = np.zeros((width, self.beta.shape[1]))
        beta[self.columns] = self.beta
        return beta


class GramData:
    """Rows that are known by their moments alone. The cost of a fit then does not depend on how many they are."""

    def __init__(self, moments: Moments, encoding: Encoding, standardize: bool = True) -> None:
        self.moments = moments
        self.encoding = encoding
        self.products = Standardised.of(moments, encoding, standardize)
        self.scaling = self.products.scaling
        self.weight = self.products.weight
        self.y_squares: Array = self.products.yy.diagonal()  # The mean square of each centred response.
        self.yy = float(self.y_squares[0])
        self.Zy = self.products.Zy[:, 0]

    def gram(self, columns: Codes) -> tuple[Array, Array]:
        """Z'Z and Z'y on these columns."""
        ZZ = self.products.ZZ
        if len(columns) < len(ZZ):
            ZZ = ZZ[columns][:, columns]
        return np.ascontiguousarray(ZZ), self.Zy[columns]

    def root(self) -> Root:
        """A small least-squares problem with the same loss."""
        return Root.of(self.moments, self.encoding)

    def squared_errors(self, path: Path, held_out: Moments | None = None, response: int = 0) -> Array:
        """Σ w (y - ŷ)² for each fit, over these rows or over others that were `held_out`."""
        return self.scaling.squared_errors(held_out or self.moments, path.dense(len(self.Zy)), response)


@dataclass(frozen=True, eq=False)
class ColumnTable:
    """All rows in memory, which the `RowData` of every split share.

    `X` has a row for each column of the design but the intercept, less its `shift`. It is a NumPy array or a SciPy CSR
    array. A step of iteratively reweighted least squares replaces `Y` and `weights`, and keeps the rest.
    """

    X: Any
    shift: Array  # A typical value: it keeps the digits of a column far from zero, and leaves zeros alone.
    Y: Array  # A row for each response.
    weights: Array
    intercept: bool
    rows: Rows  # They give the folds.
    encoding: Encoding | None = None  # It tells which columns were filled.

    @staticmethod
    def of(stream: RowStream, why: str = "A fit to so many columns") -> ColumnTable:
        """Read the stream once. `why` is the subject of the error that is raised if it does not fit in memory."""
        X, rows = stream.collect_columns(why)
        intercept = stream.encoding.fixed.intercept
        n = len(rows)
        shift = np.zeros(X.shape[0])
        if intercept and isinstance(X, np.ndarray):
            shift = np.sort(X.take(np.arange(9) * (n - 1) // 8, axis=1))[:, 4].copy()  # The median of nine values.
            X = np.subtract(X, shift[:, None], order="C")
        elif intercept and (mostly_nonzero := np.diff(X.indptr) > n / 2).any():
            from scipy.sparse import csr_array

            shift[mostly_nonzero] = np.median(X[np.flatnonzero(mostly_nonzero)].toarray(), axis=1)
            X = X - csr_array(shift[:, None]) @ csr_array(np.ones((1, n)))
        weights = np.ones(n) if rows.total_weights is None else rows.total_weights
        return ColumnTable(X, shift, rows.y.copy(), weights, intercept, rows, stream.encoding)

    @cached_property
    def squares(self) -> Any:
        return self.X * self.X


class RowData:
    """The `chosen` rows of a table, or all, with the methods of `GramData`.

    Centring and scaling are applied to each product, so a sparse X stays sparse, and Z'Z is formed for few columns.
    """

    def __init__(self, table: ColumnTable, chosen: Mask | None = None, standardize: bool = True) -> None:
        self.table = table
        weights = table.weights if chosen is None else table.weights * chosen
        self.weight = float(weights.sum())
        shares = weights / self.weight
        self.roots = np.sqrt(shares)  # Rows times these turn sums into weighted means.
        mean, variance = _mean_and_variance(table, shares)
        self.refill = None
        if chosen is not None and table.encoding:
            self.refill, variance = Refill.of(table.encoding, table.shift + mean, variance, first=0)
            mean = self.refill.applied(mean) if self.refill else mean
        y_mean = MeanVariance.of(table.Y, shares).mean
        self.scaling = Scaling.of(table.shift + mean, variance, y_mean, table.intercept, standardize)
        self.mean = mean if table.intercept else np.zeros_like(mean)
        self.factor = self.scaling.usable / self.scaling.scale
        self.Y = (table.Y - self.scaling.y_center[:, None]) * self.roots
        self.y_squares: Array = np.array([y @ y for y in self.Y])
        self.y = self.Y[0]
        self.yy = float(self.y_squares[0])
        self._last_gram: tuple[Codes, Array] = np.empty(0, dtype=int), np.empty((0, 0))

    def block(self, columns: Codes) -> tuple[Any, Array]:
        """A and m, where A - m·`roots`' has a row for each of these columns of Z, times `roots`."""
        A = self._columns(columns)
        factor, mean = self.factor[columns], self.mean[columns]
        if isinstance(A, np.ndarray):
            A -= mean[:, None]
            A *= factor[:, None]
            A *= self.roots
            return A, np.zeros(len(columns))
        A.data = A.data * self.roots[A.indices] * np.repeat(factor, np.diff(A.indptr))
        A.eliminate_zeros()
        return A, mean * factor

    def dense(self) -> tuple[Array, Array]:
        """Z and the centred responses, with a row for each chosen row, times its `roots`."""
        A, means = self.block(np.arange(len(self.mean)))
        Z = A.T if isinstance(A, np.ndarray) else A.T.toarray() - self.roots[:, None] * means
        chosen = self.roots > 0
        return (Z, self.Y.T) if chosen.all() else (Z[chosen], self.Y.T[chosen])

    def gram(self, columns: Codes) -> tuple[Array, Array]:
        """Z'Z and Z'y on these columns. They change little along a path, so only products with new ones are formed."""
        A, means = self.block(columns)
        known, known_ZZ = self._last_gram
        places = np.full(len(self.mean), -1)
        places[known] = np.arange(len(known))
        places = places[columns]
        new = np.flatnonzero(places < 0)
        if 2 * len(new) >= len(columns):
            ZZ = as_dense(A @ A.T)
            if means.any():
                ZZ -= means * means[:, None]
        else:
            ZZ = known_ZZ.take(places, axis=0, mode="clip").take(places, axis=1, mode="clip")
            products = as_dense(A[new] @ A.T) - means * means[new, None]
            ZZ[new], ZZ[:, new] = products, products.T
        self._last_gram = columns, ZZ
        return ZZ, A @ self.y

    def root(self) -> Root:
        """The rows themselves, as a least-squares problem."""
        Z, Y = self.dense()
        size = np.sqrt(self.weight)
        return Root(self.scaling, Z * size, Y[:, 0] * size, 0.0, is_extended=True)

    def squared_errors(self, path: Path, held_out: Mask | None = None, response: int = 0) -> Array:
        """Σ w (y - ŷ)² for each fit, over all rows of the table or over those that were `held_out`."""
        rows = slice(None) if held_out is None else held_out
        return np.square(self.residuals(path, response, rows)) @ self.table.weights[rows]

    def residuals(self, path: Path, response: int = 0, rows: Mask | slice = slice(None)) -> Array:
        """y - ŷ in these `rows` of the table, chosen or not, with a row for each fit."""
        slopes = path.beta.T * self.factor[path.columns]
        y = self.table.Y[response, rows] - self.scaling.y_center[response]
        X = self._columns(path.columns)
        if len(y) != X.shape[1]:
            X = X[:, rows]
        return y + (slopes @ self.mean[path.columns])[:, None] - slopes @ X

    def _columns(self, columns: Codes) -> Any:
        """A copy of these shifted columns, with a row for each."""
        return self.refill.applied(self.table.X, columns) if self.refill else self.table.X[columns]


Data = GramData | RowData


def scores(fits: Sequence[tuple[Data, Path]], threads: int | None = 1) -> list[Array]:
    """For each path on its data, Z'(y - Zβ) with a row for each fit: minus the gradient of half the mean squared error.

    The data must be splits of the same rows. If those are in a table, one product with it serves them all.
    """
    first = fits[0][0]
    if isinstance(first, GramData):
        grams = cast(Sequence[tuple[GramData, Path]], fits)
        return [data.Zy - path.beta.T @ data.products.ZZ[path.columns] for data, path in grams]
    splits = cast(Sequence[tuple[RowData, Path]], fits)
    X = first.table.X
    residuals = list(in_parallel(lambda fit: fit[0].residuals(fit[1]) * fit[0].roots ** 2, splits, threads))
    stacked = np.vstack(residuals)
    step = max(_CELLS_A_TASK // X.shape[1], 256) if isinstance(X, np.ndarray) else X.shape[0]
    blocks = [X[start : start + step] for start in range(0, X.shape[0], step)] if step < X.shape[0] else [X]
    products = np.hstack(list(in_parallel(lambda block: stacked @ block.T, blocks, threads)))
    by_split = np.split(products, np.cumsum([len(each) for each in residuals[:-1]], dtype=int))
    for (data, _), residual, product in zip(splits, residuals, by_split, strict=True):
        if data.refill:
            product[:] = data.refill.applied(product.T).T
        product -= residual.sum(axis=1, keepdims=True) * data.mean
        product *= data.factor
    return by_split


class Split(NamedTuple):
    """One split of a cross-validation: the data to train on, and the rows that are held out, with their weight."""

    training: Data
    held_out: Any  # Moments beside a `GramData`, and a mask beside a `RowData`.
    weight: float

    def squared_errors(self, path: Path, response: int = 0) -> Array:
        """Σ w (y - ŷ)² over the held-out rows, for each fit to the training data."""
        return self.training.squared_errors(path, self.held_out, response)


def data_and_splits(
    source: RowStream | ColumnTable, folds: Folds | None, standardize: bool = True
) -> tuple[Data, Iterator[Split]]:
    """The data of all rows, and of each split if there are `folds`. A stream takes one pass, and gives `GramData`."""
    if isinstance(source, ColumnTable):
        masks = folds.masks(folds.of(source.rows)) if folds else ()
        splits = (
            Split(RowData(source, training, standardize), held_out, float(source.weights[held_out].sum()))
            for training, held_out in masks
        )
        return RowData(source, None, standardize), splits
    encoding = source.encoding
    if folds is None:
        return GramData(moments_of(source), encoding, standardize), iter(())
    require_cross_products(source, copies=10 + 6 * sum(repeat.count for repeat in folds.repeats()))
    repeats = [fold_moments(source, repeat) for repeat in folds.repeats()]

    def split(training: Moments, held_out: Moments) -> Split:
        refill = None
        if encoding.fills:
            refill, _ = Refill.of(encoding, training.mean, training.scatter.diagonal() / training.weight, first=1)
        if refill:
            training, held_out = refill.moments(training), refill.moments(held_out)
        return Split(GramData(training, encoding, standardize), held_out, held_out.weight)

    return GramData(repeats[0].total, encoding, standardize), (
        split(*pair) for each in repeats for pair in each.splits()
    )


def is_wide(stream: RowStream) -> bool:
    """Whether the rows take less memory than their cross-products would."""
    layout = stream.encoding.fixed
    p = layout.width
    if p <= _FEW_COLUMNS:
        return False
    cells = stream.count_rows() * sum(layout.vector_counts)
    copies = 30 if p > _MANY_COLUMNS else 1
    return p > MAX_COLUMNS or cells < copies * p**2


def held_if_wide(design: Design) -> tuple[RowStream, ColumnTable | None]:
    """The design's stream, and its rows as a table if they are wide or sparse."""
    stream = sparse_if_possible(design)
    if stream.is_sparse or is_wide(stream):
        return stream, ColumnTable.of(stream)
    return stream, None


def require_predictors(design: Design) -> None:
    if not design.encoding.fixed.width:
        raise LinealError("The formula has no intercept and no predictor, so there is nothing to estimate.")


def has_constant_response(data: Data) -> bool:
    return bool(np.sqrt(data.yy) <= EPSILON * abs(data.scaling.y_center[0]))


def _mean_and_variance(table: ColumnTable, shares: Array) -> tuple[Array, Array]:
    """Each shifted column's weighted mean and variance. Where E x² - (E x)² would cancel, it is centred first."""
    mean = table.X @ shares
    mean_square = table.squares @ shares
    variance = mean_square - mean**2
    if len(cancelled := np.flatnonzero(variance < 1e-4 * mean_square)):
        variance[cancelled] = MeanVariance.of(as_dense(table.X[cancelled]), shares).variance
    return mean, variance


def as_dense(matrix: Any) -> Array:
    """A NumPy or SciPy array as a NumPy one."""
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray(order="C"))
