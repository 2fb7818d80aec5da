"""The elastic net's optimum on a set of columns: exactly from their cross-products, or by descent where too many."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.errors import LinealError
from lineal.models.penalised.samples import Held
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.lasso import LEAST_PIVOT, ROUNDING, pivot, sweep

_MOST_ROUNDS = 5000
_REMEMBERED = 8  # Sweeps between extrapolations.
_NOT_CONVERGED = "The fit did not converge. Use a larger penalty or min_ratio, or drop columns that are nearly alike."


@dataclass(frozen=True, eq=False)
class Penalty:
    """For each column: the cost of a rise, of a fall, and of its square, as `bars` + penalty × `rates`."""

    rates: Array
    bars: Array  # Infinite where a sign is forbidden.

    def at(self, penalty: float) -> Array:
        return self.bars + penalty * self.rates

    def on(self, columns: Codes) -> Penalty:
        return Penalty(self.rates.take(columns, axis=1), self.bars.take(columns, axis=1))


def solve_exactly(G: Array, Zy: Array, size: float, penalty: Penalty, penalties: Array, start: Array) -> Array:
    """A column of coefficients per penalty, each found from the one before. `size` is the length of y."""
    m, beta, has_ridge = len(Zy), start.copy(), penalty.rates[2].any()
    found, R, active, k = np.empty((m, len(penalties))), np.empty((m, m)), np.empty(m, dtype=np.int64), 0
    for i, each in enumerate(penalties):
        terms = penalty.at(each)
        if i == 0 or has_ridge:
            k = _factorise(G, terms[2], beta, R, active)
        for _ in range(10 + m**2 // 20_000):
            k, optimal = pivot(G, Zy, size, terms, beta, R, active, k)
            if optimal:
                break
        else:
            raise LinealError(_NOT_CONVERGED)
        found[:, i] = beta
    return found


def _factorise(G: Array, ridge: Array, beta: Array, R: Array, active: Codes) -> int:
    """Set `R` and `active` for the nonzero β, and count them."""
    own = np.flatnonzero(beta)
    k, H = len(own), G.take(own, axis=0).take(own, axis=1)
    H.flat[:: k + 1] = H.diagonal() * (1 + LEAST_PIVOT) + ridge[own]
    try:
        R[:k, :k], active[:k] = np.linalg.cholesky(H).T, own
    except np.linalg.LinAlgError:  # These columns are dependent, so they are no place to start from.
        beta[:], k = 0.0, 0
    return k


class Descent:
    """Coordinate descent with Anderson extrapolation (Bertrand and Massias, 2021), on some of the columns."""

    def __init__(self, sample: Held, columns: Codes) -> None:
        self.y, (A, self.means) = sample.y, sample.block(columns)
        self.A, self.transposed, self.size = A, A.T, np.sqrt(sample.yy)
        self.squares = (A * A).sum(axis=1) - self.means**2
        if isinstance(A, np.ndarray):
            self.columns = A.ravel(), np.empty(0, dtype=np.int32), np.arange(len(A) + 1) * A.shape[1]
        else:
            self.columns = A.data, A.indices.astype(np.int32, copy=False), A.indptr.astype(np.int64)

    def solve(self, terms: Array, start: Array, tolerance: float) -> Array:
        """Until no optimality condition is off by more than `tolerance` times the largest gradient."""
        if not terms[:2].any():
            return self._solve_smooth(terms[2], start, tolerance)
        beta, history = start.copy(), np.empty((_REMEMBERED + 1, len(start)))
        residual = self.y - self.transposed @ beta
        for _ in range(_MOST_ROUNDS):
            history[0] = beta
            for row in history[1:]:
                sweep(*self.columns, self.means, self.squares, terms, beta, residual)
                row[:] = beta
            pull = self._pull(residual, beta)
            gradient = pull - terms[2] * beta
            above, below = gradient - terms[0], -gradient - terms[1]
            off = np.where(beta > 0, np.abs(above), np.where(beta < 0, np.abs(below), np.maximum(above, below)))
            if off.max() <= self._allowed(pull, beta, tolerance):
                return beta
            leap = _extrapolated(history)
            leap[(leap * beta <= 0) & (terms[0] + terms[1] > 0)] = 0.0
            other = self.y - self.transposed @ leap
            if self._loss(terms, leap, other) < self._loss(terms, beta, residual):
                beta, residual = leap, other
        raise LinealError(_NOT_CONVERGED)

    def _solve_smooth(self, ridge: Array, beta: Array, tolerance: float) -> Array:
        """A penalty without a kink leaves a linear system, which conjugate gradients solve much sooner."""
        gradient = self._pull(self.y - self.transposed @ beta, beta) - ridge * beta
        direction, before = np.zeros(len(beta)), np.inf
        for _ in range(_MOST_ROUNDS * _REMEMBERED):
            if np.abs(gradient).max() <= self._allowed(ridge * beta, beta, tolerance):
                return beta
            scaled = gradient / (self.squares + ridge)
            now = gradient @ scaled
            direction, before = scaled + now / before * direction, now
            bend = self._pull(self.transposed @ direction, -direction) + ridge * direction
            length = now / (direction @ bend)
            beta, gradient = beta + length * direction, gradient - length * bend
        raise LinealError(_NOT_CONVERGED)

    def _pull(self, residual: Array, beta: Array) -> Array:
        """Z'(y - Zβ), from y - Aβ."""
        return self.A @ residual + self.means * (self.means @ beta)

    def _allowed(self, pull: Array, beta: Array, tolerance: float) -> float:
        return float(tolerance * np.abs(pull).max() + 10 * ROUNDING * (self.size + np.abs(beta).sum()))

    def _loss(self, terms: Array, beta: Array, residual: Array) -> float:
        rates = np.where(beta > 0, terms[0], np.where(beta < 0, terms[1], 0.0))
        squares = residual @ residual - (self.means @ beta) ** 2 + terms[2] @ beta**2
        return float(squares / 2 + rates @ np.abs(beta))


def _extrapolated(history: Array) -> Array:
    """The mixture of the iterates whose mixed steps are shortest."""
    steps = np.diff(history, axis=0)
    products = steps @ steps.T
    shares = np.linalg.solve(products / (products.trace() or 1) + 1e-13 * np.eye(len(steps)), np.ones(len(steps)))
    return shares @ history[1:] / shares.sum()
