"""Least squares against statsmodels on a real table, and by its properties."""

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from catalogue import TESTS, assert_close, assert_same, table
from scipy import stats

import lineal

PENGUINS = pl.read_csv(TESTS.parent / "examples" / "penguins.csv", null_values="NA").drop_nulls()
FORMULA = "body_mass_g ~ species + sex + flipper_length_mm + sex:flipper_length_mm"


@pytest.mark.parametrize("weights", [None, "bill_depth_mm"])
@pytest.mark.parametrize("formula", [FORMULA, "body_mass_g ~ 0 + flipper_length_mm + bill_length_mm"])
def test_every_table_agrees_with_statsmodels(formula, weights):
    frame = PENGUINS.to_pandas()
    w = frame[weights] if weights else np.ones(len(frame))
    want, fit = smf.wls(formula, frame, weights=w).fit(), lineal.ols(formula, PENGUINS, weights=weights)
    columns = [want.params, want.bse, want.tvalues, want.pvalues, *want.conf_int(0.1).to_numpy().T]
    assert_close(fit.tidy(0.9).drop("term", "df"), np.transpose(columns))
    assert_close(fit.vcov(), want.cov_params())
    expected = [want.scale**0.5, want.rsquared, want.rsquared_adj, want.fvalue, want.llf, want.aic + 2]
    assert_close(fit.glance()["sigma", "r2", "adj_r2", "statistic", "loglik", "aic"].row(0), expected)
    bands = want.get_prediction(frame, weights=w).summary_frame()
    for interval, side in (("confidence", "mean"), ("prediction", "obs")):
        got = fit.predict(PENGUINS, interval)["prediction", "std_error", "lower", "upper"]
        assert_close(got, bands[["mean", "mean_se", f"{side}_ci_lower", f"{side}_ci_upper"]])


def test_influence_agrees_with_statsmodels():
    want = smf.ols(FORMULA, PENGUINS.to_pandas()).fit().get_influence()
    columns = [want.resid, want.hat_matrix_diag, want.resid_studentized_internal, want.cooks_distance[0]]
    got = lineal.ols(FORMULA, PENGUINS).augment()["residual", "leverage", "std_residual", "cooks_d"]
    assert_close(got, np.transpose(columns), 1e-8)


@pytest.mark.parametrize("intercept", [0, 1])
def test_the_likelihood_at_any_parameters(intercept):
    x, y, w = table()["x", "y", "w"].to_numpy().T
    fit = lineal.ols(f"y ~ {intercept} + x", table(), weights="w")
    want = stats.norm.logpdf(y, -2 * intercept + 0.7 * x, 1.5 / np.sqrt(w)).sum()
    assert fit.loglik([-2] * intercept + [0.7], sigma=1.5) == pytest.approx(want, rel=1e-12)
    assert fit.loglik() == pytest.approx(fit.glance()["loglik"][0], rel=1e-12)
    assert fit.loglik({"x": 0}) < fit.loglik()


def test_counts_equal_repeated_rows():
    formula = "y ~ poly(x, 3) + scale(v) + g + unit"
    repeated = table()[np.repeat(np.arange(240), table()["k"])]
    got, want = lineal.ols(formula, table(), counts="k", weights="w"), lineal.ols(formula, repeated, weights="w")
    assert_same(got.tidy(), want.tidy())
    assert_same(got.glance(), want.glance())


def test_zero_weights_leave_rows_and_their_levels_out():
    fit = lineal.ols("y ~ x + g", table(), weights="w * (g != 'east')")
    want = lineal.ols("y ~ x + g", table().filter(pl.col("g") != "east"), weights="w")
    assert_same(fit.tidy(), want.tidy())
    assert f"Left out {(table()['g'] == 'east').sum()} rows" in fit.notices[0]


def test_several_responses_equal_one_at_a_time():
    both = lineal.ols("y + log(w) ~ x + g", table())
    for response in ("y", "log(w)"):
        one = lineal.ols(f"{response} ~ x + g", table())
        assert_same(both.tidy().filter(response=response).drop("response"), one.tidy())
        assert_close(both.predict(table())[f"prediction_{response}"], one.predict(table())["prediction"])


def test_an_offset_is_a_term_with_coefficient_one():
    fit, want = lineal.ols("y ~ x + offset(2*v)", table()), lineal.ols("I(y - 2*v) ~ x", table())
    assert_same(fit.tidy(), want.tidy())
    assert_close(fit.predict(table())["prediction"], want.predict(table())["prediction"] + 2 * table()["v"])
    assert_close(fit.augment()["residual"], want.augment()["residual"])


@pytest.mark.parametrize("seed", range(5))
def test_units_and_origin_do_not_matter(seed):
    rng = np.random.default_rng(seed)
    a, b, c = 2.0 ** rng.integers(-150, 150, 3)
    whole = table().with_columns(pl.col("x", "v", "y").mul(1000).round())
    moved = whole.with_columns((pl.col("x") + 2**40) * a, pl.col("v") * b, (pl.col("y") - 2**35) * c)
    got, want = (lineal.ols("y ~ x + v + g", data).tidy()[1:] for data in (moved, whole))
    assert_close(got["estimate"], want["estimate"] * np.array([c / a, c / b, c, c]), 1e-11)
    assert_close(got["statistic"], want["statistic"], 1e-11)


def test_any_number_of_threads_gives_the_same_bits():
    rng = np.random.default_rng(0)
    data = dict(zip("yab", rng.standard_normal((3, 300_000)), strict=True))
    assert lineal.ols("y ~ .", data, threads=1).coef == lineal.ols("y ~ .", data, threads=4).coef


