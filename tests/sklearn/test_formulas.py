"""Estimators that take a formula, and so a frame with text."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from catalogue import assert_close, table
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_predict

import lineal
from lineal import sklearn as estimators
from lineal.sklearn import OLS, Lasso, Mixed

FRAME = table().drop_nulls().to_pandas().set_axis(np.arange(238)[::-1] * 3)
X, y = FRAME[["x", "z", "g", "unit"]], FRAME["y"]


@pytest.mark.parametrize("formula", ["log(z) + g*x", "~ log(z) + g*x", "price ~ np.log(z) + C(g)*x"])
def test_it_is_the_formulas_model(formula):
    want = smf.wls("y ~ np.log(z) + g*x", FRAME, weights=FRAME["w"]).fit().predict(FRAME)
    assert_close(clone(OLS(formula=formula)).fit(X, y, sample_weight=FRAME["w"]).predict(X), want)


def test_it_learns_from_each_fold_alone():
    want = np.concatenate(
        [smf.ols("y ~ x + g", FRAME.iloc[a]).fit().predict(FRAME.iloc[b]) for a, b in KFold(3).split(X)]
    )
    assert_close(cross_val_predict(OLS(formula="x + g"), X, y, cv=3), want)


def test_a_splitter_tunes_it():
    dummies = X[["x"]].assign(**{level: 1.0 * (X["g"] == level) for level in sorted(set(X["g"]))[1:]})
    got, want = Lasso(formula="x + g", cv=KFold(4)).fit(X, y), Lasso(cv=KFold(4)).fit(dummies, y)
    assert_close(got.predict(X), want.predict(dummies))


def test_random_terms_stand_in_the_formula():
    want = lineal.mixed("y ~ x + (1 | unit)", FRAME).predict(FRAME)["prediction"]
    assert_close(Mixed(formula="x + (1 | unit)").fit(X, y).predict(X), want)


def test_a_row_with_no_prediction_is_an_error():
    with pytest.raises(lineal.LinealError, match="Row 1 of X has no prediction: unseen level of g"):
        OLS(formula="x + g").fit(X, y).predict(X.assign(g="abroad"))


@pytest.mark.parametrize("name", estimators.__all__)
def test_every_estimator_takes_one(name):
    assert "formula" in getattr(estimators, name)().get_params()
