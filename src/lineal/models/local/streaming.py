"""Gaussian weights on one predictor, without holding the rows.

A digest is a small set of weighted points that gives the same local fits as the rows (`numerics.smoothing.digests`).
One pass makes a digest, which gives the curve anywhere. Another sets each batch against that curve, to add up the
statistics and to make a digest of the squared residuals, which gives the bands. Neighbouring rows may lie in any two
batches, so whether their errors correlate is judged from some runs of neighbours, which are held.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lineal.models.local.sample import DECILES, TRIMMED, LocalSample, predictors, unit_near
from lineal.models.local.selection import FEWEST_EDF, MIDDLE, BandwidthSearch, Scoring, Steps, Trials, bandwidths
from lineal.models.local.series import (
    ResidualSums,
    has_a_time_for_each_row,
    least_bic,
    seems_autocorrelated,
    weighted_residuals,
)
from lineal.models.local.smoother import LEAST_FREEDOM, Smoother, Totals
from lineal.models.local.solving import solve
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.mean_variance import MeanVariance
from lineal.numerics.smoothing.digests import digest
from lineal.numerics.smoothing.sums import NOISE, WEIGHT, WEIGHTED_Y, SmoothingProblem
from lineal.rows.quantiles import quantiles_by_passes
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.runtime.memory import require_memory
from lineal.schema import saved

S = TypeVar("S")

MOST_EDF = 2 * FEWEST_EDF  # Where the search stops, so that its digest stays small.

_AHEAD = 4  # How many times narrower than its bandwidth the search makes a digest, to serve the next trials too.
_FEW_POINTS = 2**13  # It does so while the digest has no more.
_BYTES_A_POINT = 400
_RUNS = 100
_ROWS_A_RUN = 2_000


class ResponseScale(NamedTuple):
    """What the first pass learns of the response, by which it is centred and scaled."""

    level: float  # A typical response of the first batch, as `LocalSample.level` gives it.
    moments: MeanVariance

    @staticmethod
    def of(rows: Rows) -> ResponseScale:
        sample = LocalSample(predictors(rows), rows.y[0], None, None)
        return ResponseScale(sample.level, MeanVariance.of(sample.y))

    def merge(self, later: ResponseScale) -> ResponseScale:
        return ResponseScale(self.level, self.moments.merge(later.moments))

    @property
    def unit(self) -> float:
        return unit_near(math.sqrt(self.moments.mean_squares(self.level)))


@saved("local.streamed", "values deciles totals slope sloped pooled")
@dataclass(frozen=True, eq=False, kw_only=True)
class Streamed(Smoother):
    """The smoother of a streamed fit. Its `sample` is a digest's points, with their mean responses and weights."""

    values: Array  # The digest's.
    deciles: Array
    totals: Totals
    slope: float
    sloped: float  # The rows that determine a slope.
    pooled: float

    @property
    def sigma(self) -> float:
        return self.pooled

    def summed(self, mean: float | None = None) -> Totals:
        return self.totals

    @property
    def edf(self) -> float:
        return self.totals.edf

    @property
    def is_constant(self) -> bool:
        return not self.totals.tss

    def lowered(self, degree: int) -> float:
        return self.totals.lowered

    def mean_slopes(self) -> tuple[list[float], float]:
        return [self.slope], self.sloped

    def levels(self) -> Array:
        return self.deciles[None]

    @cached_property
    def _with_errors(self) -> SmoothingProblem:
        return SmoothingProblem(self.sample.x, None, self.values, self.scale, self.degree, 0, 1.0)

    @cached_property
    def _problem(self) -> SmoothingProblem:
        return replace(self._with_errors, values=self.values[:NOISE])


