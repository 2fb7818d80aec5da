"""The meat of a sandwich covariance, from any model's scores: by row, by cluster, or along a series.

There is one result per outcome, in the coordinates of the scores. A function that takes `reduce` makes its own passes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lineal.errors import LinealError
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.design import Design
from lineal.rows.group_sums import GroupSums
from lineal.rows.rows import Rows
from lineal.runtime.memory import require_memory

_FEW_CELLS = 2**12
_NEGLIGIBLE = 1e-13  # An eigenvalue of the meat below this share of its scale is rounding.


class Scores(NamedTuple):
    """Row i's score for outcome k is `u[k, i]` times row i of `Z`. It includes the row's weight but not its count."""

    Z: Matrix
    u: Array


Score: TypeAlias = Callable[[Rows], Scores]
Reduce: TypeAlias = Callable[[Callable[[Rows], Any], Callable[[Any, Any], Any]], Any]  # Such as `Design.reduce`.
Clusters: TypeAlias = Mapping[str, int]  # For each grouping's text in `Rows.groups`, how many clusters it has.


def clusters_of(design: Design) -> dict[str, int]:
    """The groupings that the option `cluster` names, each with its number of clusters."""
    return checked_clusters({text: len(levels) for text, levels in design.groups("cluster").items()})


def checked_clusters(clusters: dict[str, int]) -> dict[str, int]:
    """Refuse more than two groupings, and a grouping with a single cluster."""
    if len(clusters) > 2:
        raise LinealError(f"cluster takes one or two groupings; got {len(clusters)}. Write a:b for the cells of two.")
    for text, size in clusters.items():
        if size < 2:
            raise LinealError(f"Clustered errors need two clusters or more, and {text} has one.")
    return clusters


def outer_sums(scores: Scores, counts: Array | None) -> Array:
    """Σ sᵢsᵢ' over one batch."""
    return np.array([to_float(scores.Z.gram(u * u if counts is None else u * u * counts)) for u in scores.u])


def cluster_sums(reduce: Reduce, score: Score, text: str, size: int) -> Array:
    """The sum of each cluster's scores, as outcomes × clusters × columns."""
    sums = reduce(lambda rows: group_sums(*counted_scores(score(rows), rows), rows.groups[text], size), GroupSums.merge)
    return np.asarray(sums.totals())


class Stretch(NamedTuple):
    """Consecutive scores: their own meat, and those at each end that reach other stretches."""

    meat: Array
    first: Array
    last: Array
    lags: int

    @staticmethod
    def of(scores: Array, lags: int) -> Stretch:
        """`scores` is outcomes × periods × columns."""
        ends = scores[:, :lags].copy(), scores[:, max(scores.shape[1] - lags, 0) :].copy()
        return Stretch(bartlett(scores, lags), *ends, lags)

    def merge(self, later: Stretch) -> Stretch:
        lags, seam = self.lags, np.concatenate([self.last, later.first], axis=1)
        across = bartlett(seam, lags) - bartlett(self.last, lags) - bartlett(later.first, lags)
        first, last = (np.concatenate(pair, axis=1) for pair in ([self.first, later.first], [self.last, later.last]))
        return Stretch(self.meat + later.meat + across, first[:, :lags], last[:, max(last.shape[1] - lags, 0) :], lags)


def square_root(meat: Array, scale: float = 0.0) -> tuple[Array, bool]:
    """R with RR' = `meat`, and whether negative eigenvalues had to be set to zero.

    The meat should be in orthonormal coordinates. `scale` is the size that its eigenvalues would usually have.
    """
    scale = max(scale, float(meat.diagonal().max(initial=0)))
    try:
        root = np.linalg.cholesky(meat)
        if (root.diagonal() ** 2 > 1e-6 * scale).all():
            return root, False
    except np.linalg.LinAlgError:
        pass
    values, vectors = np.linalg.eigh(meat)
    return vectors * np.sqrt(np.where(values > _NEGLIGIBLE * scale, values, 0)), bool(values[0] < -1e-9 * scale)


