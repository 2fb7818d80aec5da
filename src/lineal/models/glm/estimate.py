"""A generalised linear model: its options, and its estimate with the errors that suit the rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lineal.inference.coefficients import Coefficients
from lineal.inference.covariance.options import SurveyOptions
from lineal.inference.covariance.regression import least_squares_equations
from lineal.inference.covariance.robust import RobustCovariance, robust_covariance
from lineal.inference.covariance.scores import clusters_of
from lineal.inference.overdispersion import Overdispersion
from lineal.models.glm.deviance import null_deviance
from lineal.models.glm.solving import GLMSolution, solve
from lineal.numerics.arrays import Mask
from lineal.options import Groups, option
from lineal.rows.design import Design
from lineal.schema import saved
from lineal.solvers.absorbed import Absorbed
from lineal.solvers.families import FamilyName, FamilyOptions
from lineal.solvers.solution import Solution
from lineal.solvers.within import Within

_OVERDISPERSION_LEVEL = 0.1  # The p-value of overdispersion below which the default errors are robust,
_LEAST_RATIO = 1.05  # if the variance is also this many times the family's.
_MOST_FOR_LEVERAGE = 2_000  # Absorbed levels, beside the largest factor's, up to which exact leverages are cheap.


@dataclass(frozen=True, kw_only=True)
class GLMOptions(FamilyOptions, SurveyOptions):
    family: FamilyName | None = option(None, "the distribution of the response")
    absorb: Groups | None = option(None, "factors to project out, as in y ~ x | a + b", reads="keys")

    def without_inference(self) -> Self:
        lean = super().without_inference()
        return lean if lean.is_survey else replace(lean, cov="classical")


@saved(
    "glm.estimate",
    "covariance solution absorbed n parameters deviance null_deviance pearson loglik theta",
    "overdispersion is_binary is_count is_whole is_robust_by_default separated",
)
@dataclass(frozen=True, eq=False)
class GLMEstimate:
    """`solution` is the last weighted regression. `n` leaves out separated rows and singletons."""

    covariance: RobustCovariance
    solution: Solution
    absorbed: Absorbed | None
    n: float
    parameters: int
    deviance: float
    null_deviance: float
    pearson: float
    loglik: float
    theta: float | None
    overdispersion: Overdispersion | None  # For counts and trials whose family fixes their variance.
    is_binary: bool
    is_count: bool
    is_whole: bool
    is_robust_by_default: bool
    separated: Mask  # The coefficients that have no finite estimate.

    @property
    def df_resid(self) -> float:
        return max(self.n - self.parameters, 0)


def fit(design: Design, options: GLMOptions) -> GLMEstimate:
    """Maximum likelihood, with errors from the expected information or from the covariance that `options` ask for."""
    options.check_groupings(len(clusters_of(design)))
    solved = solve(design, options.distribution)
    family, totals, responses = solved.family, solved.totals, solved.responses
    is_robust = options.cov is None and options.covariance == "classical" and _needs_robust_errors(solved)
    if is_robust:
        options = replace(options, cov="HC3")  # It covers where a few large counts dominate, as HC1 and HC2 do not.
        if isinstance(solved.regressed, Within):
            solved.regressed.most_exact = _MOST_FOR_LEVERAGE
    if not solved.df_resid and (family.has_dispersion or options.covariance != "classical"):
        design.notice("There are as many coefficients as rows, so the fit is exact and has no standard errors.")
        options = replace(options, cov="classical", sampling_weights=None).without_inference()
    elif family.has_dispersion and not solved.pearson:
        design.notice("The fit is exact, so tests and the likelihood are undefined.")
    theta = getattr(family, "theta", None)
    if theta == np.inf:
        design.notice("The counts are not overdispersed, so theta is infinite and the fit is Poisson's.")
    return GLMEstimate(
        covariance=_covariance(solved, options, normal_tests=not family.has_dispersion and not is_robust),
        solution=solved.solution,
        absorbed=solved.absorbed,
        n=float(solved.moments.n),
        parameters=solved.parameters,
        deviance=totals.deviance,
        null_deviance=null_deviance(solved.all_rows, family, responses),
        pearson=solved.pearson / (responses.weight / responses.n if options.is_survey else 1),
        loglik=np.nan if options.is_survey else solved.loglik(),
        theta=theta,
        overdispersion=None if options.is_survey else totals.overdispersion,
        is_binary=responses.is_binary,
        is_count=responses.is_count,
        is_whole=responses.is_whole or not family.is_discrete,
        is_robust_by_default=is_robust,
        separated=np.zeros_like(solved.solution.estimable) if solved.separated is None else solved.separated,
    )


def _covariance(solved: GLMSolution, options: GLMOptions, normal_tests: bool) -> RobustCovariance:
    """The estimating equations are those of the last weighted regression."""
    df = solved.df_resid or np.nan
    # A sandwich does not depend on the scale, but judges by it what is too small to be a variance.
    is_estimated = solved.family.has_dispersion or (options.covariance != "classical" and solved.pearson > 0)
    scale = np.sqrt([solved.pearson / df if is_estimated else 1.0])
    is_plain = options.covariance == "classical" and solved.absorbed is None  # `glance` then tests by the deviance.
    if is_plain or not solved.solution.rank:
        solution = solved.solution
        if normal_tests:
            df = np.inf
        coefficients = Coefficients.on(
            solution, solution.coef[:, 0], solution.y_center[0], solution.r_inverse * scale[0], df
        )
        return RobustCovariance("classical standard errors", (coefficients,), np.array([np.nan]), df)
    found = least_squares_equations(solved.regressed, solved.solution, solved.moments, scale, df, normal_tests)
    return robust_covariance(found, options)


def _needs_robust_errors(solved: GLMSolution) -> bool:
    """Whether the responses are not counts at all, or vary more than the family says."""
    if solved.family.name not in ("poisson", "binomial") or not solved.df_resid:
        return False
    if not solved.responses.is_whole:
        return True
    if solved.totals.overdispersion is None:
        return False
    ratio, p_value = solved.totals.overdispersion.test(solved.parameters)
    return ratio > _LEAST_RATIO and p_value < _OVERDISPERSION_LEVEL
