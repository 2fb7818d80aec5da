"""The bias-reduced cluster covariance of Bell and McCaffrey (2002), with its degrees of freedom.

With Q orthonormal and H_g = Q_g'Q_g, the adjusted score Q_g'(I - Q_gQ_g')^-½ e_g equals (I - H_g)^-½ Q_g'e_g.
So no matrix is larger than the number of columns squared, however large the clusters.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lineal.inference.covariance.blocks import blocks_of
from lineal.inference.covariance.equations import ONE_CLUSTER, CovarianceEstimate, span
from lineal.inference.covariance.regression import LeastSquaresEquations
from lineal.inference.covariance.sandwich import cr2_method, roots_of_sums
from lineal.inference.covariance.satterthwaite import Satterthwaite
from lineal.inference.covariance.small_sample import one_minus_leverage
from lineal.numerics.arrays import Array
from lineal.runtime.threads import in_parallel

_FEW_ROWS = 50_000  # Threads do not repay their start.


class Adjusted(NamedTuple):
    """What a stack of clusters adds to CR2."""

    V: Array  # Orthogonal rows with V'V = H_g, for each cluster.
    adjustment: Array  # (1 - λ)^-½ for their squared lengths λ, and zero where λ is 1.
    others: Array  # The columns after Q, in the coordinates of those rows.
    scores: Array  # The adjusted scores, as responses × clusters × columns.
    alone: Array  # The cross-products of the directions that one cluster alone determines.


def adjusted(F: Array, width: int, rank: int) -> Adjusted:
    """Adjust a stack of blocks, whose first `width` columns are Q. The first `rank` of those are the model's own."""
    Q, e = F[:, :, :width], F[:, :, width:]
    leverage, U = np.linalg.eigh(Q @ Q.mT)
    V, e = U.mT @ Q, U.mT @ e
    adjustment = one_minus_leverage(leverage) ** -0.5
    scores = ((e * adjustment[:, :, None]).mT @ V[:, :, :rank]).transpose(1, 0, 2)
    alone = V[adjustment == 0][:, :rank]
    return Adjusted(V, adjustment, e, scores, alone.T @ alone)


def bias_reduced(equations: LeastSquaresEquations) -> CovarianceEstimate:
    """CR2, which is unbiased if the errors are in fact independent and of one variance."""
    blocks, k = blocks_of(equations, "CR2"), equations.rank
    threads = equations.stream.design.run.threads if equations.n > _FEW_ROWS else 1
    parts = list(in_parallel(lambda stack: adjusted(stack[1], blocks.width, k), blocks.stacks, threads))
    satterthwaite = Satterthwaite([(part.V, part.adjustment) for part in parts])
    directions = equations.directions()
    lengths = np.linalg.norm(directions, axis=1, keepdims=True)
    df = satterthwaite.each(directions / np.where(lengths > 0, lengths, 1))
    method = cr2_method(equations.clusters, "Satterthwaite")
    roots = roots_of_sums(equations, np.concatenate([part.scores for part in parts], axis=1))
    alone = np.sum([part.alone for part in parts], axis=0)
    return CovarianceEstimate(method, roots, df, span(alone), ONE_CLUSTER, satterthwaite=satterthwaite)
