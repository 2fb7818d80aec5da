"""A local fit to a series, whose errors correlate in the order of its one predictor.

Leave-one-out then predicts each row's error from its neighbours' errors, and so calls for far too narrow a window (Hart
1991). Here the errors are taken to be AR(1), the window is chosen by BIC, and the variances are widened to match.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lineal.models.local.sample import LocalSample
from lineal.models.local.selection import MIDDLE, BandwidthSearch, Scoring, Steps, Trials
from lineal.models.local.smoother import Smoother
from lineal.numerics.arrays import Array
from lineal.numerics.smoothing.triangles import LocalFits
from lineal.schema import saved

_FEWEST_ROWS = 20
_FEWEST_DISTINCT = 0.9  # The share of rows with a value of the predictor to themselves, below which it is no time.
_CLEAR = 2.0  # Standard errors.
_NEGLIGIBLE = 0.02  # A smaller correlation changes a standard error by less than that share.
_MOST_EDF = 1 / 3  # For each row. A rougher curve merely joins the rows, and so cannot tell a trend from noise.
_SMOOTH = 2.6  # Mean squared differences at lag 2 over those at lag 1: below 2 for AR(1), and 4 for a smooth curve.
_MOST_ABSORBED = 0.6  # The share of the errors' variance that the curve may be taken to have absorbed.


@saved("local.autocorrelation", "rho absorbed df")
@dataclass(frozen=True)
class Autocorrelation:
    """The AR(1) model of a series' errors."""

    rho: float
    absorbed: float  # The errors' variance over that which their residuals would suggest, were they independent.
    df: float  # Of the estimate of `inflation`.

    @property
    def inflation(self) -> float:
        """What multiplies the variance of a mean of many neighbouring rows."""
        return self.absorbed * (1 + self.rho) / (1 - self.rho)

    def widen(self, curve: LocalFits) -> None:
        """Change the variances of a curve from those for independent errors."""
        curve.variances[:] *= self.inflation
        curve.noise[:] *= self.absorbed
        curve.effective_rows[:] *= (1 - self.rho**2) / (1 + self.rho**2)


class ResidualSums(NamedTuple):
    """What the AR(1) likelihood needs of a smoother's weighted residuals r, in order."""

    n: float
    edf: float
    squares: float  # Σrᵢ².
    products: float  # Σrᵢrᵢ₋₁.
    ends: float = 0.0  # r₁² + rₙ².

    @staticmethod
    def of(smoother: Smoother) -> ResidualSums:
        r = weighted_residuals(smoother)
        return ResidualSums(len(r), smoother.edf, float(r @ r), float(r[1:] @ r[:-1]), float(r[0] ** 2 + r[-1] ** 2))

    @property
    def rho(self) -> float:
        return self.products / (self.squares or 1)

    @property
    def bic(self) -> float:
        """exp(BIC/n), which is in the units of a variance."""
        rho, n = self.rho, self.n
        innovations = (1 - rho**2) * self.squares - rho**2 * self.ends
        return float(innovations / n * (1 - rho**2) ** (-1 / n) * n ** (self.edf / n))

    def autocorrelation(self) -> Autocorrelation | None:
        """The errors' model, if they clearly correlate. The curve has absorbed their slowest waves."""
        n, rho = self.n, self.rho
        for _ in range(2):
            share = min(self.edf / n * (1 + rho) / (1 - rho), _MOST_ABSORBED)
            rho = self.rho + share * (1 - self.rho)
        if self.rho <= 0 or rho < _CLEAR / math.sqrt(n):
            return None
        return Autocorrelation(rho, max((1 - self.edf / n) / (1 - share), 1.0), max(n * (1 - rho**2) / 2, 2.0))


def weighted_residuals(smoother: Smoother) -> Array:
    return np.asarray(smoother.residuals * np.sqrt(smoother.sample.weighted(1.0)))


def has_a_time_for_each_row(sample: LocalSample) -> bool:
    dims, times = sample.sites.shape
    return dims == 1 and times >= max(_FEWEST_ROWS, _FEWEST_DISTINCT * sample.n)


