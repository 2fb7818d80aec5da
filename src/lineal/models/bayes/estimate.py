"""Bayesian regression: normal priors on the slopes, a flat one on the intercept, and normal noise.

The posterior mean is a ridge estimate, so one pass for the moments and one decomposition (`solvers/spectrum.py`) give
the posterior at any scale of the priors. Prior SDs that the user does not give are learned in `adaptive.py`, or
as one shared SD in `evidence.py`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from lineal.errors import LinealError
from lineal.formula.encoding import Encoding
from lineal.formula.per_term import per_column
from lineal.models.bayes.adaptive import Search
from lineal.models.bayes.effects import SHARED, Effects
from lineal.models.bayes.evidence import Evidence
from lineal.numerics.arrays import EPSILON, Array
from lineal.options import Common, option
from lineal.rows.design import Design
from lineal.schema import saved
from lineal.solvers.data import require_predictors
from lineal.solvers.digits import with_enough_digits
from lineal.solvers.moments import Moments, moments_of
from lineal.solvers.spectrum import Root, require_independent
from lineal.solvers.standardised import Scaling


@dataclass(frozen=True, kw_only=True)
class BayesOptions(Common):
    prior_sd: float | Mapping[str, float] | Sequence[float] | None = option(
        None,
        "the slopes' prior SD, for all or by term; inf is flat; by default, learned",
        within="[1e-100, inf]",
    )
    noise_sd: float | None = option(None, "the SD of the noise; by default, unknown", within="[1e-100, 1e100]")
    prior_mean: float | Mapping[str, float] | Sequence[float] = option(
        0.0, "the slopes' prior mean, for all or by term", within="[-1e100, 1e100]"
    )
    standardize: bool = option(True, "state the priors per SD of each column, rather than per unit")
    prior: Literal["adaptive", "shared"] = option(
        "adaptive", "learn a prior SD for each factor and spare clear effects, or learn one SD for all columns"
    )
    named_per_sd: bool = option(False, "let standardize apply to priors that are named by term too")


@saved(
    "bayes.estimate",
    "moments scaling mean root df noise_sd shared_sd prior_mean prior_sd log_evidence edf rss total_squares",
    "clear",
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
    shared_sd: float  # Of the slopes that share a learned prior SD; NaN if none do.
    prior_mean: Array  # Of each slope, in its column's units.
    prior_sd: Array
    log_evidence: float
    edf: float
    rss: float
    total_squares: float
    clear: tuple[str, ...] | None = None  # The effects that the adaptive prior spared; None under any other prior.


class _Slopes(NamedTuple):
    """The posterior of the standardised columns' coefficients, about their prior means."""

    mean: Array
    root: Array
    noise_sd: float
    shared_sd: float
    prior_sd: Array
    log_evidence: float  # Without the constants from weights and units.
    edf: float
    rss: float
    is_accurate: bool
    at_floor: bool = False
    clear: tuple[str, ...] | None = None


