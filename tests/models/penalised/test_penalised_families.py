"""Penalised fits with a family, against glmnet's recorded answers, statsmodels' scores and their definitions."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from catalogue import assert_close, table
from scipy import sparse, stats
from scipy.special import expit

import lineal
from lineal.solvers import newton_steps

RECORDED = json.loads((Path(__file__).parents[2] / "recorded" / "glmnet_families.json").read_text())
ROWS = table().select("y", "x", "z", "v", "g", "w", "k", "site").drop_nulls()
TERMS = "x + z + v + g"
EVENT = f"(y > 4) ~ {TERMS}"
F = sm.families
PEERS = {
    "binomial": ({}, F.Binomial()),
    "quasibinomial": ({"link": "cloglog"}, F.Binomial(F.links.CLogLog())),
    "poisson": ({}, F.Poisson()),
    "gamma": ({}, F.Gamma(F.links.Log())),
    "inverse_gaussian": ({}, F.InverseGaussian(F.links.Log())),
    "tweedie": ({"power": 1.5}, F.Tweedie(var_power=1.5)),
    "gaussian": ({"link": "log"}, F.Gaussian(F.links.Log())),
}


@pytest.fixture(autouse=True)
def small_matrices_stay_sparse(monkeypatch):
    monkeypatch.setattr("lineal.rows.sparse._QUICKER_DENSE", 0)


def made(n, p, family="binomial", density=1.0, seed=0):
    """Columns in mixed units, a response of the family, and weights."""
    rng = np.random.default_rng(seed)
    Z = (rng.standard_normal((n, p)) + rng.standard_normal((n, 1))) * (rng.random((n, p)) < density)
    eta = Z[:, :4] @ [1, -0.7, 0.5, -0.3]
    y = rng.gamma(3, np.exp(eta / 2))
    if "binomial" in family:
        y = 1.0 * (rng.random(n) < expit(eta))
    elif family in ("poisson", "tweedie"):
        y = 1.0 * rng.poisson(y)
    return (Z + (density == 1) * rng.uniform(-3, 3, p)) * 10 ** rng.uniform(-3, 3, p), y, rng.uniform(0.2, 3, n)


def estimates(fit):
    return fit.tidy()["estimate"].to_numpy()


def assert_optimal(fit, X, y, w, peer, l1_ratio, factors=1.0, intercept=True):
    """The KKT conditions on standardised columns. `l1_ratio` is None for ridge."""
    coef, penalty = estimates(fit), fit.glance()["penalty"][0] * factors
    l1, l2 = (0, penalty / w.sum()) if l1_ratio is None else (penalty * l1_ratio, penalty * (1 - l1_ratio))
    sd = np.sqrt(np.average((X - np.average(X, 0, w)) ** 2, 0, w))
    mu = peer.link.inverse(intercept * coef[0] + X @ coef[intercept:])
    residual = (y - mu) / peer.variance(mu) / peer.link.deriv(mu) * w / w.sum()
    beta, sd = coef[intercept:] * sd, np.where(sd > 0, sd, np.inf)
    score = residual @ X / sd - l2 * beta
    assert not intercept or abs(residual.sum()) < 1e-8
    assert np.where(beta != 0, abs(score - l1 * np.sign(beta)), abs(score) - l1).max() < 1e-8
    assert_close(fit.glance()["deviance"], peer.deviance(y, mu, var_weights=w), 1e-7)


@pytest.mark.parametrize(
    ("name", "model", "formula", "options"),
    [
        ("lasso", "lasso", EVENT, {}),
        ("weighted", "lasso", EVENT, {"weights": "w"}),
        ("elastic_net", "elastic_net", EVENT, {"l1_ratio": 0.4}),
        ("ridge", "ridge", EVENT, {}),
        ("raw", "lasso", EVENT, {"standardize": False}),
        ("positive", "lasso", EVENT, {"positive": True}),
        ("trials", "lasso", f"cbind(k, site) ~ {TERMS}", {}),
        ("probit", "lasso", EVENT, {"link": "probit"}),
        ("poisson", "lasso", f"k ~ {TERMS} + offset(v/4)", {"family": "poisson"}),
        ("gamma", "lasso", f"w ~ {TERMS}", {"family": "gamma"}),
    ],
)
def test_the_coefficients_are_glmnets(name, model, formula, options):
    for penalty, want in zip(RECORDED["lambda"], RECORDED["paths"][name], strict=True):
        given = {"family": "binomial", "penalty": penalty * (len(ROWS) if model == "ridge" else 1)} | options
        assert_close(estimates(getattr(lineal, model)(formula, ROWS, **given)), want, 1e-6, 1e-7)


def test_the_grid_and_the_held_out_deviance_are_glmnets():
    curve = lineal.lasso(EVENT, ROWS, family="binomial", n_penalties=3, cv=2).cv_curve()
    assert_close(curve["penalty"][0], RECORDED["largest"], 1e-8)
    assert curve["nonzero"][0] == 0
    rows = ROWS.with_columns(fold=np.arange(len(ROWS)) % 5)
    fit = lineal.lasso(f"k ~ {TERMS}", rows, family="poisson", penalty=RECORDED["lambda"], cv_groups="fold")
    want = RECORDED["cv"]
    assert_close(fit.cv_curve()["error"], want["error"], 1e-5)
    assert_close(fit.cv_curve()["std_error"], want["std_error"], 1e-5)
    assert fit.glance().select("penalty_min", "penalty_1se").row(0) == (want["min"], want["one_se"])


@pytest.mark.parametrize("family", PEERS)
@pytest.mark.parametrize(("n", "p"), [(150, 8), (40, 300)])
@pytest.mark.parametrize(("model", "l1_ratio"), [("lasso", 1), ("elastic_net", 0.5), ("ridge", None)])
def test_the_tuned_fit_is_optimal(family, n, p, model, l1_ratio):
    X, y, w = made(n, p, family)
    options, peer = PEERS[family]
    factors = np.r_[0, 2, np.ones(p - 2)]
    options = options | {"weights": w, "penalty_factors": factors, "cv": 2, "n_penalties": 6}
    fit = getattr(lineal, model)("y ~ .", lineal.matrix(X, y=y), family=family, **options)
    assert_optimal(fit, X, y, w, peer, l1_ratio, factors)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("model", "l1_ratio", "penalty"), [("lasso", 1, 0.02), ("ridge", None, 30)])
@pytest.mark.parametrize("by_descent", [True, False])
def test_sparse_columns_give_the_optimum(intercept, model, l1_ratio, penalty, by_descent, monkeypatch):
    if by_descent:
        monkeypatch.setattr(newton_steps, "_MOST_EXACT_SPARSE", 5)
        monkeypatch.setattr(newton_steps, "_MOST_DUAL_ROWS", 5)
    X, y, w = made(120, 200, density=0.05)
    data = lineal.matrix(sparse.csr_array(X), y=y)
    fit = getattr(lineal, model)(f"y ~ {intercept:d} + .", data, family="binomial", penalty=penalty, weights=w)
    assert_optimal(fit, X, y, w, F.Binomial(), l1_ratio, intercept=intercept)


def test_a_hessian_that_serves_many_penalties_leaves_the_path_accurate():
    X, y, _ = made(3000, 60)
    data = lineal.matrix(X, y=y)
    fit = lineal.lasso("y ~ .", data, family="binomial", cv=2, n_penalties=30)
    assert_optimal(fit, X, y, np.ones(len(y)), F.Binomial(), 1)
    for penalty in fit.cv_curve()["penalty"][5::12]:
        path = fit.path().filter(penalty=penalty)
        found = dict(zip(path["term"], path["estimate"], strict=True))
        error = [found.get(term, 0) for term in fit.terms] - estimates(
            lineal.lasso("y ~ .", data, family="binomial", penalty=penalty)
        )
        assert np.abs(error[1:] * X.std(axis=0)).max() < 2e-4


@pytest.mark.parametrize("p", [5, 300])
def test_folds_in_time_give_the_deviance_of_fits_to_the_earlier_rows(p):
    X, y, _ = made(90, p, "poisson")
    options = {"family": "poisson", "penalty": [0.5, 0.2]}
    curve = lineal.lasso("y ~ .", lineal.matrix(X, y=y), cv=2, cv_ordered=True, **options).cv_curve()
    for penalty, error in curve.select("penalty", "error").rows():
        fits = {
            k: lineal.lasso("y ~ .", lineal.matrix(X[:k], y=y[:k]), family="poisson", penalty=penalty) for k in (30, 60)
        }
        mu = [fit.predict(lineal.matrix(X[k : k + 30]))["prediction"] for k, fit in fits.items()]
        assert_close(error, F.Poisson().deviance(y[30:], np.concatenate(mu)) / 60, 1e-3)


@pytest.mark.parametrize("model", ["lasso", "ridge", "elastic_net"])
@pytest.mark.parametrize("family", ["gamma", "inverse_gaussian"])
def test_units_do_not_matter(model, family):
    X, y, _ = made(100, 5, family)
    units = np.array([1e-40, 1, 1e40, 1e-3, 1e5])
    plain, wild = (
        getattr(lineal, model)("y ~ .", data, family=family, cv=3, n_penalties=8)
        for data in (lineal.matrix(X, y=y), lineal.matrix((X + 1e6 * X.std(axis=0)) * units, y=y * 1e12))
    )
    assert_close(estimates(wild)[1:] * units, estimates(plain)[1:], 1e-6)


def test_no_penalty_is_maximum_likelihood():
    for formula, family in ((EVENT, "binomial"), (f"round(y^2) ~ {TERMS} + offset(v/4)", "negative_binomial")):
        fit, glm = lineal.lasso(formula, ROWS, family=family, penalty=0), lineal.glm(formula, ROWS, family=family)
        assert_close(estimates(fit), estimates(glm), 1e-6)
        assert_close(*(each.glance().select("deviance", "null_deviance", "df_resid") for each in (fit, glm)), 1e-6)
        for scale in ("link", "response"):
            assert_close(*(each.predict(scale=scale)["prediction"] for each in (fit, glm)), 1e-6)
            assert_close(*(each.slopes("x", scale=scale)["estimate"] for each in (fit, glm)), 1e-6)
            assert_close(*(each.means("g", scale=scale)["estimate"] for each in (fit, glm)), 1e-6)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_theta_and_the_coefficients_are_each_best_for_the_other(container):
    X, y, _ = made(200, 6, "poisson")
    fit = lineal.lasso("y ~ .", lineal.matrix(container(X), y=y), family="negative_binomial", cv=3, n_penalties=8)
    theta, mu = fit.glance()["theta"][0], fit.predict()["prediction"].to_numpy()
    assert_optimal(fit, X, y, np.ones(200), F.NegativeBinomial(alpha=1 / theta), 1)
    likelihoods = [stats.nbinom.logpmf(y, t, t / (t + mu)).sum() for t in theta * np.array([0.999, 1, 1.001])]
    assert np.argmax(likelihoods) == 1


@pytest.mark.parametrize("p", [6, 300])
def test_ridges_degrees_of_freedom_are_the_trace_of_its_hat_matrix(p):
    X, y, _ = made(50, p)
    fit = lineal.ridge("y ~ .", lineal.matrix(X, y=y), family="binomial", penalty=5)
    mu, A = fit.predict()["prediction"].to_numpy(), np.c_[np.ones(50), stats.zscore(X)]
    G = A.T * (mu * (1 - mu)) @ A
    assert_close(fit.glance()["edf"], np.linalg.solve(G + np.diag([0] + [5] * p), G).trace())


@pytest.mark.parametrize("options", [{"penalty": 0}, {"penalty": [1, 0]}, {"penalty_factors": {"d": 0}}])
@pytest.mark.parametrize("link", ["logit", "probit"])
def test_separation_by_a_term_without_a_penalty_is_named(options, link):
    rows = ROWS.with_columns(d=(pl.col("y") > 4) & (pl.col("v") > pl.col("v").median()))
    with pytest.raises(lineal.LinealError, match=r"separated by d"):
        lineal.lasso("(y > 4) ~ x + d", rows, family="binomial", link=link, **options)


def test_a_penalty_gives_separated_rows_an_estimate():
    X, _, w = made(60, 3 + 1)
    y = 1.0 * (X[:, 0] > np.median(X[:, 0]))
    fit = lineal.lasso("y ~ .", lineal.matrix(X, y=y), family="binomial", weights=w, n_penalties=20)
    assert_optimal(fit, X, y, w, F.Binomial(), 1)


def test_a_single_event_leaves_a_fold_with_none_to_train_on():
    X, _, w = made(40, 4)
    y = 1.0 * (np.arange(40) == 7)
    fit = lineal.lasso("y ~ .", lineal.matrix(X, y=y), family="binomial", weights=w, n_penalties=5)
    assert_optimal(fit, X, y, w, F.Binomial(), 1)


def test_a_response_out_of_range_is_named_by_its_row():
    X = sparse.csr_array(np.eye(4))
    with pytest.raises(lineal.LinealError, match="y is -1 in row 3"):
        lineal.lasso("y ~ .", lineal.matrix(X, y=[1, 2, -1, 0]), family="poisson")


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_the_compiled_sums_give_the_same_path(family, monkeypatch):
    X, y, w = made(200, 6, family)
    curves = []
    for least in (0, np.inf):
        monkeypatch.setattr("lineal.solvers.split_deviance._WORTH_COMPILING", least)
        fit = lineal.lasso("y ~ .", lineal.matrix(X, y=y), family=family, weights=w, cv=3, n_penalties=8)
        curves.append(fit.cv_curve()["error"].to_numpy())
    np.testing.assert_allclose(*curves, rtol=1e-9)
