"""Robust covariances against R, and against their definitions written out in dense matrices."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
from catalogue import TESTS, assert_close, assert_same, table
from scipy import stats

import lineal
from lineal.sources.source import Run

RECORDED = json.loads((TESTS / "recorded" / "errors.json").read_text(encoding="utf-8"))
ESTIMATR = json.loads((TESTS / "recorded" / "cr2.json").read_text(encoding="utf-8"))
FORMULA = "y ~ x + log(z) + g*v"
KINDS = [
    {"cov": "HC1"},
    {"cov": "HC3"},
    {"cov": "HAC", "time": "site", "lags": 2},
    {"cluster": "unit"},
    {"cov": "CR1", "cluster": ["unit", "site"]},
    {"cluster": "unit", "cov": "CR2"},
    {"cluster": "unit", "cov": "bootstrap", "draws": 30},
    {"cluster": "unit", "cov": "wild", "draws": 99},
]
every_kind = pytest.mark.parametrize("options", KINDS, ids=lambda options: "-".join(map(str, options.values())))


def rows():
    return table().drop_nulls().with_row_index("row", 1).with_columns(back=-pl.col("row").cast(int))


def errors(formula, data, **options):
    return lineal.ols(formula, data, **options).tidy()["std_error"]


def clustered_data(seed, sizes):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(len(sizes)), sizes)
    x, shock = rng.normal(size=(2, len(g))) + rng.normal(size=(2, len(sizes)))[:, g]
    data = {"y": 1 + shock, "x": x, "z": rng.exponential(size=len(g)), "w": rng.uniform(0.5, 2, len(g)), "g": g}
    return pl.DataFrame(data).sample(fraction=1, shuffle=True, seed=seed)


def matrices(data):
    root = np.sqrt(data["w"].to_numpy())
    X = np.column_stack([np.ones(len(data)), data["x"], data["z"]]) * root[:, None]
    return X, data["y"].to_numpy() * root, data["g"].to_numpy()


def dense_cr2(X, y, g, contrasts):
    """The contrasts' covariance, and η of the Hotelling test, as Pustejovsky and Tipton (2018) define them."""
    pinv = np.linalg.pinv(X)
    residual_maker, P = np.eye(len(y)) - X @ pinv, []
    for own in (g == each for each in np.unique(g)):
        values, vectors = np.linalg.eigh(residual_maker[np.ix_(own, own)])
        adjust = vectors / np.sqrt(np.where(values > 1e-10, values, np.inf)) @ vectors.T
        P.append(contrasts @ pinv[:, own] @ adjust @ residual_maker[own])
    scores = np.array(P) @ y
    P = np.linalg.inv(np.linalg.cholesky(sum(each @ each.T for each in P))) @ np.array(P)
    omega, q = np.einsum("gsi,hti->ghst", P, P), len(contrasts)
    variance = np.einsum("ghst,ghts->", omega, omega) + np.einsum("ghss,ghtt->", omega, omega)
    return scores.T @ scores, q * (q + 1) / variance


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        *((kind, FORMULA, {"cov": kind, "weights": "w"}) for kind in ("HC0", "HC1", "HC2", "HC3")),
        ("CR1", FORMULA, {"cov": "CR1", "cluster": "unit", "weights": "w"}),
        ("HAC", FORMULA, {"cov": "HAC", "lags": 3, "weights": "w"}),
        ("HAC_ordered", FORMULA, {"cov": "HAC", "lags": 5, "time": "back"}),
        ("DK", FORMULA, {"cov": "HAC", "lags": 2, "time": "site"}),
        ("two_way", "y ~ x + v", {"cov": "CR1", "cluster": "unit + site", "weights": "w"}),
    ],
)
def test_errors_agree_with_r(name, formula, options):
    assert_close(errors(formula, rows(), **options), RECORDED[name])


