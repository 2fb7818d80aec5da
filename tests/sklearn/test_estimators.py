"""The scikit-learn estimators."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from catalogue import assert_close, table
from scipy import sparse
from sklearn import linear_model
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import check_estimator

import lineal
import lineal.sklearn
from lineal.sklearn import OLS, SGD, Bayes, Lasso, Mixed, Quantile, Ridge

ROWS = table().drop_nulls().to_pandas()
X, y = ROWS[["x", "z", "v"]], ROWS["y"]


@pytest.mark.parametrize("name", lineal.sklearn.__all__)
def test_scikit_learns_own_checks(name):
    faulty = {}
    if name == "Logistic" and sklearn.__version__.startswith("1.6."):
        reason = "In 1.6 the check gives the weighted and the repeated rows different labels."
        faulty = {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}
    check_estimator(getattr(lineal.sklearn, name)(), on_skip=None, expected_failed_checks=faulty)


@pytest.mark.parametrize("weights", [None, ROWS["w"], ROWS["k"]], ids=["none", "weights", "counts"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (OLS(fit_intercept=False), linear_model.LinearRegression(fit_intercept=False)),
        (Ridge(penalty=30, standardize=False), linear_model.Ridge(30)),
        (Lasso(penalty=0.2, standardize=False), linear_model.Lasso(0.2, tol=1e-14)),
        (Quantile(tau=0.3), linear_model.QuantileRegressor(quantile=0.3, alpha=0)),
    ],
    ids=lambda each: type(each).__name__,
)
def test_the_same_problem_has_the_same_answer(ours, theirs, weights):
    want = theirs.fit(X, y, sample_weight=weights)
    for features in (X, sparse.csr_array(X.to_numpy())):
        assert_close(ours.fit(features, y, sample_weight=weights).coef_, want.coef_, 1e-7)
        assert_close(ours.predict(features), want.predict(X), 1e-7, 1e-9)


def test_feature_names_are_the_terms_even_where_they_clash():
    odd = X.set_axis(["y", "weights", "a b"], axis=1)
    fit = OLS(cov="HC3").fit(odd, y, sample_weight=ROWS["w"]).fit_
    assert fit.terms == ["Intercept", "y", "weights", "a b"]
    assert_close(fit.vcov(), lineal.ols("y ~ x + z + v", ROWS, weights="w", cov="HC3").vcov())


def test_a_grid_search_over_a_pipeline():
    def search(step, grid):
        coded = make_column_transformer((OneHotEncoder(), ["g"]), remainder="passthrough")
        return GridSearchCV(make_pipeline(coded, step), grid, cv=3).fit(ROWS[["g", "x"]], y).cv_results_

    got = search(Ridge(standardize=False), {"ridge__penalty": [0.1, 10, 1000]})
    want = search(linear_model.Ridge(), {"ridge__alpha": [0.1, 10, 1000]})
    assert_close(got["mean_test_score"], want["mean_test_score"], 1e-8)


def test_a_splitter_gives_the_folds():
    penalties = [0.003, 0.03, 0.3]
    for cv, groups in ((KFold(2), None), (GroupKFold(2), np.arange(len(y)) % 14)):
        curve = Lasso(cv=cv, penalty=penalties, standardize=False).fit(X, y, groups=groups).fit_.cv_curve()
        want = linear_model.LassoCV(alphas=penalties, cv=list(cv.split(X, y, groups)), tol=1e-12).fit(X, y)
        assert_close(curve["error"], want.mse_path_.mean(axis=1), 1e-7)


@pytest.mark.parametrize(("kind", "rtol"), [(OLS, 1e-9), (Bayes, 1e-6), (SGD, 1e-2)])
def test_partial_fit_reaches_the_fit_to_all_rows(kind, rtol):
    growing, weights = kind(), np.append(np.ones(80), ROWS["w"][80:])
    for start in (0, 80, 160):
        rows = slice(start, start + 80)
        growing.partial_fit(X[rows], y[rows], weights[rows] if start else None)
    assert_close(growing.coef_, kind().fit(X, y, weights).coef_, rtol)


def test_mixed_takes_groups_beside_x_or_in_it():
    want = lineal.mixed("y ~ x + z + v + (x | unit)", ROWS)
    beside = Mixed(slopes=["x"]).fit(X, y, groups=ROWS["unit"])
    within = Mixed(groups="unit", slopes=["x"]).fit(ROWS[["x", "unit", "z", "v"]], y)
    assert_close(beside.predict(X, groups=ROWS["unit"]), want.predict(ROWS)["prediction"], 1e-6)
    assert_close(within.predict(ROWS[["x", "unit", "z", "v"]]), want.predict(ROWS)["prediction"], 1e-6)
    assert_close(beside.predict(X), want.population().predict(ROWS)["prediction"], 1e-6)
    with pytest.warns(lineal.LinealWarning, match="no groups"):
        Mixed().fit(X, y)


def test_several_quantiles_give_a_column_each():
    predictions = Quantile(tau=[0.1, 0.5, 0.9]).fit(X, y).predict(X)
    assert predictions.shape == (len(y), 3)
    assert (np.diff(predictions) >= 0).all()


def test_a_clean_frame_is_still_checked_against_the_fit():
    frame = pd.DataFrame({"a": [1.0, 2, 3, 5], "b": [1, 0, 2, 2]})
    model = OLS().fit(frame, frame["a"] + 2 * frame["b"])
    np.testing.assert_allclose(model.predict(frame), [3, 2, 7, 9])
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[["b", "a"]])
    with pytest.raises(ValueError, match="NaN"):
        model.predict(frame.assign(a=np.nan))
    with pytest.warns(UserWarning, match="valid feature names"):
        model.predict(frame.to_numpy())
    assert not hasattr(model.fit(frame.to_numpy(), frame["a"] ** 2), "feature_names_in_")
