"""Bayesian regression: normal priors on the slopes, a flat one on the intercept, and normal noise.

The posterior mean is a ridge estimate, so one pass for the moments and one decomposition (`solvers/spectrum.py`) give
the posterior at any scale of the priors. Scales that the user does not give are learned in `evidence.py`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lineal.errors import LinealError
from lineal.formula.encoding import Encoding
from lineal.formula.per_term import per_column
from lineal.models.bayes.evidence import Evidence, Scales
from lineal.numerics.arrays import EPSILON, Array
from lineal.options import Common, option
from lineal.rows.design import Design
from lineal.schema import saved
from lineal.solvers.digits import with_enough_digits
from lineal.solvers.moments import Moments, moments_of
from lineal.solvers.spectrum import Root
from lineal.solvers.standardised import Scaling


@dataclass(frozen=True, kw_only=True)
class BayesOptions(Common):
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


@saved(
    "bayes.estimate",
    "moments scaling mean root df noise_sd shared_sd prior_mean prior_sd log_evidence edf rss total_squares",
)
@dataclass(frozen=True, eq=False)
class BayesEstimate:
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


def fit(design: Design, options: BayesOptions) -> BayesEstimate:
    """The posterior, from moments with enough digits for it."""
    if not design.encoding.fixed.width:
        raise LinealError("The formula has no intercept and no predictor, so there is nothing to estimate.")

    def attempt(moments: Moments) -> tuple[BayesEstimate, list[str]] | None:
        estimate, notices, is_accurate = posterior(moments, design.encoding, options)
        return (estimate, notices) if is_accurate or moments.is_extended else None

    (estimate, notices), _ = with_enough_digits(design, moments_of(design), attempt)
    for sentence in notices:
        design.notice(sentence)
    return estimate


def posterior(moments: Moments, encoding: Encoding, options: BayesOptions) -> tuple[BayesEstimate, list[str], bool]:
    """The posterior from the moments alone, its notices, and whether the moments held enough digits for it."""
    data = Root.of(moments, encoding)
    scaling, n = data.scaling, moments.n
    intercepts = int(scaling.intercept)

    # The priors, for the coefficients of the standardised columns.
    units = np.ones(len(scaling.scale)) if options.standardize else scaling.scale
    prior_mean = per_column("prior_mean", options.prior_mean, 0.0, encoding) * units * scaling.usable
    given_sd = per_column("prior_sd", options.prior_sd, np.nan, encoding)
    given_sd[given_sd > 1e100] = np.inf  # Its square would overflow.
    flat = np.isinf(given_sd) & scaling.usable

    evidence = Evidence(data.about(prior_mean), encoding, n, n - intercepts - flat.sum(), options.noise_sd)
    scales = evidence.best(given_sd, units)
    spectrum = scales.spectrum
    penalty = np.array([scales.penalty])
    sigma = float(np.sqrt(scales.variance))
    edf = float(spectrum.edf(penalty)[0])
    if options.noise_sd:
        df = np.inf
    elif spectrum.df_left(n) > 0:
        df = n - edf
    else:
        df = evidence.df

    intercept_root = np.eye(intercepts + len(units), intercepts) * sigma / np.sqrt(moments.weight)
    # The flat priors have density 1 in the coefficients' own units.
    lengths = np.abs(np.linalg.qr(data.R[:, flat]).R.diagonal()) * scaling.scale[flat] if flat.any() else 1.0
    constant = (moments.log_weights - intercepts * np.log(moments.weight)) / 2 - np.sum(np.log(lengths))
    total_squares = data.rss + float(data.z @ data.z)
    is_constant = total_squares <= moments.weight * (EPSILON * scaling.y_center[0]) ** 2
    estimate = BayesEstimate(
        moments=moments,
        scaling=scaling,
        mean=scaling.centred(prior_mean + scales.mode),
        root=np.hstack([intercept_root, scaling.centred(scales.root())]),
        df=float(df),
        noise_sd=sigma,
        shared_sd=scales.shared_sd,
        prior_mean=prior_mean / scaling.scale,
        prior_sd=np.where(np.isnan(given_sd), scales.shared_sd, given_sd) * units / scaling.scale,
        log_evidence=float(constant + evidence.of(scales)) if sigma else np.nan,
        edf=edf,
        rss=float(spectrum.residual_squares(penalty)[0]),
        total_squares=0.0 if is_constant else total_squares,
    )
    return estimate, scaling.notices(encoding) + _notices(scales, options, n), spectrum.is_accurate(scales.penalty)


def _notices(scales: Scales, options: BayesOptions, n: float) -> list[str]:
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
