"""Bayesian regression, against the normal model written out directly."""

import numpy as np
import polars as pl
import pytest
from catalogue import assert_close, assert_same, table
from scipy import optimize, stats
from sklearn import linear_model

import lineal


def made(n=40, p=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(5, 1, (n, p)) * rng.uniform(0.5, 4, p)
    return X, 2 + X @ rng.standard_normal(p) + rng.standard_normal(n), rng.uniform(0.5, 2, n)


def fit_to(X, y, **options):
    return lineal.bayes("y ~ .", lineal.matrix(X, y=y), **options)


def direct(X, y, w, mean, sd, noise):
    """The posterior's mean and covariance, and the log evidence; an infinite `sd` is a prior of density 1."""
    A, mean, sd = np.c_[np.ones(len(y)), X], np.r_[0, mean], np.r_[np.inf, sd]
    covariance = np.linalg.inv(A.T @ (A * w[:, None]) / noise**2 + np.diag(sd**-2.0))
    mode, held = covariance @ (A.T @ (w * y) / noise**2 + mean / sd**2), np.isfinite(sd)
    joint = stats.norm.logpdf(y, A @ mode, noise / np.sqrt(w)).sum()
    joint += stats.norm.logpdf(mode[held], mean[held], sd[held]).sum()
    return mode, covariance, joint + np.linalg.slogdet(2 * np.pi * covariance)[1] / 2


@pytest.mark.parametrize("standardize", [True, False])
def test_the_mode_is_ridge(standardize):
    common = {"weights": "w", "standardize": standardize}
    fit = lineal.bayes("y ~ x + g + unit", table(), noise_sd=3, prior_sd=0.5, **common)
    ridge = lineal.ridge("y ~ x + g + unit", table(), penalty=36, **common)
    assert_close(fit.tidy()["estimate"], ridge.tidy()["estimate"])
    assert_close(fit.predict()["prediction"], ridge.predict()["prediction"])


@pytest.mark.parametrize("shape", [(40, 4), (6, 12)])
def test_known_scales_give_the_normal_posterior(shape):
    X, y, w = made(*shape)
    mean, sd = np.linspace(-1, 1, shape[1]), np.r_[np.inf, np.linspace(0.1, 2, shape[1] - 1)]
    fit = fit_to(X, y, weights=w, prior_mean=mean, prior_sd=sd, noise_sd=1.5, standardize=False)
    mode, covariance, evidence = direct(X, y, w, mean, sd, 1.5)
    assert fit.tidy().columns == ["term", "estimate", "std_error", "conf_low", "conf_high"]
    assert_close(fit.tidy()["estimate"], mode)
    assert_close(fit.vcov(), covariance, 1e-8, 1e-12)
    assert_close(fit.tidy(0.9)["conf_high"], stats.norm.ppf(0.95, mode, np.sqrt(covariance.diagonal())))
    assert_close(fit.evidence(), evidence)
    A = np.c_[np.ones(len(y)), X]
    spread = np.sqrt(np.diag(A @ covariance @ A.T) + 1.5**2 / w)
    assert_close(fit.predict(interval="prediction")["lower"], stats.norm.ppf(0.025, A @ mode, spread))


@pytest.mark.parametrize("named_per_sd", [False, True])
def test_one_prior_for_all_is_per_standard_deviation_and_a_named_one_per_unit(named_per_sd):
    X, y, _ = made(p=2)
    fit = fit_to(X, y, prior_mean={"x1": 2}, prior_sd=0.3, noise_sd=1, named_per_sd=named_per_sd)
    mean, sd = np.array([0, 2]) / X.std(axis=0) ** named_per_sd, 0.3 / X.std(axis=0)
    assert_close(fit.priors().drop("term"), np.c_[mean, sd])
    assert_close(fit.tidy()["estimate"], direct(X, y, np.ones(40), mean, sd, 1)[0])


@pytest.mark.parametrize("noise", [None, 1.2])
@pytest.mark.parametrize("prior", [{}, {"x0": 0.4}, {"x0": np.inf}, {"x0": 0.4, "x1": 1, "x2": 2, "x3": 3}])
def test_unknown_scales_maximise_the_evidence(noise, prior):
    X, y, w = made()
    fit = fit_to(X, y, weights=w, noise_sd=noise, prior_sd=prior, standardize=False, prior="shared")

    def at(logs):
        sd = [prior.get(f"x{j}", np.exp(logs[0])) for j in range(4)]
        return direct(X, y, w, np.zeros(4), sd, noise or np.exp(logs[1]))

    best = optimize.minimize(lambda logs: -at(logs)[2], [0, 0], method="Nelder-Mead", tol=1e-10).x
    assert_close(fit.evidence(), at(best)[2], 1e-10)
    assert_close(fit.tidy()["estimate"], at(best)[0], 1e-6)
    assert_close(fit.glance()["sigma"], noise or np.exp(best[1]), 1e-6)


def test_the_shared_prior_is_scikit_learns_on_many_rows():
    X, y, _ = made(20_000, 10)
    peer = linear_model.BayesianRidge(tol=1e-12).fit(X, y)
    fit = fit_to(X, y, standardize=False, prior="shared")
    assert_close(fit.tidy()["estimate"][1:], peer.coef_, 1e-7)
    assert_close(fit.glance().select("sigma", "prior_sd"), [[peer.alpha_**-0.5, peer.lambda_**-0.5]], 1e-4)


@pytest.mark.parametrize("prior_sd", [np.inf, 1e12])
def test_a_flat_prior_gives_the_intervals_of_least_squares(prior_sd):
    formula = "y ~ x + g + unit"
    fit, ols = lineal.bayes(formula, table(), prior_sd=prior_sd), lineal.ols(formula, table())
    assert_same(*(each.tidy().select("estimate", "conf_low", "conf_high") for each in (fit, ols)), 1e-7)
    got, want = (each.predict(interval="prediction") for each in (fit, ols))
    assert_same(got.drop("std_error"), want.drop("std_error"), 1e-7)
    widening = stats.t(ols.glance()["df_resid"][0]).std()
    assert_close(got["std_error"], want["std_error"] * widening, 1e-7)
    assert_close(fit.tidy()["std_error"], ols.tidy()["std_error"] * widening, 1e-7)


@pytest.mark.parametrize("given", [{}, {"prior_sd": 0.5}, {"prior_sd": 0.5, "noise_sd": 1}])
def test_intervals_cover(given):
    rng, slopes, responses = np.random.default_rng(0), [], []
    for _ in range(200):
        X, beta = rng.standard_normal((35, 6)), rng.normal(0, 0.5, 6)
        y = 1 + X @ beta + rng.standard_normal(35)
        fit = fit_to(X[:25], y[:25], standardize=False, **given)
        tidy, new = fit.tidy(0.9)[1:], fit.predict(lineal.matrix(X[25:]), "prediction", 0.9)
        slopes.append((tidy["conf_low"].to_numpy() < beta) & (beta < tidy["conf_high"].to_numpy()))
        responses.append((new["lower"].to_numpy() < y[25:]) & (y[25:] < new["upper"].to_numpy()))
    assert abs(np.mean(slopes) - 0.9) < 0.03
    assert abs(np.mean(responses) - 0.9) < 0.03


def test_no_signal_leaves_the_intervals_a_width():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, 100))
    data = {"x": x, "y": y - np.polyfit(x, y, 1)[0] * x}
    for prior in ("adaptive", "shared"):
        fit = lineal.bayes("y ~ x", data, prior=prior)
        assert fit.tidy()["std_error"][1] > 0.7 * lineal.ols("y ~ x", data).tidy()["std_error"][1]
    assert "least that they could detect" in fit.notices[0]


