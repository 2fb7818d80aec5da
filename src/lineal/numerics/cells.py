"""The cells of several crossed factors: each combination of levels that occurs, with its weight."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lineal.numerics.arrays import Array, Codes, Mask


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
        """The sum of the cells' `values` in each level of a factor, or else the number of its cells."""
        return np.asarray(np.bincount(self.codes[factor], values, self.sizes[factor]), dtype=float)

    def table(self, down: int, across: int) -> Any:
        """The total weight in each pair of levels of two factors, as a sparse matrix."""
        from scipy.sparse import csr_array

        first, second = self.codes[down], self.codes[across]
        shape = self.sizes[down], self.sizes[across]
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
            numbers = np.arange(len(self.rows))
            is_sampled = np.zeros(len(self.rows), dtype=bool)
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
