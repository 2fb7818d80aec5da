"""CR1 with each coefficient's effective number of clusters, for problems where CR2 would cost too much.

A cluster's partial leverage is its share of the squares of one column, once the others are projected out
(MacKinnon, Nielsen and Webb 2023). The shares give the effective number of clusters (Carter, Schnepel and
Steigerwald 2017), and show the few clusters whose scores need CR2's adjustment.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lineal.inference.covariance.contrast_df import ContrastDF
from lineal.inference.covariance.equations import ONE_CLUSTER, CovarianceEstimate, EstimatingEquations, span
from lineal.inference.covariance.imbens_kolesar import HIGHEST_CORRELATION, intraclass_correlation
from lineal.inference.covariance.regression import LeastSquaresEquations
from lineal.inference.covariance.sandwich import by_clusters, roots_of_clusters, roots_of_meats, stacked_scores
from lineal.inference.covariance.scores import counted_scores, group_sums, squared, two_way_meat
from lineal.inference.covariance.small_sample import LEVERAGE_ONE, cr1_factor, residual_factor
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.group_sums import GroupSums
from lineal.rows.rows import Rows

_SLIGHT = 0.02  # A cluster with no partial leverage above this keeps CR1's own factor.
_HEAVY = 0.15  # One with a partial leverage above this gets CR2's adjustment.
_MANY = 50  # Below so many effective clusters, the degrees of freedom are found with more care.
_MOST_WORK = 2e8  # Multiplications for the partial leverages of the levels of large factors.
_MOST_CELLS = 2**23  # In the cross-products of the heavy clusters.


class _Totals(NamedTuple):
    """What one pass finds for a grouping."""

    scores: Array  # Outcomes × clusters × columns.
    leverages: Array  # Clusters × coefficients. Each column sums to 1.
    exact: Codes  # The coefficients that have the others projected out. The rest are levels of large factors.
    ones: Array  # For those, the squared sum of the partialled column, on the scale of `leverages`.
    weights: Array  # Each cluster's share of the weight.
    correlations: Array  # For each outcome.


class _Grouping(NamedTuple):
    scores: Array  # Adjusted, with the shape of `_Totals.scores`.
    df: Array  # Outcomes × coefficients.
    shares: list[Array]  # For each outcome, clusters × coefficients.
    unknown: Array
    is_adjusted: bool


def by_effective_clusters(equations: EstimatingEquations) -> CovarianceEstimate:
    """The covariance for one grouping or two. With two, each coefficient has the smaller degrees of freedom."""
    clusters, basis = equations.clusters, equations.basis
    each = [_grouping(equations, text, totals) for text, totals in zip(clusters, _totals(equations), strict=True)]
    factor = _residual_factor(equations)
    if len(each) == 1:
        roots = roots_of_clusters(equations, each[0].scores, factor)
    else:
        meats = two_way_meat(equations.reduce, stacked_scores(equations), clusters, margins={})
        for sums in (grouping.scores for grouping in each):
            meats += squared(
                np.hstack(list(sums if basis is None else sums @ basis))[None] if equations.joint else sums
            )
        roots = roots_of_meats(equations, meats, factor)
    df = np.fmin.reduce([grouping.df for grouping in each])
    contrast_dfs = [
        ContrastDF.of(equations.directions(k), df[k], [grouping.shares[k].T for grouping in each])
        for k in range(len(df))
    ]
    unknown = span(np.sum([grouping.unknown @ grouping.unknown.T for grouping in each], axis=0))
    name = "leverage-adjusted CR1" if any(grouping.is_adjusted for grouping in each) else "CR1"
    method = f"{name} standard errors {by_clusters(clusters)} with effective degrees of freedom"
    return CovarianceEstimate(method, roots, df, unknown, ONE_CLUSTER, contrast_dfs=contrast_dfs)


def _residual_factor(equations: EstimatingEquations) -> float:
    """CR1's (n - 1)/(n - k), where k counts the absorbed factors that cross the clusters by their rank."""
    if not isinstance(equations, LeastSquaresEquations) or equations.within is None:
        return equations.cluster_scale
    factors = equations.within.factors
    return float(residual_factor(equations.n, equations.df_resid + factors.rank(factors.nested) - 1))


