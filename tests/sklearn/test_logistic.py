"""The classifier, and the penalised estimators with a family."""

import numpy as np
import pytest
from catalogue import assert_close, table
from sklearn import linear_model
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score

import lineal
from lineal.sklearn import Lasso, Logistic, Ridge

ROWS = table().drop_nulls().to_pandas()
X, LABELS = ROWS[["x", "z", "v"]], np.where(ROWS["y"] > 4, "yes", "no")


@pytest.mark.parametrize(
    ("ours", "C"), [(Logistic(penalty=2, standardize=False), 0.5), (Logistic(model="glm"), 1e30)], ids=["ridge", "glm"]
)
def test_it_agrees_with_scikit_learn(ours, C):
    theirs = linear_model.LogisticRegression(C=C, solver="newton-cholesky", tol=1e-12).fit(X, LABELS, ROWS["w"])
    ours.fit(X, LABELS, ROWS["w"])
    assert ours.classes_.tolist() == ["no", "yes"]
    assert (ours.predict(X) == theirs.predict(X)).all()
    assert_close(ours.coef_, theirs.coef_, 1e-7)
    assert_close(ours.predict_proba(X), theirs.predict_proba(X), 1e-7)
    assert_close(ours.decision_function(X), theirs.decision_function(X), 1e-7)


def test_a_formula_takes_text():
    model = Logistic(model="elastic_net", formula="x + log(z) + g", penalty=0.01).fit(ROWS[["x", "z", "g"]], LABELS)
    want = lineal.elastic_net("(y > 4) ~ x + log(z) + g", ROWS, family="binomial", penalty=0.01).predict()
    assert_close(model.predict_proba(ROWS[["x", "z", "g"]])[:, 1], want["prediction"])


def test_a_splitter_gives_its_own_log_loss():
    splitter = RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0)
    curve = Logistic(model="lasso", penalty=[0.1, 0.01], cv=splitter).fit(X, LABELS).fit_.cv_curve()
    for penalty, error in curve.select("penalty", "error").rows():
        scores = cross_val_score(
            Logistic(model="lasso", penalty=penalty), X, LABELS, cv=splitter, scoring="neg_log_loss"
        )
        assert_close(error, -2 * scores.mean(), 1e-5)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (Logistic(penalty="l1"), LABELS, "give model="),
        (Logistic(model="glm", penalty=1), LABELS, "penalty does not apply"),
        (Logistic(), ROWS["g"], "OneVsRestClassifier"),
    ],
)
def test_what_it_cannot_do_is_refused(model, y, message):
    with pytest.raises(lineal.LinealError, match=message):
        model.fit(X, y)


def test_a_penalised_estimator_predicts_its_familys_mean():
    theirs = linear_model.PoissonRegressor(alpha=0.1, solver="newton-cholesky", tol=1e-12).fit(X, ROWS["k"])
    ours = Ridge(family="poisson", penalty=0.1 * len(X), standardize=False).fit(X, ROWS["k"])
    assert_close(ours.predict(X), theirs.predict(X), 1e-7)
    plain, by_formula = (Lasso(family="poisson", penalty=0.01, formula=each) for each in (None, "x + z + v"))
    assert_close(by_formula.fit(X, ROWS["k"]).predict(X), plain.fit(X, ROWS["k"]).predict(X))
