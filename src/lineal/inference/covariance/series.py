"""The default for a series: the equal-weighted cosine estimator, on scores that are first whitened by an AR(1).

Lazarus, Lewis, Stock and Watson (2018), HAR inference: recommendations for practice; Andrews and Monahan (1992).
"""

from __future__ import annotations

import operator

import numpy as np

from lineal.errors import counted
from lineal.inference.covariance.contrast_df import ContrastDF
from lineal.inference.covariance.equations import CovarianceEstimate, EstimatingEquations
from lineal.inference.covariance.sandwich import periods_of, roots_of_sums
from lineal.inference.covariance.scores import cluster_sums
from lineal.inference.covariance.small_sample import hc1_factor
from lineal.numerics.arrays import Array, Codes
from lineal.rows.rows import Rows

_MOST_PERIODS = 4096  # A longer series is summed over about so many stretches of equal length.
_MOST_LOST = 0.5  # The greatest share of the variance that is put back for what the fit took.
_BIAS_FROM_OTHERS = 3  # Matched by simulation, with up to 15 persistent controls.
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
    components, counts = cosine_components(sums, np.full(len(sums), sums.shape[1]))
    roots = roots_of_sums(equations, components * np.sqrt(hc1_factor(equations.n, equations.df_resid)))
    terms = int(counts[0])
    contrast_df = ContrastDF.constant(len(equations.estimates[0].x_center), terms)
    method = cosine_method(terms, time, is_panel=periods < equations.n)
    return CovarianceEstimate(method, roots, terms, contrast_dfs=[contrast_df] * len(roots))


def cosine_method(terms: int, time: str | None, is_panel: bool) -> str:
    """The method in words, for the summary."""
    name = "Driscoll-Kraay" if is_panel else "HAC"
    return f"{name} standard errors from {counted(terms, 'prewhitened cosine')} in {time or 'row'} order"


def cosine_components(scores: Array, lengths: Codes) -> tuple[Array, Codes]:
    """For each series in a stack: the components whose outer products sum to the meat, and their number ν.

    `scores` is series × periods × columns. A series has zeros past its length, and so do its components past its ν.
    """
    terms = np.maximum(np.floor(0.4 * lengths ** (2 / 3) + 0.5), 1).astype(int)
    filtered = _prewhitened(scores, lengths[:, None])
    components = np.empty((len(scores), terms.max(), scores.shape[2]))
    wave = np.cos(np.pi * (np.arange(scores.shape[1]) + 0.5) / lengths[:, None, None])
    twice_first, before = 2 * wave, np.ones(wave.shape)
    for j in range(terms.max()):
        components[:, j : j + 1] = wave @ filtered
        before, wave = wave, twice_first * wave - before  # Chebyshev's recurrence is much quicker than a cosine.
    is_used = np.arange(terms.max()) < terms[:, None]
    return components * (is_used * np.sqrt(2 / terms[:, None]))[:, :, None], terms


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


def _prewhitened(scores: Array, length: Codes) -> Array:
    """(sₜ - ρsₜ₋₁)/(1 - ρ), which has the same long-run variance and a flatter spectrum.

    Each principal axis of the autocorrelation has its own ρ, so the result does not depend on how the columns are
    written. `length` has a row for each series.
    """
    values, vectors = np.linalg.eigh(scores.mT @ scores)
    is_present = values > 1e-12 * np.maximum(values[:, -1:], 1)
    norms = np.sqrt(np.where(is_present, values, 1))[:, None]
    white = scores @ (vectors * is_present[:, None] / norms)
    lagged = white[:, 1:].mT @ white[:, :-1]
    absent_last = 2 * np.eye(values.shape[1]) * ~is_present[:, None]
    sample, axes = np.linalg.eigh((lagged + lagged.mT) / 2 + absent_last)
    rho, kept = _persistence(sample, is_present.sum(axis=1, keepdims=True), length)

    rho, series = rho[:, None], white @ axes
    filtered = series.copy()
    filtered[:, :1] *= np.sqrt(1 - rho**2)
    filtered[:, 1:] -= rho * series[:, :-1]
    filtered *= (np.arange(scores.shape[1]) < length)[:, :, None]
    back = axes.mT * norms @ vectors.mT / ((1 - rho).mT * np.sqrt(kept[:, :, None]))
    return np.asarray(filtered @ back)


def _persistence(sample: Array, k: Codes, length: Codes) -> tuple[Array, Array]:
    """The ρ to filter by, from the first k `sample` autocorrelations, and each share of variance kept.

    The ρ are freed of their bias, which grows with the persistence of the other axes. Then they are raised by one
    standard error, as the ν degrees of freedom do not allow for their error. That changes little unless ρ is near 1.
    """
    is_present = np.arange(sample.shape[1]) < k
    rho = sample * is_present
    others = rho.sum(axis=1, keepdims=True) - rho
    highest = np.minimum(_HIGHEST, 1 - 2 / length)
    rho = np.clip(rho + (1 + 3 * rho + _BIAS_FROM_OTHERS * others) / length, -_HIGHEST, highest) * is_present
    # Fitting a coefficient takes (1 + ρ)/(1 - ρ) periods' worth of variance from the residuals, and not just one.
    # Each other column also turns a period's worth of an axis's persistent part, 2ρ/(1 + ρ), into white noise.
    whitened = (k - 1) * 2 * np.maximum(rho, 0) / (1 + rho)
    lost = ((2 * rho / (1 - rho)).sum(axis=1, keepdims=True) + whitened) / length
    return np.minimum(rho + np.sqrt((1 - rho**2) / length), highest), 1 - np.clip(lost, 0, _MOST_LOST)
