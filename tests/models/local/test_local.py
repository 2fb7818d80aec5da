"""What `local` and `loess` promise their users. `test_local_exactness.py` holds the methods to the definition."""

import json

import numpy as np
import polars as pl
import pytest
from catalogue import TESTS, assert_close, assert_same, table

import lineal

RECORDED = json.loads((TESTS / "recorded" / "curves.json").read_text(encoding="utf-8"))
both = pytest.mark.parametrize("model", [lineal.local, lineal.loess], ids=["local", "loess"])


def rows():
    data = table().drop_nulls()
    outliers = 25 * (np.arange(1, data.height + 1) % 23 == 0)
    return data.with_columns(t=pl.col("x").round().clip(3), o=pl.col("y") + outliers)


def wave(n, seed=0, cycles=1.0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, n)
    return pl.DataFrame({"x": x, "y": np.sin(cycles * x) + 0.3 * rng.standard_normal(n)})


@pytest.mark.parametrize("case", RECORDED["smooths"], ids=lambda case: f"{case['formula']} {case['options']}")
def test_loess_is_that_of_r(case):
    fit = lineal.loess(case["formula"], rows(), **case["options"])
    assert_close(fit.predict(pl.DataFrame(RECORDED["new"], strict=False))["prediction"], case["prediction"], 1e-8)
    assert_close(fit.glance()["edf"], [case["edf"]], 1e-8)
    if case["sigma"]:
        assert_close(fit.glance()["sigma"], [case["sigma"]], 1e-8)


@pytest.mark.parametrize("formula", ["o ~ x", "o ~ x + v"])
@pytest.mark.parametrize(
    ("model", "options"), [(lineal.local, {"degree": 2}), (lineal.loess, {"span": 0.4, "robust": True})]
)
def test_counts_equal_repeated_rows(model, options, formula):
    data = rows().head(120)
    got = model(formula, data, counts="k", weights="w", **options)
    want = model(formula, data[np.repeat(np.arange(120), data["k"])], weights="w", **options)
    assert_same(got.glance(), want.glance(), 1e-7)
    assert_same(got.tidy(), want.tidy(), 1e-6)
    assert_same(got.predict(data, "prediction"), want.predict(data, "prediction"), 1e-6, 1e-6)


@both
@pytest.mark.parametrize(("x_unit", "x_zero", "y_unit"), [(1e3, 1.7e12, 1), (1e-30, 0, 1e40), (1e40, 0, 1e-40)])
def test_units_and_offsets_do_not_matter(model, x_unit, x_zero, y_unit):
    data = wave(400).with_columns((pl.col("x") * 1024).round())
    moved = data.with_columns(pl.col("x") * x_unit + x_zero, pl.col("y") * y_unit)
    got, want = (model("y ~ x", each).predict(each, "prediction").drop("status") for each in (moved, data))
    assert_same(got / y_unit, want, 1e-7, 1e-8)


@both
def test_many_rows_in_any_order_get_their_own_answers(model):
    data = wave(9000)
    data = pl.concat([data, pl.DataFrame({"x": [1e12, 1.0, 1.0], "y": [0.0, 1.0, 2.0]})])  # Coarse sort keys, and ties.
    options = {"span": 0.1} if model is lineal.loess else {"bandwidth": 0.2}
    fit, order = model("y ~ x", data, **options), np.random.default_rng(0).permutation(data.height)
    assert_same(model("y ~ x", data.sort("x"), **options).predict(data), fit.predict())
    assert_same(fit.predict(data[order]), fit.predict()[order])
    assert_same(fit.predict(data[order[:50]]), fit.predict()[order[:50]])


def test_a_window_of_ties_gives_their_mean_and_says_so():
    data = pl.read_csv(TESTS / "data" / "hard_lowess_tied_x.csv")
    for each in (data, data.reverse()):
        fit = lineal.loess("y ~ x", each, span=2 / 3, degree=1)
        result = fit.local_coefficients({"x": [0.0, 0.3, 4.0]})
        assert_close(result["prediction"][:2], [data.filter(x=0)["y"].mean()] * 2)
        assert result["status"].to_list() == ["degree lowered to 0", "degree lowered to 0", "ok"]
        assert result["slope_x"].is_null().to_list() == [True, True, False]
        assert "lower degree" in fit.notices[0]


