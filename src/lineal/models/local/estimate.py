"""Locally weighted regression: `local` with Gaussian weights, and `loess` with tricube weights on the nearest rows.

The fit at x₀ is the intercept of a weighted polynomial regression centred on x₀ (Cleveland 1979; Fan and Gijbels 1996).
The rows are held in order of their predictors (`sample`), a `Smoother` gives the curve anywhere (`smoother`), and the
bandwidth or span is chosen by leave-one-out error (`selection`), or for a series by BIC (`series`). With one predictor
and Gaussian weights, a large file need not be held (`streaming`).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from lineal.errors import LinealError, counted, listed
from lineal.models.local.sample import LocalSample
from lineal.models.local.selection import BandwidthSearch, bandwidths, choose_bandwidth, choose_span, spans
from lineal.models.local.series import Autocorrelation, ResidualSums, as_series, choose_for_series
from lineal.models.local.smoother import Smoother
from lineal.models.local.streaming import MOST_EDF, ResponseScale, StreamedFitter
from lineal.numerics.arrays import Array
from lineal.options import Common, option
from lineal.rows.stream import RowStream
from lineal.runtime.memory import require_memory
from lineal.schema import saved
from lineal.sources.source import Table

MAX_TERMS = 101  # Of a local polynomial: degree 1 in 100 predictors, or degree 2 in 12.
MOST_HELD = 1_000_000  # Rows of a file or a cluster, for `local` with one predictor. More are streamed.

_BYTES_A_ROW, _BYTES_A_CELL = 210, 40  # At the peak, which comes with the standard errors.
_DEGREE = "of the local polynomial: 0, 1 or 2"


@dataclass(frozen=True, kw_only=True)
class SmoothOptions(Common):
    bands: Literal["corrected", "plain"] = option(
        "corrected", "whether confidence bands allow for the bias of smoothing"
    )
    autocorrelation: bool = option(True, "allow for errors that correlate in the order of a single predictor")

    @property
    def marks_filled_values(self) -> bool:
        """An indicator would be one more dimension to smooth over."""
        return False


@dataclass(frozen=True, kw_only=True)
class LocalOptions(SmoothOptions):
    bandwidth: float | Sequence[float] | None = option(
        None,
        "the SD of the Gaussian weights in the predictors' units, or one per predictor; by default by leave-one-out",
        within="[1e-100, 1e100]",
    )
    degree: int = option(1, _DEGREE, within="[0, 2]")


@dataclass(frozen=True, kw_only=True)
class LoessOptions(SmoothOptions):
    span: float | None = option(
        None, "the share of the rows in each window; by default by leave-one-out", within="(0, 1e6]"
    )
    degree: int = option(2, _DEGREE, within="[0, 2]")
    robust: bool = option(False, "give rows with large residuals less weight, or none")


@saved("local.estimate", "smoother edf search autocorrelation")
@dataclass(frozen=True, eq=False)
class LocalEstimate:
    smoother: Smoother
    edf: float  # The trace of the hat matrix, before any robust reweighting.
    search: BandwidthSearch | None  # None where the bandwidth or span was given.
    autocorrelation: Autocorrelation | None = None  # None where the errors are taken to be independent.


def fit_local(stream: RowStream, options: LocalOptions) -> LocalEstimate:
    """Local polynomial regression with Gaussian weights of a fixed bandwidth."""
    dims = _count_predictors(stream)
    if isinstance(options.bandwidth, Sequence) and len(options.bandwidth) not in (1, dims):
        names = listed(stream.encoding.fixed.names[1:])
        raise LinealError(f"bandwidth takes one number, or one for each of {names}; got {len(options.bandwidth)}.")
    source, run = stream.design.source, stream.design.run
    if dims == 1 and not isinstance(source, Table) and (source.rows or math.inf) > MOST_HELD:
        response = stream.reduce(ResponseScale.of, ResponseScale.merge)
        if stream.design.tally.used > MOST_HELD:
            return _fit_streamed(stream, StreamedFitter(stream, response, options.degree), options)
    sample = _held_sample(stream, dims)
    search = None
    degree = _feasible_degree(options.degree, sample)
    if options.bandwidth is None:
        with run.meter(run.progress, "choosing the bandwidth") as show:
            scored = _rows_to_score(sample, stream, "bandwidth")
            search = choose_bandwidth(Smoother(scored, sample.trimmed_sds(), degree, None, options.threads), show)
    bandwidth = search.chosen if search else np.resize(np.array(options.bandwidth, dtype=float), dims)
    smoother = Smoother(sample, bandwidth, degree, None, options.threads)
    estimate = _with_autocorrelation(LocalEstimate(smoother, smoother.edf, search), options)
    return _with_notices(estimate, stream, options.degree, "bandwidth")


def _fit_streamed(stream: RowStream, fitter: StreamedFitter, options: LocalOptions) -> LocalEstimate:
    search = fitter.choose_bandwidth() if options.bandwidth is None else None
    bandwidth = search.chosen if search else np.array(options.bandwidth, dtype=float).reshape(1)
    autocorrelation = None
    if options.autocorrelation and (sums := fitter.as_series(bandwidth)):
        by_bic, sums = fitter.choose_for_series(sums) if search else (None, sums)
        if (autocorrelation := sums.autocorrelation()) and by_bic:
            search, bandwidth = by_bic, by_bic.chosen
    if search and search.edf[search.best] > MOST_EDF:
        stream.notice(
            f"With streamed rows the search stops soon after {MOST_EDF:,} effective degrees of freedom. "
            "A narrower bandwidth may fit better."
        )
    smoother = fitter.smoother(bandwidth, options.threads)
    estimate = LocalEstimate(smoother, smoother.edf, search, autocorrelation)
    return _with_notices(estimate, stream, options.degree, "bandwidth")


def fit_loess(stream: RowStream, options: LoessOptions) -> LocalEstimate:
    """Local polynomial regression with tricube weights on a fixed share of the rows, as R's loess."""
    dims = _count_predictors(stream)
    sample = _held_sample(stream, dims)
    search = None
    degree = _feasible_degree(options.degree, sample)
    scale = sample.trimmed_sds() if dims > 1 else np.array([sample.x[0, -1] - sample.x[0, 0] or 1.0])
    smoother = Smoother(sample, scale, degree, options.span or 1.0, options.threads)
    if not smoother.neighbours:
        raise LinealError(
            f"A span of {options.span:g} holds none of the {counted(sample.n, 'row')}. Use {1 / sample.n:.3g} or more."
        )
    if options.span is None:
        run = stream.design.run
        with run.meter(run.progress, "choosing the span") as show:
            search = choose_span(replace(smoother, sample=_rows_to_score(sample, stream, "span")), options.robust, show)
        smoother = smoother.with_span(float(search.chosen[0]))
    estimate = LocalEstimate(smoother.robust() if options.robust else smoother, smoother.edf, search)
    return _with_notices(_with_autocorrelation(estimate, options), stream, options.degree, "span")


