"""Original units, calibration, scores and refits, for every case in the catalogue."""

import pickle

import numpy as np
import polars as pl
import pytest
from catalogue import assert_close, assert_same, every_case, table

import lineal

pytestmark = pytest.mark.filterwarnings("ignore::lineal.LinealWarning")


@every_case
def test_every_model_is_calibrated_scored_and_refitted_once_loaded(case, tmp_path):
    fit = case.fit().calibrate(cv=2)
    fit.save(tmp_path / "model.json")
    loaded = lineal.load(tmp_path / "model.json")
    got = loaded.predict(table(), "prediction", 0.5)
    assert_same(got, fit.predict(table(), "prediction", 0.5))
    lower, upper = (got.select(pl.selectors.starts_with(name)).to_numpy() for name in ("lower", "upper"))
    assert np.isfinite(lower).mean() > 0.8 and not (lower > upper).any()
    assert_same(loaded.score(table()), fit.score(table()))
    assert_same(loaded.refit(table()).predict(table()), fit.predict(table()), case.rtol * 100)


def skewed(n, seed=0):
    rng = np.random.default_rng(seed)
    x, g = rng.uniform(0, 3, n), rng.integers(0, 3, n)
    return pl.DataFrame({"x": x, "g": g, "y": np.exp(1 + x + (0.2 + 0.2 * g) * rng.standard_normal(n))})


@pytest.mark.parametrize(
    ("left", "forward", "back"),
    [
        ("log(y)", np.log, np.exp),
        ("log1p(y)", np.log1p, np.expm1),
        ("I(2 * log10(y / 5) + 1)", lambda y: 2 * np.log10(y / 5) + 1, lambda z: 5 * 10 ** ((z - 1) / 2)),
        ("log(900 - y)", lambda y: np.log(900 - y), lambda z: 900 - np.exp(z)),
        ("sqrt(y + 400)", lambda y: np.sqrt(y + 400), lambda z: z**2 - 400),
        ("I(y / 1000)", lambda y: y / 1000, lambda z: z * 1000),
    ],
)
def test_the_original_scale_is_duans_mean_with_the_limits_taken_back(left, forward, back):
    rows, new = skewed(200), {"x": [0.5, 2.5]}
    z = forward(rows["y"].to_numpy())
    line = np.polynomial.Polynomial.fit(rows["x"], z, 1)
    residuals = z - line(rows["x"].to_numpy())
    fit = pickle.loads(pickle.dumps(lineal.ols(f"{left} ~ x", rows)))
    got, plain = fit.predict(new, "prediction", scale="original"), fit.predict(new, "prediction")
    assert_close(got["prediction"], [back(line(x) + residuals).mean() for x in new["x"]])
    assert_close(got["lower", "upper"], np.sort(back(plain["lower", "upper"].to_numpy())))


def test_the_interval_of_a_mean_in_original_units_covers():
    covered = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal(150)
        fit = lineal.ols("log(y) ~ x", {"x": x, "y": np.exp(x + rng.standard_normal(150))})
        row = fit.predict({"x": [0.0]}, "confidence", 0.9, scale="original").row(0, named=True)
        covered.append(row["lower"] < np.exp(0.5) < row["upper"])
    assert 0.85 < np.mean(covered) < 0.95


def test_a_logit_is_averaged_over_its_residuals():
    noise = np.random.default_rng(0).standard_normal(5000)
    share = 1 / (1 + np.exp(-1 - noise))
    got = lineal.ols("logit(y) ~ 1", {"y": share}).predict(scale="original")["prediction"][0]
    assert got == pytest.approx(share.mean(), abs=2e-3)


def test_quantiles_need_no_smearing():
    fit = lineal.quantile("log(y) ~ x", skewed(300), tau=[0.1, 0.9])
    got, plain = (fit.predict({"x": [1.0]}, "prediction", 0.8, scale=scale) for scale in ("original", "response"))
    assert_close(got.drop("status"), np.exp(plain.drop("status").to_numpy()))


@pytest.mark.parametrize("groups", [3, 30])
def test_each_group_has_its_own_smearing(groups):
    rows = skewed(600).with_columns(k=pl.int_range(600) % (groups // 3) * 3 + pl.col("g"))
    fit = pickle.loads(pickle.dumps(lineal.ols("log(y) ~ x", rows, by="k")))
    own = rows.filter(k=2)
    want = lineal.ols("log(y) ~ x", own).predict(own, "confidence", scale="original")
    assert_same(fit.predict(own, "confidence", scale="original"), want)
    assert_same(fit[2].predict(own, "confidence", scale="original"), want)


def test_a_rolling_fit_smears_by_its_last_window():
    rows = skewed(120)
    want = lineal.ols("log(y) ~ x", rows.tail(50)).predict(rows.head(3), scale="original")
    fit = pickle.loads(pickle.dumps(lineal.rolling("log(y) ~ x", rows, window=50)))
    assert_same(fit.predict(rows.head(3), scale="original"), want)


def grouped(seed=0, groups=60):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), 10)
    x = rng.standard_normal(len(g))
    z = x + rng.standard_normal(groups)[g] + 0.2 * rng.standard_normal(len(g))
    return pl.DataFrame({"g": g + 1000 * seed, "x": x, "y": np.exp(z)})


