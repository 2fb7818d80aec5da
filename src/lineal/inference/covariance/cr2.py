"""The bias-reduced cluster covariance of Bell and McCaffrey (2002), with its degrees of freedom.

With Q orthonormal and H_g = Q_g'Q_g, the adjusted score Q_g'(I - Q_gQ_g')^-½ e_g equals (I - H_g)^-½ Q_g'e_g.
So no matrix is larger than the number of columns squared, however large the clusters.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lineal.inference.covariance.blocks import blocks_of
from lineal.inference.covariance.equations import CovarianceEstimate, span
from lineal.inference.covariance.regression import LEVERAGE_ONE, LeastSquaresEquations
from lineal.inference.covariance.sandwich import by_clusters
from lineal.inference.covariance.satterthwaite import Satterthwaite
from lineal.inference.covariance.scores import square_root
from lineal.numerics.arrays import Array, Codes
from lineal.runtime.threads import in_parallel


class _Adjusted(NamedTuple):
    """What a stack of clusters adds to CR2."""

    V: Array  # Orthogonal rows with V'V = H_g, for each cluster.
    adjustment: Array  # (1 - λ)^-½ for their squared lengths λ, and zero where λ is 1.
    meats: Array
    alone: Array  # The cross-products of the directions that one cluster alone determines.


def bias_reduced(equations: LeastSquaresEquations) -> CovarianceEstimate:
    """CR2, which is unbiased if the errors are in fact independent and of one variance."""
    blocks, k = blocks_of(equations, "CR2"), equations.rank

    def adjust(stack: tuple[Codes, Array]) -> _Adjusted:
        Q, e = stack[1][:, :, : blocks.width], stack[1][:, :, blocks.width :]
        leverage, U = np.linalg.eigh(Q @ Q.transpose(0, 2, 1))
        V, e = U.transpose(0, 2, 1) @ Q, U.transpose(0, 2, 1) @ e
        adjustment = np.where(leverage < LEVERAGE_ONE, 1 - leverage, np.inf) ** -0.5
        scores = ((e * adjustment[:, :, None]).transpose(0, 2, 1) @ V[:, :, :k]).transpose(1, 0, 2)
        alone = V[adjustment == 0][:, :k]
        return _Adjusted(V, adjustment, scores.transpose(0, 2, 1) @ scores, alone.T @ alone)

    stacks = []
    meats = np.zeros((len(equations.scale), k, k))
    alone = np.zeros((k, k))
    for part in in_parallel(adjust, blocks.stacks, equations.stream.design.run.threads):
        stacks.append((part.V, part.adjustment))
        meats += part.meats
        alone += part.alone
    satterthwaite = Satterthwaite(stacks)
    directions = equations.directions()
    lengths = np.linalg.norm(directions, axis=1, keepdims=True)
    df = satterthwaite.each(directions / np.where(lengths > 0, lengths, 1))
    method = f"CR2 standard errors {by_clusters(equations.clusters)} with Satterthwaite degrees of freedom"
    roots = [square_root(meat, 1.0)[0] for meat in meats]
    return CovarianceEstimate(method, roots, df, span(alone), "a single cluster", satterthwaite=satterthwaite)
