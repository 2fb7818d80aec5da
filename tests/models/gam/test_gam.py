"""Additive models against mgcv on the same knots, against dense formulas, and on inputs that go wrong."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from catalogue import TESTS, assert_close, assert_same
from scipy.interpolate import BSpline, make_smoothing_spline
from scipy.optimize import minimize_scalar

import lineal
from lineal.cli.main import main
from lineal.numerics.cubic_splines import MANY_ROWS, CubicBSplines
from lineal.numerics.matrix import Matrix
from lineal.sklearn import GAM

RECORDED = json.loads((TESTS / "recorded" / "gam.json").read_text(encoding="utf-8"))
ROWS = pl.DataFrame(RECORDED["rows"], strict=False)


def waves(n, cycles=1.0, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    x, z, u = rng.random((3, n))
    y = np.sin(2 * np.pi * cycles * x) + noise * rng.standard_normal(n)
    return pl.DataFrame({"x": x, "z": z, "u": u, "g": rng.choice(["a", "b", "c"], n), "y": y})


def status(fit, name):
    return fit.check().filter(check=name).row(0, named=True)


@pytest.mark.parametrize("case", RECORDED["cases"], ids=lambda case: case["name"])
def test_it_agrees_with_mgcv(case):
    fit = lineal.gam(case["formula"], ROWS, **case["options"])
    got, tests = fit.predict(ROWS[:12], "confidence", scale="link"), fit.anova().tail(len(case["df"]))
    is_by_ml = case["name"] == "negative binomial"  # Its theta is the most likely one, and mgcv's is REML's.
    assert_close(got["prediction"], case["link"], 0, 3e-3 if is_by_ml else 1e-3)
    assert fit.glance()["edf"][0] == pytest.approx(case["edf"], rel=1e-2 if is_by_ml else 3e-3)
    assert got["std_error"].mean() > np.mean(case["std_error"])
    if "|" not in case["formula"]:  # Before they are widened, the errors are the Bayesian ones.
        root = fit.estimate.unwidened_root * np.sqrt(fit.estimate.dispersion)
        plain = replace(fit, estimate=replace(fit.estimate, coefficients=replace(fit.coefficients[0], root=root)))
        assert_close(plain.predict(ROWS[:12], "confidence", scale="link")["std_error"], case["std_error"], 0.015)
    if case["name"] != "by a number":  # mgcv counts the number's own slope as part of the smooth.
        assert_close(tests["edf"], case["smooth_edf"], 0.01, 0.01)
        assert_close(tests["p_value"], case["p_value"], 0.05, 1e-3)


def test_a_knot_at_every_value_gives_the_smoothing_spline():
    rows = waves(18).sort("x")
    x, y = rows["x"].to_numpy(), rows["y"].to_numpy()
    fit = lineal.gam("y ~ s(x)", rows, shrink=False)

    def edf(log_penalty):
        return sum(
            make_smoothing_spline(x, unit, lam=np.exp(log_penalty))(at) for unit, at in zip(np.eye(18), x, strict=True)
        )

    found = minimize_scalar(lambda v: abs(edf(v) - fit.glance()["edf"][0]), bounds=(-12, 0), options={"xatol": 1e-6})
    assert_close(fit.predict()["prediction"], make_smoothing_spline(x, y, lam=np.exp(found.x))(x), 0, 1e-5)
    assert fit.augment()["leverage"].sum() == pytest.approx(fit.glance()["edf"][0])


def test_without_smooths_it_is_least_squares_or_a_multilevel_model():
    want = sm.OLS(ROWS["y"].to_numpy(), sm.add_constant(ROWS["x", "v"].to_numpy())).fit()
    assert_close(lineal.gam("y ~ x + v", ROWS).tidy()["std_error"], want.bse)
    want = sm.MixedLM.from_formula("y ~ v", ROWS.to_pandas(), re_formula="v", groups="site").fit(method="powell")
    fit = lineal.gam("y ~ v + (v | site)", ROWS)
    assert_close(fit.variances()["covariance"], [*want.cov_re.to_numpy()[[0, 1, 0], [0, 1, 1]], want.scale], 0.02, 1e-3)
    assert_close(fit.effects().filter(level="s01")["effect"], want.random_effects["s01"], 0.02, 1e-3)


@pytest.mark.parametrize("n", [50, MANY_ROWS])
def test_b_splines_and_their_cross_products(n):
    rng = np.random.default_rng(1)
    knots, x, coef = np.array([0, 1e-5, 2e-5, 0.5, 0.6, 2]), rng.uniform(-1, 3, n), rng.random(8)
    values, first = CubicBSplines(knots)(x)
    index, spline, inside = first + np.arange(4)[:, None], BSpline(np.pad(knots, 3, "edge"), coef, 3), x.clip(0, 2)
    assert_close((values * coef[index]).sum(axis=0), spline(inside) + (x - inside) * spline(inside, 1), 1e-8, 1e-9)
    slots = np.vstack([1 + index, rng.integers(9, 12, n), 12 + index[:, ::-1]])
    X = Matrix(rng.standard_normal((10, n)), np.array([0]), slots, 20)
    assert_close(X.gram(), X.dense().T @ X.dense(), 1e-9, 1e-9)


def test_a_line_shrinks_to_a_line_and_noise_to_nothing():
    fits = [lineal.gam("I(y + z) ~ s(x) + s(z) + s(u)", waves(300, seed=seed)) for seed in range(15)]
    curve, line, nothing = np.transpose([fit.anova()["edf"] for fit in fits])
    assert curve.min() > 5
    assert np.median(line) == pytest.approx(1, abs=0.1)
    assert (nothing < 0.01).sum() >= 11  # REML alone would put both of its variances at zero half of the time.


def test_a_separated_level_is_found_among_many_rows():
    rng = np.random.default_rng(0)
    x, g = rng.exponential(size=20_000) ** 2, np.where(np.arange(20_000) < 2, "rare", "common")
    y = (rng.random(len(x)) < 1 / (1 + np.exp(1 - 2 * x))) & (g == "common")
    x[:2] = 0.1
    with pytest.warns(lineal.LinealWarning, match=r"Separation.*g\[rare\]"):
        fit = lineal.gam("y ~ s(x, k=8) + g", {"x": x, "g": g, "y": y}, family="binomial")
    assert_close(fit.predict({"x": [0.5, 1], "g": ["common"] * 2}, scale="link")["prediction"], [0, 1], 0, 0.1)


def test_a_band_widens_across_a_gap_in_the_rows():
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(0, 0.25, 100), rng.uniform(0.55, 1, 100))
    fit = lineal.gam("y ~ s(x)", {"x": x, "y": np.cos(9 * (x - 0.4)) + 0.5 * rng.standard_normal(200)})
    band = fit.predict({"x": [0.4, 0.75]}, interval="confidence")
    assert band["lower"][0] < 1 < band["upper"][0]
    assert band["std_error"][0] > 2 * band["std_error"][1]


def test_the_basis_grows_or_says_that_it_is_too_small():
    rows, grid = waves(3000, cycles=25), np.linspace(0.05, 0.95, 200)
    fit = lineal.gam("y ~ s(x)", rows)
    assert_close(fit.predict({"x": grid})["prediction"], np.sin(50 * np.pi * grid), 0, 0.25)
    assert not fit.notices
    fixed = lineal.gam("y ~ s(x, k=10)", rows)
    assert "cannot follow with 10 knots" in fixed.notices[0]
    assert status(fixed, "basis size")["status"] == "warning"


def test_smooths_that_stand_in_for_each_other_are_reported():
    rows = waves(300)
    found = status(lineal.gam("y ~ s(x) + s(u) + s(I(x^2 + 0.01*z))", rows), "concurvity")
    assert found["status"] == "warning"
    assert "s(u)" not in found["advice"]
    assert status(lineal.gam("y ~ s(x) + s(u) + g", rows), "concurvity")["status"] == "ok"


def test_slopes_and_differences_follow_the_truth():
    rows = waves(3000, noise=0.05).with_columns(y=pl.col("y") + (pl.col("g") == "a") * pl.col("x") ** 2)
    fit, at = lineal.gam("y ~ s(x, by=g)", rows), np.array([0.2, 0.5, 0.8])
    slopes = fit.slopes("x", at={"g": "b", "x": at.tolist()})
    assert_close(slopes["estimate"], 2 * np.pi * np.cos(2 * np.pi * at), 0, 0.4)
    assert_close(fit.contrasts("g", at={"x": at.tolist()}).filter(contrast="a - b")["estimate"], at**2, 0, 0.03)
    assert fit.plot_kinds[:3] == ["smooths", "derivatives", "differences"]
    assert fit.smooths("x", points=7).height == 21


def test_a_cycle_joins_up_and_takes_a_unit():
    days = np.arange(1100)
    y = np.cos(2 * np.pi * days / 365.25) + 0.1 * np.random.default_rng(0).standard_normal(len(days))
    fit = lineal.gam("y ~ s(day, period='1y')", {"day": days.astype("datetime64[D]"), "y": y})
    later = np.array([1461, 1461 + 183, 2922])
    assert_close(fit.predict({"day": later.astype("datetime64[D]")})["prediction"], [1, -1, 1], 0, 0.05)


def test_units_batches_and_files_change_nothing(tmp_path):
    rows, formula = waves(1500), "y ~ s(x, by=g) + te(z, u, k=4)"
    want = lineal.gam(formula, rows).predict(rows[:20], "confidence")
    for k, part in enumerate(rows.iter_slices(400)):
        part.write_parquet(tmp_path / f"{k}.parquet")
    assert_same(lineal.gam(formula, str(tmp_path / "*.parquet")).predict(rows[:20], "confidence"), want, 1e-4, 1e-5)
    moved = rows.with_columns(x=1.7e12 + 1e6 * pl.col("x"), y=1e-6 * pl.col("y"))
    assert_close(1e6 * lineal.gam(formula, moved).predict(moved[:20])["prediction"], want["prediction"], 0, 1e-4)


def test_counts_are_repeated_rows():
    rows = waves(600).with_columns(k=np.random.default_rng(1).integers(1, 5, 600))
    repeated = rows[np.repeat(np.arange(600), rows["k"])]
    assert_same(lineal.gam("y ~ s(x)", rows, counts="k").glance(), lineal.gam("y ~ s(x)", repeated).glance(), 1e-4)


def test_one_far_value_or_a_level_of_one_row_does_no_harm():
    rows, grid = waves(400), np.linspace(0.1, 0.9, 9)
    rows[0, "x"], rows[1, "g"] = 1e4, "alone"
    for formula in ("y ~ s(x)", "y ~ s(x) + s(z, by=g)"):
        got = lineal.gam(formula, rows).predict({"x": grid, "z": grid, "g": ["b"] * 9})["prediction"]
        assert_close(got, np.sin(2 * np.pi * grid), 0, 0.25)


def test_overdispersed_counts_get_the_quasi_likelihood():
    fit = lineal.gam("spread ~ s(x)", ROWS, family="poisson")
    assert "quasipoisson" in fit.notices[0]
    assert_same(fit.predict(ROWS), lineal.gam("spread ~ s(x)", ROWS, family="quasipoisson").predict(ROWS), 1e-3)


def test_an_effect_for_every_row_vanishes_where_counts_vary_too_little():
    rows = waves(200).with_columns(count=(3 * pl.col("u")).floor(), row=pl.int_range(200))
    fit = lineal.gam("count ~ x + (1 | row)", rows, family="poisson")
    want = sm.GLM(rows["count"].to_numpy(), sm.add_constant(rows["x"].to_numpy()), sm.families.Poisson()).fit()
    assert fit.variances()["covariance"][0] == 0
    assert_close(fit.tidy()["estimate"], want.params, 0, 1e-5)
    with pytest.raises(lineal.LinealError, match="a group for every row"):
        lineal.gam("count ~ s(x) + (1 | row)", rows)


def test_separation_is_named():
    rows = waves(300).with_columns(event=(pl.col("u") < 0.4) & (pl.col("g") != "c"))
    fit = lineal.gam("event ~ s(x) + g", rows, family="binomial")
    assert fit.tidy()["estimate"].is_null().to_list() == [False, False, True]
    assert "every yes from every no" in " ".join(lineal.gam("I(x > 0.5) ~ s(x)", rows, family="binomial").notices)


@pytest.mark.parametrize(
    ("model", "formula", "message"),
    [
        ("ols", "y ~ s(x)", "Use gam"),
        ("mixed", "y ~ te(x, z) + (1 | g)", "Use gam"),
        ("gam", "y ~ s(x, z)", r"Write te\(x, z\)"),
        ("gam", "y ~ s(x):s(z)", "cannot be multiplied"),
        ("gam", "y ~ (s(x) | g)", "a term of its own"),
        ("gam", "y ~ s(round(x))", "3 or more distinct values"),
        ("gam", "y ~ s(x, bs='cc')", "Write period="),
        ("gam", "y ~ s(x, k=5, knots=[0, 0.5, 1])", "not both"),
    ],
)
def test_a_wrong_formula_gets_a_clear_error(model, formula, message):
    with pytest.raises(lineal.LinealError, match=message):
        getattr(lineal, model)(formula, waves(50))


def test_the_command_chooses_it(capsys):
    data, formula = str(TESTS / "data" / "catalogue.csv"), "k ~ s(x) + (1 | site)"
    assert main(["fit", data, formula, "--family", "poisson"]) == 0
    assert capsys.readouterr().out.startswith("Additive model")


def test_the_estimator_smooths_what_has_values_enough():
    rows = waves(300)
    X = np.column_stack([rows["x"], rows["g"] == "a"])
    model = GAM().fit(X, rows["y"])
    assert model.fit_.formula == "y ~ s(x0) + x1"
    assert_close(model.predict([[0.25, 0], [0.75, 1]]), [1, -1], 0, 0.2)
