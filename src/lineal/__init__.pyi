# Written by scripts/write_stubs.py from the models' options. Do not edit it.
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar, overload

from lineal.options import Values
from lineal.errors import LinealError as LinealError
from lineal.errors import LinealWarning as LinealWarning
from lineal.fit.base import Fit as Fit
from lineal.models.bayes.fit import BayesFit
from lineal.models.gam.fit import GAMFit
from lineal.models.glm.fit import GLMFit
from lineal.models.gls.fit import GLSFit
from lineal.models.iv.fit import IVFit
from lineal.models.local.fit import LocalFit
from lineal.models.local.fit import LoessFit
from lineal.models.mixed.fit import MixedFit
from lineal.models.ols.fit import OLSFit
from lineal.models.penalised.fit import ElasticNetFit
from lineal.models.penalised.fit import LassoFit
from lineal.models.penalised.fit import RidgeFit
from lineal.models.pls.fit import PLSFit
from lineal.models.quantile.fit import QuantileFit
from lineal.models.robust.fit import RobustFit
from lineal.models.sgd.fit import SGDFit
from lineal.report.table import table as table
from lineal.selection.compare import compare as compare
from lineal.selection.nested import anova as anova
from lineal.sources.files import scan as scan
from lineal.sources.matrices import matrix as matrix
from lineal.version import __version__ as __version__

import os

from lineal.fit.linear import LinearFit
from lineal.grouped.groups import GroupedFit
from lineal.grouped.windows import WindowFit

_F = TypeVar("_F", bound=Fit)

class _Groups(GroupedFit, Generic[_F]):
    def __getitem__(self, key: Any) -> _F: ...

class _AnyFit(LinearFit):  # type: ignore[misc]
    def __getattr__(self, name: str) -> Any: ...
    def __getitem__(self, key: Any) -> _AnyFit: ...

class _Windows(WindowFit):
    def __getitem__(self, k: int) -> _AnyFit: ...

__all__ = ['Fit', 'LinealError', 'LinealWarning', 'anova', 'bayes', 'compare', 'elastic_net', 'expanding', 'gam', 'glm', 'gls', 'iv', 'lasso', 'load', 'local', 'loess', 'matrix', 'mixed', 'ols', 'pls', 'quantile', 'ridge', 'robust', 'rolling', 'scan', 'sgd', 'table']

