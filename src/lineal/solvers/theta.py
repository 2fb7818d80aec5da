"""The negative binomial's θ, by maximum likelihood at given means."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from lineal.errors import LinealError
from lineal.lazy import special
from lineal.numerics.arrays import Array
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream

_MOST_STEPS = 100


def best_theta(stream: RowStream, mean: Callable[[Rows], Array], start: float = np.inf) -> float:
    """The θ at which the score is zero, by the secant method on log θ. It is infinite without overdispersion."""

    def summed(terms: Callable[[Array, Array], Array]) -> Array:
        def summarise(rows: Rows) -> Array:
            each, weights = terms(rows.response[0], mean(rows)), rows.total_weights
            return np.asarray(each.sum(axis=-1) if weights is None else each @ weights)

        return stream.reduce(summarise, operator.add)

    def score(log_theta: float) -> float:
        theta = math.exp(log_theta)
        return theta * float(
            summed(lambda y, mu: _digamma_difference(theta, y) - np.log1p(mu / theta) + (mu - y) / (mu + theta))
        )

    excess, squares, total = summed(lambda y, mu: np.array([np.square(y - mu) - y, mu * mu, mu]))
    if excess <= 1e-6 * total:
        return np.inf
    low, high = -np.inf, np.inf  # They bracket log θ.
    now = math.log(squares / excess if np.isinf(start) else start)
    before = now + 0.01
    slope_before = score(before)
    for _ in range(_MOST_STEPS):
        slope = score(now)
        if slope > 0:
            low = now
        else:
            high = now
        rate = (slope - slope_before) / (now - before)
        step = min(max(-slope / rate, -2), 2) if rate < 0 else math.copysign(1, slope)
        if abs(step) < 1e-9:
            return math.exp(now + step)
        if high - low < 1e-9:
            return math.exp(now)
        before, slope_before = now, slope
        now = now + step if low < now + step < high else (low + high) / 2
        if math.exp(now) > 1e7 * max(squares / total, 1):
            return np.inf
    raise LinealError("The negative binomial's theta did not converge. Use family='poisson', whose errors are robust.")


def _digamma_difference(theta: float, y: Array) -> Array:
    """ψ(θ + y) - ψ(θ), as a sum where the counts are whole, which is quicker and keeps its digits."""
    if (most := y.max()) < 4 * len(y) and ((whole := y.astype(np.intp)) == y).all():
        return np.append(0, (1 / (theta + np.arange(most))).cumsum()).take(whole)
    return np.asarray(special.digamma(theta + y) - special.digamma(theta))
