"""A model that a comparison tunes is tuned on folds of the comparison's kind."""

import numpy as np
import polars as pl
import pytest

import lineal

rng = np.random.default_rng(0)
SITE = np.arange(96) // 8
X = rng.normal(size=(12, 6))[SITE] + 0.1 * rng.normal(size=(96, 6))
DATA = pl.DataFrame(X).with_columns(y=X[:, 0] + rng.normal(size=12)[SITE], site=SITE, half=SITE // 6)


def errors(own, outer, formula="y ~ . - site - half"):
    fits = {
        "plain": lineal.lasso(formula, DATA, n_penalties=9),
        "own": lineal.lasso(formula, DATA, n_penalties=9, **own),
    }
    return dict(lineal.compare(fits, cv=3, **outer).tidy()["name", "error"].rows())


@pytest.mark.parametrize(
    "folds",
    [{"cv_groups": "site"}, {"cv_groups": "half:site"}, {"cv_groups": SITE}, {"cv_time": "site"}, {"cv_ordered": True}],
)
def test_the_error_is_that_of_a_model_given_those_folds(folds):
    got = errors(folds, folds)
    assert got["plain"] == pytest.approx(got["own"])


def test_the_grouping_stays_among_the_predictors():
    got = errors({"cv_groups": SITE}, {"cv_groups": "site"}, "y ~ .")
    assert got["plain"] == pytest.approx(got["own"])


def test_folds_of_its_own_are_kept():
    got = errors({"cv_ordered": True}, {"cv_groups": "site"})
    assert got["plain"] != pytest.approx(got["own"])


def test_training_rows_of_one_group_are_dealt_at_random():
    assert np.isfinite(errors({}, {"cv_groups": "half"})["plain"])