def _totals(equations: EstimatingEquations) -> list[_Totals]:
    """The sums by cluster for each grouping, from one pass."""
    clusters, scores, n = equations.clusters, equations.scores, equations.n
    directions = equations.directions()
    D = (directions if equations.basis is None else directions @ equations.basis.T).T  # Z D is the partialled columns.
    D = D / np.maximum(np.abs(D).max(axis=0), 1e-300)

    def summarise(rows: Rows) -> tuple[list[GroupSums], Array, Codes]:
        Z, u = each = scores(rows)
        Z = Z.holding(to_float(Z.vectors))
        weights = np.ones(len(rows)) if rows.total_weights is None else rows.total_weights
        counted = counted_scores(each, rows).u
        is_costly = len(Z.index) and Z.width == D.shape[1] and n * len(Z.vectors) * Z.width > _MOST_WORK
        exact = Z.places if is_costly else np.arange(D.shape[1])
        partialled = np.ascontiguousarray(to_float(Z @ D[:, exact]).T)
        squares = np.empty((len(exact) + (len(Z.index) if is_costly else 0), len(rows)))
        np.square(partialled, out=squares[: len(exact)])
        if is_costly:  # Each level of a large factor keeps its own column.
            np.square(to_float(Z.vectors)[len(exact) :], out=squares[len(exact) :])
        residuals = Matrix.of(np.vstack([counted, weights]).T)
        sums = []
        for text, size in clusters.items():
            codes = rows.groups[text]
            sums += [
                group_sums(Z, counted, codes, size),
                group_sums(Z.holding(squares) if is_costly else Matrix.of(squares.T), weights[None], codes, size),
                group_sums(Matrix.of(partialled.T), weights[None], codes, size),
                group_sums(residuals, np.ones((1, len(rows))), codes, size),
            ]
        unweighted = u if rows.precisions is None else u / np.where(rows.precisions > 0, rows.precisions, 1)
        return sums, np.einsum("ki,ki->k", counted, unweighted), exact

    sums, residual_squares, exact = equations.reduce(
        summarise, lambda a, b: (list(map(GroupSums.merge, a[0], b[0])), a[1] + b[1], a[2])
    )
    found = []
    for first in range(0, len(sums), 4):
        score_sums, (leverages,), (ones,), (residuals,) = (each.totals() for each in sums[first : first + 4])
        weights = residuals[:, -1]
        mean_weight = weights.sum() / n
        total = leverages.sum(axis=0)
        total[total == 0] = 1
        leverages /= total
        ones = np.square(ones) / (total[exact] * mean_weight)
        residual_sums = residuals[:, :-1].T / np.sqrt(mean_weight)
        correlations = intraclass_correlation(n, residual_squares, residual_sums, weights / mean_weight)
        found.append(_Totals(score_sums, leverages, exact, ones, weights / weights.sum(), correlations))
    return found


def _effective_df(equations: EstimatingEquations, totals: _Totals) -> tuple[Array, list[Array]]:
    """Each outcome's degrees of freedom for each coefficient, and the clusters' shares in its variance."""
    size, leverages = len(totals.weights), totals.leverages
    shares, dfs = [], []
    for rho in np.minimum(totals.correlations, HIGHEST_CORRELATION):
        share = leverages.copy()
        share[:, totals.exact] = (1 - rho) * leverages[:, totals.exact] + rho * totals.ones
        concentration = np.einsum("gj,gj->j", share, share)
        effective = share.sum(axis=0) ** 2 / np.where(concentration > 0, concentration, np.nan) - 1
        is_few = effective[totals.exact] < _MANY
        few = totals.exact[is_few]
        effective[few] = _imbens_kolesar(leverages[:, few], totals.ones[:, is_few], rho)
        shares.append(share)
        dfs.append(np.clip(effective, 1, size - 1))
    df = np.array(dfs)
    if equations.stream.encoding.fixed.intercept:  # A level is compared with the baseline, which is the intercept.
        df = np.where(np.isin(np.arange(df.shape[1]), totals.exact), df, np.fmin(df, df[:, :1]))
    return df, shares


