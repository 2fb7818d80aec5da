"""Putting points in order, and finding their ties. A point is a column."""

from __future__ import annotations

from typing import Any

import numpy as np

from lineal.numerics.arrays import Array, Codes

_FEW = 4096


def in_order(x: Array) -> tuple[Array, Codes]:
    """The points sorted by their first row, then the next; and where each came from."""
    order = np.lexsort(x[::-1]) if len(x) > 1 else _rough_order(x[0])
    x = x.take(order, axis=1)
    if len(x) == 1 and (misplaced := np.count_nonzero(x[0, 1:] < x[0, :-1])):
        mending = x[0].argsort(kind="stable" if 100 * misplaced < len(order) else None)  # Linear if nearly sorted.
        return x.take(mending, axis=1), order.take(mending)
    return x, order


def run_starts(x: Array) -> Codes | None:
    """Where each run of equal points starts; None if no two are equal."""
    changes = (x[:, 1:] != x[:, :-1]).any(axis=0)
    return None if changes.all() else np.append(0, np.flatnonzero(changes) + 1)


def spread_over(values: Any, starts: Codes | None, total: int) -> Any:
    """Repeat the value of each run for each of its points."""
    return values if starts is None else np.repeat(values, np.diff(starts, append=total), axis=-1)


def stable_order(keys: Codes) -> Codes:
    """A stable `argsort` of integers that are not negative."""
    bits = len(keys).bit_length()
    if int(keys.max()) >> (63 - bits):
        return np.argsort(keys, kind="stable")
    return _packed_order(keys.astype(np.int64), bits)


def _packed_order(keys: Codes, bits: int) -> Codes:
    """The order of keys whose top `bits` are spare. It overwrites them.

    NumPy sorts integers several times faster than it finds an order, so each key carries its place in its lowest bits.
    """
    keys <<= bits
    keys |= np.arange(len(keys))
    keys.sort()
    keys &= 2**bits - 1
    return keys


def _rough_order(x: Array) -> Codes:
    """The order of x by its leading bits, in which near ties may be misplaced."""
    if len(x) < _FEW:
        return x.argsort()
    low = x.min()
    width = x.max() - low
    if width < 1e-200:
        return x.argsort()
    bits = len(x).bit_length()
    keys = x - low
    keys *= 2.0 ** (62 - bits) / width
    return _packed_order(keys.astype(np.int64), bits)
