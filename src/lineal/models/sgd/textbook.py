"""The textbook rule: one chain of steps at a constant rate, over all rows in turn."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lineal.errors import LinealError
from lineal.models.sgd.objective import Descent, Loss, Objective, StepRule, steppable, take_steps, visiting_order
from lineal.models.sgd.options import SGDOptions
from lineal.numerics.arrays import Array
from lineal.rows.rows import Rows

MOST_EPOCHS = 20_000
_PATIENCE = 10
_SHARP = 1e-150  # A corner rounded by this much is the check loss itself.


class _Chain(NamedTuple):
    """The state that an epoch carries from batch to batch."""

    beta: Array
    total: Array  # Of β after each step.
    steps: int
    waiting: tuple[Rows, ...] = ()  # The start of a mini-batch that the next rows will complete.


def follow(
    objective: Objective, options: SGDOptions, start: Array, tolerance: float, mean: Array, steps: int = 0
) -> Descent:
    """Step on from `start`. After an update, the average goes on from the `mean` of so many earlier `steps`."""
    assert options.learning_rate is not None
    loss = Loss()
    rate = options.learning_rate
    if options.loss == "quantile":
        loss = Loss(options.tau, _SHARP)
        if options.standardize:
            rate *= objective.columns.y_sd
    epochs = options.epochs or (1 if objective.earlier else None)
    beta = start
    point = objective.at(mean, loss)
    worst = max(point.value, objective.at(0 * start, loss).value) if objective.earlier else point.value
    values = [point.value]  # The least so far, after each epoch.
    losses = [point.sums.loss]
    taken = 0
    for epoch in range(1, (epochs or MOST_EPOCHS) + 1):
        with np.errstate(over="ignore", invalid="ignore"):
            beta, total, taken, _ = _epoch(objective, options, loss, rate, beta, epoch)
            point = objective.at((total + mean * steps) / (taken + steps) if options.average else beta, loss)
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


def _epoch(objective: Objective, options: SGDOptions, loss: Loss, rate: float, beta: Array, epoch: int) -> _Chain:
    if options.batch_size == "full":
        beta = beta - rate * objective.at(beta, loss).gradient
        return _Chain(beta, beta, 1)
    space, mean_weight = objective.space, objective.mean_weight
    shuffle, seed = options.shuffle, options.seed
    ridge = objective.ridge / space.presence
    batch = min(options.batch_size, objective.stream.count_rows())
    rule = StepRule(rate, batch, correction=0.0, most=np.inf, skipped=0)
    zeros = np.zeros(len(beta))

    def advance(chain: _Chain, rows: Rows) -> _Chain:
        order = visiting_order(len(rows), shuffle, seed, epoch)
        prepared = steppable(rows, space, mean_weight)
        beta, lag, steps = take_steps(prepared, order, loss, rule, zeros, zeros, ridge, chain.beta)
        return _Chain(beta, chain.total + steps * beta - lag, chain.steps + steps)

    def by_whole_batches(chain: _Chain, rows: Rows) -> _Chain:
        waiting = (*chain.waiting, rows)
        if (size := sum(map(len, waiting))) < batch:
            return chain._replace(waiting=waiting)
        joined = Rows.join(waiting)
        cut = size - size % batch
        if cut == size:
            return advance(chain, joined)
        return advance(chain, joined.take(slice(cut)))._replace(waiting=(joined.take(slice(cut, None)),))

    chain = _Chain(beta, zeros, 0)
    if objective.small_rows is not None:
        return advance(chain, objective.small_rows)
    chain = objective.stream.fold(by_whole_batches, chain)
    return advance(chain, Rows.join(chain.waiting)) if chain.waiting else chain
