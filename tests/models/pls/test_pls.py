"""Partial least squares against its recursion written out, least squares and scikit-learn."""

import numpy as np
import polars as pl
import pytest
from catalogue import TESTS, assert_close, assert_same, dataset, table

import lineal


def sample(n, p, seed=0, responses=1):
    rng = np.random.default_rng(seed)
    hidden = rng.normal(size=(n, 4))
    X = (hidden @ rng.normal(size=(4, p)) + 0.5 * rng.normal(size=(n, p)) + 3) * 10 ** rng.uniform(-1, 1, p)
    Y = (hidden @ rng.normal(size=(4, responses)) + rng.normal(size=(n, responses))) * np.arange(1, responses + 1)
    return X, Y[:, 0] if responses == 1 else Y


def recursion(X, y, k, standardize=True):
    """The fitted values, the scores, the weights and what is left of X."""
    X = (X - X.mean(axis=0)) / (X.std(axis=0) if standardize else 1)
    fitted, scores, weights = np.full(len(y), y.mean()), [], []
    for _ in range(k):
        w = X.T @ y / np.linalg.norm(X.T @ y)
        z = X @ w
        fitted = fitted + z * (z @ y) / (z @ z)
        X = X - np.outer(z, z @ X / (z @ z))
        scores.append(z)
        weights.append(w)
    return fitted, np.array(scores).T, np.array(weights), X


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("shape", [(80, 12), (25, 60)])
def test_follows_the_recursion(shape, standardize):
    X, y = sample(*shape)
    fit = lineal.pls("y ~ .", lineal.matrix(X, y=y), components=5, standardize=standardize)
    fitted, T, W, E = recursion(X, y, 5, standardize)
    beta = fit.tidy()["estimate"].to_numpy()
    assert_close(fit.predict()["prediction"], fitted, atol=1e-10)
    assert_close(beta[0] + X @ beta[1:], fitted, atol=1e-10)
    assert_close(fit.glance()["loss"], np.square(y - fitted).sum())
    assert_close(fit.scores().drop("status"), T, atol=1e-9)
    assert_close(fit.loadings()["weight"], W.ravel(), atol=1e-10)
    Z = recursion(X, y, 0, standardize)[3]
    assert_close(fit.loadings()["loading"], np.linalg.lstsq(T, Z)[0].ravel(), atol=1e-9)
    assert_close(fit.y_loadings()["loading"], np.linalg.lstsq(T, y)[0])
    assert_close(fit.distances()["t2"], (T**2 / T.var(axis=0, ddof=1)).sum(axis=1))
    assert_close(fit.augment()["q"], np.square(E).sum(axis=1))
    gains = (y @ T) ** 2 / np.square(T).sum(axis=0)
    assert_close(fit.explained()["y"], gains / y.var() / len(y))
    assert_close(fit.explained()["x_cumulative"][-1], 1 - np.square(E).sum() / np.square(Z).sum())
    assert_close(fit.vip()["vip"], np.sqrt(shape[1] * gains @ W**2 / gains.sum()))


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("formula", ["y ~ x + z + g*v + unit", "y + y2 ~ 0 + x + z + v", "y ~ poly(z, 5, raw=True)"])
def test_all_components_are_least_squares(formula, standardize):
    want = lineal.ols(formula, table(), weights="w")
    k = len(want.terms) - ("Intercept" in want.terms)
    fit = lineal.pls(formula, table(), components=k, standardize=standardize, weights="w")
    assert_close(fit.tidy()["estimate"], want.tidy()["estimate"], 1e-7)
    assert_same(fit.predict(), want.predict(), 1e-7, 1e-7)


def test_all_components_of_spectra_keep_their_digits():
    meats = dataset("modeldata", "meats").drop("water", "protein")
    fit, want = lineal.pls("fat ~ .", meats, components=100), lineal.ols("fat ~ .", meats).tidy()["estimate"]
    assert_close(fit.tidy()["estimate"], want, 0, 1e-8 * want.abs().max())


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("shape", [(80, 12), (25, 60)])
def test_several_responses_match_scikit_learn(shape, standardize):
    from sklearn.cross_decomposition import PLSRegression

    X, Y = sample(*shape, responses=3)
    data = lineal.matrix(X, a=Y[:, 0], b=Y[:, 1], c=Y[:, 2])
    fit = lineal.pls("a + b + c ~ .", data, components=3, standardize=standardize)
    want = PLSRegression(3, scale=standardize, tol=1e-26, max_iter=5000).fit(X, Y)
    assert_close(fit.predict().drop("status"), want.predict(X), atol=1e-8)


