"""The migration from format 1, which saved each record under the names that its class and fields had in Python."""

from typing import Any

_TAGS = {
    "Absorbed": "absorbed",
    "AbsorbedFit": "ols.absorbed",
    "BSpline": "b_spline",
    "BayesFit": "bayes",
    "Bumps": "radial_basis",
    "Cells": "mixed.crossed_products",
    "Center": "center",
    "Coefficients": "coefficients",
    "Columns": "sgd.columns",
    "Components": "pls.components",
    "Doubled": "double_double",
    "Effects": "absorbed.effects",
    "ElasticNetFit": "elastic_net",
    "Encoding": "encoding",
    "ErrorCurve": "error_curve",
    "Fourier": "fourier",
    "GroupedFit": "groups",
    "LassoFit": "lasso",
    "Levels": "levels",
    "LocalFit": "local",
    "LoessFit": "loess",
    "Margins": "mean_variance",
    "Members": "members",
    "MixedFit": "mixed",
    "Moments": "moments",
    "NaturalSpline": "natural_spline",
    "OLSFit": "ols",
    "PLSFit": "pls",
    "Polynomial": "polynomial",
    "Products": "mixed.products",
    "QuantileFit": "quantile",
    "Recurrence": "polynomial.recurrence",
    "RidgeFit": "ridge",
    "Robust": "robust_covariance",
    "SGDFit": "sgd",
    "Sample": "local.sample",
    "Satterthwaite": "cr2_leverages",
    "Scale": "scale",
    "Scaling": "scaling",
    "Search": "local.search",
    "SmallSample": "mixed.small_sample",
    "Smoother": "local.smoother",
    "Solution": "least_squares",
    "Spacing": "windows.spacing",
    "Stack": "stacked_moments",
    "Streamed": "local.streamed",
    "Tally": "tally",
    "Term": "mixed.term",
    "Totals": "local.totals",
    "WildDraws": "wild_draws",
    "WindowFit": "windows",
}

# Several classes shared each of these names. A field that only one of them had tells them apart.
_TAGS_BY_FIELD = {
    "Estimate": {
        "solution": "ols.estimate",
        "log_evidence": "bayes.estimate",
        "reml": "mixed.estimate",
        "penalties": "penalised.estimate",
        "y_scale": "pls.estimate",
        "null_loss": "quantile.estimate",
        "losses": "sgd.estimate",
        "smoother": "local.estimate",
    },
    "Problem": {"groupings": "mixed.problem", "neighbours": "local.problem"},
    "Grouping": {"whitening": "mixed.grouping", "texts": "grouping"},
}

_RENAMED_FIELDS = {
    "least_squares": {
        "kept": "estimable",
        "shift": "x_center",
        "level": "y_center",
        "basis": "r_inverse",
        "centred": "coef",
    },
    "scaling": {"centre": "x_center", "level": "y_center"},
    "absorbed.effects": {"freedom": "null_space"},
    "coefficients": {"kept": "estimable", "shift": "x_center", "level": "y_center", "centred": "coef"},
    "mixed.term": {"back": "to_data_units"},
    "mixed.products": {"own": "within"},
    "penalised.estimate": {"centre": "x_center", "level": "y_center"},
    "sgd.columns": {"margins": "mean_variance"},
    "members": {"family": "model"},
}


def migrate(data: Any) -> Any:
    """The same values in format 2."""
    if isinstance(data, list):
        return [migrate(each) for each in data]
    if not isinstance(data, dict):
        return data
    fields = {name: migrate(each) for name, each in data.items()}
    if {"l1_ratio", "n_penalties", "standardize"} <= fields.keys():  # These are the options of an elastic net.
        fields["standardize_response"] = False
    if {"reml", "df", "missing"} <= fields.keys():  # These are the options of a multilevel model.
        fields["inference"] = "lme4"
    if {"prior_sd", "prior_mean", "standardize"} <= fields.keys():  # These are the options of Bayesian regression.
        fields |= {"prior": "shared", "named_per_sd": True}
    if {"degree", "missing"} <= fields.keys():  # These are the options of a local fit.
        fields |= {"bands": "plain", "autocorrelation": False}
    if data.get("type") == "BayesFit":
        fields["has_wald_margins"] = True
    if data.get("type") == "Members":
        stack = fields.pop("stack")
        fields["stacks"] = [] if stack is None else [stack]
    tag = _tag_of(data)
    if tag is None:  # It is an array, a set of options, or a mapping whose keys are the user's.
        return _with_named_covariance(fields)
    renamed = _RENAMED_FIELDS.get(tag, {})
    return {renamed.get(name, name): each for name, each in fields.items()} | {"type": tag}


def _with_named_covariance(fields: dict[str, Any]) -> dict[str, Any]:
    """Name the covariances that were the defaults for clusters and for a series."""
    if not {"cov", "cluster", "lags", "missing"} <= fields.keys():
        return fields
    if fields["cov"] is None and fields["cluster"] is not None:
        return fields | {"cov": "CR1"}
    return fields | {"cov": "NW"} if fields["cov"] == "HAC" and fields["lags"] is None else fields


def _tag_of(data: dict[str, Any]) -> str | None:
    name = data.get("type")
    if not isinstance(name, str):
        return None
    for field, tag in _TAGS_BY_FIELD.get(name, {}).items():
        if field in data:
            return tag
    return _TAGS.get(name)