@dataclass(frozen=True, eq=False, kw_only=True)
class _Batch(Smoother):
    """Some of the rows, beside the curve of them all."""

    whole: SmoothingProblem  # A digest of `Smoother.with_unit_noise`.
    pooled: float = 0.0

    @property
    def sigma(self) -> float:
        return self.pooled

    @property
    def with_unit_noise(self) -> SmoothingProblem:
        return self.whole

    @cached_property
    def _fitted(self) -> SmoothingProblem:
        return replace(self.whole, values=self.whole.values[:NOISE])

    def _without(self, rows: Codes) -> Array:
        """A row of overwhelming weight may not be among the points of the digest."""
        with np.errstate(all="ignore"):
            by_leverage = (self.sample.z - self.residuals / (1 - self.leverage))[rows]
        return np.where(np.isin(self.sample.x[0, rows], self.whole.x[0]), super()._without(rows), by_leverage)

    def findings(self, mean: float) -> tuple[Array, SmoothingProblem]:
        """This batch's sums, and its digest with the squared residuals.

        The sums are the fields of `Totals`, the total of the slopes, their number, and the number of rows that the
        curve passes through.
        """
        sample = self.sample
        curve = solve(self._fitted, sample.sites, 1 + min(self.degree, 1), self.threads)
        sloped, slopes = sample.per_row(curve.degree > 0), sample.per_row(curve.coefficients[-1])
        more = (np.where(sloped, slopes, 0), sloped, self.freedom < LEAST_FREEDOM)
        return np.array([*vars(self.summed(mean)).values(), *map(sample.total, more)]), digest(self._with_errors)