def test_defaults_follow_the_units():
    X, y, _ = made()
    plain, moved = fit_to(X, y), fit_to(X * [1e9, 1, 1e-9, 1], y * 1e-30)
    want = plain.tidy().drop("term").to_numpy() * 1e-30 / np.c_[[1, 1e9, 1, 1e-9, 1]]
    assert_close(moved.tidy().drop("term"), want, 1e-8)


def test_little_noise_and_none():
    X, _, _ = made()
    y = X @ [1, 2, 3, 4] + 1e-9 * np.random.default_rng(1).standard_normal(40)
    assert_close(fit_to(X, y).glance()["sigma"], lineal.ols("y ~ .", lineal.matrix(X, y=y)).glance()["sigma"], 1e-6)
    for prior_sd in (None, 2):
        exact = fit_to(np.round(X), np.round(X) @ [1, 2, 3, 4], prior_sd=prior_sd)
        assert_close(exact.tidy()["estimate"], [0, 1, 2, 3, 4], 1e-12, 1e-11)
        assert "The fit is exact" in exact.notices[0]


def test_draws_follow_the_posterior():
    X, y, _ = made(20)
    fit = fit_to(X, y)
    draws, tidy = fit.draws(200_000), fit.tidy()
    assert draws.columns == [*fit.terms, "sigma"]
    values, sd = draws.drop("sigma").to_numpy(), tidy["std_error"].to_numpy()
    assert_close((np.cov(values.T) - fit.vcov()) / np.outer(sd, sd), 0, atol=0.02)
    assert_close((values < tidy["conf_low"].to_numpy()).mean(axis=0), 0.025, atol=0.002)
    assert fit.draws(5, seed=1).equals(fit.draws(5, seed=1))


def test_a_loaded_model_updates_to_the_fit_of_all_rows(tmp_path):
    data = table().sort(pl.col("g") == "west", maintain_order=True)  # A new level comes late.
    lineal.bayes("y ~ x + g + unit", data[:120], weights="w").save(tmp_path / "model.json")
    updated = lineal.load(tmp_path / "model.json").update(data[120:180]).update(data[180:])
    whole = lineal.bayes("y ~ x + g + unit", data, weights="w")
    assert_same(updated.tidy(), whole.tidy(), 1e-8)
    assert_same(updated.glance(), whole.glance(), 1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lineal.bayes("y ~ x", table(), prior_sd=0), "prior_sd must lie in"),
        (lambda: lineal.bayes("y ~ x", table(), prior_mean={"xx": 1}), "Did you mean 'x'"),
        (lambda: lineal.bayes("y ~ x", table().head(1)), "too few rows"),
        (lambda: lineal.bayes("y ~ x", table()).test("x = 0"), "no p-values"),
        (lambda: lineal.bayes("y ~ x", table()).draws(0), "n must lie in"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(lineal.LinealError, match=message):
        call()
