"""The structure of absorbed factors: which levels meet, and what follows from that whatever the weights."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lineal.errors import LinealError, listed
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array
from lineal.numerics.cells import Cells


class AbsorbedFactors:
    """The singletons, connected components and nesting of the absorbed factors.

    A singleton is a row that is alone in a level, or is once other singletons are set aside. It is fitted exactly,
    and tells nothing about the slopes. Factors are known by their places in `names`: first the absorbed ones, then
    the clusters that are not absorbed.
    """

    def __init__(self, texts: Sequence[str], cluster_texts: Sequence[str], cells: Cells) -> None:
        self.texts = list(texts)
        self.cluster_texts = list(cluster_texts)
        self.names = list(dict.fromkeys([*texts, *cluster_texts]))
        self.absorbed = range(len(texts))
        self.all_cells = cells
        self.is_kept = cells.only(self.absorbed).without_singletons()
        self.cells = cells.take(self.is_kept)
        if not len(self.cells.rows):
            raise LinealError(
                f"Every row is alone in a level of {self.any_of}, or is once other "
                "such rows are set aside, so nothing is left to fit. Absorb coarser factors."
            )
        # For each factor, the levels that have rows other than singletons.
        self.kept_levels = {name: self.cells.by_level(f) > 0 for f, name in enumerate(self.names)}
        # For each absorbed factor, the connected component of each level. One factor alone has none.
        self.components = cells.only(self.absorbed).components() if len(texts) > 1 else []
        self._component_counts: dict[tuple[int, int], int] = {}

    @property
    def any_of(self) -> str:
        """The factors' names for a message, joined by "or" and not by "and"."""
        return listed(self.texts).replace(" and ", " or ")

    @property
    def singletons(self) -> int:
        """How many rows are singletons."""
        return int(self.all_cells.rows.sum() - self.cells.rows.sum())

    @cached_property
    def nested(self) -> list[int]:
        """The factors whose every level lies within one cluster."""
        outer = [self.names.index(text) for text in self.cluster_texts]
        return [f for f in self.absorbed if any(f == g or self.cells.is_nested(f, g) for g in outer)]

    def parameters(self, without: Sequence[int] = ()) -> int:
        """The count of parameters that fixest makes: a constant, and each factor's levels less one."""
        return 1 + sum(self._levels(f) - 1 for f in self.absorbed if f not in without)

    def rank(self, factors: Sequence[int] | None = None) -> int:
        """How many independent columns the constant and the factors' dummies have, without the singletons.

        Each factor adds its levels, less the most components that it forms with any one earlier factor, as in reghdfe.
        That is exact for two factors. With more, it can only be too high.
        """
        factors = sorted(self.absorbed if factors is None else factors, key=self._levels, reverse=True)
        shared = (max((self._component_count(g, f) for g in factors[:k]), default=1) for k, f in enumerate(factors))
        return 1 + sum(map(self._levels, factors)) - sum(shared)

    def _levels(self, factor: int) -> int:
        return int(self.kept_levels[self.texts[factor]].sum())

    def _component_count(self, first: int, second: int) -> int:
        if (first, second) not in self._component_counts:
            is_all = len(self.texts) == 2
            components = self.components[second] if is_all else self.all_cells.only([first, second]).components()[1]
            self._component_counts[first, second] = len(np.unique(components[self.kept_levels[self.texts[second]]]))
        return self._component_counts[first, second]

    def clusters(self) -> dict[str, int]:
        """For each grouping of `cluster`, its key in the demeaned rows, and how many clusters those rows have."""
        kept = {text: self.kept_levels[text] for text in self.cluster_texts}
        return {text if levels.all() else cluster_key(text): int(levels.sum()) for text, levels in kept.items()}

    def normalised(self, effects: list[Array]) -> list[Array]:
        """Give zero to the first level in each component, for every factor but the first. It overwrites `effects`."""
        for table, components in zip(effects[1:], self.components[1:], strict=True):
            baselines = table[np.unique(components, return_index=True)[1]]
            table -= baselines[components] if len(baselines) > 1 else baselines
            effects[0] += baselines[self.components[0]] if len(baselines) > 1 else baselines
        return effects


def cluster_key(text: str) -> str:
    """The key under which demeaned rows hold a grouping's codes, renumbered without the clusters of singletons."""
    return f"{text} "