@pytest.mark.parametrize("n", [20, 2000])
def test_two_values_of_x_give_the_line_through_their_means(n):
    y = np.random.default_rng(0).standard_normal(n)
    x = np.resize([0.3, 0.1 + 0.2, 1.3, 1.3], n)  # The first two differ only by rounding.
    result = lineal.local("y ~ x", {"x": x, "y": y}, degree=2, bandwidth=0.7).predict({"x": [0.3, 0.8]})
    assert_close(result["prediction"], [y[x < 1].mean(), y.mean()])
    assert set(result["status"]) == {"degree lowered to 1"}


@both
def test_predictors_on_a_line_give_a_local_mean(model):
    options = {"span": 0.2} if model is lineal.loess else {"bandwidth": 0.5}
    data = wave(300).with_columns(z=0.1 * pl.col("x") + 1000)
    result = model("y ~ x + z", data, **options).predict()
    assert set(result["status"]) == {"degree lowered to 0"}
    assert_close(result["prediction"], model("y ~ x + z", data, degree=0, **options).predict()["prediction"], 0, 1e-9)


@both
@pytest.mark.parametrize("n", [1, 2, 3, 6])
def test_a_few_rows_or_a_constant_column_still_fit(model, n):
    y = np.arange(n) ** 2.0
    assert_close(model("y ~ x", {"x": np.ones(n), "y": y}).predict()["prediction"], [y.mean()] * n)
    assert_close(model("y ~ x", {"x": y, "y": np.full(n, 0.1)}).predict()["prediction"], [0.1] * n)
    assert "rows" in str(model("y ~ x", {"x": np.arange(n), "y": y}))


