"""Newton's method for the rounded check loss, where few rows lie in the rounded band.

The loss is then nearly a polyhedron, whose curvature changes with each row that enters the band, and L-BFGS has
nothing lasting to learn. It is quadratic in pieces, so Newton's steps with exact line searches end at its minimum
(Madsen and Nielsen, 1993).
"""

from __future__ import annotations

from bisect import bisect_left

import numpy as np

from lineal.models.sgd.objective import Loss, Objective
from lineal.numerics.arrays import Array

_FEW_ROWS = 10  # In the band, for each coefficient.
_MOST_COEFFICIENTS = 64
_DAMPING = 1e-12  # Of the curvature that all rows would give, were they in the band.


def newton_minimum(objective: Objective, beta: Array, loss: Loss) -> Array | None:
    """The minimum, from `beta`. None unless the table is small and narrow, with few rows in the band."""
    rows = objective.small
    if rows is None or objective.earlier or rows.whole.shape[1] != len(beta) or len(beta) > _MOST_COEFFICIENTS:
        return None
    X, weights, (reach, slope, tilt) = rows.whole, rows.weights / rows.weights.sum(), loss.score
    inside = weights[np.abs(rows.y - X @ beta) < reach]
    if inside.sum() ** 2 > _FEW_ROWS * len(beta) * (inside @ inside):  # Uneven weights make rows count as fewer.
        return None
    for _ in range(50 + 10 * len(beta)):
        residuals = rows.y - X @ beta
        gradient = objective.ridge * beta - (weights * (slope * residuals.clip(-reach, reach) + tilt)) @ X
        band = np.abs(residuals) < reach
        hessian = slope * (X[band].T * weights[band]) @ X[band] + np.diag(objective.ridge + _DAMPING * slope)
        move = -np.linalg.solve(hessian, gradient)
        if gradient @ gradient < 1e-20 or not move @ gradient < 0:
            break
        shifts = X @ move
        first, second = float(objective.ridge * move @ beta), float(objective.ridge @ move**2)
        length = _best_length(residuals, shifts, weights, loss, first, second)
        beta = beta + length * move
        if length * np.abs(shifts).max() < 1e-6 * reach:
            break
    return beta


def _best_length(residuals: Array, shifts: Array, weights: Array, loss: Loss, first: float, second: float) -> float:
    """The best multiple of `shifts` to take off. `first` and `second` are the derivatives of the penalty."""
    reach, slope, tilt = loss.score

    def derivative(length: float) -> float:
        scores = slope * (residuals - length * shifts).clip(-reach, reach) + tilt
        return float(first + second * length - (weights * scores) @ shifts)

    moving = shifts != 0
    corners = ((residuals[moving] + [[-reach], [reach]]) / shifts[moving]).ravel()
    corners = np.append(0, np.sort(corners[corners > 0]))
    corners = np.append(corners, 2 * corners[-1] + 1)  # The derivative is linear between corners, and beyond the last.
    k = min(max(bisect_left(corners, 0.0, key=derivative), 1), len(corners) - 1)
    low, high = derivative(corners[k - 1]), derivative(corners[k])
    return float(corners[k - 1] + (corners[k] - corners[k - 1]) * low / (low - high)) if low < min(high, 0) else 0.0
