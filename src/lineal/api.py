"""The library's interface: a function for each model."""

import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from lineal.docstrings import with_parameters
from lineal.errors import LinealError, warn_of
from lineal.fit.base import MODELS, Fit, model_named
from lineal.fit.other_names import advice_for_option
from lineal.grouped.dispatch import fit_model
from lineal.grouped.spacing import Spacing
from lineal.grouped.windows import WindowFit
from lineal.models.bayes.estimate import BayesOptions
from lineal.models.bayes.fit import BayesFit
from lineal.models.gam.estimate import GAMOptions
from lineal.models.gam.fit import GAMFit
from lineal.models.glm.estimate import GLMOptions
from lineal.models.glm.fit import GLMFit
from lineal.models.gls import mixed_fit as extended_mixed  # noqa: F401  Loading a model needs its class to exist.
from lineal.models.gls.fit import GLSFit
from lineal.models.gls.options import GLSOptions
from lineal.models.iv.estimate import IVOptions
from lineal.models.iv.fit import IVFit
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
from lineal.models.robust.estimate import RobustOptions
from lineal.models.robust.fit import RobustFit
from lineal.models.sgd.fit import SGDFit
from lineal.models.sgd.options import SGDOptions
from lineal.options import Common
from lineal.sources.opening import Data

P = ParamSpec("P")
F = TypeVar("F", bound=Fit)

_FORMULA_AND_DATA = """
formula : str
    The model, such as "log(y) ~ x + a*b".
data : table
    A pandas, polars, Arrow or Dask table, a mapping of arrays, a path, or the result of `scan` or `matrix`."""
_RETURNS = """
Returns
-------
{}
    The fit; with `by`, a fit for each group, of which `fit[key]` is one."""


def _checked_options(model_class: type[Fit], given: dict[str, Any]) -> Common:
    kind = model_class.options_type()
    for name in given:
        if name not in kind.declared():
            options = {model: each.options_type().declared() for model, each in sorted(MODELS.items())}
            raise LinealError(advice_for_option(name, model_class.model, options))
    return kind.checked(given)


def entry(model_class: type[F], options: Callable[P, Common], doc: str) -> Callable[Concatenate[str, Data, P], F]:
    """Make the function `lineal.NAME(formula, data, **options)`, with the signature and help of the model's options."""
    kind = cast(type[Common], options)

    def function(formula: str, data: Data, **given: Any) -> F:
        fit = fit_model(model_class, formula, data, _checked_options(model_class, given))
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
    function.__doc__ = with_parameters(doc, _FORMULA_AND_DATA, declared, _RETURNS.format(model_class.__name__))
    return cast(Callable[Concatenate[str, Data, P], F], function)


