"""Empirical Bayes: the noise and prior variances that maximise the evidence, the density of y (MacKay, 1992).

In the directions of a `Spectrum`, with λ the ratio of the noise variance σ² to the prior variance, the log evidence is

    -(df·log 2πσ² + Σ log(1 + dⱼ/λ) + penalised RSS / σ²) / 2.

So each scale is found by a search in one dimension. The posterior is then averaged over a learned prior SD.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.numerics.arrays import Array
from lineal.solvers.spectrum import Root, Spectrum

_STEP = 0.003  # For derivatives in the logarithm of a scale.
_NODE_STEPS = np.linspace(-6, 6, 19)  # For averaging over the logarithm of a scale, in its standard errors.


@dataclass(frozen=True, eq=False)
class Scales:
    """One choice of the noise and prior variances, and the posterior that it gives.

    The noise has `variance`. Each prior's variance is the spectrum's prior SD, squared, times `variance` / `penalty`.
    """

    spectrum: Spectrum
    penalty: float
    variance: float
    shared_sd: float = np.nan
    at_floor: bool = False
    # Other values that `shared_sd` may have, each after its posterior weight.
    quadrature_nodes: tuple[tuple[float, Scales], ...] = ()

    @property
    def mode(self) -> Array:
        return self.spectrum.basis @ self.spectrum.theta(np.array([self.penalty]))[:, 0]

    @property
    def variances(self) -> Array:
        """The posterior variance in each of the spectrum's directions."""
        return self.variance / self.spectrum.precision(np.array([self.penalty]))[:, 0]

    def root(self) -> Array:
        """A square root of the posterior's second moment about `mode`.

        It averages over the quadrature nodes, since taking a learned prior SD as known would make it too small.
        """
        nodes, mode = self.quadrature_nodes, self.mode
        if not nodes:
            return self.spectrum.basis * np.sqrt(self.variances)
        gaps = np.array([(node.mode - mode) * np.sqrt(weight) for weight, node in nodes]).T
        if all(node.spectrum is self.spectrum for _, node in nodes):
            parts = [self.spectrum.basis * np.sqrt(sum(weight * node.variances for weight, node in nodes))]
        else:
            parts = [node.spectrum.basis * np.sqrt(weight * node.variances) for weight, node in nodes]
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
        """The scales of greatest evidence. `given` has each prior SD in `units`, or NaN for a shared, unknown one."""
        usable = self.root.scaling.usable
        unknown = np.isnan(given) & usable
        if not unknown.any():
            return self._given_priors(np.nan_to_num(given, nan=1.0, posinf=np.inf) * units)
        shared = self._shared_prior(np.where(np.isinf(given), np.inf, units))
        if not (np.isfinite(given) & usable).any():
            return shared
        return self._partly_given_priors(given, units, shared.variance)

    def _partly_given_priors(self, given: Array, units: Array, rough_variance: float) -> Scales:
        """Search over the shared prior variance, and learn the noise anew at each of its values."""
        unknown = np.isnan(given) & self.root.scaling.usable

        def at(log_variance: float) -> Scales:
            sd = np.exp(log_variance / 2)
            return replace(self._given_priors(np.where(np.isnan(given), sd, given) * units), shared_sd=float(sd))

        spectrum = Spectrum.of(self.root, np.where(np.isinf(given), np.inf, units * unknown), self.encoding)
        d = spectrum.d[spectrum.shrunk & spectrum.resolved]
        size = self.root.rss + float(self.root.z @ self.root.z)
        if not len(d) or not size:
            return at(0.0)
        least = np.log(max(rough_variance, 1e-30 * size) / _resolution(d))
        most = max(np.log(10 * size / d.min()), least + 1)
        found = _maximise(lambda xs: np.array([self.of(at(x)) for x in xs]), least, most, points=16)
        return replace(
            self._with_quadrature(at, found, d * np.exp(found - least) / _resolution(d)), at_floor=bool(found == least)
        )

    def _with_quadrature(self, at: Callable[[float], Scales], best: float, signal: Array) -> Scales:
        """The `best` scales, with nodes about them, weighted under a flat prior on the prior variance (Morris, 1983).

        `signal` is the ratio of the prior variance to the sampling variance in each direction.
        """
        std_error = np.sqrt(2 / max(np.square(signal / (1 + signal)).sum(), 1))
        nodes = [at(best + step) for step in std_error * _NODE_STEPS]
        logs = np.array([self.of(each) + 2 * np.log(each.shared_sd) for each in nodes])
        weights = np.exp(logs - logs.max())
        return replace(at(best), quadrature_nodes=tuple(zip(weights / weights.sum(), nodes, strict=True)))

    def of(self, scales: Scales) -> float:
        """The log evidence at these scales, up to a constant."""
        return float(self._log_evidence(scales.spectrum, np.array([scales.penalty]), scales.variance)[0])

    def _log_evidence(self, spectrum: Spectrum, penalties: Array, variance: Array | float) -> Array:
        log_det = np.log1p(spectrum.d[spectrum.shrunk, None] / penalties).sum(axis=0)
        return -(self.df * np.log(2 * np.pi * variance) + log_det + _penalised_rss(spectrum, penalties) / variance) / 2

    def _given_priors(self, sds: Array) -> Scales:
        """With every prior SD given, only the noise may be left to learn."""
        spectrum = Spectrum.of(self.root, sds, self.encoding)
        if self.noise_sd:
            return Scales(spectrum, self.noise_sd**2, self.noise_sd**2)
        most = spectrum.rss + float(np.square(spectrum.z[spectrum.shrunk]).sum())
        if not most:
            return Scales(spectrum, 1e-200, 0.0)
        least = max(spectrum.rss / 2, most * (1e-32 if spectrum.df_left(self.n) > 0 else 1e-6)) / self.df
        found = np.exp(
            _maximise(lambda x: self._log_evidence(spectrum, np.exp(x), np.exp(x)), np.log(least), np.log(2 * most))
        )
        return Scales(spectrum, float(found), float(found))

    def _shared_prior(self, prior_sd: Array) -> Scales:
        """Learn one factor for all prior SDs. The best noise at each penalty has a closed form."""
        spectrum = Spectrum.of(self.root, prior_sd, self.encoding)
        known = self.noise_sd**2 if self.noise_sd else None
        d = spectrum.d[spectrum.shrunk & spectrum.resolved]
        if known is None and not _penalised_rss(spectrum, np.ones(1))[0]:
            return Scales(spectrum, 1.0, 0.0, 0.0)

        def variance(penalties: Array) -> Array:
            return np.full(len(penalties), known) if known else _penalised_rss(spectrum, penalties) / self.df

        def at(log_penalty: float) -> Scales:
            penalty = np.exp([log_penalty])
            noise = variance(penalty)[0]
            return Scales(spectrum, float(penalty[0]), float(noise), float(np.sqrt(noise / penalty[0])))

        least = np.log(spectrum.span(self.n, known)[0])
        most = np.log(_resolution(d) if len(d) else 1.0)
        found = _maximise(lambda x: self._log_evidence(spectrum, np.exp(x), variance(np.exp(x))), least, most)
        return replace(self._with_quadrature(at, found, d / np.exp(found)), at_floor=bool(found == most))


