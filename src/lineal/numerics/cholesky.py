"""Triangular factors of cross-product matrices."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from lineal.numerics.arrays import Array, Mask
from lineal.numerics.double_double import DoubleDouble, cut, to_double_double, total

_SMALL = 64  # Up to this size NumPy's general inverse is quicker than importing SciPy's triangular one.


def triangular_inverse(R: Array) -> Array:
    """The inverse of an upper triangular matrix."""
    if len(R) <= _SMALL:
        return np.linalg.inv(R)
    from scipy.linalg.lapack import dtrtri

    return np.asarray(dtrtri(np.asarray(R, np.float64))[0])


def inverse_root(C: Array) -> Array | None:
    """Upper triangular T with T'CT = I, or None if C is not positive definite."""
    p = len(C)
    try:
        if p > _SMALL:
            return triangular_inverse(np.linalg.cholesky(C).T)
        # The factor of [C I; I ∞] has T beneath that of C, which spares an inversion.
        bordered = _border(p).copy()
        bordered[:p, :p] = C
        return np.linalg.cholesky(bordered)[p:, :p].copy()
    except np.linalg.LinAlgError:
        return None


@lru_cache(maxsize=8)
def _border(p: int) -> Array:
    return np.eye(2 * p, k=-p) + 1e100 * np.eye(2 * p)


def skipping_inverse_root(C: Array, least: float) -> tuple[Array, Mask]:
    """T with T'CT = I, from the columns whose pivot is above `least`; and which those are. T is zero in other rows."""
    T = inverse_root(C)
    if T is not None and np.count_nonzero(kept := T.diagonal() < least**-0.5) == len(C):
        return T, kept
    if len(C) == 1:
        return np.empty((1, 0)), np.zeros(1, dtype=bool)
    half = len(C) // 2
    first, first_kept = skipping_inverse_root(C[:half, :half], least)
    R = first.T @ C[:half, half:]
    second, second_kept = skipping_inverse_root(C[half:, half:] - R.T @ R, least)
    T = np.block([[first, -first @ (R @ second)], [np.zeros((len(second), first.shape[1])), second]])
    return T, np.append(first_kept, second_kept)


def extended_triangular_inverse(R: DoubleDouble) -> DoubleDouble:
    """The inverse of an upper triangular matrix to 32 digits, by Newton's iteration T ← T + T(I - RT)."""
    T = to_double_double(triangular_inverse(R.high))
    for _ in range(2):
        T = T + T.high @ (np.eye(len(R)) - R @ T).high
    return T


def extended_cholesky(G: DoubleDouble, p: int, noise: Callable[[int, Array], float]) -> tuple[DoubleDouble, Mask]:
    """Rows of R, with R'R = G to 32 digits, for those of the first `p` columns that the earlier ones do not give.

    G's diagonal is at most 1. A column is left out where its residual, the combination `c` of columns
    0..j, is no longer than `noise(j, c)`. Returns the rows, and which columns were kept.
    """
    size = len(G)
    R, kept = to_double_double(np.zeros((p, size))), np.zeros(p, dtype=bool)
    pieces = np.zeros((4, p, size))  # R again, as slices that multiply exactly and their remainder.
    inverse = np.zeros((p, p))
    for j in range(p):
        products = pieces[:, :j, j] @ pieces[:, :j, j:]
        row = G[j, j:] - total(products[a, b] for a in (3, 2, 1, 0) for b in (3, 2, 1, 0))
        combination = np.append(-inverse[:j, :j] @ R.high[:j, j], 1.0)
        if row.high[0] > noise(j, combination) ** 2:
            kept[j] = True
            R[j, j:] = row = row / row[0].sqrt()
            slices, rests = cut(row, 2.0, p)
            pieces[:, j, j:] = [*slices, rests[-1]]
            inverse[: j + 1, j] = combination / row.high[0]
    return R[kept], kept
