"""Adding rows to their groups' totals, and taking their groups' values from them.

Each has a NumPy form for a few rows, where loading Numba would take longer than the work, and a kernel for many.
"""

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import kernel

_MANY_CELLS = 2**17


def add_rows(totals: Array, groups: Codes, scale: Array, vectors: Array, places: Codes, index: Codes) -> None:
    """totals[groups[i]] += scale[i]·xᵢ, for the rows x of a `Matrix`. `totals` is C-contiguous."""
    if vectors.size >= _MANY_CELLS:
        _add_rows(totals, _whole(groups), _real(scale), _real(vectors), _whole(places), _whole(index))
        return
    flat, starts = totals.reshape(-1), groups * np.int64(totals.shape[1])
    for values, columns in zip(vectors, [*places, *index], strict=True):
        np.add.at(flat, starts + columns, values * scale)


def subtract_rows(vectors: Array, table: Array, groups: Codes) -> None:
    """vectors[:, i] -= table[groups[i]]. `vectors` is C-contiguous."""
    if vectors.size >= _MANY_CELLS:
        _subtract_rows(vectors, _real(table), _whole(groups))
    else:
        vectors -= table[groups].T


def _real(values: Array) -> Array:
    return np.require(values, np.float64, "CW")


def _whole(values: Codes) -> Codes:
    return np.require(values, np.int64, "CW")


@kernel
def _add_rows(totals: Array, groups: Codes, scale: Array, vectors: Array, places: Codes, index: Codes) -> None:
    k = len(places)
    for i in range(len(groups)):
        group, factor = np.uint64(groups[i]), scale[i]  # Unsigned, so that no index is checked for being negative.
        for j in range(k):
            totals[group, np.uint64(places[j])] += factor * vectors[j, i]
        for slot in range(len(index)):
            totals[group, np.uint64(index[slot, i])] += factor * vectors[np.uint64(k + slot), i]


@kernel
def _subtract_rows(vectors: Array, table: Array, groups: Codes) -> None:
    for i in range(len(groups)):
        group = np.uint64(groups[i])
        for j in range(len(vectors)):
            vectors[j, i] -= table[group, j]