def test_a_new_group_has_its_unknown_effect_in_its_mean_and_its_interval():
    rows, new = grouped(), grouped(1, 300)
    fit = lineal.mixed("log(y) ~ x + (1 | g)", rows).calibrate(cv=5)
    factor = np.exp(np.log(rows["y"]) - fit.predict(population=True)["prediction"]).mean()
    want = factor * np.exp(fit.predict(new)["prediction"])
    got = fit.predict(new, "prediction", 0.9, scale="original")
    assert_close(got["prediction"], want)
    assert_close(fit.predict(new.drop("g"), population=True, scale="original")["prediction"], want)
    assert 0.8 < new["y"].is_between(got["lower"], got["upper"]).mean() < 0.97
    known = fit.predict(interval="prediction", level=0.9)
    assert (known["upper"] - known["lower"]).mean() == pytest.approx(2 * 1.645 * 0.21, rel=0.2)


def test_a_history_leaves_only_the_noise_that_it_does_not_explain():
    rows = grouped(groups=200).with_columns(t=pl.int_range(2000) % 10)
    fit, new = lineal.gls("log(y) ~ x + cs(t | g)", rows), rows.filter(t=9)
    got, plain = (fit.predict(new, history=rows.filter(pl.col("t") < 9), scale=s) for s in ("original", "response"))
    assert_close(got["prediction"] / np.exp(plain["prediction"]), np.exp(0.2**2 * (1 + 1 / 9) / 2), rtol=3e-3)


def test_an_updated_model_without_rows_takes_its_residuals_as_normal():
    rows = skewed(200)
    fit = pickle.loads(pickle.dumps(lineal.ols("log(y) ~ x", rows.head(100)))).update(rows.tail(100))
    with pytest.warns(lineal.LinealWarning, match="take them as normal"):
        got = fit.predict(rows, scale="original")["prediction"]
    assert_close(got, np.exp(fit.predict(rows)["prediction"] + fit.glance()["sigma"][0] ** 2 / 2))


def test_a_response_that_cannot_be_undone_is_refused():
    with pytest.raises(lineal.LinealError, match=r"cannot undo abs\(y\)"):
        lineal.ols("abs(y) ~ x", skewed(20)).predict(scale="original")


def test_an_estimator_predicts_in_the_units_of_y():
    from lineal.sklearn import OLS

    rows = skewed(100).to_pandas()
    line = np.polynomial.Polynomial.fit(rows["x"], np.log(rows["y"]), 1)(rows["x"].to_numpy())
    got = OLS(formula="log(y) ~ x").fit(rows[["x"]], rows["y"]).predict(rows[["x"]])
    assert_close(got, np.exp(line) * (rows["y"] / np.exp(line)).mean())


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_calibrated_intervals_cover_in_each_fifth(level):
    new = skewed(20_000, 1).sort("x")
    got = lineal.ridge("y ~ x", skewed(3000), penalty=1).calibrate().predict(new, "prediction", level)
    rates = new["y"].is_between(got["lower"], got["upper"]).to_numpy().reshape(5, -1).mean(axis=1)
    assert_close(rates, level, atol=3 * np.sqrt(level * (1 - level) / 600))