def test_notices_come_as_one_warning_at_the_callers_line():
    with pytest.warns(lineal.LinealWarning, match=r"Dropped 2 of 240 rows .* z \(2\).* cannot be estimated") as caught:
        lineal.ols("y ~ z + I(2*z)", table())
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "v"}, r"not negative, but v is -[\d.]+ in row \d"),
        ({"weights": [1, 2]}, "has 2 values, but the data have 240 rows"),
        ({"counts": "w"}, "whole numbers"),
        ({"missing": "error"}, "'z' is missing in row 18"),
        ({"missing": "skip"}, "missing must be 'drop', 'error'"),
        ({"threads": 0}, "threads must lie in"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(lineal.LinealError, match=message):
        lineal.ols("y ~ z", table(), **options)


def test_more_columns_than_rows():
    fit = lineal.ols("y ~ x + v + w", table().head(3))
    assert fit.coef["w"] is None
    assert fit.tidy()["std_error"].null_count() == 4
    assert_close(fit.augment()["fitted"], table()["y"][:3])


def test_status_says_why_there_is_no_prediction():
    seen = table().filter((pl.col("g") != "west") | (pl.col("k") != 3))
    fit = lineal.ols("y ~ log(x) + g*factor(k)", seen)
    new = {"x": [5, -1, 5, 5, 5, 50], "g": ["east", "east", "south", None, "west", "east"], "k": [1.0, 1, 1, 1, 3, 1]}
    result = fit.predict(new, "prediction")
    reasons = ["log(x) is undefined", "unseen level of g", "missing g", "not estimable"]
    assert result["status"].to_list() == ["ok", *reasons, "extrapolation in x"]
    assert result.drop("status").null_count().row(0) == (4, 4, 4, 4)


def test_augment_keeps_the_rows_that_the_fit_dropped():
    rows = lineal.ols("z ~ x", table().with_columns(fitted=1)).augment()
    assert (rows.height, rows["fitted"].null_count(), rows["leverage"].null_count()) == (240, 0, 2)
    assert rows["leverage"].sum() == pytest.approx(2)
    assert rows["fitted_input"].to_list() == [1] * 240


@pytest.mark.parametrize("formula", ["y ~ x*g + z", "y + y2 ~ 0 + unit + x", "y ~ poly(x, 2) + g", "y ~ z + I(2*z)"])
@pytest.mark.parametrize("descending", [False, True])
def test_update_equals_a_fit_to_all_rows(formula, descending, tmp_path):
    rows = table().sort("g", "unit", descending=descending)
    first, want = lineal.ols(formula, rows[:100], weights="w"), lineal.ols(formula, rows, weights="w")
    assert_same(first.update(rows[100:]).tidy(), want.tidy())
    first.save(tmp_path / "first.json")
    later = lineal.load(tmp_path / "first.json").update(rows[100:200]).update(rows[200:])
    assert_same(later.predict(rows, "confidence"), want.predict(rows, "confidence"))
    assert_same(later.glance(), want.glance())
    assert later.notices == want.notices


def test_every_container_gives_the_same_fit(tmp_path):
    rows = table()["y", "x", "z", "g"].with_columns(flag=pl.col("x") > 3)
    rows.write_parquet(tmp_path / "rows.parquet")
    containers = [
        rows.lazy(),
        rows.to_arrow(),
        rows.to_dict(as_series=False),
        rows.to_pandas().convert_dtypes(),
        rows.to_pandas().astype({"g": object}),
        rows.to_pandas(use_pyarrow_extension_array=True),
        rows.cast({"g": pl.Categorical}),
        pl.concat([rows[:7], rows[7:]], rechunk=False),
        lineal.matrix(rows["x", "z"].to_numpy(), ["x", "z"], y=rows["y"], g=rows["g"], flag=rows["flag"]),
        tmp_path / "rows.parquet",
    ]
    for data in containers:
        assert_same(lineal.ols("y ~ .", data).tidy(), lineal.ols("y ~ .", rows).tidy())


def test_users_text_stays_text():
    fit = lineal.ols("y ~ g", {"y": [1, 2, 3, 5], "g": ["\x01", "<script>\x1b[2J"] * 2})
    assert "<script>" not in fit._repr_html_()
    assert "g[<script>\\x1b[2J]" in str(fit)


def test_nulls_in_long_chunked_columns_drop_their_rows_and_come_back_as_gaps():
    rng, n = np.random.default_rng(0), 150_000
    x, k, y = rng.normal(size=n), rng.integers(9, size=n), rng.normal(size=n)
    no_x, no_k = rng.random((2, n)) < 0.05
    whole = pl.DataFrame({"y": y, "x": pl.Series(x).set(pl.Series(no_x), None), "k": k})
    whole = whole.with_columns(whole["k"].set(pl.Series(no_k), None))
    data, kept = pl.concat([whole[:40_001], whole[40_001:]], rechunk=False), ~(no_x | no_k)
    X = np.column_stack([np.ones(n), x, k])
    beta = np.linalg.lstsq(X[kept], y[kept])[0]
    fit = lineal.ols("y ~ x + k", data)
    assert_close(fit.tidy()["estimate"], beta, 1e-9)
    predictions = fit.predict(data.to_pandas())["prediction"].to_numpy()
    assert (np.isnan(predictions) == ~kept).all()
    assert_close(predictions[kept], X[kept] @ beta, 1e-9, 1e-12)