@pytest.mark.parametrize("slope", [0, 0.1])
@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize(("n", "span"), [(20, 0.5), (20, 1.0), (50, 0.2), (50, None), (1000, 0.02), (1000, 0.7)])
def test_the_robust_fit_ignores_a_spike_in_flat_data(n, span, degree, slope):
    x = np.arange(n) / 7
    for place in (0, 1, n // 2, n - 1):
        line = 0.3 + slope * x
        data = {"x": x, "y": line + 100 * (np.arange(n) == place)}
        result = lineal.loess("y ~ x", data, span=span, degree=degree, robust=True).augment()
        assert_close(result["fitted"], line, 0, 1e-8)
        assert result["robust_weight"].to_list() == pytest.approx(1.0 * (np.arange(n) != place), abs=1e-3)


@pytest.mark.parametrize("span", [0.1, None])
def test_the_robust_fit_ignores_a_missing_value_code_in_noisy_data(span):
    data = wave(500)
    spoilt = data.with_columns(data["y"].clone().scatter(7, 999_999_999))
    error = lineal.loess("y ~ x", spoilt, span=span, robust=True).predict()["prediction"] - np.sin(data["x"])
    assert error.abs().max() < 0.35


@both
def test_the_default_finds_a_fast_wave_and_is_not_misled_by_a_far_row(model):
    data = wave(2000, cycles=25)
    fit = model("y ~ x", pl.concat([data, pl.DataFrame({"x": 1e4, "y": 0.0})]))
    assert (fit.predict(data)["prediction"] - np.sin(25 * data["x"])).std() < 0.15
    assert any("1 row far from the others" in notice for notice in fit.notices)


def test_the_default_smooths_away_a_predictor_that_does_not_matter():
    data = wave(300).with_columns(z=np.random.default_rng(1).uniform(0, 10, 300))
    chosen = lineal.local("y ~ x + z", data).glance()
    assert chosen["bandwidth_z"][0] > 5 * chosen["bandwidth_x"][0]


@pytest.mark.parametrize(
    ("model", "options"),
    [(lineal.local, {"bandwidth": 0.7}), (lineal.loess, {"span": 0.3}), (lineal.loess, {"span": 0.3, "robust": True})],
)
def test_bands_cover_where_the_noise_is_low_and_where_it_is_high(model, options):
    rng, x, points = np.random.default_rng(0), np.linspace(0, 10, 300), np.array([1, 2, 3, 7, 8, 9.0])
    covered = []
    for _ in range(150):
        y, new = (each + (0.3 + 0.15 * each) * rng.standard_normal(len(each)) for each in (x, points))
        fit = model("y ~ x", {"x": x, "y": y}, **options)
        bands = [fit.predict({"x": points}, kind, 0.9) for kind in ("confidence", "prediction")]
        covered.append(
            [
                (b["lower"] < pl.Series(v)) & (b["upper"] > pl.Series(v))
                for b, v in zip(bands, (points, new), strict=True)
            ]
        )
    assert_close(np.array(covered).reshape(-1, 2, 2, 3).mean(axis=(0, 3)), np.full((2, 2), 0.9), 0, 0.045)


@both
def test_tidy_gives_the_coefficients_of_a_quadratic_about_each_point(model):
    data = rows().select("x", estimate="v", y=pl.col("x") ** 2 + 3 * pl.col("x") * pl.col("v"))
    tidy = model("y ~ x + estimate", data, degree=2).tidy()
    assert tidy["term"][:6].to_list() == ["Intercept", "x", "estimate", "x^2", "x:estimate", "estimate^2"]
    for (x, v), own in tidy.group_by("x", "estimate_input"):
        assert_close(own["estimate"], [x * x + 3 * x * v, 2 * x + 3 * v, 3 * x, 1, 3, 0], 0, 1e-9)


@both
def test_the_average_slope_is_that_of_the_true_curve(model):
    data = rows().with_columns(y=pl.col("x") ** 2 - pl.col("v"))
    fit = model("y ~ x + v", data, degree=2, counts="k")
    assert_close(fit.slopes()["estimate"], [2 * np.average(data["x"], weights=data["k"]), -1])
    assert fit.slopes("v")["term"].to_list() == ["v"]


def test_a_surface_gives_no_value_where_rounding_hides_the_nearest_rows():
    result = lineal.local("y ~ x + v", rows(), bandwidth=1).predict({"x": [1e3, 1e12], "v": [0.0, 0.0]})
    assert result["prediction"].is_null().to_list() == [False, True]
    assert "too far from the data" in result["status"][1]


@both
@pytest.mark.parametrize(("n", "degree"), [(27, 0), (200, 1)])
def test_many_predictors_get_the_degree_that_the_rows_determine(model, n, degree):
    x = np.random.default_rng(0).standard_normal((30, n))
    result = model("y ~ .", {f"x{j}": each for j, each in enumerate(x)} | {"y": x.sum(axis=0)}, degree=2).predict()
    assert set(result["status"]) == {f"degree lowered to {degree}"}
    if degree:
        assert_close(result["prediction"], x.sum(axis=0), 0, 1e-8)


def test_an_offset_is_added_back():
    got = lineal.loess("y ~ x + offset(v)", rows(), span=0.5).augment()
    want = lineal.loess("I(y - v) ~ x", rows(), span=0.5).augment()
    assert_close(got["fitted"], want["fitted"] + rows()["v"])
    assert_close(got["residual"], want["residual"])


@pytest.mark.parametrize(
    ("model", "formula", "options", "message"),
    [
        (lineal.local, "y ~ x + g", {}, "g is a factor"),
        (lineal.local, "y ~ x * v", {}, "interact already"),
        (lineal.local, "y ~ 0 + x", {}, "always has an intercept"),
        (lineal.local, "y ~ 1", {}, "1 to 100 predictors"),
        (lineal.loess, "y ~ bs(x, 13)", {}, "105 terms"),
        (lineal.local, "y ~ x + v", {"bandwidth": [1, 2, 3]}, "one for each of x and v"),
        (lineal.local, "y ~ x", {"bandwidth": 0}, "bandwidth must lie in"),
        (lineal.loess, "y ~ x", {"span": 0.001}, "holds none"),
        (lineal.loess, "y ~ x", {"degree": 3}, "degree must lie in"),
    ],
)
def test_bad_requests_are_named(model, formula, options, message):
    with pytest.raises(lineal.LinealError, match=message):
        model(formula, rows(), **options)


@pytest.mark.parametrize("model", ["local", "loess"])
def test_copies_of_rows_do_not_narrow_the_window(model):
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 10, 150)
    rows = pl.DataFrame({"x": x, "y": np.sin(x) + rng.normal(0, 0.5, 150)})
    once, thrice = (getattr(lineal, model)("y ~ x", pl.concat([rows] * times)) for times in (1, 3))
    assert_close(thrice.glance()["edf"], once.glance()["edf"], 0.01)
    assert "copies" in thrice.notices[0]