@pytest.mark.parametrize("shape", [(90, 8), (30, 50)])
def test_cross_validation_equals_refitting_each_fold(shape):
    X, y = sample(*shape)
    fold, w = np.arange(len(y)) % 3, np.random.default_rng(1).uniform(0.5, 2, len(y))
    fit = lineal.pls("y ~ .", lineal.matrix(X, y=y), cv_groups=fold, weights=w, max_components=6)
    squares = np.zeros(6)
    for held in (fold == f for f in range(3)):
        for k in range(6):
            own = lineal.pls("y ~ .", lineal.matrix(X[~held], y=y[~held]), components=k + 1, weights=w[~held])
            squares[k] += w[held] @ (y[held] - own.predict(lineal.matrix(X[held]))["prediction"].to_numpy()) ** 2
    assert_close(fit.cv_curve()["error"][1:], squares / w.sum())
    assert fit.components == 1 + squares.argmin()


@pytest.mark.parametrize("shape", [(60, 8), (12, 50)])
def test_counts_are_repeated_rows(shape):
    X, y = sample(*shape)
    k = np.arange(len(y)) % 3 + 1
    counted = lineal.pls("y ~ .", lineal.matrix(X, y=y), components=3, counts=k)
    repeated = lineal.pls("y ~ .", lineal.matrix(X.repeat(k, axis=0), y=y.repeat(k)), components=3)
    for name in ("tidy", "glance", "explained", "distance_limits"):
        assert_same(getattr(counted, name)(), getattr(repeated, name)())


def test_units_and_offsets_do_not_matter():
    moved = table().with_columns(x=pl.col("x") * 1e6 + 1e12, y2=pl.col("y2") * 1e-8)
    got, want = (lineal.pls("y + y2 ~ x + z + v + g", data) for data in (moved, table()))
    assert_same(got.cv_curve(), want.cv_curve(), 1e-8)
    assert_close(got.predict()["prediction_y"], want.predict()["prediction_y"], atol=1e-8)


def test_the_limits_hold_their_share_of_new_rows():
    X, y = sample(6000, 20)
    fit = lineal.pls("y ~ .", lineal.matrix(X[:2000], y=y[:2000]), components=4)
    new, limits = fit.distances(lineal.matrix(X[2000:])), fit.distance_limits(0.95)
    assert_close([(new[name] <= limits[name][0]).mean() for name in ("t2", "q")], 0.95, atol=0.015)


def test_a_constant_column_is_left_out():
    data = pl.read_csv(TESTS / "data" / "hard_pls_constant_column.csv")
    fit, new = lineal.pls("y ~ a + b + c", data, components=3), {"a": [0.0], "b": [0.0], "c": [0.2]}
    assert_close(fit.predict(new)["prediction"], lineal.ols("y ~ a + b", data).coef["Intercept"])
    assert "c is constant" in fit.notices[0]
    assert fit.components == 2


def test_components_stop_at_the_rank():
    data = table().with_columns(total=(pl.col("x") + pl.col("v")).round(3))
    fit = lineal.pls("y ~ x + v + total", data, components=3)
    assert fit.components == 2
    assert_same(fit.predict(), lineal.ols("y ~ x + v", data).predict())
    X, y = sample(10, 40)
    assert lineal.pls("y ~ .", lineal.matrix(X, y=y), components=20).components == 9


def test_a_constant_response_has_no_components():
    fit = lineal.pls("y ~ x + v", table().with_columns(y=0.1))
    assert (fit.components, fit.glance()["r2"][0]) == (0, None)
    assert_close(fit.predict()["prediction"], 0.1)
    assert "constant" in str(fit)


def test_bad_requests_are_named():
    with pytest.raises(lineal.LinealError, match="only 2 columns"):
        lineal.pls("y ~ x + v", table(), components=3)
    with pytest.raises(lineal.LinealError, match="at least one predictor"):
        lineal.pls("y ~ 1", table())
    with pytest.raises(lineal.LinealError, match="not cross-validated"):
        lineal.pls("y ~ x + v", table(), components=1).cv_curve()


def test_folds_too_small_for_a_component_still_give_a_fit():
    data = table().head(2)
    fit = lineal.pls("y ~ x + v", data)
    assert_close(fit.predict()["prediction"], data["y"])
    assert_close(fit.glance()["cv_error"], (data["y"][0] - data["y"][1]) ** 2)
