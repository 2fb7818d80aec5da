"""The cells of a nested design, such as the drugs within each route, over which marginal means are averaged."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from lineal.numerics.arrays import Array, Codes
from lineal.sources.columns import as_text

Occurring = Callable[[Sequence[str]], pl.DataFrame]  # The combinations of these columns that complete rows have.


@dataclass(frozen=True, eq=False)
class NestedCells:
    """Each level of a nested factor has an equal part of the `shares` of the cell that holds it."""

    cells: pl.DataFrame
    shares: Array

    @staticmethod
    def find(factors: Sequence[str], terms: Sequence[Collection[str]], occurring: Occurring) -> NestedCells | None:
        """A factor is nested in another if no term has it without the other, or each of its levels has one of those."""
        within: dict[str, list[str]] = {name: [] for name in factors}
        for pair in itertools.combinations(factors, 2):
            cells = occurring(pair)
            holds = [
                (inner, outer)
                for inner, outer in (pair, pair[::-1])
                if all(outer in term for term in terms if inner in term) or cells[inner].is_unique().all()
            ]
            if len(holds) == 1 and cells.height < cells[pair[0]].n_unique() * cells[pair[1]].n_unique():
                nested, holder = holds[0]
                within[nested].append(holder)
        holders = set(itertools.chain(*within.values()))
        waiting = [name for name in factors if within[name] or name in holders]
        if not waiting:
            return None
        cells, shares = pl.DataFrame(), np.ones(1)
        while waiting:
            name = min(waiting, key=lambda each: len(set(within[each]) - set(cells.columns)))
            waiting.remove(name)
            outers = [each for each in within[name] if each in cells.columns]
            inner = occurring([*outers, name])
            outer, level = _matches(dict(cells[outers].to_dict()), len(shares), inner)
            shares = (shares / np.bincount(outer, minlength=len(shares)))[outer]
            cells = pl.DataFrame([*(each[outer] for each in cells), inner[name][level]])
        return NestedCells(cells, shares)

    def expand(self, held: Mapping[str, pl.Series], size: int) -> tuple[dict[str, pl.Series], Codes, Array]:
        """A row for each cell that agrees with each setting: its values, its setting, and its share of that setting."""
        setting, cell = _matches(held, size, self.cells)
        values = {each.name: each[cell] for each in self.cells} | {name: each[setting] for name, each in held.items()}
        return values, setting, self.shares[cell] / np.bincount(setting, self.shares[cell])[setting]


def _matches(settings: Mapping[str, pl.Series], size: int, cells: pl.DataFrame) -> tuple[Codes, Codes]:
    """The places of the settings and cells that agree in the columns that both have.

    A setting that no cell agrees with is paired with the first. That is a combination without rows, whose mean the
    fit cannot estimate.
    """
    shared = [name for name in cells.columns if name in settings]

    def keys(table: Mapping[str, pl.Series], rows: int) -> list[tuple[str, ...]]:
        return list(zip(*(as_text(table[name]) for name in shared), strict=True)) if shared else [()] * rows

    places: dict[tuple[str, ...], list[int]] = {}
    for place, key in enumerate(keys(cells.to_dict(), cells.height)):
        places.setdefault(key, []).append(place)
    found = [places.get(key, [0]) for key in keys(settings, size)]
    return np.repeat(np.arange(size), [len(each) for each in found]), np.concatenate(found)
