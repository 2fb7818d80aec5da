"""The default bread of quantile regression: densities that hold up where few rows lie near the quantile.

The mean density comes from the spacing of two residuals, one on each side of the fit (Siddiqui 1960). A kernel shares
it among the rows (Powell 1991), and leans on a model of their spread where it has too few rows of their kind to go by.
Student's t then allows for the error in those densities. The p rows through which the fit passes are left out, since
their residuals are zero whatever the density.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from lineal.inference.coefficients import Coefficients
from lineal.inference.covariance.scores import square_root
from lineal.lazy import special
from lineal.models.quantile import uncertainty
from lineal.models.quantile.points import Points
from lineal.models.quantile.solver import QuantileSolver
from lineal.models.quantile.vertex import Vertex
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.rows import Rows
from lineal.schema import saved

_FEWEST_SPANNED = 8  # The rows between the two residuals, beside two for each coefficient.
_KERNEL_WIDTH = 0.3  # Its SD as a share of the spacing, which is about that of a uniform window over the spacing.
_LEAST_SPREAD = 0.5  # That the model may give a row, relative to the mean.
_DF_A_ROW = 1.5  # From simulations. Noise in H also enlarges H⁻¹, so the rows count for more than they alone would.
_ROWS_OF_MODEL = 5  # The model counts as so many rows near the fit.
_LEAST_F = 1.5  # Up to this F statistic, the model takes all rows to have one spread.


@saved("quantile.density_error", "plain levered mean_leverage n spanned near meat_df")
@dataclass(frozen=True, eq=False)
class DensityError:
    """What gives each contrast its degrees of freedom, by the number of rows that its density rests on.

    A contrast that a few rows decide, such as that of a rare level, has only the share of those that lie near the fit.
    The mean leverage of its rows, each weighted by its squared influence, tells how few they are.
    """

    plain: Coefficients  # Its covariance sums the rows' squared influences on a contrast.
    levered: Coefficients  # The same, with each times its row's leverage.
    mean_leverage: float
    n: float
    spanned: Array  # For each quantile, the rows between the two residuals.
    near: Array  # For each quantile, the effective number of rows under the kernel.
    meat_df: float  # The fewest degrees of freedom that any coefficient would have, were the densities known.

    def of_contrasts(self, contrasts: Array, outcome: int) -> Array:
        plain, levered = (np.square(contrasts @ each.raw_root).sum(axis=1) for each in (self.plain, self.levered))
        return self._df(plain, levered)[outcome]

    def of_predictions(self, X: Matrix) -> Array:
        """A row for each quantile."""
        return self._df(self.plain.variance(X), self.levered.variance(X))

    def _df(self, plain: Array, levered: Array) -> Array:
        excess = self.n * np.maximum(levered / np.where(plain > 0, plain, np.inf) - self.mean_leverage, 0)
        unevenness = excess / (self.near[:, None] + excess + 1)
        return _DF_A_ROW / (1 / self.spanned[:, None] + unevenness)


def combined_df(density_df: Array | float, meat_df: Array | float) -> Array:
    """The degrees of freedom of a product of two independent estimates, whose relative variances add."""
    return np.asarray(np.maximum(1 / (1 / density_df + 1 / meat_df), 1))


class Spacing(NamedTuple):
    """The distance between two residuals, one on each side of a quantile."""

    gap: float
    scale: float  # That of the logistic distribution in which those two would lie so far apart.
    rows: float


class AdaptiveBread(NamedTuple):
    """Arrays have one entry per quantile, in the solver's coordinates."""

    inverses: Array  # H⁻¹. It is NaN where ties leave no spacing.
    scatter: Array  # A root of Σ wᵢ²xᵢxᵢ'.
    biases: Array  # How far the fit is drawn towards the median by passing through p rows.
    error: DensityError


def adaptive_bread(solver: QuantileSolver, taus: Array, fits: Sequence[Vertex], like: Coefficients) -> AdaptiveBread:
    """The bread for each of `fits`. `like` is any of them as `Coefficients`."""
    space, n = solver.coordinates.space, solver.rows.design.tally.n
    root = space.root[:, space.free]
    rank = root.shape[1]
    spacings = _spacings(solver, taus, fits, rank)
    widths = [_KERNEL_WIDTH * each.gap or np.inf for each in spacings]
    shares = _density_shares(solver, fits, widths)

    def summarise(rows: Rows) -> list[Array]:
        points, counts = Points.of(rows), rows.counts_or_ones
        leverage = points.weights / counts * np.square(points.norms) / space.weight
        squares = np.square(points.weights) / counts
        factors, totals, biases = [], [], []
        for tau, share in zip(taus, shares, strict=True):
            spread = share.spread_of(points)
            density = share.of(points, leverage, spread)
            factors.append(points.weights * density)
            totals.append(counts @ density)
            biases.append(points.X.transposed_times(points.weights * spread * _logit_bias(tau, leverage)))
        grams = [points.X.gram(factor) for factor in (*factors, squares, squares * leverage)]
        return [np.array(grams), np.array([*totals, squares.sum(), squares @ leverage]), np.array(biases)]

    grams, totals, biases = solver.rows.reduce(summarise, lambda a, b: list(map(operator.add, a, b)))
    *hessians, scatter, levered = root.T @ grams @ root
    spanned, near = np.array([each.rows for each in spacings]), np.array([each.near for each in shares])
    scales = np.array([each.scale or np.nan for each in spacings])
    # Far from the median, a fit with many coefficients for the rows near it varies more than the theory says.
    inflation = np.sqrt(1 + np.square(2 * taus - 1) * (rank - 1) / near)
    sparsities = inflation * scales / (taus * (1 - taus)) * totals[:-2] / n
    inverses = root @ np.linalg.inv(hessians) @ root.T * sparsities[:, None, None]
    biases = np.nan_to_num(scales)[:, None] * (biases @ root @ root.T) / space.weight
    roots = [square_root(each)[0] for each in (scatter, levered)]
    plain, levered = (replace(like, root=solver.coordinates.centred(root @ each)) for each in roots)
    error = DensityError(plain, levered, float(totals[-1] / totals[-2]), float(n), spanned, near, float(n - rank))
    return AdaptiveBread(inverses, space.metric[space.free].T @ roots[0], biases, error)


