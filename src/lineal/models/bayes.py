"""Bayesian regression: normal priors on the slopes, a flat one on the intercept, and normal noise."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lineal.design.design import Design
from lineal.design.encoding import Encoding
from lineal.errors import LinealError
from lineal.models.options import Common, option
from lineal.models.penalised.estimate import require_columns
from lineal.models.per_term import per_column
from lineal.numerics.arrays import EPSILON, Array
from lineal.passes.moments import Moments, moments_of
from lineal.passes.spectrum import Root, Spectrum
from lineal.passes.standardised import Scaling

_STEP = 0.01  # For derivatives in the logarithm of a scale.


@dataclass(frozen=True, kw_only=True)
class Options(Common):
    prior_sd: float | Mapping[str, float] | Sequence[float] | None = option(
        None,
        "the slopes' prior SD, for all or by term; inf is flat; by default, from the evidence",
        within="[1e-100, inf]",
    )
    noise_sd: float | None = option(None, "the SD of the noise; by default, unknown", within="[1e-100, 1e100]")
    prior_mean: float | Mapping[str, float] | Sequence[float] = option(
        0.0, "the slopes' prior mean, for all or by term", within="[-1e100, 1e100]"
    )
    standardize: bool = option(True, "state the priors per SD of each column, rather than per unit")


@dataclass(frozen=True, eq=False)
class Estimate:
    """The posterior of the coefficients about the means is `mean` + `root` t, for a spherical t with `df`."""

    moments: Moments
    scaling: Scaling
    mean: Array
    root: Array
    df: float
    noise_sd: float
    shared_sd: float  # Of the priors that were not given; NaN if all were.
    prior_mean: Array  # Of each slope, in its column's units.
    prior_sd: Array
    log_evidence: float
    edf: float
    rss: float
    total_squares: float


@dataclass(frozen=True, eq=False)
class Scales:
    """The noise has `variance`, and the priors' variances are the spectrum's spreads² × `variance` / `penalty`."""

    spectrum: Spectrum
    penalty: float
    variance: float
    shared_sd: float = np.nan
    at_floor: bool = False


def fit(design: Design, options: Options) -> Estimate:
    require_columns(design)
    estimate, notices, accurate = posterior(moments_of(design), design.encoding, options)
    if not accurate:
        estimate, notices, _ = posterior(moments_of(design, exact=True), design.encoding, options)
    design.notices += notices
    return estimate


def posterior(moments: Moments, encoding: Encoding, options: Options) -> tuple[Estimate, list[str], bool]:
    """Also its notices, and whether the moments held enough digits for it."""
    data = Root.of(moments, encoding)
    scaling, n = data.scaling, moments.n
    units = np.ones(len(scaling.scale)) if options.standardize else scaling.scale
    centre = per_column("prior_mean", options.prior_mean, 0.0, encoding) * units * scaling.usable
    given = per_column("prior_sd", options.prior_sd, np.nan, encoding)
    flat = np.isinf(given) & scaling.usable
    evidence = _Evidence(data.about(centre), encoding, n, n - scaling.intercept - flat.sum(), options.noise_sd)
    scales = evidence.best(given, units)
    spectrum, at, sigma = scales.spectrum, np.array([scales.penalty]), float(np.sqrt(scales.variance))

    first, edf = int(scaling.intercept), float(spectrum.edf(at)[0])
    root = np.zeros((first + len(units), first + len(spectrum.d)))
    root[:, first:] = scaling.centred(spectrum.basis / np.sqrt(spectrum.precision(at)[:, 0]))
    root[:first, :first] = 1 / np.sqrt(moments.weight)
    df = np.inf if options.noise_sd else n - edf if spectrum.df_left(n) > 0 else evidence.df

    # The flat priors have density 1 in the coefficients' own units.
    lengths = np.abs(np.linalg.qr(data.R[:, flat] * scaling.scale[flat], mode="r").diagonal()) if flat.any() else 1.0
    constant = (moments.log_weights - first * np.log(moments.weight)) / 2 - np.sum(np.log(lengths))
    total = data.rss + float(data.z @ data.z)
    estimate = Estimate(
        moments,
        scaling,
        scaling.centred(centre + spectrum.basis @ spectrum.theta(at)[:, 0]),
        root * sigma,
        float(df),
        sigma,
        scales.shared_sd,
        centre / scaling.scale,
        np.where(np.isnan(given), scales.shared_sd, given) * units / scaling.scale,
        float(constant + evidence.of(scales)) if sigma else np.nan,
        edf,
        float(spectrum.residual_squares(at)[0]),
        total if total > moments.weight * (EPSILON * scaling.level[0]) ** 2 else 0.0,
    )
    return estimate, scaling.notices(encoding) + _notices(scales, options, n), spectrum.is_accurate(scales.penalty)


def _notices(scales: Scales, options: Options, n: float) -> list[str]:
    notices = []
    if options.noise_sd is None and scales.spectrum.df_left(n) <= 0:
        notices.append("The columns can fit any response, so the data say little about the noise. Give noise_sd.")
    elif options.noise_sd is None and scales.spectrum.rss == 0:
        notices.append("The fit is exact, so there is no noise and the posterior has no width.")
    if scales.at_floor:
        notices.append(
            "The data do not show that the slopes differ from their prior mean, so the prior SD is set to the "
            "least that they could detect. Give prior_sd if you know it."
        )
    return notices


@dataclass(frozen=True, eq=False)
class _Evidence:
    """The density of y with the coefficients integrated out, and the scales that maximise it."""

    root: Root
    encoding: Encoding
    n: float
    df: float  # The rows, less the coefficients with a flat prior.
    noise_sd: float | None

    def best(self, given: Array, units: Array) -> Scales:
        """`given` has each column's prior SD, or NaN for those that share an unknown one."""
        if self.noise_sd is None and self.df < 1:
            raise LinealError("There are too few rows to learn the noise from. Give noise_sd.")
        usable = self.root.scaling.usable
        unknown = np.isnan(given) & usable
        if not unknown.any():
            return self._given_priors(np.nan_to_num(given, nan=1.0, posinf=np.inf) * units)
        shared = self._shared_prior(np.where(np.isinf(given), np.inf, units))
        if not (np.isfinite(given) & usable).any():
            return shared

        def at(log_variance: float) -> Scales:
            sd = np.exp(log_variance / 2)
            return replace(self._given_priors(np.where(np.isnan(given), sd, given) * units), shared_sd=float(sd))

        own = Spectrum.of(self.root, np.where(np.isinf(given), np.inf, units * unknown), self.encoding)
        d, size = own.d[own.shrunk & own.resolved], self.root.rss + self.root.z @ self.root.z
        if not len(d) or not size:
            return at(0.0)
        least = np.log(max(shared.variance, 1e-30 * size) / _resolution(d))
        most = max(np.log(10 * size / d.min()), least + 1)
        found = _peak(lambda xs: np.array([self.of(at(x)) for x in xs]), least, most, points=16)
        return replace(at(found), at_floor=bool(found == least))

    def of(self, scales: Scales) -> float:
        return float(self._log(scales.spectrum, np.array([scales.penalty]), scales.variance)[0])

    def _log(self, spectrum: Spectrum, penalties: Array, variance: Array | float) -> Array:
        spread = np.log1p(spectrum.d[spectrum.shrunk, None] / penalties).sum(axis=0)
        return -(self.df * np.log(2 * np.pi * variance) + spread + _misfit(spectrum, penalties) / variance) / 2

    def _given_priors(self, sds: Array) -> Scales:
        spectrum = Spectrum.of(self.root, sds, self.encoding)
        if self.noise_sd:
            return Scales(spectrum, self.noise_sd**2, self.noise_sd**2)
        most = spectrum.rss + float(np.square(spectrum.z[spectrum.shrunk]).sum())
        if not most:
            return Scales(spectrum, 1e-200, 0.0)
        least = max(spectrum.rss / 2, most * (1e-32 if spectrum.df_left(self.n) > 0 else 1e-6)) / self.df
        found = np.exp(_peak(lambda x: self._log(spectrum, np.exp(x), np.exp(x)), np.log(least), np.log(2 * most)))
        return Scales(spectrum, float(found), float(found))

    def _shared_prior(self, spread: Array) -> Scales:
        spectrum = Spectrum.of(self.root, spread, self.encoding)
        known = self.noise_sd**2 if self.noise_sd else None
        d = spectrum.d[spectrum.shrunk & spectrum.resolved]
        if known is None and not _misfit(spectrum, np.ones(1))[0]:
            return Scales(spectrum, 1.0, 0.0, 0.0)

        def variance(penalties: Array) -> Array:
            return np.full(len(penalties), known) if known else _misfit(spectrum, penalties) / self.df

        least, most = np.log(spectrum.span(self.n, known)[0]), np.log(_resolution(d) if len(d) else 1.0)
        found = _peak(lambda x: self._log(spectrum, np.exp(x), variance(np.exp(x))), least, most)
        penalty = float(np.exp(found))
        noise = float(variance(np.array([penalty]))[0])
        return Scales(spectrum, penalty, noise, float(np.sqrt(noise / penalty)), at_floor=bool(found == most))