@pytest.mark.parametrize("sizes", [[2, 3, 1, 40, 9, 4, 25, 3], [3] * 30])
def test_cr2_is_its_definition(sizes):
    data = clustered_data(1, sizes)
    fit, (X, y, g) = lineal.ols("y ~ x + z", data, cluster="g", cov="CR2", weights="w"), matrices(data)
    assert_close(fit.vcov(), dense_cr2(X, y, g, np.eye(3))[0])
    assert_close(fit.tidy()["df"], [dense_cr2(X, y, g, row[None])[1] for row in np.eye(3)])
    assert_close(fit.contrast_df(np.array([[1.0, 2, -1]])), dense_cr2(X, y, g, np.array([[1.0, 2, -1]]))[1])
    (V, eta), slopes = dense_cr2(X, y, g, np.eye(3)[1:]), np.linalg.lstsq(X, y)[0][1:]
    statistic = slopes @ np.linalg.solve(V, slopes) / 2 * (eta - 1) / eta
    for result in (fit.glance(), fit.test("x = 0, z = 0")):
        assert_close(result.select("statistic", "p_value").row(0), [statistic, stats.f.sf(statistic, 2, eta - 1)])


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("many", FORMULA, {"cluster": "unit"}),
        ("few", FORMULA, {"cluster": "site"}),
        ("nested", "y ~ x + v | unit", {"cluster": "unit"}),
        ("crossing", "y ~ x + v | site", {"cluster": "unit"}),
        ("weighted", "y ~ x + v", {"cluster": "site", "weights": "w"}),
    ],
)
def test_cr2_agrees_with_estimatr(name, formula, options):
    got = lineal.ols(formula, rows(), cov="CR2", **options).tidy()
    for column, want in ESTIMATR[name].items():
        assert_close(got[column], want, 1e-7)


def test_cr2_for_a_combination_agrees_with_estimatr():
    fit = lineal.ols("y ~ x + v", rows(), cov="CR2", cluster="site")
    assert_close(fit.contrast_df(np.array([[0.0, 1, 1]])), ESTIMATR["sum"]["df"][1], 1e-7)
    assert_close(fit.test("x + v = 0")["p_value"], [ESTIMATR["sum"]["p_value"][1]], 1e-7)


def test_cr2_takes_clusters_too_large_to_square():
    data = clustered_data(2, [60_000] * 5)
    means = data.group_by("g").agg(pl.col("y").mean())["y"]
    result = lineal.ols("y ~ 1", data, cluster="g", cov="CR2").tidy()
    assert_close(result.select("std_error", "df").row(0), [means.std() / np.sqrt(5), 4])


def test_a_saved_cr2_fit_tests_combinations_unless_that_would_keep_rows():
    large, small = (lineal.ols("y ~ x + z", clustered_data(3, [m] * 9), cluster="g", cov="CR2") for m in (8, 2))
    assert_same(pickle.loads(pickle.dumps(large)).test("x = z"), large.test("x = z"))
    copy = pickle.loads(pickle.dumps(small))
    assert_same(copy.test("x = 1"), small.test("x = 1"))
    with pytest.raises(lineal.LinealError, match="needs the fit's rows"):
        copy.test("x = z")


@pytest.mark.parametrize("cov", ["HC2", "HC3"])
def test_leverage_one_nulls_only_what_rests_on_that_row(cov):
    data = rows().with_columns(solo=(pl.col("row") == 5).cast(float))
    fit = lineal.ols("y ~ x + solo", data, cov=cov)
    assert_close(fit.tidy()["std_error"][:2], errors("y ~ x", data.filter(solo=0), cov=cov))
    assert fit.tidy().row(2)[2:] == (None,) * 6
    assert "solo has no standard error" in fit.notices[-1]
    assert np.isnan(fit.vcov()).sum() == 5
    assert fit.predict(data[3:5], interval="confidence")["lower"].is_null().to_list() == [False, True]
    assert fit.test("x + solo = 0")["p_value"][0] is None


def test_errors_that_cancel_in_each_cluster_are_null_and_not_zero():
    fit = lineal.ols("y ~ factor(site)", rows(), cluster="site", cov="CR1")
    assert fit.tidy()["p_value"].is_null().all()
    assert fit.glance()["p_value"][0] is None
    assert "cancel in each cluster" in fit.notices[-1]


def test_two_way_clusters_with_many_cells():
    rng = np.random.default_rng(4)
    a, b, x = rng.integers(150, size=3000), rng.integers(60, size=3000), rng.normal(size=3000)
    data = pl.DataFrame({"y": rng.normal(size=3000) + np.sin(a) * x + np.sin(b), "x": x, "a": a, "b": b})
    X = np.column_stack([np.ones(3000), x])
    influence = np.linalg.pinv(X) * (data["y"].to_numpy() - X @ np.linalg.lstsq(X, data["y"].to_numpy())[0])
    want = influence @ ((a == a[:, None]) | (b == b[:, None])) @ influence.T * 60 / 59 * 2999 / 2998
    fit = lineal.ols("y ~ x", data, cluster=["a", "b"], cov="CR1")
    assert_close(fit.vcov(), want)
    assert fit.tidy()["df"][0] == 59


