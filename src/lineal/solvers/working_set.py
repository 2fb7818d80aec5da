"""The elastic net's optimum on a working set of columns.

An active-set method finds it exactly from the columns' cross-products. Where the columns are too many for those,
coordinate descent finds it to a tolerance. `numerics/lasso.py` has the kernels of both.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.errors import LinealError
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.lasso import LEAST_PIVOT, ROUNDING, follow_path, sweep
from lineal.solvers.data import RowData

_MOST_ROUNDS = 5000
_SWEEPS_A_ROUND = 8  # Sweeps between extrapolations.
_NOT_CONVERGED = "The fit did not converge. Use a larger penalty or min_ratio, or drop columns that are nearly alike."


@dataclass(frozen=True, eq=False)
class Penalty:
    """The penalty λ Σⱼ (l1ⱼ |βⱼ| + l2ⱼ βⱼ²/2), with the signs that each βⱼ may have."""

    l1: Array
    l2: Array
    # Two rows, the cost of a positive βⱼ and of a negative one: infinite where that sign is forbidden, and else zero.
    sign_constraints: Array

    def at(self, lam: float | Array) -> Array:
        """The three rows that the kernels take at each λ: the cost of a positive β, of a negative β, and of β²/2."""
        costs = np.multiply.outer(lam, np.array([self.l1, self.l1, self.l2]))
        costs[..., :2, :] += self.sign_constraints
        return costs

    def allowed_score(self, score: Array) -> Array:
        """The size of each score, or less than zero where it points to a sign that is forbidden."""
        up, down = self.sign_constraints
        return np.asarray(np.maximum(score - up, -score - down))

    def on(self, columns: Codes) -> Penalty:
        """The penalty of these columns alone."""
        return Penalty(self.l1[columns], self.l2[columns], self.sign_constraints.take(columns, axis=1))


def solve_from_products(G: Array, Zy: Array, y_length: float, penalty: Penalty, lambdas: Array, start: Array) -> Array:
    """The optimum from Z'Z, Z'y and ‖y‖, with a column of coefficients for each λ. Each starts from the one before."""
    m = len(Zy)
    beta = start.copy()
    costs = penalty.at(lambdas)
    path = np.empty((len(lambdas), m))
    R = np.empty((m, m))  # The Cholesky factor on the first k of the `active` columns.
    active = np.empty(m, dtype=np.int64)
    done = 0
    while done < len(lambdas):
        k = _factorise(G, costs[done, 2], beta, R, active)
        for _ in range(10 + m**2 // 20_000):
            k, solved = follow_path(G, Zy, y_length, costs[done:], beta, R, active, k, path[done:])
            if solved:
                break
        else:
            raise LinealError(_NOT_CONVERGED)
        done += solved
    return path.T


def _factorise(G: Array, ridge: Array, beta: Array, R: Array, active: Codes) -> int:
    """Set `R` and `active` for the nonzero β, and count them."""
    nonzero = np.flatnonzero(beta)
    if not (k := len(nonzero)):
        return 0
    hessian = G.take(nonzero, axis=0).take(nonzero, axis=1)
    hessian.flat[:: k + 1] = hessian.diagonal() * (1 + LEAST_PIVOT) + ridge[nonzero]
    try:
        R[:k, :k] = np.linalg.cholesky(hessian).T
    except np.linalg.LinAlgError:  # These columns are dependent, so they are no place to start from.
        beta[:] = 0.0
        return 0
    active[:k] = nonzero
    return k


class CoordinateDescent:
    """Coordinate descent with Anderson extrapolation (Bertrand and Massias, 2021), on some of the columns."""

    def __init__(self, data: RowData, columns: Codes) -> None:
        A, self.means = data.block(columns)
        self.A = A
        self.transposed = A.T
        self.y = data.y
        self.y_length = np.sqrt(data.yy)
        self.squares = (A * A).sum(axis=1) - self.means**2
        if isinstance(A, np.ndarray):
            self.compressed = A.ravel(), np.empty(0, dtype=np.int32), np.arange(len(A) + 1) * A.shape[1]
        else:
            self.compressed = A.data, A.indices.astype(np.int32, copy=False), A.indptr.astype(np.int64)

    def solve(self, costs: Array, start: Array, tolerance: float) -> Array:
        """Descend until no KKT condition is broken by more than `tolerance` times the largest score."""
        up, down, ridge = costs
        if not costs[:2].any():
            return self._conjugate_gradients(ridge, start, tolerance)
        beta = start.copy()
        residual = self.y - self.transposed @ beta
        iterates = np.empty((_SWEEPS_A_ROUND + 1, len(start)))
        for _ in range(_MOST_ROUNDS):
            iterates[0] = beta
            for iterate in iterates[1:]:
                sweep(*self.compressed, self.means, self.squares, costs, beta, residual)
                iterate[:] = beta
            score = self._score(residual, beta)
            if _kkt_violation(score, costs, beta) <= self._allowed(score, beta, tolerance):
                return beta
            guess = _anderson_extrapolation(iterates)
            guess[(guess * beta <= 0) & (up + down > 0)] = 0.0
            guess_residual = self.y - self.transposed @ guess
            if self._loss(costs, guess, guess_residual) < self._loss(costs, beta, residual):
                beta, residual = guess, guess_residual
        raise LinealError(_NOT_CONVERGED)

    def _conjugate_gradients(self, ridge: Array, beta: Array, tolerance: float) -> Array:
        """A penalty without a kink leaves a linear system, which conjugate gradients solve much sooner."""
        score = self._score(self.y - self.transposed @ beta, beta) - ridge * beta
        direction = np.zeros(len(beta))
        previous = np.inf
        for _ in range(_MOST_ROUNDS * _SWEEPS_A_ROUND):
            if np.abs(score).max() <= self._allowed(ridge * beta, beta, tolerance):
                return beta
            preconditioned = score / (self.squares + ridge)
            current = score @ preconditioned
            direction = preconditioned + current / previous * direction
            previous = current
            hessian_direction = self._score(self.transposed @ direction, -direction) + ridge * direction
            length = current / (direction @ hessian_direction)
            beta = beta + length * direction
            score = score - length * hessian_direction
        raise LinealError(_NOT_CONVERGED)

    def _score(self, residual: Array, beta: Array) -> Array:
        """Z'(y - Zβ), from y - Aβ."""
        return self.A @ residual + self.means * (self.means @ beta)

    def _allowed(self, score: Array, beta: Array, tolerance: float) -> float:
        """The largest violation that counts as converged. It is never less than rounding."""
        return float(tolerance * np.abs(score).max() + 10 * ROUNDING * (self.y_length + np.abs(beta).sum()))

    def _loss(self, costs: Array, beta: Array, residual: Array) -> float:
        up, down, ridge = costs
        l1 = np.where(beta > 0, up, np.where(beta < 0, down, 0.0))
        squares = residual @ residual - (self.means @ beta) ** 2 + ridge @ beta**2
        return float(squares / 2 + l1 @ np.abs(beta))


def _kkt_violation(score: Array, costs: Array, beta: Array) -> float:
    """The largest distance of any column's score from the penalty's subgradient."""
    up, down, ridge = costs
    score = score - ridge * beta
    above = score - up
    below = -score - down
    at_zero = np.maximum(above, below)
    return float(np.where(beta > 0, np.abs(above), np.where(beta < 0, np.abs(below), at_zero)).max())


def _anderson_extrapolation(iterates: Array) -> Array:
    """The mixture of the iterates whose mixed steps are shortest."""
    steps = np.diff(iterates, axis=0)
    products = steps @ steps.T
    shares = np.linalg.solve(products / (products.trace() or 1) + 1e-13 * np.eye(len(steps)), np.ones(len(steps)))
    return shares @ iterates[1:] / shares.sum()
