"""The quantile loss where a few rows hold most of the weight, against linear programming."""

import numpy as np
import pytest
from catalogue import assert_close
from scipy import optimize

import lineal


@pytest.mark.parametrize("seed", range(8))
def test_it_reaches_the_least_loss(seed):
    rng, tau = np.random.default_rng(seed), [0.1, 0.5, 0.9][seed % 3]
    X, weights = rng.standard_normal((40, 6)), np.exp(3 * rng.standard_normal(40))
    y = X.sum(axis=1) + rng.standard_normal(40)
    fit = lineal.sgd("y ~ .", lineal.matrix(X, y=y), loss="quantile", tau=tau, weights=weights)
    bounds = np.outer(weights, [tau - 1, tau])
    dual = optimize.linprog(-y, A_eq=np.c_[np.ones(40), X].T, b_eq=np.zeros(7), bounds=bounds)
    assert_close(fit.glance()["loss"], -dual.fun, 1e-3)
    assert fit.epochs < 100
