"""`missing="fill"`, against designs that are filled by hand."""

import pickle

import numpy as np
import polars as pl
import pytest
from catalogue import assert_close, assert_same, every_case, table

import lineal

pytestmark = pytest.mark.filterwarnings("ignore::lineal.LinealWarning")


def gapped(n=300, levels=3):
    rng = np.random.default_rng(0)
    x, z, g = rng.uniform(1, 5, n), rng.standard_normal(n), rng.integers(0, levels, n)
    rows = pl.DataFrame({"y": x + z + g + rng.standard_normal(n), "x": x, "z": z, "g": [f"g{k:02}" for k in g]})
    row = pl.int_range(n)
    return rows.with_columns(pl.when(row % 3 > 0).then("x"), pl.when(row % 7 > 0).then("g"), pl.when(row > 4).then("y"))


@pytest.mark.parametrize("holder", ["polars", "pandas", "csv"])
def test_numbers_get_their_mean_and_an_indicator_and_labels_a_level(holder, tmp_path):
    rows = gapped()
    rows.write_csv(tmp_path / "rows.csv")
    data = {"polars": rows, "pandas": rows.to_pandas(), "csv": tmp_path / "rows.csv"}[holder]
    fit = lineal.ols("y ~ log(x) + g", data, missing="fill")
    used = rows.drop_nulls("y")
    x, g = used["x"], used["g"].fill_null("none")
    X = np.column_stack([[1] * 295, np.log(x.fill_null(x.mean())), g == "g01", g == "g02", g == "none", x.is_null()])
    assert list(fit.coef) == ["Intercept", "log(x)", "g[g01]", "g[g02]", "g[(missing)]", "missing(x)"]
    assert_close(list(fit.coef.values()), np.linalg.lstsq(X, used["y"].to_numpy(), rcond=None)[0])
    got = pickle.loads(pickle.dumps(fit)).predict(rows.head(4))["status"].to_list()
    assert got == ["filled g; filled x", "ok", "ok", "filled x"]


@pytest.mark.parametrize("levels", [3, 12])
def test_an_unseen_level_is_the_average_one(levels):
    rows = gapped(levels=levels).drop_nulls()
    fit = lineal.ols("y ~ z*g + x", rows, missing="fill")
    got = fit.predict({"z": [0.5, 0.5, 0.5], "g": ["new", None, "g01"], "x": [2, 2, None]}, "confidence")
    assert got["status"].to_list() == ["unseen level of g taken as average", "filled g", "filled x"]
    plain = lineal.ols("y ~ z*g + x", rows)
    average = plain.predict(rows.with_columns(z=0.5, x=2))["prediction"].mean()
    last = plain.predict({"z": [0.5], "g": ["g01"], "x": [rows["x"].mean()]})["prediction"][0]
    assert_close(got["prediction"], [average, average, last])


def test_codes_keep_their_order():
    rows = {"y": range(8), "k": [2, 10, None, 1] * 2}
    fit = lineal.ols("y ~ factor(k)", rows, missing="fill")
    assert list(fit.coef)[1:] == ["factor(k)[2]", "factor(k)[10]", "factor(k)[(missing)]"]
    assert_close(fit.predict({"k": [10.0, np.nan]})["prediction"], [3, 4])


@every_case
def test_every_model_fills(case):
    rows = table().with_columns(pl.when(pl.int_range(pl.len()) % 9 > 0).then("x"))
    fit = case.fit(rows, missing="fill")
    assert fit.tally.used == case.fit(missing="fill").tally.used or "x" not in fit.encoding.fills.values
    assert_same(pickle.loads(pickle.dumps(fit)).predict(rows), fit.predict(rows))


def test_a_filled_fit_answers_questions(tmp_path):
    fit = lineal.ols("y ~ x + z + g", gapped(), missing="fill")
    assert_close(fit.slopes("x")["estimate"], [fit.coef["x"]], rtol=1e-6)
    assert len(fit.means("g")) == 4 and len(fit.anova()) == 4 and len(fit.check()) > 3
    assert_same(fit.update(gapped(50)).tidy(), fit.refit(pl.concat([gapped(), gapped(50)])).tidy())
    fit.report(tmp_path / "report.html")
    assert "missing(x)" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "295" in str(lineal.compare([fit, lineal.ols("y ~ z", gapped())], cv=2))


def test_an_indicator_is_exogenous_and_an_instrument_is_not_filled():
    rows = gapped().with_columns(w=pl.col("z") ** 3 + pl.col("z"))
    by_hand = rows.drop_nulls("y").with_columns(pl.col("x").fill_null(strategy="mean"), m=pl.col("x").is_null() * 1)
    want = lineal.iv("y ~ x + m | z ~ w", by_hand).coef
    assert_close(list(lineal.iv("y ~ x | z ~ w", rows, missing="fill").coef.values()), list(want.values()))


def test_a_lag_is_not_filled():
    rows = gapped().drop_nulls("y").with_columns(t=pl.int_range(295))
    fit = lineal.ols("y ~ lag(y) + x", rows, time="t", missing="fill")
    assert list(fit.coef) == ["Intercept", "lag(y)", "x", "missing(x)"] and fit.glance()["n"][0] == 294


def test_the_notice_names_the_remedy_where_predictors_cost_most_rows():
    rows = gapped().with_columns(few=pl.when(pl.int_range(300) % 10 == 1).then("z"))
    assert any("missing='fill'" in each for each in lineal.ols("y ~ few", rows).notices)
    assert not any("fill" in each for each in lineal.ols("few ~ y", rows).notices + lineal.ols("y ~ x", rows).notices)


def test_a_lasso_does_not_need_the_columns_that_it_left_out():
    rows = gapped().drop_nulls().with_columns(y=5 * pl.col("z"))
    fit = lineal.lasso("y ~ .", rows, penalty=1)
    want = fit.coef["Intercept"] + fit.coef["z"] * 0.5
    assert fit.predict({"z": [0.5]}).row(0) == (pytest.approx(want), "ok")
    assert fit.predict({"z": [0.5], "x": [None], "g": ["new"]}).row(0) == (pytest.approx(want), "ok")
    with pytest.raises(lineal.LinealError, match="no column 'z'"):
        fit.predict({"x": [1.0]})
