"""Other models' equations through the table of covariances, against the textbook's formulas in dense matrices."""

from dataclasses import fields, replace

import numpy as np
import polars as pl
import pytest
from catalogue import assert_close

import lineal
from lineal.inference.covariance.equations import EstimatingEquations
from lineal.inference.covariance.options import CovarianceOptions
from lineal.inference.covariance.regression import least_squares_equations
from lineal.inference.covariance.robust import robust_covariance
from lineal.solvers.least_squares import least_squares

N, G = 240, 12
rng = np.random.default_rng(0)
g = np.arange(N) % G
X = np.column_stack([np.ones(N), rng.normal(3, 1, N), rng.normal(size=N)])
y = rng.poisson(np.exp(X @ [0.2, 0.3, -0.4])).astype(float)
DATA = pl.DataFrame({"y": y, "a": X[:, 1], "b": X[:, 2], "g": g})
SAME_CLUSTER = g == g[:, None]
BARTLETT = np.maximum(1 - np.abs(np.arange(N) - np.arange(N)[:, None]) / 3, 0)


def design_of(options):
    return lineal.ols("y ~ a + b", DATA, **options).design


def poisson(options):
    """The equations of a Poisson regression on a cached stream, and its fitted means."""
    beta = np.zeros(3)
    for _ in range(50):
        mu = np.exp(X @ beta)
        beta += np.linalg.solve(X.T * mu @ X, X.T @ (y - mu))
    working = X @ beta + (y - mu) / mu
    stream = design_of(options).map(lambda rows: rows.reweighted(mu[rows.position], working[rows.position])).cached()
    return least_squares_equations(stream, *least_squares(stream), np.ones(1), N - 3, normal_tests=True), mu


@pytest.mark.parametrize(
    ("options", "pairs", "df"),
    [
        ({"cov": "classical"}, None, np.inf),
        ({"cov": "HC0"}, np.eye(N), np.inf),
        ({"cov": "HC3"}, np.eye(N), np.inf),
        ({"cov": "HAC", "lags": 2}, BARTLETT, np.inf),
        ({"cov": "CR1", "cluster": "g"}, SAME_CLUSTER * G / (G - 1) * (N - 1) / (N - 3), G - 1),
    ],
)
def test_a_reweighted_stream_gives_the_sandwiches_of_a_glm(options, pairs, df):
    equations, mu = poisson(options)
    bread, scores = np.linalg.inv(X.T * mu @ X), X * (y - mu)[:, None]
    if options.get("cov") == "HC3":
        scores = scores / (1 - mu * np.einsum("ij,jk,ik->i", X, bread, X))[:, None]
    (got,) = robust_covariance(equations, CovarianceOptions(**options)).coefficients
    assert_close(got.covariance, bread if pairs is None else bread @ scores.T @ pairs @ scores @ bread, 1e-8)
    assert got.df == df


@pytest.mark.parametrize("cov", ["CR2", "bootstrap", "wild"])
def test_working_weights_act_as_precision_weights(cov):
    options = {"cov": cov, "cluster": "g"}
    equations, mu = poisson(options)
    working = DATA.with_columns(y=np.log(mu) + (y - mu) / mu)
    (got,) = robust_covariance(equations, CovarianceOptions(**options)).coefficients
    assert_close(got.covariance, lineal.ols("y ~ a + b", working, weights=mu, **options).vcov(), 1e-8)


def without_leverages(equations):
    return EstimatingEquations(**{each.name: getattr(equations, each.name) for each in fields(EstimatingEquations)})


def test_a_bread_need_not_be_that_of_least_squares():
    equations, mu = poisson({})
    hessian, r_inverse = X.T * (mu * (1 + g)) @ X, equations.solution.r_inverse
    to_centre = np.eye(3)
    to_centre[0] += equations.solution.x_center
    bread = to_centre @ np.linalg.inv(hessian) @ to_centre.T @ np.linalg.inv(r_inverse).T
    robust = robust_covariance(replace(without_leverages(equations), breads=[bread]), CovarianceOptions(cov="HC0"))
    influence = np.linalg.solve(hessian, X.T * (y - mu))
    want, slopes = influence @ influence.T, robust.coefficients[0].estimate[1:]
    assert_close(robust.coefficients[0].covariance, want, 1e-8)
    assert_close(robust.statistic, [slopes @ np.linalg.solve(want[1:, 1:], slopes) / 2], 1e-8)


def test_a_method_that_needs_leverages_refuses_equations_without_them():
    with pytest.raises(lineal.LinealError, match="needs leverages"):
        robust_covariance(without_leverages(poisson({})[0]), CovarianceOptions(cov="HC3"))