def _with_autocorrelation(estimate: LocalEstimate, options: SmoothOptions) -> LocalEstimate:
    """If the errors correlate, add their model, and choose again any bandwidth or span that leave-one-out chose."""
    smoother = estimate.smoother
    series = as_series(smoother) if options.autocorrelation else None
    if series is None:
        return estimate
    if estimate.search is None:
        return replace(estimate, autocorrelation=ResidualSums.of(series).autocorrelation())

    def with_setting(start: Smoother, setting: Array) -> Smoother:
        return replace(start, scale=setting) if start.span is None else start.with_span(float(setting[0]))

    settings = bandwidths(smoother.sample.trimmed_sds()) if smoother.span is None else spans(series)
    found = choose_for_series(series, settings, lambda setting: with_setting(series, setting))
    if found is None:
        return estimate
    plain = with_setting(smoother.plain, found[0].chosen)
    return LocalEstimate(plain if smoother.cutoff is None else plain.robust(), plain.edf, *found)


def _held_sample(stream: RowStream, dims: int) -> LocalSample:
    """All rows in memory, after a check that there is memory for the fit as well."""
    rows = stream.count_rows()
    what = "Local regression"
    advice = "Use fewer rows, or a basis such as ns(), which reads them a batch at a time."
    require_memory(rows * (_BYTES_A_ROW + _BYTES_A_CELL * dims), f"{what}, which holds its columns,", advice)
    return LocalSample.of(stream.collect(what))


def _rows_to_score(sample: LocalSample, stream: RowStream, setting: str) -> LocalSample:
    """The rows to choose by. A row's copy would predict it exactly, and call for a curve through every row."""
    if not sample.has_copies:
        return sample
    stream.notice(
        f"Rows with the same predictors are copies of each other, so the choice of {setting} leaves them out together."
    )
    return sample.by_site()


def _feasible_degree(degree: int, sample: LocalSample) -> int:
    """A quadratic with too many terms is refused, unless it has more than there are sites and so would be lowered."""
    dims, sites = sample.sites.shape
    if (terms := math.comb(dims + degree, dims)) <= MAX_TERMS:
        return degree
    if terms > sites:
        return degree - 1
    raise LinealError(
        f"A quadratic in {dims} predictors has {terms:,} terms, and the limit is {MAX_TERMS}. Use degree=1."
    )


def _count_predictors(stream: RowStream) -> int:
    encoding = stream.encoding
    for node in encoding.factors:
        raise node.place.error(
            f"Local regression needs numbers, and {node.text} is a factor. Use by= for a curve per group."
        )
    for term in encoding.formula.fixed.terms:
        if len(term) > 1:
            raise term[1].place.error("A local fit lets its predictors interact already. Join them with '+'.")
    if not encoding.fixed.intercept:
        raise LinealError("A local fit always has an intercept. Remove the 0 or -1 from the formula.")
    dims = encoding.fixed.width - 1
    if not 1 <= dims <= MAX_TERMS - 1:
        raise LinealError(f"Local regression takes 1 to {MAX_TERMS - 1} predictors; got {dims:,}.")
    return dims


def _with_notices(estimate: LocalEstimate, stream: RowStream, degree: int, setting: str) -> LocalEstimate:
    n = stream.design.tally.n
    if lowered := estimate.smoother.lowered(degree):
        stream.notice(
            f"At {lowered:,.0f} of {counted(n, 'row')} the neighbours do not "
            f"determine a fit of degree {degree}, so a lower degree is used; see status in predict."
        )
    if estimate.smoother.is_constant:
        stream.notice(f"The response {stream.encoding.responses[0]} is constant, so R² is undefined.")
    if n - estimate.edf < 1e-6 * n:
        stream.notice(f"The curve passes through every row, so it has no standard errors. Try a larger {setting}.")
    if estimate.search and estimate.search.left_out:
        stream.notice(
            f"The choice of {setting} ignores the errors at {counted(estimate.search.left_out, 'row')} "
            "far from the others."
        )
    return estimate
