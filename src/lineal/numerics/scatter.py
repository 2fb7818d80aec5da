"""Adding rows to their groups' totals, and taking their groups' values from them.

Each has a NumPy form for a few rows, where loading Numba would take longer than the work, and a kernel for many.
"""

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import kernel

_MANY_CELLS = 2**17
_BLOCK = 128  # A column at a time over this many rows, so that their cache misses overlap and are paid once.


def add_rows(totals: Array, groups: Codes, scale: Array, vectors: Array, places: Codes, index: Codes) -> None:
    """totals[groups[i]] += scale[i]·xᵢ, for the rows x of a `Matrix`. `totals` is C-contiguous."""
    if vectors.size >= _MANY_CELLS:
        _add_rows(totals, _whole(groups), _real(scale), _real(vectors), _whole(places), _whole(index))
        return
    flat, starts = totals.reshape(-1), groups * np.int64(totals.shape[1])
    for values, columns in zip(vectors, [*places, *index], strict=True):
        np.add.at(flat, starts + columns, values * scale)


def subtract_rows(vectors: Array, table: Array, groups: Codes) -> None:
    """vectors[:, i] -= table[groups[i]], for C-contiguous `vectors`."""
    if vectors.size >= _MANY_CELLS:
        _subtract_rows(vectors, _real(table), _whole(groups))
    else:
        vectors -= table[groups].T


def _real(values: Array) -> Array:
    return np.require(values, np.float64, ["C", "W"])


def _whole(values: Codes) -> Codes:
    return np.require(values, np.int64, ["C", "W"])


@kernel
def _add_rows(totals: Array, groups: Codes, scale: Array, vectors: Array, places: Codes, index: Codes) -> None:
    flat, width, k = totals.reshape(-1), totals.shape[1], len(places)
    for start in range(0, len(groups), _BLOCK):
        codes, factors = groups[start : start + _BLOCK], scale[start : start + _BLOCK]
        for j in range(0, k - 3, 4):  # Four at once, so that rows of one group need not wait for each other.
            four = vectors[j : j + 4, start : start + _BLOCK]
            at = (places[j], places[j + 1], places[j + 2], places[j + 3])
            for i in range(len(codes)):
                row, factor = codes[i] * width, factors[i]
                for m in range(4):
                    flat[np.uint64(row + at[m])] += factor * four[m, i]
        for j in range(k - k % 4, k):
            values, place = vectors[j, start : start + _BLOCK], places[j]
            for i in range(len(codes)):  # Unsigned, so that no index is checked for being negative.
                flat[np.uint64(codes[i] * width + place)] += factors[i] * values[i]
        for slot in range(len(index)):
            values, columns = vectors[k + slot, start : start + _BLOCK], index[slot, start : start + _BLOCK]
            for i in range(len(codes)):
                flat[np.uint64(codes[i] * width + columns[i])] += factors[i] * values[i]


@kernel
def _subtract_rows(vectors: Array, table: Array, groups: Codes) -> None:
    for start in range(0, len(groups), _BLOCK):
        codes = groups[start : start + _BLOCK]
        for j in range(len(vectors)):
            values = vectors[j, start : start + _BLOCK]
            for i in range(len(codes)):
                values[i] -= table[np.uint64(codes[i]), j]
