"""The bias-reduced cluster covariance of Bell and McCaffrey (2002), with its degrees of freedom.

With Q orthonormal and H_g = Q_g'Q_g, the adjusted score Q_g'(I - Q_gQ_g')^-½ e_g equals (I - H_g)^-½ Q_g'e_g.
So no matrix is larger than the number of columns squared, however large the clusters.
"""

from __future__ import annotations

import numpy as np

from lineal.inference.covariance.blocks import blocks_of
from lineal.inference.covariance.regression import LEVERAGE_ONE, CovarianceEstimate, Regression, span
from lineal.inference.covariance.sandwich import by_clusters
from lineal.inference.covariance.satterthwaite import Satterthwaite
from lineal.inference.covariance.scores import square_root
from lineal.numerics.arrays import Array, Codes
from lineal.runtime.threads import in_parallel


def bias_reduced(regression: Regression, threads: int | None) -> CovarianceEstimate:
    blocks, k = blocks_of(regression, "CR2"), regression.solution.rank

    def adjust(stack: tuple[Codes, Array]) -> tuple[Array, Array, Array, Array]:
        Q, e = stack[1][:, :, : blocks.width], stack[1][:, :, blocks.width :]
        leverage, U = np.linalg.eigh(Q @ Q.transpose(0, 2, 1))
        V, e = U.transpose(0, 2, 1) @ Q, U.transpose(0, 2, 1) @ e
        stretch = np.where(leverage < LEVERAGE_ONE, 1 - leverage, np.inf) ** -0.5
        scores = ((e * stretch[:, :, None]).transpose(0, 2, 1) @ V[:, :, :k]).transpose(1, 0, 2)
        alone = V[stretch == 0][:, :k]
        return V, stretch, scores.transpose(0, 2, 1) @ scores, alone.T @ alone

    stacks, meats, alone = [], np.zeros((len(regression.sigma), k, k)), np.zeros((k, k))
    for V, stretch, meat, own in in_parallel(adjust, blocks.stacks, threads):
        stacks.append((V, stretch))
        meats, alone = meats + meat, alone + own
    satterthwaite, directions = Satterthwaite(stacks), regression.directions
    lengths = np.linalg.norm(directions, axis=1, keepdims=True)
    df = satterthwaite.each(directions / np.where(lengths > 0, lengths, 1))
    method = f"CR2 standard errors {by_clusters(regression)} with Satterthwaite degrees of freedom"
    roots, cause = [square_root(meat, 1.0)[0] for meat in meats], "a single cluster"
    return CovarianceEstimate(method, roots, df, span(alone), cause, satterthwaite=satterthwaite)
