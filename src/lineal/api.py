"""The library's interface: a function for each model."""

import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from lineal.errors import LinealError, warn_of
from lineal.fit.base import Fit, model_named
from lineal.grouped.dispatch import fit_model
from lineal.grouped.spacing import Spacing
from lineal.grouped.windows import WindowFit
from lineal.models.bayes.estimate import BayesOptions
from lineal.models.bayes.fit import BayesFit
from lineal.models.local.estimate import LocalOptions, LoessOptions
from lineal.models.local.fit import LocalFit, LoessFit
from lineal.models.mixed.estimate import MixedOptions
from lineal.models.mixed.fit import MixedFit
from lineal.models.ols import absorbed_fit as absorbed  # noqa: F401  Loading a model needs its class to exist.
from lineal.models.ols.estimate import OLSOptions
from lineal.models.ols.fit import OLSFit
from lineal.models.penalised.fit import ElasticNetFit, LassoFit, RidgeFit
from lineal.models.penalised.options import ElasticNetOptions, LassoOptions, RidgeOptions
from lineal.models.pls.estimate import PLSOptions
from lineal.models.pls.fit import PLSFit
from lineal.models.quantile.estimate import QuantileOptions
from lineal.models.quantile.fit import QuantileFit
from lineal.models.sgd.fit import SGDFit
from lineal.models.sgd.options import SGDOptions
from lineal.options import Common
from lineal.sources.opening import Data

P = ParamSpec("P")
F = TypeVar("F", bound=Fit)


def entry(model_class: type[F], options: Callable[P, Common], doc: str) -> Callable[Concatenate[str, Data, P], F]:
    """Make the function `lineal.NAME(formula, data, **options)`, with the signature and help of the model's options."""
    kind = cast(type[Common], options)

    def function(formula: str, data: Data, **given: Any) -> F:
        fit = fit_model(model_class, formula, data, kind.checked(given))
        warn_of(fit.notices)
        return fit

    declared = sorted(kind.declared().values(), key=lambda each: each.name in Common.declared())
    keywords = [inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY, default=each.default) for each in declared]
    signature = inspect.signature(function)
    vars(function)["__signature__"] = signature.replace(
        parameters=[*list(signature.parameters.values())[:2], *keywords]
    )
    function.__name__ = function.__qualname__ = model_class.model
    function.__module__ = "lineal"
    function.__doc__ = "\n".join([doc, "", *(f"{each.name}: {each.help}" for each in declared)])
    return cast(Callable[Concatenate[str, Data, P], F], function)


ols = entry(OLSFit, OLSOptions, "Least squares, which is also Gaussian maximum likelihood.")
ridge = entry(RidgeFit, RidgeOptions, "Ridge regression: the least RSS + penalty·‖β‖².")
lasso = entry(LassoFit, LassoOptions, "The lasso: the least RSS/2n + penalty·‖β‖₁.")
elastic_net = entry(ElasticNetFit, ElasticNetOptions, "The elastic net: a mix of the lasso's penalty and ridge's.")
bayes = entry(BayesFit, BayesOptions, "Bayesian regression, with normal priors and normal noise.")
sgd = entry(SGDFit, SGDOptions, "Stochastic gradient descent, for the squared or the quantile loss.")
pls = entry(PLSFit, PLSOptions, "Partial least squares, for one response or several.")
quantile = entry(QuantileFit, QuantileOptions, "Exact quantile regression; at tau=0.5, least absolute deviations.")
local = entry(LocalFit, LocalOptions, "Local polynomial regression with Gaussian weights, exact at every point.")
loess = entry(LoessFit, LoessOptions, "LOESS: local polynomials on the nearest rows, exact at every point.")
mixed = entry(MixedFit, MixedOptions, "A multilevel model, with random terms such as (x | group), by REML or ML.")


def rolling(
    formula: str,
    data: Data,
    window: int | str,
    *,
    order: str | None = None,
    min_rows: int | None = None,
    step: int = 1,
    model: str = "ols",
    **options: Any,
) -> WindowFit:
    """A fit to each run of `window` rows, or to each period such as "30d" of the dates in the column `order`.

    Windows shorter than `min_rows` are left out, and every `step`-th of the others is fitted. `options` are those of
    the `model`; with `by`, windows stay within each group.
    """
    if window is None:
        raise LinealError("window must be a number of rows, or a period such as '30d'. For all rows, use expanding().")
    return _windows(formula, data, Spacing(window, order, min_rows, step), model, options)


def expanding(
    formula: str,
    data: Data,
    *,
    order: str | None = None,
    min_rows: int | None = None,
    step: int = 1,
    model: str = "ols",
    **options: Any,
) -> WindowFit:
    """A fit to all rows up to each one. The arguments are those of `rolling`."""
    return _windows(formula, data, Spacing(None, order, min_rows, step), model, options)


def _windows(formula: str, data: Data, spacing: Spacing, model: str, options: dict[str, Any]) -> WindowFit:
    model_class = model_named(model)
    fit = fit_model(model_class, formula, data, model_class.options_type().checked(options), spacing)
    warn_of(fit.notices)
    return cast(WindowFit, fit)
