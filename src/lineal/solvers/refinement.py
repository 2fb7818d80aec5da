"""Cross-products with the digits of a QR decomposition, from one more float64 pass.

Near a first solution, only the residuals and their products with X cancel badly. Those come out exact from the
leading halves of the numbers; what the trailing halves add is small, and so is its rounding. Where the standard errors
need it, X's own cross-products are formed again in a nearly orthonormal basis, where they lose nothing.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lineal.numerics.arrays import Array
from lineal.numerics.cholesky import extended_triangular_inverse, triangular_inverse
from lineal.numerics.double_double import DoubleDouble, power_of_two_above, to_double_double, to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.solvers.moments import Moments
from lineal.solvers.rounding import products

FEW_CELLS = 2**14  # Below this an exact pass costs milliseconds, so ask for 12 digits rather than 10.
_HALF = 2.0**-25  # Vectors on grids of this share of their lengths have an exact inner product, by Cauchy-Schwarz.
_MOST_OFF_CENTRE = 1e6  # In standard deviations. Beyond it a column's own rounding is near its grid.
_MOST_CONDITION = 1e4  # The change of basis costs the standard errors this many roundings.
_STEADY = 100  # Up to this condition number the first cross-products give 11 digits of the standard errors.
_LEAST_RESIDUAL = 1e-12  # Of the squares that cancel in it.
_MOST_EXPANSION = 4  # Columns per vector. Beyond it, spelling out the factors costs more than an exact pass.


class _ResidualSums(NamedTuple):
    gradient: DoubleDouble  # X'We, for the first solution's residuals e.
    squares: Array  # e'We.
    whitened: Array  # X'WX in the nearly orthonormal basis.
    is_exact: bool  # Whether the leading halves were short enough for exact products.

    def merge(self, later: _ResidualSums) -> _ResidualSums:
        return _ResidualSums(
            self.gradient + later.gradient,
            self.squares + later.squares,
            self.whitened + later.whitened,
            self.is_exact and later.is_exact,
        )


def refined(moments: Moments, stream: RowStream) -> Moments | None:
    """Double-double moments that give 10 digits, or None where only an exact pass can."""
    layout, G = stream.encoding.fixed, to_float(moments.gram)
    p = layout.width
    s = np.sqrt(np.maximum(G.diagonal(), 0))
    if moments.n * len(G) < FEW_CELLS or not layout.intercept or not (s * _MOST_OFF_CENTRE > moments.lengths).all():
        return None

    # The first solution, in the letters of `normal_equations.py`.
    C = G / s / s[:, None]
    try:
        T = triangular_inverse(np.linalg.cholesky(C[:p, :p]).T)
    except np.linalg.LinAlgError:
        return None
    z = T.T @ C[:p, p:]
    beta: Array = T @ z
    rss = 1 - np.square(z).sum(axis=0)
    beta_norm = 1 + np.abs(beta).sum(axis=0)
    condition = np.linalg.norm(T, axis=1).max()
    has_products = products(stream.encoding).any()
    whiten = condition > _STEADY or has_products
    if not condition < _MOST_CONDITION or (rss < _LEAST_RESIDUAL * beta_norm**2).any():
        return None
    if whiten and p > _MOST_EXPANSION * (1 + sum(layout.vector_counts)):
        return None

    # Everything is scaled by powers of two, which round nothing. `unit` makes the mean weight about 1.
    unit = power_of_two_above(np.sqrt(moments.weight / stream.design.tally.used))
    scale = power_of_two_above(s) / unit
    grid = _HALF * scale
    shift = _on_grid(moments.shift, grid)
    beta = beta * s[p:] / s[:p, None]
    beta[0] += (shift - moments.shift)[:p] @ beta - (shift - moments.shift)[p:]
    beta = _on_grid(beta, _HALF * power_of_two_above(beta_norm) * scale[p:] / scale[:p, None])
    combinations = np.vstack([-beta, np.eye(beta.shape[1])])
    basis = np.vstack([T / s[:p, None], np.zeros((beta.shape[1], p))]) if whiten else None

    def summarise(rows: Rows) -> _ResidualSums:
        return _sums(rows.writable(), shift, grid, combinations, basis)

    gradient, squares, whitened, is_exact = stream.reduce(summarise, _ResidualSums.merge, extended=bool(has_products))
    if not is_exact:
        return None
    gram = replace(moments, gram=to_double_double(G)).about(shift).gram
    assert isinstance(gram, DoubleDouble)
    if basis is not None:
        R = extended_triangular_inverse(to_double_double(T))
        scaled = R.T @ (to_double_double((whitened + whitened.T) / 2) @ R)
        # `basis` was rounded after its division by s, which moves X by no more than the product did.
        gram[:p, :p] = scaled * s[:p] * s[:p, None]
    # With y = Xβ + e, the rest follows from X'X, X'e and e'e. Products keep 32 digits among columns of like size.
    size = scale[:p, None]
    b, g = beta * size, gradient[:p] * (1 / size)
    across = gram[:p, :p] * (1 / size) * (1 / size.T) @ b + g
    gram[:p, p:] = across * size
    gram[p:, :p] = (across * size).T
    gram[p:, p:] = b.T @ across + g.T @ b + squares
    return replace(moments, shift=shift, gram=gram)


def _sums(rows: Rows, shift: Array, grid: Array, combinations: Array, basis: Array | None) -> _ResidualSums:
    """Split each number into a leading half on its column's grid and a trailing half. It overwrites the rows."""
    joint, weights = rows.joint, rows.total_weights
    vectors, k = to_float(joint.vectors), len(joint.places)
    leading = np.empty_like(vectors)
    _on_grid(vectors[:k], grid[joint.places, None], leading[:k])
    _on_grid(vectors[k:], grid[joint.index], leading[k:])
    trailing = np.subtract(vectors, leading, out=vectors)
    if isinstance(joint.vectors, DoubleDouble):
        trailing += joint.vectors.low
    leading[:k] -= shift[joint.places, None]
    is_exact = True
    if weights is not None:  # Rows of little weight can be longer than their whole weighted column.
        lengths = np.sqrt(joint.holding(np.square(leading)).transposed_times(np.ones(len(rows))))
        is_exact = bool((lengths * _HALF <= 4 * grid).all())
    large, small = joint.holding(leading), joint.holding(trailing)
    residuals = (to_float(large @ combinations) + to_float(small @ combinations)).T
    weighted = residuals if weights is None else residuals * weights
    gradient = to_double_double(np.zeros(combinations.shape))
    for j, each in enumerate(weighted):
        head = _on_grid(each, _HALF * power_of_two_above(np.sqrt(each @ each)))
        rest = large.transposed_times(each - head) + small.transposed_times(each)
        gradient[:, j] = to_double_double(large.transposed_times(head)) + rest
    whitened: Array = np.zeros(0)
    if basis is not None:
        leading += trailing
        whitened = to_float(Matrix.of(to_float(large @ basis)).gram(weights))
    return _ResidualSums(gradient, weighted @ residuals.T, whitened, is_exact)


def _on_grid(values: Array, grid: Array, out: Array | None = None) -> Array:
    """The nearest multiples of `grid`, a power of two."""
    anchor = grid * (1.5 * 2**52)
    moved = np.add(values, anchor, out=out)
    moved -= anchor
    return np.asarray(moved)
