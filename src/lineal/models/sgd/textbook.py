"""The textbook rule: one chain of steps at a constant rate, over all rows in turn."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lineal.design.rows import Rows
from lineal.errors import LinealError
from lineal.models.sgd.objective import Descent, Loss, Objective, steppable, visiting_order
from lineal.models.sgd.options import Options
from lineal.numerics.arrays import Array
from lineal.numerics.descent import descend

MOST_EPOCHS = 20_000
_PATIENCE = 10
_SHARP = 1e-150  # A corner rounded by this much is the check loss itself.


def follow(
    objective: Objective, options: Options, start: Array, tolerance: float, mean: Array, steps: int = 0
) -> Descent:
    """Step on from `start`. After an update, the average goes on from the `mean` of so many earlier `steps`."""
    assert options.learning_rate is not None
    loss, rate = Loss(), options.learning_rate
    if options.loss == "quantile":
        loss, rate = Loss(options.tau, _SHARP), rate * (objective.columns.y_sd if options.standardize else 1)
    epochs = options.epochs or (1 if objective.past else None)
    beta, point = start.copy(), objective.at(mean, loss)
    worst = max(point.value, objective.at(0 * start, loss).value) if objective.past else point.value
    values, losses, taken = [point.value], [point.sums.loss], 0
    for epoch in range(1, (epochs or MOST_EPOCHS) + 1):
        with np.errstate(over="ignore", invalid="ignore"):
            total, taken = _epoch(objective, options, loss, rate, beta, epoch)
            point = objective.at((total + mean * steps) / (taken + steps) if options.average else beta.copy(), loss)
        values.append(min(point.value, values[-1]))
        losses.append(point.sums.loss)
        stalled = epoch >= _PATIENCE and values[-1 - _PATIENCE] - values[-1] <= tolerance * values[-1]
        if not point.value <= 100 * worst or (stalled and point.value > 2 * worst):
            raise LinealError(
                f"Gradient descent diverged in epoch {epoch:,}: learning_rate={options.learning_rate:g} is too large "
                "for these columns. Lower it, or leave it out to have it chosen."
            )
        if epochs is None and (stalled or point.value <= 1e-24 * worst):
            return Descent(point, losses, True, options.learning_rate, beta, taken + steps)
    return Descent(point, losses, epochs is not None, options.learning_rate, beta, taken + steps)


def _epoch(
    objective: Objective, options: Options, loss: Loss, rate: float, beta: Array, epoch: int
) -> tuple[Array, int]:
    """Moves `beta` in place. Returns the sum of its values after each step, and the number of steps."""
    if options.batch_size == "full":
        beta -= rate * objective.at(beta, loss).gradient
        return beta.copy(), 1
    space, batch = objective.space, min(options.batch_size, objective.design.tally.used)
    zeros, total, steps = np.zeros(len(beta)), np.zeros(len(beta)), 0
    for rows in [objective.held] if objective.held else _whole_batches(objective.design.stream(), batch):
        order = visiting_order(len(rows), options.shuffle, options.seed, epoch)
        own, lag = steppable(rows, space, objective.mean_weight), np.zeros(len(beta))
        rule = (rate, batch, 0.0, np.inf, 0)
        taken = descend(own, order, loss.score, rule, zeros, zeros, objective.pull / space.presence, beta, lag)
        total, steps = total + taken * beta - lag, steps + taken
    return total, steps


def _whole_batches(stream: Iterator[Rows], batch: int) -> Iterator[Rows]:
    """The same rows, cut so that no mini-batch is split."""
    waiting: list[Rows] = []
    for rows in stream:
        waiting.append(rows)
        if (size := sum(map(len, waiting))) >= batch:
            joined, cut = Rows.join(waiting), size - size % batch
            yield joined if cut == size else joined.take(slice(cut))
            waiting = [joined.take(slice(cut, None))] if cut < size else []
    if waiting:
        yield Rows.join(waiting)
