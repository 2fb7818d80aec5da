"""Bayesian regression: normal priors on the slopes, a flat one on the intercept, and normal noise."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.formula.per_term import per_column
from lineal.models.bayes.evidence import Evidence, Scales
from lineal.models.penalised.estimate import require_predictors
from lineal.numerics.arrays import EPSILON, Array
from lineal.options import Common, option
from lineal.rows.design import Design
from lineal.schema import saved
from lineal.solvers.moments import Moments, moments_of
from lineal.solvers.refinement import with_more_digits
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
    require_predictors(design)
    moments = moments_of(design)
    estimate, notices, accurate = posterior(moments, design.encoding, options)
    if not accurate:
        estimate, notices, _ = posterior(with_more_digits(moments, design), design.encoding, options)
    design.notices += notices
    return estimate


def posterior(moments: Moments, encoding: Encoding, options: BayesOptions) -> tuple[BayesEstimate, list[str], bool]:
    """Also its notices, and whether the moments held enough digits for it."""
    data = Root.of(moments, encoding)
    scaling, n = data.scaling, moments.n
    units = np.ones(len(scaling.scale)) if options.standardize else scaling.scale
    centre = per_column("prior_mean", options.prior_mean, 0.0, encoding) * units * scaling.usable
    given = per_column("prior_sd", options.prior_sd, np.nan, encoding)
    given[given > 1e100] = np.inf  # Its square would overflow.
    flat = np.isinf(given) & scaling.usable
    evidence = Evidence(data.about(centre), encoding, n, n - scaling.intercept - flat.sum(), options.noise_sd)
    scales = evidence.best(given, units)
    spectrum, at, sigma = scales.spectrum, np.array([scales.penalty]), float(np.sqrt(scales.variance))

    first, edf = int(scaling.intercept), float(spectrum.edf(at)[0])
    root = np.hstack(
        [np.eye(first + len(units), first) * sigma / np.sqrt(moments.weight), scaling.centred(scales.root())]
    )
    df = np.inf if options.noise_sd else n - edf if spectrum.df_left(n) > 0 else evidence.df

    # The flat priors have density 1 in the coefficients' own units.
    lengths = np.abs(np.linalg.qr(data.R[:, flat]).R.diagonal()) * scaling.scale[flat] if flat.any() else 1.0
    constant = (moments.log_weights - first * np.log(moments.weight)) / 2 - np.sum(np.log(lengths))
    total = data.rss + float(data.z @ data.z)
    estimate = BayesEstimate(
        moments,
        scaling,
        scaling.centred(centre + scales.mode),
        root,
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