def _grouping(equations: EstimatingEquations, text: str, totals: _Totals) -> _Grouping:
    """Adjust each cluster's scores as far as its greatest partial leverage calls for."""
    size, leverages = len(totals.weights), totals.leverages
    df, shares = _effective_df(equations, totals)
    most = leverages.max(axis=1)
    if equations.stream.encoding.fixed.intercept and len(totals.exact) == leverages.shape[1]:
        # Take the intercept at the means, so that the slopes' errors do not depend on the columns' origins.
        most = np.maximum(leverages[:, 1:].max(axis=1, initial=0), totals.weights)
    heavy = np.argsort(-most, kind="stable")[: min((most > _HEAVY).sum(), _MOST_CELLS // equations.rank**2 + 2)]
    is_slight = most <= _SLIGHT
    factors = np.where(is_slight, cr1_factor(size), 1 / (1 - np.minimum(most, _HEAVY)))
    factors[heavy] = 1
    scores = totals.scores
    unknown: Array = np.zeros((equations.rank, 0))
    scores *= np.sqrt(factors)[:, None]
    if len(heavy):
        scores[:, heavy], unknown = _adjusted(equations, text, heavy, scores[:, heavy])
        # Absorbed effects spread a column that lies in one cluster over the others, by about that cluster's weight.
        # And where too many clusters are heavy, those that were not adjusted may hide directions of their own.
        is_absorbed = isinstance(equations, LeastSquaresEquations) and equations.within is not None
        suspect = most > _HEAVY
        suspect[heavy] = is_absorbed
        alone = (leverages[suspect] > 0.9 * np.maximum(1 - totals.weights[suspect, None], 0.6)).any(axis=0)
        if alone.any():
            directions = equations.directions()
            lengths = np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-300)
            axes = np.linalg.pinv(directions / lengths)[:, alone]
            unknown = np.hstack([unknown, axes / np.linalg.norm(axes, axis=0)])
    return _Grouping(scores, df, shares, unknown, not is_slight.all())


def _imbens_kolesar(leverages: Array, ones: Array, rho: float) -> Array:
    """The degrees of freedom of CR2, were each partialled column the only one.

    The clusters' adjusted scores then have the covariance Ω = diag(d) + bc' + cb'.
    """
    left = 1 + 1e-6 - leverages
    b = leverages / np.sqrt(left)
    c = (rho * ones.sum(axis=0) - (1 - rho)) / 2 * b - rho * ones / np.sqrt(left)
    diagonal = ((1 - rho) * leverages + rho * ones) / left + 2 * b * c
    between = 2 * (b * b).sum(axis=0) * (c * c).sum(axis=0) + 2 * (b * c).sum(axis=0) ** 2
    between -= 4 * np.square(b * c).sum(axis=0)
    return np.asarray(diagonal.sum(axis=0) ** 2 / (np.square(diagonal).sum(axis=0) + np.maximum(between, 0)))


def _adjusted(equations: EstimatingEquations, text: str, heavy: Codes, sums: Array) -> tuple[Array, Array]:
    """(I - H_g)^-½ times these clusters' sums of scores, and the directions that one of them alone determines."""
    scores, width = equations.scores, sums.shape[2]
    place = np.full(equations.clusters[text], len(heavy))
    place[heavy] = np.arange(len(heavy))

    def summarise(rows: Rows) -> dict[int, Array]:
        Z, weights, places = scores(rows).Z, rows.total_weights, place[rows.groups[text]]
        Z = Z.holding(to_float(Z.vectors))
        grams = {-1: to_float(Z.gram(weights))}
        chosen = np.flatnonzero(places < len(heavy))
        chosen = chosen[np.argsort(places[chosen], kind="stable")]
        for members in filter(len, np.split(chosen, np.flatnonzero(np.diff(places[chosen])) + 1)):
            grams[int(places[members[0]])] = to_float(
                Z.take(members).gram(None if weights is None else weights[members])
            )
        return grams

    grams = equations.reduce(summarise, lambda a, b: a | b | {g: a[g] + b[g] for g in a.keys() & b.keys()})
    basis = np.eye(width) if equations.basis is None else equations.basis
    values, vectors = np.linalg.eigh(basis.T @ grams[-1] @ basis)
    root = vectors * np.sqrt(np.maximum(values, 0))
    whitening = basis @ np.linalg.pinv(root).T
    back = np.linalg.pinv(whitening)
    unknown = []
    for g in range(len(heavy)):
        leverage, axes = np.linalg.eigh(whitening.T @ grams[g] @ whitening)
        is_alone = leverage > LEVERAGE_ONE - 1e-8
        adjustment = np.where(is_alone, np.inf, 1 - leverage) ** -0.5
        sums[:, g] = sums[:, g] @ whitening @ axes * adjustment @ axes.T @ back
        unknown.append(root @ axes[:, is_alone] / np.sqrt(values[-1]))
    return sums, np.hstack(unknown)
