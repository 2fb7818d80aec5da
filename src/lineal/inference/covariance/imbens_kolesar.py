"""The degrees of freedom of CR2, were the errors of a cluster to share a random effect (Imbens and Kolesár 2016)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.inference.covariance.satterthwaite import Satterthwaite
from lineal.numerics.arrays import Array
from lineal.schema import saved

_MOST_WORK = 1e9  # Multiplications for the exact degrees of freedom of one joint test.


@saved("imbens_kolesar", "leverages ones directions correlation")
@dataclass(frozen=True, eq=False)
class ImbensKolesar:
    """What gives the degrees of freedom of any contrast of the estimates."""

    leverages: Satterthwaite
    ones: list[Array]  # For each of its stacks, the cluster's column of ones in the coordinates of the rows V.
    directions: Array  # A row per coefficient, in the orthonormal basis.
    correlation: float  # Of two errors in one cluster.

    def each(self, contrasts: Array) -> tuple[Array, Array]:
        """Each contrast's degrees of freedom, (tr Ω)²/tr Ω², and the diagonal of its Ω, which has a row per cluster.

        Ω is the covariance of the clusters' adjusted scores. It is a diagonal matrix plus UMU', which has low rank.
        """
        rho, stacks = self.correlation, list(zip(self.leverages.stacks, self.ones, strict=True))
        C = np.concatenate([np.einsum("gr,grk->gk", ones, V) for (V, _), ones in stacks])
        identity = np.eye(C.shape[1])
        M = np.block([[rho * C.T @ C - (1 - rho) * identity, -rho * identity], [-rho * identity, 0 * identity]])
        df, diagonals = [], []
        for direction in contrasts @ self.directions:
            direction = direction / (np.linalg.norm(direction) or 1)
            parts = []
            for (V, adjustment), ones in stacks:
                a = V[:, :, : len(direction)] @ direction * adjustment
                parts.append((np.square(a).sum(axis=1), (a * ones).sum(axis=1), np.einsum("gr,grk->gk", a, V)))
            squares, sums, B = (np.concatenate(each) for each in zip(*parts, strict=True))
            U = np.hstack([B, sums[:, None] * C])
            UM = U @ M
            low_rank = np.einsum("gk,gk->g", UM, U)
            diagonal = np.maximum((1 - rho) * squares + rho * sums**2 + low_rank, 0)
            product = UM @ U.T if len(U) < len(M) else U.T @ UM
            between = max((product * product.T).sum() - low_rank @ low_rank, 0)
            df.append(diagonal.sum() ** 2 / (diagonal @ diagonal + between) if diagonal.sum() > 1e-12 else np.nan)
            diagonals.append(diagonal)
        return np.array(df), np.array(diagonals)

    def wishart_df(self, contrasts: Array) -> float | None:
        """The degrees of freedom of the Wishart that is most like the contrasts' estimated covariance.

        For several contrasts, it is that of Pustejovsky and Tipton (2018), lowered by as much as the correlation
        lowers those of the single contrasts. It is None where the work is too great.
        """
        (size, width), q = self.leverages.shape, len(contrasts)
        if q == 1:
            return float(self.each(contrasts)[0][0])
        if size * width * q**2 * min(size, width) > _MOST_WORK:
            return None
        directions = contrasts @ self.directions
        directions = directions / np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-300)
        df, _ = self.leverages.joint(directions)
        if not self.correlation or np.isnan(df):
            return df + q - 1
        axes = np.linalg.qr(directions.T)[0].T
        correlated = ImbensKolesar(self.leverages, self.ones, axes, self.correlation).each(np.eye(q))[0]
        return float((df + q - 1) * min((1 / self.leverages.each(axes)).sum() / (1 / correlated).sum(), 1))


def intraclass_correlation(n: float, squares: Array, sums: Array, weights: Array) -> Array:
    """For each outcome, by the method of moments, from Σwe², each cluster's Σwe, and each cluster's Σw.

    It is the share of a random effect in the variance of a row of weight 1.
    """
    total, pairs = weights.sum(), weights @ weights
    determinant = n * pairs - total**2
    if determinant <= 1e-9 * n * pairs:
        return np.zeros(len(squares))
    between = np.square(sums).sum(axis=1)
    shared = np.maximum(n * between - total * squares, 0)
    own = np.maximum(pairs * squares - total * between, 0)
    return np.asarray(shared / np.where(shared + own > 0, shared + own, 1))
