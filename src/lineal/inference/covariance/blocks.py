"""Each cluster's cross-products, for the methods that leave out, reweight or resample whole clusters."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from lineal.inference.covariance.equations import EstimatingEquations
from lineal.inference.covariance.regression import LeastSquaresEquations
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.sorting import stable_order
from lineal.rows.rows import Rows
from lineal.runtime.memory import require_memory

_Pile: TypeAlias = tuple[Codes, Array]  # Rows, and the cluster of each.
_CELLS_A_STACK = 2**19


@dataclass(frozen=True, eq=False)
class ClusterBlocks:
    """For each cluster, F with F'F = [Q e]'W[Q e] over its rows, and with no more rows than columns.

    Q is the orthonormal basis, then any absorbed factors that cross the clusters. e has the residuals, in units of σ.
    """

    stacks: list[tuple[Codes, Array]]  # Clusters whose F have the same height, and those F.
    size: int
    width: int  # Of Q.

    def scores(self) -> Array:
        """Q'We, as responses × clusters × columns."""
        return self._each(lambda F: F[:, :, self.width :].mT @ F[:, :, : self.width]).transpose(1, 0, 2)

    def times(self, direction: Array) -> Array:
        """Q'WQ `direction`, a row per cluster."""
        k, used = self.width, len(direction)
        return self._each(lambda F: np.einsum("gr,grk->gk", F[:, :, :used] @ direction, F[:, :, :k]))

    def _each(self, compute: Callable[[Array], Array]) -> Array:
        parts = np.concatenate([compute(F) for _, F in self.stacks])
        ordered = np.empty(parts.shape)
        ordered[np.concatenate([clusters for clusters, _ in self.stacks])] = parts
        return ordered


def blocks_of(equations: LeastSquaresEquations, method: str) -> ClusterBlocks:
    """Find the blocks of the one grouping in one pass. `method` names the covariance in any error."""
    ((text, size),) = equations.clusters.items()
    return blocks_of_columns(
        equations, text, size, whitened_columns(equations, method, size), others=len(equations.scale)
    )


def blocks_of_columns(
    equations: EstimatingEquations, text: str, size: int, columns: Callable[[Rows], Array], others: int
) -> ClusterBlocks:
    """Find the blocks of the grouping `text` in one pass. `columns` gives Q and then so many `others`."""

    def summarise(rows: Rows) -> list[_Pile]:
        values = columns(rows)
        if rows.counts is not None:
            values = values * np.sqrt(rows.counts)[:, None]
        piles = [(rows.groups[text], values)]
        return [_shortened(piles)] if len(rows) > 4 * size * values.shape[1] else piles

    def merge(earlier: list[_Pile], later: list[_Pile]) -> list[_Pile]:
        piles = earlier + later
        return [_shortened(piles)] if sum(each.size for _, each in piles) > 4 * piles[0][1].size + 2**23 else piles

    stacks = list(stacks_of(equations.reduce(summarise, merge)))
    return ClusterBlocks(stacks, size, stacks[0][1].shape[2] - others)


def whitened_columns(equations: LeastSquaresEquations, method: str, clusters: int) -> Callable[[Rows], Array]:
    """The function that gives √w [Q e] for a batch, after a check that the clusters' blocks fit in memory."""
    within, scores = equations.within, equations.whitened_scores
    width = equations.rank + len(equations.scale)
    crossing = None
    if within is not None:
        crossing = within.crossing(method)
        width += within.factors.parameters(within.factors.nested)
    held = min(equations.n, 4 * clusters * width) * width
    require_memory(32 * held, f"{method} with {width:,} columns", "Use cov='CR1' or 'HC1', or fewer columns.")

    def columns(rows: Rows) -> Array:
        Q, e = scores.columns_and_residuals(rows)
        values = np.hstack([Q.dense(), crossing(rows), e.T] if crossing else [Q.dense(), e.T])
        precisions = rows.precisions
        return values if precisions is None else values * np.sqrt(precisions)[:, None]

    return columns


def stacks_of(piles: list[_Pile]) -> Iterator[tuple[Codes, Array]]:
    """Stack the clusters that have equally many rows, and replace tall ones by R of their QR. It empties `piles`."""
    codes, values = (np.concatenate(each) for each in zip(*piles, strict=True))
    piles.clear()
    order, width = stable_order(codes), values.shape[1]
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
    heights = np.diff(starts, append=len(codes))
    by_height = stable_order(heights)
    for same in np.split(by_height, np.flatnonzero(np.diff(heights[by_height])) + 1):
        height = heights[same[0]]
        step = max(_CELLS_A_STACK // (max(height, width) * width), 1)
        for first in range(0, len(same), step):
            rows = order[starts[same[first : first + step], None] + np.arange(height)]
            yield (
                codes[rows[:, 0]],
                np.asarray(np.linalg.qr(values[rows], mode="r")) if height > width else values[rows],
            )


def _shortened(piles: list[_Pile]) -> _Pile:
    """One pile with the same cross-products in each cluster, where no cluster has more rows than columns."""
    flat = [(np.repeat(clusters, F.shape[1]), F.reshape(-1, F.shape[2])) for clusters, F in stacks_of(piles)]
    codes, values = (np.concatenate(each) for each in zip(*flat, strict=True))
    return codes, values
