"""Absorbed factors against fixest, and against the same factors as dummies."""

import json

import numpy as np
import polars as pl
import pytest
from catalogue import TESTS, assert_close, assert_same, table

import lineal
from lineal.sources.source import Run

RECORDED = json.loads((TESTS / "recorded" / "errors.json").read_text(encoding="utf-8"))


def rows():
    row = pl.int_range(1, pl.len() + 1)
    person = (row * row) % 211 // 2 + pl.when(row % 19 == 0).then(row * 1000).otherwise(0)
    return table().drop_nulls().with_columns(person=person, area=pl.col("site") // 2)


def chain(firms, seed=0):
    """Each worker links one firm to the next. Returns the rows, and y and x less their effects, found by design."""
    rng, worker = np.random.default_rng(seed), np.repeat(np.arange(firms - 1), 4)
    firm = rng.permutation(firms)[step := worker + np.tile([0, 0, 1, 1], firms - 1)]
    x, noise = np.repeat(rng.normal(size=(2, len(worker) // 2)), 2, axis=1) * np.tile([1, -1], len(worker) // 2)
    effects = rng.normal(size=firms).cumsum()[step] + rng.normal(size=firms)[worker]
    data = {"y": 2 * x + noise + effects, "x": x + effects / 3, "worker": worker, "firm": firm}
    return pl.DataFrame(data), 2 * x + noise, x


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("one", "y ~ x + v | unit", {}),
        ("singletons", "y ~ x + v", {"absorb": ["person", "site"]}),
        ("hetero", "y ~ x + g | person + site", {"cov": "HC1", "weights": "w"}),
        ("nested", "y ~ x + v | person + site", {"cov": "CR1", "cluster": "person"}),
        ("nested_within", "y ~ x + v | site", {"cov": "CR1", "cluster": "area"}),
        ("crossing", "y ~ x + v | unit + g", {"cov": "CR1", "cluster": "site", "weights": "w"}),
        ("three", "y ~ x + v | unit + site + g", {"cov": "CR1", "cluster": ["unit", "site"]}),
        ("cells", "y ~ x + v | site:g + unit", {"cov": "CR1", "cluster": "unit"}),
    ],
)
def test_agrees_with_fixest(name, formula, options):
    fit = lineal.ols(formula, rows(), **options)
    got = fit.glance().to_dict() | fit.tidy().to_dict()
    for column, want in RECORDED[name].items():
        assert_close(got[column], want, 1e-7, 1e-14)


@pytest.mark.parametrize("factors", [["unit"], ["site", "unit"], ["g", "unit", "site"]], ids="+".join)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"counts": "k", "cov": "HC1"},
        {"cov": "HC2"},
        {"cov": "HC3", "counts": "k"},
        {"cov": "NW"},
        {"cov": "CR2", "cluster": "unit"},
        {"cov": "CR2", "cluster": "area"},
        {"cov": "bootstrap", "cluster": "unit", "draws": 30},
    ],
    ids=str,
)
def test_absorbing_equals_dummies(factors, options):
    lead, data = "y + y2 ~ x*v + offset(w)", rows()
    got = lineal.ols(lead, data, absorb=factors, weights="w", **options)
    want = lineal.ols(" + ".join([lead, *(f"factor({name})" for name in factors)]), data, weights="w", **options)
    assert_same(got.tidy(), want.tidy().filter(pl.col("term").is_in(got.terms)), 1e-8)
    shared = ["n", "df_resid", "sigma", "r2", "adj_r2", "loglik", "aic", "bic"]
    assert_same(got.glance().select(shared), want.glance().select(shared))
    assert_same(got.predict(data), want.predict(data))
    assert_close(got.augment()["residual_y2"], want.augment()["residual_y2"], atol=1e-10)