def test_calibration_is_bounded_and_reads_a_file(tmp_path):
    skewed(60_000, 2).write_parquet(tmp_path / "held.parquet")
    lineal.ols("log(y) ~ x", skewed(100)).calibrate(tmp_path / "held.parquet").save(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 250_000
    new = skewed(20_000, 3)
    got = lineal.load(tmp_path / "model.json").predict(new, "prediction", 0.9, scale="original")
    assert new["y"].is_between(got["lower"], got["upper"]).mean() == pytest.approx(0.9, abs=0.01)


def test_few_errors_give_the_split_conformal_interval_or_none():
    fit = lineal.ols("y ~ 1", {"y": [-1.0, 1.0]}).calibrate({"y": np.arange(1.0, 20) * (-1) ** np.arange(19)})
    assert_close(fit.predict({"y": [0]}, "prediction", 0.9)["lower", "upper"], [[-18, 18]])
    assert fit.predict({"y": [0]}, "prediction", 0.96).row(0)[1:] == (None, None, "too few rows for this level")


def test_weights_scale_the_intervals_and_counts_stand_for_rows():
    rng = np.random.default_rng(0)
    w = rng.choice([1.0, 16.0], 2000)
    fit = lineal.ols("y ~ 1", {"y": rng.standard_normal(2000) / np.sqrt(w), "w": w}, weights="w").calibrate()
    got = fit.predict({"w": [1, 16]}, "prediction", 0.9)
    assert_close(got["upper"] - got["lower"], [3.29, 3.29 / 4], rtol=0.15)
    rows = {"y": [-1.0, 1.0, 9.0], "c": [100, 100, 1]}
    counted = lineal.ols("y ~ 1", rows, counts="c").calibrate(rows)
    assert_close(counted.predict(rows, "prediction", 0.9)["lower", "upper"][0], [[-1, 1]])


def test_counts_get_whole_limits_within_their_range():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 3, 4000)
    rows = pl.DataFrame({"x": x, "y": rng.poisson(np.exp(x) * rng.gamma(2, 0.5, 4000))})
    got = lineal.glm("y ~ x", rows.head(2000), family="poisson").calibrate().predict(rows.tail(2000), "prediction", 0.9)
    assert got["lower"].min() == 0 and (got["upper"] % 1 == 0).all()
    assert 0.88 < rows["y"].tail(2000).is_between(got["lower"], got["upper"]).mean() < 0.97


@pytest.mark.parametrize(
    ("options", "asked", "method"),
    [({"cluster": "g"}, {}, "by g"), ({"time": "x"}, {}, "in time order"), ({}, {"cv_groups": "g"}, "by g")],
)
def test_folds_respect_groups_and_time(options, asked, method):
    assert f"cross-validation {method}" in str(lineal.ols("y ~ x", grouped(), **options).calibrate(**asked))


def test_a_model_with_lags_is_calibrated_forward_and_refitted():
    y = np.random.default_rng(0).standard_normal(400).cumsum()
    rows = pl.DataFrame({"t": range(400), "y": y})
    fit = pickle.loads(pickle.dumps(lineal.ols("y ~ lag(y)", rows.head(300), time="t").calibrate()))
    got = fit.predict(rows.tail(100), "prediction", 0.9)
    assert "in time order" in str(fit) and (got["upper"] - got["lower"]).mean() == pytest.approx(3.29, rel=0.25)
    assert fit.score(rows.tail(100))["n"][0] == 100
    with pytest.warns(lineal.LinealWarning, match="the new one is not"):
        assert_close(list(fit.refit(rows).coef.values()), np.polyfit(y[:-1], y[1:], 1)[::-1])


def test_scores_are_those_of_scikit_learn():
    from sklearn import metrics

    rows, new = (skewed(300, seed).with_columns(high=pl.col("y") > 12, w=pl.col("g") + 1) for seed in (0, 1))
    fit = lineal.ols("log(y) ~ x", rows, weights="w")
    for scale, y in (("response", np.log(new["y"])), ("original", new["y"])):
        pair = y, fit.predict(new, scale=scale)["prediction"]
        each = (metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score)
        assert_close(fit.score(new, scale=scale).row(0), [300, *(f(*pair, sample_weight=new["w"]) for f in each)])
    fit = lineal.glm("high ~ x", rows, family="binomial")
    pair = new["high"], fit.predict(new)["prediction"]
    assert_close(fit.score(new)["deviance", "auc"], [[2 * metrics.log_loss(*pair), metrics.roc_auc_score(*pair)]])
    fit = lineal.quantile("y ~ x", rows, tau=[0.9, 0.2])
    want = [metrics.mean_pinball_loss(new["y"], fit.predict(new)[f"prediction_{t}"], alpha=t) for t in (0.2, 0.9)]
    assert_close(fit.score(new).sort("tau")["quantile_loss"], want)


def test_each_group_is_scored_and_unpredicted_rows_are_named():
    fit, new = lineal.ols("y ~ x", skewed(90), by="g"), skewed(90, 1).with_columns(pl.col("g").replace(0, 7))
    with pytest.warns(lineal.LinealWarning, match="without a prediction: unseen level of g"):
        got = fit.score(new)
    assert got["g"].to_list() == [1, 2]
    assert_same(got.tail(1).drop("g"), fit[2].score(new.filter(g=2)))


def test_a_refit_keeps_the_columns_of_its_dot():
    member = pickle.loads(pickle.dumps(lineal.ols("y ~ .", skewed(90), by="g")[1]))
    new = skewed(50, 1).with_columns(id=pl.int_range(50)).to_pandas()
    assert_close(list(member.refit(new).coef.values()), np.polyfit(new["x"], new["y"], 1)[::-1])
    assert "id" in member.refit(new).augment()
