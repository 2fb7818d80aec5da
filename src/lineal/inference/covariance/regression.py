"""The estimating equations X'W(y - Xβ) = 0 of weighted least squares, which have leverages as well as scores."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from lineal.inference.coefficients import Coefficients
from lineal.inference.covariance.equations import EstimatingEquations
from lineal.inference.covariance.scores import Scores, checked_clusters, clusters_of
from lineal.inference.covariance.small_sample import residual_factor
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import DoubleDouble, to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.solvers.least_squares import Solution
from lineal.solvers.moments import Moments
from lineal.solvers.within import Within

_MOST_INFLATION = 1e5  # Up to this variance inflation, sums of scores keep 10 digits without whitening each row.


@dataclass(frozen=True, eq=False)
class ResidualScores:
    """Turns rows into the scores wᵢxᵢeᵢ/σ. It holds no rows, so it can go to a worker."""

    solution: Solution
    inverse_scale: Array  # 1/σ for each response. In units of σ, the scores' squares cannot overflow.
    whitens: bool  # Whether each row is put in the orthonormal basis, which is slower but keeps more digits.

    def __call__(self, rows: Rows) -> Scores:
        X, residuals = self.columns_and_residuals(rows)
        precisions = rows.precisions
        return Scores(X, residuals if precisions is None else residuals * precisions)

    def columns_and_residuals(self, rows: Rows) -> tuple[Matrix, Array]:
        """The centred or whitened columns, and each response's residuals over σ. It may overwrite `rows`."""
        solution = self.solution
        X = rows.X
        if isinstance(X.vectors, DoubleDouble):
            X = X.shifted(solution.x_center)
        elif solution.x_center.any():
            X = rows.writable().X
            to_float(X.vectors)[: len(X.places)] -= solution.x_center[X.places, None]
        residuals = rows.joint.vectors[: rows.responses] - solution.y_center[:, None] - (X @ solution.coef).T
        if self.whitens:
            X = Matrix.of(to_float(X @ solution.r_inverse))
        return X, to_float(residuals) * self.inverse_scale[:, None]


@dataclass(frozen=True, eq=False, kw_only=True)
class LeastSquaresEquations(EstimatingEquations):
    """Equations whose scores are columns times residuals, and whose Hessian is the same columns' cross-product.

    So each row's and each cluster's share of the Hessian is known, as HC2, HC3, CR2 and the bootstraps need.
    """

    scores: ResidualScores
    solution: Solution
    within: Within | None  # The absorbed factors, which add to the leverages.

    @property
    def whitened_scores(self) -> ResidualScores:
        return replace(self.scores, whitens=True)


def least_squares_equations(
    stream: RowStream, solution: Solution, moments: Moments, scale: Array, df_resid: float, normal_tests: bool = False
) -> LeastSquaresEquations:
    """The equations of `least_squares(stream)`, where `scale` is the SD of each response's errors at weight 1.

    A generalised linear model passes its rows reweighted at the optimum, and the root of its dispersion. Two-stage
    least squares passes the projected columns X̂ with the working response X̂β + e, where e are the real residuals.
    """
    within = stream if isinstance(stream, Within) else None
    whitens = solution.is_extended or _largest_inflation(solution, moments) > _MOST_INFLATION
    df_clustered = df_resid
    if within is not None:  # As in fixest, factors that are nested in the clusters use up no degrees of freedom.
        factors = within.factors
        df_clustered += factors.rank() - factors.parameters(without=factors.nested)
        if df_clustered <= 0:
            df_clustered = df_resid
    return LeastSquaresEquations(
        stream=stream,
        estimates=[
            Coefficients.on(solution, solution.coef[:, k], y_center, None, np.nan)
            for k, y_center in enumerate(solution.y_center)
        ],
        breads=[solution.r_inverse] * len(scale),
        scale=scale,
        scores=ResidualScores(solution, 1 / np.where(scale > 0, scale, np.inf), whitens),
        basis=None if whitens else to_float(solution.r_inverse),
        extended=solution.is_extended and within is None,
        n=moments.n,
        df_resid=df_resid,
        normal_tests=normal_tests,
        clusters=clusters_of(stream.design) if within is None else checked_clusters(within.factors.clusters()),
        cluster_scale=residual_factor(moments.n, df_clustered),
        solution=solution,
        within=within,
    )


def _largest_inflation(solution: Solution, moments: Moments) -> float:
    """The greatest variance inflation factor of the columns as the scores hold them."""
    if solution.x_center.any():
        squares = to_float(moments.gram).diagonal()[: -len(solution.y_center)][-len(solution.x_center) :]
    else:
        squares = np.square(solution.lengths)
    return float((np.square(to_float(solution.r_inverse)).sum(axis=1) * squares).max())
