# Written by scripts/write_stubs.py from the models' options. Do not edit it.
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar, overload

from lineal.options import Values
from lineal.sklearn.estimators import Bayes as _Bayes
from lineal.sklearn.estimators import ElasticNet as _ElasticNet
from lineal.sklearn.estimators import Lasso as _Lasso
from lineal.sklearn.estimators import Local as _Local
from lineal.sklearn.estimators import Loess as _Loess
from lineal.sklearn.estimators import OLS as _OLS
from lineal.sklearn.estimators import PLS as _PLS
from lineal.sklearn.estimators import Quantile as _Quantile
from lineal.sklearn.estimators import Ridge as _Ridge
from lineal.sklearn.estimators import SGD as _SGD
from lineal.sklearn.gam import GAM as _GAM
from lineal.sklearn.glm import GLM as _GLM
from lineal.sklearn.logistic import Logistic as Logistic
from lineal.sklearn.mixed import Mixed as _Mixed
from lineal.sklearn.robust import Robust as _Robust

__all__ = ['GAM', 'GLM', 'OLS', 'PLS', 'SGD', 'Bayes', 'ElasticNet', 'Lasso', 'Local', 'Loess', 'Logistic', 'Mixed', 'Quantile', 'Ridge', 'Robust']

class GAM(_GAM):
    """An additive model. Without a `formula`, every feature with five or more distinct values gets a smooth.

    Parameters
    ----------
    formula : text or None, default None
        The terms, such as 'log(x) + a*b', for an X that may hold text; by default every column.
    family : 'gaussian', 'binomial', 'poisson', 'quasibinomial', 'quasipoisson', 'negative_binomial', 'gamma', 'inverse_gaussian', 'tweedie' or None, default 'gaussian'
        The distribution of the response.
    link : 'identity', 'log', 'logit', 'probit', 'cloglog', 'inverse', 'inverse_squared', 'sqrt' or None, default None
        The function of the mean that is linear; by default the family's usual one.
    power : a number or None, default None
        For tweedie, the power of the mean in the variance. It lies in [1, 10].
    shrink : True or False, default True
        Let a smooth shrink to nothing, and not only to a line, unless it names its knots.
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    """

    def __init__(
        self,
        *,
        formula: str | None = None,
        family: Literal['gaussian', 'binomial', 'poisson', 'quasibinomial', 'quasipoisson', 'negative_binomial', 'gamma', 'inverse_gaussian', 'tweedie'] | None = 'gaussian',
        link: Literal['identity', 'log', 'logit', 'probit', 'cloglog', 'inverse', 'inverse_squared', 'sqrt'] | None = None,
        power: float | None = None,
        shrink: bool = True,
        missing: Literal['drop', 'error', 'fill'] = 'drop',
        seed: int = 0,
        threads: int | None = None,
    ) -> None: ...

class GLM(_GLM):
    """A generalised linear model, by default Gaussian. `predict` gives the mean, and `coef_` is on the link's scale.

    Parameters
    ----------
    fit_intercept : True or False, default True
        Whether the model has an intercept.
    formula : text or None, default None
        The terms, such as 'log(x) + a*b', for an X that may hold text; by default every column.
    cov : 'classical', 'HC0', 'HC1', 'HC2', 'HC3', 'HAC', 'NW', 'CR1', 'CR2', 'bootstrap', 'wild' or None, default None
        The kind of standard errors; by default, what suits the options.
    lags : a whole number or None, default None
        For HAC, use Newey-West errors with so many lags. It lies in [0, inf).
    draws : a whole number or None, default None
        For the bootstraps, how many; by default 999. It lies in [2, 1000000].
    family : 'gaussian', 'binomial', 'poisson', 'quasibinomial', 'quasipoisson', 'negative_binomial', 'gamma', 'inverse_gaussian', 'tweedie' or None, default None
        The distribution of the response.
    link : 'identity', 'log', 'logit', 'probit', 'cloglog', 'inverse', 'inverse_squared', 'sqrt' or None, default None
        The function of the mean that is linear; by default the family's usual one.
    power : a number or None, default None
        For tweedie, the power of the mean in the variance. It lies in [1, 10].
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    """

    def __init__(
        self,
        *,
        fit_intercept: Any = True,
        formula: str | None = None,
        cov: Literal['classical', 'HC0', 'HC1', 'HC2', 'HC3', 'HAC', 'NW', 'CR1', 'CR2', 'bootstrap', 'wild'] | None = None,
        lags: int | None = None,
        draws: int | None = None,
        family: Literal['gaussian', 'binomial', 'poisson', 'quasibinomial', 'quasipoisson', 'negative_binomial', 'gamma', 'inverse_gaussian', 'tweedie'] | None = 'gaussian',
        link: Literal['identity', 'log', 'logit', 'probit', 'cloglog', 'inverse', 'inverse_squared', 'sqrt'] | None = None,
        power: float | None = None,
        missing: Literal['drop', 'error', 'fill'] = 'drop',
        seed: int = 0,
        threads: int | None = None,
    ) -> None: ...

