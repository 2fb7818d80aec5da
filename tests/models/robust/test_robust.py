"""Robust regression against R, against its own definition, and on rows that are meant to mislead it."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from catalogue import TESTS, assert_close, dataset

import lineal
from lineal.models.robust import solving
from lineal.rows import stream
from lineal.sources.source import Run

RECORDED = json.loads((TESTS / "recorded" / "robust.json").read_text(encoding="utf-8"))
METHODS = pytest.mark.parametrize("method", ["mm", "huber"])


def real(package, name):
    return dataset(package, name).rename(lambda column: column.replace(".", "_"))


def line(n=200, wrong=0, seed=0):
    """y = 1 + 2x and noise, but for the first rows, which are far out in both."""
    rng = np.random.default_rng(seed)
    x, bad = rng.standard_normal(n), np.arange(n) < wrong
    return pl.DataFrame({"x": x + 10 * bad, "y": np.where(bad, -200, 1 + 2 * x) + rng.standard_normal(n)})


@METHODS
@pytest.mark.parametrize("case", RECORDED, ids=lambda case: case["name"])
def test_it_agrees_with_r(case, method):
    data = real(case["package"], case["name"])
    fit, want = lineal.robust(case["formula"], data, method=method, weights=case["weights"]), case[method]
    assert_close(fit.tidy()["estimate"], want["estimate"], rtol=1e-5)
    assert_close(fit.tidy()["std_error"], want["std_error"], rtol=1e-5)
    assert_close(fit.glance()["sigma"], [want["sigma"]], rtol=1e-5)


def test_it_names_the_giant_stars():
    stars = real("robustbase", "starsCYG")
    fit = lineal.robust("log_light ~ log_Te", stars)
    assert "set aside: rows 11, 20, 30 and 34." in str(fit)
    assert np.flatnonzero(fit.augment()["robust_weight"] == 0).tolist() == [10, 19, 29, 33]
    assert {"11", "20", "30", "34"} <= set(
        " ".join(t.get_text() for t in fit.plot("weights").axes[0].texts).replace(",", "").split()
    )
    labelled = stars.to_pandas().set_index(pd.Index([f"s{k + 1}" for k in range(47)]))
    assert "the rows with index 's11', 's20', 's30' and 's34'" in str(lineal.robust("log_light ~ log_Te", labelled))


@pytest.mark.parametrize("n", [200, 6000])
def test_it_withstands_nearly_half_of_the_rows(n):
    wrong = n * 45 // 100
    rows = line(n, wrong)
    fit, clean = lineal.robust("y ~ x", rows), np.polyfit(*rows[wrong:].to_numpy().T, 1)
    assert_close(fit.tidy()["estimate"], clean[::-1], rtol=0, atol=0.02)
    assert fit.glance()["outliers"][0] == wrong


def test_a_huge_code_for_missing_in_two_columns_is_one_more_outlier():
    rows = line().with_columns(z=np.random.default_rng(1).standard_normal(200))
    fits = [
        lineal.robust("y ~ x + z", pl.concat([rows, pl.DataFrame({"x": [code], "y": [0.0], "z": [code]})]))
        for code in (999.0, 1e20)
    ]
    assert_close(fits[1].tidy()["estimate"], fits[0].tidy()["estimate"], rtol=1e-7)
    assert_close(fits[1].tidy()["std_error"], fits[0].tidy()["std_error"], rtol=1e-7)
    assert not fits[1].notices


@pytest.mark.parametrize("n", [150, 8000])
def test_each_rare_level_follows_its_good_rows(n):
    rng = np.random.default_rng(2)
    level = np.append(np.repeat(np.arange(8), 3), rng.integers(8, 11, n - 24))
    x, wrong = rng.standard_normal(n), np.arange(0, 24, 3)
    y = x + level + 0.2 * rng.uniform(-1, 1, n) + 30 * np.isin(np.arange(n), wrong)
    fit = lineal.robust("y ~ 0 + factor(level) + x", {"y": y, "x": x, "level": level})
    assert np.flatnonzero(fit.augment()["robust_weight"] == 0).tolist() == wrong.tolist()


@METHODS
def test_neither_the_seed_nor_the_order_of_the_rows_matters(method):
    rows = line(5000, 1000)
    first = lineal.robust("y ~ x", rows, method=method).tidy()
    other = lineal.robust("y ~ x", rows.sample(fraction=1, shuffle=True, seed=3), method=method, seed=7).tidy()
    assert_close(other["estimate"], first["estimate"], rtol=1e-6)


@METHODS
def test_counts_are_repeated_rows(method):
    rows = line(120, 10).with_columns(k=np.random.default_rng(1).integers(1, 5, 120))
    counted = lineal.robust("y ~ x", rows, method=method, counts="k").tidy()
    repeated = lineal.robust("y ~ x", rows[np.repeat(np.arange(120), rows["k"])], method=method).tidy()
    for column in ("estimate", "std_error", "conf_low"):
        assert_close(counted[column], repeated[column], rtol=1e-6)


@METHODS
def test_a_file_that_is_never_held_solves_the_equations(method, tmp_path, monkeypatch):
    rows = line(6000, 300)
    rows.write_parquet(tmp_path / "rows.parquet", row_group_size=500)
    monkeypatch.setattr("lineal.grouped.dispatch.run_of", lambda options: Run(batch_rows=500))
    monkeypatch.setattr(stream, "CACHED_CELLS", 0)
    monkeypatch.setattr(solving, "_MOST_NEAR_MEDIAN", 64)
    fit = lineal.robust("y ~ x", tmp_path / "rows.parquet", method=method)
    found = fit.augment()
    scores = found["robust_weight"] * found["residual"]
    assert_close([scores.mean(), (scores * rows["x"]).mean()], [0, 0], atol=1e-7)
    if method == "huber":
        assert_close(fit.glance()["sigma"], [found["residual"].abs().median() / 0.6745], rtol=1e-7)
    assert_close(fit.tidy()["estimate"], lineal.robust("y ~ x", rows, method=method).tidy()["estimate"], rtol=1e-7)


@METHODS
@pytest.mark.parametrize("cov", ["HC0", "CR1"])
def test_a_sandwich_has_the_hessian_for_its_bread(method, cov):
    rng = np.random.default_rng(4)
    rows = line(200, 8).with_columns(w=rng.uniform(0.5, 2, 200), g=np.arange(200) % 25)
    fit = lineal.robust("y ~ x", rows, method=method, weights="w", cov=cov, cluster="g" if cov == "CR1" else None)
    roots, scale = np.sqrt(rows["w"].to_numpy()), fit.glance()["sigma"][0]
    X = np.column_stack([roots, roots * rows["x"].to_numpy()])
    u = (roots * rows["y"].to_numpy() - X @ fit.tidy()["estimate"].to_numpy()) / scale

    def psi(u):
        return u * np.maximum(1 - (u / 4.685061) ** 2, 0) ** 2 if method == "mm" else np.clip(u, -1.345, 1.345)

    bread = scale * np.linalg.inv(X.T * (psi(u + 1e-6) - psi(u - 1e-6)) / 2e-6 @ X)
    scores = X * psi(u)[:, None]
    if cov == "CR1":
        scores = scores.reshape(8, 25, 2).sum(axis=0) * np.sqrt(25 / 24 * 199 / 198)
    assert_close(fit.vcov(), bread @ scores.T @ scores @ bread, rtol=1e-6)


@METHODS
def test_it_says_so_where_most_rows_fit_exactly(method):
    rows = line().with_columns(y=pl.when(pl.int_range(200) < 60).then("y").otherwise(1 + 2 * pl.col("x")))
    with pytest.warns(lineal.LinealWarning, match="passes exactly through 140 of 200 rows"):
        fit = lineal.robust("y ~ x", rows, method=method)
    assert_close(fit.tidy()["estimate"], [1, 2])
    assert fit.glance()["sigma"][0] == 0
    assert fit.tidy()["std_error"].null_count() == 2
    assert fit.augment()["robust_weight"].to_list() == [0] * 60 + [1] * 140


def test_it_says_so_where_the_rows_cannot_settle_a_level():
    rows = line(100).with_columns(rare=pl.int_range(100) < 2, y=pl.col("y") + 50 * (pl.int_range(100) == 0))
    with pytest.warns(lineal.LinealWarning, match="has no standard error"):
        lineal.robust("y ~ x + rare", rows)
    with pytest.warns(lineal.LinealWarning, match="not unique"):
        lineal.robust("y ~ x + rare", rows, method="huber")