def narrowed(roots: Array) -> Array:
    """Roots that give the same joint covariance, with no more columns than all outcomes together have rows."""
    outcomes, width, columns = roots.shape
    if columns <= outcomes * width:
        return roots
    triangle = np.linalg.qr(roots.reshape(outcomes * width, columns).T, mode="r")
    return np.transpose(triangle).reshape(outcomes, width, -1)


def bartlett(scores: Array, lags: int) -> Array:
    """The Newey-West meat of `scores`, which are outcomes × periods × columns.

    Scores i and j share lags + 1 - |i - j| of the windows of length lags + 1, so it squares the windows' sums.
    """
    outcomes, periods, width = scores.shape
    running = np.zeros((outcomes, width, periods + lags))
    np.cumsum(scores.mT, axis=2, out=running[:, :, :periods])
    running[:, :, periods:] = running[:, :, max(periods - 1, 0), None] if lags else 0
    running[:, :, lags + 1 :] -= running[:, :, : max(periods - 1, 0)]
    return squared(running.mT) / (lags + 1)


def two_way_meat(reduce: Reduce, score: Score, clusters: Clusters, margins: Clusters) -> Array:
    """The meats of the groupings in `margins`, less that of the cells of both (Cameron, Gelbach and Miller 2011)."""
    (first, second), (_, stride) = clusters, clusters.values()

    def cells(rows: Rows) -> Codes:
        return rows.groups[first] * np.int64(stride) + rows.groups[second]

    # Only a cell with several rows needs a sum of its own; in a panel there may be none.
    every = math.prod(clusters.values())
    shared = np.append(np.arange(every) if every <= _FEW_CELLS else _repeated(reduce, cells), every)

    def summarise(rows: Rows) -> tuple[Array, list[GroupSums]]:
        scores = counted_scores(score(rows), rows)
        cell = cells(rows)
        found = cell if len(shared) > every else np.searchsorted(shared, cell)
        alone = shared[found] != cell
        sums = [group_sums(*scores, rows.groups[text], size) for text, size in margins.items()]
        sums.append(group_sums(scores.Z, scores.u * ~alone, found, len(shared)))
        return outer_sums(scores, alone * 1.0), sums

    def merge(a: tuple[Array, list[GroupSums]], b: tuple[Array, list[GroupSums]]) -> tuple[Array, list[GroupSums]]:
        return a[0] + b[0], list(map(GroupSums.merge, a[1], b[1]))

    lone, sums = reduce(summarise, merge)
    *by_margin, by_cell = (squared(each.totals()) for each in sums)
    return np.asarray(sum(by_margin) - by_cell - lone)


def _repeated(reduce: Reduce, keys: Callable[[Rows], Codes]) -> Codes:
    """The keys that several rows have, in order."""

    def twice_at_most(piles: list[Codes]) -> Codes:
        ordered = np.sort(np.concatenate(piles))
        return np.append(ordered[:2], ordered[2:][ordered[2:] != ordered[:-2]])

    def merge(earlier: list[Codes], later: list[Codes]) -> list[Codes]:
        piles = earlier + later
        return [twice_at_most(piles)] if sum(map(len, piles)) > 4 * len(piles[0]) + 2**21 else piles

    ordered = twice_at_most(reduce(lambda rows: [keys(rows)], merge))
    return ordered[1:][ordered[1:] == ordered[:-1]]


def counted_scores(scores: Scores, rows: Rows) -> Scores:
    """The scores times the rows' frequency weights."""
    return scores if rows.counts is None else Scores(scores.Z, scores.u * rows.counts)


def group_sums(Z: Matrix, u: Array, groups: Codes, size: int) -> GroupSums:
    """One batch's sums of uᵢzᵢ by group, after a check that their table fits in memory."""
    _require_table(len(u) * Z.width, size)
    return GroupSums.of(Z, groups, size, u)


@functools.lru_cache(maxsize=4)  # Asked by the first batch only: later ones would count the table twice.
def _require_table(columns: int, size: int) -> None:
    what = f"A sum of {columns:,} columns for each of {size:,} clusters"
    require_memory(24 * columns * size, what, "Use fewer columns, or absorb= for a factor with many levels.")


def squared(sums: Array) -> Array:
    """Σ ss' for each outcome, where `sums` is outcomes × terms × columns, after any axis of many fits."""
    return np.asarray(sums.mT @ sums)
