"""Cross-products with about 22 digits, from one more float64 pass: the middle step between float64 and double-double.

Each number is split into a leading half H, on a grid set by its column's length, and a trailing half L. BLAS then forms
H'H without any rounding. The rest, H'L + L'H + L'L, is millions of times smaller, and so is its rounding
(Ozaki, Ogita, Oishi and Rump 2012).
"""

from __future__ import annotations

import operator
from dataclasses import replace

import numpy as np

from lineal.numerics.arrays import EPSILON, Array
from lineal.numerics.cholesky import inverse_root
from lineal.numerics.double_double import HALF, DoubleDouble, halves, on_grid, power_of_two_above, to_float, two_sum
from lineal.numerics.matrix import Matrix
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.solvers.moments import Moments
from lineal.solvers.rounding import products

FEW_CELLS = 2**14  # Below this another pass costs little, so ask for more digits.


def refined(moments: Moments, stream: RowStream) -> Moments | None:
    """Moments that hold enough digits for least squares, or None where only a double-double pass gives those."""
    layout, used = stream.encoding.fixed, stream.design.tally.used
    lengths = np.sqrt(np.maximum(to_float(moments.gram).diagonal(), 0))
    G = to_float(moments.system(layout.intercept).gram)
    if not (lengths.all() and (G.diagonal() > 0).all()):
        return None
    scale = np.sqrt(G.diagonal())
    C, p = G / scale / scale[:, None], layout.width
    trailing_share = HALF * np.sqrt(used)  # The most that the length of L is of its column's.
    tolerance = 1e-13 if moments.n * len(G) < FEW_CELLS else 1e-10
    T = inverse_root(C[:p, :p])
    if T is None or not EPSILON * trailing_share * amplification(C, T, moments.n) < tolerance:
        return None

    weighted_grid = HALF * power_of_two_above(lengths)
    grid = weighted_grid / power_of_two_above(np.sqrt(moments.weight / used / 2))
    shift = on_grid(moments.shift, grid)

    def summarise(rows: Rows) -> Array:
        return _split_products(rows.writable(), shift, grid, weighted_grid)

    exact, half = stream.reduce(summarise, operator.add, extended=bool(products(stream.encoding).any()))
    gram = DoubleDouble(*two_sum(exact, half + half.T))
    return replace(moments, shift=shift, gram=gram, float_lengths=lengths * np.sqrt(trailing_share))


def amplification(C: Array, T: Array, n: float) -> float:
    """How many times an error in C grows, in the variances, the RSS, or the coefficients over their standard errors.

    The letters are those of `normal_equations.py`.
    """
    p = len(T)
    z = T.T @ C[:p, p:]
    rss = C.diagonal()[p:] - np.square(z).sum(axis=0)
    if not rss.min() > 0:
        return np.inf
    of_variances = np.square(T).sum(axis=1).max(initial=0)
    of_rss = ((1 + np.square(T @ z).sum(axis=0)) / rss).max()
    return float(max(of_variances, of_rss, np.sqrt(n * of_variances * of_rss)))


def _split_products(rows: Rows, shift: Array, grid: Array, weighted_grid: Array) -> Array:
    """H'H and (H + L/2)'L, for H + L = √W(`joint` - `shift`). It overwrites the rows."""
    joint = rows.joint
    leading, trailing = _split(joint, to_float(joint.vectors), grid)
    leading[: len(joint.places)] -= shift[joint.places, None]
    if isinstance(joint.vectors, DoubleDouble):
        trailing += joint.vectors.low
    if (weights := rows.total_weights) is not None:
        root = np.sqrt(weights)
        root_leading, root_trailing = halves(root)
        trailing *= root
        trailing += leading * root_trailing
        leading *= root_leading  # Both factors are short, so nothing is rounded.
        leading, rest = _split(joint, leading, weighted_grid)
        trailing += rest
    exact = joint.cross(leading, leading)
    trailing *= 0.5
    leading += trailing
    return np.array([exact, 2 * joint.cross(leading, trailing)])


def _split(pattern: Matrix, vectors: Array, grid: Array) -> tuple[Array, Array]:
    """The multiples of each column's `grid` that are nearest to `vectors`, and the rest, which overwrites them."""
    leading, whole = np.empty_like(vectors), len(pattern.places)
    on_grid(vectors[:whole], grid[pattern.places, None], leading[:whole])
    on_grid(vectors[whole:], grid[pattern.index], leading[whole:])
    return leading, np.subtract(vectors, leading, out=vectors)