def seems_autocorrelated(values: Array) -> bool:
    """Whether values two or three apart differ more than neighbours do, though less so than on a smooth curve."""
    one, two, three = (_mean_square(values[lag:] - values[:-lag]) for lag in (1, 2, 3))
    excess = max(_CLEAR * math.sqrt(1.5 / len(values)), _NEGLIGIBLE)
    return bool((two + three) / 2 > one * (1 + excess) and two <= _SMOOTH * one)


def _mean_square(values: Array) -> float:
    return float(np.einsum("i,i", values, values) / len(values))


def as_series(smoother: Smoother) -> Smoother | None:
    """The smoother with one row at each time, if its errors seem to correlate. A robust fit's outliers are drawn in."""
    sample = smoother.sample
    if not has_a_time_for_each_row(sample):
        return None
    if smoother.cutoff is not None:
        excess = smoother.residuals - smoother.residuals.clip(-smoother.cutoff, smoother.cutoff)
        sample = LocalSample(sample.x, sample.y - sample.unit * excess, sample.weights, sample.counts)
    if sample.site_counts is not None:
        sample = sample.by_site()
    if not seems_autocorrelated(sample.z):
        return None
    return smoother if sample is smoother.sample else replace(smoother.plain, sample=sample)


def least_bic(
    setting: Callable[[Steps], Array],
    score: Callable[[Array], tuple[Array, ResidualSums]],
    most: float,
    n: float,
    unit: float,
) -> tuple[BandwidthSearch, ResidualSums]:
    """The search by BIC, up to `most` degrees of freedom. `score` gives a setting's `Scoring.totals` and residuals."""
    scores: dict[tuple[float, ...], tuple[Array, ResidualSums]] = {}

    def bic(each: Array) -> Array:
        totals, sums = scores[tuple(each)] = score(each)
        return np.array([sums.bic, 1, sums.edf, 1, totals[-1]])

    search = Trials(setting, bic, lambda: min(most, n / 10), 1, unit, power=2, most=most).search(1, lambda _: None)
    totals = np.array([scores[tuple(each)][0] for each in search.settings])
    sums = scores[tuple(search.chosen)][1]
    return replace(search, errors=totals[:, 0] / totals[:, 1] * unit**2, bic=n * np.log(search.errors)), sums


def choose_for_series(
    series: Smoother, setting: Callable[[Steps], Array], smoother: Callable[[Array], Smoother]
) -> tuple[BandwidthSearch, Autocorrelation] | None:
    """The setting with the least BIC, where `series` has that which leave-one-out chose.

    It is None if a rough curve explains the rows clearly better than a smooth one with AR(1) errors does. Both are then
    judged by how well they predict a row that is left out.
    """
    sample, n = series.sample, len(series.sample.y)
    scoring = Scoring(sample, sample.quantiles(sample.x[0], MIDDLE)[None])

    def score(each: Array) -> tuple[Array, ResidualSums]:
        trial = smoother(each)
        return scoring.totals(trial, 2), ResidualSums.of(trial)

    search, sums = least_bic(setting, score, series.edf, n, sample.unit)
    scored = np.ones(n, dtype=bool) if scoring.scored is None else scoring.scored.copy()
    scored[[0, -1]] = False
    smooth_errors = _left_out_errors(weighted_residuals(smoother(search.chosen)), sums)
    losses = (smooth_errors - sample.weighted(np.square(series.left_out(scored)[0])))[scored]
    found = sums.autocorrelation()
    is_rough = series.edf < _MOST_EDF * n and losses.mean() > _CLEAR * losses.std() / math.sqrt(len(losses))
    return None if found is None or is_rough else (search, found)


def _left_out_errors(r: Array, sums: ResidualSums) -> Array:
    """The squared error of predicting each row from the curve and the residuals on either side of it."""
    rho = sums.rho
    errors = r - rho / (1 + rho**2) * (np.roll(r, 1) + np.roll(r, -1))
    parameters = sums.edf * (1 - rho) ** 2 / (1 + rho**2) + 1
    return np.square(errors) * (1 + 2 * parameters / sums.n)
