"""Random numbers that depend on a row's position alone, so that batching cannot change them."""

from functools import cache

import numpy as np

from lineal.numerics.arrays import Array, Codes


def row_hashes(position: Codes, seed: int) -> Codes:
    """64 random bits for each position, by SplitMix64. No two positions get the same."""
    z = position.astype(np.uint64)
    z += (seed + 1) * 0xD1342543DE82EF95 % 2**64
    for multiplier, shift in ((0x9E3779B97F4A7C15, 30), (0xBF58476D1CE4E5B9, 27), (0x94D049BB133111EB, 31)):
        z *= multiplier
        z ^= z >> shift
    return z.view(np.int64)


def uniform(hashes: Codes, salt: int) -> Array:
    """A draw from (0, 1) for each of the `row_hashes`; another `salt` gives unrelated ones."""
    return ((hashes * odd_number(salt)) >> 12) * 2.0**-52 + (0.5 + 2.0**-53)


@cache
def odd_number(salt: int) -> int:
    return int(row_hashes(np.array([salt]), 0)[0]) | 1