class StreamedFitter:
    """The passes that choose a bandwidth and make a `Streamed` smoother."""

    def __init__(self, stream: RowStream, response: ResponseScale, degree: int) -> None:
        self.stream = stream
        self.degree = degree
        self.n = stream.design.tally.n
        self.frame = response.level, response.unit
        self.cut = math.ceil(TRIMMED * self.n)
        ends = np.array([self.cut, self.n - 1 - self.cut]) / (self.n - 1)
        middles, half = (np.arange(_RUNS) + 0.5) / _RUNS, min(_ROWS_A_RUN / self.n, 1 / _RUNS) / 2
        run_ends = np.add.outer(middles, [-half, half]).ravel().clip(0, 1)
        shares = np.concatenate([ends, DECILES, run_ends])
        found = quantiles_by_passes(stream.reduce, lambda rows: (predictors(rows)[0], rows.counts_or_ones), shares)
        self.trimmed_range, self.deciles, self.run_ends = np.split(found, [2, 2 + len(DECILES)])
        self.finest: SmoothingProblem | None = None
        self.scores: dict[float, Array] = {}

    def choose_bandwidth(self) -> BandwidthSearch:
        def enough() -> float:
            assert self.finest is not None
            return min(self.finest.x.shape[1] / 2, FEWEST_EDF)

        trials = Trials(
            self._bandwidths, lambda each: self._score(each)[2:], enough, self.n, self.frame[1], 2, MOST_EDF
        )
        return trials.search(1, lambda done: None)  # Each pass shows its own progress.

    def as_series(self, bandwidth: Array) -> ResidualSums | None:
        """The sums of this bandwidth's residuals, if those of neighbouring rows seem to correlate."""
        ends = self.run_ends

        def in_runs(rows: Rows) -> list[Rows]:
            x = predictors(rows)[0]
            place = np.searchsorted(ends, x)
            return [rows.take((place % 2 == 1) & (x != ends.take(place, mode="clip")))]  # Ties at an end may be many.

        rows = Rows.join(self.stream.reduce(in_runs, operator.iadd))
        if rows.n < min(self.n, _RUNS * _ROWS_A_RUN) / 2:
            return None
        sample = LocalSample.of(rows, self.frame)
        if not has_a_time_for_each_row(sample):
            return None
        r = weighted_residuals(_Batch(sample, bandwidth, self.degree, None, 1, whole=self._digest(bandwidth)))
        if not seems_autocorrelated(r):
            return None
        squares, edf = self._score(bandwidth)[:2]
        return ResidualSums(self.n, edf, squares, squares * float(r[1:] @ r[:-1] / (r @ r)))

    def choose_for_series(self, first: ResidualSums) -> tuple[BandwidthSearch, ResidualSums]:
        """The search by BIC. A curve barely moves between neighbours, so Σrᵢ² − Σrᵢrᵢ₋₁ is the same for all."""

        def score(bandwidth: Array) -> tuple[Array, ResidualSums]:
            totals = self._score(bandwidth)
            squares, edf = totals[:2]
            return totals[2:], ResidualSums(self.n, edf, squares, squares - first.squares + first.products)

        return least_bic(self._bandwidths, score, first.edf, self.n, self.frame[1])

    @cached_property
    def _bandwidths(self) -> Callable[[Steps], Array]:
        return bandwidths(np.array([self._trimmed_sd()]))

    def _score(self, bandwidth: Array) -> Array:
        """The residual sum of squares and the effective degrees of freedom, then `Scoring.totals`. It takes a pass."""
        middle = self.deciles[None, [DECILES.index(each) for each in MIDDLE]]

        def summarise(batch: _Batch) -> Array:
            squares = batch.sample.total(np.square(weighted_residuals(batch)))
            return np.append([squares, batch.edf], Scoring(batch.sample, middle).totals(batch, 2))

        if bandwidth[0] not in self.scores:
            is_small = self.finest is None or self.finest.x.shape[1] <= _FEW_POINTS
            whole = self._digest(bandwidth, _AHEAD if is_small else 1)
            self.scores[bandwidth[0]] = self._against(whole, summarise, np.add)
        return self.scores[bandwidth[0]]

    def smoother(self, bandwidth: Array, threads: int | None) -> Streamed:
        whole, (level, unit) = self._digest(bandwidth), self.frame
        mean = float(whole.values[WEIGHTED_Y].sum() / whole.values[WEIGHT].sum())

        def findings(pooled: float) -> tuple[Array, SmoothingProblem]:
            return self._against(
                whole,
                lambda batch: replace(batch, pooled=pooled).findings(mean),
                lambda earlier, later: (earlier[0] + later[0], _merged(earlier[1], later[1])),
            )

        sums, final = findings(0.0)
        *statistics, slope, sloped, fitted = sums.tolist()
        totals = Totals(*statistics)
        sigma = math.sqrt(totals.rss / totals.df_resid) if totals.df_resid > LEAST_FREEDOM * self.n else math.nan
        if fitted:  # Such rows take their variance from the others.
            final = findings(sigma)[1]
        weights, sums = final.values[:NOISE]
        sample = LocalSample(final.x, level + unit * sums / weights, weights, None, frame=self.frame)
        slope *= unit / bandwidth[0] / (sloped or math.nan)
        found: dict[str, Any] = {"values": final.values, "deciles": self.deciles, "totals": totals, "pooled": sigma}
        return Streamed(sample, bandwidth, self.degree, None, threads, slope=slope, sloped=sloped, **found)

    def _digest(self, bandwidth: Array, narrower: float = 1) -> SmoothingProblem:
        """A digest for this bandwidth. The rows are read only if the finest digest so far is too coarse."""
        if self.finest is None or self.finest.scale[0] > bandwidth[0]:
            frame, degree, scale = self.frame, self.degree, bandwidth / narrower
            self.finest = self.stream.reduce(
                lambda rows: digest(Smoother(LocalSample.of(rows, frame), scale, degree, None, 1).with_unit_noise),
                _merged,
            )
        return digest(replace(self.finest, scale=bandwidth))

    def _against(self, whole: SmoothingProblem, summarise: Callable[[_Batch], S], merge: Callable[[S, S], S]) -> S:
        """Make a pass in which each batch is set against the curve of the digest `whole`."""
        frame, settings = self.frame, (whole.scale, self.degree, None, 1)
        return self.stream.reduce(
            lambda rows: summarise(_Batch(LocalSample.of(rows, frame), *settings, whole=whole)), merge
        )

    def _trimmed_sd(self) -> float:
        """As `LocalSample.trimmed_sds`: the sums of x clipped to that range, less those of the rows at its ends."""
        (low, high), centre, cut = self.trimmed_range, self.deciles[len(self.deciles) // 2], self.cut
        if low == high:
            low, high, cut = -math.inf, math.inf, 0

        def powers(x: Array, counts: Array) -> Array:
            return np.array([counts.sum(), (x - centre) @ counts, np.square(x - centre) @ counts])

        def clipped(rows: Rows) -> Array:
            return powers(predictors(rows)[0].clip(low, high), rows.counts_or_ones)

        sums: Array = self.stream.reduce(clipped, operator.add)
        n, first, second = sums - powers(np.array([low, high]), np.full(2, cut)) if cut else sums
        return math.sqrt(max(second - first * first / n, 0) / (n - 1)) or 1.0


def _merged(earlier: SmoothingProblem, later: SmoothingProblem) -> SmoothingProblem:
    size = _BYTES_A_POINT * (earlier.x.shape[1] + later.x.shape[1])
    require_memory(size, "Local regression with so narrow a bandwidth", "Use a wider one.")
    return digest(earlier, later)