class OLS(_OLS):
    """Least squares.

    Parameters
    ----------
    fit_intercept : True or False, default True
        Whether the model has an intercept.
    formula : text or None, default None
        The terms, such as 'log(x) + a*b', for an X that may hold text; by default every column.
    cov : 'classical', 'HC0', 'HC1', 'HC2', 'HC3', 'HAC', 'NW', 'CR1', 'CR2', 'bootstrap', 'wild' or None, default None
        The kind of standard errors; by default, what suits the options.
    lags : a whole number or None, default None
        For HAC, use Newey-West errors with so many lags. It lies in [0, inf).
    draws : a whole number or None, default None
        For the bootstraps, how many; by default 999. It lies in [2, 1000000].
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    """

    def __init__(
        self,
        *,
        fit_intercept: Any = True,
        formula: str | None = None,
        cov: Literal['classical', 'HC0', 'HC1', 'HC2', 'HC3', 'HAC', 'NW', 'CR1', 'CR2', 'bootstrap', 'wild'] | None = None,
        lags: int | None = None,
        draws: int | None = None,
        missing: Literal['drop', 'error', 'fill'] = 'drop',
        seed: int = 0,
        threads: int | None = None,
    ) -> None: ...

class PLS(_PLS):
    """Partial least squares; by default with a cross-validated number of components.

    Parameters
    ----------
    fit_intercept : True or False, default True
        Whether the model has an intercept.
    formula : text or None, default None
        The terms, such as 'log(x) + a*b', for an X that may hold text; by default every column.
    cv : a whole number or None, default 10
        How many folds to cross-validate on. It lies in [2, 10000].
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
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    """

    def __init__(
        self,
        *,
        fit_intercept: Any = True,
        formula: str | None = None,
        cv: Any = 10,
        cv_ordered: bool = False,
        rule: Literal['min', '1se'] = 'min',
        components: int | None = None,
        max_components: int = 30,
        standardize: bool = True,
        missing: Literal['drop', 'error', 'fill'] = 'drop',
        seed: int = 0,
        threads: int | None = None,
    ) -> None: ...

class SGD(_SGD):
    """Stochastic gradient descent.

    Parameters
    ----------
    fit_intercept : True or False, default True
        Whether the model has an intercept.
    formula : text or None, default None
        The terms, such as 'log(x) + a*b', for an X that may hold text; by default every column.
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
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    """

    def __init__(
        self,
        *,
        fit_intercept: Any = True,
        formula: str | None = None,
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
        missing: Literal['drop', 'error', 'fill'] = 'drop',
        seed: int = 0,
        threads: int | None = None,
    ) -> None: ...

class Bayes(_Bayes):
    """Bayesian regression with a normal prior; by default with scales from the data.

    Parameters
    ----------
    fit_intercept : True or False, default True
        Whether the model has an intercept.
    formula : text or None, default None
        The terms, such as 'log(x) + a*b', for an X that may hold text; by default every column.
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
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    """

    def __init__(
        self,
        *,
        fit_intercept: Any = True,
        formula: str | None = None,
        prior_sd: float | Mapping[str, float] | Sequence[float] | Values | None = None,
        noise_sd: float | None = None,
        prior_mean: float | Mapping[str, float] | Sequence[float] | Values = 0.0,
        standardize: bool = True,
        prior: Literal['adaptive', 'shared'] = 'adaptive',
        named_per_sd: bool = False,
        missing: Literal['drop', 'error', 'fill'] = 'drop',
        seed: int = 0,
        threads: int | None = None,
    ) -> None: ...