def _logit_bias(tau: float, leverage: Array) -> Array:
    """A new row falls below the fit with a chance of about τ − (τ − ½)·leverage (Bai et al. 2021), and not τ."""
    reached = tau - (tau - 0.5) * np.minimum(leverage, 1)
    return np.asarray(np.log(tau / (1 - tau) * (1 - reached) / reached))


def _spacings(solver: QuantileSolver, taus: Array, fits: Sequence[Vertex], rank: int) -> list[Spacing]:
    """The two residuals lie a Hall-Sheather bandwidth from τ on the logit scale, where the rows reach so far.

    That scale is straight in an exponential tail, so it lets the rows on one side speak for a side that has none.
    """
    n = solver.rows.design.tally.n
    others = n - rank
    ranks = []
    for tau in taus:
        reach = uncertainty.hall_sheather(tau, n) / (tau * (1 - tau))
        outer, inner = special.expit(special.logit(min(tau, 1 - tau)) + np.array([-reach, reach])) * (others + 1)
        low = max(round(outer), 1)
        high = min(max(round(inner), low + _FEWEST_SPANNED + 2 * rank), others)
        low = max(min(low, high - _FEWEST_SPANNED - 2 * rank), 1)
        ranks.append((low, high) if tau <= 0.5 else (others + 1 - high, others + 1 - low))
    lows, highs = np.array(ranks).T
    levels = (np.column_stack([lows, highs + rank]) - 0.5) / n
    gaps = np.diff(solver.quantiles([partial(_residuals, fit) for fit in fits], levels, n))[:, 0]
    low, high = (special.digamma(each) - special.digamma(others + 1 - each) for each in (lows, highs))
    scales = gaps / np.where(high > low, high - low, np.inf)
    return list(map(Spacing, gaps, scales, np.maximum(highs - lows, 1.0)))


class _Share(NamedTuple):
    """Each row's density at one quantile, relative to the mean."""

    fit: Vertex
    width: float
    on_fit: float  # The kernel's value for a row on the fit, which is zero unless there are ties.
    mean_kernel: float
    near: float
    n: float
    spread: Array  # A row's spread, relative to the mean, is `level` + x·`spread`.
    level: float

    def spread_of(self, points: Points) -> Array:
        return np.maximum(self.level + to_float(points.X @ self.spread), _LEAST_SPREAD)

    def of(self, points: Points, leverage: Array, spread: Array) -> Array:
        """A mean of the model and the kernel, which counts as the number of rows like this one near the fit."""
        residuals = self.fit.residuals(points)
        kernel = np.where(residuals == 0, self.on_fit, _kernel(residuals, self.width)) / self.mean_kernel
        return kernel + (1 / spread - kernel) * leverage / (leverage + self.near / self.n / _ROWS_OF_MODEL)


def _density_shares(solver: QuantileSolver, fits: Sequence[Vertex], widths: Sequence[float]) -> list[_Share]:
    """Each fit's `_Share`.

    The model of the spread is the regression of the residuals' sizes on x, shrunk to their mean unless it is clear.
    """
    space, n = solver.coordinates.space, solver.rows.design.tally.n
    rank = int(space.free.sum())

    def summarise(rows: Rows) -> Array:
        points, counts = Points.of(rows), rows.counts_or_ones
        w = points.weights / space.weight
        sums = []
        for fit, width in zip(fits, widths, strict=True):
            sizes = np.abs(fit.residuals(points))
            kernel = _kernel(sizes, width) * (sizes > 0)
            totals = [counts @ (sizes == 0), counts @ kernel, counts @ kernel**2, w @ sizes, w @ sizes**2]
            sums.append(np.append(totals, points.X.transposed_times(w * sizes)))
        return np.array(sums)

    sums = solver.rows.reduce(summarise, operator.add)
    effects = sums[:, 5:] @ space.root
    shares = []
    for fit, width, totals, effect in zip(fits, widths, sums[:, :5], effects, strict=True):
        ties, kernel, squared, mean, mean_square = totals
        extra = max(ties - rank, 0)
        kernel, squared = kernel + extra or 1.0, squared + extra or 1.0
        explained, unexplained = effect @ effect - mean**2, max(mean_square - effect @ effect, 0)
        by_chance = _LEAST_F * unexplained * (rank - 1) / max(n - rank, 1)
        trust = 1 - by_chance / explained if explained > by_chance else 0.0
        spread = space.root @ effect * trust / (mean or 1)
        on_fit, near = extra / max(ties, 1), kernel**2 / squared
        shares.append(_Share(fit, width, on_fit, kernel / max(n - rank, 1), near, n, spread, 1 - trust))
    return shares


def _residuals(fit: Vertex, rows: Rows, points: Points) -> Points:
    return points.of_values(fit.residuals(points), rows.counts_or_ones)


def _kernel(residuals: Array, width: float) -> Array:
    return np.exp(-0.5 * np.square(np.minimum(np.abs(residuals) / width, 18)))
