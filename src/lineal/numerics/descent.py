"""The steps of stochastic gradient descent."""

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import reordering_kernel


@reordering_kernel
def descend(
    rows: tuple[Array, Array, Codes, Array, Array],
    order: Codes,
    score: tuple[float, float, float],
    rule: tuple[float, int, float, float, int],
    anchor: Array,
    drift: Array,
    ridge: Array,
    start: Array,
) -> tuple[Array, Array, int]:
    """β ← β + α (mean of wᵢ (ψ(yᵢ - β·xᵢ) - c ψ(yᵢ - anchor·xᵢ)) xᵢ - drift - ridge β), a mini-batch at a time.

    With c = 0 and no drift this is the rule of Robbins and Monro (1951). With c = 1, and the drift of all rows at the
    anchor, it is the variance-reduced one of Johnson and Zhang (2013). ψ(r) = slope·clip(r, ±reach) + tilt.

    A row is its entry of `whole` for the first columns, and `values` in the columns `index`. Only a row that
    touches such a column applies its drift and ridge. No row moves its fit by more than `most` residuals.

    Returns the last β, a lag, and the number of steps. The mean of β from step `skipped` on is β - lag / their number.
    """
    whole, values, index, y, weights = rows
    reach, slope, tilt = score
    rate, batch, correction, most, skipped = rule
    k, slots = whole.shape[1], values.shape[1]
    # Allocated here, because NumPy would hand two threads small arrays that share a cache line.
    beta = start.copy()
    lag = np.zeros(len(start))
    errors = np.empty(batch)
    steps = 0
    for first in range(0, len(order), batch):
        size = min(batch, len(order) - first)
        share = rate / size
        age = float(max(steps - skipped, 0))
        for b in range(size):
            i = order[first + b]
            now, before, length = 0.0, 0.0, 0.0
            for j in range(k):
                x = whole[i, j]
                now += x * beta[j]
                before += x * anchor[j]
                length += x * x
            for s in range(slots):
                x = values[i, s]
                now += x * beta[index[i, s]]
                before += x * anchor[index[i, s]]
                length += x * x
            error = slope * min(max(y[i] - now, -reach), reach) + tilt
            error -= correction * (slope * min(max(y[i] - before, -reach), reach) + tilt)
            gain = share * weights[i]
            errors[b] = error * (gain if gain * slope * length <= most else most / (slope * length))
        for b in range(size):
            i = order[first + b]
            error = errors[b]
            once = rate if b == 0 else 0.0  # The drift and the ridge apply once to a mini-batch.
            for j in range(k):
                move = error * whole[i, j] - once * (drift[j] + ridge[j] * beta[j])
                beta[j] += move
                lag[j] += age * move
            for s in range(slots):
                if values[i, s] != 0:
                    j = index[i, s]
                    move = error * values[i, s] - share * (drift[j] + ridge[j] * beta[j])
                    beta[j] += move
                    lag[j] += age * move
        steps += 1
    return beta, lag, steps
