"""Finding the cells of crossed factors a batch at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.cells import Cells
from lineal.numerics.sorting import stable_order


class _Pile(NamedTuple):
    """Some cells, which may repeat, with their levels packed into `keys`."""

    keys: Codes  # A row for each 64-bit word.
    weight: Array | None  # None if each row has a weight of 1.
    rows: Array | None  # None if each cell is one row.


@dataclass(frozen=True, eq=False)
class CellCounts:
    """The mergeable summary that gives `Cells`. A row's levels are packed into as few integers as will hold them."""

    sizes: Sequence[int]
    piles: list[_Pile]

    @staticmethod
    def of(codes: Sequence[Codes], sizes: Sequence[int], weight: Array | None, rows: Array | None) -> CellCounts:
        keys = np.zeros((_packing(sizes)[-1][0] + 1, len(codes[0])), dtype=np.int64)
        for levels, (word, shift, _) in zip(codes, _packing(sizes), strict=True):
            keys[word] |= np.left_shift(levels, shift, dtype=np.int64)
        return CellCounts(sizes, [_Pile(keys, weight, rows)])

    def merge(self, later: CellCounts) -> CellCounts:
        piles = self.piles + later.piles
        lengths = [pile.keys.shape[1] for pile in piles]
        if sum(lengths) > 4 * lengths[0] + 2**21:  # Sorting only as they outgrow the first keeps its cost in bounds.
            piles = [_distinct(piles)]
        return CellCounts(self.sizes, piles)

    def cells(self) -> Cells:
        keys, weight, rows = _distinct(self.piles)
        assert rows is not None
        codes = [(keys[word] >> shift) & (2**bits - 1) for word, shift, bits in _packing(self.sizes)]
        return Cells(codes, self.sizes, rows if weight is None else weight, rows)


def _packing(sizes: Sequence[int]) -> list[tuple[int, int, int]]:
    """Each factor's word, shift and number of bits. Within a word, cells sort by the earlier factors first."""
    words: list[list[int]] = [[]]
    for bits in ((size - 1).bit_length() for size in sizes):
        if sum(words[-1]) + bits > 63:
            words.append([])
        words[-1].append(bits)
    return [(w, sum(word[k + 1 :]), bits) for w, word in enumerate(words) for k, bits in enumerate(word)]


def _distinct(piles: Sequence[_Pile]) -> _Pile:
    """One pile in which each cell stands once, with its total weight and rows."""
    keys = np.concatenate([pile.keys for pile in piles], axis=1)
    n = keys.shape[1]
    order = None
    if len(keys) == 1 and all(pile.weight is None and pile.rows is None for pile in piles):
        keys = keys.astype(np.uint32) if keys.max() < 2**32 else keys  # Sorted in half the time.
        keys.sort()
    else:
        order = stable_order(keys[0]) if len(keys) == 1 else np.lexsort(keys)
        keys = keys.take(order, axis=1)
    starts = np.flatnonzero(np.append(True, (keys[:, 1:] != keys[:, :-1]).any(axis=0)))

    def summed(parts: list[Array | None]) -> Array | None:
        if all(part is None for part in parts):
            return None
        whole = [np.ones(pile.keys.shape[1]) if x is None else x for pile, x in zip(piles, parts, strict=True)]
        return np.add.reduceat(np.concatenate(whole)[order], starts)

    rows = summed([pile.rows for pile in piles])
    if rows is None:
        rows = np.diff(starts, append=n).astype(float)
    return _Pile(keys.take(starts, axis=1).astype(np.int64), summed([pile.weight for pile in piles]), rows)
