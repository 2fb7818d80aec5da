"""Folds, and the moments that come from them."""

import numpy as np
import polars as pl
import pytest
from catalogue import assert_close, table

import lineal
from lineal.rows.design import Design
from lineal.rows.request import bind, request_of
from lineal.rows.validation import Validated
from lineal.solvers.folds import fold_moments
from lineal.sources.source import Run


def prepared(data, batch_rows=65_536, **given):
    _, source, options = bind("y ~ x", data, Validated.checked(given))
    design = Design(request_of("y ~ x", options), source, Run(batch_rows=batch_rows))
    return design, options.folds(design)


def fold_of(data, **given):
    design, folds = prepared(data, **given)
    return np.concatenate(design.fold(lambda found, rows: [*found, folds.of(rows)], []))


@pytest.mark.parametrize("n", [10, 23, 240])
def test_random_folds_are_balanced(n):
    sizes = np.bincount(fold_of(table().head(n)))
    assert len(sizes) == 10
    assert np.ptp(sizes) <= 1


def test_random_folds_follow_the_seed_and_no_period_in_the_rows():
    data = pl.DataFrame({"x": np.arange(20_000.0), "y": 0.0})
    fold = fold_of(data)
    assert (fold != fold_of(data, seed=1)).mean() > 0.85
    assert np.bincount(fold * 10 + np.arange(20_000) % 10).min() > 140  # 200 expected, with an SD of 14.


@pytest.mark.parametrize("given", [{}, {"cv_groups": "unit"}, {"cv_time": "v"}, {"cv_ordered": True}])
def test_batches_do_not_matter(given):
    assert (fold_of(table(), **given) == fold_of(table(), batch_rows=7, **given)).all()


def test_groups_stay_whole():
    data = table().with_columns(fold=fold_of(table(), cv_groups="unit", cv=4))
    assert data["fold"].n_unique() == 4
    assert data.select("unit", "fold").n_unique() == data["unit"].n_unique()


def test_in_time_only_the_past_predicts_and_ties_stay_together():
    days = np.random.default_rng(0).integers(60, size=240)
    design, folds = prepared(table().with_columns(day=pl.Series(days).cast(pl.Date)), cv_time="day", cv=5)
    masks = list(folds.masks(folds.of(design.collect())))
    assert len(masks) == 5
    for (training, held_out), split in zip(masks, fold_moments(design, folds).splits(), strict=True):
        assert (training == (days < days[held_out].min())).all()
        assert 30 <= held_out.sum() <= 50
        assert (split[0].n, split[1].n) == (training.sum(), held_out.sum())


def test_an_outlier_in_one_fold_costs_the_others_no_digits():
    data = table().with_columns(table()["x"].clone().scatter(0, 1e12))
    design, folds = prepared(data)
    fold = fold_of(data)
    training = list(fold_moments(design, folds).splits())[fold[0]][0]
    assert_close(training.scatter[1, 1] / training.n, data["x"].to_numpy()[fold != fold[0]].var(), 1e-13)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"cv_groups": "g", "cv_ordered": True}, "only one of"),
        ({"cv_groups": ["g", "site"]}, "one grouping"),
        ({"cv_groups": np.zeros(240)}, "at least two folds"),
        ({"cv_time": np.zeros(240)}, "at least two folds"),
        ({"cv": 1}, "cv must lie in"),
    ],
)
def test_impossible_folds_are_refused(given, message):
    with pytest.raises(lineal.LinealError, match=message):
        lineal.lasso("y ~ x", table(), **given)


def test_a_long_table_gives_each_fold_its_own_rows_and_is_left_as_it_was():
    rng, n = np.random.default_rng(0), 70_000
    x, y, w = rng.normal(size=n), rng.normal(size=n), rng.uniform(0.5, 2, n)
    data = {"x": x.copy(), "y": y.copy(), "w": w.copy()}
    fold, found = fold_of(data), fold_moments(*prepared(data, weights="w")).each
    for k, moments in found.items():
        own = fold == k
        want = np.cov(x[own], y[own], aweights=w[own], bias=True) * w[own].sum()
        assert_close(moments.scatter[1:, 1:], want, 1e-10)
    assert len(found) == 10
    assert (data["x"] == x).all() and (data["y"] == y).all()
