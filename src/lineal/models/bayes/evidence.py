"""Learning the scales of a Bayesian regression, its noise and its priors, from the density of the responses."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from lineal.errors import LinealError
from lineal.formula.encoding import Encoding
from lineal.numerics.arrays import Array
from lineal.solvers.spectrum import Root, Spectrum

_STEP = 0.003  # For derivatives in the logarithm of a scale.
_NODES = np.linspace(-6, 6, 19)  # For averaging over the logarithm of a scale, in its standard errors.


@dataclass(frozen=True, eq=False)
class Scales:
    """The noise has `variance`, and the priors' variances are the spectrum's spreads² × `variance` / `penalty`."""

    spectrum: Spectrum
    penalty: float
    variance: float
    shared_sd: float = np.nan
    at_floor: bool = False
    rivals: tuple[tuple[float, Scales], ...] = ()  # Other values that `shared_sd` may have, with their probabilities.

    @property
    def mode(self) -> Array:
        return self.spectrum.basis @ self.spectrum.theta(np.array([self.penalty]))[:, 0]

    @property
    def variances(self) -> Array:
        """Of the posterior, in each of the spectrum's directions."""
        return self.variance / self.spectrum.precision(np.array([self.penalty]))[:, 0]

    def root(self) -> Array:
        """Of the posterior's second moment about `mode`. Taking a learned prior SD as known would make it too small."""
        if not self.rivals:
            return self.spectrum.basis * np.sqrt(self.variances)
        mode = self.mode
        gaps = np.array([(each.mode - mode) * np.sqrt(chance) for chance, each in self.rivals]).T
        if all(each.spectrum is self.spectrum for _, each in self.rivals):
            parts = [self.spectrum.basis * np.sqrt(sum(chance * each.variances for chance, each in self.rivals))]
        else:
            parts = [each.spectrum.basis * np.sqrt(chance * each.variances) for chance, each in self.rivals]
        return np.asarray(np.linalg.qr(np.hstack([*parts, gaps]).T, mode="r")).T


@dataclass(frozen=True, eq=False)
class Evidence:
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
        d, size = own.d[own.shrunk & own.resolved], self.root.rss + float(self.root.z @ self.root.z)
        if not len(d) or not size:
            return at(0.0)
        least = np.log(max(shared.variance, 1e-30 * size) / _resolution(d))
        most = max(np.log(10 * size / d.min()), least + 1)
        found = _peak(lambda xs: np.array([self.of(at(x)) for x in xs]), least, most, points=16)
        return replace(
            self._with_rivals(at, found, d * np.exp(found - least) / _resolution(d)), at_floor=bool(found == least)
        )

    def _with_rivals(self, at: Callable[[float], Scales], best: float, signal: Array) -> Scales:
        """Under a flat prior on the prior variance (Morris, 1983).

        `signal` is the ratio of the prior variance to the sampling variance in each direction.
        """
        std_error = np.sqrt(2 / max(np.square(signal / (1 + signal)).sum(), 1))
        rivals = [at(best + step) for step in std_error * _NODES]
        logs = np.array([self.of(each) + 2 * np.log(each.shared_sd) for each in rivals])
        chances = np.exp(logs - logs.max())
        return replace(at(best), rivals=tuple(zip(chances / chances.sum(), rivals, strict=True)))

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

        def at(log_penalty: float) -> Scales:
            penalty = np.exp([log_penalty])
            noise = variance(penalty)[0]
            return Scales(spectrum, float(penalty[0]), float(noise), float(np.sqrt(noise / penalty[0])))

        least, most = np.log(spectrum.span(self.n, known)[0]), np.log(_resolution(d) if len(d) else 1.0)
        found = _peak(lambda x: self._log(spectrum, np.exp(x), variance(np.exp(x))), least, most)
        return replace(self._with_rivals(at, found, d / np.exp(found)), at_floor=bool(found == most))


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