def test_the_wild_bootstrap_refits_the_effects():
    options = {"cov": "wild", "cluster": "unit", "draws": 99}
    got = lineal.ols("y ~ v | unit + site", rows(), **options).tidy()
    want = lineal.ols("y ~ 0 + v + unit + factor(site)", rows(), **options).tidy()[0]
    assert_same(got.select("p_value", "conf_low", "conf_high"), want.select("p_value", "conf_low", "conf_high"), 1e-7)


def test_effects_are_the_dummies_coefficients():
    effects = lineal.ols("y ~ x | site + unit", rows()).effects()
    want = lineal.ols("y ~ 0 + x + factor(site) + unit", rows()).coef
    names = [f"{'factor(site)' if group == 'site' else group}[{level}]" for group, level, *_ in effects.rows()]
    assert_close(effects["effect"], [want.get(name, 0) for name in names], atol=1e-11)
    assert effects["n"].sum() == 2 * len(rows())


def test_singletons_are_set_aside_in_turn_but_keep_their_effects():
    tail = pl.DataFrame({"y": [1.0, 5, 2], "x": [3.0, 1, 2], "unit": ["new", "new", "last"], "site": [1, 77, 77]})
    data = pl.concat([rows().select(tail.columns), tail])
    for options in ({"cluster": "unit"}, {"cov": "HC3"}, {"cluster": "unit", "cov": "CR2"}):
        fit, want = (lineal.ols("y ~ x | unit + site", each, **options) for each in (data, rows()))
        assert_same(fit.tidy(), want.tidy())
        assert_same(fit.glance(), want.glance())
    assert "3 singletons" in fit.notices[0]
    assert_close(fit.predict(tail)["prediction"], tail["y"])


@pytest.mark.parametrize("firms", [60, 20_000])
def test_a_chain_of_firms_converges(firms):
    data, y, x = chain(firms)
    fit, slope = lineal.ols("y ~ x | worker + firm", data, cov="HC0"), x @ y / (x @ x)
    assert_close(fit.tidy().row(0)[1:3], [slope, np.linalg.norm(x * (y - slope * x)) / (x @ x)])
    assert_close(fit.augment()["residual"], y - slope * x, atol=1e-7)


def test_predictors_that_the_factors_absorb():
    data = rows().with_columns(
        fixed=pl.col("z").mean().over("unit") + 2000, both=pl.col("z").mean().over("unit") / 7 + pl.col("site") * 0.1
    )
    data = data.with_columns(twin=pl.col("x") / 3 + pl.col("both"))
    fit = lineal.ols("y ~ fixed + x + both + twin + v | unit + site", data, cluster="unit")
    want = lineal.ols("y ~ x + v | unit + site", data, cluster="unit")
    assert_same(fit.tidy().drop_nulls(), want.tidy())
    assert fit.notices == [
        "fixed and both cannot be estimated: the effects of unit and site absorb them.",
        "twin cannot be estimated: it is a linear combination of x, apart from the effects of unit and site.",
    ]
    assert_same(fit.predict(data), want.predict(data))
    assert fit.predict(data[0].with_columns(pl.col("fixed") - 0.01))["status"][0].endswith("not estimable")
    assert lineal.ols("y ~ fixed | unit", data, cluster="unit").coef == {"fixed": None}


def test_little_variation_within_levels_is_still_estimated():
    data = rows().with_columns(pl.col("x").mul(1000).round())
    far = data.with_columns(pl.col("x") + 1.7e12 + pl.col("site") * 1e9)
    assert_same(*(lineal.ols("y ~ x + v | unit + site", each).tidy() for each in (far, data)), 1e-6)


def test_prediction_needs_known_and_connected_levels():
    other = rows().with_columns(pl.col("unit") + "b", pl.col("site") + 100)
    fit = lineal.ols("y ~ x | unit + site", pl.concat([rows(), other]))
    assert "2 sets" in fit.notices[0]
    assert fit.effects().filter(group="site", effect=0)["component"].to_list() == [1, 2]
    new = {"x": [5.0] * 4, "unit": ["u14", "u14", "nobody", None], "site": [1, 101, 1, 1]}
    result = fit.predict(new)
    assert result["status"].to_list() == ["ok", "not estimable", "unseen level of unit", "missing unit"]
    assert result["prediction"].is_null().to_list() == [False, True, True, True]
    with pytest.raises(lineal.LinealError, match="no intervals"):
        fit.predict(new, interval="confidence")


