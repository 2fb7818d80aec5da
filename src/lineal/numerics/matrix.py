"""A model matrix that keeps its factors as codes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.cubic_splines import MANY_ROWS, band_products, find_bands
from lineal.numerics.double_double import DoubleDouble, Real, gram, power_of_two_above, to_double_double, to_float
from lineal.numerics.scatter import add_rows
from lineal.numerics.tiles import self_product

_DENSE_A_CALL = 100_000  # BLAS does so many multiplications while NumPy starts to add up one pair of vectors.


@dataclass(frozen=True, slots=True, eq=False)
class Matrix:
    """An n × `width` matrix, stored as vectors of length n.

    The first `len(places)` vectors are whole columns. Each later one is a slot: row i's value belongs in
    column `index[slot, i]`, and the slot's other columns are zero in that row. So a factor with a
    thousand levels is one vector, not a thousand.
    """

    vectors: Real
    places: Codes
    index: Codes
    width: int

    @staticmethod
    def of(columns: Array) -> Matrix:
        """From an n × width array."""
        n, width = columns.shape
        return Matrix(columns.T, np.arange(width), np.empty((0, n), dtype=int), width)

    def __len__(self) -> int:
        return self.vectors.shape[1]

    def holding(self, vectors: Real) -> Matrix:
        """A matrix with the same pattern and other values."""
        return Matrix(vectors, self.places, self.index, self.width)

    def take(self, rows: Codes | slice) -> Matrix:
        return Matrix(self.vectors[:, rows], self.places, self.index[:, rows], self.width)

    def shifted(self, shift: Array) -> Matrix:
        """X - shift, for a shift that is zero in the slots' columns."""
        by_vector = np.zeros((len(self.vectors), 1))
        by_vector[: len(self.places), 0] = shift[self.places]
        return self.holding(self.vectors - by_vector)

    def dense(self) -> Array:
        """Every column in full, in Fortran order. It may be a view: do not write to it."""
        return self._expanded(to_float(self.vectors))

    def __matmul__(self, beta: Real) -> Real:
        """X β for a vector or matrix β; to 32 digits where X is held to 32."""
        vectors, k = self.vectors, len(self.places)
        if isinstance(vectors, DoubleDouble):
            # Balance X's columns against β's rows: the product's error is relative to the largest of each.
            scale = power_of_two_above(np.abs(self.dense()).max(axis=0, initial=0.0))
            X = DoubleDouble(self._expanded(vectors.high) / scale, self._expanded(vectors.low) / scale)
            return X @ (to_double_double(beta).T * scale).T
        beta = to_float(beta)
        if not len(self.index):
            return (beta[self.places].T @ vectors).T
        product = vectors[:k].T @ beta[self.places]
        beta = np.ascontiguousarray(beta, float)  # Slots add whole rows of β.
        for values, columns in zip(vectors[k:], self.index, strict=True):
            rows = beta.take(columns, axis=0)
            product += np.multiply(rows.T, values, out=rows.T).T
        return product

    def squared_lengths(self, root: Real) -> Array:
        """x' root root' x for each row x, in pieces that stay in cache."""
        if isinstance(self.vectors, np.ndarray) and 2 * len(self.vectors) < root.shape[1] < len(self) / 20:
            # Most columns are in slots. Spare their expansion, if no more than three digits cancel.
            A = to_float(root) @ to_float(root).T
            quick = self.quadratic(A)
            sizes = self.holding(np.abs(self.vectors)) @ np.sqrt(A.diagonal())
            if (np.square(to_float(sizes)) <= 1e3 * quick).all():
                return quick
        step = max(2**16 // max(root.shape[1], 1), 64)
        lengths = np.empty(len(self))
        for start in range(0, len(self), step):
            product = to_float(self.take(slice(start, start + step)) @ root)
            lengths[start : start + step] = np.einsum("ij,ij->i", product, product)
        return lengths

    def quadratic(self, A: Array) -> Array:
        """x'Ax for each row x and a symmetric A. It loses more digits than `squared_lengths`, but expands no slot."""
        vectors, k = to_float(self.vectors), len(self.places)
        whole, across = vectors[:k], A[:, self.places]
        total = np.einsum("ji,ji->i", across[self.places] @ whole, whole)
        for s, (values, columns) in enumerate(zip(vectors[k:], self.index, strict=True)):
            part = 2 * np.einsum("ij,ji->i", across[columns], whole) + A.diagonal()[columns] * values
            for others, at in zip(vectors[k:], self.index[:s], strict=False):
                part += 2 * A[columns, at] * others
            total += part * values
        return np.asarray(total)

    def transposed_times(self, v: Array) -> Array:
        """X'v, for a vector v."""
        vectors, k = to_float(self.vectors), len(self.places)
        product = np.zeros(self.width)
        product[self.places] = vectors[:k] @ v
        for values, columns in zip(vectors[k:], self.index, strict=True):
            product += np.bincount(columns, values * v, self.width)
        return product

    def add_to(self, totals: Array, groups: Codes, scale: Array) -> None:
        """totals[groups[i]] += scale[i]·xᵢ, for C-contiguous `totals`."""
        add_rows(totals, groups, scale, to_float(self.vectors), self.places, self.index)

    def gram(self, weights: Array | None = None) -> Real:
        """X'WX; to 32 digits where X is held to 32."""
        vectors = self.vectors
        if isinstance(vectors, DoubleDouble):
            return gram(vectors if weights is None else vectors * to_double_double(weights).sqrt(), self.cross)
        if weights is not None:
            vectors = vectors * np.sqrt(weights)
        return self.cross(vectors, vectors)

    def _expanded(self, vectors: Array) -> Array:
        k = len(self.places)
        if k == self.width and (self.places == np.arange(k)).all():
            return vectors.T
        columns = np.zeros((self.width, len(self)))
        columns[self.places] = vectors[:k]
        columns[self.index, np.arange(len(self))] = vectors[k:]
        return columns.T

    def cross(self, a: Array, b: Array) -> Array:
        """A'B, where A and B have this matrix's pattern and the vectors `a` and `b`."""
        k, p = len(self.places), self.width
        if a is b and len(self) >= MANY_ROWS and (bands := find_bands(self.index)):
            return self.holding(a)._banded_gram(bands)
        if len(self) * p * p < _DENSE_A_CALL * len(self.index) * len(a):
            A = self._expanded(a)
            return A.T @ (A if a is b else self._expanded(b))
        whole = self_product(a[:k]) if a is b else a[:k] @ b[:k].T
        if k == p > 64 and (np.diff(self.places) % p == 1).all():  # Moving four blocks is much quicker than indexing.
            return np.roll(whole, self.places[0], axis=(0, 1))
        product: Array = np.zeros((p, p))
        if len(self.index):
            product = self._slot_rows(a, b)
            product[self.places] = (product if a is b else self._slot_rows(b, a))[:, self.places].T
        product[self.places[:, None], self.places] = whole
        return product

    def _slot_rows(self, a: Array, b: Array) -> Array:
        """The rows of A'B for the slots' columns."""
        rows = np.zeros((self.width, self.width))
        for values, columns in zip(a[len(self.places) :], self.index, strict=True):
            add_rows(rows, columns, values, b, self.places, self.index)
        return rows

    def _banded_gram(self, bands: list[int]) -> Array:
        """X'X, where the four slots from each of `bands` are neighbouring columns, as cubic B-splines are."""
        vectors, k = to_float(self.vectors), len(self.places)
        banded = np.add.outer(bands, np.arange(4)).ravel()
        others = np.delete(np.arange(len(vectors)), k + banded)
        rest = Matrix(vectors[others], self.places, self.index[others[k:] - k], self.width)
        columns = np.vstack([np.broadcast_to(self.places[:, None], (k, len(self))), rest.index])
        values = vectors[k:] if len(others) == k else vectors[k + banded]
        products = band_products(values, self.index[bands], to_float(rest.vectors), columns, self.width)
        return products + to_float(rest.gram())
