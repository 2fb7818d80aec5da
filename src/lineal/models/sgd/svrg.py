"""Gradient descent that needs no tuning, whatever the order of the rows and wherever they are.

In an epoch each batch takes its steps from the same start, and their moves are averaged. Rows that are sorted would
lead each batch to its own answer, so after the first epoch every step is corrected by the gradient of all rows (SVRG:
Johnson and Zhang, 2013). The move then serves L-BFGS as its first guess at Newton's step, and a line search sets its
length, so the loss cannot diverge. The check loss is rounded at its corner, by less and less.
"""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np

from lineal.models.sgd.newton import newton_minimum
from lineal.models.sgd.objective import (
    Descent,
    Iterate,
    Loss,
    LossSums,
    Objective,
    Steppable,
    StepRule,
    take_steps,
    visiting_order,
)
from lineal.models.sgd.options import SGDOptions
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float

MOST_EPOCHS = 5000
_REMEMBERED = 30
_PATIENCE = 8
_NARROWING, _MOST_NARROWING = 4, 256
_MOST_TRIALS = 60


def minimise(
    objective: Objective, options: SGDOptions, start: Array, tolerance: float, least_rss: float | None
) -> Descent:
    """Descend from `start` to within `tolerance` of the least loss.

    `least_rss` is the least sum of squares, where the first pass has settled it. It only keeps the digits of the loss.
    """
    search = _Search(objective, options)
    if options.loss == "quantile":
        point, converged = _least_check_loss(search, start, tolerance)
    else:
        point, converged = _least_squares(search, start, tolerance, least_rss)
    return Descent(point, search.losses, converged, search.rate, point.beta)


def _least_squares(search: _Search, start: Array, tolerance: float, least_rss: float | None) -> tuple[Iterate, bool]:
    objective = search.objective
    loss = Loss()
    decorrelates = objective.space.decorrelates
    floor = 1e-10 * objective.columns.y_sd**2
    measure = _from_moments(objective, least_rss) if decorrelates else partial(objective.at, loss=loss)
    values: deque[float] = deque(maxlen=_PATIENCE + 1)

    def is_done(point: Iterate) -> bool:
        # Among uncorrelated columns the gradient gives the excess loss exactly. Otherwise progress must stall too.
        values.append(point.value)
        excess = search.squared_gradient(point) / 2
        allowed = tolerance * max(point.value, floor)
        stalled = len(values) > _PATIENCE and values[0] - values[-1] <= allowed / 10
        return excess <= allowed and (decorrelates or stalled or excess <= 1e-10 * allowed)

    return search.run(measure(start), loss, measure, is_done)


def _from_moments(objective: Objective, least_rss: float | None) -> Callable[[Array], Iterate]:
    """The squared loss and its gradient without a pass."""
    space, weight = objective.space, objective.weight
    gram = objective.columns.gram(space.x_center, space.y_center)
    products = to_float(space.basis.T @ gram[:-1, -1:])[:, 0] / weight
    variances = 1 - objective.ridge
    gram = to_float(gram)

    def measure(beta: Array) -> Iterate:
        gradient = variances * beta - products
        by_column = gram[:-1, :-1] @ to_float(space.coef(beta)) - gram[:-1, -1]
        if least_rss is None:
            squares = max(gram[-1, -1] + weight * beta @ (gradient - products), 0)
        else:  # This form keeps its digits when the fit is nearly exact.
            squares = least_rss + weight * gradient @ gradient
        return objective.point(beta, LossSums(float(squares) / 2, by_column, weight), gradient)

    return measure