ols = entry(
    OLSFit,
    OLSOptions,
    """Least squares, which is also Gaussian maximum likelihood.

    Examples
    --------
    >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv", cov="HC3")
    >>> table = fit.tidy()
    """,
)
glm = entry(
    GLMFit,
    GLMOptions,
    """A generalised linear model, for yes-or-no, count and skewed responses.

    Examples
    --------
    >>> fit = lineal.glm("sex ~ body_mass_g + species", "examples/penguins.csv", family="binomial")
    >>> fit.tidy(exponentiate=True)["term"].to_list()
    ['Intercept', 'body_mass_g', 'species[Chinstrap]', 'species[Gentoo]']
    """,
)
iv = entry(
    IVFit,
    IVOptions,
    """Instrumental variables, for a formula `y ~ exogenous | absorbed | endogenous ~ instruments`.

    Examples
    --------
    >>> fit = lineal.iv("body_mass_g ~ sex | flipper_length_mm ~ species", "examples/penguins.csv", cov="HC1")
    >>> fit.first_stage()["term"].to_list()
    ['flipper_length_mm']
    """,
)
ridge = entry(
    RidgeFit,
    RidgeOptions,
    """Ridge regression: the least RSS + penalty·‖β‖².

    Examples
    --------
    >>> fit = lineal.ridge("body_mass_g ~ .", "examples/penguins.csv")
    >>> table = fit.cv_curve()
    """,
)
lasso = entry(
    LassoFit,
    LassoOptions,
    """The lasso: the least RSS/2n + penalty·‖β‖₁.

    Examples
    --------
    >>> fit = lineal.lasso("body_mass_g ~ .", "examples/penguins.csv", rule="1se")
    >>> table = fit.path()
    """,
)
elastic_net = entry(
    ElasticNetFit,
    ElasticNetOptions,
    """The elastic net: a mix of the lasso's penalty and ridge's.

    Examples
    --------
    >>> fit = lineal.elastic_net("body_mass_g ~ .", "examples/penguins.csv", l1_ratio=0.5)
    >>> table = fit.tidy()
    """,
)
bayes = entry(
    BayesFit,
    BayesOptions,
    """Bayesian regression, with normal priors and normal noise.

    Examples
    --------
    >>> fit = lineal.bayes("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv")
    >>> table = fit.tidy(level=0.9)
    """,
)
sgd = entry(
    SGDFit,
    SGDOptions,
    """Stochastic gradient descent, for the squared or the quantile loss.

    Examples
    --------
    >>> fit = lineal.sgd("body_mass_g ~ flipper_length_mm", "examples/penguins.csv")
    >>> table = fit.history()
    """,
)
pls = entry(
    PLSFit,
    PLSOptions,
    """Partial least squares, for one response or several.

    Examples
    --------
    >>> fit = lineal.pls("body_mass_g ~ .", "examples/penguins.csv", components=2)
    >>> table = fit.vip()
    """,
)
quantile = entry(
    QuantileFit,
    QuantileOptions,
    """Exact quantile regression; at tau=0.5, least absolute deviations.

    Examples
    --------
    >>> fit = lineal.quantile("body_mass_g ~ flipper_length_mm", "examples/penguins.csv", tau=[0.1, 0.5, 0.9])
    >>> table = fit.tidy()
    """,
)
local = entry(
    LocalFit,
    LocalOptions,
    """Local polynomial regression with Gaussian weights, exact at every point.

    Examples
    --------
    >>> fit = lineal.local("body_mass_g ~ flipper_length_mm", "examples/penguins.csv")
    >>> table = fit.predict({"flipper_length_mm": [190, 215]}, interval="confidence")
    """,
)
loess = entry(
    LoessFit,
    LoessOptions,
    """LOESS: local polynomials on the nearest rows, exact at every point.

    Examples
    --------
    >>> fit = lineal.loess("body_mass_g ~ flipper_length_mm", "examples/penguins.csv", span=0.5)
    >>> table = fit.predict({"flipper_length_mm": [190, 215]})
    """,
)
robust = entry(
    RobustFit,
    RobustOptions,
    """A fit that outliers cannot move: by default an MM-estimate, which withstands up to half of the rows being wrong.

    The summary names the rows that were set aside, and `augment` gives each row's `robust_weight`.

    Examples
    --------
    >>> fit = lineal.robust("y ~ x", {"x": [1, 2, 3, 4, 5, 6, 7, 30], "y": [2.1, 3.9, 6.2, 7.8, 10.1, 12, 13.9, 5]})
    >>> round(fit.coef["x"], 1), fit.augment()["robust_weight"][-1]
    (2.0, 0.0)
    """,
)
gam = entry(
    GAMFit,
    GAMOptions,
    """An additive model: smooths such as s(x), s(x, by=g) and te(x, z), whose smoothness REML chooses.

    They may stand beside ordinary terms and random terms, with any family.

    Examples
    --------
    >>> fit = lineal.gam("body_mass_g ~ s(bill_length_mm) + species", "examples/penguins.csv")
    >>> tests = fit.anova()
    """,
)
gls = entry(
    GLSFit,
    GLSOptions,
    """Generalised least squares, for residuals that correlate, as in us(visit | subject), or have unequal variances.

    Examples
    --------
    >>> fit = lineal.gls("body_mass_g ~ species", "examples/penguins.csv", variance_by="species")
    >>> fit.variances()["sd_or_correlation"].round().to_list()
    [459.0, 384.0, 504.0]
    """,
)
mixed = entry(
    MixedFit,
    MixedOptions,
    """A multilevel model, with random terms such as (x | group), by REML or ML.

    Examples
    --------
    >>> fit = lineal.mixed("body_mass_g ~ sex + (1 | species)", "examples/penguins.csv")
    >>> table = fit.variances()
    """,
)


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
    """Fit a model to each run of consecutive rows.

    Parameters
    ----------
    formula : str
        The model, such as "y ~ x".
    data : table
        Any table that a model takes.
    window : int or str
        A number of rows, or a period such as "30d" of the dates in `order`.
    order : str, optional
        The column that orders the rows; by default, they are taken as they come.
    min_rows : int, optional
        Shorter windows are left out.
    step : int, default 1
        Every `step`-th window is fitted.
    model : str, default "ols"
        The name of any model.
    **options
        The model's options. With `by`, windows stay within each group.

    Returns
    -------
    WindowFit
        Its tables have rows for each window, and `fit[-1]` is the latest window's fit.

    Examples
    --------
    >>> fit = lineal.rolling("body_mass_g ~ flipper_length_mm", "examples/penguins.csv", 50, step=25)
    >>> table = fit.tidy()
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
    """Fit a model to all rows up to each one.

    Parameters
    ----------
    formula : str
        The model, such as "y ~ x".
    data : table
        Any table that a model takes.
    order : str, optional
        The column that orders the rows; by default, they are taken as they come.
    min_rows : int, optional
        Shorter windows are left out.
    step : int, default 1
        Every `step`-th window is fitted.
    model : str, default "ols"
        The name of any model.
    **options
        The model's options. With `by`, windows stay within each group.

    Returns
    -------
    WindowFit
        Its tables have rows for each window, and `fit[-1]` is the latest window's fit.

    Examples
    --------
    >>> fit = lineal.expanding("body_mass_g ~ flipper_length_mm", "examples/penguins.csv", min_rows=50)
    >>> table = fit.tidy()
    """
    return _windows(formula, data, Spacing(None, order, min_rows, step), model, options)


def _windows(formula: str, data: Data, spacing: Spacing, model: str, options: dict[str, Any]) -> WindowFit:
    model_class = model_named(model)
    fit = fit_model(model_class, formula, data, _checked_options(model_class, options), spacing)
    warn_of(fit.notices)
    return cast(WindowFit, fit)
