"""A sample with its kernel: the curve at any point, its residuals, its robust refit and its standard errors."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from lineal.lazy import cached_property
from lineal.models.local.sample import DECILES, LocalSample
from lineal.models.local.solving import solve
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.smoothing.sums import SmoothingProblem
from lineal.numerics.smoothing.triangles import LocalFits
from lineal.numerics.sorting import in_order, run_starts, spread_over
from lineal.schema import saved

REWEIGHTINGS = 3

_NEARLY_ONE = 1 - 1e-4  # Above this leverage, residual / (1 - leverage) has too few digits.
LEAST_FREEDOM = 1e-6
_MOST_INFLATION = 3
# The windows that correct the bias, relative to that of the fit.
_QUADRATIC = 0.85
_NARROWER = 0.55
_SMALLER_VOLUME = 0.45  # With several predictors.
_QUARTILES = [0.25, 0.5, 0.75]
_REJECTED = 1e-14  # The most weight that a row beyond the bisquare's cutoff has.


@saved("local.totals", "edf lowered df_resid rss tss")
@dataclass(frozen=True)
class Totals:
    """Sums over the rows."""

    edf: float
    lowered: float  # The rows at which the degree had to be lowered.
    df_resid: float
    rss: float
    tss: float


@saved("local.smoother", "sample scale degree span threads robustness cutoff")
@dataclass(frozen=True, eq=False)
class Smoother:
    """A local polynomial smoother of a sample. All but `at` work in the units of `sample.z`."""

    sample: LocalSample
    scale: Array  # The bandwidths; or for loess, what each predictor's distances are divided by.
    degree: int
    span: float | None  # None for Gaussian weights.
    threads: int | None
    robustness: Array | None = None  # A factor of each row's weight.
    cutoff: float | None = None  # The residual from which the bisquare is zero.

    @property
    def neighbours(self) -> int:
        """The rows in a loess window, or 0 for Gaussian weights. As in R, n·span may fall just short of a row."""
        return 0 if self.span is None else int(min(self.sample.n * self.span + 1e-5, self.sample.n))

    @property
    def fewest_neighbours(self) -> float:
        """The smallest loess window that is ever chosen."""
        return min(math.comb(len(self.scale) + self.degree, self.degree) + 3, self.sample.n)

    def with_span(self, span: float) -> Smoother:
        return replace(self, span=span)

    def at(
        self, x: Array, wanted: int = 1, with_errors: bool = False, with_leverage: bool = False, corrected: bool = False
    ) -> LocalFits:
        """The first `wanted` local coefficients at each column of `x`, in the data's units.

        The `corrected` ones have little of the bias of smoothing, and always come with their errors.
        """
        sample, with_errors = self.sample, with_errors or corrected
        problem = self._corrected if corrected else self._with_errors if with_errors else self._problem
        if sample.has_points(x):
            queries, order, starts = sample.sites, sample.order, sample.starts
        else:
            queries, order = in_order(x)
            starts = run_starts(queries)
            queries = queries if starts is None else queries.take(starts, axis=1)
        is_known = (
            wanted == 1 and not with_errors and (queries is sample.sites or np.array_equal(queries, sample.sites))
        )
        found = self.at_sites if is_known else solve(problem, queries, wanted, self.threads)
        curve = LocalFits.empty(x.shape[1], wanted, with_errors)
        for k, (out, values) in enumerate(zip(curve.table, found.table, strict=True)):
            if k == LocalFits.DEGREE and (values == self.degree).all():
                out[:] = self.degree
            elif k != LocalFits.LEVERAGE or with_leverage:
                out[order] = spread_over(values, starts, len(out))
        units = sample.unit / (problem.scale ** self._problem.basis.exponents[:wanted]).prod(axis=1, keepdims=True)
        curve.coefficients[:] *= units
        curve.value[:] += sample.level
        if with_errors:
            curve.variances[:] *= units**2
            curve.noise[:] *= sample.unit**2
        if wanted > 1:
            curve.coefficients[self._problem.basis.degrees[:wanted, None] > curve.degree] = np.nan
        return curve

    @cached_property
    def at_sites(self) -> LocalFits:
        """The fit at each site."""
        return solve(self._fitted, self.sample.sites, 1, self.threads)

    @cached_property
    def plain(self) -> Smoother:
        """This smoother without robust reweighting."""
        return replace(self, robustness=None, cutoff=None)

    @property
    def residuals(self) -> Array:
        return self.sample.z - self.sample.per_row(self.at_sites.value)

    @property
    def leverage(self) -> Array:
        return self._weighted(self.sample.per_row(self.at_sites.unit_leverage))

    @property
    def edf(self) -> float:
        """The effective degrees of freedom, which are the trace of the hat matrix."""
        return self.sample.total(self.leverage)

    @property
    def is_constant(self) -> bool:
        return not self.sample.z.any()

    def lowered(self, degree: int) -> float:
        """The rows whose fit has less than this degree."""
        lower = self.at_sites.degree < degree
        return self.sample.total(self.sample.per_row(lower)) if lower.any() else 0.0

    def summed(self, mean: float | None = None) -> Totals:
        sample = self.sample
        if mean is None:
            mean = sample.total(sample.weighted(sample.z)) / sample.total(sample.weighted(np.ones(len(sample.z))))
        rss, tss = (sample.total(sample.weighted(np.square(each))) for each in (self.residuals, sample.z - mean))
        return Totals(self.edf, self.lowered(self.degree), sample.total(self.freedom), rss, tss)

    def mean_slopes(self) -> tuple[list[float], float]:
        """The mean local slopes in the data's units, over the rows that determine them, and the number of those."""
        sample = self.sample
        slopes = self.at(sample.x, 1 + len(sample.x)).coefficients[1:]
        n = sample.total(~np.isnan(slopes[0]))
        return [sample.total(np.nan_to_num(each)) / (n or np.nan) for each in slopes], n

    def levels(self) -> Array:
        """The predictor's deciles; with several, each one's quartiles."""
        sample = self.sample
        return np.array([sample.quantiles(x, DECILES if len(sample.x) == 1 else _QUARTILES) for x in sample.x])

    def left_out(self, scored: Mask | None = None) -> tuple[Array, Array]:
        """Each row's error when its weight is zero, and its leverage. Both are 0 outside the `scored` sites."""
        sample, sites = self.sample, self.sample.sites
        if scored is None or 2 * scored.sum() > len(scored):
            residuals, leverage = self.residuals, self.leverage
        else:
            table = np.zeros((3, len(scored)))
            table[:, scored] = solve(self._fitted, sites.compress(scored, axis=1), 1, self.threads).table
            curve = LocalFits(sample.per_row(table), 1)
            residuals, leverage = sample.z - curve.value, self._weighted(curve.unit_leverage)
        if scored is not None:
            residuals, leverage = (np.where(sample.per_row(scored), each, 0) for each in (residuals, leverage))
        errors = residuals / (1 - np.minimum(leverage, _NEARLY_ONE))
        if len(alone := np.flatnonzero(leverage > _NEARLY_ONE)):
            errors[alone] = sample.z[alone] - self._without(alone)
        return errors, leverage

    def robust(self) -> Smoother:
        """This smoother after Cleveland's (1979) bisquare reweightings, with R's constants.

        A rejected row keeps a weight that is too small to matter beside any other. It decides the fit only where a
        whole window is rejected, as around a spike in flat data, and then the rows that are best predicted win.
        """
        sample, smoother = self.sample, self
        typical = sample.quantiles(np.abs(sample.z), [0.5])[0]
        for _ in range(REWEIGHTINGS):
            sizes = np.abs(smoother.residuals)
            cutoff = float(max(6 * sample.quantiles(sizes, [0.5])[0], 1e-9 * typical, 1e-14 * sizes.max(), 1e-150))
            robustness = bisquare(sizes / cutoff)
            if len(rejected := np.flatnonzero(robustness == 0)):
                errors = np.fmax(np.abs(smoother.left_out()[0][rejected]), cutoff)
                robustness[rejected] = np.maximum(_REJECTED * (cutoff / errors) ** 8, 1e-140)
            smoother = replace(self, robustness=robustness, cutoff=cutoff)
        return smoother

    @cached_property
    def freedom(self) -> Array:
        """The variance of each row's residual as a share of its error's: 1 - 2 lᵢᵢ + wᵢ Σⱼ lᵢⱼ²/wⱼ."""
        sample = self.sample
        variance = sample.per_row(solve(self.with_unit_noise, sample.sites, 1, self.threads).variances[0])
        return np.maximum(1 - 2 * self.leverage + sample.weighted(variance), 0)

    @property
    def with_unit_noise(self) -> SmoothingProblem:
        """The problem whose variances are those of the fits when a row of weight 1 has noise of variance 1."""
        rho = np.ones(len(self.sample.y)) if self.robustness is None else self.robustness
        return self._with_noise(rho, rho, self._weighted(rho))

    @cached_property
    def sigma(self) -> float:
        """The noise's SD for a row of weight 1, pooled over all rows; NaN where the curve passes through them all."""
        squares, freedom = self._squares_and_freedom()
        variance, df = self.sample.total(squares * self._inflation), self.sample.total(freedom)
        return math.sqrt(variance / df) if df > LEAST_FREEDOM * self.sample.n else math.nan

    @cached_property
    def _inflation(self) -> Array | float:
        """E ρ / E ψ′ around each row: the robust weights ρ follow the residuals, and understate the noise by this."""
        if self.robustness is None or self.cutoff is None:
            return 1.0
        sample, u = self.sample, np.square(np.minimum(np.abs(self.residuals) / self.cutoff, 1))
        values = np.array([sample.per_site(each) for each in ((1 - u) ** 2 + _REJECTED, (1 - u) * (1 - 5 * u))])
        ratio = solve(replace(self._problem, values=values, degree=0), sample.sites, 1, self.threads).value
        return 1 / sample.per_row(ratio).clip(1 / _MOST_INFLATION, 1)

    def _squares_and_freedom(self) -> tuple[Array, Array]:
        """Each row's weighted squared residual, and its degrees of freedom."""
        freedom = self.freedom if self.robustness is None else self.freedom * self.robustness
        return self._weighted(np.square(self.residuals)), freedom

    @cached_property
    def _with_errors(self) -> SmoothingProblem:
        return self._sandwich(self._inflation)

    def _sandwich(self, inflation: Array | float) -> SmoothingProblem:
        """Each row's variance comes from its residual, or without one from the pooled `sigma`."""
        squares, freedom = self._squares_and_freedom()
        rho = 1.0 if self.robustness is None else self.robustness
        is_fitted = self.freedom < LEAST_FREEDOM
        freedom = np.where(is_fitted, LEAST_FREEDOM * rho, freedom)
        noise = np.where(is_fitted, freedom * self.sigma**2, squares * self._inflation)
        return self._with_noise(noise, freedom, self._weighted(noise / freedom * rho) * inflation)

    @cached_property
    def _corrected(self) -> SmoothingProblem:
        """A fit with less bias: a quadratic in nearly the same window, or else the same degree in a narrower one.

        A line less the bias that a quadratic estimates is that quadratic (Calonico, Cattaneo and Farrell 2018).
        """
        dims = len(self.scale)
        degree = 2 if dims <= 2 else self.degree
        share = _QUADRATIC if degree > self.degree else _NARROWER if dims == 1 else _SMALLER_VOLUME
        if self.span is None:
            return replace(self._with_errors, degree=degree, scale=self.scale * share ** (1 / dims))
        narrower = replace(self, degree=degree, span=self.span * share)
        neighbours = max(narrower.neighbours, min(int(narrower.fewest_neighbours), self.neighbours))
        stretch = math.sqrt(max(self.span * share, 1))
        problem = self._with_errors
        if self.robustness is not None:  # The weights follow the fit, so they inflate only its share of the variance.
            problem = self._sandwich(_NARROWER * self._inflation + (1 - _NARROWER) / self._inflation)
        return replace(problem, degree=degree, neighbours=neighbours, stretch=stretch)

    @cached_property
    def _problem(self) -> SmoothingProblem:
        sample = self.sample
        values = np.empty((2, sample.sites.shape[1]))
        values[0] = sample.per_site(self._weighted(np.ones(len(sample.y))))
        values[1] = sample.per_site(self._weighted(sample.z))
        stretch = math.sqrt(max(self.span or 1, 1))
        return SmoothingProblem(
            sample.sites, sample.site_counts, values, self.scale, self.degree, self.neighbours, stretch
        )

    @property
    def _fitted(self) -> SmoothingProblem:
        """What the rows are compared with."""
        return self._problem

    def _with_noise(self, noise: Array, freedom: Array, variance: Array) -> SmoothingProblem:
        more = map(self.sample.per_site, (noise, freedom, variance))
        return replace(self._problem, values=np.array([*self._problem.values, *more]))

    def _weighted(self, values: Array) -> Array:
        return self.sample.weighted(values if self.robustness is None else values * self.robustness)

    def _without(self, rows: Codes) -> Array:
        """The fit at each of these rows from the other sites."""
        return solve(self._fitted, self.sample.x.take(rows, axis=1), 1, self.threads, leave_out=True).value


def bisquare(u: Array) -> Array:
    """Tukey's weight (1 − u²)² for u ≥ 0, with the cutoffs that R's loess has near 0 and 1."""
    return np.where(u > 0.999, 0.0, np.where(u <= 0.001, 1.0, np.square(1 - np.square(np.minimum(u, 1)))))