def _least_check_loss(search: _Search, beta: Array, tolerance: float) -> tuple[Iterate, bool]:
    """Minimise the check loss with its corner rounded in a band, and narrow the band until it no longer matters.

    Progress is judged by the gradient and by the share of rows in the band, which no outlier can inflate.
    """
    objective = search.objective
    tau = search.options.tau
    y_sd = objective.columns.y_sd
    variance = tau * (1 - tau)  # Of the score.
    fitted = len(beta) / objective.columns.mean_variance.rows  # The share of rows that an optimum passes through.
    loss = Loss(tau, y_sd or 1.0)
    curvature = None
    if not y_sd:
        return search.run(objective.at(beta, Loss()), loss, partial(objective.at, loss=loss), lambda point: True)

    def share_in_band(point: Iterate) -> float:
        return 2 * loss.reach * point.sums.curvature / objective.weight

    def is_sharp(point: Iterate) -> bool:
        tight = point.sums.duality_gap <= 0.1 * np.sqrt(tolerance) * point.value * objective.weight
        rounding = max(1e-11 * float(np.linalg.norm(point.beta)), 1e-45 * y_sd)  # Ties stay near to the end.
        return (tight and share_in_band(point) <= 0.4 * variance + 2 * fitted) or loss.reach < rounding

    def is_done(point: Iterate) -> bool:
        rough = max(tolerance, min(1e-2, share_in_band(point) ** 2 / 100))
        return search.squared_gradient(point) <= variance * (tolerance if is_sharp(point) else rough)

    before = np.inf
    narrowing = _NARROWING
    while True:
        point, converged = search.run(search.start(beta, loss), loss, partial(objective.at, loss=loss), is_done)
        # An update needs the residuals' density, which takes a band that holds more than the fitted rows.
        if curvature is None or share_in_band(point) > 0.1 + 4 * fitted:
            curvature = point.sums.curvature
        if not converged or is_sharp(point):
            return point._replace(sums=point.sums._replace(curvature=curvature)), converged
        # While ties or a gross outlier keep the same rows in the band, narrow it faster.
        narrowing = min(4 * narrowing, _MOST_NARROWING) if share_in_band(point) > 0.95 * before else _NARROWING
        beta = point.beta
        before = share_in_band(point)
        loss = Loss(tau, loss.reach / narrowing)