@overload
def bayes(
    formula: str,
    data: Any,
    *,
    prior_sd: float | Mapping[str, float] | Sequence[float] | Values | None = None,
    noise_sd: float | None = None,
    prior_mean: float | Mapping[str, float] | Sequence[float] | Values = 0.0,
    standardize: bool = True,
    prior: Literal['adaptive', 'shared'] = 'adaptive',
    named_per_sd: bool = False,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: None = None,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> BayesFit:
    """Bayesian regression, with normal priors and normal noise.

    Parameters
    ----------
    formula : str
        The model, such as "log(y) ~ x + a*b".
    data : table
        A pandas, polars, Arrow or Dask table, a mapping of arrays, a path, or the result of `scan` or `matrix`.
    prior_sd : a number or a mapping or a list or None, default None
        The slopes' prior SD, for all or by term; inf is flat; by default, learned. It lies in [1e-100,
        inf].
    noise_sd : a number or None, default None
        The SD of the noise; by default, unknown. It lies in [1e-100, 1e100].
    prior_mean : a number or a mapping or a list, default 0.0
        The slopes' prior mean, for all or by term. It lies in [-1e100, 1e100].
    standardize : True or False, default True
        State the priors per SD of each column, rather than per unit.
    prior : 'adaptive', 'shared', default 'adaptive'
        Learn a prior SD for each factor and spare clear effects, or learn one SD for all columns.
    named_per_sd : True or False, default False
        Let standardize apply to priors that are named by term too.
    weights : a column, an expression or an array, default None
        Precision weights: a column or an expression.
    counts : a column, an expression or an array, default None
        How many rows each row stands for.
    by : a column, an expression or an array, default None
        Fit one model per group of these columns.
    time : a column, an expression or an array, default None
        The column of dates or numbers that orders the rows.
    panel : a column, an expression or an array, default None
        The columns that tell apart the units followed over time.
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    progress : True or False or None, default None
        Show the progress of long work; by default, on a terminal or in a notebook.
    functions : a mapping from names to functions, default None
        Your own functions for the formula to call, by name.

    Returns
    -------
    BayesFit
        The fit; with `by`, a fit for each group, of which `fit[key]` is one.

    Examples
    --------
    >>> fit = lineal.bayes("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv")
    >>> table = fit.tidy(level=0.9)
    """
@overload
def bayes(
    formula: str,
    data: Any,
    *,
    prior_sd: float | Mapping[str, float] | Sequence[float] | Values | None = None,
    noise_sd: float | None = None,
    prior_mean: float | Mapping[str, float] | Sequence[float] | Values = 0.0,
    standardize: bool = True,
    prior: Literal['adaptive', 'shared'] = 'adaptive',
    named_per_sd: bool = False,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: str | Sequence[str] | Values,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> _Groups[BayesFit]: ...

@overload
def elastic_net(
    formula: str,
    data: Any,
    *,
    cv: int | None = 10,
    cv_groups: str | Sequence[str] | Values | None = None,
    cv_time: str | Sequence[float] | Values | Values | None = None,
    cv_ordered: bool = False,
    rule: Literal['min', '1se'] = 'min',
    family: Literal['gaussian', 'binomial', 'poisson', 'quasibinomial', 'quasipoisson', 'negative_binomial', 'gamma', 'inverse_gaussian', 'tweedie'] | None = 'gaussian',
    link: Literal['identity', 'log', 'logit', 'probit', 'cloglog', 'inverse', 'inverse_squared', 'sqrt'] | None = None,
    power: float | None = None,
    penalty: float | Sequence[float] | Values | None = None,
    standardize: bool = True,
    penalty_factors: Mapping[str, float] | Sequence[float] | Values | None = None,
    positive: bool = False,
    signs: Mapping[str, Literal[-1, 0, 1]] | None = None,
    n_penalties: int = 100,
    min_ratio: float | None = None,
    l1_ratio: float = 0.5,
    standardize_response: bool = True,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: None = None,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> ElasticNetFit:
    """The elastic net: a mix of the lasso's penalty and ridge's.

    Parameters
    ----------
    formula : str
        The model, such as "log(y) ~ x + a*b".
    data : table
        A pandas, polars, Arrow or Dask table, a mapping of arrays, a path, or the result of `scan` or `matrix`.
    cv : a whole number or None, default 10
        How many folds to cross-validate on. It lies in [2, 10000].
    cv_groups : a column, an expression or an array, default None
        Keep the rows of each of these groups in one fold.
    cv_time : a column, an expression or an array, default None
        Predict each fold from the rows earlier in this column.
    cv_ordered : True or False, default False
        Predict each fold from the rows above it, or earlier in time=.
    rule : 'min', '1se', default 'min'
        Take the least error, or the simplest model within one SE of it.
    family : 'gaussian', 'binomial', 'poisson', 'quasibinomial', 'quasipoisson', 'negative_binomial', 'gamma', 'inverse_gaussian', 'tweedie' or None, default 'gaussian'
        The distribution of the response.
    link : 'identity', 'log', 'logit', 'probit', 'cloglog', 'inverse', 'inverse_squared', 'sqrt' or None, default None
        The function of the mean that is linear; by default the family's usual one.
    power : a number or None, default None
        For tweedie, the power of the mean in the variance. It lies in [1, 10].
    penalty : a number or a list or None, default None
        The penalty, or several to choose from; by default, chosen by cross-validation. It lies in [0,
        1e250].
    standardize : True or False, default True
        Apply the penalty to columns of unit variance.
    penalty_factors : a mapping or a list or None, default None
        Multiply a term's penalty: 0 leaves it free, and inf leaves it out. It lies in [0, inf].
    positive : True or False, default False
        Allow no negative coefficient but the intercept.
    signs : a mapping or None, default None
        The sign that a term must have: 1, -1, or 0 for any.
    n_penalties : a whole number, default 100
        How many penalties to choose from. It lies in [2, 10000].
    min_ratio : a number or None, default None
        The smallest of them, as a share of the largest. It lies in (0, 1).
    l1_ratio : a number, default 0.5
        The lasso's share of the penalty; the rest is ridge's. It lies in [0, 1].
    standardize_response : True or False, default True
        With standardize, give the same fit in any units of the response.
    weights : a column, an expression or an array, default None
        Precision weights: a column or an expression.
    counts : a column, an expression or an array, default None
        How many rows each row stands for.
    by : a column, an expression or an array, default None
        Fit one model per group of these columns.
    time : a column, an expression or an array, default None
        The column of dates or numbers that orders the rows.
    panel : a column, an expression or an array, default None
        The columns that tell apart the units followed over time.
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    progress : True or False or None, default None
        Show the progress of long work; by default, on a terminal or in a notebook.
    functions : a mapping from names to functions, default None
        Your own functions for the formula to call, by name.

    Returns
    -------
    ElasticNetFit
        The fit; with `by`, a fit for each group, of which `fit[key]` is one.

    Examples
    --------
    >>> fit = lineal.elastic_net("body_mass_g ~ .", "examples/penguins.csv", l1_ratio=0.5)
    >>> table = fit.tidy()
    """
@overload
def elastic_net(
    formula: str,
    data: Any,
    *,
    cv: int | None = 10,
    cv_groups: str | Sequence[str] | Values | None = None,
    cv_time: str | Sequence[float] | Values | Values | None = None,
    cv_ordered: bool = False,
    rule: Literal['min', '1se'] = 'min',
    family: Literal['gaussian', 'binomial', 'poisson', 'quasibinomial', 'quasipoisson', 'negative_binomial', 'gamma', 'inverse_gaussian', 'tweedie'] | None = 'gaussian',
    link: Literal['identity', 'log', 'logit', 'probit', 'cloglog', 'inverse', 'inverse_squared', 'sqrt'] | None = None,
    power: float | None = None,
    penalty: float | Sequence[float] | Values | None = None,
    standardize: bool = True,
    penalty_factors: Mapping[str, float] | Sequence[float] | Values | None = None,
    positive: bool = False,
    signs: Mapping[str, Literal[-1, 0, 1]] | None = None,
    n_penalties: int = 100,
    min_ratio: float | None = None,
    l1_ratio: float = 0.5,
    standardize_response: bool = True,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: str | Sequence[str] | Values,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> _Groups[ElasticNetFit]: ...

def expanding(
    formula: str,
    data: Any,
    *,
    order: str | None = None,
    min_rows: int | None = None,
    step: int = 1,
    model: str = 'ols',
    **options: Any,
) -> _Windows:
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

@overload
def gam(
    formula: str,
    data: Any,
    *,
    family: Literal['gaussian', 'binomial', 'poisson', 'quasibinomial', 'quasipoisson', 'negative_binomial', 'gamma', 'inverse_gaussian', 'tweedie'] | None = 'gaussian',
    link: Literal['identity', 'log', 'logit', 'probit', 'cloglog', 'inverse', 'inverse_squared', 'sqrt'] | None = None,
    power: float | None = None,
    shrink: bool = True,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: None = None,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> GAMFit:
    """An additive model: smooths such as s(x), s(x, by=g) and te(x, z), whose smoothness REML chooses.

    They may stand beside ordinary terms and random terms, with any family.

    Parameters
    ----------
    formula : str
        The model, such as "log(y) ~ x + a*b".
    data : table
        A pandas, polars, Arrow or Dask table, a mapping of arrays, a path, or the result of `scan` or `matrix`.
    family : 'gaussian', 'binomial', 'poisson', 'quasibinomial', 'quasipoisson', 'negative_binomial', 'gamma', 'inverse_gaussian', 'tweedie' or None, default 'gaussian'
        The distribution of the response.
    link : 'identity', 'log', 'logit', 'probit', 'cloglog', 'inverse', 'inverse_squared', 'sqrt' or None, default None
        The function of the mean that is linear; by default the family's usual one.
    power : a number or None, default None
        For tweedie, the power of the mean in the variance. It lies in [1, 10].
    shrink : True or False, default True
        Let a smooth shrink to nothing, and not only to a line, unless it names its knots.
    weights : a column, an expression or an array, default None
        Precision weights: a column or an expression.
    counts : a column, an expression or an array, default None
        How many rows each row stands for.
    by : a column, an expression or an array, default None
        Fit one model per group of these columns.
    time : a column, an expression or an array, default None
        The column of dates or numbers that orders the rows.
    panel : a column, an expression or an array, default None
        The columns that tell apart the units followed over time.
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    progress : True or False or None, default None
        Show the progress of long work; by default, on a terminal or in a notebook.
    functions : a mapping from names to functions, default None
        Your own functions for the formula to call, by name.

    Returns
    -------
    GAMFit
        The fit; with `by`, a fit for each group, of which `fit[key]` is one.

    Examples
    --------
    >>> fit = lineal.gam("body_mass_g ~ s(bill_length_mm) + species", "examples/penguins.csv")
    >>> tests = fit.anova()
    """
@overload
def gam(
    formula: str,
    data: Any,
    *,
    family: Literal['gaussian', 'binomial', 'poisson', 'quasibinomial', 'quasipoisson', 'negative_binomial', 'gamma', 'inverse_gaussian', 'tweedie'] | None = 'gaussian',
    link: Literal['identity', 'log', 'logit', 'probit', 'cloglog', 'inverse', 'inverse_squared', 'sqrt'] | None = None,
    power: float | None = None,
    shrink: bool = True,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: str | Sequence[str] | Values,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> _Groups[GAMFit]: ...

@overload
def glm(
    formula: str,
    data: Any,
    *,
    cov: Literal['classical', 'HC0', 'HC1', 'HC2', 'HC3', 'HAC', 'NW', 'CR1', 'CR2', 'bootstrap', 'wild'] | None = None,
    cluster: str | Sequence[str] | Values | None = None,
    lags: int | None = None,
    draws: int | None = None,
    sampling_weights: str | Sequence[float] | Values | Values | None = None,
    strata: str | Sequence[str] | Values | None = None,
    family: Literal['gaussian', 'binomial', 'poisson', 'quasibinomial', 'quasipoisson', 'negative_binomial', 'gamma', 'inverse_gaussian', 'tweedie'] | None = None,
    link: Literal['identity', 'log', 'logit', 'probit', 'cloglog', 'inverse', 'inverse_squared', 'sqrt'] | None = None,
    power: float | None = None,
    absorb: str | Sequence[str] | Values | None = None,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: None = None,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> GLMFit:
    """A generalised linear model, for yes-or-no, count and skewed responses.

    Parameters
    ----------
    formula : str
        The model, such as "log(y) ~ x + a*b".
    data : table
        A pandas, polars, Arrow or Dask table, a mapping of arrays, a path, or the result of `scan` or `matrix`.
    cov : 'classical', 'HC0', 'HC1', 'HC2', 'HC3', 'HAC', 'NW', 'CR1', 'CR2', 'bootstrap', 'wild' or None, default None
        The kind of standard errors; by default, what suits the options.
    cluster : a column, an expression or an array, default None
        One or two columns within whose groups errors correlate.
    lags : a whole number or None, default None
        For HAC, use Newey-West errors with so many lags. It lies in [0, inf).
    draws : a whole number or None, default None
        For the bootstraps, how many; by default 999. It lies in [2, 1000000].
    sampling_weights : a column, an expression or an array, default None
        For a survey, how many each row represents.
    strata : a column, an expression or an array, default None
        For a survey, the strata; cluster names its primary units.
    family : 'gaussian', 'binomial', 'poisson', 'quasibinomial', 'quasipoisson', 'negative_binomial', 'gamma', 'inverse_gaussian', 'tweedie' or None, default None
        The distribution of the response.
    link : 'identity', 'log', 'logit', 'probit', 'cloglog', 'inverse', 'inverse_squared', 'sqrt' or None, default None
        The function of the mean that is linear; by default the family's usual one.
    power : a number or None, default None
        For tweedie, the power of the mean in the variance. It lies in [1, 10].
    absorb : a column, an expression or an array, default None
        Factors to project out, as in y ~ x | a + b.
    weights : a column, an expression or an array, default None
        Precision weights: a column or an expression.
    counts : a column, an expression or an array, default None
        How many rows each row stands for.
    by : a column, an expression or an array, default None
        Fit one model per group of these columns.
    time : a column, an expression or an array, default None
        The column of dates or numbers that orders the rows.
    panel : a column, an expression or an array, default None
        The columns that tell apart the units followed over time.
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    progress : True or False or None, default None
        Show the progress of long work; by default, on a terminal or in a notebook.
    functions : a mapping from names to functions, default None
        Your own functions for the formula to call, by name.

    Returns
    -------
    GLMFit
        The fit; with `by`, a fit for each group, of which `fit[key]` is one.

    Examples
    --------
    >>> fit = lineal.glm("sex ~ body_mass_g + species", "examples/penguins.csv", family="binomial")
    >>> fit.tidy(exponentiate=True)["term"].to_list()
    ['Intercept', 'body_mass_g', 'species[Chinstrap]', 'species[Gentoo]']
    """
@overload
def glm(
    formula: str,
    data: Any,
    *,
    cov: Literal['classical', 'HC0', 'HC1', 'HC2', 'HC3', 'HAC', 'NW', 'CR1', 'CR2', 'bootstrap', 'wild'] | None = None,
    cluster: str | Sequence[str] | Values | None = None,
    lags: int | None = None,
    draws: int | None = None,
    sampling_weights: str | Sequence[float] | Values | Values | None = None,
    strata: str | Sequence[str] | Values | None = None,
    family: Literal['gaussian', 'binomial', 'poisson', 'quasibinomial', 'quasipoisson', 'negative_binomial', 'gamma', 'inverse_gaussian', 'tweedie'] | None = None,
    link: Literal['identity', 'log', 'logit', 'probit', 'cloglog', 'inverse', 'inverse_squared', 'sqrt'] | None = None,
    power: float | None = None,
    absorb: str | Sequence[str] | Values | None = None,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: str | Sequence[str] | Values,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> _Groups[GLMFit]: ...

@overload
def gls(
    formula: str,
    data: Any,
    *,
    reml: bool = True,
    df: Literal['satterthwaite', 'kenward-roger'] | None = None,
    variance_by: str | Sequence[str] | Values | None = None,
    variance_power: str | Sequence[float] | Values | Values | None = None,
    cluster: str | Sequence[str] | Values | None = None,
    cov: Literal['CR1', 'CR2'] | None = None,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: None = None,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> GLSFit:
    """Generalised least squares, for residuals that correlate, as in us(visit | subject), or have unequal variances.

    Parameters
    ----------
    formula : str
        The model, such as "log(y) ~ x + a*b".
    data : table
        A pandas, polars, Arrow or Dask table, a mapping of arrays, a path, or the result of `scan` or `matrix`.
    reml : True or False, default True
        Restricted maximum likelihood; without it, maximum likelihood.
    df : 'satterthwaite', 'kenward-roger' or None, default None
        How tests allow for a small sample; by default Kenward-Roger with few groups, and else
        Satterthwaite.
    variance_by : a column, an expression or an array, default None
        A column with a residual variance for each level.
    variance_power : a column, an expression or an array, default None
        The residual SD is a power of this column.
    cluster : a column, an expression or an array, default None
        A column whose groups give robust standard errors.
    cov : 'CR1', 'CR2' or None, default None
        With cluster, the kind of standard errors; by default CR2.
    weights : a column, an expression or an array, default None
        Precision weights: a column or an expression.
    counts : a column, an expression or an array, default None
        How many rows each row stands for.
    by : a column, an expression or an array, default None
        Fit one model per group of these columns.
    time : a column, an expression or an array, default None
        The column of dates or numbers that orders the rows.
    panel : a column, an expression or an array, default None
        The columns that tell apart the units followed over time.
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    progress : True or False or None, default None
        Show the progress of long work; by default, on a terminal or in a notebook.
    functions : a mapping from names to functions, default None
        Your own functions for the formula to call, by name.

    Returns
    -------
    GLSFit
        The fit; with `by`, a fit for each group, of which `fit[key]` is one.

    Examples
    --------
    >>> fit = lineal.gls("body_mass_g ~ species", "examples/penguins.csv", variance_by="species")
    >>> fit.variances()["sd_or_correlation"].round().to_list()
    [459.0, 384.0, 504.0]
    """
@overload
def gls(
    formula: str,
    data: Any,
    *,
    reml: bool = True,
    df: Literal['satterthwaite', 'kenward-roger'] | None = None,
    variance_by: str | Sequence[str] | Values | None = None,
    variance_power: str | Sequence[float] | Values | Values | None = None,
    cluster: str | Sequence[str] | Values | None = None,
    cov: Literal['CR1', 'CR2'] | None = None,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: str | Sequence[str] | Values,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> _Groups[GLSFit]: ...

@overload
def iv(
    formula: str,
    data: Any,
    *,
    cov: Literal['classical', 'HC0', 'HC1', 'HC2', 'HC3', 'HAC', 'NW', 'CR1', 'CR2', 'bootstrap', 'wild'] | None = None,
    cluster: str | Sequence[str] | Values | None = None,
    lags: int | None = None,
    draws: int | None = None,
    sampling_weights: str | Sequence[float] | Values | Values | None = None,
    strata: str | Sequence[str] | Values | None = None,
    method: Literal['2sls', 'liml'] = '2sls',
    absorb: str | Sequence[str] | Values | None = None,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: None = None,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> IVFit:
    """Instrumental variables, for a formula `y ~ exogenous | absorbed | endogenous ~ instruments`.

    Parameters
    ----------
    formula : str
        The model, such as "log(y) ~ x + a*b".
    data : table
        A pandas, polars, Arrow or Dask table, a mapping of arrays, a path, or the result of `scan` or `matrix`.
    cov : 'classical', 'HC0', 'HC1', 'HC2', 'HC3', 'HAC', 'NW', 'CR1', 'CR2', 'bootstrap', 'wild' or None, default None
        The kind of standard errors; by default, what suits the options.
    cluster : a column, an expression or an array, default None
        One or two columns within whose groups errors correlate.
    lags : a whole number or None, default None
        For HAC, use Newey-West errors with so many lags. It lies in [0, inf).
    draws : a whole number or None, default None
        For the bootstraps, how many; by default 999. It lies in [2, 1000000].
    sampling_weights : a column, an expression or an array, default None
        For a survey, how many each row represents.
    strata : a column, an expression or an array, default None
        For a survey, the strata; cluster names its primary units.
    method : '2sls', 'liml', default '2sls'
        Two-stage least squares, or limited-information likelihood.
    absorb : a column, an expression or an array, default None
        Factors to project out, as in y ~ x | a + b | d ~ z.
    weights : a column, an expression or an array, default None
        Precision weights: a column or an expression.
    counts : a column, an expression or an array, default None
        How many rows each row stands for.
    by : a column, an expression or an array, default None
        Fit one model per group of these columns.
    time : a column, an expression or an array, default None
        The column of dates or numbers that orders the rows.
    panel : a column, an expression or an array, default None
        The columns that tell apart the units followed over time.
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    progress : True or False or None, default None
        Show the progress of long work; by default, on a terminal or in a notebook.
    functions : a mapping from names to functions, default None
        Your own functions for the formula to call, by name.

    Returns
    -------
    IVFit
        The fit; with `by`, a fit for each group, of which `fit[key]` is one.

    Examples
    --------
    >>> fit = lineal.iv("body_mass_g ~ sex | flipper_length_mm ~ species", "examples/penguins.csv", cov="HC1")
    >>> fit.first_stage()["term"].to_list()
    ['flipper_length_mm']
    """
@overload
def iv(
    formula: str,
    data: Any,
    *,
    cov: Literal['classical', 'HC0', 'HC1', 'HC2', 'HC3', 'HAC', 'NW', 'CR1', 'CR2', 'bootstrap', 'wild'] | None = None,
    cluster: str | Sequence[str] | Values | None = None,
    lags: int | None = None,
    draws: int | None = None,
    sampling_weights: str | Sequence[float] | Values | Values | None = None,
    strata: str | Sequence[str] | Values | None = None,
    method: Literal['2sls', 'liml'] = '2sls',
    absorb: str | Sequence[str] | Values | None = None,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: str | Sequence[str] | Values,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> _Groups[IVFit]: ...

@overload
def lasso(
    formula: str,
    data: Any,
    *,
    cv: int | None = 10,
    cv_groups: str | Sequence[str] | Values | None = None,
    cv_time: str | Sequence[float] | Values | Values | None = None,
    cv_ordered: bool = False,
    rule: Literal['min', '1se'] = 'min',
    family: Literal['gaussian', 'binomial', 'poisson', 'quasibinomial', 'quasipoisson', 'negative_binomial', 'gamma', 'inverse_gaussian', 'tweedie'] | None = 'gaussian',
    link: Literal['identity', 'log', 'logit', 'probit', 'cloglog', 'inverse', 'inverse_squared', 'sqrt'] | None = None,
    power: float | None = None,
    penalty: float | Sequence[float] | Values | None = None,
    standardize: bool = True,
    penalty_factors: Mapping[str, float] | Sequence[float] | Values | None = None,
    positive: bool = False,
    signs: Mapping[str, Literal[-1, 0, 1]] | None = None,
    n_penalties: int = 100,
    min_ratio: float | None = None,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: None = None,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> LassoFit:
    """The lasso: the least RSS/2n + penalty·‖β‖₁.

    Parameters
    ----------
    formula : str
        The model, such as "log(y) ~ x + a*b".
    data : table
        A pandas, polars, Arrow or Dask table, a mapping of arrays, a path, or the result of `scan` or `matrix`.
    cv : a whole number or None, default 10
        How many folds to cross-validate on. It lies in [2, 10000].
    cv_groups : a column, an expression or an array, default None
        Keep the rows of each of these groups in one fold.
    cv_time : a column, an expression or an array, default None
        Predict each fold from the rows earlier in this column.
    cv_ordered : True or False, default False
        Predict each fold from the rows above it, or earlier in time=.
    rule : 'min', '1se', default 'min'
        Take the least error, or the simplest model within one SE of it.
    family : 'gaussian', 'binomial', 'poisson', 'quasibinomial', 'quasipoisson', 'negative_binomial', 'gamma', 'inverse_gaussian', 'tweedie' or None, default 'gaussian'
        The distribution of the response.
    link : 'identity', 'log', 'logit', 'probit', 'cloglog', 'inverse', 'inverse_squared', 'sqrt' or None, default None
        The function of the mean that is linear; by default the family's usual one.
    power : a number or None, default None
        For tweedie, the power of the mean in the variance. It lies in [1, 10].
    penalty : a number or a list or None, default None
        The penalty, or several to choose from; by default, chosen by cross-validation. It lies in [0,
        1e250].
    standardize : True or False, default True
        Apply the penalty to columns of unit variance.
    penalty_factors : a mapping or a list or None, default None
        Multiply a term's penalty: 0 leaves it free, and inf leaves it out. It lies in [0, inf].
    positive : True or False, default False
        Allow no negative coefficient but the intercept.
    signs : a mapping or None, default None
        The sign that a term must have: 1, -1, or 0 for any.
    n_penalties : a whole number, default 100
        How many penalties to choose from. It lies in [2, 10000].
    min_ratio : a number or None, default None
        The smallest of them, as a share of the largest. It lies in (0, 1).
    weights : a column, an expression or an array, default None
        Precision weights: a column or an expression.
    counts : a column, an expression or an array, default None
        How many rows each row stands for.
    by : a column, an expression or an array, default None
        Fit one model per group of these columns.
    time : a column, an expression or an array, default None
        The column of dates or numbers that orders the rows.
    panel : a column, an expression or an array, default None
        The columns that tell apart the units followed over time.
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    progress : True or False or None, default None
        Show the progress of long work; by default, on a terminal or in a notebook.
    functions : a mapping from names to functions, default None
        Your own functions for the formula to call, by name.

    Returns
    -------
    LassoFit
        The fit; with `by`, a fit for each group, of which `fit[key]` is one.

    Examples
    --------
    >>> fit = lineal.lasso("body_mass_g ~ .", "examples/penguins.csv", rule="1se")
    >>> table = fit.path()
    """
@overload
def lasso(
    formula: str,
    data: Any,
    *,
    cv: int | None = 10,
    cv_groups: str | Sequence[str] | Values | None = None,
    cv_time: str | Sequence[float] | Values | Values | None = None,
    cv_ordered: bool = False,
    rule: Literal['min', '1se'] = 'min',
    family: Literal['gaussian', 'binomial', 'poisson', 'quasibinomial', 'quasipoisson', 'negative_binomial', 'gamma', 'inverse_gaussian', 'tweedie'] | None = 'gaussian',
    link: Literal['identity', 'log', 'logit', 'probit', 'cloglog', 'inverse', 'inverse_squared', 'sqrt'] | None = None,
    power: float | None = None,
    penalty: float | Sequence[float] | Values | None = None,
    standardize: bool = True,
    penalty_factors: Mapping[str, float] | Sequence[float] | Values | None = None,
    positive: bool = False,
    signs: Mapping[str, Literal[-1, 0, 1]] | None = None,
    n_penalties: int = 100,
    min_ratio: float | None = None,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: str | Sequence[str] | Values,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> _Groups[LassoFit]: ...

def load(
    path: str | os.PathLike[str],
) -> _AnyFit:
    """A model that `save` wrote. Nothing in the file is run as code.

    Parameters
    ----------
    path : str or path
        The model's file.

    Returns
    -------
    Fit
        It predicts and gives its tables as before. Methods that read rows, such as `check`, need `data`.

    Examples
    --------
    >>> lineal.ols("body_mass_g ~ flipper_length_mm", "examples/penguins.csv").save("mass.json")
    >>> lineal.load("mass.json").formula
    'body_mass_g ~ flipper_length_mm'
    """

@overload
def local(
    formula: str,
    data: Any,
    *,
    bands: Literal['corrected', 'plain'] = 'corrected',
    autocorrelation: bool = True,
    bandwidth: float | Sequence[float] | Values | None = None,
    degree: int = 1,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: None = None,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> LocalFit:
    """Local polynomial regression with Gaussian weights, exact at every point.

    Parameters
    ----------
    formula : str
        The model, such as "log(y) ~ x + a*b".
    data : table
        A pandas, polars, Arrow or Dask table, a mapping of arrays, a path, or the result of `scan` or `matrix`.
    bands : 'corrected', 'plain', default 'corrected'
        Whether confidence bands allow for the bias of smoothing.
    autocorrelation : True or False, default True
        Allow for errors that correlate in the order of a single predictor.
    bandwidth : a number or a list or None, default None
        The SD of the Gaussian weights in the predictors' units, or one per predictor; by default by
        leave-one-out. It lies in [1e-100, 1e100].
    degree : a whole number, default 1
        Of the local polynomial: 0, 1 or 2. It lies in [0, 2].
    weights : a column, an expression or an array, default None
        Precision weights: a column or an expression.
    counts : a column, an expression or an array, default None
        How many rows each row stands for.
    by : a column, an expression or an array, default None
        Fit one model per group of these columns.
    time : a column, an expression or an array, default None
        The column of dates or numbers that orders the rows.
    panel : a column, an expression or an array, default None
        The columns that tell apart the units followed over time.
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    progress : True or False or None, default None
        Show the progress of long work; by default, on a terminal or in a notebook.
    functions : a mapping from names to functions, default None
        Your own functions for the formula to call, by name.

    Returns
    -------
    LocalFit
        The fit; with `by`, a fit for each group, of which `fit[key]` is one.

    Examples
    --------
    >>> fit = lineal.local("body_mass_g ~ flipper_length_mm", "examples/penguins.csv")
    >>> table = fit.predict({"flipper_length_mm": [190, 215]}, interval="confidence")
    """
@overload
def local(
    formula: str,
    data: Any,
    *,
    bands: Literal['corrected', 'plain'] = 'corrected',
    autocorrelation: bool = True,
    bandwidth: float | Sequence[float] | Values | None = None,
    degree: int = 1,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: str | Sequence[str] | Values,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> _Groups[LocalFit]: ...

@overload
def loess(
    formula: str,
    data: Any,
    *,
    bands: Literal['corrected', 'plain'] = 'corrected',
    autocorrelation: bool = True,
    span: float | None = None,
    degree: int = 2,
    robust: bool = False,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: None = None,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> LoessFit:
    """LOESS: local polynomials on the nearest rows, exact at every point.

    Parameters
    ----------
    formula : str
        The model, such as "log(y) ~ x + a*b".
    data : table
        A pandas, polars, Arrow or Dask table, a mapping of arrays, a path, or the result of `scan` or `matrix`.
    bands : 'corrected', 'plain', default 'corrected'
        Whether confidence bands allow for the bias of smoothing.
    autocorrelation : True or False, default True
        Allow for errors that correlate in the order of a single predictor.
    span : a number or None, default None
        The share of the rows in each window; by default by leave-one-out. It lies in (0, 1e6].
    degree : a whole number, default 2
        Of the local polynomial: 0, 1 or 2. It lies in [0, 2].
    robust : True or False, default False
        Give rows with large residuals less weight, or none.
    weights : a column, an expression or an array, default None
        Precision weights: a column or an expression.
    counts : a column, an expression or an array, default None
        How many rows each row stands for.
    by : a column, an expression or an array, default None
        Fit one model per group of these columns.
    time : a column, an expression or an array, default None
        The column of dates or numbers that orders the rows.
    panel : a column, an expression or an array, default None
        The columns that tell apart the units followed over time.
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    progress : True or False or None, default None
        Show the progress of long work; by default, on a terminal or in a notebook.
    functions : a mapping from names to functions, default None
        Your own functions for the formula to call, by name.

    Returns
    -------
    LoessFit
        The fit; with `by`, a fit for each group, of which `fit[key]` is one.

    Examples
    --------
    >>> fit = lineal.loess("body_mass_g ~ flipper_length_mm", "examples/penguins.csv", span=0.5)
    >>> table = fit.predict({"flipper_length_mm": [190, 215]})
    """
@overload
def loess(
    formula: str,
    data: Any,
    *,
    bands: Literal['corrected', 'plain'] = 'corrected',
    autocorrelation: bool = True,
    span: float | None = None,
    degree: int = 2,
    robust: bool = False,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: str | Sequence[str] | Values,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> _Groups[LoessFit]: ...

@overload
def mixed(
    formula: str,
    data: Any,
    *,
    reml: bool = True,
    df: Literal['satterthwaite', 'kenward-roger'] = 'satterthwaite',
    variance_by: str | Sequence[str] | Values | None = None,
    variance_power: str | Sequence[float] | Values | Values | None = None,
    cluster: str | Sequence[str] | Values | None = None,
    cov: Literal['CR1', 'CR2'] | None = None,
    inference: Literal['calibrated', 'lme4'] = 'calibrated',
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: None = None,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> MixedFit:
    """A multilevel model, with random terms such as (x | group), by REML or ML.

    Parameters
    ----------
    formula : str
        The model, such as "log(y) ~ x + a*b".
    data : table
        A pandas, polars, Arrow or Dask table, a mapping of arrays, a path, or the result of `scan` or `matrix`.
    reml : True or False, default True
        Restricted maximum likelihood; without it, maximum likelihood.
    df : 'satterthwaite', 'kenward-roger', default 'satterthwaite'
        How tests allow for a small sample.
    variance_by : a column, an expression or an array, default None
        A column with a residual variance for each level.
    variance_power : a column, an expression or an array, default None
        The residual SD is a power of this column.
    cluster : a column, an expression or an array, default None
        A column whose groups give robust standard errors.
    cov : 'CR1', 'CR2' or None, default None
        With cluster, the kind of standard errors; by default CR2.
    inference : 'calibrated', 'lme4', default 'calibrated'
        With lme4, profiles use ML, groups' means take the variances as known, and type 2 is lmerTest's.
    weights : a column, an expression or an array, default None
        Precision weights: a column or an expression.
    counts : a column, an expression or an array, default None
        How many rows each row stands for.
    by : a column, an expression or an array, default None
        Fit one model per group of these columns.
    time : a column, an expression or an array, default None
        The column of dates or numbers that orders the rows.
    panel : a column, an expression or an array, default None
        The columns that tell apart the units followed over time.
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    progress : True or False or None, default None
        Show the progress of long work; by default, on a terminal or in a notebook.
    functions : a mapping from names to functions, default None
        Your own functions for the formula to call, by name.

    Returns
    -------
    MixedFit
        The fit; with `by`, a fit for each group, of which `fit[key]` is one.

    Examples
    --------
    >>> fit = lineal.mixed("body_mass_g ~ sex + (1 | species)", "examples/penguins.csv")
    >>> table = fit.variances()
    """
@overload
def mixed(
    formula: str,
    data: Any,
    *,
    reml: bool = True,
    df: Literal['satterthwaite', 'kenward-roger'] = 'satterthwaite',
    variance_by: str | Sequence[str] | Values | None = None,
    variance_power: str | Sequence[float] | Values | Values | None = None,
    cluster: str | Sequence[str] | Values | None = None,
    cov: Literal['CR1', 'CR2'] | None = None,
    inference: Literal['calibrated', 'lme4'] = 'calibrated',
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: str | Sequence[str] | Values,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> _Groups[MixedFit]: ...

@overload
def ols(
    formula: str,
    data: Any,
    *,
    cov: Literal['classical', 'HC0', 'HC1', 'HC2', 'HC3', 'HAC', 'NW', 'CR1', 'CR2', 'bootstrap', 'wild'] | None = None,
    cluster: str | Sequence[str] | Values | None = None,
    lags: int | None = None,
    draws: int | None = None,
    sampling_weights: str | Sequence[float] | Values | Values | None = None,
    strata: str | Sequence[str] | Values | None = None,
    absorb: str | Sequence[str] | Values | None = None,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: None = None,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> OLSFit:
    """Least squares, which is also Gaussian maximum likelihood.

    Parameters
    ----------
    formula : str
        The model, such as "log(y) ~ x + a*b".
    data : table
        A pandas, polars, Arrow or Dask table, a mapping of arrays, a path, or the result of `scan` or `matrix`.
    cov : 'classical', 'HC0', 'HC1', 'HC2', 'HC3', 'HAC', 'NW', 'CR1', 'CR2', 'bootstrap', 'wild' or None, default None
        The kind of standard errors; by default, what suits the options.
    cluster : a column, an expression or an array, default None
        One or two columns within whose groups errors correlate.
    lags : a whole number or None, default None
        For HAC, use Newey-West errors with so many lags. It lies in [0, inf).
    draws : a whole number or None, default None
        For the bootstraps, how many; by default 999. It lies in [2, 1000000].
    sampling_weights : a column, an expression or an array, default None
        For a survey, how many each row represents.
    strata : a column, an expression or an array, default None
        For a survey, the strata; cluster names its primary units.
    absorb : a column, an expression or an array, default None
        Factors to project out, as in y ~ x | a + b.
    weights : a column, an expression or an array, default None
        Precision weights: a column or an expression.
    counts : a column, an expression or an array, default None
        How many rows each row stands for.
    by : a column, an expression or an array, default None
        Fit one model per group of these columns.
    time : a column, an expression or an array, default None
        The column of dates or numbers that orders the rows.
    panel : a column, an expression or an array, default None
        The columns that tell apart the units followed over time.
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    progress : True or False or None, default None
        Show the progress of long work; by default, on a terminal or in a notebook.
    functions : a mapping from names to functions, default None
        Your own functions for the formula to call, by name.

    Returns
    -------
    OLSFit
        The fit; with `by`, a fit for each group, of which `fit[key]` is one.

    Examples
    --------
    >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv", cov="HC3")
    >>> table = fit.tidy()
    """
@overload
def ols(
    formula: str,
    data: Any,
    *,
    cov: Literal['classical', 'HC0', 'HC1', 'HC2', 'HC3', 'HAC', 'NW', 'CR1', 'CR2', 'bootstrap', 'wild'] | None = None,
    cluster: str | Sequence[str] | Values | None = None,
    lags: int | None = None,
    draws: int | None = None,
    sampling_weights: str | Sequence[float] | Values | Values | None = None,
    strata: str | Sequence[str] | Values | None = None,
    absorb: str | Sequence[str] | Values | None = None,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: str | Sequence[str] | Values,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> _Groups[OLSFit]: ...

@overload
def pls(
    formula: str,
    data: Any,
    *,
    cv: int | None = 10,
    cv_groups: str | Sequence[str] | Values | None = None,
    cv_time: str | Sequence[float] | Values | Values | None = None,
    cv_ordered: bool = False,
    rule: Literal['min', '1se'] = 'min',
    components: int | None = None,
    max_components: int = 30,
    standardize: bool = True,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: None = None,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> PLSFit:
    """Partial least squares, for one response or several.

    Parameters
    ----------
    formula : str
        The model, such as "log(y) ~ x + a*b".
    data : table
        A pandas, polars, Arrow or Dask table, a mapping of arrays, a path, or the result of `scan` or `matrix`.
    cv : a whole number or None, default 10
        How many folds to cross-validate on. It lies in [2, 10000].
    cv_groups : a column, an expression or an array, default None
        Keep the rows of each of these groups in one fold.
    cv_time : a column, an expression or an array, default None
        Predict each fold from the rows earlier in this column.
    cv_ordered : True or False, default False
        Predict each fold from the rows above it, or earlier in time=.
    rule : 'min', '1se', default 'min'
        Take the least error, or the simplest model within one SE of it.
    components : a whole number or None, default None
        How many components; by default, cross-validated. It lies in [1, inf).
    max_components : a whole number, default 30
        The most components that cross-validation tries. It lies in [1, inf).
    standardize : True or False, default True
        Scale the predictors, and several responses, to unit variance.
    weights : a column, an expression or an array, default None
        Precision weights: a column or an expression.
    counts : a column, an expression or an array, default None
        How many rows each row stands for.
    by : a column, an expression or an array, default None
        Fit one model per group of these columns.
    time : a column, an expression or an array, default None
        The column of dates or numbers that orders the rows.
    panel : a column, an expression or an array, default None
        The columns that tell apart the units followed over time.
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    progress : True or False or None, default None
        Show the progress of long work; by default, on a terminal or in a notebook.
    functions : a mapping from names to functions, default None
        Your own functions for the formula to call, by name.

    Returns
    -------
    PLSFit
        The fit; with `by`, a fit for each group, of which `fit[key]` is one.

    Examples
    --------
    >>> fit = lineal.pls("body_mass_g ~ .", "examples/penguins.csv", components=2)
    >>> table = fit.vip()
    """
@overload
def pls(
    formula: str,
    data: Any,
    *,
    cv: int | None = 10,
    cv_groups: str | Sequence[str] | Values | None = None,
    cv_time: str | Sequence[float] | Values | Values | None = None,
    cv_ordered: bool = False,
    rule: Literal['min', '1se'] = 'min',
    components: int | None = None,
    max_components: int = 30,
    standardize: bool = True,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: str | Sequence[str] | Values,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> _Groups[PLSFit]: ...

@overload
def quantile(
    formula: str,
    data: Any,
    *,
    cov: Literal['adaptive', 'nid', 'kernel', 'bootstrap', 'HC0', 'HC1', 'HAC', 'NW'] | None = 'adaptive',
    cluster: str | Sequence[str] | Values | None = None,
    lags: int | None = None,
    draws: int = 200,
    tau: float | Sequence[float] | Values = 0.5,
    penalty: float = 0.0,
    standardize: bool = True,
    sort: bool = True,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: None = None,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> QuantileFit:
    """Exact quantile regression; at tau=0.5, least absolute deviations.

    Parameters
    ----------
    formula : str
        The model, such as "log(y) ~ x + a*b".
    data : table
        A pandas, polars, Arrow or Dask table, a mapping of arrays, a path, or the result of `scan` or `matrix`.
    cov : 'adaptive', 'nid', 'kernel', 'bootstrap', 'HC0', 'HC1', 'HAC', 'NW' or None, default 'adaptive'
        How to estimate standard errors, if at all.
    cluster : a column, an expression or an array, default None
        One or two columns within whose groups errors correlate.
    lags : a whole number or None, default None
        For HAC, use Newey-West errors with so many lags. It lies in [0, inf).
    draws : a whole number, default 200
        How many bootstrap draws to take. It lies in [2, 1000000].
    tau : a number or a list, default 0.5
        The quantile to fit, or several. It lies in (0, 1).
    penalty : a number, default 0.0
        Times the sum of the slopes' sizes, added to the mean loss. It lies in [0, inf).
    standardize : True or False, default True
        Apply the penalty to columns of unit variance.
    sort : True or False, default True
        Sort a row's predictions where the quantiles cross.
    weights : a column, an expression or an array, default None
        Precision weights: a column or an expression.
    counts : a column, an expression or an array, default None
        How many rows each row stands for.
    by : a column, an expression or an array, default None
        Fit one model per group of these columns.
    time : a column, an expression or an array, default None
        The column of dates or numbers that orders the rows.
    panel : a column, an expression or an array, default None
        The columns that tell apart the units followed over time.
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    progress : True or False or None, default None
        Show the progress of long work; by default, on a terminal or in a notebook.
    functions : a mapping from names to functions, default None
        Your own functions for the formula to call, by name.

    Returns
    -------
    QuantileFit
        The fit; with `by`, a fit for each group, of which `fit[key]` is one.

    Examples
    --------
    >>> fit = lineal.quantile("body_mass_g ~ flipper_length_mm", "examples/penguins.csv", tau=[0.1, 0.5, 0.9])
    >>> table = fit.tidy()
    """
@overload
def quantile(
    formula: str,
    data: Any,
    *,
    cov: Literal['adaptive', 'nid', 'kernel', 'bootstrap', 'HC0', 'HC1', 'HAC', 'NW'] | None = 'adaptive',
    cluster: str | Sequence[str] | Values | None = None,
    lags: int | None = None,
    draws: int = 200,
    tau: float | Sequence[float] | Values = 0.5,
    penalty: float = 0.0,
    standardize: bool = True,
    sort: bool = True,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: str | Sequence[str] | Values,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> _Groups[QuantileFit]: ...

@overload
def ridge(
    formula: str,
    data: Any,
    *,
    cv: int | None = None,
    cv_groups: str | Sequence[str] | Values | None = None,
    cv_time: str | Sequence[float] | Values | Values | None = None,
    cv_ordered: bool = False,
    rule: Literal['min', '1se'] = 'min',
    family: Literal['gaussian', 'binomial', 'poisson', 'quasibinomial', 'quasipoisson', 'negative_binomial', 'gamma', 'inverse_gaussian', 'tweedie'] | None = 'gaussian',
    link: Literal['identity', 'log', 'logit', 'probit', 'cloglog', 'inverse', 'inverse_squared', 'sqrt'] | None = None,
    power: float | None = None,
    penalty: float | Sequence[float] | Values | None = None,
    standardize: bool = True,
    penalty_factors: Mapping[str, float] | Sequence[float] | Values | None = None,
    positive: bool = False,
    signs: Mapping[str, Literal[-1, 0, 1]] | None = None,
    n_penalties: int = 100,
    min_ratio: float | None = None,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: None = None,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> RidgeFit:
    """Ridge regression: the least RSS + penalty·‖β‖².

    Parameters
    ----------
    formula : str
        The model, such as "log(y) ~ x + a*b".
    data : table
        A pandas, polars, Arrow or Dask table, a mapping of arrays, a path, or the result of `scan` or `matrix`.
    cv : a whole number or None, default None
        How many folds to cross-validate on; by default leave-one-out, or 10 with a family. It lies in
        [2, 10000].
    cv_groups : a column, an expression or an array, default None
        Keep the rows of each of these groups in one fold.
    cv_time : a column, an expression or an array, default None
        Predict each fold from the rows earlier in this column.
    cv_ordered : True or False, default False
        Predict each fold from the rows above it, or earlier in time=.
    rule : 'min', '1se', default 'min'
        Take the least error, or the simplest model within one SE of it.
    family : 'gaussian', 'binomial', 'poisson', 'quasibinomial', 'quasipoisson', 'negative_binomial', 'gamma', 'inverse_gaussian', 'tweedie' or None, default 'gaussian'
        The distribution of the response.
    link : 'identity', 'log', 'logit', 'probit', 'cloglog', 'inverse', 'inverse_squared', 'sqrt' or None, default None
        The function of the mean that is linear; by default the family's usual one.
    power : a number or None, default None
        For tweedie, the power of the mean in the variance. It lies in [1, 10].
    penalty : a number or a list or None, default None
        The penalty, or several to choose from; by default, chosen by cross-validation. It lies in [0,
        1e250].
    standardize : True or False, default True
        Apply the penalty to columns of unit variance.
    penalty_factors : a mapping or a list or None, default None
        Multiply a term's penalty: 0 leaves it free, and inf leaves it out. It lies in [0, inf].
    positive : True or False, default False
        Allow no negative coefficient but the intercept.
    signs : a mapping or None, default None
        The sign that a term must have: 1, -1, or 0 for any.
    n_penalties : a whole number, default 100
        How many penalties to choose from. It lies in [2, 10000].
    min_ratio : a number or None, default None
        The smallest of them, as a share of the largest. It lies in (0, 1).
    weights : a column, an expression or an array, default None
        Precision weights: a column or an expression.
    counts : a column, an expression or an array, default None
        How many rows each row stands for.
    by : a column, an expression or an array, default None
        Fit one model per group of these columns.
    time : a column, an expression or an array, default None
        The column of dates or numbers that orders the rows.
    panel : a column, an expression or an array, default None
        The columns that tell apart the units followed over time.
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    progress : True or False or None, default None
        Show the progress of long work; by default, on a terminal or in a notebook.
    functions : a mapping from names to functions, default None
        Your own functions for the formula to call, by name.

    Returns
    -------
    RidgeFit
        The fit; with `by`, a fit for each group, of which `fit[key]` is one.

    Examples
    --------
    >>> fit = lineal.ridge("body_mass_g ~ .", "examples/penguins.csv")
    >>> table = fit.cv_curve()
    """
@overload
def ridge(
    formula: str,
    data: Any,
    *,
    cv: int | None = None,
    cv_groups: str | Sequence[str] | Values | None = None,
    cv_time: str | Sequence[float] | Values | Values | None = None,
    cv_ordered: bool = False,
    rule: Literal['min', '1se'] = 'min',
    family: Literal['gaussian', 'binomial', 'poisson', 'quasibinomial', 'quasipoisson', 'negative_binomial', 'gamma', 'inverse_gaussian', 'tweedie'] | None = 'gaussian',
    link: Literal['identity', 'log', 'logit', 'probit', 'cloglog', 'inverse', 'inverse_squared', 'sqrt'] | None = None,
    power: float | None = None,
    penalty: float | Sequence[float] | Values | None = None,
    standardize: bool = True,
    penalty_factors: Mapping[str, float] | Sequence[float] | Values | None = None,
    positive: bool = False,
    signs: Mapping[str, Literal[-1, 0, 1]] | None = None,
    n_penalties: int = 100,
    min_ratio: float | None = None,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: str | Sequence[str] | Values,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> _Groups[RidgeFit]: ...

@overload
def robust(
    formula: str,
    data: Any,
    *,
    cov: Literal['HC0', 'HC1', 'HC2', 'HC3', 'HAC', 'NW', 'CR1'] | None = None,
    cluster: str | Sequence[str] | Values | None = None,
    lags: int | None = None,
    draws: int | None = None,
    method: Literal['mm', 'huber'] = 'mm',
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: None = None,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> RobustFit:
    """A fit that outliers cannot move: by default an MM-estimate, which withstands up to half of the rows being wrong.

    The summary names the rows that were set aside, and `augment` gives each row's `robust_weight`.

    Parameters
    ----------
    formula : str
        The model, such as "log(y) ~ x + a*b".
    data : table
        A pandas, polars, Arrow or Dask table, a mapping of arrays, a path, or the result of `scan` or `matrix`.
    cov : 'HC0', 'HC1', 'HC2', 'HC3', 'HAC', 'NW', 'CR1' or None, default None
        The kind of standard errors; by default, what suits the method and the options.
    cluster : a column, an expression or an array, default None
        One or two columns within whose groups errors correlate.
    lags : a whole number or None, default None
        For HAC, use Newey-West errors with so many lags. It lies in [0, inf).
    draws : a whole number or None, default None
        For the bootstraps, how many; by default 999. It lies in [2, 1000000].
    method : 'mm', 'huber', default 'mm'
        Mm withstands wrong predictors too; huber, only wrong responses.
    weights : a column, an expression or an array, default None
        Precision weights: a column or an expression.
    counts : a column, an expression or an array, default None
        How many rows each row stands for.
    by : a column, an expression or an array, default None
        Fit one model per group of these columns.
    time : a column, an expression or an array, default None
        The column of dates or numbers that orders the rows.
    panel : a column, an expression or an array, default None
        The columns that tell apart the units followed over time.
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    progress : True or False or None, default None
        Show the progress of long work; by default, on a terminal or in a notebook.
    functions : a mapping from names to functions, default None
        Your own functions for the formula to call, by name.

    Returns
    -------
    RobustFit
        The fit; with `by`, a fit for each group, of which `fit[key]` is one.

    Examples
    --------
    >>> fit = lineal.robust("y ~ x", {"x": [1, 2, 3, 4, 5, 6, 7, 30], "y": [2.1, 3.9, 6.2, 7.8, 10.1, 12, 13.9, 5]})
    >>> round(fit.coef["x"], 1), fit.augment()["robust_weight"][-1]
    (2.0, 0.0)
    """
@overload
def robust(
    formula: str,
    data: Any,
    *,
    cov: Literal['HC0', 'HC1', 'HC2', 'HC3', 'HAC', 'NW', 'CR1'] | None = None,
    cluster: str | Sequence[str] | Values | None = None,
    lags: int | None = None,
    draws: int | None = None,
    method: Literal['mm', 'huber'] = 'mm',
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: str | Sequence[str] | Values,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> _Groups[RobustFit]: ...

def rolling(
    formula: str,
    data: Any,
    window: int | str,
    *,
    order: str | None = None,
    min_rows: int | None = None,
    step: int = 1,
    model: str = 'ols',
    **options: Any,
) -> _Windows:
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

@overload
def sgd(
    formula: str,
    data: Any,
    *,
    loss: Literal['squared', 'quantile'] = 'squared',
    tau: float = 0.5,
    penalty: float = 0.0,
    learning_rate: float | None = None,
    epochs: int | None = None,
    tolerance: float | None = None,
    batch_size: int | Literal['full'] = 1,
    average: bool = True,
    shuffle: bool = True,
    standardize: bool = True,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: None = None,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> SGDFit:
    """Stochastic gradient descent, for the squared or the quantile loss.

    Parameters
    ----------
    formula : str
        The model, such as "log(y) ~ x + a*b".
    data : table
        A pandas, polars, Arrow or Dask table, a mapping of arrays, a path, or the result of `scan` or `matrix`.
    loss : 'squared', 'quantile', default 'squared'
        What to minimise.
    tau : a number, default 0.5
        The quantile, for the quantile loss. It lies in (0, 1).
    penalty : a number, default 0.0
        Adds this times ‖β‖² to the summed loss, as in ridge. It lies in [0, inf).
    learning_rate : a number or None, default None
        Follow the textbook rule at this constant rate; by default, steps tune themselves. It lies in
        (0, inf).
    epochs : a whole number or None, default None
        How many epochs to run; by default, until convergence. It lies in [1, inf).
    tolerance : a number or None, default None
        Stop within this share of the least loss; by default, 1e-4 or less. It lies in [1e-16, 1).
    batch_size : a whole number or 'full', default 1
        A number of rows for each step, or full. It lies in [1, inf).
    average : True or False, default True
        Take the mean of an epoch's steps rather than its last.
    shuffle : True or False, default True
        Visit the rows in a new random order in each epoch.
    standardize : True or False, default True
        Apply the penalty, and a given learning rate, to columns of unit variance.
    weights : a column, an expression or an array, default None
        Precision weights: a column or an expression.
    counts : a column, an expression or an array, default None
        How many rows each row stands for.
    by : a column, an expression or an array, default None
        Fit one model per group of these columns.
    time : a column, an expression or an array, default None
        The column of dates or numbers that orders the rows.
    panel : a column, an expression or an array, default None
        The columns that tell apart the units followed over time.
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    progress : True or False or None, default None
        Show the progress of long work; by default, on a terminal or in a notebook.
    functions : a mapping from names to functions, default None
        Your own functions for the formula to call, by name.

    Returns
    -------
    SGDFit
        The fit; with `by`, a fit for each group, of which `fit[key]` is one.

    Examples
    --------
    >>> fit = lineal.sgd("body_mass_g ~ flipper_length_mm", "examples/penguins.csv")
    >>> table = fit.history()
    """
@overload
def sgd(
    formula: str,
    data: Any,
    *,
    loss: Literal['squared', 'quantile'] = 'squared',
    tau: float = 0.5,
    penalty: float = 0.0,
    learning_rate: float | None = None,
    epochs: int | None = None,
    tolerance: float | None = None,
    batch_size: int | Literal['full'] = 1,
    average: bool = True,
    shuffle: bool = True,
    standardize: bool = True,
    weights: str | Sequence[float] | Values | Values | None = None,
    counts: str | Sequence[float] | Values | Values | None = None,
    by: str | Sequence[str] | Values,
    time: str | Values | None = None,
    panel: str | Sequence[str] | Values | None = None,
    missing: Literal['drop', 'error', 'fill'] = 'drop',
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> _Groups[SGDFit]: ...
