"""The covariance of a robust fit.

At its optimum, the fit is least squares with the weights ψ(u)/u, and it has that fit's scores. Only the bread differs:
the Hessian is Σψ'(u)xx', because the weights move with the coefficients.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace

import numpy as np

from lineal.inference.coefficients import Coefficients
from lineal.inference.covariance.contrast_df import ContrastDF
from lineal.inference.covariance.equations import CovarianceEstimate, span
from lineal.inference.covariance.regression import LeastSquaresEquations, least_squares_equations
from lineal.inference.covariance.scores import square_root
from lineal.inference.covariance.small_sample import LEVERAGE_ONE
from lineal.lazy import special
from lineal.models.robust.problem import Centring
from lineal.models.robust.solving import MEstimate, signed_gram
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.solvers.least_squares import least_squares
from lineal.solvers.losses import EFFICIENT, RESISTANT, Loss

_LEAST_CURVATURE = 0.02  # Of the Hessian, relative to that of reweighting. Huber's loss can be flat for a rare level.


@dataclass(frozen=True, eq=False)
class RobustLine:
    """A fit in the data's own columns. It holds no rows, so it can go to a worker."""

    coefficients: Coefficients
    scale: float

    @staticmethod
    def of(fitted: MEstimate, coordinates: Centring) -> RobustLine:
        coef = coordinates.basis @ fitted.coef
        return RobustLine(Coefficients(coef, coordinates.x_center, coordinates.y_center), fitted.scale)

    def standardised(self, rows: Rows) -> Array:
        """u, the weighted residuals over the scale."""
        line = self.coefficients
        u = (rows.y[0] - line.y_center - to_float(rows.X.shifted(line.x_center) @ line.coef)) / self.scale
        return np.asarray(u if rows.weights is None else u * np.sqrt(rows.weights))


def equations_of(stream: RowStream, line: RobustLine, loss: Loss) -> LeastSquaresEquations:
    """The equations Σψ(u)x = 0 at a fixed scale."""
    reweighted = stream.map(lambda rows: rows.reweighted(loss.weight(line.standardised(rows))))
    solution, moments = least_squares(reweighted)
    df = stream.design.tally.n - solution.rank
    equations = least_squares_equations(reweighted, solution, moments, np.array([line.scale]), df)
    scores = equations.scores

    def hessian(rows: Rows) -> Array:
        curvature = loss.curvature(line.standardised(rows))
        weights = rows.total_weights
        return signed_gram(scores.columns_and_residuals(rows)[0], curvature if weights is None else curvature * weights)

    values, vectors = np.linalg.eigh(equations.standardised(stream.reduce(hessian, operator.add)))
    inverse = (vectors / np.maximum(values, _LEAST_CURVATURE)) @ vectors.T
    return replace(equations, breads=[solution.r_inverse @ inverse])


def croux_dhaene_hoorelbeke(
    equations: LeastSquaresEquations, line: RobustLine, start: RobustLine
) -> CovarianceEstimate:
    """The meat of an MM-estimate, which allows for unequal variance and for the error in the scale of `start`.

    A row's score is ψ(u)x - d·(ρ(u₀) - ½), where u₀ is its residual from the S-estimate, and d = Σψ'(u)ux / Σρ'(u₀)u₀.
    """
    solution, directions = equations.solution, equations.directions()
    directions = directions / np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-300)

    def summarise(rows: Rows) -> list[Array]:
        u, u0 = line.standardised(rows), start.standardised(rows)
        counts = rows.counts_or_ones
        Z = solution.whiten(rows.X).T * (1.0 if rows.weights is None else np.sqrt(rows.weights))
        weight, rho = EFFICIENT.weight(u), RESISTANT.loss(u0)
        psi = weight * u
        leverage = weight * np.einsum("ji,ji->i", Z, Z)
        alone = Z[:, leverage > LEVERAGE_ONE]
        shares = np.square(directions @ Z)  # Each row's part in the variance of each coefficient, at equal errors.
        shares *= weight
        return [
            to_float(Matrix.of(Z.T).gram(counts * psi * psi)),
            Z @ (counts * EFFICIENT.curvature(u) * u),
            Z @ (counts * psi * rho),
            np.array([*RESISTANT.total_and_slope(u0, counts), rho * rho @ counts]),
            alone @ alone.T,
            to_float(Matrix.of(shares.T).gram(rows.counts)),
            shares @ (counts * leverage),
        ]

    sums = equations.stream.reduce(summarise, lambda a, b: list(map(operator.add, a, b)))
    meat, coupling, products, (rho, slope, rho_squared), alone, overlap, leverage = sums
    d, n = coupling / slope, equations.n
    meat = meat - np.outer(d, products) - np.outer(products, d) + rho_squared * np.outer(d, d)
    published = meat - n / 4 * np.outer(d, d)
    # With few rows that may give a negative variance, which centring ρ at its own mean cannot.
    meat = published if np.linalg.eigvalsh(published)[0] > -1e-9 else meat - rho**2 / n * np.outer(d, d)
    df = _matching_df(overlap.diagonal(), leverage, equations.df_resid)
    scales = np.sqrt(np.where(overlap.diagonal() > 0, df * overlap.diagonal(), np.inf))
    contrast_df = ContrastDF(np.square(equations.directions()).sum(axis=1), overlap / scales / scales[:, None])
    method = "Croux-Dhaene-Hoorelbeke standard errors with effective degrees of freedom"
    roots, unknown = [square_root(meat, 1.0)[0]], span(alone)
    return CovarianceEstimate(method, roots, df, unknown, "a row with leverage 1", contrast_dfs=[contrast_df])


def _matching_df(concentration: Array, leverage: Array, df_resid: float) -> Array:
    """The degrees of freedom at which Student's t allows for both the noise and the bias of each variance.

    A variance that rests on few rows is noisy: Satterthwaite's df are one over the `concentration`, the sum of the
    rows' squared shares in it. It is also too small, by about the mean `leverage` of those rows.
    """
    noisy = np.maximum(1 / np.maximum(concentration, 1 / (df_resid + 1)) - 1, 1)
    wanted = special.stdtrit(noisy, 0.975) / np.sqrt(np.maximum(1 - leverage, 0.25))
    grid = np.geomspace(max(df_resid, 1), 0.5, 100)
    return np.asarray(1 / np.interp(wanted, special.stdtrit(grid, 0.975), 1 / grid))
