"""The cells of several crossed factors: each combination of levels that occurs, with its weight."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.sorting import stable_order


@dataclass(frozen=True, eq=False)
class Cells:
    """The combinations of levels that occur, each with the total weight and the count of its rows."""

    codes: Sequence[Codes]  # One array per factor.
    sizes: Sequence[int]  # How many levels each factor has.
    weight: Array
    rows: Array

    def take(self, cells: Mask) -> Cells:
        if cells.all():
            return self
        places = np.flatnonzero(cells)
        return Cells([codes[places] for codes in self.codes], self.sizes, self.weight[places], self.rows[places])

    def only(self, factors: Sequence[int]) -> Cells:
        """The same cells, some of which may now have the same levels."""
        return Cells([self.codes[f] for f in factors], [self.sizes[f] for f in factors], self.weight, self.rows)

    def by_level(self, factor: int, values: Array | None = None) -> Array:
        return np.asarray(np.bincount(self.codes[factor], values, self.sizes[factor]), dtype=float)

    def table(self, down: int, across: int) -> Any:
        """The total weight in each pair of levels of two factors, as a sparse matrix."""
        from scipy.sparse import csr_array

        first, second, shape = self.codes[down], self.codes[across], (self.sizes[down], self.sizes[across])
        if (pairs := shape[0] * shape[1]) <= 2 * len(first):  # Summing a small table in full spares a sort.
            return csr_array(np.bincount(first * shape[1] + second, self.weight, pairs).reshape(shape))
        return csr_array((self.weight, (first, second)), shape=shape)

    def is_nested(self, inner: int, outer: int) -> bool:
        """Whether each level of `inner` meets just one level of `outer`."""
        met = np.empty(self.sizes[inner], dtype=np.int64)
        met[self.codes[inner]] = self.codes[outer]
        return bool((met[self.codes[inner]] == self.codes[outer]).all())

    def without_singletons(self) -> Mask:
        """The cells left once each row that is alone in a level is taken away, again and again."""
        left = np.ones(len(self.rows), dtype=bool)
        rows = [self.by_level(f, self.rows) for f in range(len(self.sizes))]
        alone = [np.flatnonzero(each == 1) for each in rows]
        if not any(map(len, alone)):
            return left
        # A level with one cell left finds it in the sum of its cells' numbers, so a round costs only what it removes.
        numbers = [self.by_level(f, np.arange(len(left), dtype=float)) for f in range(len(self.sizes))]
        while any(map(len, alone)):
            gone = np.unique(np.concatenate([sums[levels] for sums, levels in zip(numbers, alone, strict=True)]))
            cells = gone.astype(np.int64)
            left[cells] = False
            for f, codes in enumerate(self.codes):
                levels = codes[cells]
                np.subtract.at(rows[f], levels, 1.0)
                np.subtract.at(numbers[f], levels, gone)
                alone[f] = levels[rows[f][levels] == 1]
        return left

    def components(self) -> list[Codes]:
        """For each factor's levels, the set that shared rows connect them to. Every level must occur."""
        if (every := len(self.rows) // (2 * sum(self.sizes))) > 4:  # Often a few of the cells connect all levels.
            is_sampled, numbers = np.zeros(len(self.rows), dtype=bool), np.arange(len(self.rows))
            is_sampled[::every] = True
            for codes, size in zip(self.codes, self.sizes, strict=True):
                cell_of_level = np.zeros(size, dtype=np.int64)
                cell_of_level[codes] = numbers
                is_sampled[cell_of_level] = True
            if not (found := self.take(is_sampled)._components())[0].any():
                return found
        return self._components()

    def _components(self) -> list[Codes]:
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        largest = int(np.argmax(self.sizes))
        rest = [f for f in range(len(self.sizes)) if f != largest]
        starts = np.cumsum([0, *(self.sizes[f] for f in rest)])
        anchor = np.empty(self.sizes[largest], dtype=np.int64)
        anchor[self.codes[largest]] = self.codes[rest[0]]
        tails = np.tile(anchor[self.codes[largest]], len(rest))
        heads = np.concatenate([self.codes[f] + start for f, start in zip(rest, starts, strict=False)])
        links = np.flatnonzero(heads != tails)
        graph = coo_array((np.ones(len(links)), (heads[links], tails[links])), shape=(starts[-1], starts[-1]))
        labels = connected_components(graph, directed=False)[1].astype(np.int64)
        found: list[Codes] = list(np.split(labels, starts[1:-1]))
        found.insert(largest, labels[anchor])
        return found


class _Pile(NamedTuple):
    keys: Codes  # A row per word.
    weight: Array | None  # None for as much as `rows`,
    rows: Array | None  # and for one each.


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
        return CellCounts(self.sizes, [_distinct(piles)] if sum(lengths) > 4 * lengths[0] + 2**21 else piles)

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
    keys = np.concatenate([pile.keys for pile in piles], axis=1)
    n, order = keys.shape[1], None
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
    rows = np.diff(starts, append=n).astype(float) if rows is None else rows
    return _Pile(keys.take(starts, axis=1).astype(np.int64), summed([pile.weight for pile in piles]), rows)
