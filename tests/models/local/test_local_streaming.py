"""`local` from a digest of a streamed file, against the fit that holds the rows and against the definition."""

import pickle

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from catalogue import assert_same
from models.local.test_local_exactness import LAYOUTS, N, exact_fits
from scipy.signal import lfilter

import lineal
from lineal.sources.source import Run


@pytest.fixture
def streamed(monkeypatch, tmp_path):
    def fit(data, **options):
        data.write_parquet(tmp_path / "rows.parquet")
        with monkeypatch.context() as patch:
            patch.setattr("lineal.models.local.estimate.MOST_HELD", 100)
            patch.setattr("lineal.sources.formats.SMALL", 0)
            patch.setattr("lineal.grouped.dispatch.run_of", lambda options: Run(batch_rows=data.height // 5))
            fit = lineal.local("y ~ x", tmp_path / "rows.parquet", **options)
        assert fit.is_streamed
        return fit

    return fit


def rows(layout, times=1):
    rng = np.random.default_rng(len(layout))
    x = np.concatenate([LAYOUTS[layout](rng) for _ in range(times)])
    y = 1000 + np.sin(x) + rng.uniform(0.1, 0.5, len(x)) * rng.standard_normal(len(x))
    return pl.DataFrame({"x": x, "y": y, "w": rng.uniform(0.2, 3, len(x)), "k": rng.integers(1, 4, len(x))})


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("bandwidth", "degree"), [(0.15, 1), (0.5, 0), (2.0, 2)])
def test_it_is_the_fit_that_holds_the_rows(streamed, layout, bandwidth, degree):
    data, options = rows(layout, 6), {"bandwidth": bandwidth, "degree": degree, "weights": "w", "counts": "k"}
    got, want = streamed(data.sort("x") if degree == 0 else data, **options), lineal.local("y ~ x", data, **options)
    x, far = data["x"].to_numpy(), bandwidth * np.array([1, 5, 30, 1e3, 1e5])
    new = {"x": [*x[:50], *np.linspace(x.min(), x.max(), 50), *x.min() - far, *x.max() + far], "w": np.ones(110)}
    a, b = (fit.predict(new, "prediction") for fit in (got, want))
    np.testing.assert_allclose(a["prediction"] - 1000, b["prediction"] - 1000, rtol=1e-8, atol=1e-8 * data["y"].std())
    assert_same(a, b, 1e-6, 1e-8)
    assert_same(*(fit.predict({"x": x[:100]}, "confidence") for fit in (got, want)), 1e-6, 1e-8)
    assert_same(got.glance(), want.glance(), 1e-8)
    assert_same(got.tidy(), want.tidy(), 1e-6, 1e-8)
    assert got.notices == want.notices
    if degree:
        assert_same(got.slopes(), want.slopes(), 1e-6, 1e-8)


@pytest.mark.parametrize("layout", ["gap", "clusters", "timestamps"])
def test_it_agrees_with_exact_arithmetic(streamed, layout):
    data = rows(layout)
    x, y, w = data.select("x", "y", "w").to_numpy().T
    fit, points = streamed(data, bandwidth=1, degree=2, weights="w"), [x[0], x.mean(), x.max() + 25]
    want = np.array([exact_fits(x, y, w, q, bandwidth=1)[2] for q in points])
    np.testing.assert_allclose(fit.predict({"x": points})["prediction"] - 1000, want - 1000, 1e-8, 1e-8 * y.std())


@pytest.mark.parametrize("layout", ["outlier", "ties", "gap"])
def test_it_chooses_the_same_bandwidth(streamed, layout):
    data = rows(layout)
    got, want = streamed(data, weights="w"), lineal.local("y ~ x", data, weights="w")
    assert_same(got.glance(), want.glance(), 1e-8)
    assert_same(got.cv_curve(), want.cv_curve(), 1e-6)
    assert got.notices == want.notices


@pytest.mark.parametrize("options", [{}, {"bandwidth": 300}])
def test_a_series_is_recognised_in_any_order(streamed, monkeypatch, options):
    monkeypatch.setattr("lineal.models.local.streaming._RUNS", 10)
    monkeypatch.setattr("lineal.models.local.streaming._ROWS_A_RUN", 400)
    monkeypatch.setattr("lineal.models.local.streaming.MOST_EDF", 40)  # A small share of the rows, as in a large file.
    rng, x = np.random.default_rng(0), np.arange(6000.0)
    y = np.sin(x / 1000) + lfilter([1], [1, -0.7], rng.standard_normal(len(x)))
    data = pl.DataFrame({"x": x, "y": y})[rng.permutation(len(x))]
    got, want = streamed(data, **options), lineal.local("y ~ x", data, **options)
    assert got.autocorrelation == pytest.approx(0.7, abs=0.03)
    assert got.glance()["edf"][0] == pytest.approx(want.glance()["edf"][0], rel=0.1)
    np.testing.assert_allclose(got.tidy()["std_error"], want.tidy()["std_error"], rtol=0.1)


def test_it_keeps_few_points_and_is_saved_whole(streamed, tmp_path):
    data = rows("uniform", 40)
    fit = streamed(data, bandwidth=1)
    assert len(pickle.dumps(fit)) < 2 * 40 * N  # Two bytes a row.
    fit.save(tmp_path / "model.json")
    for copy in (lineal.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert str(copy) == str(fit)
        assert_same(copy.predict(data[:99], "prediction"), fit.predict(data[:99], "prediction"), 1e-12)
    assert_same(fit.augment(), lineal.local("y ~ x", data, bandwidth=1).augment(), 1e-7, 1e-8)


def test_a_curve_without_noise_ends_the_search_and_says_so(streamed, monkeypatch):
    for module in ("lineal.models.local.estimate", "lineal.models.local.streaming"):
        monkeypatch.setattr(f"{module}.MOST_EDF", 20)
    fit = streamed(rows("uniform").with_columns(y=pl.col("x").sin()))
    assert 20 < fit.glance()["edf"][0] < 80
    assert "the search stops" in fit.notices[0]


@pytest.mark.parametrize("column", ["x", "y"])
def test_a_constant_column_still_fits(streamed, column):
    data = rows("uniform").with_columns(pl.lit(0.1).alias(column))
    got, want = streamed(data), lineal.local("y ~ x", data)
    assert_same(got.predict(data[:9]), want.predict(data[:9]), 1e-9)
    assert got.notices == want.notices


def test_dask_partitions_send_digests_and_no_rows(monkeypatch):
    data = rows("gap", 4)
    want = lineal.local("y ~ x", data, bandwidth=0.5)
    monkeypatch.setattr("lineal.models.local.estimate.MOST_HELD", 100)
    monkeypatch.setattr("lineal.rows.design.Design.collect", lambda *rest: pytest.fail("rows were collected"))
    got = lineal.local("y ~ x", dd.from_pandas(data.to_pandas(), npartitions=3), bandwidth=0.5)
    assert_same(got.tidy(), want.tidy(), 1e-7, 1e-8)
