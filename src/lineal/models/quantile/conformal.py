"""How far to move two fitted quantiles apart, so that new responses fall between them as often as they should.

A fit passes through p rows and so lies too near the median. The correction is that of conformalised quantile regression
(Romano, Patterson and Candès 2019): a quantile of how far held-out responses lie outside the two fits.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from lineal.inference.conformal import conformal_rank
from lineal.inference.covariance.scores import Clusters
from lineal.models.quantile.points import Points
from lineal.models.quantile.search import QuantileProblem
from lineal.models.quantile.solver import QuantileSolver, Task
from lineal.models.quantile.vertex import Vertex
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.row_hash import row_hashes, uniform
from lineal.rows.rows import Rows

FOLDS = 5

_NEGLIGIBLE = 0.02  # A shortfall in coverage, as a share of the chance of a miss.
_ENOUGH_OUTSIDE = 8  # With this many rows outside the fits for each coefficient, their own residuals will do.
_MOST_REFITTED = 5_000  # With more rows, a quarter as many will do.
_HELD_OUT = 1e-6  # The weight that such a row keeps, so that a rare level is never lost.


def offsets(
    solver: QuantileSolver, problems: Sequence[QuantileProblem], fits: Sequence[Vertex], clusters: Clusters
) -> Array:
    """For each τ below ½ that was fitted with 1 − τ, the offset of that pair. It is NaN where the rows are too few."""
    tally = solver.rows.design.tally
    cluster = next(iter(clusters), None)
    found = np.zeros(len(fits))
    for low, high in _pairs([each.tau for each in problems]):
        miss, pair = 2 * problems[low].tau, [fits[low], fits[high]]
        used = max(np.count_nonzero(each.beta) if problems[0].penalty else each.in_basis.sum() for each in pair)
        optimism = used / min(clusters.values(), default=tally.n)
        level = conformal_rank(tally.n, 1 - miss) / tally.n
        if level > 1:
            found[low] = np.nan
            continue
        if optimism < _NEGLIGIBLE * miss:
            continue
        if miss >= optimism * _ENOUGH_OUTSIDE / (4 if tally.used > _MOST_REFITTED else 1):
            # The fits hold p/n more than their share of their own rows, and (1 − miss)·p/n less of new ones.
            view, level = partial(_outside, [pair], cluster), min(level + (2 - miss) * optimism, 1)
        else:
            views = [partial(_without_fold, cluster, fold) for fold in range(FOLDS)]
            refits = solver.optima([Task(problems[k], each, fits[k]) for each in views for k in (low, high)])
            view = partial(_outside, list(zip(refits[::2], refits[1::2], strict=True)), cluster)
        levels = np.array([[level - 0.5 / tally.n]])
        found[low] = max(solver.quantiles([view], levels, solver.coordinates.space.weight)[0, 0], 0)
    return found


def _pairs(taus: list[float]) -> list[tuple[int, int]]:
    return [
        (j, k) for j, low in enumerate(taus) for k, high in enumerate(taus) if low < high and abs(low + high - 1) < 2e-9
    ]


def _folds(cluster: str | None, rows: Rows, points: Points) -> Codes:
    hashes = points.hashes if cluster is None else row_hashes(rows.groups[cluster], 0)
    return np.minimum(uniform(hashes, 1) * FOLDS, FOLDS - 1).astype(np.int64)


def _without_fold(cluster: str | None, fold: int, rows: Rows, points: Points) -> Points:
    held_out = _folds(cluster, rows, points) == fold
    return points.with_weights(points.weights * np.where(held_out, _HELD_OUT, FOLDS / (FOLDS - 1)))


def _outside(pairs: Sequence[Sequence[Vertex]], cluster: str | None, rows: Rows, points: Points) -> Points:
    """How far each response lies outside the one pair of fits, or outside the pair of its fold."""
    residuals = np.array([[fit.residuals(points) for fit in pair] for pair in pairs])
    distances = np.maximum(-residuals.max(axis=1), residuals.min(axis=1))
    own = distances[0] if len(pairs) == 1 else distances[_folds(cluster, rows, points), np.arange(len(points))]
    return points.of_values(own, points.weights)
