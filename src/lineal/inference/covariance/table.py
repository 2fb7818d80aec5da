"""The table of covariances. A new method is one entry here, and its name in the `cov` of the models that offer it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from lineal.inference.covariance import bootstrap, clusters, cr2, sandwich, series, survey
from lineal.inference.covariance.equations import CovarianceEstimate, EstimatingEquations
from lineal.inference.covariance.regression import LeastSquaresEquations

CovarianceName = Literal["classical", "HC0", "HC1", "HC2", "HC3", "HAC", "NW", "CR1", "CR2", "bootstrap", "wild"]


class CovarianceMethod(NamedTuple):
    """One way to estimate the meat, with what it needs."""

    estimate: Callable[[Any, Any], CovarianceEstimate]  # It takes the equations and the model's options.
    needs: type[EstimatingEquations] = EstimatingEquations
    groupings: tuple[int, ...] = (0,)  # How many groupings `cluster` may name.
    options: tuple[str, ...] = ()  # The other options that it takes.
    df_by_contrast: bool = False  # Whether each contrast has degrees of freedom of its own, from `satterthwaite`.


# "clustered" and "survey" have no place in `CovarianceName`, since other options choose them.
COVARIANCES: dict[str, CovarianceMethod] = {
    "classical": CovarianceMethod(lambda equations, options: sandwich.classical(equations)),
    "HC0": CovarianceMethod(lambda equations, options: sandwich.heteroskedastic(equations, "HC0")),
    "HC1": CovarianceMethod(lambda equations, options: sandwich.heteroskedastic(equations, "HC1")),
    "HC2": CovarianceMethod(
        lambda equations, options: sandwich.leverage_adjusted(equations, "HC2"),
        needs=LeastSquaresEquations,
    ),
    "HC3": CovarianceMethod(
        lambda equations, options: sandwich.leverage_adjusted(equations, "HC3"),
        needs=LeastSquaresEquations,
    ),
    "HAC": CovarianceMethod(
        lambda equations, options: (
            series.cosine(equations) if options.lags is None else sandwich.newey_west(equations, options.lags)
        ),
        options=("lags", "time"),
    ),
    "NW": CovarianceMethod(
        lambda equations, options: sandwich.newey_west(equations, options.lags),
        options=("lags", "time"),
    ),
    "clustered": CovarianceMethod(lambda equations, options: clusters.default(equations), groupings=(1, 2)),
    "survey": CovarianceMethod(lambda equations, options: survey.linearised(equations), groupings=(0, 1, 2)),
    "CR1": CovarianceMethod(lambda equations, options: sandwich.clustered(equations), groupings=(1, 2)),
    "CR2": CovarianceMethod(
        lambda equations, options: cr2.bias_reduced(equations),
        needs=LeastSquaresEquations,
        groupings=(1,),
        df_by_contrast=True,
    ),
    "bootstrap": CovarianceMethod(
        lambda equations, options: bootstrap.pairs(equations, options.draws or bootstrap.DRAWS, options.seed),
        needs=LeastSquaresEquations,
        groupings=(0, 1),
        options=("draws",),
    ),
    "wild": CovarianceMethod(
        lambda equations, options: bootstrap.wild(equations, options.draws or bootstrap.DRAWS, options.seed),
        needs=LeastSquaresEquations,
        groupings=(1,),
        options=("draws",),
    ),
}