def test_a_negative_two_way_covariance_is_repaired_and_said():
    fit = lineal.ols("y ~ x + factor(site)", rows(), cluster=["unit", "site"], cov="CR1")
    assert np.linalg.eigvalsh(fit.vcov()).min() > -1e-12
    assert "negative eigenvalues" in " ".join(fit.notices)


def test_the_pairs_bootstrap_refits_resampled_clusters():
    data = clustered_data(5, [2, 3, 1, 40, 9, 4, 25, 3, 6, 6])
    (X, y, g), rng, draws = matrices(data), np.random.default_rng([7, 0]), []
    for _ in range(40):
        drawn = np.concatenate([np.flatnonzero(g == each) for each in rng.integers(10, size=10)])
        draws.append(np.linalg.lstsq(X[drawn], y[drawn])[0])
    fit = lineal.ols("y ~ x + z", data, cluster="g", cov="bootstrap", draws=40, seed=7, weights="w")
    assert_close(fit.vcov(), np.cov(np.transpose(draws)))


@pytest.mark.parametrize("options", [{}, {"counts": "k"}])
def test_the_bootstrap_of_rows_nears_the_sandwich(options):
    got = errors("y ~ x + g", rows(), cov="bootstrap", draws=3000, **options)
    assert_close(got, errors("y ~ x + g", rows(), cov="HC1", **options), rtol=0.06)


def test_draws_that_lack_a_level_still_count_for_the_other_coefficients():
    data = rows().with_columns(rare=(pl.col("row") <= 2).cast(float))
    fit = lineal.ols("y ~ x + rare", data, cov="bootstrap", draws=2000)
    assert_close(fit.tidy()["std_error"][:2], errors("y ~ x + rare", data, cov="HC1")[:2], rtol=0.06)
    assert "could not estimate rare." in fit.notices[-1]


def test_the_wild_bootstrap_refits_with_the_null_imposed():
    data = clustered_data(6, [2, 3, 1, 40, 9, 4, 25, 3, 6, 6, 5, 8, 2, 11])
    (X, y, g), signs = matrices(data), np.random.default_rng([0, 0]).choice([-1.0, 1.0], (199, 14))

    def t(y, value):
        beta = np.linalg.lstsq(X, y)[0]
        return (beta[1] - value) / np.linalg.norm(np.bincount(g, np.linalg.pinv(X)[1] * (y - X @ beta)))

    def p_value(value):
        fitted = X[:, 1] * value + X[:, ::2] @ np.linalg.lstsq(X[:, ::2], y - X[:, 1] * value)[0]
        return (1 + sum(abs(t(fitted + v[g] * (y - fitted), value)) >= abs(t(y, value)) - 1e-10 for v in signs)) / 200

    got = lineal.ols("y ~ x + z", data, cluster="g", cov="wild", draws=199, weights="w").tidy(0.9).row(1, named=True)
    assert_close(got["p_value"], p_value(0))
    assert_close(got["std_error"], errors("y ~ x + z", data, cluster="g", cov="CR1", weights="w")[1])
    assert p_value(got["conf_low"] - 1e-6) <= 0.1 < p_value(got["conf_low"] + 1e-6)
    assert p_value(got["conf_high"] + 1e-6) <= 0.1 < p_value(got["conf_high"] - 1e-6)


@pytest.mark.parametrize(
    ("options", "covers"), [({"cov": "CR2"}, True), ({"cov": "wild", "draws": 99}, True), ({"cov": "CR1"}, False)]
)
def test_intervals_cover_with_few_clusters(options, covers):
    """The rate must lie within three of its standard errors of 95%. CR1 shows that a method can miss that."""
    sizes, samples = [5, 8, 10, 12, 15, 20, 25, 30], 1000
    fits = (lineal.ols("y ~ x", clustered_data(seed, sizes), cluster="g", **options) for seed in range(samples))
    rate = np.mean([low < 0 < high for *_, low, high in (fit.tidy().row(1) for fit in fits)])
    assert (abs(rate - 0.95) < 3 * np.sqrt(0.95 * 0.05 / samples)) == covers, rate


