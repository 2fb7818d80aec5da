"""Weights, splitters and attributes mean to the estimators what they mean to scikit-learn's own."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from catalogue import assert_close
from scipy import sparse
from sklearn import linear_model
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import (
    KFold,
    LeaveOneOut,
    PredefinedSplit,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_score,
)

import lineal
from lineal.sklearn import OLS, PLS, SGD, Bayes, ElasticNet, Lasso, Local, Loess, Mixed, Quantile, Ridge

pytestmark = pytest.mark.filterwarnings("ignore::lineal.LinealWarning")

SPLITTERS = [
    KFold(3),
    RepeatedKFold(n_splits=3, n_repeats=4, random_state=0),
    ShuffleSplit(4, train_size=0.5, test_size=0.2, random_state=0),
    TimeSeriesSplit(3, gap=2),
    PredefinedSplit(np.arange(31) % 3 - 1),
    LeaveOneOut(),
]


def problem(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, X @ rng.normal(size=columns) / 4 + 1.5 * rng.normal(size=rows), rng.integers(5, 50, rows)


def test_whole_weights_choose_the_penalty_that_ridgecv_does():
    (X, y, weights), grid = problem(50, 40), np.logspace(-1, 5, 25)
    ours = Ridge(penalty=grid, standardize=False).fit(X, y, weights)
    assert_close(ours.coef_, linear_model.RidgeCV(grid).fit(X, y, weights).coef_, 1e-7)


@pytest.mark.parametrize("kind", [Ridge, Lasso, ElasticNet, PLS])
def test_whole_weights_are_tuned_as_other_weights_are(kind):
    X, y, weights = problem(60, 20)
    assert_close(kind().fit(X, y, weights).coef_, kind().fit(X, y, weights + 1e-9).coef_, 1e-4, 1e-7)


@pytest.mark.parametrize("kind", [Local, Loess])
@pytest.mark.parametrize("case", ["all heavy", "few heavy", "tied", "binary"])
def test_a_local_fit_does_not_predict_a_row_from_its_copies(kind, case):
    """The response is noise, so a curve through the rows is a failure."""
    rng = np.random.default_rng(1)
    x = rng.integers(0, 40, 120).astype(float) if case == "tied" else rng.uniform(0, 40, 120)
    y = rng.integers(0, 2, 120).astype(float) if case == "binary" else rng.normal(size=120)
    weights = np.where(np.arange(120) < 4, 30, 1) if case == "few heavy" else np.full(120, 30)
    assert kind().fit(x[:, None], y, weights).fit_.glance()["edf"][0] < 15


@pytest.mark.parametrize("cv", SPLITTERS, ids=lambda cv: type(cv).__name__)
def test_every_split_counts_the_same(cv):
    (X, y, weights), penalties = problem(31, 3), [0.1, 0.01]
    want = linear_model.LassoCV(alphas=penalties, cv=cv, tol=1e-12).fit(X, y, weights).mse_path_.mean(axis=1)
    for features in (X, sparse.csr_array(X)):
        ours = Lasso(penalty=penalties, cv=cv, standardize=False).fit(features, y, weights)
        assert_close(ours.fit_.cv_curve()["error"], want, 1e-6)

    def error(model):
        return -cross_val_score(model, X, y, cv=cv, scoring="neg_mean_squared_error").mean()

    ridge = Ridge(penalty=[10, 1], cv=cv, standardize=False).fit(X, y)
    assert_close(ridge.fit_.cv_curve()["error"], [error(linear_model.Ridge(alpha)) for alpha in (10, 1)], 1e-7)
    assert_close(ridge.coef_, linear_model.RidgeCV([10, 1], cv=cv, scoring="neg_mean_squared_error").fit(X, y).coef_)
    assert_close(PLS(cv=cv).fit(X, y).fit_.cv_curve()["error"][-3:], [error(PLSRegression(k)) for k in (1, 2, 3)], 1e-7)


@pytest.mark.parametrize("cv", [[], [([0, 1, 2], [2, 3])], [([0, 0, 1], [2, 3])]])
def test_splits_that_are_not_splits(cv):
    with pytest.raises(lineal.LinealError, match="cv"):
        Lasso(cv=cv).fit(*problem(10, 2))


@pytest.mark.parametrize("kind", [OLS, Ridge, Lasso, Bayes, SGD, PLS, Quantile])
def test_each_feature_has_a_coefficient_whatever_its_name(kind):
    names = ["", "*", "^a$", "Intercept", "x0", "y", "counts", ".", "a`b", "1"]
    X, y, weights = problem(60, len(names))
    assert_close(kind().fit(pd.DataFrame(X, columns=names), y, weights).coef_, kind().fit(X, y, weights).coef_)


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, lambda columns: pd.DataFrame(columns).to_numpy()])
def test_a_column_of_groups_keeps_its_place_in_the_coefficients(container):
    (X, y, _), groups = problem(60, 2), np.arange(60) % 6
    a, b = Mixed().fit(X, y + groups, groups=groups).coef_
    within = Mixed(groups=1).fit(container({"a": X[:, 0], "g": groups, "b": X[:, 1]}), y + groups)
    assert_close(within.coef_, [a, 0, b], 1e-6)


def test_a_failed_fit_leaves_no_coefficients_of_other_features():
    model = Ridge().fit(*problem(20, 2))
    with pytest.raises(lineal.LinealError):
        model.set_params(penalty=-1).fit(*problem(20, 3))
    assert not hasattr(model, "coef_")


def test_bayes_gives_the_sd_of_a_new_response():
    X, y, _ = problem(20, 3)
    A = np.c_[np.ones(20), X]
    covariance = np.linalg.inv(A.T @ A / 1.5**2 + np.diag([0, 1, 1, 1]) / 0.5**2)
    mean, sd = Bayes(prior_sd=0.5, noise_sd=1.5, standardize=False).fit(X, y).predict(X, return_std=True)
    assert_close(mean, A @ covariance @ A.T @ y / 1.5**2)
    assert_close(sd, np.sqrt(np.diag(A @ covariance @ A.T) + 1.5**2))


def test_with_unknown_noise_the_sd_is_that_of_the_draws():
    X, y, _ = problem(12, 2)
    model = Bayes().fit(X, y)
    draws = model.fit_.draws(200_000).to_numpy()
    variance = (draws[:, :3] @ np.c_[np.ones(12), X].T).var(axis=0) + np.mean(draws[:, 3] ** 2)
    assert_close(model.predict(X, return_std=True)[1], np.sqrt(variance), 1e-2)


@pytest.mark.parametrize("weights", [[1, 2], [-1.0] * 10, [0] * 10, np.ones((10, 1))])
def test_bad_weights_are_named(weights):
    with pytest.raises(lineal.LinealError, match="sample_weight"):
        OLS().fit(*problem(10, 2)[:2], weights)
