"""The default for clusters, which allows for how few of them each estimate rests on.

It is CR2 with the degrees of freedom of Imbens and Kolesár where that is cheap. Larger problems and two groupings
get the approximation in `effective.py`.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lineal.inference.covariance.blocks import ClusterBlocks, blocks_of_columns, whitened_columns
from lineal.inference.covariance.contrast_df import ContrastDF
from lineal.inference.covariance.cr2 import adjusted
from lineal.inference.covariance.effective import by_effective_clusters
from lineal.inference.covariance.equations import ONE_CLUSTER, CovarianceEstimate, EstimatingEquations, span
from lineal.inference.covariance.imbens_kolesar import HIGHEST_CORRELATION, ImbensKolesar, intraclass_correlation
from lineal.inference.covariance.regression import LeastSquaresEquations
from lineal.inference.covariance.sandwich import cr2_method, roots_of_sums
from lineal.inference.covariance.satterthwaite import Satterthwaite
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.rows.rows import Rows

MOST_ROWS = 50_000
MOST_CLUSTERS = 1_000
_MOST_WORK = 2e8  # Multiplications, for the clusters' blocks and again for the degrees of freedom.
_MANY = 50  # With so many degrees of freedom, it hardly matters how those of a contrast are found.


def default(equations: EstimatingEquations) -> CovarianceEstimate:
    """The covariance of a fit that names clusters but no method."""
    return _bias_reduced(equations) if _is_small(equations) else by_effective_clusters(equations)


def _is_small(equations: EstimatingEquations) -> bool:
    """Whether there is one grouping, and CR2 would take little time."""
    size, *others = equations.clusters.values()
    width = equations.rank
    if isinstance(equations, LeastSquaresEquations) and equations.within is not None:
        factors = equations.within.factors
        width += factors.parameters(without=factors.nested)
    work = max(equations.n, size * equations.rank) * width**2
    return not others and size <= MOST_CLUSTERS and equations.n <= MOST_ROWS and work <= _MOST_WORK


def _bias_reduced(equations: EstimatingEquations) -> CovarianceEstimate:
    blocks, root = _blocks(equations)
    k, width = equations.rank, blocks.width
    parts = [adjusted(F, width, k) for _, F in blocks.stacks]
    leverages = Satterthwaite([(part.V, part.adjustment) for part in parts])
    ones = [part.others[:, :, -1] for part in parts]

    # The residuals' products with themselves and with the ones.
    rest = [F[:, :, width:] for _, F in blocks.stacks]
    squares = np.sum([np.square(each).sum(axis=(0, 1)) for each in rest], axis=0)
    totals = np.concatenate([np.einsum("grj,gr->gj", each, each[:, :, -1]) for each in rest]).T
    correlations = intraclass_correlation(equations.n, squares[:-1], totals[:-1], totals[-1])

    scores = np.concatenate([part.scores[:-1] for part in parts], axis=1)
    dfs, contrast_dfs = [], []
    for outcome, correlation in enumerate(correlations):
        directions = equations.directions(outcome)
        rho = min(float(correlation), HIGHEST_CORRELATION)
        exact = ImbensKolesar(leverages, ones, directions @ root, rho, scores[outcome])
        df, shares = exact.each(np.eye(len(directions)))
        contrast_df = ContrastDF.of(directions, df, [shares])
        if leverages.is_summary:
            contrast_df = replace(contrast_df, exact=exact)
        elif (df < _MANY).any():
            contrast_df = replace(contrast_df, unsaved=exact)
        dfs.append(df)
        contrast_dfs.append(contrast_df)
    alone = span(np.sum([part.alone for part in parts], axis=0))
    return CovarianceEstimate(
        cr2_method(equations.clusters, "Imbens-Kolesár"),
        roots_of_sums(equations, scores @ root.T),
        np.array(dfs),
        None if alone is None else root @ alone,
        ONE_CLUSTER,
        contrast_dfs=contrast_dfs,
    )


def _blocks(equations: EstimatingEquations) -> tuple[ClusterBlocks, Array]:
    """The blocks of √w [Q e 1], and the matrix that turns scores on Q into standardised ones.

    Equations that have no leverages borrow those of least squares on the columns of their scores.
    """
    ((text, size),) = equations.clusters.items()
    scores, basis, k = equations.scores, equations.basis, equations.rank
    whitened = whitened_columns(equations, "CR2", size) if isinstance(equations, LeastSquaresEquations) else None

    def columns(rows: Rows) -> Array:
        roots = np.ones((len(rows), 1)) if rows.precisions is None else np.sqrt(rows.precisions)[:, None]
        if whitened:
            return np.hstack([whitened(rows), roots])
        Z, u = scores(rows)
        Q = Z.dense() if basis is None else to_float(Z @ basis)
        return np.hstack([Q * roots, u.T / np.where(roots > 0, roots, 1), roots])

    blocks = blocks_of_columns(equations, text, size, columns, others=len(equations.scale) + 1)
    root: Array = np.eye(k)
    if not whitened:
        stacked = np.concatenate([F[:, :, :k].reshape(-1, k) for _, F in blocks.stacks])
        root = np.asarray(np.linalg.qr(stacked, mode="r")).T
        whitening = np.linalg.pinv(root).T
        for _, F in blocks.stacks:
            F[:, :, :k] = F[:, :, :k] @ whitening
    # The correlation is that of rows of average weight, so that the weights' units do not matter.
    mean_weight = sum(np.square(F[:, :, -1]).sum() for _, F in blocks.stacks) / equations.n
    for _, F in blocks.stacks:
        F[:, :, -1] /= np.sqrt(mean_weight)
    return blocks, root
