"""The path solver on reweighted data, as a penalised GLM uses it."""

from dataclasses import replace

import numpy as np
import pytest
from catalogue import assert_close
from scipy.special import expit

from lineal.options import Common
from lineal.rows.design import Design
from lineal.rows.request import bind, request_of
from lineal.solvers.data import ColumnTable, GramData, RowData
from lineal.solvers.elastic_net import PathSolver
from lineal.solvers.moments import moments_of
from lineal.solvers.working_set import Penalty, solve_from_products
from lineal.sources.source import Run


@pytest.mark.parametrize("is_tall", [True, False])
def test_working_weights_give_the_logistic_lasso(is_tall):
    rng = np.random.default_rng(0)
    n, p, lam = 300, 8, 0.03
    X = rng.normal(size=(n, p))
    y = (rng.random(n) < expit(0.5 + X[:, 0] - X[:, 1])).astype(float)
    formula, source, options = bind("y ~ .", {"y": y} | {f"x{j}": X[:, j] for j in range(p)}, Common())
    design = Design(request_of(formula, options), source, Run(batch_rows=64))
    table = ColumnTable.of(design)

    eta = np.zeros(n)
    for _ in range(12):
        mu = expit(eta)
        w = mu * (1 - mu)
        z = eta + (y - mu) / w
        if is_tall:
            stream = design.map(lambda rows, w=w, z=z: rows.reweighted(w[rows.position], z[rows.position]))
            data = GramData(moments_of(stream), stream.encoding, standardize=False)
        else:
            data = RowData(replace(table, Y=z[None], weights=w), standardize=False)
        penalty = Penalty(np.full(p, n / data.weight), np.zeros(p), np.zeros((2, p)))
        beta = PathSolver(data, penalty, np.array([lam])).finished().beta
        eta = np.average(z - X @ beta, weights=w) + X @ beta

    score = (y - expit(eta)) @ X / n
    nonzero = beta != 0
    assert 2 <= nonzero.sum() < p
    assert_close(score[nonzero], lam * np.sign(beta[nonzero]))
    assert (np.abs(score[~nonzero]) <= lam).all()


def test_small_coefficients_under_a_large_penalty_settle():
    """Their scores are rounded as the penalty is, which is coarse beside the coefficients themselves."""
    rng = np.random.default_rng(0)
    penalty = Penalty(np.array([0.0, 1.0]), np.zeros(2), np.zeros((2, 2)))
    for _ in range(200):
        G = np.array([[0.25, 0.01], [0.01, 0.25]]) * rng.uniform(0.9, 1.1)
        beta, lam = rng.uniform(1e-4, 1e-3, 2), rng.uniform(0.15, 0.25, 1)
        found = solve_from_products(G, G @ beta + lam * penalty.l1, 0.0, penalty, lam, 1.1 * beta)
        np.testing.assert_allclose(found[:, 0], beta, rtol=1e-9)
