"""Locally weighted regression: `local` with Gaussian weights, and `loess` with tricube weights on the nearest rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lineal.errors import LinealError, counted, listed
from lineal.models.local.sample import LocalSample
from lineal.models.local.selection import BandwidthSearch, choose_bandwidth, choose_span
from lineal.models.local.smoother import Smoother
from lineal.models.local.streaming import MOST_EDF, Stream, Survey
from lineal.options import Common, option
from lineal.rows.design import Design
from lineal.runtime.memory import require_memory
from lineal.schema import saved
from lineal.sources.source import Table

MAX_TERMS = 101  # Of a local polynomial: degree 1 in 100 predictors, or degree 2 in 12.
MOST_HELD = 1_000_000  # Rows of a file or a cluster, for `local` with one predictor. More are streamed.

_BYTES_A_ROW, _BYTES_A_CELL = 210, 40  # At the peak, which comes with the standard errors.
_DEGREE = "of the local polynomial: 0, 1 or 2"


@dataclass(frozen=True, kw_only=True)
class LocalOptions(Common):
    bandwidth: float | Sequence[float] | None = option(
        None,
        "the SD of the Gaussian weights in the predictors' units, or one per predictor; by default by leave-one-out",
        within="[1e-100, 1e100]",
    )
    degree: int = option(1, _DEGREE, within="[0, 2]")


@dataclass(frozen=True, kw_only=True)
class LoessOptions(Common):
    span: float | None = option(
        None, "the share of the rows in each window; by default by leave-one-out", within="(0, 1e6]"
    )
    degree: int = option(2, _DEGREE, within="[0, 2]")
    robust: bool = option(False, "give rows with large residuals less weight, or none")


@saved("local.estimate", "smoother edf search")
@dataclass(frozen=True, eq=False)
class LocalEstimate:
    smoother: Smoother
    edf: float  # The trace of the hat matrix, before any robust reweighting.
    search: BandwidthSearch | None  # None where the bandwidth or span was given.


def fit_local(design: Design, options: LocalOptions) -> LocalEstimate:
    dims = _count_predictors(design)
    if isinstance(options.bandwidth, Sequence) and len(options.bandwidth) not in (1, dims):
        names = listed(design.encoding.fixed.names[1:])
        raise LinealError(f"bandwidth takes one number, or one for each of {names}; got {len(options.bandwidth)}.")
    if dims == 1 and not isinstance(design.source, Table) and (design.source.rows or math.inf) > MOST_HELD:
        survey = design.reduce(Survey.of, Survey.merge)
        if survey.rows > MOST_HELD:
            return _fit_streamed(design, Stream(design, survey, options.degree), options)
    sample, search = _sample(design, dims), None
    degree = _feasible(options.degree, sample)
    if options.bandwidth is None:
        with design.run.meter(design.run.progress, "choosing the bandwidth") as show:
            scored = _scored(sample, design, "bandwidth")
            search = choose_bandwidth(Smoother(scored, sample.trimmed_sds(), degree, None, options.threads), show)
    bandwidth = search.chosen if search else np.resize(np.array(options.bandwidth, dtype=float), dims)
    smoother = Smoother(sample, bandwidth, degree, None, options.threads)
    return _noticed(LocalEstimate(smoother, smoother.edf, search), design, options.degree, "bandwidth")


def _fit_streamed(design: Design, stream: Stream, options: LocalOptions) -> LocalEstimate:
    search = None
    if options.bandwidth is None:  # Its passes show their own progress.
        search = stream.choose_bandwidth(lambda done: None)
        if search.edf[search.best] > MOST_EDF:
            design.notice(
                f"With streamed rows the search stops soon after {MOST_EDF:,} effective degrees of freedom. "
                "A narrower bandwidth may fit better."
            )
    bandwidth = search.chosen if search else np.array(options.bandwidth, dtype=float).reshape(1)
    smoother = stream.smoother(bandwidth, options.threads)
    return _noticed(LocalEstimate(smoother, smoother.edf, search), design, options.degree, "bandwidth")


def fit_loess(design: Design, options: LoessOptions) -> LocalEstimate:
    dims = _count_predictors(design)
    sample, search = _sample(design, dims), None
    degree = _feasible(options.degree, sample)
    scale = sample.trimmed_sds() if dims > 1 else np.array([sample.x[0, -1] - sample.x[0, 0] or 1.0])
    smoother = Smoother(sample, scale, degree, options.span or 1.0, options.threads)
    if not smoother.neighbours:
        raise LinealError(
            f"A span of {options.span:g} holds none of the {counted(sample.n, 'row')}. Use {1 / sample.n:.3g} or more."
        )
    if options.span is None:
        with design.run.meter(design.run.progress, "choosing the span") as show:
            search = choose_span(replace(smoother, sample=_scored(sample, design, "span")), options.robust, show)
        smoother = smoother.with_span(float(search.chosen[0]))
    estimate = LocalEstimate(smoother.robust() if options.robust else smoother, smoother.edf, search)
    return _noticed(estimate, design, options.degree, "span")


def _sample(design: Design, dims: int) -> LocalSample:
    rows = design.tally.used if hasattr(design, "tally") else design.source.rows or design.reduce(len, int.__add__)
    what = "Local regression"
    advice = "Use fewer rows, or a basis such as ns(), which reads them a batch at a time."
    require_memory(rows * (_BYTES_A_ROW + _BYTES_A_CELL * dims), f"{what}, which holds its columns,", advice)
    return LocalSample.of(design.collect(what))


def _scored(sample: LocalSample, design: Design, setting: str) -> LocalSample:
    """The rows to choose by. A row's copy would predict it exactly, and call for a curve through every row."""
    if not sample.has_copies:
        return sample
    design.notice(
        f"Rows with the same predictors are copies of each other, so the choice of {setting} leaves them out together."
    )
    return sample.by_site()


def _feasible(degree: int, sample: LocalSample) -> int:
    """A quadratic with too many terms is refused, unless it has more than there are sites and so would be lowered."""
    dims, sites = sample.sites.shape
    if (terms := math.comb(dims + degree, dims)) <= MAX_TERMS:
        return degree
    if terms > sites:
        return degree - 1
    raise LinealError(
        f"A quadratic in {dims} predictors has {terms:,} terms, and the limit is {MAX_TERMS}. Use degree=1."
    )


def _count_predictors(design: Design) -> int:
    encoding = design.encoding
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


def _noticed(estimate: LocalEstimate, design: Design, degree: int, setting: str) -> LocalEstimate:
    n = design.tally.n
    if lowered := estimate.smoother.lowered(degree):
        design.notice(
            f"At {lowered:,.0f} of {counted(n, 'row')} the neighbours do not "
            f"determine a fit of degree {degree}, so a lower degree is used; see status in predict."
        )
    if estimate.smoother.is_constant:
        design.notice(f"The response {design.encoding.responses[0]} is constant, so R² is undefined.")
    if n - estimate.edf < 1e-6 * n:
        design.notice(f"The curve passes through every row, so it has no standard errors. Try a larger {setting}.")
    if estimate.search and estimate.search.left_out:
        design.notice(
            f"The choice of {setting} ignores the errors at {counted(estimate.search.left_out, 'row')} "
            "far from the others."
        )
    return estimate