class ElasticNet(_ElasticNet):
    """The elastic net; by default with a cross-validated penalty.

    Parameters
    ----------
    fit_intercept : True or False, default True
        Whether the model has an intercept.
    formula : text or None, default None
        The terms, such as 'log(x) + a*b', for an X that may hold text; by default every column.
    cv : a whole number or None, default 10
        How many folds to cross-validate on. It lies in [2, 10000].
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
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    """

    def __init__(
        self,
        *,
        fit_intercept: Any = True,
        formula: str | None = None,
        cv: Any = 10,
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
        missing: Literal['drop', 'error', 'fill'] = 'drop',
        seed: int = 0,
        threads: int | None = None,
    ) -> None: ...

class Lasso(_Lasso):
    """The lasso; by default with a cross-validated penalty.

    Parameters
    ----------
    fit_intercept : True or False, default True
        Whether the model has an intercept.
    formula : text or None, default None
        The terms, such as 'log(x) + a*b', for an X that may hold text; by default every column.
    cv : a whole number or None, default 10
        How many folds to cross-validate on. It lies in [2, 10000].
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
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    """

    def __init__(
        self,
        *,
        fit_intercept: Any = True,
        formula: str | None = None,
        cv: Any = 10,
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
        missing: Literal['drop', 'error', 'fill'] = 'drop',
        seed: int = 0,
        threads: int | None = None,
    ) -> None: ...

class Local(_Local):
    """Local regression with Gaussian weights.

    Parameters
    ----------
    formula : text or None, default None
        The terms, such as 'log(x) + a*b', for an X that may hold text; by default every column.
    bands : 'corrected', 'plain', default 'corrected'
        Whether confidence bands allow for the bias of smoothing.
    autocorrelation : True or False, default True
        Allow for errors that correlate in the order of a single predictor.
    bandwidth : a number or a list or None, default None
        The SD of the Gaussian weights in the predictors' units, or one per predictor; by default by
        leave-one-out. It lies in [1e-100, 1e100].
    degree : a whole number, default 1
        Of the local polynomial: 0, 1 or 2. It lies in [0, 2].
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    """

    def __init__(
        self,
        *,
        formula: str | None = None,
        bands: Literal['corrected', 'plain'] = 'corrected',
        autocorrelation: bool = True,
        bandwidth: float | Sequence[float] | Values | None = None,
        degree: int = 1,
        missing: Literal['drop', 'error', 'fill'] = 'drop',
        seed: int = 0,
        threads: int | None = None,
    ) -> None: ...

class Loess(_Loess):
    """Local regression with tricube weights on the nearest rows.

    Parameters
    ----------
    formula : text or None, default None
        The terms, such as 'log(x) + a*b', for an X that may hold text; by default every column.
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
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    """

    def __init__(
        self,
        *,
        formula: str | None = None,
        bands: Literal['corrected', 'plain'] = 'corrected',
        autocorrelation: bool = True,
        span: float | None = None,
        degree: int = 2,
        robust: bool = False,
        missing: Literal['drop', 'error', 'fill'] = 'drop',
        seed: int = 0,
        threads: int | None = None,
    ) -> None: ...

class Mixed(_Mixed):
    """A multilevel model with a random intercept per group.

    `coef_` holds the fixed effect of each column of X, which is zero for a column of groups.

    groups: the name or index of the column of X that holds the groups; or pass `groups` to `fit` and `predict`
    slopes: the names or indices of the columns that have a random slope too
    correlated: whether a group's intercept and slopes may correlate

    Parameters
    ----------
    fit_intercept : True or False, default True
        Whether the model has an intercept.
    formula : text or None, default None
        The terms, such as 'log(x) + a*b', for an X that may hold text; by default every column.
    reml : True or False, default True
        Restricted maximum likelihood; without it, maximum likelihood.
    df : 'satterthwaite', 'kenward-roger', default 'satterthwaite'
        How tests allow for a small sample.
    cov : 'CR1', 'CR2' or None, default None
        With cluster, the kind of standard errors; by default CR2.
    inference : 'calibrated', 'lme4', default 'calibrated'
        With lme4, profiles use ML, groups' means take the variances as known, and type 2 is lmerTest's.
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    """

    def __init__(
        self,
        *,
        groups: Any = None,
        slopes: Any = (),
        correlated: Any = True,
        fit_intercept: Any = True,
        formula: str | None = None,
        reml: bool = True,
        df: Literal['satterthwaite', 'kenward-roger'] = 'satterthwaite',
        cov: Literal['CR1', 'CR2'] | None = None,
        inference: Literal['calibrated', 'lme4'] = 'calibrated',
        missing: Literal['drop', 'error', 'fill'] = 'drop',
        seed: int = 0,
        threads: int | None = None,
    ) -> None: ...

