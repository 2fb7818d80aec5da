"""The default for a series: the equal-weighted cosine estimator, on scores that are first whitened by an AR(1).

Lazarus, Lewis, Stock and Watson (2018), HAR inference: recommendations for practice; Andrews and Monahan (1992).
"""

from __future__ import annotations

import math
import operator

import numpy as np

from lineal.errors import counted
from lineal.inference.covariance.contrast_df import ContrastDF
from lineal.inference.covariance.equations import CovarianceEstimate, EstimatingEquations
from lineal.inference.covariance.sandwich import periods_of, roots_of_sums
from lineal.inference.covariance.scores import cluster_sums
from lineal.numerics.arrays import Array, Codes
from lineal.rows.rows import Rows

_MOST_PERIODS = 4096  # A longer series is summed over about so many stretches of equal length.
_MOST_LOST = 0.25  # The greatest share of the variance that is put back for what the fit took.
_HIGHEST = 0.97  # A greater autocorrelation would make the recolouring unstable.


def cosine(equations: EstimatingEquations) -> CovarianceEstimate:
    """The meat is the mean square of the scores' ν slowest cosine components, so that t has ν degrees of freedom."""
    time, periods = periods_of(equations)
    step = -(-periods // _MOST_PERIODS)
    if time:
        sums = cluster_sums(equations.reduce, equations.scores, time, periods)
        sums = np.add.reduceat(sums, np.arange(0, periods, step), axis=1)
    else:
        sums = _in_row_order(equations, step)
    if equations.basis is not None:
        sums = sums @ equations.basis
    length = sums.shape[1]
    terms = max(math.floor(0.4 * length ** (2 / 3) + 0.5), 1)
    waves = np.cos(np.pi * np.outer(np.arange(1, terms + 1), np.arange(length) + 0.5) / length)
    factor = 2 / terms * equations.n / equations.df_resid
    components = np.array([waves @ _prewhitened(each) for each in sums]) * np.sqrt(factor)

    size = len(equations.estimates[0].x_center)
    contrast_df = ContrastDF(np.ones(size), np.full((size, size), 1 / terms))
    name = "Driscoll-Kraay" if periods < equations.n else "HAC"
    method = f"{name} standard errors from {counted(terms, 'prewhitened cosine')} in {time or 'row'} order"
    roots = roots_of_sums(equations, components)
    return CovarianceEstimate(method, roots, terms, contrast_dfs=[contrast_df] * len(roots))


def _in_row_order(equations: EstimatingEquations, step: int) -> Array:
    """The scores, summed over each `step` rows of the source, as outcomes × periods × columns."""
    scores = equations.scores

    def summarise(rows: Rows) -> list[tuple[Codes, Array]]:
        Z, u = scores(rows)
        stretch = rows.position // step
        is_first = np.diff(stretch, prepend=-1) != 0
        codes = np.cumsum(is_first) - 1
        sums = np.zeros((len(u), codes[-1] + 1, Z.width))
        for totals, each in zip(sums, u, strict=True):
            Z.add_to(totals, codes, each)
        return [(stretch[is_first], sums)]

    stretches, sums = zip(*equations.reduce(summarise, operator.iadd), strict=True)
    starts = np.flatnonzero(np.diff(np.concatenate(stretches), prepend=-1))
    return np.asarray(np.add.reduceat(np.concatenate(sums, axis=1), starts, axis=1))


def _prewhitened(scores: Array) -> Array:
    """(sₜ - ρsₜ₋₁)/(1 - ρ), which has the same long-run variance and a flatter spectrum.

    Each principal axis of the autocorrelation has its own ρ, so the result does not depend on how the columns are
    written. The ρ are shrunk towards their median by what chance would spread them, and freed of their bias.
    """
    length = len(scores)
    values, vectors = np.linalg.eigh(scores.T @ scores)
    present = values > 1e-12 * max(values[-1], 1)
    if not (k := int(present.sum())):
        return scores
    lengths, vectors = np.sqrt(values[present]), vectors[:, present]
    white = scores @ vectors / lengths
    lagged = white[1:].T @ white[:-1]
    rho, axes = np.linalg.eigh((lagged + lagged.T) / 2)
    middle, chance = np.median(rho), 2 * (k - 1) / length  # Chance alone spreads them by about the root of that.
    rho = middle + np.sign(rho - middle) * np.sqrt(np.maximum((rho - middle) ** 2 - chance, 0))
    rho = np.clip(rho + (1 + 3 * rho) / length, -_HIGHEST, min(_HIGHEST, 1 - 2 / length))
    series = white @ axes
    filtered = np.vstack([series[:1] * np.sqrt(1 - rho**2), series[1:] - rho * series[:-1]]) / (1 - rho)
    # Fitting a coefficient takes (1 + ρ)/(1 - ρ) periods' worth of variance from the residuals, and not just one.
    filtered /= np.sqrt(1 - np.clip((2 * rho / (1 - rho)).sum() / length, 0, _MOST_LOST))
    return np.asarray(filtered @ axes.T * lengths @ vectors.T)
