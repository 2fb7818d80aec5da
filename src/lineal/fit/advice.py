"""What to do about each finding of `check`, given what the model already is and what its response looks like."""

from __future__ import annotations

import numpy as np

from lineal.fit.base import Fit
from lineal.formula.syntax import Name
from lineal.inference.covariance.options import CovarianceOptions
from lineal.inference.covariance.table import COVARIANCES
from lineal.numerics.arrays import Array


def allowances(fit: Fit) -> dict[str, str]:
    """The findings that do the fit no harm, each with the words that say so: the model's, or its covariance's."""
    options = fit.options
    allowed = {}
    if isinstance(options, CovarianceOptions) and options.covariance in COVARIANCES.keys() - {"classical"}:
        checks = ["unequal variance", "autocorrelation"] if options.allows_correlation else ["unequal variance"]
        allowed = dict.fromkeys(checks, f"The {options.covariance} standard errors allow")
    elif getattr(options, "cluster", None) is not None:
        allowed = dict.fromkeys(("unequal variance", "autocorrelation"), "The clustered standard errors allow")
    if fit.quantiles:
        names = ("unequal variance", "non-normality", "influential rows")
        allowed |= dict.fromkeys(names, "A model of a quantile allows")
    return allowed | dict(fit._allows_for)


def on_unequal_variance(fit: Fit, response: Array) -> str:
    if glm := _suggest_glm(fit, response):
        return glm
    if _has_family(fit):
        errors = ", or robust standard errors with cov=" if _offers(fit, "cov") else ""
        return f"The family's variance does not suit these rows: use another family{errors}."
    logged = ", or model the log of the response" if response.min() > 0 and not _is_transformed(fit) else ""
    if _offers(fit, "variance_by"):
        return f"Intervals may be wrong: give variance_by= or variance_power={logged}."
    if _offers(fit, "cov"):
        return f"Intervals may be wrong: use cov='HC3', or gls with variance_by= or variance_power={logged}."
    return f"Some rows count for more than they should: give weights{logged}."


def on_prediction_intervals(fit: Fit, response: Array, allowance: str, coverage: float) -> str:
    remedy = (
        _suggest_glm(fit, response)
        or "To predict, give weights, use gls with variance_by= or variance_power=, or quantile."
    )
    return (
        f"{allowance} for that, but prediction intervals do not: "
        f"at 95% they would hold about {coverage:.0%} of the rows that vary most. {remedy}"
    )


def on_non_linearity(fit: Fit, response: Array) -> str:
    if not fit.quantiles and (glm := _suggest_glm(fit, response)):
        return glm
    smooth = "" if fit.quantiles or fit.encoding.absorbed else " or with s(x) in gam"
    scale = "use another link" if _has_family(fit) else "transform the response"
    return f"Give a predictor more freedom, as in ns(x, 4){smooth}; add an interaction; or {scale}."


def on_non_normality(fit: Fit, response: Array) -> str:
    models = "look for mistakes" if fit.encoding.groups else "use robust or quantile"
    remedy = _suggest_glm(fit, response) or f"Transform the response, or {models}."
    return f"Prediction intervals, and tests on few rows, may mislead. {remedy}"


def on_autocorrelation(fit: Fit, series: str | None, time: str | None, crosses_clusters: bool) -> str:
    if crosses_clusters:
        return f"Standard errors may be too small: cluster by {series or 'the grouping that these neighbours share'}."
    term = f"ar1({time or 'time'} | {series})" if series else f"ar1({time or 'time'})"
    if _offers(fit, "variance_by"):
        remedy = f"add {term} to the formula."
    elif _offers(fit, "cv_time"):
        folds = f"cv_groups={series!r} or cv_time=" if series else "cv_time= or cv_ordered=True"
        remedy = f"random folds flatter the fit: tune it with {folds}."
    elif not _offers(fit, "cov"):
        remedy = f"add a lag of the response, or use gls with {term}."
    else:
        errors = f"cluster={series!r}" if series else "cov='HAC'"
        has_no_gls = fit.quantiles or fit.encoding.absorbed or _has_family(fit)
        remedy = f"use {errors}." if has_no_gls else f"use {errors}, or gls with {term}."
        if not series:
            remedy += " If a lag of the response is a predictor, add more lags instead."
    if time:
        return remedy[0].upper() + remedy[1:]
    by_groups = "" if series else " If neighbours share a group, use cluster= or a random term."
    return f"If the order is that of time, {remedy}{by_groups}"


def on_collinearity(fit: Fit) -> str:
    penalty = "" if fit.encoding.groups or fit.quantiles else ", or use ridge"
    return f"Predictions stand, but single coefficients are unsteady: drop or centre a predictor{penalty}."


def on_influence(fit: Fit) -> str:
    resistant = "" if fit.encoding.groups or _has_family(fit) else " or with robust"
    return f"Look for a mistake there, and compare the fit without it{resistant}; augment() shows every row."


def _offers(fit: Fit, option: str) -> bool:
    return option in fit.options.declared()


def _has_family(fit: Fit) -> bool:
    return getattr(fit.options, "family", None) not in (None, "gaussian")


def _is_transformed(fit: Fit) -> bool:
    return not all(isinstance(node, Name) for node in fit.encoding.formula.responses)


def _suggest_glm(fit: Fit, response: Array) -> str:
    """Advice for a response that a generalised linear model would suit; otherwise none."""
    if _has_family(fit) or (response % 1 != 0).any() or response.min() < 0:
        return ""
    if response.max() == 1:
        return "The response is 0 or 1: use glm with family='binomial'."
    if response.min() <= 1 and np.median(response) < 20:
        return "The response looks like a count: use glm with family='poisson' or 'negative_binomial'."
    return ""