def test_age_period_and_cohort_predict_only_where_they_add_up():
    data = rows().with_columns(cohort=pl.col("site") - pl.col("k"))
    fit = lineal.ols("y ~ x | site + k + cohort", data)
    want = lineal.ols("y ~ x + factor(site) + factor(k) + factor(cohort)", data)
    assert "overlap" in fit.notices[-1]
    assert_same(fit.predict(data), want.predict(data))
    assert fit.predict({"x": [5.0], "site": [4], "k": [1], "cohort": [2]})["status"][0] == "not estimable"


def test_factors_alone_and_exact_fits():
    fit = lineal.ols("y ~ 1 | unit", rows())
    assert_close(fit.effects()["effect"], rows().group_by("unit").agg(pl.col("y").mean()).sort("unit")["y"])
    assert fit.tidy().is_empty()
    assert "absorbed unit" in str(fit)
    exact = lineal.ols("y ~ x | unit + site", rows().with_columns(y=2 * pl.col("x") + pl.col("site").sqrt()))
    assert_close(exact.coef["x"], 2)
    assert exact.tidy()["p_value"][0] is None


def test_many_large_factors_and_batches(monkeypatch):
    rng = np.random.default_rng(1)
    data = pl.DataFrame({f"f{j}": np.repeat(rng.integers(600, size=20_000), 2) for j in range(7)})
    x, noise = np.repeat(rng.normal(size=(2, 20_000)), 2, axis=1) * np.tile([1, -1], 20_000)
    effects = sum(rng.normal(size=600)[column.to_numpy()] for column in data)
    factors, data = data.columns, data.with_columns(y=x + noise + effects, x=x - effects, z=effects)
    for rows_a_batch in (65_536, 3000):
        monkeypatch.setattr("lineal.grouped.dispatch.run_of", lambda options, size=rows_a_batch: Run(batch_rows=size))
        fit = lineal.ols("y ~ x + z", data, absorb=factors)
        assert_close(fit.coef["x"], 1 + x @ noise / (x @ x))
        assert fit.coef["z"] is None


def test_what_cannot_be_done_is_refused():
    with pytest.raises(lineal.LinealError, match="Every row is alone"):
        lineal.ols("y ~ x | id", rows().with_row_index("id"))
    data = chain(10_100)[0]
    with pytest.raises(lineal.LinealError, match="HC3 takes 10,000 absorbed levels"):
        lineal.ols("y ~ x | worker + firm", data, cov="HC3")
    with pytest.raises(lineal.LinealError, match="not nested in clusters, and worker"):
        lineal.ols("y ~ x | worker + firm", data, cov="CR2", cluster="firm")


@pytest.mark.parametrize(
    "spelled",
    [
        pl.col("worker") * -(10**12 + 39),
        pl.col("worker") + 0.5,
        pl.format("w{}", "worker"),
        pl.format("w{}", "worker").cast(pl.Categorical),
        pl.format("w{}", "worker").cast(pl.Enum([f"w{k}" for k in range(6000)])),
    ],
    ids=["sparse", "float", "text", "categorical", "enum"],
)
def test_many_levels_of_any_type(spelled):
    data = chain(5000)[0].sample(fraction=1, shuffle=True, seed=0)
    known = data.filter(pl.col("worker") != 77)
    fit, want = lineal.ols("y ~ x | worker", known.with_columns(worker=spelled)), lineal.ols("y ~ x | worker", known)
    got = fit.predict(data.with_columns(worker=spelled))
    assert_same(got, want.predict(data))
    assert got["prediction"].null_count() == 4