def fit(design: Design, options: BayesOptions) -> BayesEstimate:
    """The posterior, from moments with enough digits for it."""
    require_predictors(design)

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
    def units(given: object) -> Array:
        per_sd = options.standardize and (options.named_per_sd or not isinstance(given, Mapping))
        return np.ones(len(scaling.scale)) if per_sd else scaling.scale

    prior_mean = per_column("prior_mean", options.prior_mean, 0.0, encoding) * units(options.prior_mean)
    prior_mean *= scaling.usable
    given_sd = per_column("prior_sd", options.prior_sd, np.nan, encoding)
    given_sd[given_sd > 1e100] = np.inf  # Its square would overflow.
    given_sd *= units(options.prior_sd)
    flat = np.isinf(given_sd) & scaling.usable

    evidence = Evidence(data.about(prior_mean), encoding, n, n - intercepts - flat.sum(), options.noise_sd)
    if options.noise_sd is None and evidence.df < 1:
        raise LinealError("There are too few rows to learn the noise from. Give noise_sd.")
    df_left = n - intercepts - data.rank
    is_exact = options.noise_sd is None and not data.rss and (df_left > 0 or not evidence.root.z.any())
    if options.prior == "adaptive" and (np.isnan(given_sd) & scaling.usable).any() and not is_exact:
        slopes = _adaptive(evidence, moments.weight, given_sd, options.standardize)
    else:
        slopes = _shared(evidence, given_sd, units(None))
    sigma = slopes.noise_sd
    if options.noise_sd:
        df = np.inf
    elif df_left > 0:
        df = n - slopes.edf
    else:
        df = evidence.df

    intercept_root = np.eye(intercepts + len(flat), intercepts) * sigma / np.sqrt(moments.weight)
    # The flat priors have density 1 in the coefficients' own units.
    constant = (moments.log_weights - intercepts * np.log(moments.weight)) / 2 - np.log(scaling.scale[flat]).sum()
    total_squares = data.rss + float(data.z @ data.z)
    is_constant = total_squares <= moments.weight * (EPSILON * scaling.y_center[0]) ** 2
    estimate = BayesEstimate(
        moments=moments,
        scaling=scaling,
        mean=scaling.centred(prior_mean + slopes.mean),
        root=np.hstack([intercept_root, scaling.centred(slopes.root)]),
        df=float(df),
        noise_sd=sigma,
        shared_sd=slopes.shared_sd,
        prior_mean=prior_mean / scaling.scale,
        prior_sd=slopes.prior_sd / scaling.scale,
        log_evidence=float(constant + slopes.log_evidence),
        edf=slopes.edf,
        rss=slopes.rss,
        total_squares=0.0 if is_constant else total_squares,
        clear=slopes.clear,
    )
    notices = scaling.notices(encoding)
    if options.noise_sd is None and df_left <= 0:
        notices.append("The columns can fit any response, so the data say little about the noise. Give noise_sd.")
    elif is_exact:
        notices.append("The fit is exact, so there is no noise and the posterior has no width.")
    if slopes.at_floor:
        notices.append(
            "The data do not show that the slopes differ from their prior mean, so the prior SD is set to the "
            "least that they could detect. Give prior_sd if you know it."
        )
    return estimate, notices, slopes.is_accurate


def _adaptive(evidence: Evidence, weight: float, given_sd: Array, standardize: bool) -> _Slopes:
    data, layout = evidence.root, evidence.encoding.fixed
    flat = np.isinf(given_sd) & data.scaling.usable
    if flat.any():
        require_independent(data, np.flatnonzero(flat), evidence.encoding)
    effects = Effects.of(data, weight, layout, given_sd, standardize)
    search = Search(data, effects, evidence.n - layout.intercept, evidence.noise_sd)
    learned = search.run()
    found, root = learned.posterior, effects.coefficients(learned.root(1 - data.rank / max(search.df, 1)))
    shared = found.sds[(effects.batch == SHARED) & ~learned.clear]
    return _Slopes(
        mean=effects.coefficients(found.mean),
        root=root,
        noise_sd=float(np.sqrt(found.variance)),
        shared_sd=float(shared[0]) if len(shared) else np.nan,
        prior_sd=effects.prior_sds(found.sds, flat),
        log_evidence=found.log_evidence(evidence.df),
        edf=float(found.informed.sum() + layout.intercept),
        rss=found.rss,
        is_accurate=search.is_accurate(found, root),
        clear=tuple(effects.names[j] for j in np.flatnonzero(learned.clear)),
    )


def _shared(evidence: Evidence, given_sd: Array, units: Array) -> _Slopes:
    """The columns with no `given_sd` share one, in these `units`."""
    scales, data = evidence.best(given_sd / units, units), evidence.root
    spectrum, penalty = scales.spectrum, np.array([scales.penalty])
    flat = np.isinf(given_sd) & data.scaling.usable
    lengths = np.abs(np.linalg.qr(data.R[:, flat]).R.diagonal()) if flat.any() else 1.0
    return _Slopes(
        mean=scales.mode,
        root=scales.root(),
        noise_sd=float(np.sqrt(scales.variance)),
        shared_sd=scales.shared_sd,
        prior_sd=np.where(np.isnan(given_sd), scales.shared_sd * units, given_sd),
        log_evidence=evidence.of(scales) - np.sum(np.log(lengths)) if scales.variance else np.nan,
        edf=float(spectrum.edf(penalty)[0]),
        rss=float(spectrum.residual_squares(penalty)[0]),
        is_accurate=spectrum.is_accurate(scales.penalty),
        at_floor=scales.at_floor,
    )