def _penalised_rss(spectrum: Spectrum, penalties: Array) -> Array:
    """The least RSS + penalty·‖θ‖²."""
    return spectrum.rss + np.square(spectrum.z) @ spectrum.left(penalties)


def _resolution(d: Array) -> float:
    """The penalty at which the prior variance is one standard error from zero.

    The evidence can peak at a variance of zero, which would give intervals of no width.
    """
    return float(d.max() * np.sqrt(np.square(d / d.max()).sum() / 2))


def _maximise(f: Callable[[Array], Array], low: float, high: float, points: int = 200) -> float:
    """Where `f` is highest: the best point of a grid, then Newton's method between its neighbours."""
    grid = np.linspace(low, high, points)
    best = int(f(grid).argmax())
    x = grid[best]
    low, high = grid[max(best - 1, 0)], grid[min(best + 1, points - 1)]
    for _ in range(60):
        a, b, c, d = f(x + _STEP * np.array([-2, -1, 1, 2]))
        slope = (8 * (c - b) - (d - a)) / (12 * _STEP)
        curvature = (a + d - b - c) / (3 * _STEP**2)
        low, high = (x, high) if slope > 0 else (low, x)
        newton = x - slope / curvature if curvature < 0 else np.inf
        before = x
        x = newton if low <= newton <= high else (low + high) / 2
        if abs(x - before) < 1e-7:
            break
    return float(x)
