"""Sums of outer products by group."""

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import kernel

_MANY_CELLS = 2**15  # With fewer, NumPy is done long before Numba has loaded.


def add_outer(sums: Array, codes: Codes, left: Array, right: Array) -> None:
    """sums[codes[i]] += left[:, i] right[:, i]', for C-contiguous `sums`."""
    if left.size * len(right) >= _MANY_CELLS:
        _add_outer(sums, codes, left, right)
        return
    places = codes * sums[0].size + np.arange(sums[0].size)[:, None]
    np.add.at(sums.reshape(-1), places.ravel(), (left[:, None] * right).ravel())


@kernel
def _add_outer(sums: Array, codes: Codes, left: Array, right: Array) -> None:
    for i in range(len(codes)):
        group = np.uint64(codes[i])
        for a in range(len(left)):
            multiplier = left[a, i]
            for b in range(len(right)):
                sums[group, a, b] += multiplier * right[b, i]