class _Search:
    """L-BFGS (Liu and Nocedal, 1989), with an epoch of SVRG as its first guess at the inverse Hessian."""

    def __init__(self, objective: Objective, options: SGDOptions) -> None:
        self.objective, self.options = objective, options
        self.losses: list[float] = []
        self.rate = np.nan

    def squared_gradient(self, point: Iterate) -> float:
        return float(point.gradient @ (point.gradient / self.objective.space.presence))

    @property
    def is_spent(self) -> bool:
        return len(self.losses) > (self.options.epochs or MOST_EPOCHS)

    def start(self, beta: Array, loss: Loss) -> Iterate:
        """The point from which to minimise a rounded check loss. Where Newton's method finds it, that is an epoch."""
        if not self.losses or self.is_spent or (found := newton_minimum(self.objective, beta, loss)) is None:
            return self.objective.at(beta, loss)
        point = self.objective.at(found, loss)
        self.losses.append(point.sums.loss)
        return point

    def run(
        self, point: Iterate, loss: Loss, measure: Callable[[Array], Iterate], is_done: Callable[[Iterate], bool]
    ) -> tuple[Iterate, bool]:
        """Run epochs until `is_done`, or until they run out."""
        pairs: deque[tuple[Array, Array]] = deque(maxlen=_REMEMBERED)
        self.losses = self.losses or [point.sums.loss]
        stretch = 1.0
        while not is_done(point):
            if self.is_spent:
                return point, False
            move = self._two_loop_recursion(point, loss, pairs, stretch)
            if not move @ point.gradient < 0:
                move = self._full_step(point, point.gradient, loss)
            reached, length = self._line_search(measure, point, move, quadratic=loss.tau is None)
            step, change = reached.beta - point.beta, reached.gradient - point.gradient
            if step @ change > 0:
                pairs.append((step, change))
            point = reached
            stretch = float(np.clip(stretch * np.sqrt(np.clip(length, 0.01, 100)), 1e-4, 1e4))
            self.losses.append(point.sums.loss)
        return point, True

    def _two_loop_recursion(
        self, point: Iterate, loss: Loss, pairs: deque[tuple[Array, Array]], stretch: float
    ) -> Array:
        """The direction of L-BFGS, from `pairs` of earlier steps and the changes that they made in the gradient."""
        gradient = point.gradient
        shares = []
        for step, change in reversed(pairs):
            shares.append(step @ gradient / (step @ change))
            gradient = gradient - shares[-1] * change
        move = stretch * self._epoch(point, gradient, loss)
        for (step, change), share in zip(pairs, reversed(shares), strict=True):
            move -= step * (share + change @ move / (step @ change))
        return move

    def _full_step(self, point: Iterate, gradient: Array, loss: Loss) -> Array:
        """Newton's step for all rows at once, as if the Hessian were diagonal."""
        curvature = point.sums.curvature / self.objective.weight or loss.score[1]
        ridge, presence = self.objective.ridge, self.objective.space.presence
        return -gradient / (presence if loss.tau is None else curvature * presence + ridge)

    def _epoch(self, point: Iterate, gradient: Array, loss: Loss) -> Array:
        """The mean of the batches' moves, towards the point where the gradient is less by `gradient`."""
        objective, options, space = self.objective, self.options, self.objective.space
        full = self._full_step(point, gradient, loss)
        if options.batch_size == "full" or options.batch_size >= objective.stream.count_rows():
            return full
        anchor = point.beta
        epoch = len(self.losses)
        batch = options.batch_size
        shuffle, seed, average = options.shuffle, options.seed, options.average
        corrected = epoch > 1 or objective.earlier is not None
        ridge = objective.ridge / space.presence
        drift = gradient / space.presence - ridge * anchor if corrected else np.zeros(len(anchor))
        length = float(space.presence.sum())  # A row's mean squared length.
        stiffness = length / batch + 1 if space.decorrelates else length
        self.rate = rate = 0.5 / (loss.score[1] * stiffness + float(ridge.max(initial=0)))

        def step(rows: Steppable) -> Array:
            n = len(rows.y)
            rule = StepRule(rate, batch, correction=float(corrected), most=1.0, skipped=n // batch // 4)
            order = visiting_order(n, shuffle, seed, epoch)
            beta, lag, steps = take_steps(rows, order, loss, rule, anchor, drift, ridge, anchor)
            move = beta - anchor
            if average:
                move -= lag / (steps - rule.skipped)
            touched = np.bincount(rows.places[rows.values != 0], minlength=len(beta)).astype(float)
            touched[: rows.whole.shape[1]] = n
            return np.array([touched * move, touched])

        moves, touched = objective.reduce(step, operator.iadd)
        move = np.where(touched > 0, moves / np.maximum(touched, 1), full)
        return move + objective.earlier_share * (full - move)

    def _line_search(
        self, measure: Callable[[Array], Iterate], start: Iterate, move: Array, quadratic: bool
    ) -> tuple[Iterate, float]:
        """A point along `move` where the slope has flattened, and how many moves away it is."""
        first = float(start.gradient @ move)
        low, high = (0.0, first), None  # The length and the slope at each end of a bracket.
        length = 1.0
        for _ in range(_MOST_TRIALS):
            point = measure(start.beta + length * move)
            slope = float(point.gradient @ move)
            if quadratic and 1e-3 < (slope - first) / -first < 1e3:
                best = first / (first - slope)
                return self._between(start, point, best), best * length
            if abs(slope) <= -0.3 * first:
                break
            before = low
            if slope < 0:
                low = (length, slope)
            else:
                high = (length, slope)
            if high is None:
                rise = (slope - before[1]) / (length - before[0])
                length = min(length - slope / rise, 100 * length) if rise > 0 else 100 * length
            else:
                share = low[1] / (low[1] - high[1])
                length = low[0] + (high[0] - low[0]) * (share if quadratic else min(max(share, 0.1), 0.9))
        return point, length

    def _between(self, start: Iterate, end: Iterate, share: float) -> Iterate:
        """The point of a quadratic this share of the way from `start` to `end`, without another pass."""
        step = end.beta - start.beta
        back = share - 1
        gradient = end.gradient + back * (end.gradient - start.gradient)
        by_column = end.sums.gradient + back * (end.sums.gradient - start.sums.gradient)
        value = max(end.value + back * float(step @ (end.gradient + gradient)) / 2, 0.0)
        beta = start.beta + share * step
        loss = max(value - float(self.objective.ridge @ beta**2) / 2, 0.0) * self.objective.weight
        return Iterate(beta, value, gradient, end.sums._replace(loss=loss, gradient=by_column))
