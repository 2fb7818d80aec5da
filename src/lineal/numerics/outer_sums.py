"""Sums of outer products by group, and products with the sparse matrices that they make."""

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import kernel


@kernel
def add_outer(sums: Array, codes: Codes, left: Array, right: Array) -> None:
    """sums[codes[i]] += left[:, i] right[:, i]'."""
    for i in range(len(codes)):
        group = np.uint64(codes[i])
        for a in range(len(left)):
            multiplier = left[a, i]
            for b in range(len(right)):
                sums[group, a, b] += multiplier * right[b, i]


@kernel
def add_symmetric_product(product: Array, i: Codes, j: Codes, values: Array, B: Array) -> None:
    """product += (C + C')B, where C has `values` at the places (i, j)."""
    for entry in range(len(values)):
        row, column, value = np.uint64(i[entry]), np.uint64(j[entry]), values[entry]
        for c in range(B.shape[1]):
            product[row, c] += value * B[column, c]
            product[column, c] += value * B[row, c]
