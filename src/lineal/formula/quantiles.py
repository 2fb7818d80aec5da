"""Exact quantiles of a column, from mergeable passes in bounded memory.

Floats map to integers in the same order. A pass counts the rows by those integers' leading bits, keeping as many
bits as fit in a fixed number of bins; the next pass looks only into the bins that hold a wanted rank.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from lineal.errors import LinealError
from lineal.formula.transforms import Learning, Step
from lineal.numerics.arrays import Array, Codes

_FEWEST_BINS = 2**13
_BINS_A_QUANTILE = 256
_SIGN = np.uint64(2**63)


def quantiles(shares: Array, low: float = -math.inf, high: float = math.inf) -> Learning[Array]:
    """Of the values from `low` to `high`, each as often as its count; interpolated as by R's default, type 7."""
    size = max(_FEWEST_BINS, _BINS_A_QUANTILE * len(shares))
    first, last = _keys(np.array([low])), _keys(np.array([high]))
    bins: _Bins = yield Step(partial(_Bins.within, first, last, size), _Bins.merge)
    if not len(bins.keys):
        raise LinealError(f"No value lies between {low:g} and {high:g}.")
    place = (bins.counts.sum() - 1) * shares
    ranks = np.append(np.floor(place), np.ceil(place))
    while True:
        ends = np.cumsum(bins.counts)
        found = np.searchsorted(ends, ranks, side="right")
        if not bins.shift:
            below, above = _values(bins.keys[found]).reshape(2, -1)
            return below + place % 1 * (above - below)
        kept, which = np.unique(found, return_inverse=True)
        ranks += np.cumsum(bins.counts[kept])[which] - ends[found]
        starts = bins.keys[kept] << bins.shift
        stops = starts + np.uint64(2**bins.shift - 1)
        bins = yield Step(partial(_Bins.within, starts.clip(first[0]), stops.clip(None, last[0]), size), _Bins.merge)


class _Bins(NamedTuple):
    """Counts by key, in order, without the keys' last `shift` bits. Any batching ends in the same bins."""

    keys: Codes
    counts: Array
    shift: int
    size: int

    @staticmethod
    def within(starts: Codes, stops: Codes, size: int, x: Array, counts: Array) -> _Bins:
        keys = _keys(x[0])
        if counts.max() == 1:
            keys.sort()
        else:
            order = keys.argsort()
            keys, counts = keys[order], counts[order]
        spans = zip(keys.searchsorted(starts), keys.searchsorted(stops, side="right"), strict=True)
        inside = np.concatenate([np.arange(start, stop) for start, stop in spans])
        return _Bins(keys[inside], counts[inside], 0, size).coarsened()

    def merge(self, later: _Bins) -> _Bins:
        shift = max(self.shift, later.shift)
        keys = np.concatenate([each.keys >> (shift - each.shift) for each in (self, later)])
        order = keys.argsort(kind="stable")
        return _Bins(keys[order], np.append(self.counts, later.counts)[order], shift, self.size).coarsened()

    def coarsened(self) -> _Bins:
        if not len(self.keys):
            return self
        changes = self.keys[1:] ^ self.keys[:-1]
        more = int(np.partition(changes, -self.size)[-self.size]).bit_length() if len(changes) >= self.size else 0
        starts = np.append(0, np.flatnonzero(changes >> more) + 1)
        return _Bins(self.keys[starts] >> more, np.add.reduceat(self.counts, starts), self.shift + more, self.size)


def _keys(values: Array) -> Codes:
    bits = (values + 0.0).view(np.uint64)  # Adding zero turns -0 into 0.
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)


def _values(keys: Codes) -> Array:
    return np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float64)
