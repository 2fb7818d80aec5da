"""The quadratic form x'Ax of each row x of a model matrix, from which leverages and variances of predictions follow."""

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import to_float
from lineal.numerics.jit import reordering_kernel
from lineal.numerics.matrix import Matrix

_MANY_ROWS = 2**12  # With fewer, loading Numba would take longer than the work.
_FEW_COLUMNS = 200
_BLOCK = 256


def quadratic_forms(X: Matrix, A: Array) -> Array:
    """x'Ax for a positive semi-definite A. With many rows, a factor's levels and a spline's knots cost nothing."""
    if len(X) >= _MANY_ROWS:
        forms: Array = np.empty(len(X))
        vectors, index = np.ascontiguousarray(to_float(X.vectors)), np.ascontiguousarray(X.index)
        _fill(vectors, X.places, index, np.ascontiguousarray(A), forms, np.empty(_BLOCK))
    elif X.width <= _FEW_COLUMNS:
        columns = X.dense().T
        forms = np.einsum("ji,ji->i", A @ columns, columns)
    else:
        forms = X.quadratic(A)
    return np.abs(forms, out=forms)


@reordering_kernel
def _fill(vectors: Array, places: Codes, index: Codes, A: Array, forms: Array, work: Array) -> None:
    """Sum the lower triangle with half of the diagonal, and double that. It takes `len(work)` rows at a time."""
    k, block = len(places), len(work)
    for start in range(0, len(forms), block):
        stop = start + block if start + block < len(forms) else len(forms)
        total, size = forms[start:stop], stop - start
        for i in range(size):
            total[i] = 0.0
        for c in range(k):
            column, row = vectors[c, start:stop], A[places[c]]
            a = row[places[c]] / 2
            for i in range(size):
                work[i] = a * column[i]
            for d in range(0, c, 3):  # Three columns at a time; one past the diagonal counts for nothing.
                e, f = d + 1, d + 2 if d + 1 < c else c
                a, b, g = row[places[d]], row[places[e]] * (e < c), row[places[f]] * (f < c)
                u, v, w = vectors[d, start:stop], vectors[e, start:stop], vectors[f, start:stop]
                for i in range(size):
                    work[i] += a * u[i] + b * v[i] + g * w[i]
            for i in range(size):
                total[i] += 2 * work[i] * column[i]
        for slot in range(len(index)):
            for i in range(start, stop):
                j, value = np.uint64(index[slot, i]), vectors[k + slot, i]  # Unsigned, so that no sign is checked.
                part = A[j, j] * value / 2
                for c in range(k):
                    part += A[j, np.uint64(places[c])] * vectors[c, i]
                for other in range(slot):
                    part += A[j, np.uint64(index[other, i])] * vectors[k + other, i]
                forms[i] += 2 * part * value