class Quantile(_Quantile):
    """Quantile regression. With several `tau`, `predict` has a column for each.

    Parameters
    ----------
    fit_intercept : True or False, default True
        Whether the model has an intercept.
    formula : text or None, default None
        The terms, such as 'log(x) + a*b', for an X that may hold text; by default every column.
    cov : 'adaptive', 'nid', 'kernel', 'bootstrap', 'HC0', 'HC1', 'HAC', 'NW' or None, default 'adaptive'
        How to estimate standard errors, if at all.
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
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    """

    def __init__(
        self,
        *,
        fit_intercept: Any = True,
        formula: str | None = None,
        cov: Literal['adaptive', 'nid', 'kernel', 'bootstrap', 'HC0', 'HC1', 'HAC', 'NW'] | None = 'adaptive',
        lags: int | None = None,
        draws: int = 200,
        tau: float | Sequence[float] | Values = 0.5,
        penalty: float = 0.0,
        standardize: bool = True,
        sort: bool = True,
        missing: Literal['drop', 'error', 'fill'] = 'drop',
        seed: int = 0,
        threads: int | None = None,
    ) -> None: ...

class Ridge(_Ridge):
    """Ridge regression; by default with the penalty that leave-one-out chooses.

    Parameters
    ----------
    fit_intercept : True or False, default True
        Whether the model has an intercept.
    formula : text or None, default None
        The terms, such as 'log(x) + a*b', for an X that may hold text; by default every column.
    cv : a whole number or None, default None
        How many folds to cross-validate on; by default leave-one-out, or 10 with a family. It lies in
        [2, 10000].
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
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    """

    def __init__(
        self,
        *,
        fit_intercept: Any = True,
        formula: str | None = None,
        cv: Any = None,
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
        missing: Literal['drop', 'error', 'fill'] = 'drop',
        seed: int = 0,
        threads: int | None = None,
    ) -> None: ...

class Robust(_Robust):
    """A linear fit that outliers cannot move: an MM-estimate, or Huber's with `method="huber"`.

    Parameters
    ----------
    fit_intercept : True or False, default True
        Whether the model has an intercept.
    formula : text or None, default None
        The terms, such as 'log(x) + a*b', for an X that may hold text; by default every column.
    cov : 'HC0', 'HC1', 'HC2', 'HC3', 'HAC', 'NW', 'CR1' or None, default None
        The kind of standard errors; by default, what suits the method and the options.
    lags : a whole number or None, default None
        For HAC, use Newey-West errors with so many lags. It lies in [0, inf).
    draws : a whole number or None, default None
        For the bootstraps, how many; by default 999. It lies in [2, 1000000].
    method : 'mm', 'huber', default 'mm'
        Mm withstands wrong predictors too; huber, only wrong responses.
    missing : 'drop', 'error', 'fill', default 'drop'
        What to do with a row that has a missing value.
    seed : a whole number, default 0
        The seed of anything random. It lies in [0, inf).
    threads : a whole number or None, default None
        How many threads to use; by default, all cores. It lies in [1, inf).
    """

    def __init__(
        self,
        *,
        fit_intercept: Any = True,
        formula: str | None = None,
        cov: Literal['HC0', 'HC1', 'HC2', 'HC3', 'HAC', 'NW', 'CR1'] | None = None,
        lags: int | None = None,
        draws: int | None = None,
        method: Literal['mm', 'huber'] = 'mm',
        missing: Literal['drop', 'error', 'fill'] = 'drop',
        seed: int = 0,
        threads: int | None = None,
    ) -> None: ...
