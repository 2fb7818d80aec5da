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
from lineal.numerics.smoothing.triangles import Curve
from lineal.schema import saved

_FEWEST_ROWS = 20
_FEWEST_DISTINCT = 0.9  # The share of rows with a value of the predictor to themselves, below which it is no time.
_CLEAR = 2.0  # Standard errors.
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

    def widen(self, curve: Curve) -> None:
        """Change the variances of a curve from those for independent errors."""
        curve.variances[:] *= self.inflation
        curve.noise[:] *= self.absorbed
        curve.effective_rows[:] *= (1 - self.rho**2) / (1 + self.rho**2)


class _Residuals(NamedTuple):
    """A smoother's weighted residuals in order, with their correlation at lag 1."""

    values: Array
    edf: float
    rho: float

    @staticmethod
    def of(smoother: Smoother) -> _Residuals:
        r = smoother.residuals * np.sqrt(smoother.sample.weighted(1.0))
        return _Residuals(r, smoother.edf, float(r[1:] @ r[:-1] / (r @ r or 1)))

    @property
    def bic(self) -> float:
        """exp(BIC/n), which is in the units of a variance."""
        r, rho, n = self.values, self.rho, len(self.values)
        innovations = np.square(r[1:] - rho * r[:-1]).sum() + (1 - rho**2) * r[0] ** 2
        return float(innovations / n * (1 - rho**2) ** (-1 / n) * n ** (self.edf / n))

    @property
    def left_out_errors(self) -> Array:
        """The squared error of predicting each row from the curve and the residuals on either side of it."""
        r, rho, n = self.values, self.rho, len(self.values)
        errors = r - rho / (1 + rho**2) * (np.roll(r, 1) + np.roll(r, -1))
        parameters = self.edf * (1 - rho) ** 2 / (1 + rho**2) + 1
        return np.square(errors) * (1 + 2 * parameters / n)

    def autocorrelation(self) -> Autocorrelation | None:
        """The errors' model, if they clearly correlate. The curve has absorbed their slowest waves."""
        n = len(self.values)
        rho = self.rho
        for _ in range(2):
            share = min(self.edf / n * (1 + rho) / (1 - rho), _MOST_ABSORBED)
            rho = self.rho + share * (1 - self.rho)
        if self.rho <= 0 or rho < _CLEAR / math.sqrt(n):
            return None
        return Autocorrelation(rho, max((1 - self.edf / n) / (1 - share), 1.0), max(n * (1 - rho**2) / 2, 2.0))


def as_series(smoother: Smoother) -> Smoother | None:
    """The smoother with one row at each time, if the differences of those rows suggest that their errors correlate.

    Rows two or three apart then differ more than neighbours do, though not as much more as on a smooth curve.
    The outliers of a robust fit are first drawn in.
    """
    sample = smoother.sample
    dims, n = sample.sites.shape
    if dims > 1 or n < max(_FEWEST_ROWS, _FEWEST_DISTINCT * sample.n):
        return None
    if smoother.cutoff is not None:
        excess = smoother.residuals - smoother.residuals.clip(-smoother.cutoff, smoother.cutoff)
        sample = LocalSample(sample.x, sample.y - sample.unit * excess, sample.weights, sample.counts)
    if sample.site_counts is not None:
        sample = sample.by_site()
    one, two, three = (np.square(sample.z[lag:] - sample.z[:-lag]).mean() for lag in (1, 2, 3))
    if not (two + three) / 2 > one * (1 + _CLEAR * math.sqrt(1.5 / n)) or two > _SMOOTH * one:
        return None
    return smoother if sample is smoother.sample else replace(smoother.plain, sample=sample)


def autocorrelation_of(series: Smoother) -> Autocorrelation | None:
    return _Residuals.of(series).autocorrelation()


def choose_for_series(
    series: Smoother, setting: Callable[[Steps], Array], smoother: Callable[[Array], Smoother]
) -> tuple[BandwidthSearch, Autocorrelation] | None:
    """The setting with the least BIC, where `series` has that which leave-one-out chose.

    It is None if a rough curve explains the rows clearly better than a smooth one with AR(1) errors does. Both are then
    judged by how well they predict a row that is left out.
    """
    sample, n = series.sample, len(series.sample.y)
    scoring = Scoring(sample, sample.quantiles(sample.x[0], MIDDLE)[None])
    left_out: dict[tuple[float, ...], float] = {}

    def score(each: Array) -> Array:
        trial = smoother(each)
        error, weight, *_, far = scoring.totals(trial, 2)
        left_out[tuple(each)] = error / weight * sample.unit**2
        residuals = _Residuals.of(trial)
        return np.array([residuals.bic, 1, residuals.edf, n, far])

    enough = min(series.edf, n / 10)
    search = Trials(setting, score, lambda: enough, n, sample.unit, power=2, most=series.edf).search(1, lambda _: None)
    residuals = _Residuals.of(smoother(search.chosen))
    scored = np.ones(n, dtype=bool) if scoring.scored is None else scoring.scored.copy()
    scored[[0, -1]] = False
    losses = (residuals.left_out_errors - sample.weighted(np.square(series.left_out(scored)[0])))[scored]
    found = residuals.autocorrelation()
    is_rough = series.edf < _MOST_EDF * n and losses.mean() > _CLEAR * losses.std() / math.sqrt(len(losses))
    if found is None or is_rough:
        return None
    errors = np.array([left_out[tuple(each)] for each in search.settings])
    return replace(search, errors=errors, bic=n * np.log(search.errors)), found