def _misfit(spectrum: Spectrum, penalties: Array) -> Array:
    """The least RSS + penalty·‖θ‖²."""
    return spectrum.rss + np.square(spectrum.z) @ spectrum.left(penalties)


def _resolution(d: Array) -> float:
    """The penalty at which the prior variance is one standard error from zero.

    The evidence can peak at a variance of zero, which would give intervals of no width.
    """
    return float(d.max() * np.sqrt(np.square(d / d.max()).sum() / 2))


def _peak(f: Callable[[Array], Array], low: float, high: float, points: int = 200) -> float:
    """Where `f` is highest: the best point of a grid, then Newton's method between its neighbours."""
    grid = np.linspace(low, high, points)
    best = int(f(grid).argmax())
    x, low, high = grid[best], grid[max(best - 1, 0)], grid[min(best + 1, points - 1)]
    for _ in range(60):
        a, b, c, d = f(x + _STEP * np.array([-2, -1, 1, 2]))
        slope, curvature = (8 * (c - b) - (d - a)) / (12 * _STEP), (a + d - b - c) / (3 * _STEP**2)
        low, high = (x, high) if slope > 0 else (low, x)
        newton = x - slope / curvature if curvature < 0 else np.inf
        before, x = x, newton if low <= newton <= high else (low + high) / 2
        if abs(x - before) < 1e-7:
            break
    return float(x)
