"""The degrees of freedom of CR2, were the errors of a cluster to share a random effect (Imbens and Kolesár 2016)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lineal.inference.covariance.satterthwaite import Satterthwaite, from_rows, matched_df, on_rows
from lineal.numerics.arrays import Array
from lineal.schema import saved

HIGHEST_CORRELATION = 0.999  # Callers cap the intraclass correlation here, so that each row keeps some variance.
_MOST_WORK = 1e9  # Multiplications for the exact degrees of freedom of one joint test.


@saved("imbens_kolesar", "leverages ones directions correlation scores")
@dataclass(frozen=True, eq=False)
class ImbensKolesar:
    """What gives the degrees of freedom of any contrast of the estimates."""

    leverages: Satterthwaite
    ones: list[Array]  # For each of its stacks, the cluster's column of ones in the coordinates of the rows V.
    directions: Array  # A row per coefficient, in the orthonormal basis.
    correlation: Array | float  # Of two errors in one cluster.
    scores: Array  # Each cluster's adjusted score, as a row in the orthonormal basis.

    def each(self, contrasts: Array) -> tuple[Array, Array]:
        """Each contrast's degrees of freedom, (tr Ω)²/tr Ω², and the diagonal of its Ω, which has a row per cluster.

        Ω is the covariance of the clusters' adjusted scores. It is a diagonal matrix plus UMU', which has low rank.
        """
        rho = np.asarray(self.correlation)[..., None, None, None]
        stacks = [(*stack, ones[..., None, :, :]) for stack, ones in zip(self.leverages.stacks, self.ones, strict=True)]
        C = np.concatenate([from_rows(V, ones) for V, _, ones in stacks], axis=-2)
        corner = rho * (C.mT @ C) - (1 - rho) * np.eye(C.shape[-1])  # M is [corner, -ρI; -ρI, 0].
        df, diagonals = [], []
        for directions in self.leverages.in_steps(_unit_rows(contrasts @ self.directions)):
            parts = []
            for V, adjustment, ones in stacks:
                a = on_rows(V, directions) * adjustment[..., None, :, :]
                parts.append((np.vecdot(a, a)[..., None], np.vecdot(a, ones)[..., None], from_rows(V, a)))
            squares, sums, B = (np.concatenate(each, axis=-2) for each in zip(*parts, strict=True))
            U = np.concatenate([B, sums * C], axis=-1)
            UM = np.concatenate([B @ corner - rho * sums * C, -rho * B], axis=-1)
            diagonals.append(np.maximum(((1 - rho) * squares + rho * sums**2)[..., 0] + np.vecdot(UM, U), 0))
            df.append(matched_df(diagonals[-1], UM, U))
        return np.concatenate(df, axis=-1), np.concatenate(diagonals, axis=-2)

    def wishart_df(self, contrasts: Array) -> Any:
        """The degrees of freedom of the Wishart that is most like the contrasts' estimated covariance.

        For several contrasts, it is that of Pustejovsky and Tipton (2018), lowered by as much as the correlation
        lowers those of the single contrasts, and no more than the scores show. It is None where the work is too great.
        """
        (size, width), q = self.leverages.shape, contrasts.shape[-2]
        if q == 1:
            return self.each(contrasts)[0][..., 0][()]
        if size * width * q**2 * min(size, width) > _MOST_WORK:
            return None
        directions = _unit_rows(contrasts @ self.directions)
        df, _ = self.leverages.joint(directions)
        eta, axes = df + q - 1, np.linalg.qr(directions.mT)[0].mT
        if np.any(self.correlation) and not np.isnan(df).all():
            correlated = replace(self, directions=axes).each(np.eye(q))[0]
            eta = eta * np.minimum((1 / self.leverages.each(axes)).sum(axis=-1) / (1 / correlated).sum(axis=-1), 1)
        return np.minimum(eta, _observed_df(self.scores @ axes.mT))


def _observed_df(scores: Array) -> Any:
    """A Wishart's degrees of freedom, from the fourth moments of the clusters' scores on q contrasts.

    As in Welch's test, they fall where a few clusters vary more than the others. Like clusters give q(q + 2)/Σh² of
    about four more than their degrees of freedom. A little more is taken off for a large q, as simulation requires.
    """
    q, leverages = scores.shape[-1], np.square(np.linalg.qr(scores)[0]).sum(axis=-1)
    return np.maximum(q * (q + 2) / np.vecdot(leverages, leverages) - 3 - q / 2, q)


def intraclass_correlation(n: Array | float, squares: Array, sums: Array, weights: Array) -> Array:
    """The share of a cluster's random effect in the variance of a row of weight 1, for each outcome.

    It is found by the method of moments, from Σwe², each cluster's Σwe, and each cluster's Σw.
    """
    total, pairs, between = weights.sum(axis=-1), np.vecdot(weights, weights), np.vecdot(sums, sums)
    has_pairs = n * pairs - total**2 > 1e-9 * n * pairs
    shared = np.maximum(n * between - total * squares, 0)
    individual = np.maximum(pairs * squares - total * between, 0)
    variance = shared + individual
    return np.where(has_pairs, shared / np.where(variance > 0, variance, 1), 0.0)


def _unit_rows(rows: Array) -> Array:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-300))
