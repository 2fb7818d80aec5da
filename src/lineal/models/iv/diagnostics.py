"""The tests of an instrumented model, each by the fit's own kind of covariance."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from lineal.errors import LinealError
from lineal.inference.covariance.options import CovarianceOptions
from lineal.inference.covariance.robust import estimate_meat
from lineal.inference.covariance.small_sample import cr1_factor, hc1_factor
from lineal.models.iv.columns import Columns, Regression
from lineal.models.iv.reduced_form import ReducedForm, wald
from lineal.models.iv.stages import Stages
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import f_p_value
from lineal.numerics.double_double import to_float
from lineal.schema import saved


@saved("iv.test", "statistic df p_value")
@dataclass(frozen=True, eq=False)
class Test:
    statistic: float = np.nan
    df: int = 0
    p_value: float = np.nan


@dataclass(frozen=True, eq=False)
class _Errors:
    """For each of several residuals, the covariance of a regression's last orthonormal coefficients."""

    covariances: Array
    df: Array
    factors: Array
    correction: float = 1.0  # The constant by which HC1 and CR1 have multiplied the covariances.


def instrument_tests(stages: Stages, options: CovarianceOptions) -> tuple[ReducedForm, Test]:
    """The reduced form, and the test of the overidentifying restrictions.

    Every covariance is quadratic in the residuals, so that of a sum of two columns gives their cross term.
    """
    columns, first = stages.columns, stages.first
    k, m = len(stages.effects), len(stages.endogenous)
    to_residual = np.eye(m + 1)
    to_residual[1:, 0] = -to_float(stages.solution.coef)[stages.endogenous, 0]
    residuals = first.residuals * (first.solution.rss > 0) @ to_residual
    values = columns.values(residuals)
    lengths = np.linalg.norm(values, axis=0)
    units = residuals / np.where(lengths > 0, lengths, 1)
    pairs = list(itertools.combinations(range(m + 1), 2))
    sums = [units[:, i] + units[:, j] for i, j in pairs]
    outcomes = np.column_stack([units, *sums, *([stages.residual] if k > m else [])])
    errors = _errors(columns, first, outcomes, k, options)

    own = errors.covariances
    covariances = np.zeros((m + 1, m + 1, k, k))
    covariances[range(m + 1), range(m + 1)] = own[: m + 1]
    for (i, j), of_sum in zip(pairs, own[m + 1 :], strict=False):
        covariances[i, j] = covariances[j, i] = (of_sum - own[i] - own[j]) / 2
    covariances *= np.outer(lengths, lengths)[:, :, None, None]
    effects = stages.effects @ to_residual
    reduced = ReducedForm(effects, covariances, values.T @ values, errors.df[: m + 1], errors.factors[: m + 1])
    if k == m or not stages.solution.rss[0]:
        return reduced, Test(df=k - m)
    if options.covariance == "classical":  # Sargan's n·R².
        statistic = columns.moments.n * np.square(effects[:, 0]).sum() / stages.solution.rss[0]
    else:  # Hansen's J, at the two-step estimate: the test of the directions that no coefficient can move.
        idle = np.linalg.qr(effects[:, 1:], mode="complete")[0][:, m:]
        statistic = wald(effects[:, 0] @ idle, idle.T @ own[-1] @ idle) * errors.correction
    return reduced, Test(float(statistic), k - m, float(f_p_value(statistic / (k - m), k - m, np.inf)))


def endogeneity_test(stages: Stages, options: CovarianceOptions) -> Test:
    """The Wu–Hausman F: whether the first stage's residuals add anything to least squares."""
    columns, first = stages.columns, stages.first
    p = len(stages.solution.estimable)
    controls = first.residuals[:, 1:][:, first.solution.rss[1:] > 0]
    regression = columns.regress(columns.unit([-1]), np.arange(p), controls)
    q = int(regression.solution.estimable[p:].sum())
    if not q or not regression.solution.rss[0]:
        return Test(df=q)
    Q = columns.values(regression.regressors) @ to_float(regression.solution.r_inverse)[:, -q:]
    errors = _errors(columns, regression, regression.residuals, q, options)
    statistic = wald(Q.T @ columns.values(regression.responses)[:, 0], errors.covariances[0]) * errors.factors[0] / q
    return Test(float(statistic), q, float(f_p_value(statistic, q, errors.df[0])))


def _errors(
    columns: Columns, regression: Regression, residuals: Array, last: int, options: CovarianceOptions
) -> _Errors:
    count, solution = residuals.shape[1], regression.solution
    df = columns.free_rows - solution.rank
    undefined = _Errors(np.full((count, last, last), np.nan), np.full(count, np.nan), np.ones(count))
    if df <= 0:
        return undefined
    scale = np.linalg.norm(columns.values(residuals), axis=0) / np.sqrt(df)
    equations = columns.equations(regression, residuals, scale, df)
    if options.covariance == "wild":  # Its draws test one coefficient at a time, so take the default for few clusters.
        options = replace(options, cov=None, draws=None)
    notices = columns.stream.design.notices
    said = len(notices)
    try:
        meat = estimate_meat(equations, options)
    except LinealError:  # Such as a survey with fewer units than this regression has columns.
        return undefined
    finally:
        del notices[said:]  # They would be about a regression that the user does not see.
    if meat.unknown is not None and (np.abs(meat.unknown[-last:]) > 1e-6).any():
        return undefined
    tested = np.eye(len(solution.estimable))[solution.estimable][-last:]

    def small_sample(outcome: int) -> tuple[float, float]:
        if meat.contrast_dfs:
            return meat.contrast_dfs[outcome].joint(tested)
        if meat.satterthwaite:
            return meat.satterthwaite.joint(np.eye(solution.rank)[-last:])
        return float(np.fmin.reduce(np.atleast_1d(meat.df_of(outcome)))), 1.0

    roots = [root[-last:] * each for root, each in zip(meat.roots, scale, strict=True)]
    size = min(equations.clusters.values(), default=2)
    corrections = {"HC1": hc1_factor(equations.n, df), "CR1": cr1_factor(size, equations.cluster_scale)}
    dfs, factors = np.array([small_sample(outcome) for outcome in range(count)], dtype=float).T
    return _Errors(np.array([root @ root.T for root in roots]), dfs, factors, corrections.get(options.covariance, 1.0))