@every_kind
def test_counts_equal_repeated_rows(options):
    repeated = rows()[np.repeat(np.arange(len(rows())), rows()["k"])]
    got, want = (
        lineal.ols("y ~ x + g", data, weights="w", **options, **more)
        for data, more in ((rows(), {"counts": "k"}), (repeated, {}))
    )
    assert_same(got.tidy(), want.tidy(), 1e-8)
    assert_same(got.glance(), want.glance(), 1e-8)


@every_kind
def test_units_collinearity_and_dependent_columns_do_not_matter(options):
    data = rows().with_columns(pl.col("x", "v").mul(1000).round())
    want = errors("y ~ x + v", data, **options)
    hard = data.with_columns(y=pl.col("y") * 1e30, x=pl.col("x") + 1e12, v=pl.col("v") + 1e5 * pl.col("x"))
    assert_close(errors("y ~ x + v", hard, **options)[2], want[2] * 1e30, 1e-8)
    assert_close(errors("y2 + y ~ x + I(2*x) + v", data, **options)[[4, 5, 7]], want, 1e-8)


@every_kind
def test_exact_fits_have_no_tests(options):
    result = lineal.ols("y ~ x", rows().with_columns(y=2 * pl.col("x")), **options).tidy()
    assert result["p_value"].is_null().all()
    assert result["std_error"].to_list() == [0, 0]


@every_kind
def test_update_refits(options):
    first = lineal.ols("y ~ x", rows()[:150], **options)
    assert_same(first.update(rows()[150:]).tidy(), lineal.ols("y ~ x", rows(), **options).tidy(), 1e-8)
    with pytest.raises(lineal.LinealError, match="needs the fit's rows"):
        pickle.loads(pickle.dumps(first)).update(rows()[150:])


@pytest.mark.parametrize("options", [{"cov": "HC3"}, {"cluster": "g"}, {"cov": "HAC"}])
def test_large_batches_agree_with_small_ones(options, monkeypatch):
    data = clustered_data(8, [100] * 400).with_columns(f="f" + (pl.col("w") * 9).cast(int).cast(str))
    large = lineal.ols("y ~ f*x + z", data, **options)
    monkeypatch.setattr("lineal.grouped.dispatch.run_of", lambda options: Run(batch_rows=4000))
    assert_same(large.tidy(), lineal.ols("y ~ f*x + z", data, **options).tidy(), 1e-8)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cov": "HC3"}, "HC3 standard errors"),
        ({"cov": "NW"}, "Newey-West standard errors with 4 lags"),
        ({"cov": "HAC"}, "prewhitened cosines in row order"),
        ({"cov": "CR1", "cluster": "g"}, "CR1 standard errors by g (3 clusters)"),
        ({"cluster": "g"}, "CR2 standard errors by g (3 clusters) with Imbens-Kolesár"),
        ({"cov": "bootstrap", "draws": 20}, "pairs bootstrap standard errors from 20 draws"),
    ],
)
def test_the_summary_names_the_method(options, words):
    assert words in str(lineal.ols("y ~ x", rows(), **options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov": "CR2"}, "needs cluster="),
        ({"cov": "HC1", "cluster": "g"}, "takes no clusters"),
        ({"lags": 2}, "lags is for cov='HAC'"),
        ({"cov": "HAC", "lags": 500}, "less than the number of periods"),
        ({"cov": "HAC", "counts": "k"}, "needs time="),
        ({"cov": "HAC", "time": "g"}, "sorts by time"),
        ({"cluster": ["g", "unit", "site"]}, "one or two groupings"),
        ({"cluster": ["g", "unit"], "cov": "CR2"}, "one grouping"),
        ({"cluster": np.ones(len(rows()))}, "two clusters or more"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(lineal.LinealError, match=message):
        lineal.ols("y ~ x", rows(), **options)


def test_a_wild_interval_is_unbounded_where_equal_weights_alone_exceed_the_level():
    tidy = lineal.ols("y ~ x + v", table(), cov="wild", cluster="g", draws=9999).tidy(0.99)  # 6 draws in 216 are equal.
    assert (tidy["conf_low"] == -np.inf).all() and (tidy["conf_high"] == np.inf).all()
